"""Bringing the index up to date, in a worker.

The feed says which refs to look at, and new packs and loose files say which runs. Both go into
`pending` in the transaction that stores the feed's cursor, so a round may stop at any time.
"""

import contextlib
import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator

from tine_protocol import links, objects, refnames, totals
from tine_protocol.errors import TineError
from tine_protocol.links import Payload
from tine_protocol.messages import Change
from tined.engine.engine import Engine
from tined.search import database
from tined.search.database import LIVE
from tined.store import loose, packs, refs, shallow

FINISHED = ("completed", "failed")
_RESCAN_AFTER = ("import", "loss", "prune", "recovery", "repair")


def update(view: Engine, folder: str, *, plan: bool, rescan: bool, seconds: float) -> bool:
    """Work for about `seconds`, taking on new work if told to `plan`. True once none is left."""
    with database.opened(folder) as db:
        if plan:
            _plan(db, view, rescan=rescan)
        indexer = _Indexer(db, view, time.monotonic() + seconds)
        # Refs first, so that a run which has finished goes on from its row as a live run.
        for only in ("name NOT GLOB 'run:*'", "1"):
            while names := db.execute(
                f"SELECT name FROM pending WHERE {only} LIMIT 500"
            ).fetchall():
                for (name,) in names:
                    if not (indexer.stored if name.startswith("run:") else indexer.ref)(name):
                        return False
                    db.execute("DELETE FROM pending WHERE name = ?", [name])
                    if time.monotonic() > indexer.deadline:
                        return False
    return True


def _changes(view: Engine, sequence: int) -> Iterator[Change]:
    while page := view.feed.after(sequence):
        yield from page
        sequence = page[-1].sequence
    yield from (change for change in view.log.backlog.changes if change.sequence > sequence)


def _plan(db: sqlite3.Connection, view: Engine, *, rescan: bool) -> None:
    state, names = view.log.state, set()
    epoch, sequence = db.execute("SELECT * FROM cursor").fetchone() or ("", 0)
    rescan |= epoch != state.epoch or sequence > state.sequence or _has_healed(db, view)
    for change in () if rescan else _changes(view, sequence):
        sequence += 1
        rescan |= change.kind in _RESCAN_AFTER or change.sequence != sequence
        names.add(change.ref)
    if rescan:
        names.update(_outdated(db, view))
    if any(name and name.startswith(refnames.AUTOMATIC) for name in names):
        names.add(refnames.MAIN)
    runs = [oid for oid in view.log.backlog.envelopes if oid.startswith("run:")]
    runs += loose.ids(view.disk, "run:")

    def is_new(name: str) -> bool:
        return bool(db.execute("INSERT OR IGNORE INTO seen VALUES (?)", [name]).rowcount)

    for name, pack in view.store.packs.items():
        runs += pack.ids("run:") if is_new(name) else ()
    names.update(oid for oid in runs if is_new(oid))
    wanted = ([name] for name in names if name and not name.startswith("annotations/"))
    db.executemany("INSERT OR IGNORE INTO pending VALUES (?)", wanted)
    db.execute("DELETE FROM cursor")
    db.execute("INSERT INTO cursor VALUES (?, ?)", [state.epoch, state.sequence])


def _has_healed(db: sqlite3.Connection, view: Engine) -> bool:
    """Whether an object that could not be read is back. Its id begins the fault."""
    for (fault,) in db.execute("SELECT fault FROM runs WHERE fault IS NOT NULL").fetchall():
        if objects.is_id(oid := fault.partition(" ")[0]):
            with contextlib.suppress(TineError):
                view.contents.fields(oid)
                return True
    return False


def _outdated(db: sqlite3.Connection, view: Engine) -> Iterator[str]:
    """Compare everything, for when the feed does not tell the whole story."""
    stored = set(view.contents.ids("run:"))
    for run, name, doubtful in db.execute(
        "SELECT id, name, partial OR fault IS NOT NULL FROM runs"
    ).fetchall():
        if doubtful or name not in stored:
            yield from _drop(db, run)
            yield from stored & {name}
    known = {name for (name,) in db.execute("SELECT name FROM seen WHERE name GLOB 'run:*'")}
    gone = (known - stored) | {name for (name,) in db.execute("SELECT * FROM seen")} - known
    db.executemany("DELETE FROM seen WHERE name = ?", ([n] for n in gone - view.store.packs.keys()))
    indexed = dict(db.execute("SELECT name, value FROM refs"))
    for name in refs.names(view.disk):
        try:
            if name.startswith("annotations/") or indexed.pop(name, "") == view.refs.value(name):
                continue
        except TineError:
            pass
        yield name
    yield from (*indexed, *view.log.state.moves, *view.runs.open)


def _drop(db: sqlite3.Connection, run: int) -> list[str]:
    """Remove a run, and return the refs that named it."""
    db.execute("DELETE FROM members WHERE run = ?", [run])
    db.execute("DELETE FROM runs WHERE id = ?", [run])
    return [name for (name,) in db.execute("DELETE FROM refs WHERE run = ? RETURNING name", [run])]


def _digest(events: list[str]) -> bytes:
    return hashlib.sha256("".join(events).encode()).digest()


class _Indexer:
    def __init__(self, db: sqlite3.Connection, view: Engine, deadline: float) -> None:
        self._db = db
        self._view = view
        self.deadline = deadline
        self._fault: str | None = None
        self._partial = False

    def stored(self, oid: str) -> bool:
        """A run that no ref names is a candidate only once it has finished."""
        self._fault, self._partial = None, False
        run = self._fields(oid)
        if run.get("status") not in FINISHED and not self._fault:
            return True
        return self._extend(self._row(oid), run, run.get("events", []))

    def ref(self, name: str) -> bool:
        db, view = self._db, self._view
        self._fault, self._partial = None, False
        (old,) = db.execute("SELECT max(run) FROM refs WHERE name = ?", [name]).fetchone()
        try:
            source = view.refs.resolve(name)
            entry = view.runs.open.get(source)
            tail = entry.tail if entry else []
            oid = entry.base if entry and tail else view.refs.value(name)
        except TineError as fault:
            source, tail, oid, self._fault = name, [], f"run:{name}", str(fault)
        db.execute("DELETE FROM refs WHERE name = ?", [name])
        row, done = None, True
        if oid and oid.startswith("run:"):
            run = {} if self._fault else self._fields(oid)
            events = run.get("events", []) + tail
            row = self._row(LIVE + source if tail else oid, old, events)
            db.execute("INSERT INTO refs VALUES (?, ?, ?)", [name, row, None if tail else oid])
            done = self._extend(row, run, events)
        unnamed = "SELECT name, status FROM runs WHERE id = ?1 AND ?1 NOT IN (SELECT run FROM refs)"
        for label, status in db.execute(unnamed, [old]).fetchall() if old != row else ():
            if status not in FINISHED or label.startswith(LIVE):
                _drop(db, old)
        return done

    def _row(self, name: str, earlier: int | None = None, events: list[str] | None = None) -> int:
        """The row of a run. That of its ref's previous state is reused if the run extends it."""
        db = self._db
        if found := db.execute("SELECT id FROM runs WHERE name = ?", [name]).fetchone():
            return int(found[0])
        query = "SELECT name, status, steps, digest FROM runs WHERE id = ? AND fault IS NULL"
        for label, status, steps, digest in db.execute(query, [earlier]).fetchall():
            final = status in FINISHED and not label.startswith(LIVE)
            if not final and earlier and steps and digest == _digest((events or [])[:steps]):
                db.execute("UPDATE runs SET name = ? WHERE id = ?", [name, earlier])
                others = "INSERT OR IGNORE INTO pending SELECT name FROM refs WHERE run = ?"
                db.execute(others, [earlier])
                return earlier
        return db.execute("INSERT INTO runs (name) VALUES (?)", [name]).lastrowid or 0

    def _extend(self, row: int, run: Payload, events: list[str]) -> bool:
        db = self._db
        columns = "steps, digest, cost, billed, latency, tokens, models"
        query = f"SELECT {columns} FROM runs WHERE id = ?"
        step, digest, cost, billed, latency, tokens, listed = db.execute(query, [row]).fetchone()
        if step and digest != _digest(events[:step]):
            db.execute("DELETE FROM members WHERE run = ?", [row])
            step, cost, billed, latency, tokens, listed = 0, 0, 0, 0, 0, "[]"
        models, members = set(json.loads(listed)), [(-1, 3, run.get("prompt_blob"))]
        self._add(row, members)
        while step < len(events):
            event = self._fields(events[step])
            members = [(step, 0, event.get("input_blob")), (step, 1, event.get("output_blob"))]
            attributes = event.get("attributes")
            if event.get("error") or (isinstance(attributes, dict) and links.ERROR in attributes):
                members.append((step, 2, events[step]))
            self._add(row, members)
            cost += totals.metric(event, "cost")
            billed += totals.billed(event)
            latency += totals.metric(event, "duration")
            tokens += float(totals.tokens(event.get("usage")))
            models.update([str(event["model"])] if event.get("model") else ())
            step += 1
            if time.monotonic() > self.deadline:
                break
        sums = [step, _digest(events[:step]), cost, billed, latency, tokens]
        status = "damaged" if self._fault and not run else run.get("status", "running")
        state = [status, totals.number(run.get("created_at"))]
        db.execute(
            f"UPDATE runs SET ({columns}, status, created) = (?, ?, ?, ?, ?, ?, ?, ?, ?), "
            "partial = partial OR ?, fault = coalesce(fault, ?) WHERE id = ?",
            [*sums, json.dumps(sorted(models)), *state, self._partial, self._fault, row],
        )
        return bool(step == len(events))

    def _add(self, row: int, members: list[tuple[int, int, str | None]]) -> None:
        db = self._db
        for step, slot, oid in members:
            if not oid:
                continue
            key = packs.key_of(oid)
            if found := db.execute("SELECT id FROM blobs WHERE key = ?", [key]).fetchone():
                (blob,) = found
            elif raw := self._read(oid):
                blob = db.execute("INSERT INTO blobs (key) VALUES (?)", [key]).lastrowid
                text = database.tokenisable(database.folded(objects.split(raw)[2]))
                db.execute("INSERT INTO texts (rowid, body) VALUES (?, ?)", [blob, text])
            else:
                continue
            db.execute(
                "INSERT OR REPLACE INTO members VALUES (?, ?, ?, ?)", [row, step, slot, blob]
            )

    def _read(self, oid: str) -> bytes | None:
        try:
            if (raw := self._view.contents.find(oid)) is None:
                self._partial = True
                if oid not in shallow.read(self._view.disk):
                    self._fault = f"{oid} is missing"
            return raw
        except TineError as fault:
            self._fault, self._partial = str(fault), True
            return None

    def _fields(self, oid: str) -> Payload:
        try:
            return links.parse(raw)[0] if (raw := self._read(oid)) else {}
        except TineError as fault:
            self._fault = f"{oid} is invalid: {fault}"
            return {}
