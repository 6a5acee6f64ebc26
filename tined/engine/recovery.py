"""From the journal's files back to state.

| What the files hold             | Result                                                   |
|---------------------------------|----------------------------------------------------------|
| nothing                         | a new epoch                                              |
| a bad last frame                | a torn write, never acknowledged: go on without it       |
| a bad frame before a good one   | damage: the state before it, plus every intact object    |
"""

import secrets
import time
from typing import NamedTuple

import msgspec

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
    return Recovered(state, backlog, reading)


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
