"""`toolveto lint`: the command line and the report."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import click

from toolveto import Policy
from toolveto_common import json_text, output
from toolveto_common.errors import InputError
from toolveto_common.options import load_policy, policy_option
from toolveto_common.text import counted, printable
from toolveto_workbench._linting.model import Finding

if TYPE_CHECKING:
    from toolveto_workbench._linting.schemas import Tool


_REPORT_VERSION = 1
_SERVER_COMMAND = "toolveto.lint.server"
_SERVER_NAME = re.compile(r"[\w.-]+")


class _Command(click.Command):
    """A command whose words after `--` start a server. click would take the first for FILE."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_SERVER_COMMAND] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- SERVER_COMMAND...]"]


@click.command(cls=_Command)
@click.argument("file", required=False)
@policy_option
@click.option(
    "--tools",
    "tool_files",
    metavar="[NAME=]FILE",
    multiple=True,
    help="Tool schemas as JSON, in MCP's, OpenAI's or Anthropic's form. NAME is their server's.",
)
@click.option(
    "--trace",
    "traces",
    metavar="FILE",
    multiple=True,
    help="Recorded calls, with results, on which to try the sources that rules trust.",
)
@click.option("--name", help="The MCP server's name. Rules see NAME:tool.")
@click.option("--url", help="A Streamable HTTP server to ask for its tools.")
@click.option("--header-env", metavar="HEADER=VARIABLE", multiple=True, help="A header for --url.")
@click.option(
    "--timeout",
    type=click.IntRange(1, 86400),
    default=30,
    metavar="SECONDS",
    help="How long a server may take; 30 by default.",
)
@click.option("--ignore", metavar="CODE[:NAME]", multiple=True, help="Leave these findings out.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")
@click.pass_context
def lint(
    ctx: click.Context,
    file: str | None,
    *,
    tool_files: tuple[str, ...],
    traces: tuple[str, ...],
    name: str | None,
    url: str | None,
    header_env: tuple[str, ...],
    timeout: int,
    ignore: tuple[str, ...],
    form: str,
) -> int:
    """Find rules that can never fire or never matter.

    Checks FILE, or else the policy in force here. Exits 1 if it finds anything.

    \b
    toolveto lint --tools tools.json
    toolveto lint --name git -- uvx mcp-server-git
    """
    # Imported here, since `toolveto --help` loads every command.
    import asyncio

    from toolveto_common.replaying.sources import read_traces
    from toolveto_workbench._linting.linter import find
    from toolveto_workbench._linting.model import Silencer

    command = ctx.meta[_SERVER_COMMAND]
    _check_options(command, url, header_env, name, tool_files)
    resolution = load_policy(file)
    policies = resolution.policy.layers
    # A layer that was neither named nor found for this folder is someone else's to lint.
    own = (resolution.chosen.policy, resolution.policy)
    theirs = [each.policy for each in resolution.layers if each.role and each.policy not in own]
    silencer = Silencer(ignore, [policy for policy in policies if policy not in theirs])
    tools = [tool for each in tool_files for tool in _read(each, name)]
    if command or url is not None:
        tools += asyncio.run(_fetch(command, url, header_env, name or "", timeout))
    known = tools if tool_files or command or url else None
    found = list(find(policies, known, theirs, read_traces(traces) if traces else ()))
    shown = [_hidden(each, policies) for each in found if not silencer.silences(each)]
    _report(shown, len(found) - len(shown), form)
    return 1 if shown else 0


def _check_options(
    command: Sequence[str],
    url: str | None,
    header_env: Sequence[str],
    name: str | None,
    tool_files: Sequence[str],
) -> None:
    if command and url is not None:
        raise click.UsageError("name one server: either its command after --, or --url.")
    if header_env and url is None:
        raise click.UsageError("--header-env does nothing without --url.")
    if name is not None and not (command or url or tool_files):
        raise click.UsageError("--name needs --tools, --url, or a server's command after --.")
    if name is not None and not _SERVER_NAME.fullmatch(name):
        raise click.UsageError("--name may have only letters, digits, dots, - and _.")


def _read(reference: str, name: str | None) -> list[Tool]:
    from toolveto_workbench._linting.schemas import read_tools

    server, _, path = reference.partition("=")
    if path and _SERVER_NAME.fullmatch(server) and not Path(reference).exists():
        return read_tools(Path(path).expanduser(), server)
    return read_tools(Path(reference), name)


async def _fetch(
    command: Sequence[str], url: str | None, header_env: Sequence[str], name: str, timeout: int
) -> list[Tool]:
    """The tools that a live MCP server lists. None of them is called."""
    from toolveto_common.mcp import client, server_options
    from toolveto_workbench._linting.schemas import Tool

    if url is None:
        stderr = sys.__stderr__ or sys.stderr
        transport = client.stdio(command, server_options.server_environment(), None, stderr)
    else:
        transport = client.http(url, server_options.headers_for(url, header_env))
    try:
        definitions = await client.definitions_at(transport, timeout)
    except client.Unreachable as error:
        raise InputError(
            f"the MCP server did not list its tools: {error}. "
            f"Check its {'--url' if url else 'command'}, or raise --timeout if it is slow."
        ) from None
    return [Tool.described(each, name) for each in definitions]


def _hidden(finding: Finding, policies: Sequence[Policy]) -> Finding:
    fields = attrs.asdict(finding)
    for policy in policies:
        for key in ("file", "rule", "cause", "fix", "tool", "value"):
            fields[key] = fields[key] and policy.hide(fields[key])
    return Finding(**fields)


def _report(findings: Sequence[Finding], silenced: int, form: str) -> None:
    if form == "json":
        listed = [attrs.asdict(each) for each in findings]
        report = {"version": _REPORT_VERSION, "findings": listed, "silenced": silenced}
        output.write(json_text.dump(report) + "\n")
    else:
        output.write("".join(map(_in_words, findings)))
    total = counted(len(findings), "finding") if findings else "No findings"
    output.say(f"{total}, {silenced:,} silenced." if silenced else f"{total}.")


def _in_words(finding: Finding) -> str:
    place = printable(f"{finding.file}:{finding.line}" if finding.line else finding.file)
    subject = f"tool {finding.tool}" if finding.tool else f"rule {finding.rule}"
    subject = subject if finding.value is None else f"value {finding.value}"
    subject = "floor" if finding.rule == "floor" else printable(subject)
    code = output.paint(finding.code, sys.stdout, fg="yellow", bold=True)
    return f"{place}: {code}: {subject}: {printable(finding.cause)}\n  {printable(finding.fix)}\n"
