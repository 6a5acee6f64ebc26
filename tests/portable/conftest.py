import contextlib
import io
import json
from types import SimpleNamespace

import pytest

from tests.support.judge import Judge
from tine import Run
from tine.cli.main import main

VERSIONS = ("0.3.0", "0.4.0", "0.12.1")

# An agent's own run, a graph with a merge and awkward values, and seeded random graphs.
MAKE = """
import random
from opentine import Agent, RunStatus, StepKind

class Scripted:
    name, supports_tools, supports_thinking, calls = "scripted", True, False, 0
    async def complete(self, messages, tools=None, system=None, temperature=0.0):
        self.calls += 1
        calls = [{"id": f"c{self.calls}", "name": "add", "arguments": {"a": self.calls, "b": 2}}]
        return {"text": f"turn {self.calls}", "tool_calls": calls if self.calls < 3 else [],
                "cost": 0.1, "usage": {"input": 7, "output": 3}}

def add(a: int, b: int) -> int:
    "Add."
    return a + b

runs = {"agent": Agent(Scripted(), tools=[add]).run_sync("add some numbers")}

run = runs["merge"] = Run(id="merge", model_info="m", user_prompt="hé\\r\\n", system_prompt="s")
odd = {"é\\U0001f600": [1.0, -0.0, 1e16, 1e-7, 2**70, "\\x7f\\x00"], "\\ue000": None}
a = run.add_step(StepKind.model, odd, {"n": 1.0}, cost=0.1, usage={"input": 3})
b = run.add_step(StepKind.tool, {"name": "ls"}, tool_info={"name": "ls"}, cost=0.2, duration=2)
c = run.add_step(StepKind.think, {"text": "c"}, parent_id=a.id, model_info="other")
d = run.add_step(StepKind.error, {}, parent_ids=[b.id, c.id], error={"message": "no"})
run.add_step(StepKind.done, {}, billing={"known_subtotal_usd": "0.5"})
run.transcript = [{"role": "user"}, *({"step_id": s.id} for s in (a, c)), "x", {"step_id": b.id}, 1]
calls = [{"step_id": s.id, "status": status, "catalog_id": name, "catalog_hash": name}
         for s, status, name in ((b, "partial", "one"), (c, "complete", "two"))]
catalogs = [{"catalog_id": n, "catalog_hash": n, "catalog_provenance": [n]} for n in ("one", "two")]
pricing = {"rate_cards": {a.id: {}, d.id: {}}, "invocations": calls, "catalogs": catalogs}
run.manifest = {"model": {"name": "m", "x": 1}, "resume_history": [1], "pricing": pricing}
run.metadata.update(note=2**60, warnings=["w"])
run.add_tag(" Nightly ")
run.status = RunStatus.failed

for seed in range(6):
    dice = random.Random(seed)
    run = runs[f"random{seed}"] = Run(id=f"random{seed}", status=RunStatus.completed)
    for n in range(dice.randint(2, 7)):
        ids = [step.id for step in run.steps]
        parents = dice.sample(ids, min(len(ids), dice.choice((1, 1, 2))))
        run.add_step(StepKind(dice.choice(("model", "tool"))), {"n": n, "m": dice.random() < 0.2},
                     parent_ids=parents, cost=dice.choice((0, 0.1)))

result = [str(run.save(f"{given}/{name}.tine")) for name, run in runs.items()]
"""


@pytest.fixture(scope="session", params=VERSIONS)
def release(request, tmp_path_factory):
    """An opentine release, and files that it has made."""
    judge = Judge(request.param)
    files = judge.run(MAKE, tmp_path_factory.mktemp("made"))
    return SimpleNamespace(version=request.param, judge=judge, files=files)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """The command line, in this process and in an empty folder. Any traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = main(list(map(str, arguments)))
        done = SimpleNamespace(out=out.getvalue(), err=err.getvalue())
        assert code == status, done
        done.json = lambda: json.loads(done.out)
        return done

    return run


@pytest.fixture
def sample(tmp_path):
    """`result.tine`: a completed chain of five steps."""
    run = Run("sample", model_info="m", user_prompt="count these words", status="completed")
    for n in range(5):
        run.add_step("model", {"text": f"step {n} é"}, {"n": float(n)}, cost=0.25)
    return run.save(tmp_path / "result.tine")
