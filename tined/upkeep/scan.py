"""Reading stored copies of objects and judging them, for fsck and its background patrol.

Events cannot form a cycle: an id is a hash over the links, and every hash is recomputed here.
"""

import hashlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tine_protocol import links, objects, tinepack, wrapper
from tine_protocol.errors import Damaged, KernelError, TineError
from tine_protocol.links import Payload
from tined.engine.contents import Contents
from tined.store import loose, packs, shallow
from tined.store.disk import ABSENT


class Fault(NamedTuple):
    subject: str
    """An id, or the like of `pack NAME` and `ref NAME`."""
    message: str
    path: str | None = None
    """The file that is at fault."""
    missing: str | None = None


class _Event(NamedTuple):
    parents: tuple[str, ...]
    causes: tuple[str, ...]
    blobs: tuple[str, ...]


class Scan:
    def __init__(self, contents: Contents, advance: Callable[[int], None]) -> None:
        self._contents = contents
        self._disk = contents.store.disk
        self._advance = advance
        self.faults: list[Fault] = []
        self.good: set[str] = set()
        self.bad: set[str] = set()
        """Objects with a copy that is not intact. They may have a good one too."""
        self.events: dict[str, _Event] = {}

    def copy(self, oid: str, raw: bytes, path: str | None) -> None:
        try:
            objects.verify(oid, raw)
            if oid not in self.good and not oid.startswith("blob:"):
                payload = links.parse(raw)[0]
                if oid.startswith("event:"):
                    self.events[sys.intern(oid)] = _compact(payload)
        except KernelError as fault:
            self._reject(oid, fault, path)
        else:
            self.good.add(sys.intern(oid))

    def _reject(self, oid: str, fault: Exception, path: str | None) -> None:
        self.bad.add(oid)
        self.faults.append(Fault(oid, f"{fault} (in {path or 'the journal'})", path))

    def loose(self, oids: Iterable[str]) -> None:
        for oid in oids:
            path = loose.path_of(oid)
            try:
                self.copy(oid, wrapper.unwrap(self._disk.read(path)), path)
            except ABSENT:
                continue
            except (KernelError, OSError) as fault:
                self._reject(oid, fault, path)
            self._advance(1)

    def pack(self, name: str, *, deep: bool) -> None:
        """A pack that disappears meanwhile was merged into another."""
        try:
            self._pack(packs.Pack.load(self._disk, name), deep=deep)
        except (Damaged, OSError) as fault:
            if self._disk.stat(packs.index_path(name)):
                self.faults.append(Fault(f"pack {name}", str(fault), packs.data_path(name)))

    def _pack(self, pack: packs.Pack, *, deep: bool) -> None:
        path = packs.data_path(pack.name)
        with self._disk.open(path) as file:
            start = file.read(0, len(packs.MAGIC))
            digest = hashlib.sha256(start)
            for extent, members in zip(pack.blocks, pack.contents(), strict=True):
                try:
                    digest.update(stored := file.read(*extent))
                    block = wrapper.unwrap(stored)
                    if len(block) != sum(members[-1][:2]):
                        raise Damaged("its block is not the size that the index gives")
                except (KernelError, OSError) as fault:
                    for _, _, oid in members:
                        self._reject(oid, fault, path)
                    continue
                for offset, size, oid in members:
                    self.copy(oid, block[offset : offset + size], path)
                self._advance(len(members))
        if start != packs.MAGIC or (deep and digest.hexdigest() != pack.name):
            raise Damaged("its content does not match its name")

    def transfer_pack(self, file_name: str) -> None:
        path = f"packs/{file_name}"
        try:
            received = tinepack.decode(self._disk.read(path, tinepack.BYTES_MAX + 1))
            if received.pack_id != f"sha256:{file_name[:64]}":
                raise Damaged("its content does not match its name")
        except ABSENT:
            return
        except (KernelError, OSError) as fault:
            self.faults.append(Fault(f"pack {file_name}", str(fault), path))
            return
        for oid in self._contents.missing(received.envelopes):
            self.faults.append(Fault(f"pack {file_name}", f"{oid} is not stored", None, oid))

    def relate(self, oids: Iterable[str], *, graphs: bool = True, targets: bool = True) -> None:
        """Check what intact objects say about others: that `targets` exist, and `graphs` hold."""
        wanted: defaultdict[str, list[str]] = defaultdict(list)
        for oid in oids:
            for target in self._links(oid, graphs=graphs) if oid[0] != "b" else ():
                if targets and target not in self.good and target not in self.bad:
                    wanted[target].append(oid)
        absent = self._contents.missing(wanted)
        for oid in sorted(set(absent) - self.boundary()) if absent else ():
            message = f"missing linked object: {oid}"
            self.faults.append(Fault(min(wanted[oid]), message, None, oid))

    def boundary(self, name: str = shallow.SHALLOW) -> frozenset[str]:
        try:
            return shallow.read(self._disk, name)
        except (Damaged, OSError) as damage:
            if (fault := Fault(name, str(damage), name)) not in self.faults:
                self.faults.append(fault)
            return frozenset()

    def _links(self, oid: str, *, graphs: bool) -> Iterable[str]:
        if event := self.events.get(oid):
            return (*event.parents, *event.causes, *event.blobs)
        linked: list[str] = []
        try:
            payload, linked = links.parse(self._contents.read(oid))
            if graphs or not oid.startswith("run:"):
                links.check_relations(objects.type_of(oid), payload, self.lookup)
        except TineError as fault:
            self.faults.append(Fault(oid, str(fault)))
        return linked

    def lookup(self, oid: str) -> Payload | None:
        """An object's fields, or for an event just its links. None unless it is intact."""
        if oid not in self.events:
            try:
                payload = self._contents.lookup(oid)
            except TineError:
                return None
            if payload is None or not oid.startswith("event:"):
                return payload
            self.events[oid] = _compact(payload)
        event = self.events[oid]
        return {"parent_ids": event.parents, "causal_ids": event.causes}


def _compact(event: Payload) -> _Event:
    return _Event(
        tuple(map(sys.intern, event.get("parent_ids", ()))),
        tuple(map(sys.intern, event.get("causal_ids", ()))),
        tuple(sys.intern(event[name]) for name in links.EVENT_BLOBS if event.get(name)),
    )
