"""From the journal's files back to state.

| What the files hold             | Result                                                   |
|---------------------------------|----------------------------------------------------------|
| nothing                         | a new epoch                                              |
| a bad last frame                | a torn write, never acknowledged: go on without it       |
| a bad frame before a good one   | damage: the state before it, plus every intact object    |
| an invalid name, id or envelope | damage: the state without it                             |
"""

import secrets
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from tine_protocol import objects, refnames
from tine_protocol.errors import Damaged
from tined.engine.state import Backlog, Carry, State, apply
from tined.journal import segments
from tined.journal.records import Record
from tined.store.disk import Disk

_REREADS_MAX = 3
decode_carry = msgspec.msgpack.Decoder(Carry).decode
decode_batch = msgspec.msgpack.Decoder(list[Record]).decode


class Recovered(NamedTuple):
    state: State
    backlog: Backlog
    reading: segments.Reading


def recover(disk: Disk) -> Recovered:
    reading = _read_steadily(disk)
    state, backlog = State(secrets.token_hex(8), time.time_ns()), Backlog()
    try:
        for first, *batches in reading.segments:
            carry = decode_carry(first)
            state, backlog = carry.state, carry.backlog or backlog
            for batch in batches:
                for record in decode_batch(batch):
                    apply(state, backlog, record)
        for opens_segment, payload in reading.salvage:
            for record in () if opens_segment else decode_batch(payload):
                backlog.add(record.envelopes)
    except (ValueError, KeyError, RecursionError) as cause:
        reading.damage = reading.damage or f"a record cannot be applied ({cause!r})"
    for fault in _drop_invalid(state, backlog):
        reading.damage = reading.damage or f"it holds an invalid {fault}"
    return Recovered(state, backlog, reading)


def _drop_invalid(state: State, backlog: Backlog) -> Iterator[str]:
    """A CRC shows only that a frame is as somebody wrote it. A checkpoint makes paths of these
    names and ids, and nothing verifies these envelopes again."""
    if not (state.epoch.isascii() and state.epoch.isalnum()):
        state.epoch = secrets.token_hex(8)
        yield "epoch"
    for oid, raw in list(backlog.envelopes.items()):
        try:
            objects.verify(oid, raw)
        except Damaged:
            backlog.size -= len(backlog.envelopes.pop(oid))
            yield f"copy of {oid!r:.100}"
    for name, moves in list(state.moves.items()):
        targets = [move.row.new for move in moves if move.row.new is not None]
        if not (moves and refnames.is_valid(name) and all(map(objects.is_id, targets))):
            del state.moves[name]
            yield f"move of {name!r:.100}"
    for name, run in list(state.runs.items()):
        if not (refnames.is_valid(name) and all(map(objects.is_id, (run.base, *run.tail)))):
            del state.runs[name]
            yield f"run on {name!r:.100}"
    for oid, recipe in list(backlog.recipes.items()):
        if not objects.is_id(recipe.base):
            del backlog.recipes[oid]
            yield f"snapshot {oid!r:.100}"


def _read_steadily(disk: Disk) -> segments.Reading:
    """A reader that is not the owner can race with it; real damage is there every time."""
    for _ in range(_REREADS_MAX):
        try:
            reading = segments.read(disk)
        except FileNotFoundError:
            continue
        if not reading.damage:
            return reading
    return segments.read(disk)
