"""Objects into files and back: one TINEPACK3 where that holds them, else a set of parts."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tine._client.session import Session
from tine._files import write_file
from tine._transfer.stores import Envelopes, Report, Repository, counted
from tine_protocol import messages, objects, parts, tinepack
from tine_protocol.errors import KernelError, LimitExceeded, NotFound, ReadOnly
from tine_protocol.messages import Imported


class Written(NamedTuple):
    pack_id: str
    size: int
    parts: list[Path]


def everything(source: Repository) -> list[str]:
    # Live events are part of a stored run only after a sync.
    with contextlib.suppress(ReadOnly):
        source.session.call(messages.Sync())
    return source.ids()


def _single(oids: Sequence[str], envelopes: Envelopes) -> bytes:
    if len(oids) > tinepack.IDS_MAX:
        raise LimitExceeded(f"one pack holds {tinepack.IDS_MAX:,} objects")
    held, size = {}, 0
    for oid, raw in envelopes:
        held[oid] = raw
        size += len(raw) * 4 // 3
        if size > tinepack.BYTES_MAX:
            raise LimitExceeded("one pack holds 256 MiB, counted in base64")
    return tinepack.encode(held)


def pack(session: Session, oids: Iterable[str] | None) -> bytes:
    source = Repository(session)
    if isinstance(oids, str):
        raise KernelError("give a list of ids, not one string")
    chosen = everything(source) if oids is None else list(dict.fromkeys(oids))
    for oid in chosen:
        objects.type_of(oid)
    try:
        return _single(chosen, source.read(chosen))
    except LimitExceeded as limit:
        raise LimitExceeded(f"{limit}; `tine pack` writes more as a set of parts") from None


def import_pack(session: Session, data: bytes) -> tuple[str, tuple[str, ...], int]:
    """The pack's id, its objects, and the size of those that were new."""
    contents = tinepack.decode(bytes(data))
    imported = Repository(session).install(lambda: iter(contents.envelopes.items()), None)
    return contents.pack_id, tuple(contents.envelopes), imported.size


def part_path(path: Path, number: int) -> Path:
    return path.with_name(f"{path.name}.{number:04}")


def check_replaceable(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        start = file.read(parts.HEADER_BYTES)
        if start and not start.startswith((tinepack.MAGIC, parts.LIST_MAGIC)):
            raise KernelError(f"{path} exists and is not a pack; remove it, or name another file")


def write(source: Repository, oids: list[str], path: Path, report: Report) -> Written:
    parts.check_count(len(oids))
    with contextlib.suppress(LimitExceeded):
        data = _single(oids, counted(source.read(oids), report, len(oids)))
        write_file(path, data)
        return Written(tinepack.pack_id(data), len(data), [])
    names: list[str] = []
    size = 0
    for members in parts.split(counted(source.read(oids), report, len(oids))):
        data = parts.encode(members.values())
        names.append(parts.name_of(data))
        write_file(part_path(path, len(names)), data)
        size += len(data)
    # The list last: without it nobody takes the parts for a whole set.
    write_file(path, data := parts.encode_list(names))
    paths = [part_path(path, number + 1) for number in range(len(names))]
    return Written(parts.set_id(names), size + len(data), paths)


def _read(path: Path, size: int = parts.BYTES_MAX + 1) -> bytes:
    with path.open("rb") as file:
        if (length := os.fstat(file.fileno()).st_size) > parts.BYTES_MAX:
            raise LimitExceeded(f"it has {length:,} bytes and a pack has at most 256 MiB")
        return file.read(min(size, length))


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except KernelError as fault:
        raise type(fault)(f"{path}: {fault}; nothing was imported") from None


def _pieces(paths: Sequence[Path]) -> dict[Path, str | None]:
    """Each file to read and, for a part, its name. A list's parts are given or lie beside it."""
    pieces: dict[Path, str | None] = {}
    lists, given = {}, {}
    for path in paths:
        with _naming(path):
            if path.exists() and not path.is_file():
                raise KernelError("it is not a plain file")
            start = _read(path, parts.HEADER_BYTES)
            if start.startswith(parts.LIST_MAGIC):
                lists[path] = parts.decode_list(_read(path))
            elif start.startswith(parts.MAGIC):
                given[parts.name_of(start)] = path
            else:
                pieces[path] = None
    for path, names in lists.items():
        for number, name in enumerate(names, 1):
            part = given.get(name, part_path(path, number))
            if not part.is_file():
                raise NotFound(f"part {number} of {len(names)} is missing; put it at {part}")
            pieces[part] = name
    if not lists and given:
        raise KernelError(
            f"{min(given.values())} is one part of a set; "
            "name the set's list, the file without a number at its end"
        )
    return pieces


def unpack(
    receiver: Repository, paths: Sequence[Path], report: Report
) -> tuple[set[str], Imported]:
    """Import the files together. Returns the ids in them, and what was new."""
    pieces = _pieces(paths)
    oids: set[str] = set()

    def envelopes() -> Envelopes:
        for done, (path, name) in enumerate(pieces.items()):
            report(done, len(pieces))
            with _naming(path):
                data = _read(path)
                found = parts.decode(data, name) if name else tinepack.decode(data).envelopes
            oids.update(found)
            yield from found.items()

    return oids, receiver.install(envelopes, None)
