"""Verbs that say whether a repository is well."""

import dataclasses

import msgspec

from tine import Repo
from tine.cli.output import count, print_json, report, say, warn
from tine.cli.verbs import JSON, REPO, Options, flag, verb
from tine_protocol import messages


@verb(flag("--shallow", "skip the checks of linked objects"), REPO)
def fsck_verb(options: Options) -> int:
    with Repo.open(options.repo) as repo:
        result = repo.fsck(deep=not options.shallow)
    print_json(dataclasses.asdict(result))
    if options.shallow:
        warn(options, "--shallow skips links and pack checksums, so this is no full verification")
    return 0 if result.ok else 1


@verb(REPO, JSON)
def status_verb(options: Options) -> int:
    with Repo.open(options.repo) as repo:
        status = repo._session.call(messages.ReadStatus(), messages.Status)
    if options.json:
        report(options, repo, healthy=not status.problems, **msgspec.to_builtins(status))
        return bool(status.problems)
    access = ", read-only" if status.read_only else ""
    say(f"repository  {repo.path} (version {status.version}{access})")
    say(f"daemon      pid {status.pid} at {status.socket}, {count(status.clients, 'client')}")
    waiting = f"{count(status.pending_objects, 'object')} and {count(status.pending_refs, 'ref')}"
    say(f"journal     {waiting} not yet checkpointed")
    say(f"packs       {status.packs}")
    for run in status.runs:
        state = "abandoned; resume it to go on" if run.abandoned else count(run.writers, "writer")
        say(f"run         {run.ref}: {state}")
    for problem in status.problems:
        say(f"problem     {problem}")
    say("needs attention" if status.problems else "healthy")
    return bool(status.problems)
