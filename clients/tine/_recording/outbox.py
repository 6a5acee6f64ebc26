"""Events that were accepted without waiting, and the thread that sends them in batches."""

import contextlib
import itertools
import threading
from collections import deque

from tine._client import session
from tine._recording.drafts import Prepared
from tine._recording.lane import BATCH_EVENTS_MAX, Lane, batches
from tine_protocol.errors import TineError

EVENTS_MAX = 10_000
BYTES_MAX = 64 << 20
_LINGER_SECONDS = 1.0


class Outbox:
    """An event leaves only when it is stored, or when it is refused and the caller is told.

    A finalizer or a signal handler can flush in the middle of a send, on the same thread. That
    only sends a batch twice, which stores it once. So `_sending` is reentrant, its holder waits
    for no other lock, and an event is taken out by its number.
    """

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self.reset()
        lane.session.buffers.add(self)

    def reset(self) -> None:
        """After `fork`, what was waiting is the parent's to send."""
        self._queue: dict[int, Prepared] = {}
        self._numbers = itertools.count()
        self._added_bytes = self._settled_bytes = 0
        self._changed = threading.Condition()
        self._sending = threading.RLock()
        self._sender: threading.Thread | None = None
        self._refusals: deque[TineError] = deque()

    def __bool__(self) -> bool:
        return bool(self._queue or self._refusals)

    @property
    def full(self) -> bool:
        waiting_bytes = self._added_bytes - self._settled_bytes
        return len(self._queue) >= EVENTS_MAX or waiting_bytes >= BYTES_MAX

    def add(self, event: Prepared) -> None:
        self._lane.session.expect_writes()
        while self.full:
            self._send_some()
        with self._changed:
            self._queue[next(self._numbers)] = event
            self._added_bytes += event.size
            if self._sender:
                self._changed.notify()
            else:
                sender = threading.Thread(target=self._run, name="tine-outbox", daemon=True)
                # No thread can start during interpreter shutdown.
                with contextlib.suppress(RuntimeError):
                    sender.start()
                    self._sender = sender
        # Asked after queueing, so that either this call or the flush at exit sees the event.
        if session.is_exiting():
            self.drain()

    def drain(self) -> None:
        """Send what waits, and keep any refusal for `report`."""
        # Bounded, so that other threads adding events cannot keep this one here.
        waiting = len(self._queue)
        while waiting > 0 and (sent := self._send_some()):
            waiting -= sent

    def flush(self) -> None:
        self.drain()
        self.report()

    def report(self) -> None:
        if self._refusals:
            refusals = []
            with contextlib.suppress(IndexError):
                while True:
                    refusals.append(self._refusals.popleft())
            for first in refusals[:1]:
                message = f"{len(refusals):,} queued event(s) were not recorded: {first}"
                raise type(first)(message, **vars(first))

    def _run(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._queue, _LINGER_SECONDS) and not self:
                    self._sender = None
                    return
            try:
                self._send_some()
            except OSError:
                # No daemon or no disk. The events stay, and `flush` or a full queue says so.
                threading.Event().wait(_LINGER_SECONDS)

    def _send_some(self) -> int:
        with self._sending:
            head = dict(itertools.islice(self._queue.copy().items(), BATCH_EVENTS_MAX))
            batch = dict(zip(head, next(batches(head.values()), []), strict=False))
            if batch and not self._settle(batch):
                for number, event in batch.items():
                    self._settle({number: event})
            return len(batch)

    def _settle(self, batch: dict[int, Prepared]) -> bool:
        """Store a batch from the head of the queue. False if it holds an event that is refused."""
        try:
            self._lane.append(list(batch.values()))
        except TineError as refusal:
            if isinstance(refusal, OSError):
                raise
            if len(batch) > 1:
                return False
            if next(iter(batch)) in self._queue:
                self._refusals.append(refusal.with_traceback(None))
        for number in batch:
            if event := self._queue.pop(number, None):
                size = event.size
                self._settled_bytes += size
        return True
