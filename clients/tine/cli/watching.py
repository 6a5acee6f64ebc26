"""`tine watch`."""

import dataclasses
import json
import sys
import time

from tine import Change, Repo
from tine._history import steps
from tine._history.feed import WAIT_SECONDS
from tine.cli import names, text
from tine.cli.output import one_line, say, short
from tine.cli.verbs import REPO, Options, argument, flag, verb
from tine_protocol import messages, refnames
from tine_protocol.errors import NotFound


@verb(
    argument("run", nargs="?", help="show only this ref"),
    argument("--since", metavar="CURSOR", help="go on after this change; `start` shows them all"),
    flag("--no-follow", "stop at the end of the feed"),
    REPO,
    flag("--json", "print one JSON object a line"),
)
def watch_verb(options: Options) -> None:
    with Repo.open(options.repo) as repo:
        changes = repo.watch(options.since)
        refs = _refs(repo, options.run) if options.run else None
        while True:
            if (change := changes.poll(0 if options.no_follow else WAIT_SECONDS)) is None:
                if options.no_follow:
                    return
                continue
            if refs and change.ref not in refs:
                continue
            if refs and change.ref == refnames.MAIN:
                refs = _refs(repo, refnames.MAIN)
            if options.json:
                print(json.dumps(dataclasses.asdict(change), sort_keys=True))
            else:
                when = time.strftime("%H:%M:%S", time.localtime(change.time_ns / 1e9))
                say(f"{when} {change.cursor} {one_line(_describe(repo, change))[:200]}")
            sys.stdout.flush()


def _refs(repo: Repo, name: str) -> set[str]:
    """A run that has not begun yet can be watched too. `heads/main` may be following another."""
    ref = names.holder(repo, name)
    if ref is None and names.is_short_id(name):
        run_id = names.resolve(repo, name, "run")
        if found := {known for known, oid in repo.list_refs().items() if oid == run_id}:
            return found
        raise NotFound(f"no ref holds {name}, so it cannot change; watch a ref")
    ref = ref or names.ref(name)
    rows = repo._session.call(messages.ReadReflog(ref), list[messages.ReflogRow])
    return {ref, *(row.follows for row in rows[-1:] if row.follows)}


def _describe(repo: Repo, change: Change) -> str:
    ref = (change.ref or "").removeprefix("heads/")
    if change.kind == "ref":
        return f"{ref} {change.detail} {short(change.oid) if change.oid else 'deleted'}"
    if change.kind == "event" and change.oid and repo.has(change.oid):
        for step in steps.read(repo._session, [change.oid]):
            failure = f"[{step.failure}] " if step.failure else ""
            what = f"{step.tool or step.kind} {failure}{text.said(step)[0][:60]}"
            return f"{ref} {change.oid[-64:][:8]} {what}"
    return f"{change.kind} {ref} {change.detail or short(change.oid)}"
