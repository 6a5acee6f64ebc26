"""The TINEZ1 compression wrapper. Unwrapping never holds more than the declared length.

"TINEZ1" NUL | codec: 0 stored, 1 zlib, 2 zstd | plain length, LEB128 | one frame
"""

import zlib
from collections.abc import Iterator

import zstandard

from tine_protocol.errors import Damaged, LimitExceeded
from tine_protocol.objects import ENVELOPE_BYTES_MAX

MAGIC = b"TINEZ1\0"
CODECS = {"none": 0, "zlib": 1, "zstd": 2}
_RATIO_MAX = 1000
_WINDOW_BYTES_MAX = 1 << 27
_LENGTH_BYTES_MAX = 10
# zstd inflates at most 32,768 times, so one step overshoots a false length by 16 MiB at most.
_STEP_BYTES = 512


def wrap(plain: bytes, codec: str, level: int = 3) -> bytes:
    frame = plain
    if codec == "zstd":
        # A compressor for each call: one shared between threads crashes the process.
        frame = zstandard.ZstdCompressor(level=level).compress(plain)
    elif codec == "zlib":
        frame = zlib.compress(plain, min(level, 9))
    if len(frame) >= len(plain) or len(plain) > _RATIO_MAX * len(frame):
        codec, frame = "none", plain
    return b"".join((MAGIC, bytes([CODECS[codec]]), _leb128(len(plain)), frame))


def unwrap(data: bytes, bytes_max: int = ENVELOPE_BYTES_MAX) -> bytes:
    """The plain bytes. Data without the prefix is plain already."""
    if not data.startswith(MAGIC):
        return data
    codec, length, frame = _split(data)
    if length > bytes_max:
        raise LimitExceeded(
            f"compressed data declares {length:,} bytes; the limit is {bytes_max:,}"
        )
    if length > _RATIO_MAX * len(frame):
        raise Damaged(f"compressed data claims to inflate more than {_RATIO_MAX} times")
    try:
        if codec == CODECS["zstd"]:
            plain = _unzstd(frame, length)
        elif codec == CODECS["zlib"]:
            plain = b"".join(inflate(frame, length))
        else:
            plain = bytes(frame)
    except zstandard.ZstdError as cause:
        raise Damaged(f"compressed data is corrupt or truncated ({cause})") from None
    if len(plain) != length:
        raise Damaged("compressed data does not inflate to its declared length")
    if plain.startswith(MAGIC):
        raise Damaged("compressed data holds another wrapper")
    return plain


def inflate(stream: bytes | memoryview, bytes_max: int) -> Iterator[bytes]:
    """The pieces of exactly one zlib stream."""
    inflater = zlib.decompressobj()
    view, step = memoryview(stream), 1 << 14
    for start in range(0, len(view), step):
        try:
            piece = inflater.decompress(view[start : start + step])
        except zlib.error as cause:
            raise Damaged(f"compressed data is corrupt ({cause})") from None
        bytes_max -= len(piece)
        if bytes_max < 0:
            raise LimitExceeded("compressed data inflates past its limit")
        if inflater.unused_data:
            raise Damaged("compressed data is followed by other bytes")
        yield piece
    if not inflater.eof:
        raise Damaged("compressed data is truncated")


def _split(data: bytes) -> tuple[int, int, memoryview]:
    start = len(MAGIC) + 1
    length = 0
    for place, byte in enumerate(data[start : start + _LENGTH_BYTES_MAX]):
        length |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            break
    written = _leb128(length)
    if data[start : start + len(written)] != written:
        raise Damaged("the compression header is truncated or malformed")
    if data[start - 1] not in CODECS.values():
        raise Damaged(f"unknown compression codec {data[start - 1]}")
    return data[start - 1], length, memoryview(data)[start + len(written) :]


def _unzstd(frame: memoryview, length: int) -> bytes:
    decompressor = zstandard.ZstdDecompressor(max_window_size=_WINDOW_BYTES_MAX)
    stated = zstandard.frame_content_size(frame)
    if stated not in (-1, length):
        raise Damaged("compressed data does not inflate to its declared length")
    if stated > 0:
        return decompressor.decompress(frame, allow_extra_data=False)
    stream = decompressor.decompressobj()
    plain = bytearray()
    for start in range(0, len(frame), _STEP_BYTES):
        plain += stream.decompress(frame[start : start + _STEP_BYTES])
        if len(plain) > length or stream.unused_data:
            raise Damaged("compressed data runs past its declared length")
    if not stream.eof:
        raise Damaged("compressed data is truncated")
    return bytes(plain)


def _leb128(number: int) -> bytes:
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])
