"""Credential redaction, as pure functions of bytes, text and JSON values."""

from tine_protocol.redaction.redactor import Redactor

__all__ = ["Redactor"]
