"""One socket. Requests are decided and answered in the order in which they arrive.

This is an asyncio protocol rather than an anyio stream: a task and its checkpoints for each
request would cost more than deciding an append does. Both directions are bounded, so a client
that does not read only stops itself.
"""

import asyncio
import contextlib
import logging
import os
import pwd
from collections import deque
from collections.abc import Coroutine
from functools import partial
from types import CoroutineType
from typing import Any, cast

from anyio.abc import TaskGroup

from tine_protocol import framing, messages
from tine_protocol.credentials import Credentials
from tine_protocol.errors import Denied, ProtocolError, StorageError, TineError, Unavailable
from tined.daemon.registry import Registry
from tined.daemon.session import Session
from tined.engine.recording import Caller
from tined.journal.records import Writer

logger = logging.getLogger(__name__)
UNANSWERED_MAX = 64
_WRITE_BYTES = 256 << 10


class Connection(asyncio.Protocol):
    def __init__(self, registry: Registry, tasks: TaskGroup, peer: Credentials) -> None:
        self._registry = registry
        self._tasks = tasks
        self._peer = peer
        self._session: Session | None = None
        self._inbox = bytearray()
        self._outbox: deque[bytes | memoryview] = deque()
        self._unanswered = 0
        self._waiting = False
        self._congested = False
        self._pumping = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._outbox.clear()
        if session := self._session:
            session.repository.depart(session.caller.process.client, self._hang_up)

    def data_received(self, data: bytes) -> None:
        self._inbox += data
        self._pump()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self._drain()
        self._pump()

    def _hang_up(self) -> None:
        self._transport.abort()

    def _pump(self) -> None:
        if self._pumping:
            return
        self._pumping = True
        try:
            while self._ready() and (body := framing.take_frame(self._inbox)) is not None:
                self._begin(framing.decode_call(body))
        except TineError as fault:
            # There is no telling where the next frame starts.
            self._send(0, fault)
            self._transport.close()
        finally:
            self._pumping = False
        if len(self._inbox) > _WRITE_BYTES and not self._ready():
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()

    def _ready(self) -> bool:
        return not (
            self._waiting
            or self._congested
            or self._unanswered >= UNANSWERED_MAX
            or self._transport.is_closing()
            or (self._session and self._session.repository.closing)
        )

    def _begin(self, call: messages.Call) -> None:
        self._unanswered += 1
        try:
            request = framing.decode_request(call)
            result = self._session.handle(request) if self._session else self._greet(request)
        except Exception as fault:
            result = _explain(fault)
        if isinstance(result, CoroutineType):
            self._waiting = True
            if self._session:
                self._session.repository.requests_running += 1
            self._tasks.start_soon(self._finish, call.id, result, self._session)
        else:
            self._answer(call.id, result)

    async def _finish(
        self, call_id: int, work: Coroutine[Any, Any, Any], session: Session | None
    ) -> None:
        try:
            result = await work
        except Exception as fault:
            result = _explain(fault)
        finally:
            if session:
                session.repository.requests_running -= 1
        self._waiting = False
        self._answer(call_id, result, waited=True)
        self._pump()

    def _answer(self, call_id: int, result: Any, *, waited: bool = False) -> None:
        if self._session:
            release = partial(self._release, call_id, result)
            self._session.repository.committer.when_durable(release, waited=waited)
        else:
            self._release(call_id, result, None)

    def _release(self, call_id: int, result: Any, failure: TineError | None) -> None:
        self._unanswered -= 1
        self._send(call_id, failure or result)
        if self._inbox and not failure:
            # Later, so that the rest of this batch is answered before anything new is decided.
            asyncio.get_running_loop().call_soon(self._pump)

    def _send(self, call_id: int, result: Any) -> None:
        try:
            self._outbox.extend(framing.reply(call_id, result))
        except (ValueError, TypeError, OverflowError) as fault:
            self._outbox.extend(framing.reply(call_id, _explain(fault)))
        self._drain()

    def _drain(self) -> None:
        while self._outbox and not self._congested and not self._transport.is_closing():
            piece = self._outbox.popleft()
            if len(piece) > _WRITE_BYTES:
                piece = memoryview(piece)
                self._outbox.appendleft(piece[_WRITE_BYTES:])
            self._transport.write(piece[:_WRITE_BYTES])

    async def _greet(self, request: messages.Request) -> messages.Welcome:
        if not isinstance(request, messages.Hello):
            raise ProtocolError("the first request must be hello")
        if messages.VERSION not in request.versions:
            raise ProtocolError(
                f"this daemon speaks protocol version {messages.VERSION} and the client does not; "
                "upgrade the older of the two",
                versions=[messages.VERSION],
            )
        if self._peer.uid not in (os.geteuid(), 0):
            raise Denied("this daemon serves only its own user; start one of your own")
        served, created = await self._registry.attach(request)
        repository = served.repository
        if repository.closing or self._transport.is_closing():
            raise Unavailable("the repository is closing")
        caller = Caller(_name(self._peer), Writer(request.client, self._peer.pid))
        self._session = Session(served, caller, self._registry.address)
        repository.arrive(request.client, self._hang_up)
        return messages.Welcome(messages.VERSION, os.getpid(), created)


def _name(peer: Credentials) -> str:
    user = str(peer.uid)
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(peer.uid).pw_name
    return f"{user}[{peer.pid}]"


def _explain(fault: Exception) -> TineError:
    if isinstance(fault, TineError):
        return fault
    if isinstance(fault, PermissionError):
        return Denied(f"the daemon may not use {fault.filename}; check its owner and mode")
    if isinstance(fault, OSError):
        return StorageError(f"the disk refused: {fault}")
    logger.error("a request failed", exc_info=fault)
    return TineError(f"internal error ({type(fault).__name__}); see the daemon's log")
