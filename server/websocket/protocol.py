"""uvicorn's WebSocket, with a limit on what a client without a token may send, and another code for a missed ping."""

from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from .transport import ACKNOWLEDGEMENT, Close

# Without this, anyone could make the server buffer a 4 MiB message for each socket.
MAX_UNAUTHENTICATED_BYTES = 64 * 1024


class GuardedSocketProtocol(WebSocketsSansIOProtocol):
    # None once the client's token has been accepted.
    _bytes_left: int | None = MAX_UNAUTHENTICATED_BYTES

    def data_received(self, data: bytes) -> None:
        if self._bytes_left is not None and self.handshake_initiated:
            self._bytes_left -= len(data)
            if self._bytes_left < 0:
                self._fail(Close.MESSAGE_TOO_BIG, "Wait for connection_ack before sending more.")
                return
        super().data_received(data)

    def send(self, message: Any) -> Any:
        if self._bytes_left is not None and message.get("text") == ACKNOWLEDGEMENT:
            self._bytes_left = None
        return super().send(message)

    def keepalive_timeout(self) -> None:
        """uvicorn would close with 1011, after which graphql-ws never reconnects."""
        if not (self.close_sent or self.transport.is_closing()):
            self._fail(Close.TRY_AGAIN_LATER, "A ping went unanswered. Reconnect.")

    def _fail(self, code: Close, reason: str) -> None:
        self.conn.fail(code, reason)
        self.transport.write(b"".join(self.conn.data_to_send()))
        self.close_sent = True
        self.transport.close()
