"""The intact objects of a damaged pack, found without its index."""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterator

from tine_protocol import links, objects, wrapper
from tine_protocol.errors import KernelError
from tined.store import packs

_JOINS_MAX = 64


def envelopes(data: bytes, wanted: Collection[str]) -> dict[str, bytes]:
    """Envelopes lie end to end with no lengths, so a blob that quotes an envelope's header is
    ambiguous. It is put together where the result is an id that something links to."""
    blocks = [_cut(block) for block in _blocks(data)]
    found, linked = {}, set(wanted)
    for piece in itertools.chain.from_iterable(blocks):
        with contextlib.suppress(KernelError):
            linked.update(links.parse(piece)[1])
            found[_id(piece)] = piece
    for pieces in blocks:
        for start, piece in enumerate(pieces):
            if piece.startswith(b'{"encoding":"raw"') and _id(piece) not in linked:
                for end in range(start + 2, min(start + _JOINS_MAX, len(pieces)) + 1):
                    if (oid := _id(joined := b"".join(pieces[start:end]))) in linked:
                        found[oid] = joined
                        break
    return found


def _id(raw: bytes) -> str:
    object_type, schema, body = objects.split(raw)
    return objects.object_id(object_type, body, schema)


def _blocks(data: bytes) -> Iterator[bytes]:
    starts = [match.start() for match in re.finditer(re.escape(wrapper.MAGIC), data)]
    if not starts:
        yield data.removeprefix(packs.MAGIC)
    ends = [*starts[1:], len(data)]
    for index, start in enumerate(starts):
        # A stored block may quote the wrapper's own prefix.
        for end in ends[index : index + _JOINS_MAX]:
            with contextlib.suppress(KernelError):
                yield wrapper.unwrap(data[start:end])
                break


def _cut(block: bytes) -> list[bytes]:
    starts = [
        match.start()
        for match in objects.HEADER.finditer(block)
        if match[0].startswith(
            b'{"encoding":"raw"' if match[2] == b"blob" else b'{"encoding":"json"'
        )
    ]
    return [block[start:end] for start, end in itertools.pairwise([*starts, len(block)])]
