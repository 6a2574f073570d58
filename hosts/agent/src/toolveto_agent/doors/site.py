"""What the two network doors share: an address, a token, and how they start and stop."""

import contextlib
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from socket import socket

from starlette.types import ASGIApp

from toolveto_cli import output
from toolveto_server.api.token import find_token
from toolveto_server.serving import listener
from toolveto_server.serving.address import Address


class Site:
    def __init__(
        self, host: str, port: int, allowed: tuple[str, ...], token_file: Path | None
    ) -> None:
        self._address, self._port = Address(host, allowed), port
        self._token = find_token(token_file)
        self._socket: socket | None = None
        self.identify, self.names = self._token.identify, self._address.names

    def is_stopping(self) -> bool:
        """The first thing that the server does on a signal is to close its socket."""
        return self._socket is not None and self._socket.fileno() < 0

    def serve(
        self, app: ASGIApp, *, scheme: str = "http", path: str = "", warnings: Sequence[str] = ()
    ) -> None:
        """Print the URL, and serve until a signal comes."""
        with listener.listen(self._address.host, self._port) as self._socket, _ending_as_ctrl_c():
            for warning in (*self._address.warnings(), *warnings):
                output.say(f"Warning: {warning}")
            output.say(self._token.advice)
            url = listener.url_of(self._address.public_name, self._socket)
            output.write(f"{scheme}{url.removeprefix('http')}{path}\n")
            listener.serve(app, self._socket, websockets=scheme == "ws")


@contextlib.contextmanager
def _ending_as_ctrl_c() -> Iterator[None]:
    """Left alone, these would end the process before its turns and guards had closed.

    The server stops in good order on SIGTERM and then raises it again. It knows no SIGHUP.
    """
    with contextlib.ExitStack() as handlers:
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        handlers.callback(signal.signal, signal.SIGTERM, before)
        hangup = getattr(signal, "SIGHUP", None)
        if hangup and signal.getsignal(hangup) is not signal.SIG_IGN:
            before = signal.signal(hangup, lambda *_: signal.raise_signal(signal.SIGTERM))
            handlers.callback(signal.signal, hangup, before)
        yield
