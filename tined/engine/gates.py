"""What a run needs before a promotion may name it."""

from collections.abc import Iterable

from tine_protocol import claims, signing
from tine_protocol.errors import PromotionRefused
from tine_protocol.links import Payload
from tined.engine.attachments import Attachments
from tined.engine.contents import Contents
from tined.store import settings

PROMOTIONS = "promotions/"


def _signed_by(attestation: Payload, keys: Iterable[str]) -> bool:
    return any(signing.verify_attestation(attestation, public_key=key).ok for key in keys)


def check(contents: Contents, attachments: Attachments, name: str, run_id: str) -> None:
    if not name.startswith(PROMOTIONS):
        return
    gate = settings.read(contents.store.disk).promotion
    if gate.min_score is None and not gate.approval_keys:
        return
    attachments.refresh()
    found = [contents.fields(oid) for oid in attachments.of(run_id, "attestation")]
    if gate.min_score is not None:
        keys = gate.evaluator_keys
        score = claims.best(claims.score_of(a) for a in found if not keys or _signed_by(a, keys))
        if score is None or score.mean < gate.min_score:
            signed = " signed by a key in promotion.evaluator_keys" if keys else ""
            has = f"has {score.mean:g}" if score else "has none"
            raise PromotionRefused(
                f"{name} needs a score of at least {gate.min_score:g}{signed}, and the run {has}; "
                "see `tine evaluate`"
            )
    approvals = (a for a in found if claims.claim_of(a, "approval"))
    if gate.approval_keys and not any(_signed_by(a, gate.approval_keys) for a in approvals):
        raise PromotionRefused(
            f"{name} needs an approval signed by a key in promotion.approval_keys; "
            "see `tine approve`"
        )
