"""`Repo`: opentine's repository interface, served by the daemon."""

import os
import warnings
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from msgspec import UNSET, UnsetType

from tine._client import discovery
from tine._client.session import Session
from tine._history import annotations, attestations, inspection, reader, search, walks
from tine._history.annotations import Annotations
from tine._history.feed import Watch
from tine._history.walks import LogEntry
from tine._recording import content
from tine._recording.values import whole_text
from tine_protocol import messages, objects, queries, refnames, signing
from tine_protocol.errors import KernelError, LimitExceeded
from tine_protocol.layout import STORE
from tine_protocol.objects import Envelope
from tine_protocol.queries import SearchResult

if TYPE_CHECKING:
    from tine._history.comparison import SemanticDiff

    # Imported on first use: an agent that only records should not pay for portable files.
    from tine._portable.run import Run
    from tine._portable.storing import StoredRun


@dataclass(frozen=True)
class FsckResult:
    ok: bool
    objects: int
    refs: int
    errors: tuple[str, ...]


@dataclass(frozen=True)
class PackResult:
    pack_id: str
    objects: tuple[str, ...]
    bytes_written: int
    """Of the objects that were new, uncompressed."""


class Repo:
    """A `.tine` repository. Safe from many threads, and in both processes after `fork`."""

    def __init__(
        self, path: str | os.PathLike[str], _create: messages.Create | None = None
    ) -> None:
        self.path = Path(path).resolve()
        self.worktree = self.path.parent
        self._session = Session(self.path, _create)
        weakref.finalize(self, self._session.close_unattended)

    @classmethod
    def init(
        cls,
        path: str | os.PathLike[str] = ".",
        *,
        bare: bool = False,
        compression: Literal["default", "zstd", "zlib", "none"] | None = "default",
    ) -> Self:
        """Create a repository, or open the one that is there. `compression=None` is version 1."""
        if compression not in ("default", "zstd", "zlib", "none", None):
            raise KernelError(f"unknown compression {compression!r}; use zstd, zlib, none or None")
        create = messages.Create("zstd" if compression == "default" else compression)
        return cls(Path(path) if bare else Path(path, STORE), create)

    @classmethod
    def open(cls, path: str | os.PathLike[str] = ".") -> Self:
        """Open the repository at `path` or above it."""
        return cls(discovery.find_store(path))

    def close(self) -> None:
        """Wait until what was written here is in the standard layout, and disconnect."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        return type(self), (self.path,)

    def __repr__(self) -> str:
        return f"Repo({str(self.path)!r})"

    def sync(self) -> None:
        """Wait until everyone's writes, live runs included, are in the standard layout."""
        for buffer in list(self._session.buffers):
            buffer.flush()
        self._session.call(messages.Sync())

    def put(self, object_type: str, payload: Any, schema: int = 1, *, redact: bool = True) -> str:
        """Durably store bytes as a blob, or plain JSON as any other type, and return the id."""
        body = content.body(self._session, object_type, payload, schema, redact=redact)
        return self._session.call(messages.Put(object_type, body, schema), str)

    def get(self, oid: str) -> Envelope:
        raw = self.raw(oid)
        reader.parse(oid, raw)
        return Envelope.decode(raw)

    def raw(self, oid: str) -> bytes:
        return reader.envelope(self._session, oid)

    def has(self, oid: str) -> bool:
        return objects.is_id(oid) and self._session.call(messages.Has([oid]), list[bool])[0]

    def iter_oids(self, *, limit: int | None = None, truncate: bool = False) -> list[str]:
        oids = self._session.call(messages.ListObjects(), list[str])
        if limit is not None and len(oids) > limit and not truncate:
            raise LimitExceeded(f"there are more than {limit:,} objects; pass truncate=True")
        return oids[:limit]

    def shallow_oids(self) -> set[str]:
        return self._session.call(messages.ListShallow(), set[str])

    def inspect(self, oid: str, *, resolve_blobs: bool = False) -> dict[str, Any]:
        return inspection.inspect(self._session, oid, resolve_blobs=resolve_blobs)

    def read_ref(self, name: str) -> str | None:
        oid: str | None = self._session.call(messages.ReadRef(refnames.normalise(name)), str | None)
        return oid

    def list_refs(self) -> dict[str, str]:
        refs = {}
        found = self._session.call(messages.ListRefs(), dict[str, str | messages.Failure])
        for name, value in found.items():
            if isinstance(value, messages.Failure):
                raise value.error()
            refs[name] = value
        return refs

    def update_ref(
        self,
        name: str,
        new_oid: str,
        expected_old: str | UnsetType | None = UNSET,
        *,
        actor: str = "local",
    ) -> None:
        """Move a ref. With `expected_old`, only from that value; `None` means it must be absent."""
        objects.type_of(new_oid)
        self._move(name, new_oid, expected_old, actor)

    def delete_ref(self, name: str, expected_old: str, *, actor: str = "local") -> None:
        """Delete a ref that holds `expected_old`. Its objects stay until they are pruned."""
        objects.type_of(expected_old)
        self._move(name, None, expected_old, actor)

    def _move(self, name: str, new: str | None, old: str | UnsetType | None, actor: str) -> None:
        if old is not UNSET and old is not None:
            objects.type_of(old)
        if len(actor) > messages.ACTOR_CHARACTERS_MAX:
            raise LimitExceeded(
                f"an actor has at most {messages.ACTOR_CHARACTERS_MAX:,} characters"
            )
        if actor != "local":
            actor = content.redactor(self._session).text(whole_text(actor))
        self._session.release_writers()
        name, request_id = refnames.normalise(name), os.urandom(12).hex()
        self._session.call(messages.UpdateRef(name, new, request_id, old, actor))

    def log(self, ref: str = refnames.MAIN, *, limit: int | None = None) -> list[LogEntry]:
        """A run's events, breadth-first from its tips."""
        return walks.log(self._session, ref, limit).entries

    def context_slice(self, event_id: str, *, depth: int = 8) -> list[LogEntry]:
        """The events within `depth` parent or causal links of one, which comes last."""
        return walks.context(self._session, event_id, depth).entries

    def search(
        self,
        query: str = "",
        *,
        successful_only: bool = True,
        min_score: float | None = None,
        model: str | None = None,
        limit: int = 20,
        signed_only: bool = False,
    ) -> list[SearchResult]:
        """The runs whose inputs or outputs contain `query`, best score first."""
        filters = bool(successful_only), min_score, model, limit, bool(signed_only)
        return search.search(self._session, queries.Search(query, *filters))

    def watch(self, since: str | None = None) -> Watch:
        """The changes from now on, after a change's `cursor`, or from `"start"`."""
        return Watch(self._session, since)

    def diff(self, left: str, right: str) -> "SemanticDiff":
        from tine._history import views

        return views.diff(self._session, left, right)

    def fork(
        self,
        run: str,
        from_event: str,
        *,
        overrides: Mapping[str, Any] | None = None,
        ref: str | None = None,
    ) -> str:
        """Store the part of a run that `from_event` rests on as a new run, and return its id."""
        from tine._history import forks

        name = None if ref is None else refnames.normalise(ref)
        run_id = forks.fork(self._session, run, from_event, overrides)
        if name:
            self.update_ref(name, run_id)
        return run_id

    def attest(
        self,
        target_id: str,
        claim: Mapping[str, Any],
        *,
        signer: str,
        signature: Mapping[str, Any] | None = None,
        evidence_ids: Iterable[str] | None = None,
        key: Any = None,
        algorithm: str = signing.HMAC,
        key_id: str | None = None,
        signed_at: str | None = None,
    ) -> str:
        """Store a claim about one snapshot of a run, signed if a `key` is given."""
        return attestations.attest(
            self._session,
            target_id,
            claim,
            signer=signer,
            signature=signature,
            evidence_ids=evidence_ids,
            key=key,
            algorithm=algorithm,
            key_id=key_id,
            signed_at=signed_at,
        )

    def verify_attestation(
        self,
        oid: str,
        *,
        hmac_key: bytes | None = None,
        public_key: Any = None,
        trust_embedded: bool = False,
    ) -> signing.Verdict:
        if objects.type_of(oid) != "attestation":
            raise KernelError(f"{oid} is not an attestation id")
        fields = reader.fields(self._session, oid)
        return signing.verify_attestation(
            fields, hmac_key=hmac_key, public_key=public_key, trust_embedded=trust_embedded
        )

    def attestations_for(self, run_id: str) -> tuple[str, ...]:
        return tuple(attestations.attached(self._session, run_id).attestations)

    def promote(self, run_id: str, name: str, *, expected_old: str | None = None) -> None:
        """Move `promotions/NAME` from `expected_old` to a run, if it passes the gate."""
        self.update_ref(f"promotions/{name}", run_id, expected_old)
        if (status := reader.fields(self._session, run_id).get("status", "running")) != "completed":
            warnings.warn(f"the promoted run is {status}, not completed", stacklevel=2)

    def annotate(
        self,
        run: str,
        *,
        tags: Iterable[str] = (),
        untag: Iterable[str] = (),
        metadata: Mapping[str, Any] | None = None,
    ) -> Annotations:
        """Add and remove tags, and set metadata or with None remove it. Old versions are kept."""
        return annotations.annotate(self._session, run, tags, untag, metadata or {})

    def annotations(self, run: str) -> Annotations:
        return annotations.read(self._session, run)

    def load_run(self, oid_or_ref: str) -> "Run":
        """A stored run with all its content, as a portable one that can be saved to a file."""
        from tine._portable import loading

        return loading.load_run(self._session, oid_or_ref)

    def put_run(self, run: "Run", *, ref: str | None = None) -> "StoredRun":
        """Store a portable run, redacted, and move `ref` to it."""
        from tine._portable import storing

        return storing.put_run(self, run, ref)

    def migrate_v2(
        self,
        path: str | os.PathLike[str],
        *,
        ref: str | None = None,
        hmac_key: bytes | None = None,
        public_key: Any = None,
        trust_embedded: bool = False,
        strict: bool = True,
    ) -> "StoredRun":
        """Store a portable file's run, with the file itself and the result of verifying it."""
        from tine._portable import document, storing

        keys = {"hmac_key": hmac_key, "public_key": public_key, "trust_embedded": trust_embedded}
        return storing.migrate(self, path, document.read(path), ref=ref, keys=keys, strict=strict)

    def pack(self, oids: Iterable[str] | None = None) -> bytes:
        """A TINEPACK3 of exactly these objects, or of all."""
        from tine._transfer import packfiles

        return packfiles.pack(self._session, oids)

    def import_pack(self, data: bytes) -> PackResult:
        """Store all the objects of a TINEPACK3, or none."""
        from tine._transfer import packfiles

        return PackResult(*packfiles.import_pack(self._session, data))

    def fsck(self, *, deep: bool = True) -> FsckResult:
        report = self._session.call(messages.Fsck(deep), messages.FsckReport)
        return FsckResult(not report.errors, report.objects, report.refs, tuple(report.errors))

    verify = fsck
