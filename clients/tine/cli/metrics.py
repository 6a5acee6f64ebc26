"""`tine metrics`: a repository's status and its daemon's load, in Prometheus's text format."""

from collections.abc import Iterator, Mapping

from tine import Repo
from tine.cli.output import safe
from tine.cli.verbs import REPO, Options, verb
from tine_protocol import monitoring

Figure = tuple[str, str, float]
"""A name, its help text and its value."""


def _of_repository(status: monitoring.Status) -> Iterator[Figure]:
    abandoned = sum(run.abandoned for run in status.runs)
    yield "healthy", "1 unless something needs attention", int(not status.problems)
    yield "problems", "Things that need attention", len(status.problems)
    yield "clients", "Client processes, this one included", status.clients
    yield "live_runs", "Runs that a recorder has open", sum(r.writers > 0 for r in status.runs)
    yield "abandoned_runs", "Unfinished runs whose recorders are gone", abandoned
    yield "changes_total", "Changes in the feed", status.cursor.sequence
    yield "journal_bytes", "Size of the journal's current segment", status.journal_bytes
    yield "pending_objects", "Objects waiting for a checkpoint", status.pending_objects
    yield "pending_bytes", "Size of the objects waiting for a checkpoint", status.pending_bytes
    yield "pending_refs", "Refs waiting for a checkpoint", status.pending_refs
    yield "checkpoint_lag_seconds", "Age of the oldest change not checkpointed", status.lag_seconds
    yield "packs", "Local packs", status.packs
    if last := status.last_fsck:
        yield "last_fsck_timestamp_seconds", "When the last fsck ended", last.time_ns / 1e9
        yield "last_fsck_errors", "Errors that the last fsck found", last.errors


def _of_daemon(load: monitoring.Load) -> Iterator[Figure]:
    yield "start_time_seconds", "When the daemon started", load.started_ns / 1e9
    yield "resident_memory_bytes", "Memory of the daemon, without its workers", load.resident_bytes
    yield "connections", "Open connections", load.connections
    yield "connections_limit", "The limit on connections", load.connections_max
    yield "repositories", "Open repositories", load.repositories
    yield "repositories_limit", "The limit on open repositories", load.repositories_max
    yield "buffered_bytes", "Unfinished requests and unread replies", load.buffered_bytes
    yield "buffered_limit_bytes", "The limit on buffered bytes", load.buffered_bytes_max


def _print(name: str, help: str, samples: Mapping[str, float]) -> None:
    print(f"# HELP tined_{name} {help}.")
    print(f"# TYPE tined_{name} {'counter' if name.endswith('_total') else 'gauge'}")
    for labels, value in samples.items():
        print(f"tined_{name}{labels} {value}")


def _label(name: str, value: object) -> str:
    escaped = safe(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{{{name}="{escaped}"}}'


@verb(REPO)
def metrics_verb(options: Options) -> None:
    with Repo.open(options.repo) as repo:
        status = repo._session.call(monitoring.ReadStatus(), monitoring.Status)
        load = repo._session.call(monitoring.ReadLoad(), monitoring.Load)
    for name, help, value in _of_repository(status):
        _print(name, help, {_label("repo", repo.path): value})
    for name, help, value in _of_daemon(load):
        _print(name, help, {"": value})
    reasons = {_label("reason", why): number for why, number in load.turned_away.items()}
    _print("turned_away_total", "Clients refused or cut off", reasons)
