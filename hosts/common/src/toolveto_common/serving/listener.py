"""The socket, which is opened first so that its address can be printed."""

import contextlib
import signal
import socket
import ssl
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from toolveto_common.errors import InputError
from toolveto_common.serving.workers import share_the_interpreter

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
    # Connections inherit TCP_NODELAY. Without it, a body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(name: str, listener: socket.socket, scheme: str) -> str:
    host = f"[{name}]" if ":" in name else name
    return f"{scheme}://{host}:{listener.getsockname()[1]}/"


def serve(
    app: ASGIApp,
    listener: socket.socket,
    *,
    websockets: bool = False,
    tls: ssl.SSLContext | None = None,
) -> None:
    """Serve until a signal comes, and then return so that the caller can close its guard."""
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
    config.load()
    config.ssl = tls  # Older versions of uvicorn would pick weaker ciphers than Python does.
    share_the_interpreter()
    with contextlib.suppress(KeyboardInterrupt), ending_as_ctrl_c():
        uvicorn.Server(config).run([listener])


@contextlib.contextmanager
def ending_as_ctrl_c() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise KeyboardInterrupt, so that guards are closed first.

    uvicorn stops in good order on SIGTERM and then raises it again. It knows no SIGHUP.
    """
    with contextlib.ExitStack() as handlers:
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        handlers.callback(signal.signal, signal.SIGTERM, before)
        hangup = getattr(signal, "SIGHUP", None)
        if hangup and signal.getsignal(hangup) is not signal.SIG_IGN:
            before = signal.signal(hangup, lambda *_: signal.raise_signal(signal.SIGTERM))
            handlers.callback(signal.signal, hangup, before)
        yield
