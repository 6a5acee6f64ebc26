"""One blocking socket to a daemon, used by one caller at a time."""

import contextlib
import functools
import socket
from collections.abc import Collection
from typing import Any

import msgspec

from tine_protocol import credentials, framing
from tine_protocol.errors import Denied, ProtocolError, Unavailable
from tine_protocol.messages import Reply, Request

_RECEIVE_BYTES = 448
"""Holds the usual answer, and is small enough for Python's own allocator."""
_decode_reply = msgspec.msgpack.Decoder(Reply).decode


class Lost(Unavailable):
    """The connection broke after a request was sent."""

    code = "connection_lost"


@functools.cache
def _decoder(result: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(result)


class Connection:
    def __init__(self, address: str, trusted_uids: Collection[int]) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._calls = 0
        try:
            self._socket.settimeout(None)
            self._socket.connect(address)
            option = self._socket.getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.SIZE
            )
        except PermissionError:
            self.close()
            raise Denied(f"you may not use the socket {address}; ask to join its group") from None
        except (OSError, ValueError) as cause:
            self.close()
            raise Unavailable(f"no daemon answers at {address} ({cause})") from None
        if (uid := credentials.parse(option).uid) not in trusted_uids:
            self.close()
            message = f"{address} belongs to user {uid}, who does not own the repository"
            raise Denied(message, untrusted=True)

    def close(self) -> None:
        self._socket.close()

    def call(self, request: Request, result: Any) -> Any:
        """The result, decoded as that type. A refusal is raised and leaves the socket usable."""
        self._calls += 1
        frame = framing.frame((self._calls, request))
        framing.check_request_size(len(frame) - framing.LENGTH.size)
        try:
            # A daemon that turns us away says why before it hangs up.
            with contextlib.suppress(ConnectionError):
                self._socket.sendall(frame, socket.MSG_NOSIGNAL)
            body = self._receive()
        except (ConnectionError, EOFError):
            raise Lost("the daemon closed the connection") from None
        try:
            reply = _decode_reply(body)
            if reply.failure is None:
                return _decoder(result).decode(reply.result)
        except ValueError as cause:
            raise ProtocolError(f"the daemon's answer makes no sense: {cause}") from None
        raise reply.failure.error()

    def _receive(self) -> memoryview:
        start = framing.LENGTH.size
        data = b""
        while len(data) < start:
            if not (more := self._socket.recv(_RECEIVE_BYTES)):
                raise EOFError
            data += more
        end = start + framing.LENGTH.unpack_from(data)[0]
        if len(data) == end:
            return memoryview(data)[start:]
        whole = memoryview(bytearray(end))
        filled = len(data)
        whole[:filled] = data
        while filled < end:
            if not (count := self._socket.recv_into(whole[filled:])):
                raise EOFError
            filled += count
        return whole[start:]
