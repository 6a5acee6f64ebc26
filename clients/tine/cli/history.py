"""Verbs that print stored history in opentine's shapes."""

from typing import Any

from tine import LogEntry, Repo
from tine._history import walks
from tine.cli import names
from tine.cli.output import one_line, print_json, report, say
from tine.cli.verbs import JSON, REPO, Options, argument, flag, verb
from tine_protocol.refnames import MAIN


def _entry(entry: LogEntry) -> dict[str, Any]:
    kind = entry.payload.get("kind") if isinstance(entry.payload, dict) else None
    return {"oid": entry.oid, "object_type": entry.object_type, "kind": kind or entry.object_type}


@verb(argument("target", nargs="?", default=MAIN), argument("--limit", type=int), REPO, JSON)
def repo_log_verb(options: Options) -> None:
    with Repo.open(options.repo) as repo:
        walk = walks.log(repo._session, names.resolve(repo, options.target), options.limit)
    entries = [_entry(entry) for entry in walk.entries]
    if options.json:
        report(options, repo, ref=options.target, count=len(entries), entries=entries)
        return
    for entry in entries:
        say(f"{entry['oid']} {one_line(entry['kind'])}")


@verb(argument("id"), flag("--resolve-blobs", "add the content of the blobs it links to"), REPO)
def object_verb(options: Options) -> None:
    with Repo.open(options.repo) as repo:
        oid = names.resolve(repo, options.id)
        print_json(repo.inspect(oid, resolve_blobs=options.resolve_blobs))
