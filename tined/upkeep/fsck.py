"""Verification of everything stored. It only reads, and stays correct while writers run.

The order makes it so: refs, then the journal, then loose objects, then packs until no new one
turns up. Objects only ever move in that direction, and each arrives before a ref names it.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from tine_protocol import links, objects, refnames
from tine_protocol.errors import KernelError, TineError
from tine_protocol.messages import FsckReport
from tined.engine.engine import Engine
from tined.store import config, loose, packs, refs, shallow
from tined.store.disk import STAGING
from tined.upkeep import gone
from tined.upkeep.scan import Fault, Scan

Progress = Callable[[int, int], None]
_RUNS_NAMED = 10
# opentine's deep fsck refuses a `packs/` with more.
_PACK_FILES_MAX = 1000


class Findings(NamedTuple):
    scan: Scan
    targets: dict[str, str]


def examine(view: Engine, *, deep: bool, progress: Progress = lambda *_: None) -> Findings:
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, max(done, total))

    scan = Scan(view.contents, advance)
    targets = read_refs(view, scan)
    if view.journal_damage:
        scan.faults.append(Fault("journal", view.journal_damage))
    unpacked = list(loose.ids(view.disk))
    total = len(unpacked) + sum(map(len, view.store.packs.values()))
    for oid, raw in list(view.log.backlog.envelopes.items()):
        scan.copy(oid, raw, None)
    scan.loose(unpacked)
    seen: set[str] = set()
    while fresh := sorted(_pack_names(view) - seen):
        for name in fresh:
            scan.pack(name, deep=deep)
        seen.update(fresh)
        # Under steady writing there is always another, but only a merge can hide objects.
        if _pack_names(view).issuperset(fresh):
            break
    scan.boundary()
    scan.boundary(shallow.UNADOPTED)
    if deep:
        check_folders(view, scan)
        scan.relate(scan.good)
    else:
        named = scan.good.intersection(targets.values())
        scan.relate(named)
        notes = [oid for oid in scan.good - named if oid.startswith("annotation:")]
        scan.relate(notes, targets=False)
    check_refs(view, scan, targets)
    return Findings(scan, targets)


def check(view: Engine, *, deep: bool, progress: Progress = lambda *_: None) -> FsckReport:
    scan, targets = examine(view, deep=deep, progress=progress)
    affected = _affected_runs(view, scan, targets) if scan.faults else {}
    errors = []
    for fault in scan.faults:
        names = sorted(affected.get(fault.missing or fault.subject, ()))
        more = f" and {len(names) - _RUNS_NAMED} more" if len(names) > _RUNS_NAMED else ""
        runs = f"; affects {', '.join(names[:_RUNS_NAMED])}{more}" if names else ""
        errors.append(f"{fault.subject}: {fault.message}{runs}".encode(errors="replace").decode())
    lost = {fault.missing for fault in scan.faults if fault.missing} | (scan.bad - scan.good)
    lost.update(gone.read(view.contents))
    warnings = []
    if len(view.disk.entries("packs")) > _PACK_FILES_MAX:
        warnings.append("opentine's fsck refuses this many packs; run `tine gc`")
    return FsckReport(len(scan.good | scan.bad), len(targets), errors, warnings, sorted(lost))


def _pack_names(view: Engine) -> set[str]:
    names = map(packs.FILE_NAME.fullmatch, view.disk.entries("packs"))
    return {match[1] for match in names if match and match[2] == "tidx"}


def read_refs(view: Engine, scan: Scan) -> dict[str, str]:
    targets = {}
    for name in refs.files(view.disk):
        try:
            if refnames.normalise(name) != name:
                raise KernelError("invalid ref name")
            targets[name] = refs.read(view.disk, name)
        except KernelError as fault:
            message = str(fault).removesuffix("; run `tine fsck`").removeprefix(f"ref {name} ")
            scan.faults.append(Fault(f"ref {name}", message, refs.path_of(name)))
    return {name: oid for name, oid in {**targets, **view.refs.unsettled()}.items() if oid}


def check_refs(view: Engine, scan: Scan, targets: dict[str, str]) -> None:
    absent = set(view.contents.missing(set(targets.values()) - scan.good))
    for name, oid in targets.items():
        path = refs.path_of(name)
        if oid in absent or (oid in scan.bad and oid not in scan.good):
            scan.faults.append(Fault(f"ref {name}", f"its target is lost: {oid}", path, oid))
            continue
        try:
            payload = view.contents.fields(oid) if name.startswith("annotations/") else {}
            refnames.check_target(name, oid, payload)
        except TineError as fault:
            scan.faults.append(Fault(f"ref {name}", str(fault), path))


def check_folders(view: Engine, scan: Scan) -> None:
    disk = view.disk
    folders = [*config.DIRECTORIES, "refs", *(f"objects/{name}" for name in objects.TYPES)]
    for path in folders:
        if disk.stat(path) and not disk.is_directory(path):
            scan.faults.append(Fault(path, "is a file or a symlink, not a directory", path))
    for file_name in sorted(disk.entries("packs")):
        path, match = f"packs/{file_name}", packs.FILE_NAME.fullmatch(file_name)
        if not match:
            scan.faults.append(Fault("packs", f"{file_name} is not a pack file", path))
        elif match[2] == "pack":
            scan.transfer_pack(file_name)
        elif match[2] == "tpk":
            # In this order, since a pack being published or deleted has its index staged.
            places = packs.index_path(match[1]), f"{STAGING}/{match[1]}.tidx"
            if not any(map(disk.stat, (*places, *places))) and disk.stat(path):
                scan.faults.append(Fault(f"pack {match[1]}", "it has no index", path))


def _affected_runs(view: Engine, scan: Scan, targets: dict[str, str]) -> dict[str, set[str]]:
    """For each object at fault, the refs whose runs include it."""
    troubled = {fault.missing or fault.subject for fault in scan.faults}
    affected = defaultdict(set)
    for name, oid in targets.items():
        members = [oid, *(run.tail if (run := view.runs.open.get(name)) else ())]
        if oid.startswith("run:"):
            try:
                members += links.parse(view.contents.read(oid))[1]
            except TineError:
                members = [oid]
        members += [blob for m in members if m in scan.events for blob in scan.events[m].blobs]
        for member in troubled.intersection(members):
            affected[member].add(name)
    return affected
