"""What attestations and annotations say about a run."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tine_protocol import signing, totals
from tine_protocol.links import Payload

RUN_METADATA = "run-metadata-v1"
_UNSIGNED_SCORE_MAX = 1e6


class Score(NamedTuple):
    """Ordered so that the greatest is a run's score: signed beats unsigned."""

    signed: bool
    mean: float


def claim_of(attestation: Payload, kind: str) -> Payload | None:
    claim = attestation.get("claim")
    return claim if isinstance(claim, dict) and claim.get("kind") == kind else None


def score_of(attestation: Payload) -> Score | None:
    """Signed means only that the block is well formed. No key is checked."""
    scores = (claim_of(attestation, "evaluation") or {}).get("scores")
    numbers = map(totals.number, scores.values() if isinstance(scores, dict) else ())
    if not (values := [value for value in numbers if value is not None]):
        return None
    signed = signing.verify_attestation(attestation).state == "no-key"
    if not signed and max(map(abs, values)) > _UNSIGNED_SCORE_MAX:
        return None
    mean = sum(values) / len(values)
    if abs(mean) == float("inf"):
        mean = sum(value / len(values) for value in values)
    return Score(signed, mean)


def best(scores: Iterable[Score | None]) -> Score | None:
    return max(filter(None, scores), default=None)


def chain_end(annotations: Mapping[str, Payload]) -> str | None:
    """A run's head annotation when no ref names one: the only end of a chain."""
    superseded = {note.get("previous_id") for note in annotations.values()}
    ends = [oid for oid in annotations if oid not in superseded]
    ends = [oid for oid in ends if annotations[oid].get("compatibility") == RUN_METADATA] or ends
    return ends[0] if len(ends) == 1 else None


def labels_of(annotation: Payload) -> tuple[list[str], dict[str, Any]]:
    """The tags and the metadata. An annotation of another shape has neither."""
    value = annotation.get("value")
    value = value if isinstance(value, dict) else {}
    tags, metadata = value.get("tags"), value.get("metadata")
    return (
        [tag for tag in tags if isinstance(tag, str)] if isinstance(tags, list) else [],
        metadata if isinstance(metadata, dict) else {},
    )


def normal_tags(tags: Iterable[str]) -> list[str]:
    return sorted({tag.strip().lower() for tag in tags} - {""})


def annotation(run_id: str, previous: str | None, tags: list[str], metadata: Payload) -> Payload:
    return {
        "compatibility": RUN_METADATA,
        "previous_id": previous,
        "target_id": run_id,
        "value": {"metadata": metadata, "tags": tags},
    }
