"""What clients were told, and whether one order of their requests explains it.

Each ref is a register. A tag holds an id; a head holds a run, as its status and its spans; an
annotation ref holds a set of labels. A request that was refused is left out, so nothing can explain
a trace of it. One that got no clear answer may have taken effect at any moment until the next
recovery, or never.
"""

import copy
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

IMPOSSIBLE = object()


class Violation(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise Violation(message)


@dataclass(eq=False)
class Call:
    label: str
    effect: Callable
    """From the register's value to its next, or to IMPOSSIBLE."""
    sent: int
    answered: float = math.inf

    def __repr__(self):
        return f"[{self.sent}..{self.answered}] {self.label}"


def sees(value):
    return lambda held: held if held == value else IMPOSSIBLE


def sets(new):
    return lambda held: new


def swaps(old, new):
    return lambda held: new if held == old else IMPOSSIBLE


def starts(held):
    return ("running", ()) if held is None else IMPOSSIBLE


def appends(span):
    def effect(held):
        if held and span in held[1]:
            return held
        return ("running", (*held[1], span)) if held and held[0] == "running" else IMPOSSIBLE

    return effect


def finishes(held):
    return ("completed", held[1]) if held else IMPOSSIBLE


def labels(tag):
    return lambda held: frozenset({*(held or ()), tag})


def linearizable(value, calls):
    """Wing and Gong's search: try each call that no other was answered before."""
    stack, seen = [(value, frozenset(calls))], set()
    while stack:
        held, left = stack.pop()
        first_answer = min((call.answered for call in left), default=math.inf)
        if first_answer == math.inf:
            return True
        for call in left:
            if call.sent < first_answer and (new := call.effect(held)) is not IMPOSSIBLE:
                following = new, left - {call}
                if following not in seen:
                    seen.add(following)
                    stack.append(following)
    return False


class Model:
    def __init__(self):
        self._moments = itertools.count()
        self.values = {}
        self.calls = defaultdict(list)
        self.kept = {}
        """Objects that must be readable, each with the time from which a prune dates it."""
        self.offered = Counter()
        """For each object, how many puts of it were not refused."""
        self.together = []
        """Objects that only one import holds. Until a prune, all are stored or none."""
        self.graces = []
        """Of the prunes that are running."""
        self.pruned_at = self.pruned_until = 0
        self.last_update = None

    def frozen(self):
        """This model if no more answers came."""
        other = copy.copy(self)
        other.values, other.kept = dict(self.values), dict(self.kept)
        other.offered, other.graces = self.offered.copy(), list(self.graces)
        other.together = list(self.together)
        other.calls = defaultdict(list, {r: [*map(copy.copy, c)] for r, c in self.calls.items()})
        other.release()
        other.graces = []
        return other

    def send(self, ref, label, effect):
        self.calls[ref].append(call := Call(label, effect, next(self._moments)))
        return call

    def acknowledge(self, call):
        call.answered = next(self._moments)

    def observe(self, call, value):
        call.label, call.effect = f"saw {value}", sees(value)
        self.acknowledge(call)

    def refuse(self, ref, call):
        self.calls[ref].remove(call)

    def keep(self, oid, since, *, dated=True):
        """An id that was only read is as old as its object, which the model does not know."""
        if since > self.pruned_at or (dated and since > self.pruned_until):
            self.kept[oid] = max(self.kept.get(oid, 0), since if dated else 0)

    def release(self):
        """Running prunes may remove what is past their grace. fsck answers for what refs reach."""
        if self.graces:
            self.pruned_at, self.together = time.time(), []
            self.pruned_until = max(self.pruned_until, self.pruned_at - min(self.graces))
            self.kept = {oid: at for oid, at in self.kept.items() if at > self.pruned_until}

    def settle(self, found):
        """Check what a recovery found, and start the next history from there."""
        for ref in sorted({*found, *self.values, *self.calls}):
            self.observe(self.send(ref, "", None), found.get(ref))
            history = "".join(f"\n  {call}" for call in self.calls[ref])
            require(
                linearizable(self.values.get(ref), self.calls[ref]),
                f"no order explains {ref}, which held {self.values.get(ref)}:{history}",
            )
        self.values = found
        self.calls.clear()
