"""Repair of the journal, of files and of refs. Nothing is destroyed: a bad file is kept in
`tined/aside/`. Each step returns what it did, or with `dry_run` what it would do."""

import contextlib
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from tine_protocol import links, objects, refnames, tinepack
from tine_protocol.errors import KernelError, TineError
from tined.engine import recovery
from tined.engine.commit import Log
from tined.engine.contents import Contents
from tined.engine.engine import Engine
from tined.engine.state import apply
from tined.journal import segments
from tined.store import packs, refs, shallow
from tined.store.disk import Disk
from tined.upkeep import fsck, gone, salvage
from tined.upkeep.scan import Scan

ACTOR = "repair"
_REF_BYTES_READ = 4096


class RefRepair(NamedTuple):
    name: str
    fault: str
    value: str | None
    """The newest intact value in its reflog."""
    rivals: list[str]
    """Other intact values in its file, as a merge conflict in git leaves them."""


def journal(engine: Engine, *, dry_run: bool) -> list[str]:
    """Replace a damaged journal by what its intact frames say. Reopen the repository after."""
    disk = engine.disk
    recovered = state, backlog, reading = recovery.recover(disk)
    if not reading.damage:
        return []
    actions = [f"rebuild the journal from its intact frames: {reading.damage}"]
    for opens_segment, payload in reading.salvage:
        if opens_segment:
            state = recovery.decode_carry(payload).state
            continue
        for record in recovery.decode_batch(payload):
            with contextlib.suppress(KeyError):
                apply(state, backlog, record)
    log = Log(disk, recovered._replace(state=state), loose=False)
    contents = Contents(engine.store, state, backlog, log.guard)
    for ref, run in state.runs.items():
        whole = _connected(contents, run.base, run.tail)
        if left := [oid for oid in run.tail if oid not in whole]:
            actions.append(f"leave {len(left)} stored events out of {ref}, from {left[0]} on")
            run.tail, run.marks = [oid for oid in run.tail if oid in whole], {}
    if not dry_run:
        # The changes in the lost frames are unknown, so no cursor can continue across them.
        state.epoch, state.sequence = secrets.token_hex(8), state.sequence + 1
        backlog.changes.clear()
        for name in segments.names(disk):
            disk.copy_aside(f"{segments.DIRECTORY}/{name}")
        with contextlib.closing(log.journal):
            log.write(log.seal_as_base())
    return actions


def _connected(contents: Contents, base: str, tail: list[str]) -> set[str]:
    """The events whose ancestors and blobs all survived."""
    whole = set((contents.lookup(base) or {}).get("events", ()))
    for oid in tail:
        if raw := contents.find(oid):
            event, linked = links.parse(raw)
            if whole.issuperset(links.dependencies(event)) and not contents.missing(linked):
                whole.add(oid)
    return whole


def files(engine: Engine, *, dry_run: bool) -> list[str]:
    disk = engine.disk
    with contextlib.closing(Engine(disk, owner=False, live=False)) as view:
        scan = fsck.examine(view, deep=True).scan
        wanted = {fault.missing for fault in scan.faults if fault.missing} | scan.bad
        paths = {f.path for f in scan.faults if f.path and not f.subject.startswith("ref ")}
        if not dry_run:
            gone.remember(engine.contents, wanted)
        actions = []
        for path in sorted(paths):
            match = packs.FILE_NAME.fullmatch(path.removeprefix("packs/"))
            if match and match[2] == "tpk":
                actions.append(_pack(engine, match[1], wanted, dry_run=dry_run))
            elif path in shallow.IDS_MAX:
                actions.append(_id_list(disk, path, dry_run=dry_run))
            else:
                actions.append(f"set aside {path}")
                if not dry_run:
                    disk.set_aside(path)
    if not dry_run:
        engine.store.forget_cached()
    if found := dict(_spare_copies(engine, wanted)):
        actions.append(f"restore {len(found)} objects from other copies")
        if not dry_run:
            engine.store.write(found.items(), engine.config.codec, None)
    return actions


def _pack(engine: Engine, name: str, wanted: set[str], *, dry_run: bool) -> str:
    disk, data, index = engine.disk, packs.data_path(name), packs.index_path(name)
    found: dict[str, bytes] = {}
    with contextlib.suppress(OSError):
        found = salvage.envelopes(b"".join(disk.pieces(data)), wanted)
    with contextlib.suppress(KernelError, OSError):
        # Where the index is intact it is the better judge of what the pack held.
        listed = set(packs.Pack.load(disk, name).ids())
        found = {oid: raw for oid, raw in found.items() if oid in listed}
    if not dry_run:
        for path in filter(disk.stat, (data, index)):
            try:
                disk.copy_aside(path)
            except OSError:
                disk.set_aside(path)
        rebuilt = (
            packs.write(disk, found.items(), engine.config.codec or "zlib", None) if found else None
        )
        if not rebuilt or rebuilt.name != name:
            engine.store.delete_pack(name)
    return f"set aside pack {name[:12]}, and pack and index its {len(found)} intact objects anew"


def _id_list(disk: Disk, path: str, *, dry_run: bool) -> str:
    words = b""
    with contextlib.suppress(OSError):
        words = disk.read(path)
    ids = sorted(set(filter(objects.is_id, words.decode("utf-8-sig", "replace").split())))
    if not dry_run:
        disk.copy_aside(path) if words else disk.set_aside(path)
        shallow.write(disk, path, ids)
    return f"rewrite {path} with its {len(ids)} valid ids"


def _spare_copies(engine: Engine, wanted: set[str]) -> Iterator[tuple[str, bytes]]:
    """Received packs are kept beside the objects that were taken from them."""
    absent = set(engine.contents.missing(wanted))
    for file_name in engine.disk.entries("packs") if absent else ():
        if file_name.endswith(".pack"):
            with contextlib.suppress(KernelError, OSError):
                held = tinepack.decode(engine.disk.read(f"packs/{file_name}")).envelopes
                yield from ((oid, held[oid]) for oid in absent & held.keys())


def bad_refs(engine: Engine) -> list[RefRepair]:
    """Refs that are unreadable, point at nothing, are gone although their reflog goes on, or
    were set back for want of a value that has been restored since."""
    with contextlib.closing(Engine(engine.disk, owner=False, live=False)) as view:
        scan = Scan(view.contents, lambda _: None)
        targets = fsck.read_refs(view, scan)
        fsck.check_refs(view, scan, targets)
        faults = {f.subject.removeprefix("ref "): f.message for f in scan.faults}
        for name in (path.removeprefix("logs/") for path in view.disk.walk("logs")):
            if not refnames.is_valid(name) or name in faults:
                continue
            rows = view.refs.unlogged(name) or refs.read_log(view.disk, name)
            if not (rows and rows[-1].new):
                continue
            if name not in targets:
                if _last_intact(view, name) and not view.refs.clash(name):
                    faults[name] = "its file is missing"
            elif (rows[-1].actor, rows[-1].new) == (ACTOR, targets[name]) and _last_intact(
                view, name
            ) not in (None, targets[name]):
                faults[name] = "an earlier repair had to set it back"
        found = []
        for name, fault in faults.items():
            value = _last_intact(view, name)
            rivals = [] if name in targets else _rivals(view, name, value)
            found.append(RefRepair(name, fault, value, rivals))
        return found


def _rivals(view: Engine, name: str, value: str | None) -> list[str]:
    with contextlib.suppress(OSError):
        text = view.disk.read(refs.path_of(name), _REF_BYTES_READ).decode(errors="replace")
        named = set(filter(objects.is_id, text.split())) - {value}
        return sorted(named.difference(view.contents.missing(named)))
    return []


def _last_intact(view: Engine, name: str) -> str | None:
    for row in reversed(refs.read_log(view.disk, name) if refnames.is_valid(name) else []):
        for oid in filter(None, () if row.actor == ACTOR else (row.new, row.old)):
            with contextlib.suppress(TineError):
                refnames.check_target(name, oid, view.contents.fields(oid))
                view.check_gate(name, oid)
                return oid
    return None
