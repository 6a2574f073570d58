"""Serving editors over WebSocket, behind a token and the checks on Host and Origin."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from acp.ws.server import handle_websocket
from starlette.middleware import Middleware
from starlette.routing import WebSocketRoute
from starlette.types import ASGIApp
from starlette.websockets import WebSocket, WebSocketDisconnect

from toolveto_agent.doors.acp.connection import Connection
from toolveto_agent.doors.acp.reach import Reach
from toolveto_agent.doors.setup import Agents
from toolveto_cli import output
from toolveto_cli.errors import InputError
from toolveto_server.api.token import find_token
from toolveto_server.serving import listener
from toolveto_server.serving.address import Address
from toolveto_server.serving.app import create_app
from toolveto_server.serving.gates import Identify, TokenGate
from toolveto_server.serving.messages import refusal


def acp_app(
    agents: Agents,
    identify: Identify,
    names: frozenset[str],
    *,
    folders: Sequence[Path] = (),
    client_mcp: bool = False,
) -> ASGIApp:
    """The first agent is at /acp, and each is at /acp/NAME.

    Sessions work in the current folder, or within `folders`. With `client_mcp`, a client may
    name MCP servers, and so run any program here and reach any address, whatever the policy says.
    """
    reach = Reach(Path.cwd().resolve(), tuple(map(_existing, folders)), client_mcp)

    async def serve(websocket: WebSocket) -> None:
        name = websocket.path_params.get("name", agents.names[0])
        if name not in agents.names:
            message = f"no agent is named {name!r}. Use one of: {', '.join(agents.names)}."
            await websocket.send_denial_response(refusal(404, message))
            return
        async with Connection(agents, reach, name, str(websocket.user)) as connection:
            with contextlib.suppress(WebSocketDisconnect):
                await handle_websocket(connection.attach, websocket)

    gate = [Middleware(TokenGate, identify)]
    routes = [WebSocketRoute(path, serve, middleware=gate) for path in ("/acp", "/acp/{name}")]
    return create_app(routes, names)


def serve_network(
    agents: Agents,
    host: str,
    port: int,
    allowed: tuple[str, ...] = (),
    token_file: Path | None = None,
    *,
    folders: Sequence[Path] = (),
    client_mcp: bool = False,
) -> None:
    """Print the URL, and serve until interrupted."""
    address, token = Address(host, allowed), find_token(token_file)
    app = acp_app(agents, token.identify, address.names, folders=folders, client_mcp=client_mcp)
    warnings = address.warnings()
    if client_mcp:
        warnings.append("with --allow-client-mcp, whoever has the token can run any program here.")
    with listener.listen(host, port) as socket:
        for line in (*(f"Warning: {each}" for each in warnings), token.advice):
            output.say(line)
        output.write(f"ws{listener.url_of(address.public_name, socket).removeprefix('http')}acp\n")
        listener.serve(app, socket, websockets=True)


def _existing(folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"--allow-folder {folder}: is not a folder. Give one that exists.")
    return folder.resolve()
