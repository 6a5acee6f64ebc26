"""The daemon's life: accept connections until told to stop or left idle, then close cleanly."""

import asyncio
import logging
import signal
import socket
import time
from functools import partial

import anyio
from anyio.abc import TaskGroup

from tine_protocol import credentials
from tined.daemon import otlp
from tined.daemon.config import Config
from tined.daemon.connection import Connection
from tined.daemon.registry import Registry
from tined.daemon.watcher import watch

logger = logging.getLogger(__name__)
_TICK_SECONDS = 0.25


async def serve(listener: socket.socket, config: Config) -> None:
    async with anyio.create_task_group() as tasks:
        registry = Registry(tasks, listener.getsockname(), config.upkeep.fsck_interval_seconds)
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with anyio.create_task_group() as accepting:
                scope = accepting.cancel_scope
                accepting.start_soon(_accept, listener, registry, tasks)
                accepting.start_soon(_sweep, registry, config.idle_exit_seconds, scope)
                accepting.start_soon(watch, lambda: [s.outside for s in registry.open.values()])
                async with otlp.receiving(config.otlp, registry.address):
                    logger.info("listening on %s", registry.address)
                    logger.info("stopping on %s", (await anext(signals)).name)
                scope.cancel()
            listener.close()
            await registry.close_all()
        tasks.cancel_scope.cancel()


async def _accept(listener: socket.socket, registry: Registry, tasks: TaskGroup) -> None:
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    while True:
        await anyio.wait_readable(listener)
        try:
            accepted, _ = listener.accept()
        except BlockingIOError:
            continue
        except OSError as fault:
            logger.warning("cannot accept a connection: %s", fault)
            await anyio.sleep(_TICK_SECONDS)
            continue
        option = accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.SIZE)
        factory = partial(Connection, registry, tasks, credentials.parse(option))
        await loop.connect_accepted_socket(factory, accepted)


async def _sweep(
    registry: Registry, idle_exit_seconds: float | None, scope: anyio.CancelScope
) -> None:
    last_used = time.monotonic()
    while idle_exit_seconds is None or time.monotonic() - last_used < idle_exit_seconds:
        await anyio.sleep(_TICK_SECONDS)
        await registry.sweep()
        for repository in (served.repository for served in registry.open.values()):
            last_used = max(
                last_used, time.monotonic() if repository.busy else repository.idle_since
            )
    logger.info("stopping: idle")
    scope.cancel()
