"""Search, grep and listings over a current index. They read only, in a thread of the daemon."""

import heapq
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from tine_protocol import objects, refnames
from tine_protocol import queries as wire
from tine_protocol.errors import TineError
from tined.engine.attachments import Attachments
from tined.engine.contents import Contents
from tined.search import database
from tined.search.database import LIVE, SLOTS
from tined.store import packs

_RUN_ID_CHARACTERS = 75
"""Tells ids from the names of rows that stand for an unreadable ref."""
_TRIGRAMS_MAX = 24
_COMMON_BLOBS = 5000
"""With more candidates than this, trying runs in order finds enough sooner than listing them."""
_RUNS_TRIED = 100
_MATCHED_CHARACTERS = 240
_PASSAGE_BEFORE, _PASSAGE_AFTER = 30, 160


class _Match(NamedTuple):
    step: int
    slot: int
    text: str
    start: int
    """Where the needle begins in the case-folded text."""


class Queries:
    def __init__(
        self,
        db: sqlite3.Connection,
        contents: Contents,
        attachments: Attachments,
        live_ids: Mapping[str, str],
    ) -> None:
        self._db = db
        self._contents = contents
        self._attachments = attachments
        self._live_ids = live_ids
        self._unreadable: dict[str, None] = {}

    def _id(self, name: str) -> str:
        return self._live_ids.get(name.removeprefix(LIVE), name) if name[0] == "l" else name

    def _faults(self) -> list[str]:
        found = self._db.execute("SELECT id, name, fault FROM runs WHERE fault IS NOT NULL")
        named = [f"{self._ref(run) or name}: {fault}" for run, name, fault in found.fetchall()]
        return [*named, *self._unreadable, *self._attachments.unreadable]

    def _ref(self, run: int) -> str | None:
        names = [name for (name,) in self._db.execute("SELECT name FROM refs WHERE run = ?", [run])]
        return min(names, key=_preference, default=None)

    def search(self, request: wire.Search) -> wire.Found[wire.SearchResult]:
        needle = request.query.strip().casefold()
        scores, model = self._attachments.scores(), (request.model or "").casefold()
        if request.signed_only:
            scores = {run: score for run, score in scores.items() if score.signed}
        blobs = self._blobs([needle], _COMMON_BLOBS)
        status = "status = 'completed'" if request.successful_only else "1"
        query = f"SELECT id, name, cost, models FROM runs WHERE {status} {_among(blobs)}"
        ranked = []
        for run, name, cost, models in self._db.execute(query):
            score = scores.get(oid := self._id(name))
            if request.min_score is not None and (not score or score.mean < request.min_score):
                continue
            if len(oid) == _RUN_ID_CHARACTERS and (not model or _uses(models, model)):
                rank = (1 - score.signed, -score.mean) if score else (2, 0.0)
                ranked.append((*rank, cost, oid, run))
        heapq.heapify(ranked)
        order = (heapq.heappop(ranked)[-1] for _ in range(len(ranked)))
        matching = (
            run
            for run, matches in self._matching(order, [needle], blobs, slot_max=1)
            if not needle or next(matches, None)
        )
        hits = []
        for run in islice(matching, request.limit):
            query = "SELECT name, status, cost, latency, models FROM runs WHERE id = ?"
            name, status, cost, latency, models = self._db.execute(query, [run]).fetchone()
            score = scores.get(oid := self._id(name))
            texts = (match.text for match in self._matches(run, [""], None, 1) if match.text)
            shown = next(texts, "")[:_MATCHED_CHARACTERS] if needle else ""
            mean, signed = (score.mean, score.signed) if score else (None, None)
            listed = tuple(json.loads(models))
            hits.append(wire.SearchResult(oid, status, mean, cost, latency, listed, shown, signed))
        return wire.Found(hits, self._faults())

    def grep(self, request: wire.Grep) -> wire.Found[wire.GrepHit]:
        # Most recorded text is stored as JSON, where quotes and line ends are escaped.
        forms = request.text, json.dumps(request.text, ensure_ascii=False)[1:-1]
        needles = list({form.casefold() for form in forms})
        blobs = self._blobs(needles, _COMMON_BLOBS)
        query = f"SELECT id FROM runs WHERE id IN (SELECT run FROM refs) {_among(blobs)}"
        runs = [run for (run,) in self._db.execute(f"{query} ORDER BY created DESC, name")]

        def hits() -> Iterator[wire.GrepHit]:
            for run, matches in self._matching(runs, needles, blobs, slot_max=len(SLOTS)):
                query = "SELECT name, status FROM runs WHERE id = ?"
                name, status = self._db.execute(query, [run]).fetchone()
                for match in matches:
                    step, ref = None if match.step < 0 else match.step, self._ref(run) or ""
                    passage = _passage(match, len(request.text))
                    yield wire.GrepHit(
                        ref, self._id(name), status, step, SLOTS[match.slot], passage
                    )

        return wire.Found(list(islice(hits(), request.limit)), self._faults())

    def runs(self, request: wire.ListRuns, abandoned: set[str]) -> wire.Found[wire.RunSummary]:
        scores, model = self._attachments.scores(), (request.model or "").casefold()
        rows = self._db.execute(
            "SELECT refs.name, runs.name, id, status, steps, billed, tokens, models, created, "
            "partial FROM refs JOIN runs ON id = run WHERE instr(refs.name, ?) = 1 "
            "ORDER BY created DESC, refs.name",
            [request.prefix],
        )

        def summaries() -> Iterator[wire.RunSummary]:
            for ref, name, run, status, steps, cost, tokens, listed, created, partial in rows:
                models, oid = json.loads(listed), self._id(name)
                shown_as = {status, "abandoned"} if ref in abandoned else {status}
                if (
                    not objects.is_id(oid)
                    or (request.statuses and shown_as.isdisjoint(request.statuses))
                    or (model and not _uses(listed, model))
                    or (request.since is not None and (created or 0) < request.since)
                    or (request.until is not None and (created or 0) > request.until)
                    or (not request.prefix and self._only_repeats(ref, run))
                ):
                    continue
                tags, score = self._attachments.labels(oid, stored=oid == name)[1], scores.get(oid)
                if set(request.tags) <= set(tags):
                    yield wire.RunSummary(
                        *(ref, oid, status, ref in abandoned, steps, cost, int(min(tokens, 2**53))),
                        *(models, tags, score.mean if score else None, created, bool(partial)),
                    )

        return wire.Found(list(islice(summaries(), request.limit)), self._faults())

    def _only_repeats(self, ref: str, run: int) -> bool:
        """Whether a ref merely keeps up with another that lists the same run."""
        if ref == refnames.MAIN:
            return (self._ref(run) or "").startswith(refnames.AUTOMATIC)
        return ref.startswith("remotes/") and (self._ref(run) or "").startswith("heads/")

    def _blobs(self, needles: Sequence[str], limit: int = -1) -> set[int] | None:
        """The blobs that may hold a needle. None if there are too many, or trigrams cannot tell."""
        if min(map(len, needles)) < 3:
            return None
        expression = " OR ".join(f"({_trigrams(needle)})" for needle in needles)
        query = "SELECT rowid FROM texts WHERE texts MATCH ? LIMIT ?"
        blobs = {blob for (blob,) in self._db.execute(query, [expression, limit])}
        return None if len(blobs) == limit else blobs

    def _matching(
        self, runs: Iterable[int], needles: Sequence[str], blobs: set[int] | None, slot_max: int
    ) -> Iterator[tuple[int, Iterator[_Match]]]:
        for tried, run in enumerate(runs):
            if tried == _RUNS_TRIED and blobs is None:
                blobs = self._blobs(needles)
            yield run, self._matches(run, needles, blobs, slot_max)

    def _matches(
        self, run: int, needles: Sequence[str], blobs: set[int] | None, slot_max: int
    ) -> Iterator[_Match]:
        query = "SELECT step, slot, blob FROM members WHERE run = ? AND slot <= ? ORDER BY 1, 2"
        for step, slot, blob in self._db.execute(query, [run, slot_max]):
            if blobs is not None and blob not in blobs:
                continue
            (key,) = self._db.execute("SELECT key FROM blobs WHERE id = ?", [blob]).fetchone()
            try:
                body = objects.split(self._contents.read(packs.id_of(key)))[2]
            except TineError as fault:
                self._unreadable[str(fault)] = None
                continue
            text = str(body, "utf-8", "replace")
            if starts := [start for start in map(text.casefold().find, needles) if start >= 0]:
                yield _Match(step, slot, text, min(starts))


def _uses(models: str, wanted: str) -> bool:
    return any(wanted in model.casefold() for model in json.loads(models))


def _preference(ref: str) -> tuple[Any, ...]:
    return not ref.startswith("heads/"), ref == refnames.MAIN, ref


def _among(blobs: set[int] | None) -> str:
    listed = ",".join(map(str, blobs or ()))
    return "" if blobs is None else f"AND id IN (SELECT run FROM members WHERE blob IN ({listed}))"


def _trigrams(needle: str) -> str:
    """An FTS5 expression in which the needle is only ever quoted text."""
    text = database.tokenisable(needle)
    stride = -(-len(text) // _TRIGRAMS_MAX)
    starts = {*range(0, len(text) - 2, stride), len(text) - 3}
    return " AND ".join({'"' + text[at : at + 3].replace('"', '""') + '"' for at in starts})


def _passage(match: _Match, length: int) -> str:
    start = match.start
    # Case folding lengthens a few letters, so step back to the same place in the original.
    while (surplus := len(match.text[:start].casefold()) - match.start) > 0:
        start -= max(surplus // 3, 1)
    end = start + min(length, _PASSAGE_AFTER) + _PASSAGE_AFTER
    passage = match.text[max(start - _PASSAGE_BEFORE, 0) : end]
    if match.text.startswith("{"):
        for escape, plain in (("\\n", "\n"), ("\\r", ""), ("\\t", "\t"), ('\\"', '"')):
            passage = "\\\\".join(part.replace(escape, plain) for part in passage.split("\\\\"))
        passage = passage.replace("\\\\", "\\")
    return passage
