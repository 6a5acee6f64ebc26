"""A repository's settings, as stored in `settings.json` and sent to clients."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Section(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A misspelt key is an error, never a rule that silently does nothing."""


class Redaction(Section, frozen=True):
    names: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()


class Settings(Section, frozen=True):
    version: Literal[1] = 1
    redaction: Redaction = Redaction()
    retention_days: dict[
        Annotated[str, Meta(pattern="^[a-z]+/")], Annotated[float, Meta(gt=0)]
    ] = {}
    """By ref prefix: how long a ref may go unmoved before it is deleted."""
