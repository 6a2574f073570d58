"""The socket, which is opened first so that its address can be printed."""

import contextlib
import socket

import uvicorn
from starlette.types import ASGIApp

from toolveto_cli.errors import InputError

__all__ = ["listen", "serve", "url_of"]

_SHUTDOWN_SECONDS = 3


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}, port {port}: {error.strerror or error}. "
            "Give another --host or --port; --port 0 picks a free one."
        ) from None
    # Connections inherit this. Without it, a body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(name: str, listener: socket.socket) -> str:
    host = f"[{name}]" if ":" in name else name
    return f"http://{host}:{listener.getsockname()[1]}/"


def serve(app: ASGIApp, listener: socket.socket, *, websockets: bool = False) -> None:
    """Until interrupted."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="auto" if websockets else "none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
