"""Uploads written to a bare socket, so that a test decides what is sent and read, and when."""

import io
import socket
from contextlib import contextmanager

import numpy as np
import soundfile


def silent_flac(seconds):
    soundfile.write(file := io.BytesIO(), np.zeros(8000 * seconds, np.int16), 8000, format="flac")
    return file.getvalue()


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


@contextmanager
def raw_upload(server, body, length=None, query=""):
    with connect(server) as connection:
        head = f"POST /v1/process?{query} HTTP/1.1\r\nHost: x\r\nContent-Length: {length or len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        yield connection
