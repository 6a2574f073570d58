"""`toolveto check`: judge one call and explain the verdict."""

import contextlib
import itertools
import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from toolveto import Call, Decision, Explanation, Opinion, Policy
from toolveto_common import json_text, output, portable
from toolveto_common.errors import InputError
from toolveto_common.masking import masked_args, spell_args
from toolveto_common.options import json_objects, load_policy, policy_option
from toolveto_common.text import clip, iso_seconds, printable

_EXIT_STATUS = {"allow": 0, "deny": 1, "ask": 3}

_LONGEST_TEST = 70
#: What each hook does to a call, for a rule that has no opinion of it.
_ACTS = {
    "prompt": "hears the user",
    "rewrite": "rewrites the call",
    "claim": "is spent when the call runs",
    "post_tool": "sees the result",
    "observe": "records the call",
    "stop": "is asked at a stop",
}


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
@click.option("--time", "when", metavar="TIME", help="The time, as ISO text (default: now).")
@click.option("--prompt", metavar="TEXT", multiple=True, help="What the user typed before it.")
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
    when: str | None,
    prompt: tuple[str, ...],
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
    if (now := time.time() if when is None else iso_seconds(when)) is None:
        raise InputError("--time is not a date and time. Write it as 2027-01-04T09:30:00Z.")
    call = Call(
        tool,
        _merged("argument", [*json_objects("--args", args), *_pairs(pairs)]),
        session=session or ("check" if prompt else session),
        user=user,
        agent=agent,
        cwd=Path(cwd or ".").absolute(),
        context=_merged("context key", json_objects("--context", context)),
    )
    # What a hook prints must not mix with the verdict.
    with (
        contextlib.redirect_stdout(sys.stderr),
        load_policy().guard(dry_run=True, clock=lambda: now) as guard,
    ):
        for text in prompt:
            guard.hear(
                text, call.session, user=user, agent=agent, cwd=call.cwd, context=call.context
            )
        decision = guard.check(call)
        shown = masked_args(guard, decision.call)
        layers = guard.policies
        has_exceptions = any(rule.selector.exceptions for each in layers for rule in each.rules)
        parts = guard.explain(call) if explain or has_exceptions else []
    excuses = _excuse_records(parts, layers)
    may_be_own_name = decision.rule is None and tool not in portable.TOOLS
    if may_be_own_name and (name := portable.by_own_name().get(tool, tool)) != tool:
        output.say(f"Note: a coding agent's {tool} is called {name} in rules. Check that instead.")
    if layout == "json":
        rules = {"rules": _explanation_records(parts, layers)} if explain else {}
        output.write(json_text.dump(_record(decision, shown) | {"excused": excuses} | rules) + "\n")
    else:
        rows = [
            *_summary(decision, shown, layers),
            *(("excused", _spell_excuse(e)) for e in excuses),
        ]
        output.write_table(((label, "dim"), cell) for label, cell in rows)
        if explain:
            _write_explanation(parts, layers)
    click.get_current_context().exit(_EXIT_STATUS[decision.verdict])


def _pairs(pairs: Sequence[str]) -> Iterator[dict[str, Any]]:
    for position, pair in enumerate(pairs, 1):
        key, equals, text = pair.partition("=")
        if not (key and equals):
            # The argument is not quoted in the message, because nothing has masked it.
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
    # A commit's hash such as 12e4567 would otherwise become infinity.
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
        "message": decision.message,
        "failed": decision.failed,
        "asks": list(map(_fields, decision.asks)),
        "shadow": list(map(_fields, decision.shadow)),
    }


def _fields(opinion: Opinion) -> dict[str, Any]:
    names = ("verdict", "rule", "reason", "source", "matched", "failed", "opaque")
    return {name: getattr(opinion, name) for name in names}


def _summary(
    decision: Decision, args: Mapping[str, Any] | None, layers: Sequence[Policy]
) -> Iterator[tuple[str, output.Cell]]:
    verdict = decision.verdict + (" (a failure, not a veto)" if decision.failed else "")
    yield "verdict", (verdict, f"bold {output.VERDICT_COLOURS[decision.verdict]}")
    yield "call", f"{decision.call.tool} {spell_args(args)}"
    yield "rule", decision.rule or "(default)"
    for layer in layers if len(layers) > 1 and decision.source else ():
        written = [(rule.id, rule.source) for rule in layer.rules]
        written += [("floor", floor.source) for floor in layer.floors]
        if (decision.rule, decision.source) in written:
            yield "layer", _spell_layer(layer)
    for label in ("source", "reason", "matched"):
        if text := getattr(decision, label):
            yield label, text
    if len(decision.asks) > 1:  # A single ask is the rule above.
        for opinion in decision.asks:
            yield "ask", _spell_opinion(opinion, "asks")
    for opinion in decision.shadow:
        yield "shadow", _spell_opinion(opinion, f"would {opinion.verdict}")


def _spell_layer(layer: Policy) -> str:
    return layer.hide(f"{layer.name} {layer.revision or ''}".rstrip())


def _excuse_records(parts: Sequence[Explanation], layers: Sequence[Policy]) -> list[dict[str, Any]]:
    """The exceptions without which a rule would apply to the call."""
    return [
        {
            "rule": part.rule,
            "source": source,
            "reason": layers[part.layer].hide(table["reason"]),
            "until": str(table["until"]) if "until" in table else None,
        }
        for part in parts
        for source, table in part.excused_by
    ]


def _spell_excuse(excuse: Mapping[str, Any]) -> str:
    until = f", until {excuse['until']}" if excuse["until"] else ""
    return f"from {excuse['rule']} by {excuse['source']}{until}: {excuse['reason']}"


def _spell_opinion(opinion: Opinion, verb: str) -> str:
    source = f" ({opinion.source})" if opinion.source else ""
    matched = "" if opinion.matched in opinion.reason else f" [{opinion.matched}]"
    return f"{opinion.rule or 'the default'}{source} {verb}: {opinion.reason}{matched}"


def _write_explanation(parts: Sequence[Explanation], layers: Sequence[Policy]) -> None:
    """Print the pieces of a call, and each rule's part in the verdict."""
    if not parts:
        output.write("\nNo rule or floor has this tool in its scope.\n")
        return
    if pieces := dict.fromkeys(each.piece for part in parts for each in part.findings):
        output.write("\nPieces\n")
        output.write_table(["", piece] for piece in pieces)
    for at, in_layer in itertools.groupby(parts, lambda part: part.layer):
        whose = f", in layer {at + 1}: {_spell_layer(layers[at])}" if len(layers) > 1 else ""
        output.write(f"\nRules in scope{printable(whose)}\n")
        output.write_table(row for part in in_layer for row in _explanation_rows(part))


def _explanation_records(
    parts: Sequence[Explanation], layers: Sequence[Policy]
) -> list[dict[str, Any]]:
    return [
        {
            "rule": part.rule,
            "kind": part.kind,
            "source": part.source,
            "layer": layers[part.layer].hide(layers[part.layer].name),
            "excused": bool(part.excused_by),
            "shadow": part.shadow,
            "applies": part.applies,
            "verdict": part.opinion and part.opinion.verdict,
            "reason": part.opinion and part.opinion.reason,
            "findings": [each._asdict() for each in part.findings],
        }
        for part in parts
    ]


def _explanation_rows(part: Explanation) -> Iterator[list[output.Cell]]:
    yield ["", part.rule, *_part_played(part)]
    for each in part.findings:
        # A test that did not match is shown only for a rule that permits, or in an `unless`.
        if each.answer != "no" or (part.applies and (part.permits or each.is_unless)):
            test = f"{'unless ' if each.is_unless else ''}{clip(each.test, _LONGEST_TEST)}"
            yield ["", "", (f"  {each.answer}", "dim"), (f"{each.piece}  ({test})", "dim")]


def _part_played(part: Explanation) -> tuple[output.Cell, output.Cell]:
    extent = " in part" if part.is_partial else ""
    if opinion := part.opinion:
        verdict = f"{'would ' if part.shadow else ''}{opinion.verdict}{extent}"
        return (verdict, output.VERDICT_COLOURS.get(opinion.verdict, "")), opinion.reason
    if part.excused_by:
        return ("excused", "green"), f"An exception in {part.excused_by[0][0]} covers the call."
    if not part.applies:
        return ("no match", "dim"), ""
    if part.kind == "floor":
        return f"covers{extent}", part.source or ""
    acts = [act for hook, act in _ACTS.items() if hook in part.hooks]
    listed = " and ".join(filter(None, [", ".join(acts[:-1]), *acts[-1:]]))
    return "no objection", listed and f"It {listed}."
