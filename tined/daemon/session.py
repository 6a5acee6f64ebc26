"""One client's requests. A handler returns its result, or a coroutine if it has to wait."""

from collections.abc import Callable
from typing import Any

from anyio import to_thread

from tine_protocol import framing, messages, objects, refnames
from tine_protocol.errors import ProtocolError
from tined.daemon import reads
from tined.daemon.repository import Repository
from tined.engine import snapshots
from tined.engine.recording import Caller
from tined.engine.runs import Unloaded
from tined.journal.records import Noted
from tined.store import settings
from tined.upkeep import fsck

JOURNALLED_BYTES_MAX = framing.REQUEST_BYTES_MAX
"""A larger blob goes straight to the layout: in the journal it would delay everyone's commit."""


class Session:
    def __init__(self, repository: Repository, caller: Caller, address: str) -> None:
        self.repository = repository
        self.caller = caller
        self._engine = repository.engine
        self._address = address
        self._chunks: list[bytes] = []
        self._chunk_bytes = 0

    def handle(self, request: messages.AnyRequest) -> Any:
        engine, repository, caller = self._engine, self.repository, self.caller
        match request:
            case messages.Append():
                return self._decide(lambda: engine.recording.append(caller, request))
            case messages.Start():
                repository.dismiss_dead_writers()
                return self._decide(lambda: engine.recording.start(caller, request))
            case messages.Finish():
                return self._decide(lambda: engine.recording.finish(caller, request))
            case messages.Identify():
                return self._decide(lambda: engine.recording.identify(request.handle))
            case messages.Join():
                return self._join(request)
            case messages.Leave():
                leaving = set(request.writers)
                client = caller.process.client
                engine.runs.dismiss(lambda name, w: name in leaving and w.client == client)
                return None
            case messages.Chunk():
                return self._chunk(request)
            case messages.Put():
                return self._put(request)
            case messages.UpdateRef():
                return self._update_ref(request)
            case messages.Configure():
                engine.log.admit(0)
                changed = settings.change(engine.disk, request.key, request.value)
                engine.log.emit(caller.name, Noted("settings", ".".join(request.key)))
                return changed
            case messages.Sync():
                return repository.sync(caller.process.client if request.own else None)
            case messages.Fsck():
                return to_thread.run_sync(lambda: fsck.check(engine, deep=request.deep))
            case messages.ReadStatus():
                return reads.status(repository, self._address)
            case messages.Hello():
                raise ProtocolError("a connection says hello once")
            case _:
                return reads.handle(repository, request)

    def _decide(self, decision: Callable[[], Any]) -> Any:
        if not self.repository.crowded:
            try:
                return decision()
            except Unloaded:
                pass
        return self.repository.decide(decision)

    async def _join(self, request: messages.Join) -> messages.Handle:
        identity = None
        if request.run_id:
            objects.type_of(request.run_id)
            run = await to_thread.run_sync(self._engine.contents.fields, request.run_id)
            identity = snapshots.identity(run)
        join = self._engine.recording.join
        return await self.repository.decide(lambda: join(self.caller, request, identity))

    def _chunk(self, request: messages.Chunk) -> None:
        self._chunks.append(request.data)
        self._chunk_bytes += len(request.data)
        if self._chunk_bytes > objects.ENVELOPE_BYTES_MAX:
            self._chunks = []
        objects.check_size(self._chunk_bytes)

    def _put(self, request: messages.Put) -> Any:
        pieces, size = [*self._chunks, request.body], self._chunk_bytes + len(request.body)
        self._chunks, self._chunk_bytes = [], 0
        header = objects.header(request.type, request.schema)
        objects.check_size(len(header) + size)
        self._engine.log.admit(size)
        if request.type == "blob" and len(pieces) == 1:
            oid, raw = objects.seal("blob", request.body, request.schema)
            return self._decide(lambda: self._stored(oid, [(oid, raw)]))
        return self._put_slowly(request, [header, *pieces])

    def _stored(self, oid: str, envelopes: list[tuple[str, bytes]]) -> str:
        self._engine.put(self.caller.name, oid, envelopes)
        return oid

    async def _put_slowly(self, request: messages.Put, pieces: list[bytes]) -> str:
        engine = self._engine

        def prepare() -> tuple[str, list[tuple[str, bytes]]]:
            raw = b"".join(pieces)
            pieces.clear()
            oid = objects.object_id(request.type, objects.split(raw)[2], request.schema)
            if request.type == "blob" and len(raw) > JOURNALLED_BYTES_MAX:
                engine.store.write_loose([(oid, raw)], engine.config.codec)
                return oid, []
            return oid, [*engine.contents.validate(oid, raw)[1], (oid, raw)]

        oid, envelopes = await to_thread.run_sync(prepare)
        return await self.repository.decide(lambda: self._stored(oid, envelopes))

    async def _update_ref(self, request: messages.UpdateRef) -> None:
        engine, name = self._engine, refnames.normalise(request.name)
        if isinstance(request.expected, str):
            objects.type_of(request.expected)
        engine.log.admit(0)
        envelopes = []
        if request.new is not None and not engine.was_applied(request):
            envelopes = await to_thread.run_sync(engine.check_target, name, request.new)
        await self.repository.decide(
            lambda: engine.update_ref(self.caller.name, request, envelopes)
        )
        if request.new is None:
            # Until its file is gone, the name cannot be used as a folder.
            await self.repository.sync(self.caller.process.client)
