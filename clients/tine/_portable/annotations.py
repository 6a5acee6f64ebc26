"""A stored run's metadata and tags: the head of its chain of annotations."""

from typing import Any

from tine._client.session import Session
from tine._history import reader
from tine_protocol import canonical, messages, refnames
from tine_protocol.errors import TineError
from tine_protocol.links import Payload

_COMPATIBILITY = "run-metadata-v1"


def head(session: Session, run_id: str) -> tuple[str | None, Payload]:
    """What the run's ref names, or else the end of its only stored chain."""
    if oid := session.call(messages.ReadRef(refnames.annotation_ref(run_id)), str | None):
        return oid, reader.fields(session, oid)
    chain = {}
    for oid, raw in reader.fetch(
        session, session.call(messages.ListObjects("annotation:"), list[str])
    ):
        if not isinstance(raw, TineError) and run_id.encode() in raw:
            chain[oid] = reader.parse(oid, raw)
    chain = {oid: note for oid, note in chain.items() if note.get("target_id") == run_id}
    ours = {oid: note for oid, note in chain.items() if note.get("compatibility") == _COMPATIBILITY}
    ends = list((ours or chain).keys() - {note.get("previous_id") or "" for note in chain.values()})
    return (ends[0], chain[ends[0]]) if len(ends) == 1 else (None, {})


def successor(session: Session, run_id: str, value: dict[str, Any]) -> Payload | None:
    """The annotation that gives a run this value: the head itself if it does so already."""
    known = session.call(messages.Has([run_id]), list[bool])[0]
    previous, note = head(session, run_id) if known else (None, {})
    if previous is None and not any(value.values()):
        return None
    if canonical.dumps(note.get("value")) == canonical.dumps(value):
        return note
    fields = {"compatibility": _COMPATIBILITY, "previous_id": previous, "target_id": run_id}
    return {**fields, "value": value}
