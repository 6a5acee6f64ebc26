import json
import subprocess
import sys

import pytest

from tests.support import output_of, python, tine, trace_runs
from tests.support.judge import Judge
from tine import Recorder, Repo

JOINER = """if True:
    import sys, tine
    from tests.support import event
    run = tine.Recorder.resume(tine.Repo.open(sys.argv[1]), "heads/together")
    for n in range(25):
        print(run.append(event(f"{sys.argv[2]}-{n}")))
"""
LOAD = """
    repo = Repo.open(given)
    result = {"errors": repo.fsck(deep=True).errors}
    for ref in repo.list_refs():
        run = repo.load_run(ref)
        result[ref] = run.id, [(s.id, s.inputs, s.outputs, s.duration, s.usage) for s in run.steps]
"""


def as_loaded(line):
    inputs = line.get("inputs", {})
    if "tool" in line:
        inputs = {"name": line["tool"], "arguments": inputs}
    return [inputs, line.get("outputs", {}), line.get("duration", 0), line.get("usage", {})]


@pytest.mark.parametrize(("version", "flags"), [("0.12.1", []), ("0.4.0", ["--no-compress"])])
def test_opentine_loads_what_sixteen_processes_record_at_once(shared, tmp_path, version, flags):
    judge, runs = Judge(version), trace_runs(shared)
    tine("init", tmp_path, *flags)
    with Repo.open(tmp_path) as repo:
        together = Recorder.start(repo, ref="heads/together", capture=False)
        recorders = []
        for n in range(8):
            part = tmp_path / f"{n}.jsonl"
            lines = [line for run in list(runs.values())[n::8] for line in run]
            part.write_text("".join(json.dumps(line) + "\n" for line in lines))
            command = [sys.executable, "-m", "tine", "record", part]
            recorders.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE))
        joiners = [python(JOINER, tmp_path, n) for n in range(8)]
        appended = [oid for joiner in joiners for oid in output_of(joiner).split()]
        for recorder in recorders:
            output_of(recorder)
        together.finalize()
        tine("sync", cwd=tmp_path)
        loaded = judge.run(LOAD, tmp_path)

    assert loaded.pop("errors") == []
    assert sorted(step[0] for step in loaded.pop("heads/together")[1]) == sorted(appended)
    assert len(loaded) == len(runs) == 61
    for name, lines in runs.items():
        shown_as, steps = loaded[f"heads/{name}"]
        assert shown_as == name
        assert [step[1:] for step in steps] == [as_loaded(line) for line in lines]
