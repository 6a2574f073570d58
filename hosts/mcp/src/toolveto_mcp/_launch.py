"""From the command's options to a running proxy. HTTP is imported only if it is used."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from toolveto_common.errors import InputError
from toolveto_common.mcp import server_options
from toolveto_common.mcp.headers import is_header_name
from toolveto_common.serving.address import Address
from toolveto_mcp._auth.options import TokenRules
from toolveto_mcp._peers import Service, Upstream
from toolveto_mcp._transports.stdio_upstream import StdioServer

if TYPE_CHECKING:
    from toolveto_common.serving.token import Token
    from toolveto_mcp._transports.http_listener import Access


def stdio_upstream(command: Sequence[str], hidden: str | None) -> Callable[[bool], Upstream]:
    program = [server_options.find_program(command[0]), *command[1:]]
    return functools.partial(StdioServer, program, server_options.server_environment(hidden))


def http_upstream(
    url: str, header_env: Sequence[str], given: Mapping[str, str] | None = None
) -> Callable[[bool], Upstream]:
    from toolveto_mcp._auth.sign_ins import auth_for
    from toolveto_mcp._transports.http_upstream import HttpServer

    headers = server_options.headers_for(url, header_env, given)
    return functools.partial(HttpServer, url, headers, auth=auth_for(url, headers))


def token_for(variable: str | None, file: Path | None) -> Token:
    """The token in the named variable, or else one found or made as for `toolveto serve`."""
    from toolveto_common.serving.token import find_token, token_in

    if variable is None:
        return find_token(file)
    return token_in(server_options.secret_in(variable, "--token-env"), variable)


def site(
    host: str,
    allowed: tuple[str, ...],
    token: Token | None,
    session_header: str | None,
    user_header: str | None,
    jwt: TokenRules | None = None,
) -> tuple[Address, Access]:
    from toolveto_mcp._transports.http_listener import Access

    if jwt:
        address = Address(host, (*allowed, urlsplit(jwt.resource).netloc))
        return address, Access(address.names, None, jwt=jwt)
    address = Address(host, allowed)
    for header in (session_header, user_header):
        if header is not None and not is_header_name(header):
            raise InputError(f"{header!r} is not a header's name. Give one such as X-User.")
    if token is None and (session_header or user_header):
        raise InputError("any client could claim to be anyone by a header. Leave out --no-token.")
    if token is None and (allowed or not address.is_loopback):
        raise InputError(
            "anyone who can reach this address could call the tools. Leave out --no-token."
        )
    return address, Access(address.names, token, session_header, user_header)


def http_server(
    address: Address, access: Access, port: int, files: Mapping[str, Path | None]
) -> Callable[[Service], int]:
    """A function that serves a proxy over HTTP. A bad certificate is refused before that."""
    from toolveto_common.serving.endpoint import Endpoint
    from toolveto_mcp._transports.http_listener import PATH, http_app

    endpoint, token = Endpoint(address, port, **files), access.token

    def serve(proxy: Service) -> int:
        endpoint.serve(
            http_app(proxy, access),
            proxy.guard,
            token.advice if token else None,
            token=token,
            is_open=not (token or access.jwt),
            path=PATH.lstrip("/"),
        )
        return 0

    return serve
