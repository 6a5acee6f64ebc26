import itertools

import anyio
import pytest

import tine.aio
from tests.support import event, fields, recorded, status, tine_json
from tests.support import tine as cli
from tine import CursorExpired, PromotionRefused, Recorder
from tine_protocol import signing

TRUSTED, STRANGER = b"t" * 32, b"s" * 32
KEYS = f'["{signing.public_half(TRUSTED).hex()}"]'


def attest(repo, run_id, key, **claim):
    return repo.attest(run_id, claim, signer="me", key=key, algorithm="ed25519")


def test_a_gate_holds_on_every_route(repo, opentine):
    run_id = recorded(repo, "a")
    cli("config", "promotion.min_score", "0.8", "--repo", repo.path)
    cli("config", "promotion.approval_keys", KEYS, "--repo", repo.path)

    def refused(reason):
        for move in (
            repo.promote,
            lambda oid, name: repo.update_ref(f"refs/promotions/{name}", oid),
        ):
            with pytest.raises(PromotionRefused, match=reason):
                move(run_id, "prod")

    refused("has none")
    attest(repo, run_id, None, kind="evaluation", scores={"q": 0.5})
    refused("has 0.5")
    attest(repo, run_id, STRANGER, kind="evaluation", scores={"q": 0.9})
    attest(repo, run_id, STRANGER, kind="approval")
    attest(repo, run_id, TRUSTED, kind="review")
    block = fields(repo, attest(repo, recorded(repo, "b"), TRUSTED, kind="approval"))["signature"]
    repo.attest(run_id, {"kind": "approval"}, signer="me", signature=block)
    refused("needs an approval")
    cli(
        "repo-fork",
        "a",
        "--from-event",
        "0",
        "--ref",
        "promotions/x",
        "--repo",
        repo.path,
        status=1,
    )
    with pytest.raises(ValueError, match="cannot record on"):
        Recorder.start(repo, ref="promotions/prod")
    repo.sync()
    opentine.tine("promote", "heads/a", "--name", "sly", "--repo", repo.path)
    assert "promotions/sly was moved by another tool: " in status(repo).problems[0]
    attest(repo, run_id, TRUSTED, kind="approval")
    cli("config", "promotion.evaluator_keys", KEYS, "--repo", repo.path)
    refused("evaluator_keys")
    attest(repo, run_id, TRUSTED, kind="evaluation", scores={"q": 0.8})
    repo.promote(run_id, "prod")
    assert repo.read_ref("promotions/prod") == run_id and status(repo).problems == []


def test_a_signature_covers_the_redacted_claim(repo):
    oid = repo.attest(recorded(repo, "a"), {"password": "k3-not-real-9Qx"}, signer="s", key=TRUSTED)
    assert b"k3-not-real" not in repo.raw(oid)
    assert repo.verify_attestation(oid, hmac_key=TRUSTED).ok
    assert repo.verify_attestation(oid, hmac_key=STRANGER).state == "mismatch"


def test_labels_follow_a_live_run_and_attestations_do_not(daemon, repo, opentine):
    run = Recorder.start(repo, ref="heads/a", capture=False)
    run.append(event(1))
    with pytest.warns(UserWarning, match="only to its present snapshot"):
        run.evaluate({"q": 1}, evaluator="e")
    early = run.run_id
    run.append(event(2))
    first = repo.annotate(run.run_id, tags=["b", " A"], metadata={"x": 1, "y": 2})
    assert repo.annotate("heads/a", tags=["a"]) == first
    second = repo.annotate("heads/a", untag=["B"], metadata={"x": None})
    assert fields(repo, second.annotation_id)["previous_id"] == first.annotation_id
    run.append(event(3))
    assert tine_json("annotate", "a", "--repo", repo.path)["tags"] == ["a"]
    daemon.crash_and_restart()
    run.append(event(4))
    final = repo.annotations(run.finalize())
    assert (final.tags, final.metadata) == (["a"], {"y": 2})
    assert len(repo.attestations_for(early)) == 1 and repo.attestations_for(run.run_id) == ()
    repo.sync()
    assert opentine.run("result = Repo.open(given).load_run('heads/a').tags", repo.path) == ["a"]
    assert opentine.fsck_errors(repo.path) == []


def test_a_watch_has_no_gaps_or_repeats_across_checkpoints_and_crashes(daemon, repo):
    changes = repo.watch()
    run = Recorder.start(repo, ref="heads/a", capture=False)
    oids, seen = [], []
    for disturb in (repo.sync, daemon.crash_and_restart, repo.sync):
        oids += run.import_events(event(f"{len(oids)}-{n}") for n in range(1500))
        seen += itertools.islice(changes, 700)
        disturb()
    resumed = repo.watch(seen[-1].cursor)
    seen += iter(resumed.poll, None)
    assert [change.oid for change in seen if change.kind == "event"] == oids
    printed = cli("watch", "a", "--since", seen[-1].cursor, "--no-follow", "--repo", repo.path)
    assert printed.stdout == ""
    run.append(event("last", "error"))
    printed = cli("watch", "a", "--since", seen[-1].cursor, "--no-follow", "--repo", repo.path)
    assert printed.stdout.endswith("error [error] input of last\n")
    with pytest.raises(CursorExpired):
        repo.watch("abc:1")


async def test_an_async_watch_can_be_cancelled(repo):
    oid = repo.put("blob", b"x")
    async with await tine.aio.Repo.open(repo.path) as other:
        with anyio.CancelScope() as scope:
            async for change in other.watch("start"):
                assert change.oid == oid
                scope.cancel()
        assert scope.cancelled_caught
