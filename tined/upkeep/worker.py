"""A worker process: `python -m tined.upkeep.worker NICENESS DAEMON_PID`.

Jobs come on standard input and answers leave on standard output, in the wire protocol's frames.
It ends with the daemon, even in the middle of a job.
"""

import contextlib
import gc
import os
import queue
import signal
import sys
import threading
import time
from typing import Any

import msgspec

from tine_protocol import framing
from tine_protocol.errors import StorageError, TineError
from tine_protocol.messages import Failure
from tined.store.disk import Disk
from tined.upkeep.jobs import IDLE_NICENESS, Job

_PROGRESS_SECONDS = 0.1


def _read(size: int) -> bytes:
    if len(data := sys.stdin.buffer.read(size)) < size:
        os._exit(0)
    return data


def _receive(inbox: "queue.SimpleQueue[bytes]") -> None:
    while True:
        inbox.put(_read(*framing.LENGTH.unpack(_read(framing.LENGTH.size))))


def _send(kind: str, value: Any) -> None:
    try:
        sys.stdout.buffer.write(framing.frame((kind, value)))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(0)


def _perform(daemon: int, request: bytes) -> Any:
    descriptor, job = msgspec.msgpack.decode(request, type=tuple[int, Job])
    reported = 0.0

    def progress(done: int, total: int) -> None:
        nonlocal reported
        if time.monotonic() - reported > _PROGRESS_SECONDS:
            reported = time.monotonic()
            _send("progress", (done, total))

    # Opened anew, not inherited: a copy of the daemon's descriptor would hold its lock.
    disk = Disk.at(f"/proc/{daemon}/fd/{descriptor}")
    try:
        return job.run(disk, progress)
    finally:
        disk.close()


def main() -> None:
    # The daemon names itself: once it has died, this process's parent is some other one.
    niceness, daemon = map(int, sys.argv[1:])
    os.nice(niceness)
    if niceness >= IDLE_NICENESS:
        # A process that is merely nice still keeps a processor to itself.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    # Jobs build millions of acyclic objects, which the collector would only walk again and again.
    gc.disable()
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=[inbox], daemon=True).start()
    while True:
        try:
            _send("result", _perform(daemon, inbox.get()))
        except TineError as fault:
            _send("failure", Failure.of(fault))
        except OSError as fault:
            _send("failure", Failure.of(StorageError(f"the disk refused: {fault}")))
        gc.collect()


if __name__ == "__main__":
    main()
