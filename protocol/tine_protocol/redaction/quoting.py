"""Quoted strings within a line of text, and the way from their content back to their source.

The reading is exact for JSON and a good guess for code and shell. Rules run on a string's
unescaped content and their spans are mapped back, so no rule can eat a quote or half an escape.
"""

import re
from collections.abc import Iterator

from tine_protocol.redaction.lazy import regex
from tine_protocol.redaction.spans import Span

# A quote inside a word is an apostrophe or an inch mark, unless the word is a prefix such as `rb`.
_OPENS = rb"(?:(?<!\w.)|(?<=\b[bfruBFRU].)|(?<=\b[bfrBFR]{2}.))"
# No word follows a closing quote. A mark counts as the word that it replaced, or each replacement
# could turn the quote before it into the end of a new string.
_WORD = rb"\w|\[REDACTED"
WORD_FOLLOWS = regex(_WORD)
_STRING = regex(
    rb"""["']%b(?:(?<=")[^"]*+(?:"(?!%b)|\Z)|(?<=')[^']*+(?:'(?!%b)|\Z))""" % (_OPENS, _WORD, _WORD)
)
_ESCAPE = regex(rb"""\\(?:u[0-9a-fA-F]{4}|[nrtbf"'/\\])""")
_SHORT_ESCAPES = {
    bytes([ord("\\"), letter]): bytes([byte])
    for letter, byte in zip(b"nrtbf\"'/", b"\n\r\t\b\f\"'/", strict=True)
}
_STOPS = {ord('"'): regex(rb'\\[^\n]|["\n]'), ord("'"): regex(rb"\\[^\n]|['\n]")}


class Strings:
    """Finds the string around each of a rising series of offsets, reading each line once."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._line_end = -1
        self._rest: Iterator[tuple[int, int]] = iter(())
        self._current: tuple[int, int] | None = None

    def around(self, at: int) -> tuple[int, int] | None:
        """The start and end of the content. A string left open ends with its line."""
        if at > self._line_end:
            start = self._data.rfind(b"\n", 0, at) + 1
            end = self._data.find(b"\n", at)
            self._line_end = len(self._data) if end < 0 else end
            self._rest = _contents(self._data[start : self._line_end], start)
            self._current = next(self._rest, None)
        while self._current and self._current[1] <= at:
            self._current = next(self._rest, None)
        return self._current if self._current and self._current[0] <= at else None


def _contents(line: bytes, offset: int) -> Iterator[tuple[int, int]]:
    if b"\\" in line:
        line = line.replace(b"\\\\", b"..").replace(b'\\"', b"..").replace(b"\\'", b"..")
    for found in _STRING.finditer(line):
        start, end = found.span()
        yield offset + start + 1, offset + end - (line[end - 1] == line[start])


def closing_quote(data: bytes, opening: int) -> int:
    """Where the string that opens here ends: at its quote, or failing that with its line."""
    for stop in _STOPS[data[opening]].finditer(data, opening + 1):
        if len(stop[0]) == 1:
            return stop.start()
    return len(data)


def unescape(source: bytes) -> bytes:
    """Turn each escape into exactly one byte, which is 0x80 for anything outside ASCII."""
    if b"\\" in source and b"\xff" not in source:
        # Several times faster than a call for each escape. 0xff stands in for a backslash.
        source = source.replace(b"\\\\", b"\xff")
        if b"\\u" not in source:
            for escape, byte in _SHORT_ESCAPES.items():
                source = source.replace(escape, byte)
            return source.replace(b"\xff", b"\\")
        return _ESCAPE.sub(_unescaped, source).replace(b"\xff", b"\\")
    return _ESCAPE.sub(_unescaped, source)


def _unescaped(found: re.Match[bytes]) -> bytes:
    escape = found[0]
    if len(escape) == 2:
        return _SHORT_ESCAPES.get(escape, b"\\")
    return bytes([min(int(escape[2:], 16), 0x80)])


def in_source(data: bytes, start: int, end: int, spans: list[Span]) -> list[Span]:
    """Map spans of a string's unescaped content onto the text that holds the string."""
    quote = data[start - 1 : start]
    escapes = _ESCAPE.finditer(data, start, end)
    escape = next(escapes, None)
    shift = start
    moved = {}
    for offset in sorted({offset for span in spans for offset in span[:2]}):
        while escape and escape.start() < offset + shift:
            shift += len(escape[0]) - 1
            escape = next(escapes, None)
        moved[offset] = offset + shift
    return [
        (moved[low], moved[high], mark.replace(b"\\", b"\\\\").replace(quote, b"\\" + quote))
        for low, high, mark in spans
    ]
