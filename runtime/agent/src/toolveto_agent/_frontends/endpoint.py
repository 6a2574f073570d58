"""What the two network frontends share: an address, a token, and how they start and stop."""

from collections.abc import Sequence
from pathlib import Path
from socket import socket

from starlette.types import ASGIApp

from toolveto_common import output
from toolveto_common.serving import listener
from toolveto_common.serving.address import Address
from toolveto_common.serving.token import find_token


class Endpoint:
    """An address to listen on, and the token that guards it."""

    def __init__(
        self, host: str, port: int, allowed: tuple[str, ...], token_file: Path | None
    ) -> None:
        self._address, self._port = Address(host, allowed), port
        self._token = find_token(token_file)
        self._socket: socket | None = None
        self.identify, self.names = self._token.identify, self._address.names

    def is_stopping(self) -> bool:
        """Whether a signal has come, on which the server first closes its socket."""
        return self._socket is not None and self._socket.fileno() < 0

    def serve(
        self, app: ASGIApp, *, scheme: str = "http", path: str = "", warnings: Sequence[str] = ()
    ) -> None:
        """Print the URL, and serve until a signal comes."""
        with (
            listener.listen(self._address.host, self._port) as self._socket,
            listener.ending_as_ctrl_c(),
        ):
            for warning in (*self._address.warnings(), *warnings):
                output.say(f"Warning: {warning}")
            output.say(self._token.advice)
            url = listener.url_of(self._address.public_name, self._socket)
            output.write(f"{scheme}{url.removeprefix('http')}{path}\n")
            listener.serve(app, self._socket, websockets=scheme == "ws")
