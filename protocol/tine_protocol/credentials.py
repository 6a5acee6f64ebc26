"""Who is at the other end of a Unix socket, as `SO_PEERCRED` reports it."""

import struct
from typing import NamedTuple

_UCRED = struct.Struct("iII")
SIZE = _UCRED.size


class Credentials(NamedTuple):
    pid: int
    uid: int
    gid: int


def parse(option: bytes) -> Credentials:
    return Credentials(*_UCRED.unpack(option))
