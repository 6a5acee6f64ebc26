"""The background check, a little at a time. A unit is a pack, a folder of loose objects, or the
refs; it is due when it is new, has changed, or was last read too long ago."""

import time
from collections.abc import Iterator

from msgspec import Struct

from tine_protocol import objects
from tined.engine.engine import Engine
from tined.store import loose, packs
from tined.upkeep import fsck
from tined.upkeep.scan import Scan

ROUND_SECONDS = 1.0
_REFS = "refs"


class Round(Struct):
    checked: dict[str, float]
    """When each unit was last read."""
    finished: bool
    trouble: bool


def _units(view: Engine) -> Iterator[tuple[str, float]]:
    """Each unit, with the time of its last change."""
    disk = view.disk
    paths = [packs.data_path(name) for name in (*view.store.packs, *view.store.unreadable)]
    for folder in (f"objects/{object_type}" for object_type in objects.TYPES):
        paths += [f"{folder}/{fan}" for fan in disk.entries(folder)]
    for path in paths:
        if found := disk.stat(path):
            yield path, found.st_ctime
    yield _REFS, 0


def walk(view: Engine, checked: dict[str, float], due_before: float) -> Round:
    units = dict(_units(view))
    checked = {unit: when for unit, when in checked.items() if unit in units}
    due = [unit for unit in units if checked.get(unit, 0) <= max(units[unit], due_before)]
    due.sort(key=lambda unit: checked.get(unit, 0), reverse=True)
    scan = Scan(view.contents, lambda _: None)
    started = time.time()
    while due and time.time() - started < ROUND_SECONDS:
        unit = due.pop()
        if unit == _REFS:
            fsck.check_refs(view, scan, fsck.read_refs(view, scan))
            fsck.check_folders(view, scan)
        elif unit.startswith("packs/"):
            scan.pack(unit.removeprefix("packs/").removesuffix(".tpk"), deep=True)
        else:
            _, object_type, fan = unit.split("/")
            scan.loose(loose.ids(view.disk, f"{object_type}:sha256:{fan}"))
        checked[unit] = started
    scan.relate(scan.good)
    return Round(checked, not due, bool(scan.faults or view.journal_damage))
