"""Progress of long work, shown only on a terminal."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from tine import Repo, TineError
from tine_protocol import messages

Report = Callable[[int, int], None]
_POLL_SECONDS = 0.2


@contextlib.contextmanager
def bar(label: str) -> Iterator[Report]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(label, total=None)
        yield lambda done, total: display.update(task, completed=done, total=total)


@contextlib.contextmanager
def of_fsck(repo: Repo) -> Iterator[None]:
    finished = threading.Event()

    def poll(report: Report) -> None:
        with contextlib.suppress(TineError):
            while sys.stderr.isatty() and not finished.wait(_POLL_SECONDS):
                if progress := repo._session.call(messages.ReadProgress(), list[int] | None):
                    report(*progress)

    with bar("Checking objects") as report:
        threading.Thread(target=poll, args=[report], daemon=True).start()
        try:
            yield
        finally:
            finished.set()
