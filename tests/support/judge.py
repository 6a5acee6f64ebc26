import json
import subprocess
import textwrap

from tests.support import ROOT, absent

_PRELUDE = """\
import dataclasses, json, sys
from opentine import Recorder, Repo, Run, TraceEvent
given, result = json.load(sys.stdin), None
"""


class Judge:
    """An opentine release, run as a black box in its own environment."""

    def __init__(self, version):
        self.bin = ROOT / ".judges" / version / "bin"
        if not (self.bin / "tine").exists():
            absent(f"opentine {version} is not installed; run `make test`")

    def run(self, code, given=None):
        """Run `code` with `given` set, and return what it leaves in `result`."""
        program = f"{_PRELUDE}{textwrap.dedent(code)}\nprint(json.dumps(result))"
        done = subprocess.run(
            [self.bin / "python", "-I", "-c", program],
            input=json.dumps(given, default=str),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def tine(self, *arguments, status=0, cwd=None):
        command = [self.bin / "tine", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def commands(self, commands, cwd):
        """The exit status and output of each, for the cost of starting opentine once."""
        code = """
            import contextlib, io, os, runpy
            os.chdir(given[1])
            result = []
            for arguments in given[2]:
                sys.argv[1:], printed, status = arguments, io.StringIO(), 0
                with contextlib.redirect_stdout(printed):
                    try:
                        runpy.run_path(given[0], run_name="__main__")
                    except SystemExit as stop:
                        status = stop.code or 0
                result.append([status, printed.getvalue()])
        """
        return self.run(code, [self.bin / "tine", cwd, commands])

    def fsck_errors(self, path):
        return self.run("result = Repo.open(given).fsck(deep=True).errors", path)


def covers(ours, theirs):
    """Ours, without the keys that only we have."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {name: covers(ours.get(name, "absent"), value) for name, value in theirs.items()}
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return list(map(covers, ours, theirs))
    return ours
