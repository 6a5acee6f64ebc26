"""Verbs that create a repository or bring its files up to date."""

from typing import Literal

from tine import Repo
from tine.cli.output import say
from tine.cli.verbs import REPO, Options, argument, flag, verb


@verb(
    argument("path", nargs="?", default="."),
    flag("--bare", "put the layout in PATH itself, not in PATH/.tine"),
    flag("--no-compress", "write version 1, which every opentine release reads"),
)
def init_verb(options: Options) -> None:
    compression: Literal["zstd"] | None = None if options.no_compress else "zstd"
    with Repo.init(options.path, bare=options.bare, compression=compression) as repo:
        done = "Initialized" if repo._session.created else "Kept the existing"
        say(f"{done} repository in {repo.path}")


@verb(REPO)
def sync_verb(options: Options) -> None:
    with Repo.open(options.repo) as repo:
        repo.sync()
