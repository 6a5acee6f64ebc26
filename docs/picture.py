"""Draws the README's picture from the real output of `tine` on two scripted runs."""

import io
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text


def model(text, seconds, tokens):
    spent = {"duration": seconds, "usage": {"total": tokens}, "cost": tokens / 1e6}
    return {"kind": "model", "model": "small-1", "outputs": text, **spent}


def shell(command, text, exit_code=0):
    done = {"inputs": {"cmd": command}, "outputs": {"text": text, "exit_code": exit_code}}
    return {"kind": "tool", "tool": "sh", "duration": 0.2, **done}


TASK = {"kind": "human", "inputs": "The date parser drops the time zone. Fix it."}
LOOK = [model("I will find the parser first.", 1.2, 900), shell("grep -rl strptime .", "dates.py")]
RUNS = {
    "monday": [
        *(TASK, *LOOK, model("The format lacks a zone. Adding %Z.", 2.1, 1400)),
        shell("sed -i 's/%S/%S%Z/' dates.py && pytest -q", "1 failed, 11 passed", 1),
        {"status": "failed"},
    ],
    "tuesday": [
        *(TASK, *LOOK, shell("tail -1 samples.txt", "2026-03-01 09:30:00+02:00")),
        model("The format lacks an offset. Adding %z.", 1.9, 1500),
        shell("sed -i 's/%S/%S%z/' dates.py && pytest -q", "12 passed"),
    ],
}

with tempfile.TemporaryDirectory() as folder:

    def tine(*arguments, lines=()):
        return subprocess.run(
            [sys.executable, "-m", "tine", *arguments],
            input="\n".join(map(json.dumps, lines)),
            env={**os.environ, "FORCE_COLOR": "1", "COLUMNS": "80", "TERM": "xterm"},
            cwd=folder,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout

    tine("init")
    for name, steps in RUNS.items():
        tine("record", "--run", name, lines=steps)
    console = Console(record=True, width=80, file=io.StringIO())
    for command in ("show monday", "diff monday tuesday"):
        console.print(
            Text(f"$ tine {command}", "bold"), Text.from_ansi(tine(*command.split())), sep="\n"
        )
        console.print()

# Without the web fonts, so that viewing it fetches nothing.
svg = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="tine"), flags=re.DOTALL)
Path(__file__).with_suffix(".svg").write_text(svg)
print(console.file.getvalue())
