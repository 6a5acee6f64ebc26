"""Objects in the standard layout, wherever they lie. Safe to read from any thread.

Every read is verified, and any intact copy serves. Other tools add and delete packs at will, so
nothing is answered from a list of packs that was not checked against the directory.
"""

import functools
import threading
from collections.abc import Collection, Iterable, Mapping

from tine_protocol import objects, wrapper
from tine_protocol.errors import Damaged, KernelError
from tined.store import loose, packs
from tined.store.disk import ABSENT, Disk
from tined.store.packs import Pack

_BLOCKS_CACHED = 16
_RESCANS_MAX = 4


@functools.lru_cache(_BLOCKS_CACHED)
def _cached_block(disk: Disk, pack: Pack, block: int) -> bytes:
    return pack.read_block(disk, block)


class ObjectStore:
    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self.packs: Mapping[str, Pack] = {}
        self.unreadable: Mapping[str, str] = {}
        """The fault of each pack whose index cannot be used."""
        self._names: Collection[str] = ()
        self._scanning = threading.Lock()
        self.refresh()

    def refresh(self) -> bool:
        """Catch up with `packs/`. True if it had changed."""
        with self._scanning:
            names = self.disk.entries("packs").keys()
            if names == self._names and not self.unreadable:
                return False
            found, unreadable = {}, {}
            for file_name in names:
                match = packs.FILE_NAME.fullmatch(file_name)
                if not match or match[2] != "tidx":
                    continue
                name = match[1]
                try:
                    known = self.packs.get(name) if f"{name}.tpk" in names else None
                    found[name] = known or Pack.load(self.disk, name)
                except ABSENT:
                    continue
                except (Damaged, OSError) as fault:
                    unreadable[name] = str(fault)
            changed = names != self._names or found.keys() != self.packs.keys()
            self.packs = dict(sorted(found.items(), key=lambda item: -len(item[1])))
            self.unreadable, self._names = unreadable, names
            return changed

    def missing(self, oids: Iterable[str]) -> list[str]:
        """Those of `oids` that are not stored."""
        absent = list(oids)
        if absent:
            self.refresh()
        while absent := [oid for oid in absent if not self._holds(oid)]:
            # A packer may have moved them between our look at the packs and at the loose files.
            if not self.refresh():
                break
        return absent

    def _holds(self, oid: str) -> bool:
        key = packs.key_of(oid)
        return any(pack.find(key) for pack in self.packs.values()) or bool(
            self.disk.stat(loose.path_of(oid))
        )

    def read(self, oid: str) -> bytes | None:
        """The envelope, or None if it is not stored. Raises if only bad copies are."""
        key = packs.key_of(oid)
        faults: list[str] = []
        for _ in range(_RESCANS_MAX):
            faults.clear()
            searched = self.packs
            for pack in searched.values():
                if place := pack.find(key):
                    try:
                        return objects.verify(oid, self._slice(pack, place))
                    except ABSENT:
                        continue
                    except (KernelError, OSError) as fault:
                        faults.append(f"{fault} (in pack {pack.name[:12]})")
            try:
                if raw := loose.read(self.disk, oid):
                    return raw
            except (KernelError, OSError) as fault:
                faults.append(str(fault))
            if not self.refresh() and self.packs is searched:
                break
        if faults:
            raise Damaged(f"{oid} is damaged: {faults[0]}; run `tine fsck`")
        return None

    def _slice(self, pack: Pack, place: packs.Place) -> bytes:
        if place.size > packs.BLOCK_BYTES_MAX:
            return pack.read_block(self.disk, place.block)
        block = _cached_block(self.disk, pack, place.block)
        return block[place.offset : place.offset + place.size]

    def ids(self, prefix: str = "") -> set[str]:
        # Loose first: objects only ever move from there into packs.
        found = set(loose.ids(self.disk, prefix))
        self.refresh()
        for pack in self.packs.values():
            found.update(pack.ids(prefix))
        return found

    def write(self, envelopes: Collection[tuple[str, bytes]], codec: str | None) -> None:
        """Durably store objects, given with link targets first: in a pack, else loose."""
        if codec and envelopes:
            # Like beside like, and otherwise as recorded, compresses best.
            ordered = sorted(envelopes, key=lambda item: item[0][:3])
            pack = packs.write(self.disk, ordered, codec)
            with self._scanning:
                self.packs = {**self.packs, pack.name: pack}
                self._names = ()
        elif envelopes:
            self.write_loose(envelopes, None)

    def write_loose(self, envelopes: Iterable[tuple[str, bytes]], codec: str | None) -> None:
        self.disk.publish(
            (loose.path_of(oid), [wrapper.wrap(raw, codec) if codec else raw])
            for oid, raw in envelopes
        )
