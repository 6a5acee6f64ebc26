"""Bytes inside a JSON value. The rules judge what they hold, never their base64."""

import base64
from typing import Any

ENCODING = "base64"


def wrap(data: bytes) -> dict[str, str]:
    return {"encoding": ENCODING, "data": base64.b64encode(data).decode()}


def unwrap(value: Any) -> bytes | None:
    if not isinstance(value, dict) or len(value) != 2 or value.get("encoding") != ENCODING:
        return None
    try:
        return base64.b64decode(value["data"], validate=True)
    except (KeyError, TypeError, ValueError):
        return None


def as_text(value: Any) -> Any:
    """Wrapped bytes as a string, and anything else as it is."""
    data = unwrap(value)
    return value if data is None else data.decode(errors="surrogateescape")


def like(original: Any, text: str) -> Any:
    """A replacement in the form of the string or wrapped bytes that it replaces."""
    return text if isinstance(original, str) else wrap(text.encode(errors="surrogateescape"))
