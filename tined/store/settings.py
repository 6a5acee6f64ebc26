"""`settings.json`: what a repository asks of those who write to it. It travels with the layout."""

import json

import msgspec

from tine_protocol import jsontext
from tine_protocol.errors import KernelError
from tine_protocol.settings import Settings
from tined.store.disk import Disk

PATH = "settings.json"
_BYTES_MAX = 1 << 20


def read(disk: Disk) -> Settings:
    """A file that cannot be understood is an error: ignoring it could leak a secret."""
    text = disk.read_optional(PATH, _BYTES_MAX)
    if text is None:
        return Settings()
    try:
        return msgspec.convert(jsontext.loads(text), Settings)
    except ValueError as cause:
        raise KernelError(f"cannot use {disk.path}/{PATH}: {cause}; correct the file") from None


def write(disk: Disk, settings: Settings) -> None:
    fields = {"version": settings.version, **msgspec.to_builtins(settings)}
    disk.publish([(PATH, [json.dumps(fields, indent=2).encode(), b"\n"])])
