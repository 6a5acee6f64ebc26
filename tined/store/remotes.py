"""`tined/remotes.json`: named remotes and mirrors. Private, so that no checkout brings any."""

from typing import Literal

import msgspec

from tine_protocol import jsontext
from tine_protocol.errors import KernelError
from tine_protocol.layout import PRIVATE
from tined.store.disk import Disk

PATH = f"{PRIVATE}/remotes.json"


class Mirror(msgspec.Struct):
    host: str
    refs: list[str]
    origin: str
    """Where the repository was, as a URI. A copy of it must not push as the same host."""
    failing_since: float | None = None


class Remotes(msgspec.Struct):
    version: Literal[1] = 1
    urls: dict[str, str] = {}
    mirrors: dict[str, Mirror] = {}


def read(disk: Disk) -> Remotes:
    text = disk.read_optional(PATH)
    try:
        found = Remotes() if text is None else msgspec.convert(jsontext.loads(text), Remotes)
        if not found.mirrors.keys() <= found.urls.keys():
            raise ValueError("a mirror has no remote")
    except ValueError as cause:
        raise KernelError(
            f"cannot use {disk.path}/{PATH}: {cause}; delete it and add the remotes again"
        ) from None
    return found


def write(disk: Disk, remotes: Remotes) -> None:
    disk.publish([(PATH, [msgspec.json.format(msgspec.json.encode(remotes)), b"\n"])])
