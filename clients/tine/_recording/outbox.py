"""Events that were accepted without waiting, and the thread that sends them in batches."""

import contextlib
import itertools
import threading
from collections import deque

from tine._recording.drafts import Prepared
from tine._recording.lane import BATCH_EVENTS_MAX, Lane, batches
from tine_protocol.errors import TineError

EVENTS_MAX = 10_000
BYTES_MAX = 64 << 20
_LINGER_SECONDS = 1.0


class Outbox:
    """An event leaves only when it is stored, or when it is refused and the caller is told."""

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self.reset()
        lane.session.buffers.add(self)

    def reset(self) -> None:
        """After `fork`, what was waiting is the parent's to send."""
        self._queue: deque[Prepared] = deque()
        self._bytes = 0
        self._changed = threading.Condition()
        self._sending = threading.Lock()
        self._sender: threading.Thread | None = None
        self._refusals: list[TineError] = []

    def __bool__(self) -> bool:
        return bool(self._queue or self._refusals)

    @property
    def full(self) -> bool:
        return len(self._queue) >= EVENTS_MAX or self._bytes >= BYTES_MAX

    def add(self, event: Prepared) -> None:
        self._lane.session.expect_writes()
        while self.full:
            self._send_some()
        with self._changed:
            self._queue.append(event)
            self._bytes += event.size
            if self._sender:
                self._changed.notify()
            else:
                sender = threading.Thread(target=self._run, name="tine-outbox", daemon=True)
                # No thread can start during interpreter shutdown; the flush at exit sends it.
                with contextlib.suppress(RuntimeError):
                    sender.start()
                    self._sender = sender
        self._report()

    def flush(self) -> None:
        # Bounded, so that other threads adding events cannot keep this one here.
        waiting = len(self._queue)
        while waiting > 0 and (sent := self._send_some()):
            waiting -= sent
        self._report()

    def _report(self) -> None:
        if self._refusals:
            with self._changed:
                refusals, self._refusals = self._refusals, []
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
            with self._changed:
                batch = next(batches(itertools.islice(self._queue, BATCH_EVENTS_MAX)), [])
            if batch and not self._settle(batch):
                for event in batch:
                    self._settle([event])
            return len(batch)

    def _settle(self, batch: list[Prepared]) -> bool:
        """Store a batch from the head of the queue. False if it holds an event that is refused."""
        try:
            self._lane.append(batch)
        except TineError as refusal:
            if isinstance(refusal, OSError):
                raise
            if len(batch) > 1:
                return False
            with self._changed:
                self._refusals.append(refusal.with_traceback(None))
        with self._changed:
            for _ in batch:
                self._bytes -= self._queue.popleft().size
        return True
