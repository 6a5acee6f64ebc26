import pytest

from tests.support import event, events_of, fields, status
from tine import KernelError, Recorder, RefBusy, RefConflict, Repo, RunClosed


def start(repo, ref=None):
    return Recorder.start(repo, ref=ref, capture=False)


def parents(repo, oid):
    return fields(repo, oid)["parent_ids"]


def test_recorders_of_one_run_form_lanes(repo):
    first = start(repo, "heads/a")
    root = first.append(event("root"))
    second = Recorder.resume(repo, "heads/a")
    b1, a1 = second.append(event("b1")), first.append(event("a1"))
    b2 = second.append(event("b2", causal_span_ids=["a1"]))
    named = Recorder.resume(repo, "heads/a").append(event("c", parent_span_id="root"))
    assert [parents(repo, oid) for oid in (b1, a1, b2, named)] == [[root], [root], [b1], [root]]
    assert fields(repo, b2)["causal_ids"] == [a1]
    assert fields(repo, second.finalize())["tips"] == [a1, b2, named]
    assert repo.fsck().ok


def test_after_finalising_only_a_new_resume_may_append(repo):
    first = start(repo, "heads/a")
    second = Recorder.resume(repo, "heads/a")
    stored = first.append(event(1))
    run_id = second.finalize("failed")
    for recorder in (first, second):
        with pytest.raises(RunClosed, match="finalised as failed"):
            recorder.append(event(2))
    assert first.append(event(1)) == stored
    assert first.finalize("failed") == run_id
    later = Recorder.resume(repo, "heads/a").append(event(2))
    with pytest.raises(RunClosed):
        first.append(event(3))
    assert events_of(repo, "heads/a") == [stored, later]


def test_a_recorder_may_correct_its_own_final_status(repo):
    run = start(repo)
    run.finalize("paused")
    assert fields(repo, run.finalize())["status"] == "completed"


@pytest.mark.parametrize("synced", [False, True])
def test_main_follows_the_newest_unnamed_run_until_it_is_set(repo, synced):
    older, newer = start(repo), start(repo)
    assert older.ref != newer.ref and newer.ref.startswith("heads/runs/")
    older.append(event(1))
    newer.append(event(2))
    if synced:
        repo.sync()
    joiner = Recorder.resume(repo, "heads/main")
    joiner.append(event(3))
    assert joiner.ref == newer.ref
    assert repo.read_ref("heads/main") == newer.run_id == repo.list_refs()["heads/main"]
    repo.update_ref("heads/main", pinned := newer.run_id)
    newer.append(event(4))
    start(repo).finalize()
    repo.sync()
    assert repo.read_ref("heads/main") == pinned
    assert len(events_of(repo, newer.ref)) == 3


def test_starting_on_a_ref_that_is_being_written_is_refused(repo):
    other = Repo.open(repo.path)
    held = start(other, "heads/a")
    with pytest.raises(RefBusy, match="still writing heads/a"):
        start(repo, "heads/a")
    other.close()
    dropped = start(repo, "heads/a")
    del dropped
    start(repo, "heads/a").finalize()
    with pytest.raises(RunClosed, match="no longer holds"):
        held.append(event(1))
    with pytest.raises(RefConflict):
        Recorder.start(repo, ref="heads/a", capture=False, replace=False)


def test_a_run_whose_ref_is_moved_goes_on_under_its_own(repo):
    other = start(repo, "heads/other").finalize()
    run = start(repo, "heads/a")
    oids = [run.append(event(1))]
    repo.update_ref("heads/a", other)
    oids.append(run.append(event(2)))
    assert run.ref.startswith("heads/runs/")
    assert events_of(repo, run.ref) == oids
    assert repo.read_ref("heads/a") == other


def test_every_run_id_given_out_stays_readable_without_being_stored(daemon, repo):
    run = start(repo, "heads/a")
    oids, given = [], {}
    for n in range(40):
        oids.append(run.append(event(n, model="m" if n > 3 else "")))
        given[run.run_id] = list(oids)
        if n == 20:
            repo.sync()
    for _ in range(2):
        daemon.crash_and_restart()
        assert {run_id: fields(repo, run_id)["events"] for run_id in given} == given
        run.finalize()
        repo.sync()
    assert sum(oid.startswith("run:") for oid in repo.iter_oids()) < 8
    repo.update_ref("tags/early", early := next(iter(given)))
    assert early in repo.iter_oids() and repo.fsck().ok


def test_import_orders_by_dependency_and_distrusts_billing(repo):
    run = start(repo)
    child, parent = run.import_events([event("c", parent_span_id="p", cost=0.5), event("p")])
    assert run.payload["events"] == [parent, child]
    assert fields(repo, child)["cost"] == 0
    assert fields(repo, child)["attributes"] == {"opentine.source_reported_cost": "0.5"}
    with pytest.raises(KernelError, match="cycle"):
        run.import_events([event("x", parent_span_id="y"), event("y", causal_span_ids=["x"])])
    assert len(run.payload["events"]) == 2


def test_resuming_by_id_needs_the_ref_that_holds_the_run(repo):
    run_id = start(repo, "heads/a").finalize()
    astray = Recorder.resume(repo, run_id)
    assert astray.run_id == run_id
    with pytest.raises(RefConflict):
        astray.append(event(1))
    oid = Recorder.resume(repo, run_id, ref="heads/a").append(event(1))
    assert events_of(repo, "heads/a") == [oid]


def test_a_recorder_keeps_its_claim_across_a_restart(daemon, repo):
    run = start(repo, "heads/a")
    daemon.crash_and_restart()
    with Repo.open(repo.path) as other, pytest.raises(RefBusy):
        start(other, "heads/a")
    assert [(open_run.ref, open_run.abandoned) for open_run in status(repo).runs] == [
        (run.ref, False)
    ]
