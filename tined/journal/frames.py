"""Checksummed frames in an append-only file. Integers are big-endian.

    file  = "TINED" NUL | format version u16 | salt, 8 bytes | frame... | zeros
    frame = salt | number u64 | payload length u32 | CRC-32 u32 | payload

The CRC covers the frame's offset, its other fields and the payload. With the salt, that keeps
a recorded copy of a journal from passing for frames of the journal that holds it.
"""

import secrets
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from tine_protocol.errors import KernelError

FORMAT_VERSION = 1
_MAGIC = b"TINED\0"
_HEADER = struct.Struct(">6sH8s")
_FIELDS = struct.Struct(">8sQI")
_CRC_BYTES = 4
HEADER_BYTES = _HEADER.size


class Frame(NamedTuple):
    number: int
    start: int
    end: int
    payload: memoryview


def new_header() -> bytes:
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, secrets.token_bytes(8))


def encode(header: bytes, offset: int, number: int, payload: bytes) -> bytes:
    fields = _FIELDS.pack(header[-8:], number, len(payload))
    return b"".join((fields, _checksum(offset, fields, payload), payload))


def scan(data: bytes, path: str) -> Iterator[Frame]:
    """Every intact frame, also those that lie beyond a bad one."""
    if len(data) < HEADER_BYTES or not data.startswith(_MAGIC):
        return
    _, version, salt = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise KernelError(
            f"{path} has format version {version} and this tined reads version "
            f"{FORMAT_VERSION}; upgrade tined"
        )
    view = memoryview(data)
    start = HEADER_BYTES
    while 0 <= start <= len(data) - _FIELDS.size - _CRC_BYTES:
        _, number, length = _FIELDS.unpack_from(data, start)
        crc = start + _FIELDS.size
        end = crc + _CRC_BYTES + length
        payload = view[crc + _CRC_BYTES : end]
        if end <= len(data) and view[crc : crc + _CRC_BYTES] == _checksum(
            start, data[start:crc], payload
        ):
            yield Frame(number, start, end, payload)
            start = end
        else:
            start = data.find(salt, start + 1)


def _checksum(offset: int, fields: bytes, payload: bytes | memoryview) -> bytes:
    return zlib.crc32(payload, zlib.crc32(offset.to_bytes(8) + fields)).to_bytes(_CRC_BYTES)
