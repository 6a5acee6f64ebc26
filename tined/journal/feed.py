"""The archived part of the change feed, under `tined/feed/EPOCH/`."""

from collections.abc import Iterator, Sequence

import msgspec

from tine_protocol.layout import PRIVATE
from tine_protocol.messages import Change
from tined.journal.ledger import Ledger
from tined.store.disk import Disk

PAGE_CHANGES_MAX = 2000
_decode = msgspec.msgpack.Decoder(list[Change]).decode


class FeedArchive:
    def __init__(self, disk: Disk, epoch: str) -> None:
        self._ledger = Ledger(disk, f"{PRIVATE}/feed/{epoch}")

    def append(self, changes: Sequence[Change]) -> None:
        for start in range(0, len(changes), 8 * PAGE_CHANGES_MAX):
            page = changes[start : start + 8 * PAGE_CHANGES_MAX]
            self._ledger.append(page[-1].sequence, msgspec.msgpack.encode(page))

    def __iter__(self) -> Iterator[Change]:
        for payload in self._ledger.read():
            yield from _decode(payload)

    def after(self, sequence: int) -> list[Change]:
        """Some of the changes after `sequence`, starting with the first that is still held."""
        # A checkpoint repeated after a crash archives its changes twice, in overlapping frames.
        for payload in self._ledger.read(sequence + 1):
            return [change for change in _decode(payload) if change.sequence > sequence]
        return []
