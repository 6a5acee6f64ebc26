"""A repository's settings, as stored in `settings.json` and sent to clients."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct


class Section(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A misspelt key is an error, never a rule that silently does nothing."""


class Redaction(Section, frozen=True):
    names: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()


PublicKey: TypeAlias = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


class Promotion(Section, frozen=True):
    min_score: Annotated[float, Meta(ge=-1e300, le=1e300)] | None = None
    evaluator_keys: tuple[PublicKey, ...] = ()
    """If any are given, only evaluations that one of them signed count towards the score."""
    approval_keys: tuple[PublicKey, ...] = ()


class Settings(Section, frozen=True):
    version: Literal[1] = 1
    redaction: Redaction = Redaction()
    promotion: Promotion = Promotion()
    retention_days: dict[
        Annotated[str, Meta(pattern="^[a-z]+/")], Annotated[float, Meta(gt=0)]
    ] = {}
    """By ref prefix: how long a ref may go unmoved before it is deleted."""
