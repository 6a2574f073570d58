"""The HTTP door: named agents behind a token, with each turn as server-sent events."""

from __future__ import annotations

import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

import toolveto
from toolveto_agent.doors.http.routes import AgentRoutes
from toolveto_cli import output
from toolveto_server.api.token import find_token
from toolveto_server.serving import listener
from toolveto_server.serving.address import Address
from toolveto_server.serving.app import behind_token, create_app
from toolveto_server.serving.gates import Identify
from toolveto_server.serving.messages import json_response

if TYPE_CHECKING:
    from toolveto_agent.doors.setup import Agents

__all__ = ["http_app", "serve"]


def http_app(
    agents: Agents,
    identify: Identify,
    names: frozenset[str],
    *,
    is_stopping: Callable[[], bool] = lambda: False,
) -> ASGIApp:
    """Serve on one event loop. A token's holder, as text, is the user of its sessions.

    Running turns are cancelled once `is_stopping()` is true.
    """
    routes = behind_token("/v1", AgentRoutes(agents, is_stopping).routes(), identify)
    return create_app([routes, Route("/health", _health)], names)


def serve(
    agents: Agents, host: str, port: int, allowed: tuple[str, ...], token_file: Path | None
) -> None:
    """Print the URL, and serve until interrupted."""
    address, token = Address(host, allowed), find_token(token_file)
    with listener.listen(address.host, port) as socket:
        for warning in address.warnings():
            output.say(f"Warning: {warning}")
        output.say(token.advice)
        output.write(f"{listener.url_of(address.public_name, socket)}\n")
        # The first thing that the server does on a signal is to close this socket.
        app = http_app(
            agents, token.identify, address.names, is_stopping=lambda: socket.fileno() < 0
        )
        # Left alone, SIGTERM would end the process before its turns and guards had closed.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            listener.serve(app, socket)
        finally:
            signal.signal(signal.SIGTERM, previous)


async def _health(_request: Request) -> Response:
    return json_response({"status": "ok", "version": toolveto.__version__})
