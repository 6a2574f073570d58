"""`toolveto check`: judge one call and explain the verdict."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from toolveto import Call, Decision, Opinion
from toolveto_cli import _explanation as explanation
from toolveto_common import json_text, output, portable
from toolveto_common.errors import InputError
from toolveto_common.masking import masked_args, spell_args
from toolveto_common.options import load_policy, policy_option

__all__ = ["check"]

_EXIT_STATUS = {"allow": 0, "deny": 1, "ask": 3}


@click.command()
@click.argument("tool")
@click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1)
@policy_option
@click.option("--args", metavar="JSON", multiple=True, help="Arguments, as a JSON object.")
@click.option("--session", help="The session that the call belongs to.")
@click.option("--user", help="The person for whom the agent acts.")
@click.option("--agent", help="The agent that makes the call.")
@click.option("--cwd", metavar="FOLDER", help="The call's folder (default: the current one).")
@click.option("--context", metavar="JSON", multiple=True, help="Its context, as a JSON object.")
@click.option("--explain", is_flag=True, help="Also show the pieces, and each rule's part.")
@click.option(
    "--format",
    "layout",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Text to read (default), or one JSON object.",
)
def check(
    tool: str,
    pairs: tuple[str, ...],
    args: tuple[str, ...],
    session: str | None,
    user: str | None,
    agent: str | None,
    cwd: str | None,
    context: tuple[str, ...],
    explain: bool,
    layout: str,
) -> None:
    """Judge one call and explain the verdict.

    Exits 0 for allow, 1 for deny and 3 for ask. The tool does not run, and nothing is written.
    A VALUE is text, unless it is a JSON number, list, object, true, false or null.

    \b
      toolveto check bash command="git push --force"
      toolveto check refund --args '{"order": "1007", "amount": 250}'
    """
    if not tool.strip() or "=" in tool:
        raise InputError("the tool's name is missing. Give it first, as in: check bash command=ls")
    call = Call(
        tool,
        _merged("argument", [*_objects("--args", args), *_pairs(pairs)]),
        session=session,
        user=user,
        agent=agent,
        cwd=Path(cwd or ".").absolute(),
        context=_merged("context key", _objects("--context", context)),
    )
    with load_policy().guard(dry_run=True) as guard:
        decision = guard.check(call)
        shown = masked_args(guard, decision.call)
        parts = guard.explain(call) if explain else []
    if decision.rule is None and (name := portable.BY_OWN_NAME.get(tool, tool)) != tool:
        output.say(f"Note: a coding agent's {tool} is called {name} in rules. Check that instead.")
    if layout == "json":
        rules = {"rules": explanation.records(parts)} if explain else {}
        output.write(json_text.dump(_record(decision, shown) | rules) + "\n")
    else:
        output.write_table(((label, "dim"), cell) for label, cell in _summary(decision, shown))
        if explain:
            explanation.write(parts)
    click.get_current_context().exit(_EXIT_STATUS[decision.verdict])


def _objects(option: str, texts: Sequence[str]) -> list[dict[str, Any]]:
    fix = """Give an object in quotes, as in '{"key": "value"}'."""
    try:
        values = [json_text.parse(text) for text in texts]
    except json_text.NotJson as error:
        raise InputError(f"{option} {error} {fix}") from None
    except json_text.JsonError as error:
        raise InputError(f"{option} {error}") from None
    for value in values:
        if not isinstance(value, dict):
            raise InputError(f"{option} is {json_text.describe_type(value)}. {fix}")
    return values


def _pairs(pairs: Sequence[str]) -> Iterator[dict[str, Any]]:
    for position, pair in enumerate(pairs, 1):
        key, equals, text = pair.partition("=")
        if not (key and equals):
            # Not quoted, because nothing has masked it.
            raise InputError(
                f"argument {position} after the tool is not KEY=VALUE. "
                'Name it, and quote any spaces, as in command="ls -l".'
            )
        yield {key: _value(key, text)}


def _value(key: str, text: str) -> Any:
    try:
        value = json_text.parse(text)
    except json_text.NotJson:
        return text
    except json_text.JsonError as error:
        if text.lstrip().startswith(("[", "{")):
            raise InputError(f"the value of {key!r} {error}") from None
        return text
    # A commit such as 12e4567 would otherwise become infinity.
    is_text = isinstance(value, str) or (isinstance(value, float) and not math.isfinite(value))
    return text if is_text else value


def _merged(noun: str, tables: Sequence[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for table in tables:
        if repeated := merged.keys() & table.keys():
            raise InputError(f"the {noun} {min(repeated)!r} is given twice. Keep one.")
        merged |= table
    return merged


def _record(decision: Decision, args: Mapping[str, Any] | None) -> dict[str, Any]:
    return {
        "tool": decision.call.tool,
        "args": args,
        "verdict": decision.verdict,
        "rule": decision.rule,
        "source": decision.source,
        "reason": decision.reason,
        "matched": decision.matched,
        "failed": decision.failed,
        "asks": list(map(_fields, decision.asks)),
        "shadow": list(map(_fields, decision.shadow)),
    }


def _fields(opinion: Opinion) -> dict[str, Any]:
    return {name: value for name, value in opinion._asdict().items() if name != "terms"}


def _summary(
    decision: Decision, args: Mapping[str, Any] | None
) -> Iterator[tuple[str, output.Cell]]:
    verdict = decision.verdict + (" (a failure, not a veto)" if decision.failed else "")
    yield "verdict", (verdict, f"bold {output.VERDICT_COLOURS[decision.verdict]}")
    yield "call", f"{decision.call.tool} {spell_args(args)}"
    yield "rule", decision.rule or "(default)"
    for label in ("source", "reason", "matched"):
        if text := getattr(decision, label):
            yield label, text
    if len(decision.asks) > 1:  # A single ask is the rule above.
        for opinion in decision.asks:
            yield "ask", _spell_opinion(opinion, "asks")
    for opinion in decision.shadow:
        yield "shadow", _spell_opinion(opinion, f"would {opinion.verdict}")


def _spell_opinion(opinion: Opinion, verb: str) -> str:
    source = f" ({opinion.source})" if opinion.source else ""
    matched = "" if opinion.matched in opinion.reason else f" [{opinion.matched}]"
    return f"{opinion.rule or 'the default'}{source} {verb}: {opinion.reason}{matched}"
