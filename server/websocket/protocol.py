"""uvicorn's WebSocket, with a limit on what a client without a token may send. Each could otherwise buffer 4 MiB."""

from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode

from .transport import ACKNOWLEDGEMENT

MAX_UNAUTHENTICATED_BYTES = 64 * 1024


class GuardedSocketProtocol(WebSocketsSansIOProtocol):
    # None once the client's token has been accepted.
    _bytes_left: int | None = MAX_UNAUTHENTICATED_BYTES

    def data_received(self, data: bytes) -> None:
        if self._bytes_left is not None and self.handshake_initiated:
            self._bytes_left -= len(data)
            if self._bytes_left < 0:
                self.conn.fail(CloseCode.MESSAGE_TOO_BIG, "Wait for connection_ack before sending more.")
                self.transport.write(b"".join(self.conn.data_to_send()))
                self.close_sent = True
                self.transport.close()
                return
        super().data_received(data)

    def send(self, message: Any) -> Any:
        if self._bytes_left is not None and message.get("text") == ACKNOWLEDGEMENT:
            self._bytes_left = None
        return super().send(message)
