"""A relay on loopback in front of a throwaway PostgreSQL, which counts round trips."""

import contextlib
import select
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit


class Relay(socketserver.ThreadingTCPServer):
    """A round trip is counted each time that the server answers what a client has sent."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, cluster, delay):
        super().__init__(("127.0.0.1", 0), _Link)
        self.server_socket = str(cluster.folder / ".s.PGSQL.5432")
        #: The seconds by which each round trip is lengthened.
        self.delay = delay
        self.round_trips = 0
        #: The next answer to a message that holds these bytes is lost, with its connection.
        self.cut_after = None

    def url_for(self, direct):
        parts = urlsplit(direct)
        return f"postgresql://{parts.username}@127.0.0.1:{self.server_address[1]}{parts.path}"


class _Link(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client, asked = self.server, self.request, b""
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with socket.socket(socket.AF_UNIX) as server, contextlib.suppress(ConnectionError):
            server.connect(relay.server_socket)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                if source is client:
                    asked += data
                    server.sendall(data)
                    continue
                if relay.cut_after and relay.cut_after in asked:
                    relay.cut_after = None
                    return
                if asked:
                    relay.round_trips += 1
                    asked = b""
                    time.sleep(relay.delay)
                client.sendall(data)


@contextlib.contextmanager
def relay_to(cluster, delay=0.0):
    with Relay(cluster, delay) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
