"""A server of model files on a loopback port, which can also misbehave."""

import hashlib
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        answer = self.server.files.get(self.path)
        with suppress(ConnectionError):
            if answer is None:
                self.send_error(404)
            elif callable(answer):
                answer(self)
            else:
                self.send(answer)

    do_HEAD = do_CONNECT = do_GET

    def send(self, data, share=1):
        """With the headers of the Hugging Face hub."""
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", f'"{sha256(data)}"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data[: int(share * len(data))])

    def log_message(self, *args):
        pass


def cut_off(data):
    return lambda handler: handler.send(data, 0.5)


def stalled(data):
    return lambda handler: (handler.send(data, 0.5), silent(handler))


def silent(handler):
    handler.server.closing.wait()


def moved_to(path):
    def answer(handler):
        handler.send_response(302)
        handler.send_header("Location", path)
        handler.end_headers()

    return answer


@contextmanager
def file_server(files):
    """`files` maps a path to its bytes, or to one of the answers above. The server has `url` and `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.requests, server.closing = files, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
