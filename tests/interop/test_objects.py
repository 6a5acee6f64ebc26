import json
import random

import pytest

from tests.support import event, events_of, tine
from tests.support.judge import Judge, covers
from tine import KernelError, Recorder, Repo, TraceEvent

EDGES = [
    0.0,
    -0.0,
    1.0,
    1e-7,
    1e-6,
    1e-4,
    0.1,
    1e15,
    2.0**53,
    1e20,
    1e21,
    5e-324,
    1.7976931348623157e308,
]
LETTERS = 'a"\\\n\0\x1f\x7fé\ue000\uffff\U00010000\U0001f600'
PUT_ALL = """
    repo, result = Repo.init(given[0]), []
    for object_type, payload in given[1]:
        try:
            result.append(repo.put(object_type, payload, redact=False))
        except (ValueError, TypeError):
            result.append(None)
"""
WRITE = """
    repo = Repo.init(given)
    run = Recorder.start(repo, ref="heads/old", capture=False)
    text = {"text": "word " * 300}
    result = [run.append(TraceEvent("tool", n, "t", str(n), inputs=text)) for n in range(4)]
    run.finalize()
"""


def random_value(dice, depth=0):
    def text():
        return "".join(dice.choices(LETTERS, k=dice.randrange(4)))

    makers = [
        text,
        lambda: dice.choice(EDGES) * dice.choice([1, -1, dice.random()]),
        lambda: dice.choice([None, True, 0, 2**53 - 1, 1 - 2**53]),
        lambda: [random_value(dice, depth + 1) for _ in range(dice.randrange(4))],
        lambda: {text(): random_value(dice, depth + 1) for _ in range(dice.randrange(5))},
    ]
    return dice.choice(makers if depth < 3 else makers[:3])()


def put_all(repo, cases):
    for object_type, payload in cases:
        try:
            yield repo.put(object_type, payload, redact=False)
        except KernelError:
            yield None


def test_ids_equal_opentines_on_random_json(repo, opentine, tmp_path):
    dice = random.Random(2)
    cases = [("event", {"value": [random_value(dice) for _ in range(5)]}) for _ in range(300)]
    ours = list(put_all(repo, cases))
    assert None not in ours
    assert ours == opentine.run(PUT_ALL, [tmp_path / "theirs", cases])


def test_the_same_objects_are_accepted_and_refused(repo, opentine, tmp_path):
    cases = [("event", {}), ("run", {})]
    root, run = put_all(repo, cases)
    cases += [("event", {"parent_ids": [root]}), ("annotation", {"target_id": run})]
    child, note = put_all(repo, cases[2:])
    odd = [None, False, True, 0, -1, 1.5, "", "1.5", "-1", "1e400", "nan", [], {}, root, run, note]
    odd += [[root], [root, root], [run], {"input": 1.5}, {"input": "1"}, {"x": 0.5}, {"x": root}]
    names = {
        "event": "parent_ids causal_ids input_blob other_blob cost duration time_unix usage",
        "run": "events roots manifests any_blob status legacy_refs",
        "attestation": "target_id",
        "annotation": "target_id previous_id evidence_ids",
    }
    cases += [(kind, {name: v}) for kind in names for name in names[kind].split() for v in odd]
    lists = [[], [root], [child], [root, child], [child, root]]
    cases += [
        ("run", {"events": e, "roots": r, "tips": t}) for e in lists for r in lists for t in lists
    ]
    theirs = opentine.run(PUT_ALL, [tmp_path / "theirs", cases])
    differing = [
        case for case, a, b in zip(cases, put_all(repo, cases), theirs, strict=True) if a != b
    ]
    assert differing == []


def test_recorded_events_get_opentines_ids(repo, opentine, tmp_path):
    given = [
        {
            "span_id": "a",
            "inputs": {"text": "é"},
            "usage": {"input": 3},
            "model": "m",
            "provider": "p",
        },
        {"span_id": "b", "billing": {"known_subtotal_usd": "0.5"}, "duration": 1.25},
        {"span_id": "c", "parent_span_id": "a", "causal_span_ids": ["b", "z", "b"], "cost": "2"},
        {"span_id": "d", "parent_span_id": "unknown", "attributes": {"k": [1.0]}},
        {"span_id": "e", "actor": "me"},
    ]
    code = """
        run = Recorder.start(Repo.init(given[0]), capture=False)
        result = [run.append(TraceEvent("model", 2.5, "t", **fields)) for fields in given[1]]
        result.append([entry.oid for entry in run.repo.log()])
    """
    run = Recorder.start(repo, capture=False)
    ours = [run.append(TraceEvent("model", 2.5, "t", **fields)) for fields in given]
    ours.append([entry.oid for entry in repo.log()])
    assert ours == opentine.run(code, [tmp_path / "theirs", given])


@pytest.mark.parametrize(
    ("version", "packed"), [("0.3.0", False), ("0.4.0", False), ("0.12.1", False), ("0.12.1", True)]
)
def test_repositories_from_opentine_open_verify_and_accept_runs(tmp_path, version, packed):
    judge = Judge(version)
    old = judge.run(WRITE, tmp_path)
    if packed:
        judge.tine("gc", "--repo", tmp_path)
    config = (tmp_path / ".tine/config.json").read_bytes()
    with Repo.open(tmp_path) as repo:
        assert repo.fsck().errors == ()
        with Recorder.start(repo, capture=False) as run:
            run.append(event(1))
        added = Recorder.resume(repo, "heads/old").append(event(2))
        assert events_of(repo, "heads/old") == [*old, added]
    assert judge.fsck_errors(tmp_path) == []
    assert (tmp_path / ".tine/config.json").read_bytes() == config


def test_opentine_displays_a_recorded_run_and_prints_the_same_json(repo, opentine):
    lines = [
        {"run": "greeting", "kind": "model", "model": "small-1", "inputs": "say hello"},
        {"run": "greeting", "kind": "tool", "tool": "ls", "inputs": {"p": 1}},
    ]
    tine("record", "--repo", repo.path, stdin="\n".join(map(json.dumps, lines)))
    shown = opentine.tine("repo-show", "heads/greeting", "--repo", repo.path).stdout
    assert all(part in shown for part in ("greeting", "model=small-1", "say hello", "ls(p=1)"))
    blobs = [repo.put("blob", body) for body in (b"\xff", b"[1]", b"\xc3\xa9" * 300_000 + b"x")]
    holder = repo.put("run", {f"n{n}_blob": blob for n, blob in enumerate(blobs)})
    repo.sync()
    run_id = repo.read_ref("heads/greeting")
    commands = (
        ["fsck"],
        ["repo-log", "heads/greeting", "--json"],
        ["repo-log", blobs[0], "--json"],
        ["reflog", "heads/greeting", "--json"],
        *(["object", oid, "--resolve-blobs"] for oid in (run_id, holder, *blobs)),
    )
    answers = opentine.commands(commands, repo.worktree)
    for command, (status, printed) in zip(commands, answers, strict=True):
        ours, theirs = json.loads(tine(*command, cwd=repo.worktree).stdout), json.loads(printed)
        same = status == 0 and covers(ours, theirs) == theirs
        assert same, command
