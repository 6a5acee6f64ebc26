"""Record and read agent runs through the tined daemon. The names here are the public SDK."""

from tine._history.feed import Change
from tine._history.reader import IncompleteWarning
from tine._history.walks import LogEntry
from tine._recorder import Recorder
from tine._repo import FsckResult, Repo
from tine._step import Step
from tine._trace import TraceEvent
from tine_protocol.errors import (
    CursorExpired,
    Damaged,
    Denied,
    KernelError,
    LimitExceeded,
    NoRepository,
    NotFound,
    OutcomeUnknown,
    PromotionRefused,
    ReadOnly,
    RefBusy,
    RefConflict,
    RunClosed,
    SignatureError,
    SpanConflict,
    StorageError,
    TineError,
    Unavailable,
)
from tine_protocol.objects import Envelope

__all__ = [
    "Change",
    "CursorExpired",
    "Damaged",
    "Denied",
    "Envelope",
    "FsckResult",
    "IncompleteWarning",
    "KernelError",
    "LimitExceeded",
    "LogEntry",
    "NoRepository",
    "NotFound",
    "OutcomeUnknown",
    "PromotionRefused",
    "ReadOnly",
    "Recorder",
    "RefBusy",
    "RefConflict",
    "Repo",
    "RunClosed",
    "SignatureError",
    "SpanConflict",
    "Step",
    "StorageError",
    "TineError",
    "TraceEvent",
    "Unavailable",
]
