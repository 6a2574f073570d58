"""A web server on the loopback that says what it was sent."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class _Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        if "Transfer-Encoding" in self.headers:
            self.rfile.readline()
        seen = {"method": self.command, "path": self.path, "body": body.decode()}
        seen |= {"headers": dict(self.headers), "port": self.server.server_port}
        self.server.seen.append(seen)
        reply = b"" if self.command == "CONNECT" else json.dumps(seen).encode()
        self.send_response(200)
        if reply:
            self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    # After a CONNECT it goes on answering, as if it were the far end of the tunnel.
    do_GET = do_POST = do_CONNECT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def new_site():
    """A function that starts a server, which has its `server_port` and the requests `seen`."""
    with contextlib.ExitStack() as started:

        def start(address="127.0.0.1"):
            server = started.enter_context(ThreadingHTTPServer((address, 0), _Echo))
            server.seen = []
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            started.callback(server.shutdown)
            return server

        yield start
