import json
import random
import subprocess
import time

from tests.support import events_of, feed, fields, output_of, python, status, wait_for
from tine import Recorder

AGENT = """if True:
    import itertools, json, select, sys, tine
    from tests.support import event
    repo, name = tine.Repo.open(sys.argv[1]), sys.argv[2]
    shared = tine.Recorder.resume(repo, "heads/shared")
    done = {"shared": [], "runs": {}, "won": []}
    for n in itertools.count():
        with tine.Recorder.start(repo, capture=False) as own:
            done["runs"][own.ref] = [own.append(event(k)) for k in range(5)]
        done["shared"] += [shared.append(event(f"{name}-{n}-{k}")) for k in range(10)]
        try:
            repo.update_ref(f"tags/race-{n}", own.run_id, expected_old=None)
            done["won"].append([f"tags/race-{n}", own.run_id])
        except tine.RefConflict as lost:
            assert lost.current != own.run_id
        if select.select([sys.stdin], [], [], 0)[0]:
            break
    print(json.dumps(done))
"""


def test_kills_under_load_lose_and_duplicate_nothing(daemon, repo):
    shared = Recorder.start(repo, ref="heads/shared", capture=False)
    agents = [python(AGENT, repo.path, n, stdin=subprocess.PIPE) for n in range(4)]
    dice = random.Random(7)
    for _ in range(8):
        before = status(repo).cursor.sequence
        wait_for(lambda before=before: status(repo).cursor.sequence > before + 40)
        time.sleep(dice.choice([0, 0.01, 0.05, 0.3, 1.1]))
        daemon.crash_and_restart()
    for agent in agents:
        agent.stdin.write("stop\n")
        agent.stdin.flush()
    results = [json.loads(output_of(agent)) for agent in agents]

    stored = fields(repo, shared.finalize())["events"]
    assert sorted(stored) == sorted(oid for done in results for oid in done["shared"])
    runs = {ref: oids for done in results for ref, oids in done["runs"].items()}
    refs = repo.list_refs()
    assert {ref: events_of(repo, ref) for ref in refs if ref.startswith("heads/runs/")} == runs
    winners = sorted(tuple(win) for done in results for win in done["won"])
    assert winners == sorted(item for item in refs.items() if item[0].startswith("tags/"))
    changes = feed(repo)
    assert [change.sequence for change in changes] == list(range(1, len(changes) + 1))
    assert [c.oid for c in changes if c.kind == "event" and c.ref == "heads/shared"] == stored
    assert repo.fsck().errors == ()
