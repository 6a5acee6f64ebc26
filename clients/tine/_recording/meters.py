"""Time, cost and token counts: the fields of an event that must end up as valid numbers."""

import datetime
import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from numbers import Real
from typing import Any

from tine_protocol import canonical, links

Note = Callable[[str, str], None]
_COUNT_DIGITS_MAX = 15
"""Below 2**53."""


def number(name: str, value: Any, note: Note) -> Any:
    """A metric from a number, a numeric string, a datetime or a timedelta."""
    if links.is_ordinary(value):
        return value
    original = value
    if type(value) not in (float, int, str, bool):
        if isinstance(value, datetime.datetime):
            value = value.timestamp()
        elif isinstance(value, datetime.timedelta):
            value = value.total_seconds()
        elif isinstance(value, Decimal):
            value = str(value) if value.is_finite() else math.nan
        elif isinstance(value, Real):
            value = float(value)
    if type(value) is int and abs(value) > canonical.SAFE_INTEGER_MAX:
        value = str(value)
    unknown = name != "timestamp" and type(value) is float and not math.isfinite(value)
    clock_stepped_back = name == "duration" and type(value) in (float, int) and value < 0
    if unknown or clock_stepped_back:
        note(f"/{name}", repr(value))
        return 0
    links.check_metric(name, value, signed=name == "timestamp")
    if value is not original:
        note(f"/{name}", type(original).__name__)
    return value


def flat_usage(usage: Any) -> dict[str, Any]:
    """The counts in converted `usage`. Nested details get dotted names; the rest is left out."""
    counts = dict(_counts(usage, "")) if isinstance(usage, dict) else {}
    links.check_usage(counts)
    return counts


def _counts(usage: dict[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for name, value in usage.items():
        if isinstance(value, dict):
            yield from _counts(value, f"{prefix}{name}.")
        elif type(value) in (int, float):
            yield prefix + name, value
        elif _is_quoted_count(name, value):
            yield prefix + name, int(value)


def _is_quoted_count(name: str, value: Any) -> bool:
    """Such as `"input": "12"`. Under other names, digits may as well be an id."""
    is_digits = isinstance(value, str) and value.isdecimal() and len(value) <= _COUNT_DIGITS_MAX
    return is_digits and (name in links.WHOLE_USAGE or "tokens" in name.lower())
