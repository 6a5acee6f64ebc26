"""One object as JSON, in the shape that `tine object` prints."""

import base64
import codecs
from typing import Any

import msgspec

from tine._client.session import Session
from tine._history import reader
from tine_protocol import objects
from tine_protocol.errors import NotFound

BLOB_BYTES_SHOWN = 512 << 10


def inspect(session: Session, oid: str, *, resolve_blobs: bool) -> dict[str, Any]:
    raw = reader.envelope(session, oid)
    object_type, schema, body = objects.split(raw)
    payload = _blob(body) if object_type == "blob" else reader.parse(oid, raw)
    shown = {"id": oid, "payload": payload, "schema": schema, "type": object_type}
    if resolve_blobs and object_type != "blob":
        resolved = shown["resolved_blobs"] = {}
        for name, link in payload.items():
            if not name.endswith("_blob") or name == "legacy_blob" or not objects.is_id(link):
                continue
            try:
                blob = _blob(objects.split(reader.envelope(session, link))[2])
            except NotFound as fault:
                if not reader.is_cut(fault):
                    raise
                continue
            resolved[name] = _content(blob)
            if blob["truncated"]:
                shown["resolved_blobs_truncated"] = True
    return shown


def _blob(body: memoryview) -> dict[str, Any]:
    truncated = len(body) > BLOB_BYTES_SHOWN
    start = bytes(body[:BLOB_BYTES_SHOWN])
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(start, final=not truncated)
        content = {"encoding": "utf-8", "text": text}
    except UnicodeDecodeError:
        content = {"encoding": "base64", "data": base64.b64encode(start).decode()}
    return {**content, "size_bytes": len(body), "truncated": truncated}


def _content(blob: dict[str, Any]) -> Any:
    if blob["truncated"] or "text" not in blob:
        return blob
    try:
        return msgspec.json.decode(blob["text"])
    except (ValueError, RecursionError):
        return blob["text"]
