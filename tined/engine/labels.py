"""Changing a run's tags and metadata, and keeping them with a run that goes on."""

import contextlib
from collections.abc import Sequence

from tine_protocol import canonical, claims, messages, objects, refnames
from tine_protocol.errors import KernelError, TineError
from tine_protocol.links import Payload
from tined.engine.contents import Contents
from tined.engine.reftable import RefTable
from tined.journal.records import RefMoved


def _store(
    refs: RefTable, caller: str, note: Payload, needed: list[tuple[str, bytes]], actor: str
) -> str:
    oid, raw = objects.seal("annotation", canonical.dumps(note))
    name = refnames.annotation_ref(note["target_id"])
    refs.move(caller, RefMoved(name, refs.value(name), oid, "set", actor), [*needed, (oid, raw)])
    return oid


def edit(
    refs: RefTable,
    contents: Contents,
    caller: str,
    run_id: str,
    head: str | None,
    request: messages.Annotate,
) -> str | None:
    """Add a version after `head`, unless it would say the same. Returns the new head."""
    changes = canonical.loads(request.metadata)
    if not isinstance(changes, dict):
        raise KernelError("metadata must be an object")
    old = tags, metadata = claims.labels_of(contents.fields(head) if head else {})
    kept = set(claims.normal_tags(tags)).difference(claims.normal_tags(request.untag))
    tags = claims.normal_tags([*kept, *request.tags])
    metadata = {
        name: value
        for name, value in {**metadata, **changes}.items()
        if value is not None or name not in changes
    }
    if canonical.dumps([tags, metadata]) == canonical.dumps(old):
        return head
    needed = contents.require([run_id, *filter(None, [head])])
    name = refnames.annotation_ref(run_id)
    refs.claim(name)
    try:
        return _store(
            refs, caller, claims.annotation(run_id, head, tags, metadata), needed, "local"
        )
    finally:
        refs.release_if_settled(name)


def inherit(
    refs: RefTable, contents: Contents, caller: str, stored: Sequence[tuple[str, bytes]]
) -> None:
    """A live run's snapshot that was stored to be linked to keeps the labels that it showed."""
    for oid, _ in stored:
        if oid.startswith("run:") and (basis := contents.basis(oid)):
            carry(refs, contents, caller, basis, oid)


def carry(refs: RefTable, contents: Contents, caller: str, earlier: str, later: str) -> None:
    """An annotation belongs to one snapshot, so each later one gets a copy."""
    # Damage to an annotation is for fsck to name; it must not stop the run.
    with contextlib.suppress(TineError):
        head = refs.value(refnames.annotation_ref(earlier))
        if head and not refs.value(refnames.annotation_ref(later)):
            note = {**contents.fields(head), "previous_id": None, "target_id": later}
            _store(refs, caller, note, [], "carried forward")
