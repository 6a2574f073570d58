"""How every server that listens starts, is probed and stops."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from socket import socket

from starlette.types import ASGIApp

from toolveto import Guard
from toolveto_common import output
from toolveto_common.monitoring import FailedCalls, supervised
from toolveto_common.serving import listener
from toolveto_common.serving.address import Address
from toolveto_common.serving.metrics import Metrics, PendingAges
from toolveto_common.serving.probes import Probes
from toolveto_common.serving.tls import server_context
from toolveto_common.serving.token import Token, find_token


class Endpoint:
    """Where a server listens, with its certificate and the token of its scraper."""

    def __init__(
        self,
        address: Address,
        port: int,
        cert: Path | None = None,
        key: Path | None = None,
        metrics_token_file: Path | None = None,
    ) -> None:
        self.names = address.names
        self.tls = server_context(cert, key)
        self._address, self._port = address, port
        self._metrics_token = find_token(metrics_token_file) if metrics_token_file else None
        self._socket: socket | None = None
        self._metrics: Metrics | None = None
        self._failures = FailedCalls()

    def is_stopping(self) -> bool:
        """Whether a signal has come, on which the server first closes its socket."""
        return self._socket is not None and self._socket.fileno() < 0

    def count_events_of(self, guard: Guard) -> None:
        """Add a further guard's events, such as another folder's, to those of the server's own."""
        if self._metrics:
            guard.on_event(self._metrics.hear)
            guard.on_event(self._failures.hear)

    def serve(
        self,
        app: ASGIApp,
        guard: Guard,
        advice: str | None,
        *,
        token: Token | None = None,
        is_open: bool = False,
        path: str = "",
        websockets: bool = False,
        warnings: Sequence[str] = (),
        pending_ages: PendingAges | None = None,
    ) -> None:
        """Print any warnings, the advice and the URL, and serve until a signal comes.

        The server's own `token` opens /metrics too. If it `is_open`, its clients need no token.
        """
        tokens = [each for each in (self._metrics_token, token) if each]
        with contextlib.ExitStack() as stack:
            readiness = stack.enter_context(supervised(guard))
            self._socket = stack.enter_context(listener.listen(self._address.host, self._port))
            stack.enter_context(listener.ending_as_ctrl_c())
            stack.enter_context(readiness.kept_fresh())
            self._metrics = metrics = Metrics(guard, readiness, pending_ages)
            stack.callback(guard.on_event(metrics.hear))
            scrapers = None if is_open and not tokens else tokens
            app = Probes(app, guard, readiness, metrics, self.names, scrapers)
            for warning in (*self._address.warnings(has_tls=bool(self.tls)), *warnings):
                output.say(f"Warning: {warning}")
            if advice:
                output.say(advice)
            scheme = ("ws" if websockets else "http") + "s" * bool(self.tls)
            output.write(
                f"{listener.url_of(self._address.public_name, self._socket, scheme)}{path}\n"
            )
            listener.serve(app, self._socket, websockets=websockets, tls=self.tls)
