"""Loose objects: one envelope a file, at `objects/TYPE/HEX[:2]/HEX[2:]`."""

from collections.abc import Iterator

from tine_protocol import objects, wrapper
from tined.store.disk import Disk


def path_of(oid: str) -> str:
    digest = objects.digest_of(oid)
    return f"objects/{objects.type_of(oid)}/{digest[:2]}/{digest[2:]}"


def read(disk: Disk, oid: str) -> bytes | None:
    """The verified envelope, or None if there is no such file."""
    data = disk.read_optional(path_of(oid))
    return None if data is None else objects.verify(oid, wrapper.unwrap(data))


def ids(disk: Disk, prefix: str = "") -> Iterator[str]:
    """The loose objects whose id starts with `prefix`. Stray files are passed over."""
    for object_type in objects.TYPES:
        for fan in disk.entries(f"objects/{object_type}"):
            start = f"{object_type}:sha256:{fan}"
            if len(fan) == 2 and start.startswith(prefix[: len(start)]):
                for name in disk.entries(f"objects/{object_type}/{fan}"):
                    if objects.is_id(oid := start + name) and oid.startswith(prefix):
                        yield oid
