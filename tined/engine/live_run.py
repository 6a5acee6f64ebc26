"""One run in memory: its graph, its spans, and where a new event belongs. Pure."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tine_protocol import canonical, links, objects
from tine_protocol.errors import KernelError, LimitExceeded
from tine_protocol.links import Payload
from tine_protocol.messages import Draft
from tined.engine import snapshots

Span: TypeAlias = tuple[str, str]
UNRESOLVED = "unresolved_span_refs"
LINK_FIELDS = ("parent_ids", "causal_ids", UNRESOLVED)
# The lists' own keys and brackets, and the fields that appending and finishing add.
_STRUCTURE_SPARE = 24
_SEARCH_STEPS_MAX = 1000
"""Keeps an append's cost flat. A link that is not proved harmless by then stays unresolved."""


def span_of(event: Payload) -> Span | None:
    trace, span = event.get("trace_id"), event.get("span_id")
    return (trace, span) if isinstance(trace, str) and isinstance(span, str) else None


def _unresolved(event: Payload, kind: str) -> list[Any]:
    references = event.get(UNRESOLVED)
    names = references.get(kind) if isinstance(references, dict) else None
    return names if isinstance(names, list) else []


class LiveRun:
    def __init__(self, base: str, run: Payload) -> None:
        self.base = base
        """The newest stored snapshot."""
        self.fields = snapshots.without(run, snapshots.LISTS)
        self.identity = snapshots.identity(run)
        self.events: list[str] = []
        self.members: set[str] = set()
        self.spans: dict[Span, str] = {}
        self.lanes: dict[str, str] = {}
        """Each writer's latest event."""
        self.touched = 0.0
        self._roots: list[str] = []
        self._tips: dict[str, None] = {}
        self._awaited: dict[Span, dict[str, None]] = {}
        """Spans that have not arrived, and the events that named them as a parent or a cause."""
        self._below: dict[str, tuple[int, list[str]]] = {}
        """For each event at or below one that waits: its position, and such events above it."""
        self._named_parent: set[Span] = set()
        """Since the run was loaded. A stored event does not say whether it was merely chained."""
        self._prefix = objects.hasher("run")
        self._prefix.update(snapshots.opening(self.fields))
        self._hashed = 0
        self._structure = len(canonical.structure(canonical.dumps(self.fields))) + _STRUCTURE_SPARE

    @classmethod
    def load(cls, fields_of: Callable[[str], Payload], base: str, tail: Sequence[str]) -> "LiveRun":
        stored = fields_of(base)
        run = cls(base, stored)
        for oid in stored.get("events", ()):
            run._index(oid, fields_of(oid))
        for oid in tail:
            run.add(oid, fields_of(oid))
        return run

    @property
    def status(self) -> str:
        return str(self.fields.get("status", "running"))

    @property
    def generation(self) -> str:
        """Changes whenever the run is finalised, which cuts off the recorders of that time."""
        return str(self.fields.get("finished_at", ""))

    def add(self, oid: str, event: Payload) -> None:
        self._index(oid, event)
        if not self.fields.get("model") and event.get("model") and isinstance(event["model"], str):
            self.fields["model"] = event["model"]

    def _index(self, oid: str, event: Payload) -> None:
        self.events.append(oid)
        self.members.add(oid)
        self._tips[oid] = None
        parents = event.get("parent_ids")
        if not parents:
            self._roots.append(oid)
        for parent in parents or ():
            self._tips.pop(parent, None)
        waits = False
        if span := span_of(event):
            self.spans[span] = oid
            if self._awaited:
                self._awaited.pop(span, None)
        if span and UNRESOLVED in event:
            for name in (*_unresolved(event, "parent"), *_unresolved(event, "causal")):
                if (missing := (span[0], str(name))) not in self.spans:
                    self._awaited.setdefault(missing, {})[oid] = None
                    waits = True
        if not self._awaited:
            self._below.clear()
            return
        above = [other for other in links.dependencies(event) if other in self._below]
        if waits or above:
            self._below[oid] = len(self.events), above

    def _may_descend(self, oids: list[str], waiting: dict[str, None]) -> set[str]:
        """Those of `oids` that are one of the `waiting` events, or may descend from one."""
        earliest = self._below[next(iter(waiting))][0]
        steps = iter(range(_SEARCH_STEPS_MAX + len(oids)))

        def descends(oid: str) -> bool:
            seen = {oid}
            pending = [oid] if oid in self._below else []
            while pending:
                if (oid := pending.pop()) in waiting:
                    return True
                position, above = self._below[oid]
                for other in above if position > earliest else ():
                    if next(steps, None) is None:
                        return True
                    if other not in seen:
                        seen.add(other)
                        pending.append(other)
            return False

        return set(filter(descends, oids))

    def check_room(self, count: int) -> None:
        # At worst an event is listed three times: as a member, a root and a tip.
        listed = len(self.events) + len(self._roots) + len(self._tips)
        if self._structure + listed + 3 * count > canonical.STRUCTURE_MAX:
            raise LimitExceeded(
                f"the run has {len(self.events):,} events and the format has no room for "
                f"{count:,} more; finalise it and start another"
            )

    def link(self, span: Span, draft: Draft, previous: str | None) -> Payload:
        """The link fields of a new event whose writer last wrote `previous`."""
        trace = span[0]
        if draft.parent is not None:
            parent = self.spans.get((trace, draft.parent))
            self._named_parent.add(span)
        elif draft.chain and span not in self._awaited:
            parent = previous or next(reversed(self._tips), None)
        else:
            parent = None
        causal = {name: self.spans.get((trace, name)) for name in draft.causal}
        if waiting := self._awaited.get(span):
            # A late parent or cause never comes to depend on what it brought about.
            effects = self._may_descend([oid for oid in (parent, *causal.values()) if oid], waiting)
            parent = None if parent in effects else parent
            causal = {name: None if oid in effects else oid for name, oid in causal.items()}
        fields: Payload = {
            "parent_ids": [parent] if parent else [],
            "causal_ids": [oid for oid in causal.values() if oid],
        }
        unresolved = {
            "causal": [name for name, oid in causal.items() if not oid],
            "parent": [draft.parent] if draft.parent is not None and not parent else [],
        }
        if unresolved["causal"] or unresolved["parent"]:
            fields[UNRESOLVED] = unresolved
        return fields

    def is_repeat(self, trace: str, draft: Draft, stored: Payload) -> bool:
        """Whether `stored` is what `draft` became. Where it was chained is not content."""

        def linked(kind: str, name: str) -> bool:
            oid = self.spans.get((trace, name))
            return oid in stored.get(f"{kind}_ids", ()) or name in _unresolved(stored, kind)

        had_parent = span_of(stored) in self._named_parent or _unresolved(stored, "parent")
        causal = len(stored.get("causal_ids", ())) + len(_unresolved(stored, "causal"))
        return (
            canonical.dumps(snapshots.without(stored, LINK_FIELDS)) == draft.event
            and (not had_parent if draft.parent is None else linked("parent", draft.parent))
            and causal == len(set(draft.causal))
            and all(linked("causal", name) for name in draft.causal)
        )

    def current_id(self) -> str:
        """The id that `snapshot` would give, for the cost of the events added since last time."""
        if self._hashed < len(self.events):
            separator = b"," if self._hashed else b""
            self._prefix.update(separator + snapshots.listing(self.events[self._hashed :]))
            self._hashed = len(self.events)
        digest = self._prefix.copy()
        digest.update(snapshots.closing(self.fields, self._roots, list(self._tips)))
        return f"run:sha256:{digest.hexdigest()}"

    def snapshot(self) -> tuple[str, bytes]:
        body = snapshots.body(self.fields, self.events, self._roots, list(self._tips))
        return objects.seal("run", body)


def read_draft(draft: Draft) -> tuple[Span, Payload, list[str]]:
    """A draft's span, fields and blobs. After this, linking it cannot break a rule."""
    room = canonical.STRUCTURE_MAX - _STRUCTURE_SPARE - len(draft.causal)
    event = canonical.loads(draft.event, room)
    blobs = links.check("event", event)
    span = span_of(event)
    if span is None or not event.keys().isdisjoint(LINK_FIELDS):
        raise KernelError("an event needs trace_id and span_id strings, and names links by span")
    links.check_span(span[1], draft.parent, draft.causal)
    return span, event, blobs
