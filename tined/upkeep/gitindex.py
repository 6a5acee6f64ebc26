"""Which of a repository's files the enclosing git checkout tracks."""

import os
import subprocess
from pathlib import Path

from tine_protocol.errors import StorageError
from tined.store.disk import Disk

_SECONDS_MAX = 60


def tracked(disk: Disk) -> set[str]:
    store = Path(disk.path)
    if not any(os.path.lexists(folder / ".git") for folder in (store, *store.parents)):
        return set()
    # A checkout's own settings must not make git run a program, and the daemon's inherited
    # GIT_* variables describe some other checkout.
    command = ["git", "-c", "core.fsmonitor=false", "-c", "safe.directory=*", "ls-files", "-z"]
    environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_OPTIONAL_LOCKS": "0"}
    try:
        listed = subprocess.run(
            [*command, "--", "packs", "objects"],
            cwd=store,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_SECONDS_MAX,
        )
    except (OSError, subprocess.SubprocessError) as cause:
        raise StorageError(
            f"cannot ask git which files it tracks ({cause}); use `tine gc`"
        ) from None
    return set(os.fsdecode(listed.stdout).split("\0"))
