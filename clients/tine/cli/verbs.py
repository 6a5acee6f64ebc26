"""How a verb declares its arguments."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

Options: TypeAlias = argparse.Namespace
Argument: TypeAlias = Callable[[Any], object]
Handler: TypeAlias = Callable[[Options], int | None]


class Verb(NamedTuple):
    arguments: tuple[Argument, ...]
    run: Handler


def verb(*arguments: Argument) -> Callable[[Handler], Verb]:
    return lambda handler: Verb(arguments, handler)


def argument(*names: str, **settings: Any) -> Argument:
    return lambda parser: parser.add_argument(*names, **settings)


def flag(name: str, help: str) -> Argument:
    return argument(name, action="store_true", help=help)


REPO = argument("--repo", default=".", metavar="PATH", help="the repository, or a folder inside it")
JSON = flag("--json", "print one JSON object")
