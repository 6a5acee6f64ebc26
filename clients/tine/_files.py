"""Whole files. A reader sees the old bytes or the new ones, even across a power cut."""

import errno
import os
from pathlib import Path

from tine_protocol.errors import StorageError


def write_file(path: Path, data: bytes, *, replace: bool = True, mode: int | None = None) -> None:
    """Without `mode`, a replaced file keeps its permissions. A symbolic link is written through."""
    target = Path(os.path.realpath(path))
    if target.exists():
        if not target.is_file():
            raise StorageError(f"{path} is not a regular file; name a file to write")
        mode = target.stat().st_mode & 0o777 if mode is None else mode
    staged = target.with_name(f".tine-{os.urandom(8).hex()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(staged, flags, 0o666 if mode is None else 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        if replace or not _linked(staged, target):
            os.replace(staged, target)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as cause:
        raise StorageError(f"cannot write {path}: {cause.strerror}") from cause
    finally:
        if os.path.lexists(staged):
            staged.unlink()


def _linked(staged: Path, target: Path) -> bool:
    """Publish under a name that must be free. False where the filesystem has no hard links."""
    try:
        os.link(staged, target)
    except OSError as fault:
        if fault.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS) or target.exists():
            raise
        return False
    return True
