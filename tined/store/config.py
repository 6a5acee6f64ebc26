"""`config.json`, and the files and folders that a new repository starts with."""

import contextlib
from typing import Literal

import msgspec

from tine_protocol import canonical, jsontext
from tine_protocol.errors import KernelError, NoRepository
from tine_protocol.layout import CONFIG, PRIVATE
from tined.store.disk import Disk

DIRECTORIES = ("objects", "refs/heads", "refs/tags", "refs/annotations", "logs", "packs", "indexes")
GIT_FILES = {
    ".gitignore": f"/{PRIVATE}/\n/indexes/\n*.lock\n".encode(),
    ".gitattributes": b"* -text\n",
}
_BYTES_MAX = 64 << 10
_STRUCTURE_MAX = 10_000


class Storage(msgspec.Struct, frozen=True):
    compression: Literal["zstd", "zlib", "none"]


class Config(msgspec.Struct, frozen=True, omit_defaults=True):
    format: Literal[3]
    object_hash: Literal["sha256"]
    repository: Literal["opentine"]
    version: Literal[1, 2]
    storage: Storage | None = None

    @property
    def codec(self) -> str | None:
        """How to compress new packs, or None where only loose objects are allowed."""
        return self.storage.compression if self.version == 2 and self.storage else None


def read(disk: Disk) -> Config:
    text = disk.read_optional(CONFIG, _BYTES_MAX + 1)
    if text is None:
        raise NoRepository(f"no repository at {disk.path}; create one with `tine init`")
    try:
        if len(text) > _BYTES_MAX:
            raise ValueError("it is larger than 64 KiB")
        return msgspec.convert(jsontext.loads(text, _STRUCTURE_MAX), Config)
    except ValueError as cause:
        raise KernelError(
            f"cannot use {disk.path}/{CONFIG}: {cause}; restore the file, "
            "or upgrade tined if a newer tool wrote it"
        ) from None


def create(disk: Disk, compression: Literal["zstd", "zlib", "none"] | None) -> bool:
    """Lay out whatever is missing. True if there was no repository before."""
    files = dict(GIT_FILES)
    storage = Storage(compression) if compression else None
    config = Config(3, "sha256", "opentine", 2 if storage else 1, storage)
    files[CONFIG] = canonical.dumps(msgspec.to_builtins(config)) + b"\n"
    missing = [(path, [text]) for path, text in files.items() if disk.stat(path) is None]
    created = disk.stat(CONFIG) is None
    restore_directories(disk)
    disk.publish(missing)
    return created


def upgrade(disk: Disk, compression: str) -> None:
    """Allow packs. opentine 0.3 and 0.4 no longer open the repository afterwards."""
    fields = {**jsontext.loads(disk.read(CONFIG)), "version": 2}
    fields["storage"] = {"compression": compression}
    disk.publish([(CONFIG, [canonical.dumps(fields), b"\n"])])


def restore_directories(disk: Disk) -> None:
    """Git, zip and some backup tools drop empty directories."""
    for path in DIRECTORIES:
        with contextlib.suppress(OSError):
            disk.make_directories(path)
