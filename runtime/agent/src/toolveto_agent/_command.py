"""`toolveto agent`. Each frontend is imported late, since `toolveto --help` loads every command."""

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from toolveto_common.options import (
    ENDPOINT_FILES,
    endpoint_options,
    named_policy,
    not_blank,
    plugin_settings,
    policy_option,
    token_file_option,
    tool_plugin_options,
)
from toolveto_common.text import decode_text

_HTTP_PORT, _ACP_PORT = 8381, 8380
_PATH = click.Path(path_type=Path, readable=False)
_PARAMETER_NAME = re.compile(r"\w[\w-]*(\.\w[\w-]*)*", re.ASCII)
_PASSWORD = re.compile(r"(://[^:/]*:(?=.*@)|password=)(?:(?<=:).*(?=@)|[^&]*)", re.I | re.S)
_FOR_TERMINAL = ("prompt", "resume", "answers")
_FOR_NETWORK = ("host", "port", "allowed", "token_file", *ENDPOINT_FILES)


@click.command()
@policy_option
@click.argument("prompt", required=False)
@click.option("--config", type=_PATH, metavar="FILE", help="The agents' settings.")
@click.option("--agent", "name", metavar="NAME", help="Use only this one of the configured agents.")
@click.option("--model", metavar="NAME", callback=not_blank, help="The model to use.")
@click.option(
    "--model-api",
    type=click.Choice(["responses", "chat"]),
    help="The API to speak. By default, it is chosen for the endpoint.",
)
@click.option(
    "--model-param",
    "model_params",
    metavar="KEY=VALUE",
    multiple=True,
    help="A field for each model request, such as reasoning_effort=low.",
)
@click.option("--resume", metavar="SESSION", callback=not_blank, help="Go on with a session.")
@click.option(
    "--answer",
    "answers",
    metavar="[ID=]ANSWER",
    multiple=True,
    help="With --resume: answer what the session waits for.",
)
@tool_plugin_options
@click.option("--acp", is_flag=True, help="Serve an editor, over stdio.")
@click.option("--listen", is_flag=True, help="With --acp: use the network instead.")
@click.option("--serve", is_flag=True, help="Serve over HTTP, with server-sent events.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"By default {_HTTP_PORT}, or {_ACP_PORT} for --acp. 0 picks a free one.",
)
@click.option(
    "--allow-host",
    "allowed",
    metavar="NAME",
    multiple=True,
    help="Another name by which clients reach this server.",
)
@endpoint_options
@token_file_option
@click.option(
    "--allow-folder",
    "folders",
    type=_PATH,
    metavar="FOLDER",
    multiple=True,
    help="With --listen: a folder in which clients may also open sessions.",
)
@click.option(
    "--allow-client-mcp",
    "client_mcp",
    is_flag=True,
    help="With --listen: start the MCP servers that clients name.",
)
@click.pass_context
def agent(
    ctx: click.Context,
    /,
    *,
    prompt: str | None,
    config: Path | None,
    name: str | None,
    model: str | None,
    model_api: str | None,
    model_params: tuple[str, ...],
    resume: str | None,
    answers: tuple[str, ...],
    plugins: tuple[str, ...],
    knowledge: str | None,
    namespace: str | None,
    acp: bool,
    listen: bool,
    serve: bool,
    host: str,
    port: int | None,
    allowed: tuple[str, ...],
    token_file: Path | None,
    folders: tuple[Path, ...],
    client_mcp: bool,
    **files: Path | None,
) -> None:
    """Run an agent whose every tool call goes through the policy.

    A PROMPT of - is read from stdin. The model comes from OPENAI_MODEL, OPENAI_API_KEY and
    OPENAI_BASE_URL. Exits 0 when the work is done, 1 if it is not, and 3 if it waits for an answer.
    """
    _check_usage(ctx)

    import asyncio

    from toolveto_agent._frontends.config import load_config
    from toolveto_agent._frontends.setup import Agents

    settings = load_config(config).with_model(model, model_api, _parameters_in(model_params))
    agents = Agents(settings if name is None else settings.only(name), named_policy())
    agents.plugins, agents.namespace = plugin_settings(plugins, knowledge), namespace
    if serve or listen:
        from toolveto_common.serving.address import Address
        from toolveto_common.serving.endpoint import Endpoint
        from toolveto_common.serving.token import find_token

        usual_port = _HTTP_PORT if serve else _ACP_PORT
        endpoint = Endpoint(Address(host, allowed), usual_port if port is None else port, **files)
        token, agents.on_new_guard = find_token(token_file), endpoint.count_events_of
        guard = ctx.with_resource(agents.following())
        asyncio.run(agents.check())
        if serve:
            from toolveto_agent._frontends.http import serve_http

            serve_http(agents, guard, endpoint, token)
        else:
            from toolveto_agent._frontends.acp import serve_network

            serve_network(agents, guard, endpoint, token, folders=folders, client_mcp=client_mcp)
    elif acp:
        from toolveto_agent._frontends.acp import serve_stdio
        from toolveto_common.monitoring import supervised

        with agents.following() as guard, supervised(guard):
            asyncio.run(serve_stdio(agents))
    else:
        from toolveto_agent._frontends.terminal import converse

        text, command = _text_of(prompt), _command_again(ctx)
        is_piped = prompt == "-" and not sys.stdin.isatty()
        ctx.exit(asyncio.run(converse(agents, text, resume, answers, command, is_piped=is_piped)))


def _check_usage(ctx: click.Context) -> None:
    """Refuse an option that would do nothing, since it may be meant to restrict."""
    given = {
        each.name: each.opts[0] if isinstance(each, click.Option) else "a prompt"
        for each in ctx.command.params
        if each.name and ctx.get_parameter_source(each.name) is ParameterSource.COMMANDLINE
    }

    def refuse(names: tuple[str, ...], cause: str) -> None:
        for name in filter(given.__contains__, names):
            raise click.UsageError(f"{given[name]} {cause}.", ctx)

    if "acp" in given:
        refuse(("serve",), "and --acp are two servers. Start each with its own command")
    else:
        refuse(("listen",), "is for --acp. Add that, or use --serve for plain HTTP")
    if "resume" in given:
        refuse(("namespace",), "is for a new session, and this one keeps its own. Leave it out")
    if "listen" not in given:
        refuse(("folders", "client_mcp"), "is for --acp --listen. Leave it out")
    if not given.keys() & {"serve", "listen"}:
        refuse(_FOR_NETWORK, "is for --serve or --acp --listen. Add one, or leave it out")
    if given.keys() & {"acp", "serve"}:
        refuse(_FOR_TERMINAL, "is not for a server, whose clients send their own. Leave it out")
    elif "resume" not in given:
        refuse(("answers",), "needs a session. Add --resume SESSION")
        if "prompt" not in given:
            raise click.UsageError("give a prompt, or one of --resume, --acp and --serve.", ctx)
    elif "prompt" in given:
        refuse(("answers",), "cannot go with a prompt, which cancels what waits. Give one")


def _text_of(prompt: str | None) -> str | None:
    if prompt == "-":
        prompt = decode_text(sys.stdin.buffer.read(), "stdin").replace("\r\n", "\n")
    if prompt is not None and not prompt.strip():
        raise click.UsageError("the prompt is empty. Say what the agent should do.")
    return prompt


def _parameters_in(pairs: Sequence[str]) -> dict[str, Any]:
    """The values of --model-param. Each is JSON or else text, and a dot in a key makes a table."""
    from toolveto import ToolvetoError
    from toolveto_agent.models._parameters import checked, merged

    parameters: dict[str, Any] = {}
    for pair in pairs:
        key, _, written = (each.strip() for each in pair.partition("="))
        if not (_PARAMETER_NAME.fullmatch(key) and written):
            raise click.UsageError(
                f"--model-param {pair!r} is not KEY=VALUE. Write it as in reasoning_effort=low."
            )
        value: Any = written
        try:
            value = json.loads(written)
        except (ValueError, RecursionError):
            if written[0] in '[{"':
                raise click.UsageError(
                    f"--model-param {key}: the value begins like JSON, but is not valid. "
                    "Correct it, and put it in single quotes for the shell."
                ) from None
        for name in reversed(key.split(".")):
            value = {name: value}
        parameters = merged(parameters, value)
    try:
        checked(parameters)
    except ToolvetoError as error:
        raise click.UsageError(f"--model-param: {error}") from None
    return parameters


def _command_again(ctx: click.Context) -> list[str]:
    """The words that would find the same agent, model and store another time, but for secrets."""
    from toolveto_common.masking import mask_secrets

    given = ctx.params
    options = [
        *(("-p", each) for each in named_policy()),
        ("--config", given["config"]),
        ("--agent", given["name"]),
        ("--model", given["model"]),
        ("--model-api", given["model_api"]),
        *(("--model-param", each) for each in given["model_params"]),
        *(("--plugin", each) for each in given["plugins"]),
        ("--knowledge", given["knowledge"]),
    ]
    words = [word for flag, value in options if value for word in (flag, str(value))]
    # A detector passes over a password that looks like an example, though it may be a real one.
    return ["toolveto", "agent", *mask_secrets([_PASSWORD.sub(r"\1***", each) for each in words])]
