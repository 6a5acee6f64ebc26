"""On one repository, opentine and we give the same answers."""

import json

import pytest

from tests.support import event, events_of, tine, trace_runs
from tests.support.judge import covers
from tine import Recorder, Repo

KEY = "0123456789abcdef0123456789abcdef"
SEED = "11" * 32


@pytest.fixture(scope="module")
def store(tmp_path_factory, shared, opentine):
    """Real runs, a run of two writers with a causal link, and runs that opentine wrote."""
    folder = tmp_path_factory.mktemp("compatible")
    real = trace_runs(shared)
    names = [name for name in real if "task-06" in name or "06/" in name][:2] or list(real)[-2:]
    lines = [{**step, "run": f"real-{n}"} for n, name in enumerate(names) for step in real[name]]
    with Repo.init(folder) as repo:
        tine("record", "--repo", folder, stdin="".join(json.dumps(x) + "\n" for x in lines))
        one = Recorder.start(repo, ref="heads/lanes", prompt="go", system="be kind", capture=False)
        one.append(event("a", model="M-one", cost=0.1, duration=0.3, usage={"input": 4}))
        two = Recorder.resume(repo, "heads/lanes")
        two.append(event("b", "tool", inputs={"name": "ls", "arguments": {"p": "Straße"}}))
        one.append(event("c", "human", cost="0.2", billing={"known_subtotal_usd": "0.25"}))
        one.append(event("d", "error", causal_span_ids=["b"], cost=0.7, provider="p"))
        one.append(event("e"), chain_if_parentless=False)
        run_id = one.finalize()
        one.evaluate({"q": 0.9, "text": "0.5", "junk": "x"}, evaluator="e")
        one.evaluate({"q": 1e9}, evaluator="e")
        one.approve(approver="boss", note="fine")
        claim = {"kind": "evaluation", "scores": {"q": 0.2}}
        repo.attest(repo.read_ref("heads/real-0"), claim, signer="ci", key=KEY.encode())
        repo.annotate(run_id, tags=["Gold"], metadata={"owner": "ops"})
        fork = one.fork(events_of(repo, "heads/lanes")[3], ref="heads/fork", model="M-two")
        fork.append(event("f", outputs={"text": "STRASSE"}))
        fork.finalize("failed")
        Recorder.start(repo, ref="heads/open", capture=False).append(event("input of a"))
    opentine.run(
        """
        repo, run = Repo.open(given), Run(id="file", model_info="m")
        from opentine import StepKind
        first = run.add_step(StepKind.model, {"text": "input of a"}, {"text": "x"}, cost=0.5)
        second = run.add_step(StepKind.tool, {"name": "t"}, {})
        run.transcript += [{"step_id": first.id}, {"note": 1}, {"step_id": second.id}]
        calls = [{"step_id": s.id, "status": "complete"} for s in (first, second)]
        run.manifest.update(model={"name": "m"}, pricing={"invocations": calls})
        repo.put_run(run, ref="heads/converted")
        """,
        folder,
    )
    (folder / "seed").write_text(SEED)
    (folder / "key").write_text(KEY)
    return folder


def test_verbs_print_every_key_with_the_same_value(store, opentine):
    with Repo.open(store) as repo:
        lanes, converted = events_of(repo, "heads/lanes"), events_of(repo, "heads/converted")
    fork = "repo-fork heads/lanes --ref heads/x --from-event"
    commands = [
        "repo-log heads/lanes",
        f"context {lanes[3]}",
        f"context {lanes[3]} --depth 1",
        *(f"repo-show heads/{name}" for name in ("lanes", "fork", "real-0", "converted")),
        "repo-diff heads/lanes heads/fork",
        "repo-diff heads/real-0 heads/real-1 --exit-code",
        "repo-diff heads/converted heads/converted --exit-code",
        "repo-search",
        "repo-search strasse --include-unsuccessful",
        "repo-search of --include-unsuccessful --model m-o",
        "repo-search reservation --signed-only --min-score 0.2",
        'repo-search "text" --limit 2',
        f"{fork} {lanes[3]}",
        f'{fork} {lanes[1]} --model m3 --prompt again --policy {{"a":1.0}}',
        f"repo-fork heads/converted --ref heads/y --from-event {converted[0]} --model m2",
        "repo-resume heads/lanes --ref heads/z",
        'attest heads/fork --signer s --claim {"n":1.0,"é":[]} --evidence ' + lanes[0],
        "evaluate heads/fork --evaluator e --score a=1 --score b=0.5 --key-file key --key-id k",
        "evaluate heads/real-1 --evaluator e --score a=0.1 --ed25519-key-file seed",
        "repo-verify heads/lanes",
        "repo-verify heads/open --require-signature",
        "repo-verify heads/fork --key-file key",
        'repo-verify heads/fork --key-file key --signer e --claim {"kind":"evaluation"}',
        "repo-verify heads/real-1 --trust-embedded-key",
        f"repo-verify heads/real-1 --trust-embedded-key --pin sha256:{'0' * 64}",
        "repo-search --include-unsuccessful",
    ]
    answers = opentine.commands([[*command.split(), "--json"] for command in commands], store)
    # The judge has made its writes by now, so only what they leave unchanged is compared twice.
    answers[10:15] = opentine.commands([[*c.split(), "--json"] for c in commands[10:15]], store)
    answers[7:9] = opentine.commands([[*c.split(), "--json"] for c in commands[7:9]], store)
    for command, (status, printed) in zip(commands, answers, strict=True):
        ours = json.loads(tine(*command.split(), "--json", cwd=store, status=status).stdout)
        assert covers(ours, json.loads(printed)) == json.loads(printed), command
    assert opentine.fsck_errors(store) == []


def test_promotion_prints_the_same_and_is_a_compare_and_swap(store, opentine):
    theirs = opentine.tine("promote", "heads/lanes", "--name", "p", "--json", cwd=store).stdout
    assert (
        "--expected-old run:" in tine("promote", "fork", "--name", "p", cwd=store, status=1).stderr
    )
    assert "promotions/p was moved by another tool" in tine("status", cwd=store).stdout
    tine("rm", "promotions/p", cwd=store)
    ours = tine("promote", "heads/lanes", "--name", "p", "--json", cwd=store).stdout
    assert json.loads(ours) == json.loads(theirs)
    moved = tine("promote", "fork", "--name", "p", "--expected-old", "lanes", cwd=store)
    assert "is failed" in moved.stderr and "another tool" not in tine("status", cwd=store).stdout


def test_resuming_warns_of_the_lanes_that_it_leaves(store):
    done = tine("repo-resume", "lanes", "--ref", "resumed", cwd=store)
    assert "4 steps in other lanes" in done.stderr and "Recorder.resume" in done.stderr
