"""`Step`: a timed block or function call that records itself."""

import contextvars
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self, TypeVar, cast

from tine._recording import threads
from tine._trace import TraceEvent, check_kind
from tine_protocol.links import ERROR

F = TypeVar("F", bound=Callable[..., Any])
PHASE = "tined.phase"

_enclosing: contextvars.ContextVar["Step | None"] = contextvars.ContextVar("step", default=None)


class Step:
    """Set `outputs`, `usage`, `cost` and the other fields inside the block.

    An event cannot link to one that does not exist yet. So a step with steps inside it is
    recorded twice: when the first of them begins, as their parent, and when it ends.
    """

    def __init__(
        self,
        record: Callable[[TraceEvent], str | None],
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
        self._record = record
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
                self._record,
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
        _enclosing.set(self)
        return self

    def _stop(self) -> float:
        _enclosing.set(self._restore)
        return time.perf_counter() - self._started

    def _event(
        self, span_id: str, parent: str | None, after: str | None, **fields: Any
    ) -> TraceEvent:
        inputs = self.inputs
        if self.name is not None:
            inputs = {"name": self.name, "arguments": {} if inputs is None else inputs}
        return TraceEvent(
            self.kind,
            self._timestamp,
            self.trace_id,
            span_id,
            parent,
            (after,) if after else (),
            actor=self.actor,
            model=self.model,
            provider=self.provider,
            inputs=inputs,
            **fields,
        )

    def _open(self) -> None:
        with self._opening:
            if not self._opened:
                parent = self._outer.span_id if self._outer else None
                attributes = {**self.attributes, PHASE: "start"}
                self._record(self._event(self.span_id, parent, self._after, attributes=attributes))
                self._opened = True

    def _close(self, duration: float, error: BaseException | None) -> None:
        attributes = dict(self.attributes)
        if error is not None:
            attributes[ERROR] = describe(error)
        with self._opening:
            # A task that this step spawned may begin a step later; its parent is stored by then.
            opened, self._opened = self._opened, True
            place = self.span_id, self._outer.span_id if self._outer else None, self._after
            if opened:
                attributes[PHASE] = "end"
                place = f"{self.span_id}.end", self._last_inner or self.span_id, None
            try:
                event = self._event(
                    *place,
                    duration=duration,
                    outputs=self.outputs,
                    usage=self.usage,
                    billing=self.billing,
                    cost=self.cost,
                    attributes=attributes,
                )
                self.event_id = self._record(event)
            except Exception as fault:
                if error is None:
                    raise
                error.add_note(f"tine could not record this step: {fault}")
        if self._outer:
            self._outer._last_inner = place[0]


def describe(error: BaseException) -> dict[str, str]:
    try:
        message = str(error)
    except Exception:
        message = "<unprintable>"
    return {"type": type(error).__qualname__, "message": message[:10_000]}
