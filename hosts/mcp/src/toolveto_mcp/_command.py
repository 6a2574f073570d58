"""`toolveto mcp`: stand between an MCP client and a server."""

import os
import re
from pathlib import Path

import click

from toolveto_common import output
from toolveto_common.options import (
    ENDPOINT_FILES,
    address_options,
    not_blank,
    policy_option,
    token_file_option,
    watched_guard,
)
from toolveto_mcp._auth.options import NEED_ISSUER, context_option, jwt_options, token_rules

_TOKEN_OPTIONS = ("token_env", "token_file", "no_token", "issuer")
_HEADER_OPTIONS = ("session_header", "user_header")
_LISTEN_ONLY = ("host", "port", "allowed", *ENDPOINT_FILES, *_TOKEN_OPTIONS, *_HEADER_OPTIONS)


def _check_name(_ctx: click.Context, _option: object, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[\w.-]+", name):
        raise click.BadParameter("use only letters, digits, dots, hyphens and underscores.")
    return name


@click.command(context_settings={"allow_interspersed_args": False})
@policy_option
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Serve all the servers in this mcpServers file as one.",
)
@click.option("--name", callback=_check_name, help="Rules see NAME:tool.")
@click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False),
    help="Run as if started in this folder. Give the one that the server serves.",
)
@click.option("--sandbox", is_flag=True, help="Run each stdio server in a sandbox of its own.")
@click.option(
    "--keep-env",
    metavar="VARIABLE",
    multiple=True,
    help="Give the sandboxed server this variable, though it holds a secret.",
)
@click.option("--url", help="A Streamable HTTP server, in place of COMMAND.")
@click.option(
    "--header-env",
    metavar="HEADER=VARIABLE",
    multiple=True,
    help="Send --url a header whose value is in an environment variable.",
)
@click.option("--session", callback=not_blank, help="By default, new for each connection.")
@click.option("--user", callback=not_blank, help="Whose calls these are.")
@context_option
@click.option("--listen", is_flag=True, help="Serve HTTP in place of stdio, and print the URL.")
@address_options(port=8379)
@click.option("--token-env", metavar="VARIABLE", help="Holds the bearer token that clients send.")
@token_file_option
@click.option("--no-token", is_flag=True, help="Let any program on this machine call.")
@click.option("--session-header", metavar="HEADER", help="Take the session from this header.")
@click.option("--user-header", metavar="HEADER", help="Take the user from this header.")
@jwt_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def mcp(
    ctx: click.Context,
    /,
    *,
    config: Path | None,
    name: str,
    cwd: str | None,
    sandbox: bool,
    keep_env: tuple[str, ...],
    url: str | None,
    header_env: tuple[str, ...],
    session: str | None,
    user: str | None,
    context: dict[str, object],
    listen: bool,
    host: str,
    port: int,
    allowed: tuple[str, ...],
    token_env: str | None,
    token_file: Path | None,
    no_token: bool,
    session_header: str | None,
    user_header: str | None,
    command: tuple[str, ...],
    **_other_options: object,
) -> int:
    """Apply the policy to the tools of an MCP server, or of many.

    With --listen, clients must send a bearer token. It comes from --token-env, --token-file or
    TOOLVETO_SERVE_TOKEN. Without any, a new one is shown once. With --issuer, each sends a JWT.

    \b
    toolveto mcp --config servers.json
    toolveto mcp --name git -- uvx mcp-server-git
    toolveto mcp --name docs --url https://example.com/mcp
    """
    # These imports are late, since `toolveto --help` loads every command.
    import asyncio

    from toolveto_common.mcp_tools import folders_of
    from toolveto_common.monitoring import supervised
    from toolveto_mcp import _launch as launch
    from toolveto_mcp._gateway.member import Server
    from toolveto_mcp._gateway.router import Gateway
    from toolveto_mcp._gateway.servers import read_entries
    from toolveto_mcp._governing.governor import Governor
    from toolveto_mcp._governing.reach import misspelt_scopes, require_whole_rules, split_rules
    from toolveto_mcp._peers import Service
    from toolveto_mcp._relay import Proxy
    from toolveto_mcp._transports.stdio_listener import serve_stdio

    _check_combination(ctx)
    jwt = token_rules(ctx.params)
    if cwd:
        os.chdir(cwd)
    folders = folders_of(command)
    if config:
        entries = read_entries(config, hidden=token_env)
    elif url is None:
        upstream = launch.stdio_upstream(command, hidden=token_env)
    else:
        upstream = launch.http_upstream(url, header_env)
    token = launch.token_for(token_env, token_file) if listen and not (no_token or jwt) else None
    site = launch.site(host, allowed, token, session_header, user_header, jwt) if listen else None
    files = {name: ctx.params[name] for name in ENDPOINT_FILES}
    serve_http = launch.http_server(*site, port, files) if site else None
    with watched_guard() as guard:
        proxy: Service
        names_session = bool(session or session_header)
        if sandbox:
            from toolveto_mcp._sandboxing import Sandboxes

            secret_files = config, token_file, files["key"], files["metrics_token_file"]
            sandboxes = Sandboxes(guard, session, secret_files=secret_files)
            if config:
                entries = list(map(sandboxes.around_entry, entries))
            else:
                upstream = sandboxes.around(upstream, name, keep_env)
        if config:
            # A refusal would stop every server, perhaps because one entry was left out.
            names = [each.name for each in entries]
            split = split_rules(guard, names, names_session=names_session)
            for warning in (*misspelt_scopes(guard, names), *split):
                output.say(f"warning: {warning}")
            servers = [Server(Governor(guard, e.name, e.folders), e.upstream) for e in entries]
            proxy = Gateway(guard, servers, session, user, context)
        else:
            require_whole_rules(guard, name, names_session=names_session)
            proxy = Proxy(Governor(guard, name, folders), upstream, session, user, context)
        if serve_http:
            return serve_http(proxy)
        with supervised(guard):
            return asyncio.run(serve_stdio(proxy))


def _check_combination(ctx: click.Context) -> None:
    given = {
        option.name: option.opts[0]
        for option in ctx.command.params
        if ctx.get_parameter_source(str(option.name)) is click.core.ParameterSource.COMMANDLINE
    }
    if "config" in given:
        if ctx.params["command"] or given.keys() & {"name", "url"}:
            raise click.UsageError("--config names the servers. Give no --name, --url or command.")
    elif "name" not in given:
        raise click.UsageError("give --name for one server, or --config for a file of them.")
    elif bool(ctx.params["command"]) == ("url" in given):
        raise click.UsageError("name one server: either its command after --, or --url.")
    if given.keys() >= {"sandbox", "url"}:
        raise click.UsageError("a server at --url cannot be confined. Leave out --sandbox.")
    if given.keys() >= {"keep_env", "config"}:
        raise click.UsageError("in place of --keep-env, give the variable in the server's `env`.")
    needs = {"header_env": "url", "keep_env": "sandbox", **dict.fromkeys(_LISTEN_ONLY, "listen")}
    needs |= dict.fromkeys(NEED_ISSUER, "issuer")
    for option, needed in needs.items():
        if option in given and needed not in given:
            raise click.UsageError(f"{given[option]} does nothing without --{needed}.")
    if len(tokens := [given[option] for option in _TOKEN_OPTIONS if option in given]) > 1:
        raise click.UsageError(f"give only one of {' and '.join(tokens)}.")
    for identity in ("session", "user"):
        if identity in given and f"{identity}_header" in given:
            raise click.UsageError(f"give either --{identity} or --{identity}-header.")
