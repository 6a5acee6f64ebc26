"""Which repository a path means, and which daemon to ask about it."""

import contextlib
import fcntl
import os
import sys
from pathlib import Path

from msgspec import structs

from tine._client.connection import Connection
from tine_protocol import addresses
from tine_protocol.errors import NoRepository, TineError, Unavailable
from tine_protocol.layout import ADDRESS, CONFIG, STORE
from tine_protocol.messages import Hello, Welcome

IDLE_EXIT_SECONDS = 120
_LOG_BYTES_MAX = 4 << 20
_EXIT_ALREADY_RUNNING = 3


def find_store(start: str | os.PathLike[str]) -> Path:
    origin = Path(start).resolve()
    for folder in (origin, *origin.parents):
        if os.path.isfile(folder / STORE / CONFIG):
            return (folder / STORE).resolve()
        # Plenty of projects have a config.json; a bare repository has more.
        if os.path.isfile(folder / CONFIG) and _is_bare(folder):
            return folder
    raise NoRepository(f"no .tine repository from {origin}; create one with `tine init`")


def _is_bare(folder: Path) -> bool:
    with contextlib.suppress(OSError), open(folder / CONFIG, "rb") as config:
        return folder.name == STORE or b'"opentine"' in config.read(1 << 16)
    return False


def connect(store: Path, hello: Hello) -> tuple[Connection, Welcome]:
    """One attempt: the repository's owner, else `TINED_SOCKET`, else the user's own daemon."""
    trusted = {os.geteuid(), 0}
    with contextlib.suppress(OSError):
        trusted.add(store.stat().st_uid)
    # The address may be stale, or have come along with a copy.
    with contextlib.suppress(OSError), open(store / ADDRESS, "rb") as published:
        address = os.fsdecode(published.read(256).removesuffix(b"\n"))
        if os.path.isabs(address):
            return _greet(address, trusted, structs.replace(hello, only_if_open=True))
    if address := os.environ.get("TINED_SOCKET", ""):
        try:
            return _greet(address, trusted, hello)
        except Unavailable as cause:
            raise Unavailable(f"{cause}; start tined there, or unset TINED_SOCKET") from None
    path = addresses.user_socket()
    with contextlib.suppress(Unavailable):
        return _greet(str(path), trusted, hello)
    _start_daemon(path)
    return _greet(str(path), trusted, hello)


def _greet(address: str, trusted: set[int], hello: Hello) -> tuple[Connection, Welcome]:
    connection = Connection(address, trusted)
    try:
        return connection, connection.call(hello, Welcome)
    except BaseException:
        connection.close()
        raise


def _start_daemon(path: Path) -> None:
    import subprocess  # Only here: it would add to the start-up of every command.

    log_path = path.with_suffix(".log")
    with open(log_path, "ab") as log, open(f"{path}.lock", "ab") as daemon_lock:
        # The log doubles as the starters' lock, so that a fleet launches one process, not many.
        if not (_try_lock(log.fileno()) and _try_lock(daemon_lock.fileno())):
            return
        fcntl.flock(daemon_lock, fcntl.LOCK_UN)
        try:
            if log.tell() > _LOG_BYTES_MAX:
                log.truncate(0)
            command = [sys.executable, "-P", "-m", "tined", "--socket", str(path), "--detach"]
            status = subprocess.call(
                [*command, "--idle-exit", str(IDLE_EXIT_SECONDS)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )
        finally:
            fcntl.flock(log, fcntl.LOCK_UN)
    if status > 0 and status != _EXIT_ALREADY_RUNNING:
        raise TineError(f"tined did not start; see {log_path}")


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
