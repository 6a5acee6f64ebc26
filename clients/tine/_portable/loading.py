"""From a repository's run to a portable one. Its steps keep their event ids."""

import base64
import contextlib
import time
from collections.abc import Iterable
from typing import Any

from tine._client.session import Session
from tine._history import reader
from tine._portable import annotations, document, steps
from tine._portable.run import Run, tidy_tags
from tine._recording import lines
from tine_protocol import canonical, objects
from tine_protocol.errors import KernelError, TineError
from tine_protocol.links import Payload

_CONTENT = ("input_blob", "output_blob")


def load_run(session: Session, target: str) -> Run:
    oid = reader.resolve(session, target)
    if objects.type_of(oid) != "run":
        raise KernelError(f"{target} is of type {objects.type_of(oid)}; name a run")
    fields = reader.fields(session, oid)
    loaded = _steps(session, fields.get("events", []))
    slots = {name: fields.get(f"{name}_blob") for name in ("system", "prompt")}
    slots |= {
        n: fields.get("manifests", {}).get(n) for n in ("run", "policy", "cache", "transcript")
    }
    bodies = _bodies(session, slots.values())
    part = {name: bodies.get(blob or "", b"") for name, blob in slots.items()}
    manifest, note = _object(part["run"]), _typed(annotations.head(session, oid)[1], "value", dict)
    transcript = _object(part["transcript"])
    run = Run(
        _typed(fields, "source_run_id", str) or oid,
        status=fields.get("status", "running"),
        created_at=_created(fields) or time.time(),
        model_info=_typed(fields, "model", str)
        or _typed(_typed(manifest, "model", dict), "name", str),
        system_prompt=part["system"].decode(errors="backslashreplace"),
        user_prompt=part["prompt"].decode(errors="backslashreplace"),
        refs={"main": (fields.get("tips") or [""])[-1], **fields.get("legacy_refs", {})},
        transcript=_typed(transcript, "messages", list),
        manifest=manifest,
        policies=_object(part["policy"]),
        cache=_object(part["cache"]),
        metadata=_typed(note, "metadata", dict),
        tags=tidy_tags(_typed(note, "tags", list)),
    )
    run._steps = loaded
    return run


def _steps(session: Session, order: list[str]) -> dict[str, steps.Step]:
    loaded = {}
    for start in range(0, len(order), reader.PAGE_OBJECTS):
        page = _envelopes(session, order[start : start + reader.PAGE_OBJECTS])
        events = {oid: reader.parse(oid, raw) for oid, raw in page.items()}
        bodies = _bodies(session, (e.get(name) for e in events.values() for name in _CONTENT))
        for oid, event in events.items():
            inputs, outputs = (_object(bodies.get(event.get(n) or "", b"")) for n in _CONTENT)
            loaded[oid] = steps.from_event(oid, event, inputs, outputs)
    return loaded


def _envelopes(session: Session, oids: list[str]) -> dict[str, bytes]:
    found = {}
    for oid, raw in reader.fetch(session, oids):
        if not isinstance(raw, TineError):
            found[oid] = raw
        elif reader.is_cut(raw):
            raise KernelError(
                f"{oid} lies beyond the shallow fetch boundary, so the run is not whole here; "
                "run `tine fetch --unshallow`"
            )
        else:
            raise raw
    return found


def _bodies(session: Session, oids: Iterable[Any]) -> dict[str, bytes]:
    envelopes = _envelopes(session, list(dict.fromkeys(filter(None, oids))))
    return {oid: bytes(objects.split(raw)[2]) for oid, raw in envelopes.items()}


def _object(body: bytes) -> dict[str, Any]:
    """A blob's JSON object. Any other content is wrapped in one, as a recorder would have."""
    if body in (b"", b"{}"):
        return {}
    for parse in (lambda text: canonical.loads(text, canonical.BLOB_STRUCTURE_MAX), document.parse):
        with contextlib.suppress(KernelError):
            value = parse(body)
            return value if isinstance(value, dict) else {"value": value}
    try:
        return {"text": body.decode()}
    except UnicodeDecodeError:
        return {"encoding": "base64", "data": base64.b64encode(body).decode()}


def _typed(fields: Payload, name: str, kind: type) -> Any:
    """A free-form field, which counts as empty unless it has the expected type."""
    return fields[name] if isinstance(fields.get(name), kind) else kind()


def _created(fields: Payload) -> float:
    with document.about("the run's created_at"):
        return steps.meter("created_at", lines._timestamp(fields.get("created_at")), signed=True)
