"""uvicorn's WebSocket protocol, mended where ASGI gives the application no say."""

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

_LINGER_S = 2


class WebSocketProtocol(WebSocketsSansIOProtocol):
    def data_received(self, data: bytes) -> None:
        if self.conn.parser_exc is None:  # after a bad frame, the rest is only read to be thrown away
            super().data_received(data)

    def send_receive_event_to_app(self) -> None:
        if self.curr_msg_data_type == "text":
            # Left to uvicorn, bad UTF-8 logs a traceback. This way it is one more message that is not JSON.
            self.frames = [b"".join(self.frames).decode(errors="replace").encode()]
        # Pausing and resuming cost two system calls a message. An application that keeps up needs neither.
        keeping_up = not self.read_paused and self.queue.empty()
        self.read_paused |= keeping_up
        super().send_receive_event_to_app()
        self.read_paused ^= keeping_up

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
        await super().run_asgi()
        # A close waits for the write buffer to empty, which a client that never reads would make for ever.
        if self.transport.get_write_buffer_size():
            self.loop.call_later(self.close_timeout, self.transport.abort)
