"""What a rule reports, and how reports become redacted bytes."""

REDACTED = "[REDACTED]"
MARK = REDACTED.encode()
KEY_MARK = b"[REDACTED PRIVATE KEY]"
# Every replacement, including the numbered ones that keep an object's keys distinct.
ANY_MARK = r"\[REDACTED(?: PRIVATE KEY)?(?: [0-9]{1,9})?\]"

# Start, end, and the bytes to put there.
Span = tuple[int, int, bytes]


def splice(data: bytes, spans: list[Span]) -> bytes:
    """Replace the spans. Those that overlap share one replacement."""
    pieces: list[bytes | memoryview] = []
    view = memoryview(data)
    done = 0
    for start, end, mark in sorted(spans):
        if start >= done:
            pieces += (view[done:start], mark)
        elif mark == KEY_MARK and pieces[-1] == MARK:
            pieces[-1] = mark
        done = max(done, end)
    pieces.append(view[done:])
    return b"".join(pieces)


def numbered(redacted: str, number: int) -> str:
    """Put a number in the last replacement of a text, where no rule will touch it."""
    at = redacted.index("]", redacted.rindex("[REDACTED"))
    return f"{redacted[:at]} {number}{redacted[at:]}"
