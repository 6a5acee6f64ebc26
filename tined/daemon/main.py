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
from typing import Any

import anyio

from tine_protocol import addresses
from tine_protocol.errors import TineError
from tined.daemon import config, otlp
from tined.daemon.config import Config
from tined.daemon.server import serve

EXIT_ALREADY_RUNNING = 3
# A thread that computes gives way to the writer within this time.
_SWITCH_SECONDS = 0.001


def _absolute(text: str) -> str:
    return str(Path(text).absolute())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tined",
        description="Serve .tine repositories. Clients start this by themselves.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    parser.add_argument("--check-config", action="store_true", help="check the settings and exit")
    parser.add_argument("--detach", action="store_true", help="return once the socket listens")
    group = parser.add_argument_group("settings, which override the file's")

    def setting(flag: str, key: str, kind: Any, metavar: str, help: str, **more: Any) -> None:
        group.add_argument(flag, dest=f"={key}", type=kind, metavar=metavar, help=help, **more)

    setting("--socket", "socket", _absolute, "PATH", "where to listen (default: the user's socket)")
    setting("--idle-exit", "idle_exit_seconds", float, "SECONDS", "exit when unused for this long")
    setting(
        "--fsck-interval",
        "upkeep.fsck_interval_seconds",
        float,
        "SECONDS",
        "reread everything this often",
    )
    setting("--otlp", "otlp.listen", str, "HOST:PORT", "receive OpenTelemetry traces over HTTP")
    setting("--otlp-repo", "otlp.repo", _absolute, "PATH", "the repository that stores them")
    setting("--otlp-token-file", "otlp.token_file", _absolute, "FILE", "the bearer token to demand")
    setting(
        "--otlp-quiet-seconds",
        "otlp.quiet_seconds",
        float,
        "N",
        "how long a trace must be quiet to count as finished",
    )
    return parser


def _configure(options: argparse.Namespace) -> Config:
    flags = {k[1:]: v for k, v in vars(options).items() if k.startswith("=") and v is not None}
    settings = config.load(options.config, flags)
    if settings.socket:
        addresses.check_length(settings.socket)
    if settings.otlp:
        otlp.check(settings.otlp)
    return settings


def main() -> int:
    options = _parser().parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        settings = _configure(options)
    except TineError as fault:
        print(f"tined: {fault}", file=sys.stderr)
        return 1
    if options.check_config:
        print(f"{options.config or 'The flags'}: no faults")
        return 0
    try:
        path = settings.socket or addresses.user_socket()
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
        anyio.run(serve, listener, settings)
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
