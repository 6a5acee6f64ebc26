"""What keeps a prune from deleting an object that a writer has just come to rely on.

While the prune looks for garbage, every id that is written or linked to is noted. Once it has
decided, the condemned objects count as missing, unless somebody writes them again.
"""

from collections.abc import Iterable


class PruneGuard:
    def __init__(self) -> None:
        self.generation = 0
        """A check made in a thread holds only while this stays the same."""
        self.condemned: set[str] = set()
        self._used: set[str] | None = None

    def linked(self, oids: Iterable[str]) -> None:
        if (used := self._used) is not None:
            used.update(oids)

    def wrote(self, oids: Iterable[str]) -> None:
        if self.condemned:
            self.condemned.difference_update(oids)
        else:
            self.linked(oids)

    def watch(self) -> None:
        self._used = set()
        self.generation += 1

    def condemn(self, doomed: set[str]) -> set[str]:
        """Succeeds unless some are back in use. Spare those, with all they reach, and ask again."""
        if revived := doomed & (self._used or set()):
            return revived
        self._used, self.condemned = None, set(doomed)
        self.generation += 1
        return set()

    def release(self) -> None:
        self._used, self.condemned = None, set()
        self.generation += 1
