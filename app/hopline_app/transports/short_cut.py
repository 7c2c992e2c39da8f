"""uvicorn's WebSocket protocol, with a short cut for audio, and mended where ASGI gives the application no say."""

from collections.abc import Callable

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.protocol import State

SCOPE_KEY = "hopline.protocol"
_LINGER_S = 2


class WebSocketProtocol(WebSocketsSansIOProtocol):
    """Through ASGI, a message and its answer wake two tasks and cross a dozen calls, which costs as much as denoising.

    So the application finds this object in its scope, and while nothing is queued it takes and sends audio directly.
    """

    on_audio: Callable[[bytes], bool] | None = None
    """Offered each binary message first. If it returns False, the message goes the ordinary way."""

    def send_now(self, audio: bytes) -> bool:
        """Send a binary message if that takes no waiting."""
        if self.conn.state is not State.OPEN or not self.writable.is_set() or self.transport.is_closing():
            return False
        self.conn.send_binary(audio)
        self.transport.write(b"".join(self.conn.data_to_send()))
        return True

    def data_received(self, data: bytes) -> None:
        if self.conn.parser_exc is None:  # after a bad frame, the rest is only read to be thrown away
            super().data_received(data)

    def send_receive_event_to_app(self) -> None:
        if self.curr_msg_data_type == "text":
            # Left to uvicorn, bad UTF-8 logs a traceback. This way it is one more message that is not JSON.
            self.frames = [b"".join(self.frames).decode(errors="replace").encode()]
        elif self.on_audio and self.queue.empty() and self.on_audio(b"".join(self.frames)):
            self.frames = []
            return
        super().send_receive_event_to_app()

    def handle_parser_exception(self) -> None:
        """Send the close frame, but keep reading: closing on unread data resets the connection, and loses the frame."""
        assert self.conn.close_sent is not None
        self.queue.put_nowait({"type": "websocket.disconnect", "code": self.conn.close_sent.code})
        self.transport.write(b"".join(self.conn.data_to_send()))
        self.close_sent = self.disconnected = True
        self.read_paused = False
        self.transport.resume_reading()
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.close_timer = self.loop.call_later(_LINGER_S, self.transport.abort)

    async def run_asgi(self) -> None:
        self.scope[SCOPE_KEY] = self  # type: ignore[literal-required]
        await super().run_asgi()
        del self.scope[SCOPE_KEY]  # type: ignore[misc]
        # A close waits for the write buffer to empty, which a client that never reads would make for ever.
        if self.transport.get_write_buffer_size():
            self.loop.call_later(self.close_timeout, self.transport.abort)
