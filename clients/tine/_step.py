"""`Step`: a timed block or function call that records itself."""

import contextvars
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, NamedTuple, Self, TypeVar, cast

from tine._recording import threads
from tine._recording.drafts import Prepared
from tine._recording.lane import Lane
from tine._recording.outbox import Outbox
from tine._recording.salvage import UNSTORED, Salvage
from tine._trace import TraceEvent, check_kind
from tine_protocol.links import ERROR

F = TypeVar("F", bound=Callable[..., Any])
PHASE = "tined.phase"

_enclosing: contextvars.ContextVar["Step | None"] = contextvars.ContextVar("step", default=None)
_OUTCOME = ("cost", "usage", "billing", "outputs")


class Sink(NamedTuple):
    """Where a recorder's steps go."""

    prepare: Callable[[TraceEvent], Prepared]
    lane: Lane
    outbox: Outbox
    wait: bool

    def store(self, event: Prepared) -> str | None:
        """Refusals of earlier events stay in the outbox, for the `flush` that reports them."""
        if self.wait:
            try:
                if self.outbox:
                    self.outbox.drain()
                return self.lane.append([event])[0]
            except OSError as fault:
                _warn(f"a step is not durable yet, and was queued: {fault}")
        self.outbox.add(event)
        return None


class Step:
    """Set `outputs`, `usage`, `cost` and the other fields inside the block.

    An event cannot link to one that does not exist yet. So a step with steps inside it is
    recorded twice: when the first of them begins, as their parent, and when it ends.

    A failure to record is logged and never raised: it would replace the block's own outcome.
    """

    def __init__(
        self,
        sink: Sink,
        trace_id: str,
        kind: str,
        name: str | None = None,
        *,
        inputs: Any = None,
        model: str = "",
        provider: str = "",
        actor: str = "",
        attributes: dict[str, Any] | None = None,
    ) -> None:
        check_kind(kind)
        self._sink = sink
        self.trace_id, self.span_id = trace_id, os.urandom(8).hex()
        self.kind, self.name, self.inputs = kind, name, inputs
        self.model, self.provider, self.actor = model, provider, actor
        self.attributes = dict(attributes or {})
        self.outputs: Any = None
        self.usage: Any = None
        self.billing: Any = None
        self.cost: Any = None
        self.event_id: str | None = None
        """Set when the block ends, unless the step does not wait for the daemon."""
        self._opening = threading.Lock()
        self._opened = False
        self._last_inner: str | None = None

    def __enter__(self) -> Self:
        if outer := self._find_outer():
            outer._open()
        return self._begin()

    async def __aenter__(self) -> Self:
        if (outer := self._find_outer()) and not outer._opened:
            await threads.run(outer._open)
        return self._begin()

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._close(self._stop(), error)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await threads.run_shielded(self._close, self._stop(), error)

    def __call__(self, function: F) -> F:
        """Record each call of `function`, with its arguments and its result."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator has no single result; use `with run.step(...)` inside it")
        signature = inspect.signature(function)

        def step_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
            given = signature.bind(*args, **kwargs).arguments
            return Step(
                self._sink,
                self.trace_id,
                self.kind,
                self.name or getattr(function, "__name__", type(function).__name__),
                inputs={
                    name: value for name, value in given.items() if name not in ("self", "cls")
                },
                model=self.model,
                provider=self.provider,
                actor=self.actor,
                attributes=self.attributes,
            )

        def call(*args: Any, **kwargs: Any) -> Any:
            with step_for(args, kwargs) as step:
                step.outputs = function(*args, **kwargs)
                return step.outputs

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            async with step_for(args, kwargs) as step:
                step.outputs = await function(*args, **kwargs)
                return step.outputs

        wrapper = call_async if inspect.iscoroutinefunction(function) else call
        return cast(F, functools.wraps(function)(wrapper))

    def _find_outer(self) -> "Step | None":
        self._restore = outer = _enclosing.get()
        while outer and outer.trace_id != self.trace_id:
            outer = outer._restore
        self._outer = outer
        return outer

    def _begin(self) -> Self:
        self._after = self._outer._last_inner if self._outer else None
        self._timestamp, self._started = time.time(), time.perf_counter()
        self._pid = os.getpid()
        _enclosing.set(self)
        return self

    def _stop(self) -> float:
        _enclosing.set(self._restore)
        return time.perf_counter() - self._started

    def _record(
        self,
        place: tuple[str, str | None, str | None],
        marks: dict[str, Any],
        outcome: dict[str, Any],
        duration: float = 0,
    ) -> str | None:
        span_id, parent, after = place
        frame = {
            "kind": self.kind,
            "timestamp": self._timestamp,
            "trace_id": self.trace_id,
            "span_id": span_id,
            "parent_span_id": parent,
            "causal_span_ids": (after,) if after else (),
            "duration": duration,
        }
        inputs = self.inputs
        if self.name is not None:
            inputs = {"name": self.name, "arguments": {} if inputs is None else inputs}
        given: dict[str, Any] = {
            "actor": self.actor,
            "model": self.model,
            "provider": self.provider,
        }
        given.update(outcome, attributes=self.attributes, inputs=inputs)
        salvage = Salvage(self._sink.prepare, frame, marks)
        event_id = self._sink.store(salvage.prepare(given))
        if salvage.notes:
            parts = ", ".join(note["path"][1:] for note in salvage.notes)
            _warn(f"step {span_id} lacks some of its {parts}; see its attribute {UNSTORED}")
        return event_id

    def _open(self) -> None:
        with self._opening:
            if self._opened:
                return
            if self._pid != os.getpid():
                # The parent process will use this span for the whole step.
                self.span_id = os.urandom(8).hex()
            place = self.span_id, self._outer.span_id if self._outer else None, self._after
            try:
                self._record(place, {PHASE: "start"}, {})
                self._opened = True
            except Exception as fault:
                _warn(f"could not record the start of a {self.kind} step: {fault}")

    def _close(self, duration: float, error: BaseException | None) -> None:
        if self._pid != os.getpid():
            # A forked child is leaving a block that its parent began, and will record.
            return
        marks: dict[str, Any] = {} if error is None else {ERROR: describe(error)}
        with self._opening:
            # A task that this step spawned may begin a step later; its parent is stored by then.
            opened, self._opened = self._opened, True
            place = self.span_id, self._outer.span_id if self._outer else None, self._after
            if opened:
                marks[PHASE] = "end"
                place = f"{self.span_id}.end", self._last_inner or self.span_id, None
            outcome = {name: getattr(self, name) for name in _OUTCOME}
            try:
                self.event_id = self._record(place, marks, outcome, duration)
            except Exception as fault:
                _warn(f"could not record a {self.kind} step: {fault}")
                if error is not None:
                    error.add_note(f"tine could not record this step: {fault}")
                return
        if self._outer:
            self._outer._last_inner = place[0]


def _warn(message: str) -> None:
    import logging  # Slow to import, and rarely needed.

    # Not `warnings`, which shows a message once and can be set to raise.
    logging.getLogger("tine").warning("tine: %s", message)


def describe(error: BaseException) -> dict[str, str]:
    try:
        message = str(error)
    except Exception:
        message = "<unprintable>"
    return {"type": type(error).__qualname__, "message": message[:10_000]}
