import json

import numpy as np


class Wire:
    """What the page's WebSockets carry."""

    def __init__(self, page):
        self.urls, self.sent, self.received = [], [], []
        page.on("websocket", self._watch)

    def _watch(self, socket):
        self.urls.append(socket.url)
        socket.on("framesent", lambda frame: self.sent.append(frame))
        socket.on("framereceived", lambda frame: self.received.append(frame))

    def input(self):
        return np.frombuffer(b"".join(frame for frame in self.sent if isinstance(frame, bytes)), "<f4")

    def messages(self, type):
        texts = [json.loads(frame) for frame in self.received if isinstance(frame, str)]
        return [message for message in texts if message["type"] == type]
