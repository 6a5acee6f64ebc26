"""Parts: how objects travel when one TINEPACK3 cannot hold them, and how remotes store them.

    stream = (length u32 | envelope)...
    part   = "TINEPART" NUL | version u8 | SHA-256 of a stream | that stream in a TINEZ1 wrapper
    list   = "TINESET" NUL | {"parts":[HEX...],"version":1} LF

A part states no ids and no links: both follow from its envelopes.
"""

import hashlib
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, TypeAlias

import msgspec

from tine_protocol import objects, wrapper
from tine_protocol.errors import Damaged, KernelError, LimitExceeded

VERSION = 1
MAGIC = b"TINEPART\0"
LIST_MAGIC = b"TINESET\0"
HEADER_BYTES = len(MAGIC) + 1 + 32
OBJECTS_MAX = 10_000
FULL_BYTES = 32 << 20
"""A part is larger only when it holds a single object."""
LENGTH = struct.Struct(">I")
_STREAM_BYTES_MAX = objects.ENVELOPE_BYTES_MAX + LENGTH.size
BYTES_MAX = _STREAM_BYTES_MAX + 64
IMPORT_OBJECTS_MAX = 4_000_000

Name: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class _Versioned(msgspec.Struct):
    version: int


class _List(msgspec.Struct):
    parts: list[Name]
    version: int


def check_version(found: int, what: str) -> None:
    if found != VERSION:
        raise KernelError(f"{what} has version {found}, and this tine reads 1; upgrade tined")


def check_count(count: int) -> None:
    if count > IMPORT_OBJECTS_MAX:
        raise LimitExceeded(
            f"one import holds {IMPORT_OBJECTS_MAX:,} objects; pack fewer refs, or use `tine clone`"
        )


def stream(envelopes: Iterable[bytes]) -> Iterator[bytes]:
    for raw in envelopes:
        yield LENGTH.pack(len(raw))
        yield raw


def unstream(read: Callable[[int, int], bytes], size: int) -> Iterator[tuple[str, int, bytes]]:
    """The id, offset and envelope of each object in a stream."""
    offset = 0
    while offset < size:
        start = offset + LENGTH.size
        offset = start + int.from_bytes(read(offset, LENGTH.size))
        if offset > size:
            raise Damaged("the objects end in the middle of one")
        objects.check_size(offset - start)
        raw = read(start, offset - start)
        object_type, schema, body = objects.split(raw)
        yield objects.object_id(object_type, body, schema), start, raw


def split(envelopes: Iterable[tuple[str, bytes]]) -> Iterator[dict[str, bytes]]:
    """Group objects, in their order, into what each part holds."""
    members: dict[str, bytes] = {}
    size = 0
    for oid, raw in envelopes:
        if members and (len(members) == OBJECTS_MAX or size + len(raw) > FULL_BYTES):
            yield members
            members, size = {}, 0
        members[oid] = raw
        size += LENGTH.size + len(raw)
    if members:
        yield members


def encode(envelopes: Iterable[bytes]) -> bytes:
    plain = b"".join(stream(envelopes))
    return MAGIC + bytes([VERSION]) + hashlib.sha256(plain).digest() + wrapper.wrap(plain, "zstd")


def name_of(part: bytes) -> str:
    return part[len(MAGIC) + 1 : HEADER_BYTES].hex()


def decode(part: bytes, name: str) -> dict[str, bytes]:
    """The objects of the part called `name`, by the ids that their content gives them."""
    if not part.startswith(MAGIC) or len(part) < HEADER_BYTES:
        raise Damaged("it is not a part")
    check_version(part[len(MAGIC)], "the part")
    if name_of(part) != name:
        raise Damaged("it is another part than the one that is listed")
    plain = wrapper.unwrap(part[HEADER_BYTES:], _STREAM_BYTES_MAX)
    if hashlib.sha256(plain).hexdigest() != name:
        raise Damaged("its checksum does not match")
    found: dict[str, bytes] = {}
    for oid, _, raw in unstream(lambda start, size: plain[start : start + size], len(plain)):
        if oid in found or len(found) == OBJECTS_MAX:
            raise Damaged(f"it repeats an object, or holds more than {OBJECTS_MAX:,}")
        found[oid] = raw
    return found


def encode_list(names: list[str]) -> bytes:
    return LIST_MAGIC + msgspec.json.encode(_List(names, VERSION)) + b"\n"


def decode_list(data: bytes) -> list[str]:
    text = data[len(LIST_MAGIC) :]
    try:
        check_version(msgspec.json.decode(text, type=_Versioned).version, "the part set")
        return msgspec.json.decode(text, type=_List).parts
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as cause:
        raise Damaged(f"the list of parts is invalid ({cause}); copy it again") from None


def set_id(names: list[str]) -> str:
    return f"sha256:{hashlib.sha256(encode_list(names)).hexdigest()}"


def targets_first(graph: Mapping[str, Sequence[str]], starts: Iterable[str]) -> list[str]:
    """Each object after all in `graph` that it links to, so that any prefix can stand alone."""
    order, seen = [], set()
    stack = [("", iter(starts))]
    while stack:
        for target in stack[-1][1]:
            if target in graph and target not in seen:
                seen.add(target)
                stack.append((target, iter(graph[target])))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]
