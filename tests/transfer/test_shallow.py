import pytest

from tests.support import fields, recorded
from tests.support.sharing import attest, cli, do, refusal, sealed, stored_chain
from tine import KernelError, Recorder, TineError
from tine_protocol import tinepack


def held(repo, events):
    return [oid for oid in events if repo.has(oid)]


def test_a_shallow_clone_is_valid_and_deepens(repo, new, remote, tmp_path, opentine):
    run, events = stored_chain(repo, "a", 10)
    approval = attest(repo, run, events[0])
    do(repo, "push", remote, "a")
    assert "7 objects cut off" in cli("clone", remote, tmp_path / "copy", "--depth", 3).stdout
    copy = new("copy")
    blobs = [fields(repo, oid)["input_blob"] for oid in events]
    assert set(copy.iter_oids()) == {run, approval, *events[7:], *blobs[7:]}
    assert copy.shallow_oids() == set(events[:7])
    assert copy.fsck().ok and opentine.fsck_errors(copy.path) == []
    assert "tine fetch --unshallow" in refusal(copy, "push", new("other").path, "a")

    for options, first in ([], 7), (["--deepen", 2], 5), (["--depth", 6], 4), (["--depth", 1], 4):
        assert do(copy, "fetch", *options)["shallow"] == first
        assert held(copy, events) == events[first:] and held(copy, blobs) == blobs[first:]
    assert do(copy, "fetch", "--unshallow")["objects"] == 8
    assert copy.iter_oids() == repo.iter_oids() and not copy.shallow_oids()
    assert copy.fsck().ok


def test_depth_counts_parent_and_causal_links_from_every_tip(repo, tmp_path):
    ids = {}
    for name, parents, causes in [
        ("a", "", ""),
        ("b", "a", ""),
        ("c", "b", ""),
        ("d", "c", ""),
        ("e", "d", "a"),
        ("f", "", ""),
    ]:
        links = {"parent_ids": [ids[p] for p in parents], "causal_ids": [ids[c] for c in causes]}
        ids[name] = repo.put("event", {"span_id": name, **links})
    ends = {"roots": [ids["a"], ids["f"]], "tips": [ids["e"], ids["f"]]}
    repo.update_ref("heads/a", repo.put("run", {"events": list(ids.values()), **ends}))
    for depth, cut in (1, "abcd"), (2, "bc"), (3, "b"), (4, ""):
        do(repo, "pack", "a", "--depth", depth, "--output", tmp_path / "p")
        assert tinepack.decode((tmp_path / "p").read_bytes()).shallow == {ids[n] for n in cut}


def test_a_clone_of_a_shallow_clone_says_what_nobody_has(repo, new, tmp_path):
    _, events = stored_chain(repo, "a", 5)
    cli("clone", repo.path, tmp_path / "first", "--depth", 2)
    cli("clone", tmp_path / "first", tmp_path / "second")
    second = new("second")
    assert second.shallow_oids() == set(events[:3]) and second.fsck().ok
    assert "lacks 3 objects too" in refusal(second, "fetch", "--unshallow")
    assert do(second, "fetch", repo.path, "--unshallow")["shallow"] == 0


def test_too_many_boundaries_are_refused_with_the_smallest_depth(repo, new, tmp_path):
    stored_chain(repo, "a", 6000, blobs=False)
    stored_chain(repo, "b", 4041, blobs=False)
    clone = "clone", repo.path, tmp_path / "copy", "--depth"
    assert "the smallest that fits is --depth 21" in cli(*clone, 20, status=1).stderr
    assert not (tmp_path / "copy").exists()
    cli(*clone, 21)
    copy = new("copy")
    assert len(copy.shallow_oids()) == 9999 and copy.fsck().ok
    stored_chain(repo, "c", 5)
    assert "the smallest that fits is --depth 4" in refusal(copy, "fetch", "--depth", 1)
    absent = [sealed("blob", bytes([n]))[0] for n in range(2)]
    note = sealed("annotation", {"evidence_ids": absent})
    (tmp_path / "p").write_bytes(tinepack.encode(dict([note])))
    assert "10,001 links" in refusal(copy, "unpack", tmp_path / "p")


def test_reading_stops_at_the_boundary_and_building_refuses(repo, new, tmp_path):
    run = recorded(repo, "a", steps=5, status="paused")
    recorded(repo, "b", steps=5)
    events = fields(repo, run)["events"]
    cli("clone", repo.path, tmp_path / "copy", "--depth", 2)
    copy, remedy = new("copy"), "tine fetch --unshallow"
    reads = [
        ["repo-log", "a"],
        ["context", events[-1]],
        ["repo-diff", "a", "b"],
        ["diff", "a", "b"],
    ]
    for arguments in reads:
        found = do(copy, *arguments)
        assert found["lower_bound"] is True and events[2] in found["cut"], arguments
        shown = cli(*arguments, "--repo", copy.path)
        assert remedy in shown.stdout + shown.stderr, arguments
    assert do(copy, "repo-log", "a")["count"] == do(copy, "context", events[-1])["count"] == 2
    builds = [
        ["repo-show", "a"],
        ["repo-fork", "a", "--from-event", events[-1], "--ref", "fork"],
        ["repo-resume", "a", "--ref", "resumed"],
    ]
    for arguments in builds:
        assert remedy in refusal(copy, *arguments), arguments
    with pytest.raises(KernelError, match=remedy):
        copy.load_run("heads/a")
    with pytest.raises(TineError, match="shallow fetch boundary"):
        Recorder.resume(copy, "heads/a")
    assert not copy.search("b step 0") and copy.search("b step 4")

    do(copy, "fetch", "--unshallow")
    assert not any(do(copy, *arguments)["lower_bound"] for arguments in reads)
    for arguments in builds:
        do(copy, *arguments)
    assert len(copy.load_run("heads/a").steps) == 5
    assert copy.search("b step 0")
