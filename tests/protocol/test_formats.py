import zlib

import pytest
import zstandard

from tine_protocol import objects, refnames, wrapper
from tine_protocol.errors import KernelError

PLAIN = b"".join(b"line %d\n" % n for n in range(12))


def wrapped(codec, length, frame):
    return b"TINEZ1\0" + bytes([codec, length]) + frame


def test_id_covers_type_schema_and_body():
    digest = "6bac33c374fd5ecb50c6bf47990bb0b297f28c259be163eb256256d286324025"
    assert objects.object_id("blob", b"tined\n") == f"blob:sha256:{digest}"
    assert objects.object_id("blob", b"tined\n", 2) != f"blob:sha256:{digest}"


@pytest.mark.parametrize("codec", ["zstd", "zlib", "none"])
@pytest.mark.parametrize("plain", [b"", PLAIN, bytes(3_000_000)], ids=len)
def test_wrapping_round_trips_even_past_the_ratio_limit(codec, plain):
    assert wrapper.unwrap(wrapper.wrap(plain, codec)) == plain


def test_a_zstd_frame_need_not_state_its_size():
    frame = zstandard.ZstdCompressor(write_content_size=False).compress(PLAIN)
    assert wrapper.unwrap(wrapped(2, len(PLAIN), frame)) == PLAIN


@pytest.mark.parametrize(
    ("codec", "frame"),
    [
        (0, PLAIN),
        (1, zlib.compress(PLAIN)),
        (2, zstandard.compress(PLAIN)),
        (2, zstandard.ZstdCompressor(write_content_size=False).compress(PLAIN)),
    ],
)
def test_a_wrapper_holds_exactly_one_frame_of_the_declared_length(codec, frame):
    size = len(PLAIN)
    for bad in (
        wrapped(codec, size - 1, frame),
        wrapped(codec, size + 1, frame),
        wrapped(codec, size, frame[:-1]),
        wrapped(codec, size, frame + b"x"),
        wrapped(9, size, frame),
        wrapped(codec, size | 0x80, b"\0" + frame),
    ):
        with pytest.raises(KernelError):
            wrapper.unwrap(bad)


@pytest.mark.parametrize(
    "name",
    [
        *("main", "heads", "heads/", "other/x", "heads/A", "heads/a b", "heads//a", "heads/../a"),
        *("heads/a.", "heads/a.lock", "heads/nul.txt", "heads/a\n", "heads/" + "a" * 241),
        "heads/" + "a/" * 260 + "a",
    ],
)
def test_illegal_ref_names(name):
    with pytest.raises(KernelError, match="invalid ref name"):
        refnames.normalise(name)
