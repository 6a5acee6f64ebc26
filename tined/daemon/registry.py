"""The open repositories, each known by its directory's inode rather than by a path."""

import logging
import os
import time
from collections import defaultdict

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from tine_protocol.errors import NoRepository, ProtocolError, Unavailable
from tine_protocol.messages import Hello
from tined.daemon.repository import Repository
from tined.engine.engine import Engine
from tined.store import config
from tined.store.disk import ABSENT, Disk

logger = logging.getLogger(__name__)
IDLE_SECONDS = 60.0


class Registry:
    def __init__(self, tasks: TaskGroup, address: str) -> None:
        self._tasks = tasks
        self.address = address
        self.open: dict[tuple[int, int], Repository] = {}
        self._opening: defaultdict[tuple[int, int], anyio.Lock] = defaultdict(anyio.Lock)
        self.stopping = False

    async def attach(self, hello: Hello) -> tuple[Repository, bool]:
        """The repository that a client asks for, and whether this call created it."""
        disk = await to_thread.run_sync(_directory, hello)
        found = os.fstat(disk.root)
        key = (found.st_dev, found.st_ino)
        repository, created = None, False
        try:
            async with self._opening[key]:
                if (previous := self.open.get(key)) and previous.closing:
                    await previous.closed.wait()
                if key not in self.open:
                    if hello.only_if_open or self.stopping:
                        raise Unavailable("this daemon does not serve that repository")
                    engine, created = await to_thread.run_sync(_recover, disk, hello)
                    repository = self.open[key] = Repository(engine, self.address)
                    self._tasks.start_soon(self._serve, key, repository)
                    await to_thread.run_sync(repository.publish_address)
                    return repository, created
                repository = self.open[key]
                if hello.create and repository.engine.owner:
                    created = await to_thread.run_sync(
                        config.create, disk, hello.create.compression
                    )
                if created:
                    # Emptied and made anew in place: what we hold describes the old one.
                    repository.stop()
                    raise Unavailable("the repository was replaced")
                return repository, False
        finally:
            if repository is None or repository.engine.disk is not disk:
                disk.close()
            if (
                not self._opening[key].locked()
                and not self._opening[key].statistics().tasks_waiting
            ):
                del self._opening[key]

    async def _serve(self, key: tuple[int, int], repository: Repository) -> None:
        path = repository.engine.disk.path
        logger.info("serving %r", path)
        try:
            await repository.run()
        except Exception:
            logger.exception("%r was closed after an internal error", path)
        finally:
            del self.open[key]

    def close_idle(self) -> None:
        for repository in self.open.values():
            # Without the lock, a read-only view goes stale, so it is not kept for the next client.
            patience = IDLE_SECONDS if repository.engine.owner else 0
            if not repository.busy and time.monotonic() - repository.idle_since > patience:
                repository.stop()

    async def close_all(self) -> None:
        self.stopping = True
        while self.open or self._opening:
            for repository in self.open.values():
                repository.stop()
            await anyio.sleep(0.01)


def _directory(hello: Hello) -> Disk:
    path = os.fsdecode(hello.path)
    if not os.path.isabs(path) or "\0" in path:
        raise ProtocolError("a repository's path must be absolute")
    try:
        if hello.create:
            os.makedirs(path, exist_ok=True)
        return Disk.at(path)
    except (*ABSENT, FileExistsError):
        remedy = "a file is in the way" if hello.create else "create one with `tine init`"
        raise NoRepository(f"no repository at {path}; {remedy}") from None


def _recover(disk: Disk, hello: Hello) -> tuple[Engine, bool]:
    owner = disk.writable()
    if owner and not disk.own():
        raise Unavailable(f"another daemon owns {disk.path}; stop it, or connect to its socket")
    created = bool(owner and hello.create and config.create(disk, hello.create.compression))
    return Engine(disk, owner=owner), created
