"""A static server on loopback for one bundle, and the key that signs its releases."""

import contextlib
import hashlib
import http.server
import threading

from toolveto_bundles import Bundle, new_private_key, public_key_of


class BundleServer:
    """It serves `content` at any path. `answer`, if it is set, takes each request instead."""

    def __init__(self, *, tls=None):
        self.key = new_private_key()
        self.public_key = public_key_of(self.key)
        self.content = b""
        self.etag = lambda content: f'"{hashlib.sha256(content).hexdigest()}"'
        self.answer = None
        #: Each request's headers, and the status of each of the server's own answers.
        self.requests, self.statuses = [], []
        self._serial = self._port = 0
        self._tls = tls
        self._server = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_error):
        self.stop()

    @property
    def url(self):
        return f"http{'s' if self._tls else ''}://127.0.0.1:{self._port}/org.bundle"

    def start(self):
        """Listen, on the same port as before if there was one."""
        self._server = _Server(("127.0.0.1", self._port), _Handler)
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        self._server.owner, self._port = self, self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def publish(self, text, *, serial=None, name="org", key=None, others=()):
        """Sign and serve a policy, by default with the next serial. Returns the content."""
        self._serial = self._serial + 1 if serial is None else serial
        files = {"org.toml": text, **dict(others)}
        bundle = Bundle(name=name, serial=self._serial, entry="org.toml", files=files)
        self.content = bundle.sign(key or self.key)
        return self.content


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        owner = self.server.owner
        owner.requests.append(self.headers)
        with contextlib.suppress(ConnectionError):
            if owner.answer:
                owner.answer(self)
                return
            content = owner.content
            etag = owner.etag(content)
            is_same = etag and self.headers["If-None-Match"] == etag
            owner.statuses.append(304 if is_same else 200)
            self.send_response(304 if is_same else 200)
            if etag:
                self.send_header("ETag", etag)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(b"" if is_same else content)

    def log_message(self, *_details):
        pass
