"""Many writer processes at once, for tined and its peers."""

import json
import random
import sqlite3
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.support import ROOT

OPENTINE = ROOT / ".judges/0.12.1/bin"


class Outcome(NamedTuple):
    per_second: float
    slowest_seconds: float


def workload(folder):
    """The events' file, and what to call it."""
    real = ROOT.parent / "shared/traces/agent-runs.jsonl"
    if real.exists():
        return real, "real agent traces"
    dice = random.Random(0)
    words = ["".join(dice.choices("etaoinshrdlu", k=dice.randint(2, 9))) for _ in range(2000)]
    lines = (
        {
            "kind": "model",
            "outputs": {"text": " ".join(dice.choices(words, k=dice.randint(10, 400)))},
        }
        for _ in range(1749)
    )
    (path := folder / "generated.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return path, "a generated workload"


def prepare(package, path):
    if package == "sqlite":
        with sqlite3.connect(path) as connection:
            connection.executescript("pragma journal_mode=wal; create table events (body)")
        connection.close()
    else:
        tools = OPENTINE if package == "opentine" else Path(sys.executable).parent
        subprocess.run([tools / "tine", "init", path], check=True, capture_output=True)


def measure(package, path, events, processes, seconds, method="append"):
    """The time includes closing, and so draining whatever the writers left behind."""
    prepare(package, path)
    python = OPENTINE / "python" if package == "opentine" else sys.executable
    command = [python, "-P", Path(__file__).with_name("agent.py"), package, method, path, events]
    agents = [
        subprocess.Popen([*command, str(n), str(seconds)], stdin=-1, stdout=-1, text=True)
        for n in range(processes)
    ]
    for agent in agents:
        assert agent.stdout.readline() == "ready\n"
    started = time.perf_counter()
    for agent in agents:
        print(file=agent.stdin, flush=True)
    results = [json.loads(agent.stdout.readline()) for agent in agents]
    elapsed = time.perf_counter() - started
    for agent in agents:
        agent.communicate()
    count = sum(result["events"] for result in results)
    return Outcome(count / elapsed, max(result["slowest"] for result in results))
