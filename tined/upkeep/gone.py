"""The objects that a repair gave up on, so that a later one can still restore them.

Once their files and refs are set aside, nothing else says that they belong here.
"""

import contextlib
from collections.abc import Iterable

import msgspec

from tine_protocol import objects
from tined.engine.contents import Contents
from tined.store.disk import ASIDE

PATH = f"{ASIDE}/gone.json"


class _List(msgspec.Struct):
    version: int = 1
    ids: list[str] = []


def read(contents: Contents) -> list[str]:
    """Those that are still missing."""
    with contextlib.suppress(OSError, ValueError):
        listed = msgspec.json.decode(contents.store.disk.read(PATH), type=_List)
        return contents.missing(filter(objects.is_id, listed.ids))
    return []


def remember(contents: Contents, oids: Iterable[str] = ()) -> None:
    """Add `oids`, and forget those that are back."""
    if ids := sorted({*read(contents), *oids}):
        contents.store.disk.publish([(PATH, [msgspec.json.encode(_List(ids=ids))])])
    else:
        contents.store.disk.unlink(PATH)
