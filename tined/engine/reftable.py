"""Refs as the journal has them. A ref with no unsettled move is read from its file each time,
so an outside change is seen at once."""

from collections.abc import Sequence

from tine_protocol import refnames
from tine_protocol.errors import KernelError, RefBusy
from tine_protocol.messages import ReflogRow
from tine_protocol.refnames import MAIN
from tined.engine.commit import Log
from tined.journal.records import RefMoved
from tined.store import refs
from tined.store.disk import Disk
from tined.store.locks import Locks


def lock_path(name: str) -> str:
    return f"{refs.path_of(name)}.lock"


class RefTable:
    def __init__(self, disk: Disk, log: Log, locks: Locks) -> None:
        self._disk = disk
        self._log = log
        self._locks = locks
        self._moves = log.state.moves
        self._last_of_main: ReflogRow | None = None

    def value(self, name: str) -> str | None:
        moves = self._moves.get(name)
        return moves[-1].row.new if moves else refs.read(self._disk, name)

    def unsettled(self) -> dict[str, str | None]:
        return {name: moves[-1].row.new for name, moves in self._moves.items()}

    def unlogged(self, name: str) -> list[ReflogRow]:
        return [move.row for move in self._moves.get(name, ())]

    def clash(self, name: str) -> str | None:
        if name in self._moves:
            return None
        below = f"{name}/"
        for other in self._moves:
            if other.startswith(below) or name.startswith(f"{other}/"):
                return other
        return refs.clash(self._disk, name)

    def claim(self, name: str) -> None:
        """Lock a ref before reading it for a decision, or refuse what no checkpoint could write."""
        if other := self.clash(name):
            raise KernelError(f"{name} cannot exist beside {other}; choose another name")
        if not self._locks.acquire(lock_path(name)):
            raise RefBusy(
                f"another tool holds the lock on {name}; try again, or if that tool is gone, "
                f"delete {self._disk.path}/{lock_path(name)}"
            )

    def hold(self, name: str) -> bool:
        """Take the lock if it is free. It is a courtesy: checkpoints reconcile without it."""
        try:
            return self._locks.acquire(lock_path(name))
        except OSError:
            return False

    def release_if_settled(self, name: str) -> None:
        ref = self.followed() if name == MAIN else None
        for behind in (name, ref or name):
            if (run := self._log.state.runs.get(behind)) and run.tail:
                return
        if name not in self._moves:
            self._locks.release(lock_path(name))

    def move(
        self, caller: str, move: RefMoved, envelopes: Sequence[tuple[str, bytes]] = ()
    ) -> None:
        self.hold(move.ref)
        self._log.emit(caller, move, envelopes)
        if move.ref == MAIN:
            self._last_of_main = self._moves[MAIN][-1].row

    def followed(self) -> str | None:
        """The ref that `heads/main` last kept up with, unless somebody has set it since."""
        try:
            value = self.value(MAIN)
        except KernelError:
            return None
        row = self._last_of_main
        if value and (row is None or row.new != value):
            rows = self.unlogged(MAIN) or refs.read_log(self._disk, MAIN)
            known = rows and rows[-1].new == value
            row = self._last_of_main = rows[-1] if known else ReflogRow("", value, None, MAIN, "")
        follows = row.follows if value and row else None
        return follows if follows and refnames.is_valid(follows) else None

    def resolve(self, name: str) -> str:
        """The ref on which the run that `name` shows is recorded."""
        if name == MAIN and (ref := self.followed()) and self.value(ref) == self.value(MAIN):
            return ref
        return name

    def main_is_free(self) -> bool:
        try:
            return bool(self.followed()) or not (self.value(MAIN) or self.clash(MAIN))
        except KernelError:
            return False
