"""The OTLP receiver as the daemon sees it: a sidecar to check, start and stop."""

import contextlib
import subprocess
from collections.abc import AsyncIterator

import anyio

from tine_protocol.errors import TineError
from tined.daemon import sidecars
from tined.daemon.config import Otlp

_MODULE = "tine._otel.receiver"


def check(otlp: Otlp) -> None:
    done = subprocess.run(
        sidecars.command(_MODULE, [*otlp.arguments(), "--check"]),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        raise TineError(f"otlp: {done.stdout.strip()}")


@contextlib.asynccontextmanager
async def receiving(otlp: Otlp | None, address: str) -> AsyncIterator[None]:
    """Leaving the block waits for the receiver, which needs the daemon to store what it holds."""
    async with anyio.create_task_group() as tasks:
        if otlp:
            tasks.start_soon(sidecars.keep_running, _MODULE, otlp.arguments(), address)
        yield
        tasks.cancel_scope.cancel()
