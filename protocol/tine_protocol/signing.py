"""Signatures of portable files and attestations, and C2, the encoding that they sign.

message = prefix + C2(view); every view holds the header, so no label can be changed afterwards.

Verification never raises and never passes by default. The wording of a verdict's `reason` is part
of the format, because a migrated run hashes it.
"""

import dataclasses
import hashlib
import hmac
import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tine_protocol import canonical
from tine_protocol.errors import SignatureError

HMAC = "hmac-sha256"
ED25519 = "ed25519"
HMAC_KEY_BYTES_MIN = 16

_ATTESTATION = "tine-attest/1"
_DOCUMENT = "tine-sig/2"
_OLD_DOCUMENT = "tine-sig/1"
_OLD_METADATA = (
    *("context", "fork", "fork_point", "forked_from", "migration", "model_info"),
    *("next_harness", "replay", "system_prompt", "user_prompt", "warnings"),
)
_HEADER = ("alg", "key_id", "scheme", "signed_at", "signer")
_VALUE_DIGITS = {HMAC: 64, ED25519: 128}
_PRIME = 2**255 - 19
_ORDER_8 = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
# The y coordinates of the curve's eight points of small order. Anyone can sign under those.
_SMALL_ORDER = (0, 1, _PRIME - 1, _ORDER_8, _PRIME - _ORDER_8)

Block = dict[str, str]
_Message = Callable[[Mapping[str, Any], Mapping[str, Any]], bytes]


@dataclasses.dataclass(frozen=True)
class Verdict:
    """`state` is verified, verified-tofu, unsigned, no-key, mismatch or error."""

    ok: bool
    state: str
    algorithm: str | None
    key_id: str | None
    signer: str | None
    signed_at: str | None
    reason: str


def c2(value: object) -> bytes:
    """Compact, key-sorted, ASCII JSON as Python spells it, so `1` and `1.0` differ."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def c2_digest(value: object) -> str:
    return hashlib.sha256(c2(value)).hexdigest()


def sign_attestation(
    payload: Mapping[str, Any],
    key: Any,
    *,
    algorithm: str = HMAC,
    key_id: str | None = None,
    signed_at: str | None = None,
) -> Block:
    """The block for an attestation's `signature`. The payload must be redacted already."""
    signer = payload.get("signer")
    if not (signer and isinstance(signer, str)):
        raise SignatureError("attestation signer must be a non-empty string")
    header = dict(zip(_HEADER, (algorithm, key_id, _ATTESTATION, signed_at, signer), strict=True))
    return _sign(payload, _attestation_message, header, key)


def verify_attestation(
    payload: Mapping[str, Any],
    *,
    hmac_key: bytes | None = None,
    public_key: Any = None,
    trust_embedded: bool = False,
) -> Verdict:
    block = payload.get("signature")
    keys = _Keys(hmac_key, public_key, trust_embedded)
    return _verify(payload, _attestation_message, block, "attestation", (_ATTESTATION,), keys)


def sign_document(
    document: Mapping[str, Any],
    key: Any,
    *,
    algorithm: str = HMAC,
    key_id: str | None = None,
    signer: str | None = None,
    signed_at: str | None = None,
) -> Block:
    """The block for a portable document's `metadata.integrity.signature`."""
    header = dict(zip(_HEADER, (algorithm, key_id, _DOCUMENT, signed_at, signer), strict=True))
    return _sign(document, _document_message, header, key)


def verify_document(
    document: Mapping[str, Any],
    *,
    hmac_key: bytes | None = None,
    public_key: Any = None,
    trust_embedded: bool = False,
) -> Verdict:
    block, schemes = document_block(document), (_DOCUMENT, _OLD_DOCUMENT)
    keys = _Keys(hmac_key, public_key, trust_embedded)
    return _verify(document, _document_message, block, "artifact", schemes, keys)


def document_block(document: Any) -> Any:
    for name in ("metadata", "integrity", "signature"):
        document = document.get(name) if isinstance(document, Mapping) else None
    return document


def fingerprint(block: Any) -> str | None:
    """`sha256:HEX` of the Ed25519 key that a block embeds, if it embeds one."""
    key = block.get("public_key") if isinstance(block, Mapping) else None
    if not _is_hex(key, 64):
        return None
    return f"sha256:{hashlib.sha256(bytes.fromhex(str(key))).hexdigest()}"


def pinned(verdict: Verdict, block: Any, pins: Collection[str] | None) -> Verdict:
    """With pins, a pass stands only if the block's key has one of those fingerprints."""
    if not (pins and verdict.ok):
        return verdict
    if (found := fingerprint(block)) in pins:
        return dataclasses.replace(verdict, state="verified", reason="ok (pinned key)")
    reason = f"{found} is not a pinned key"
    return dataclasses.replace(verdict, ok=False, state="mismatch", reason=reason)


def hmac_secret(key: Any) -> bytes:
    if not (key and isinstance(key, bytes | bytearray)):
        raise SignatureError("HMAC key must be non-empty bytes")
    if len(key) < HMAC_KEY_BYTES_MIN:
        raise SignatureError(
            f"HMAC key too short ({len(key)} bytes); use at least {HMAC_KEY_BYTES_MIN}"
        )
    return bytes(key)


def private_seed(key: Any) -> bytes:
    """From 32 bytes, 64 hex digits or a `cryptography` private key."""
    seed = _key_bytes(key, "private_bytes_raw")
    if seed is None:
        raise SignatureError("ed25519 private key must be a 32-byte seed or 64-char hex")
    return seed


def public_bytes(key: Any) -> bytes:
    """From 32 bytes, 64 hex digits or a `cryptography` public key."""
    raw = _key_bytes(key, "public_bytes_raw")
    if raw is None:
        raise SignatureError("malformed ed25519 public key")
    y = int.from_bytes(raw, "little") % 2**255
    if y >= _PRIME or y in _SMALL_ORDER:
        raise SignatureError("ed25519 public key has small order or a non-canonical encoding")
    return raw


def public_half(key: Any) -> bytes:
    raw: bytes = (
        _ed25519().Ed25519PrivateKey.from_private_bytes(key).public_key().public_bytes_raw()
    )
    return raw


def _ed25519() -> Any:
    from cryptography.hazmat.primitives.asymmetric import ed25519

    return ed25519


def _key_bytes(key: Any, method: str) -> bytes | None:
    if hasattr(key, method):
        key = getattr(key, method)()
    elif isinstance(key, str):
        key = key.encode(errors="replace")
    if not isinstance(key, bytes | bytearray):
        return None
    if digits := re.fullmatch(rb"\s*([0-9a-fA-F]{64})\s*", key):
        return bytes.fromhex(digits[1].decode())
    return bytes(key) if len(key) == 32 else None


def _is_hex(value: object, digits: int) -> bool:
    return isinstance(value, str) and re.fullmatch(f"[0-9a-f]{{{digits}}}", value) is not None


def without(fields: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def _attestation_message(payload: Mapping[str, Any], header: Mapping[str, Any]) -> bytes:
    # As it will be read back from the store, where 1.0 is 1.
    body = canonical.loads(canonical.dumps(without(payload, "signature")))
    return b"opentine.attestation.v1:" + c2({"body": body, "header": header})


def _document_message(document: Mapping[str, Any], header: Mapping[str, Any]) -> bytes:
    metadata = without(document.get("metadata") or {}, "integrity")
    if header["scheme"] == _OLD_DOCUMENT:
        metadata = {name: metadata[name] for name in _OLD_METADATA if name in metadata}
    view = {"body": without(document, "metadata"), "header": header, "metadata": metadata}
    return b"opentine.signature.v1:" + c2(view)


def _sign(subject: Mapping[str, Any], message: _Message, header: dict[str, Any], key: Any) -> Block:
    block = {name: value for name, value in header.items() if value is not None}
    if header["alg"] not in (HMAC, ED25519):
        raise SignatureError(
            f"unsupported signature algorithm {header['alg']!r:.40}; use {HMAC} or {ED25519}"
        )
    if not all(isinstance(value, str) for value in block.values()):
        raise SignatureError("a signature's key_id, signer and signed_at must be strings")
    if header["alg"] == HMAC:
        value = hmac.digest(hmac_secret(key), message(subject, header), "sha256")
    else:
        seed = private_seed(key)
        value = _ed25519().Ed25519PrivateKey.from_private_bytes(seed).sign(message(subject, header))
        block["public_key"] = public_half(seed).hex()
    return {**block, "value": value.hex()}


@dataclasses.dataclass(frozen=True)
class _Keys:
    secret: Any
    public: Any
    trust_embedded: bool


def _verify(
    subject: Mapping[str, Any],
    message: _Message,
    block: Any,
    noun: str,
    schemes: tuple[str, ...],
    keys: _Keys,
) -> Verdict:
    if block is None:
        return Verdict(False, "unsigned", None, None, None, None, "no signature present")
    if not isinstance(block, dict):
        return Verdict(False, "error", None, None, None, None, f"{noun} signature is not an object")
    text = {name: value for name, value in block.items() if isinstance(value, str)}
    header = {name: text.get(name) for name in _HEADER}
    try:
        if header["scheme"] not in schemes:
            raise SignatureError("unsupported signature scheme")
        if (keys.secret is not None) + (keys.public is not None) + bool(keys.trust_embedded) > 1:
            raise SignatureError("pass exactly one verification key")
        _check_shape(block)
        check = _check_hmac if header["alg"] == HMAC else _check_ed25519
        state, reason = check(block, lambda: message(subject, header), keys)
    except SignatureError as fault:
        state, reason = "error", str(fault)
    except (ValueError, TypeError, RecursionError):
        state, reason = "error", f"{noun} cannot be encoded as JSON"
    labels = (header["alg"], header["key_id"], header["signer"], header["signed_at"])
    return Verdict(state in ("verified", "verified-tofu"), state, *labels, reason)


def _check_shape(block: dict[str, Any]) -> None:
    algorithm = block.get("alg")
    labels = without(block, "value", *(["public_key"] if algorithm == ED25519 else []))
    known = all(name in _HEADER and isinstance(value, str) for name, value in labels.items())
    if algorithm is None or None in block.values() or not known:
        raise SignatureError("malformed signature header")
    if algorithm not in _VALUE_DIGITS:
        raise SignatureError("unsupported signature algorithm")
    if not _is_hex(block.get("value"), _VALUE_DIGITS[algorithm]):
        raise SignatureError("malformed signature value")
    if algorithm == ED25519 and not fingerprint(block):
        raise SignatureError("malformed ed25519 public key")


def _check_hmac(block: Block, message: Callable[[], bytes], keys: _Keys) -> tuple[str, str]:
    if keys.secret is None:
        return "no-key", "HMAC signature present but no key supplied"
    expected = hmac.digest(hmac_secret(keys.secret), message(), "sha256")
    if not hmac.compare_digest(expected.hex(), block["value"]):
        return "mismatch", "signature mismatch"
    return "verified", "ok"


def _check_ed25519(block: Block, message: Callable[[], bytes], keys: _Keys) -> tuple[str, str]:
    if keys.public is None and not keys.trust_embedded:
        return "no-key", "ed25519 signature present but no trusted public key"
    key = public_bytes(block["public_key"] if keys.trust_embedded else keys.public)
    if key.hex() != block["public_key"]:
        return "mismatch", "embedded public key is not the trusted key"
    from cryptography.exceptions import InvalidSignature

    verifier = _ed25519().Ed25519PublicKey.from_public_bytes(key)
    try:
        verifier.verify(bytes.fromhex(block["value"]), message())
    except InvalidSignature:
        return "mismatch", "signature mismatch"
    return "verified-tofu" if keys.trust_embedded else "verified", "ok"
