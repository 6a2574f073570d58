"""Serving editors over WebSocket, behind a token and the checks on Host and Origin."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from acp.ws.server import handle_websocket
from starlette.middleware import Middleware
from starlette.routing import WebSocketRoute
from starlette.types import ASGIApp
from starlette.websockets import WebSocket, WebSocketDisconnect

from toolveto_agent._frontends.acp.connection import Connection
from toolveto_agent._frontends.acp.requests import ClientLimits
from toolveto_agent._frontends.endpoint import Endpoint
from toolveto_agent._frontends.setup import Agents
from toolveto_common.errors import InputError
from toolveto_common.serving.app import Identify, TokenGate, create_app
from toolveto_common.serving.messages import refusal


def acp_app(
    agents: Agents,
    identify: Identify,
    names: frozenset[str],
    *,
    folders: Sequence[Path] = (),
    client_mcp: bool = False,
) -> ASGIApp:
    """The WebSocket app, with the first agent at /acp and each at /acp/NAME.

    Sessions work in the current folder, or within `folders`. With `client_mcp`, a client may
    name MCP servers, and so run any program here and reach any address, whatever the policy says.
    """
    limits = ClientLimits(Path.cwd().resolve(), tuple(map(_existing, folders)), client_mcp)

    async def serve(websocket: WebSocket) -> None:
        name = websocket.path_params.get("name", agents.names[0])
        if name not in agents.names:
            message = f"no agent is named {name!r}. Use one of: {', '.join(agents.names)}."
            await websocket.send_denial_response(refusal(404, message))
            return
        async with Connection(agents, limits, name, str(websocket.user)) as connection:
            with contextlib.suppress(WebSocketDisconnect):
                await handle_websocket(connection.attach, websocket)

    gate = [Middleware(TokenGate, identify)]
    routes = [WebSocketRoute(path, serve, middleware=gate) for path in ("/acp", "/acp/{name}")]
    return create_app(routes, names)


def serve_network(
    agents: Agents, endpoint: Endpoint, *, folders: Sequence[Path], client_mcp: bool
) -> None:
    app = acp_app(agents, endpoint.identify, endpoint.names, folders=folders, client_mcp=client_mcp)
    warning = "with --allow-client-mcp, whoever has the token can run any program here."
    endpoint.serve(app, scheme="ws", path="acp", warnings=[warning] if client_mcp else [])


def _existing(folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"--allow-folder {folder}: is not a folder. Give one that exists.")
    return folder.resolve()
