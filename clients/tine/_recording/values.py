"""Whatever an agent holds, as plain JSON. The same value always converts the same way."""

import dataclasses
import datetime
import enum
import math
import os
import re
import uuid
from collections import deque
from collections.abc import Callable, Mapping, MappingView, Set
from decimal import Decimal
from typing import Any

from tine_protocol import canonical
from tine_protocol.errors import LimitExceeded
from tine_protocol.redaction import binary

DEPTH_MAX = 200
"""Less than the format's, to leave the stack room for the caller and for `repr`."""
# Python's own way to show an object, as in `<function f at 0x7f3a2c1d>`.
_ADDRESS = re.compile(r""" at 0x[0-9a-fA-F]{6,16}\b(?=[^<>'"]{0,200}>|; to |, file )""")
_NUMBER = re.compile(r"(?: at)? ?\b(0x[0-9a-fA-F]{6,16}|[1-9][0-9]{5,19})\b")
_Path = tuple[Any, str | int] | None


def whole_text(text: str) -> str:
    """Half a surrogate pair cannot be stored; it becomes its escape, such as `\\ud83d`."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class Converter:
    def __init__(self, redact_bytes: Callable[[bytes], bytes]) -> None:
        self._redact_bytes = redact_bytes
        self._inside: set[int] = set()
        self._in_key = False
        self._budget = canonical.BLOB_STRUCTURE_MAX
        self.converted: list[dict[str, str]] = []
        """Each lossy conversion: a JSON pointer, and what stood there."""
        self.redacted: list[str] = []

    def convert(self, value: Any, name: str) -> Any:
        return self._value(value, (None, name), 0)

    def note(self, pointer: str, origin: str) -> None:
        self.converted.append({"path": pointer, "from": origin})

    def _value(self, value: Any, path: _Path, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            if (text := whole_text(value)) != value:
                self.note(_pointer(path), "str with a lone surrogate")
            return text
        if value is None or kind is bool:
            return value
        if kind is int and abs(value) <= canonical.SAFE_INTEGER_MAX:
            return value
        if kind is float and math.isfinite(value):
            return value
        if id(value) in self._inside or depth >= DEPTH_MAX:
            cycle = depth < DEPTH_MAX
            self.note(_pointer(path), "cycle" if cycle else "nesting")
            return "[CYCLE]" if cycle else "[MAX_DEPTH]"
        self._inside.add(id(value))
        try:
            if kind is dict:
                return self._object(value, path, depth + 1)
            if kind is list or kind is tuple:
                return self._array(value, path, depth + 1)
            return self._foreign(value, path, depth + 1)
        finally:
            self._inside.remove(id(value))

    def _spend(self, members: int) -> None:
        self._budget -= members + 1
        if self._budget < 0:
            raise LimitExceeded(
                f"the value has over {canonical.BLOB_STRUCTURE_MAX:,} parts; store it as a blob"
            )

    def _array(self, items: Any, path: _Path, depth: int) -> list[Any]:
        self._spend(len(items))
        plain = []
        for index, item in enumerate(items):
            plain.append(self._value(item, (path, index), depth))
        return plain

    def _object(self, fields: dict[Any, Any], path: _Path, depth: int) -> dict[str, Any]:
        self._spend(len(fields))
        plain: dict[str, Any] = {}
        taken = None
        copies: dict[str, int] = {}
        # A copy, since another thread of the agent may be changing it.
        for key, item in (members := list(fields.items())):
            name = key
            if type(key) is not str or whole_text(key) != key:
                if taken is None:
                    taken = {other for other, _ in members if type(other) is str}
                name = first = self._key(key, depth)
                while name in plain or name in taken:
                    copies[first] = copies.get(first, 1) + 1
                    name = f"{first}#{copies[first]}"
                self.note(_pointer((path, name)), f"{type(key).__name__} key")
            plain[name] = self._value(item, (path, name), depth)
        return plain

    def _key(self, key: Any, depth: int) -> str:
        plain = self._quietly(key, depth, in_key=True)
        return plain if isinstance(plain, str) else canonical.dumps(plain).decode()

    def _quietly(self, value: Any, depth: int, *, in_key: bool = False) -> Any:
        quiet = Converter(self._redact_bytes)
        quiet._in_key = in_key
        return quiet._value(value, None, depth)

    def _bytes(self, original: bytes, path: _Path) -> Any:
        clean = self._redact_bytes(original)
        if clean != original:
            self.redacted.append(_pointer(path))
        # A key is text, where base64 would hide a secret from every rule.
        return clean.decode(errors="backslashreplace") if self._in_key else binary.wrap(clean)

    def _foreign(self, value: Any, path: _Path, depth: int) -> Any:
        self.note(_pointer(path), whole_text(type(value).__name__))
        simpler: Any
        try:
            # Even `isinstance` runs the object's code: a lazy proxy computes its `__class__`.
            if isinstance(value, bytes | bytearray | memoryview):
                return self._bytes(bytes(value), path)
            if isinstance(value, Set) and not isinstance(value, MappingView):
                simpler = sorted(
                    value, key=lambda item: canonical.dumps(self._quietly(item, depth))
                )
            else:
                simpler = _simpler(value)
        except Exception:
            # The object's own methods failed; its type is all that can be told.
            simpler = f"<{type(value).__qualname__}>"
        return self._value(simpler, path, depth)


def _simpler(value: Any) -> Any:
    """One step from an object towards plain JSON."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value) if issubclass(type(value), str) else str(value)
    if isinstance(value, int):
        # `str` refuses integers of more than 4,300 digits.
        return int(value) if abs(value) <= canonical.SAFE_INTEGER_MAX else f"{Decimal(value):f}"
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal | uuid.UUID):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, BaseException):
        return {"type": type(value).__qualname__, "message": str(value)}
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        # On the type: a mock or a proxy claims to have every attribute.
        for method in ("model_dump", "_asdict", "tolist"):
            if hasattr(type(value), method):
                return getattr(value, method)()
        for listing in ("__struct_fields__", "__fields__"):
            if hasattr(type(value), listing):
                return {name: getattr(value, name) for name in getattr(type(value), listing)}
    if isinstance(value, list | tuple | deque | MappingView):
        return list(value)  # type: ignore[arg-type]
    return _without_addresses(repr(value), id(value))


def _without_addresses(text: str, own: int) -> str:
    """Any other number is data, however much it looks like an address."""
    text = _NUMBER.sub(lambda found: "" if int(found[1], 0) == own else found[0], text)
    return _ADDRESS.sub("", text)


def _pointer(path: _Path) -> str:
    parts = []
    while path:
        path, part = path
        parts.append("/" + str(part).replace("~", "~0").replace("/", "~1"))
    return "".join(reversed(parts))
