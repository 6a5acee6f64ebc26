"""JSON as people and other tools save it: any layout, with or without a BOM, but unambiguous."""

import json
from typing import Any

from tine_protocol import canonical
from tine_protocol.errors import KernelError


def loads(data: bytes, structure_max: int = canonical.BLOB_STRUCTURE_MAX) -> Any:
    canonical.check_limits(data, structure_max)
    try:
        return json.loads(data.decode("utf-8-sig"), object_pairs_hook=_unique)
    except UnicodeDecodeError as cause:
        raise KernelError(f"not UTF-8 text (at byte {cause.start})") from None
    except json.JSONDecodeError as cause:
        line = f"line {cause.lineno}, " if cause.lineno > 1 else ""
        raise KernelError(f"not valid JSON ({cause.msg}: {line}column {cause.colno})") from None
    except (ValueError, RecursionError) as cause:
        raise KernelError(str(cause)) from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"the key {name!r:.60} is repeated")
        fields[name] = value
    return fields
