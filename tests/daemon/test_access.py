import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import absent, feed, recorded, wait_for
from tests.support.daemon import Daemon, pid_at
from tests.support.users import Users
from tine import Repo
from tine_protocol import messages

SERVICE, ADMIN, WRITER, READER, STRANGER, MEMBER, WRITERS = range(61001, 61008)


@pytest.fixture(scope="module")
def users():
    if os.geteuid():
        absent("only root can act as other users")
    folder = Path(tempfile.mkdtemp(prefix="tined-"))
    folder.chmod(0o755)
    yield Users(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def service(users):
    """A daemon with a user of its own, whose files nobody else can read."""
    root, run = users.folder / "state", users.folder / "run"
    for folder, mode in ((root, 0o700), (run, 0o755)):
        folder.mkdir(mode)
        os.chown(folder, SERVICE, SERVICE)
    (config := users.folder / "tined.toml").write_text(f"""
        socket = "run/s"
        roots = ["state"]
        access = {{ readers = [{READER}], writers = [{WRITER}, "@{WRITERS}"], admins = [{ADMIN}] }}
        limits = {{ connections = 40, repositories = 8 }}
    """)
    address = str(run / "s")
    with open(users.folder / "log", "w") as log:
        process = users.start(SERVICE, "-m", "tined", "--config", config, stderr=log, umask=0o077)
    try:
        wait_for(lambda: pid_at(address))
        yield SimpleNamespace(root=root, socket=address, env={"TINED_SOCKET": address})
    finally:
        process.terminate()
        assert process.wait() == 0
    assert "Traceback" not in (users.folder / "log").read_text()


@pytest.fixture
def team(service, monkeypatch, request):
    monkeypatch.setenv("TINED_SOCKET", service.socket)
    with Repo.init(service.root / request.node.name) as repo:
        run = recorded(repo, "first")
        for name in ("promotions/live", "tags/v1", "tags/conflicts/1", "heads/spare"):
            repo.update_ref(name, run)
        recorded(repo, "second")
        yield repo


ATTEMPTS = """
    repo = Repo.open(sys.argv[1])
    first, second = repo.read_ref("heads/first"), repo.read_ref("heads/second")
    call = repo._session.call
    start = lambda ref: Recorder.start(repo, ref=ref, capture=False).finalize()
    attempts = {
        "read": lambda: repo.log("heads/first"),
        "fsck": repo.fsck,
        "search": lambda: repo.search("first"),
        "init": lambda: Repo.init(sys.argv[1] + "-new").close(),
        "put": lambda: repo.put("blob", b"x" * (2 << 20)),
        "record": lambda: recorded(repo, "mine"),
        "fork": lambda: repo.fork(first, repo.log(first)[0].oid, ref="experiments/fork"),
        "move a head": lambda: repo.update_ref("heads/mine", first),
        "make a tag": lambda: repo.update_ref("tags/v2", first),
        "repeat a tag": lambda: repo.update_ref("tags/v1", first),
        "add to a tag": lambda: Recorder.resume(repo, first, ref="tags/v1").append(event(9)),
        "move a tag": lambda: repo.update_ref("tags/v1", second),
        "swap a tag": lambda: repo.update_ref("tags/v2", second, first),
        "record on a tag": lambda: start("tags/v2"),
        "move a conflict": lambda: repo.update_ref("tags/conflicts/1", second),
        "promote": lambda: repo.update_ref("promotions/live", second),
        "promote by alias": lambda: call(messages.UpdateRef("refs/promotions/new", second, "r")),
        "delete": lambda: repo.delete_ref("heads/spare", first),
        "prune": lambda: call(messages.Gc(prune=True), messages.GcReport),
        "repair": lambda: call(messages.Repair("files"), list),
        "configure": lambda: call(messages.Configure(["redaction", "names"], b'["pin"]'), dict),
    }
    result = {name: tried(attempt) for name, attempt in attempts.items()}
"""
READS = {"read", "fsck", "search"}
WRITES = {"init", "put", "record", "fork", "move a head", "make a tag", "repeat a tag"}


@pytest.mark.parametrize(
    ("uid", "groups", "allowed"),
    [(READER, [], READS), (WRITER, [], READS | WRITES), (MEMBER, [WRITERS], READS | WRITES)],
    ids=["reader", "writer", "group"],
)
def test_a_role_allows_this_much_and_no_more(users, service, team, uid, groups, allowed):
    before = team.list_refs()
    result = users.run(uid, ATTEMPTS, team.worktree, groups=groups, env=service.env)
    assert {name for name, outcome in result.items() if outcome == "ok"} == allowed, result
    for name in result.keys() - allowed:
        assert result[name].startswith("denied") and "needs the role" in result[name], name
    assert before.items() <= team.list_refs().items()
    assert Path(f"{team.worktree}-new").exists() == ("init" in allowed)


def test_an_admin_may_do_everything(users, service, team):
    result = users.run(ADMIN, ATTEMPTS, team.worktree, env=service.env)
    assert set(result.values()) == {"ok"}, result


def test_the_kernel_names_the_caller_whatever_actor_it_claims(users, service, team):
    code = """
    repo = Repo.open(sys.argv[1])
    repo.update_ref("heads/claimed", repo.read_ref("heads/first"), actor="root[1]")
    result = os.getpid()
    """
    caller = f"{WRITER}[{users.run(WRITER, code, team.worktree, env=service.env)}]"
    team.sync()
    (row,) = team._session.call(messages.ReadReflog("heads/claimed"), list[messages.ReflogRow])
    assert (row.actor, row.caller) == ("root[1]", caller)
    assert caller in (team.path / "logs/heads/claimed").read_text()
    assert [change.actor for change in feed(team) if change.ref == "heads/claimed"] == [caller]


def test_a_user_without_a_role_is_told_so(users, service, team):
    code = "    result = tried(lambda: Repo.open(sys.argv[1]))"
    assert "has no role" in users.run(STRANGER, code, team.worktree, env=service.env)


def test_a_users_own_daemon_serves_nobody_else(users):
    code = "    result = tried(lambda: Repo.init(sys.argv[1]))"
    with Daemon() as own:
        own.folder.chmod(0o777)
        place, env = own.folder / "repo", {"TINED_SOCKET": own.socket}
        assert "may not use the socket" in users.run(STRANGER, code, place, env=env)
        os.chmod(own.socket, 0o666)
        assert "only its own user" in users.run(STRANGER, code, place, env=env)
        assert not place.exists()


def test_clients_find_the_system_daemon_and_keep_their_own_for_their_own(users, service):
    code = """
    from pathlib import Path
    from tests.support import status
    from tine.cli.main import main
    from tine_protocol import addresses
    addresses.SYSTEM_SOCKET, root, mine = map(Path, sys.argv[1:])
    assert main(["init", f"{root}/found"]) == main(["init", "--bare", f"{root}/a/bare"]) == 0
    recorded(Repo.open(root / "found/some/folder"), "x")
    assert main(["status", "--repo", f"{root}/found"]) == 0
    result = {
        "readable": os.access(root / "found", os.R_OK),
        "bare": status(Repo.open(root / "a/bare")).socket,
        "absent": tried(lambda: Repo.open(root / "absent")),
        "mine": status(Repo.init(mine)).socket,
    }
    """
    own = users.folder / f"tmp/tined-{WRITER}/tined.sock"
    try:
        result = users.run(WRITER, code, service.socket, service.root, users.folder / "tmp/mine")
    finally:
        Daemon.stop_at(str(own))
    assert result.pop("absent").startswith("no_repository")
    assert result == {"readable": False, "bare": service.socket, "mine": str(own)}
    assert (service.root / "found/.tine/refs/heads/x").stat().st_uid == SERVICE


def test_a_writer_clones_within_the_service_and_out_of_it(users, service, team):
    code = """
    from tine.cli.main import main
    source, *copies = sys.argv[1:]
    result = [[main(["clone", source, copy]), list(Repo.open(copy).list_refs())] for copy in copies]
    result.append(main(["clone", copies[1], source]))
    """
    copies = service.root / "copy", users.folder / "tmp/copy"
    try:
        *cloned, over = users.run(WRITER, code, team.worktree, *copies, env=service.env)
    finally:
        Daemon.stop_at(str(users.folder / f"tmp/tined-{WRITER}/tined.sock"))
    kept = [(status, "heads/first" in refs, "promotions/live" in refs) for status, refs in cloned]
    assert kept == [(1, True, False), (0, True, True)]
    assert over == 1


def test_one_user_gets_half_of_the_connections_and_repositories(users, service, team):
    code = """
    repos = []
    opened = [tried(lambda: repos.append(Repo.init(f"{sys.argv[1]}-{n}"))) for n in range(5)]
    joined = [tried(lambda: repos.append(Repo(repos[0].path))) for _ in range(17)]
    result = [[outcome.partition(":")[0] for outcome in both] for both in (opened, joined)]
    """
    opened, joined = users.run(WRITER, code, team.worktree, env=service.env)
    assert opened == ["ok"] * 4 + ["limit"]
    assert joined == ["ok"] * 16 + ["limit"]
