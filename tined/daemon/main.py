"""The `tined` command."""

import argparse
import contextlib
import fcntl
import logging
import os
import resource
import socket
import stat
import sys
from pathlib import Path

import anyio

from tine_protocol import addresses
from tine_protocol.errors import TineError
from tined.daemon.server import serve

EXIT_ALREADY_RUNNING = 3
# A thread that computes gives way to the writer within this time.
_SWITCH_SECONDS = 0.001


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tined", description="Serve .tine repositories. Clients start this by themselves."
    )
    parser.add_argument(
        "--socket", metavar="PATH", help="where to listen (default: the user's own socket)"
    )
    parser.add_argument(
        "--idle-exit", type=float, metavar="SECONDS", help="exit after this long without clients"
    )
    parser.add_argument(
        "--fsck-interval",
        type=float,
        default=86400,
        metavar="SECONDS",
        help="reread everything this often",
    )
    parser.add_argument("--detach", action="store_true", help="return once the socket listens")
    return parser


def main() -> int:
    options = _parser().parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        path = Path(options.socket).absolute() if options.socket else addresses.user_socket()
        listener = _listen(path)
    except (OSError, TineError) as fault:
        print(f"tined: cannot listen: {fault}", file=sys.stderr)
        return 1
    if listener is None:
        print(f"tined: a daemon already serves {path}; use it, or stop it", file=sys.stderr)
        return EXIT_ALREADY_RUNNING
    if options.detach and os.fork():
        return 0
    # Again after the fork, so that clients see this process as the socket's owner.
    listener.listen(socket.SOMAXCONN)
    sys.setswitchinterval(_SWITCH_SECONDS)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    try:
        anyio.run(serve, listener, options.idle_exit, options.fsck_interval)
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
    return 0


def _listen(path: Path) -> socket.socket | None:
    """Bind the socket, or return None if another daemon has it."""
    addresses.check_length(path)
    # Held until the process ends. With it, a socket file that is there is a dead daemon's.
    lock = os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return None
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise TineError(f"{path} exists and is not a socket; choose another path")
        path.unlink()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o600)
    listener.listen(socket.SOMAXCONN)
    return listener
