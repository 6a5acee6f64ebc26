from tests.support import event, tine
from tine import Recorder, Repo


def tagged_and_going_on(repo):
    run = Recorder.start(repo, ref="heads/live", capture=False)
    run.import_events(event(n) for n in range(20))
    repo.annotate(run.ref, tags=["x"])
    run.append(event(20))
    return run, run.run_id


def test_an_earlier_id_of_a_live_run_shows_and_takes_tags(repo):
    run, earlier = tagged_and_going_on(repo)
    run.append(event(21))
    repo.sync()
    assert repo.annotations(earlier).tags == ["x"]
    run.append(event(22))
    repo.annotate(earlier, tags=["y"])
    assert repo.annotations(earlier).tags == repo.annotations(run.finalize()).tags == ["x", "y"]
    assert repo.fsck().ok


def test_a_linked_snapshot_keeps_its_tags(repo):
    run, earlier = tagged_and_going_on(repo)
    repo.update_ref("tags/early", earlier)
    run.append(event(21))
    run.finalize()
    repo.sync()
    assert repo.annotations("tags/early").tags == ["x"]


def test_a_live_run_travels_with_its_tags(repo, tmp_path):
    _, run_id = tagged_and_going_on(repo)
    with Repo.init(tmp_path / "other") as other:
        tine("push", other.worktree, "--ref", "heads/live", "--repo", repo.path)
        assert other.annotations(run_id).tags == ["x"]
