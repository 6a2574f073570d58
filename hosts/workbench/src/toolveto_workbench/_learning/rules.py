"""Limits as rules, and those as TOML that is pleasant to edit."""

import itertools
import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import attrs

from toolveto_common.text import counted
from toolveto_workbench._learning.limits import Limit
from toolveto_workbench._learning.values import DRASTIC, fewest

_NOUNS = {
    "shell": "commands",
    "sql": "statements",
    "host": "hosts",
    "path": "folders",
    "gt": "ceiling",
    "equals": "values",
}
_RUNS_ANYTHING = frozenset({"bash", "sh", "python", "node", "perl", "ruby", "php", "source"})

# Text after a semicolon that is not in a string. Each statement is also judged by the `sql` test.
_SECOND_STATEMENT = r"""^(?:[^';]|'[^']*')*;\s*[^\s;]"""

_WIDTH = 100
_INDENT = "  "


@attrs.frozen
class Draft:
    """A rule, whose id may not be unique yet, and the comment above it."""

    id: str
    comment: str
    keys: dict[str, Any]


def draft_rules(calls: Mapping[str, int], limits: Sequence[Limit]) -> list[Draft]:
    """The rules for these limits. `calls` counts each tool's calls."""
    shells: dict[str, Limit] = {}
    others = []
    for limit in sorted(limits, key=lambda each: (not each.required, each.path.text)):
        if limit.op == "shell" and limit.tool not in shells:
            shells[limit.tool] = limit
        else:
            others.append(limit)
    drafts = []
    if tools := sorted(calls.keys() - shells.keys()):
        seen = f"{counted(len(tools), 'tool')}, in {counted(sum(calls[t] for t in tools), 'call')}."
        drafts.append(Draft("tools-seen", seen, {"kind": "allowlist", "scope": tools}))
    for tool in sorted(shells):
        drafts += _shell_rules(shells[tool], calls[tool])
    groups = [list(alike) for _, alike in itertools.groupby(sorted(others, key=_test), _test)]
    questions = list(map(_question, groups))
    questions += [draft for limit in others if limit.op == "sql" for draft in _sql_rules(limit)]
    drafts += sorted(questions, key=lambda draft: (draft.keys["scope"], draft.id))
    return _with_unique_ids(drafts)


def _shell_rules(limit: Limit, calls: int) -> Iterator[Draft]:
    name, allow = _slug(limit.tool), {"kind": "allowlist", "scope": [limit.tool]}
    on = {"param_path": limit.path.text, "op": "shell"}
    values = _broadest(sorted(limit.values))
    if values:
        comment = f"{counted(len(values), 'command')}, in {counted(calls, 'call')}."
        comment += " Each may have further arguments."
        if open_ended := sorted(_RUNS_ANYTHING & {value.split()[0] for value in values}):
            comment += f" These can run any code: {', '.join(open_ended)}."
        yield Draft(f"{name}-commands", comment, {**allow, "matcher": {**on, "value": values}})
    if limit.exact:
        matcher = {**on, "exact": True, "value": sorted(limit.exact)}
        comment = f"Seen {counted(limit.exact.total(), 'time')}, with no subcommand."
        yield Draft(f"{name}-exact-commands", comment, {**allow, "matcher": matcher})
    if len(limit.path.steps) == 1 and limit.field.given < calls:
        comment = f"{counted(calls - limit.field.given, 'call')} had no command."
        yield Draft(f"{name}-no-command", comment, {**allow, "unless": {**on, "op": "exists"}})
    allowed = {value.removeprefix("sudo ") for value in values}
    unseen = [use for use in DRASTIC if use not in limit.drastic and use.split(" -")[0] in allowed]
    if unseen:
        keys = {**allow, "kind": "ask", "matcher": {**on, "value": unseen}}
        yield Draft(f"{name}-drastic-flags", "Never seen, but allowed by the list above.", keys)


def _sql_rules(limit: Limit) -> Iterator[Draft]:
    name, ask = _slug(limit.tool), {"kind": "ask", "scope": [limit.tool]}
    on = {"param_path": limit.path.text}
    if "several" not in limit.drastic:
        keys = {**ask, "matcher": {**on, "op": "regex", "value": _SECOND_STATEMENT}}
        yield Draft(f"{name}-second-statement", "No call had more than one statement.", keys)
    if "unbounded" not in limit.drastic and limit.values.keys() & {"update", "delete"}:
        keys = {**ask, "matcher": {**on, "op": "sql", "value": "unbounded"}}
        yield Draft(f"{name}-every-row", "No call changed every row of a table.", keys)


def _broadest(values: list[str]) -> list[str]:
    """The values that no other covers: `git stash list` goes if there is `git stash`."""
    verbs = re.compile(r"(git|docker|npm|pnpm|yarn|gh|kubectl)( [a-z]+){2,}")
    return [v for v in values if not (verbs.fullmatch(v) and v.rpartition(" ")[0] in values)]


def _test(limit: Limit) -> tuple[str, str, bool, bool, list[Any]]:
    """A key that is equal for limits that can share a rule."""
    if limit.op == "gt":
        return limit.op, limit.path.text, False, False, [limit.ceiling]
    values = sorted(limit.values)
    may_be_blank = bool(limit.field.blanks) or "*" in limit.path.steps
    values = fewest(values) if limit.op == "path" else values
    return limit.op, limit.path.text, limit.required, may_be_blank, values


def _question(alike: list[Limit]) -> Draft:
    first = alike[0]
    _, path, required, may_be_blank, values = _test(first)
    tools = sorted(limit.tool for limit in alike)
    keys: dict[str, Any] = {"kind": "ask", "scope": tools}
    seen = f"Seen {counted(sum(limit.field.count for limit in alike), 'time')}"
    if first.op == "gt":
        keys["matcher"] = {"param_path": path, "op": "gt", "value": first.ceiling}
        comment = f"{seen}, never above a third of this."
        if any(limit.is_bounded for limit in alike):
            comment = f"{seen}, never above this unless a person was asked."
    else:
        if not required:
            given = {"op": "glob", "value": "?*"} if may_be_blank else {"op": "exists"}
            keys["matcher"] = {"param_path": path, **given}
        if values:
            keys["unless"] = {"param_path": path, "op": first.op, "value": values}
        comment = f"{seen}." if values else f"{seen}, but nothing in it could be written here."
        if first.op == "sql":
            comment += " Give the test a `dialect`, or SQL that is not standard is asked about."
    owner = tools[0] if len(tools) == 1 else ""
    name = [step for step in first.path.steps if step != "*"][-1]
    return Draft(_slug(f"{owner} {name} {_NOUNS[first.op]}"), comment, keys)


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower())) or "tool"


def _with_unique_ids(drafts: list[Draft]) -> list[Draft]:
    unique: dict[str, Draft] = {}
    for draft in drafts:
        names = itertools.chain([draft.id], (f"{draft.id}-{n}" for n in itertools.count(2)))
        name = next(name for name in names if name not in unique)
        unique[name] = attrs.evolve(draft, id=name)
    return list(unique.values())


def lay_out(drafts: Sequence[Draft], calls: int, pack: str | None) -> str:
    head = [
        f"# Learned from {counted(calls, 'call')}. It allows what was done, not what is safe,",
        "# so read it before you use or share it. Anything else is asked about.",
        "version = 1",
        'default = "ask"',
        *([_pair("include", [pack])] if pack else []),
    ]
    return "\n\n".join(["\n".join(head), *map(_rule, drafts)]) + "\n"


def _rule(draft: Draft) -> str:
    comment = textwrap.wrap(draft.comment, _WIDTH, initial_indent="# ", subsequent_indent="# ")
    pairs = [_pair(key, value) for key, value in {"id": draft.id, **draft.keys}.items()]
    return "\n".join([*comment, "[[rules]]", *pairs])


def _pair(key: str, value: Any) -> str:
    if key == "scope" and len(value) == 1:
        value = value[0]
    line = f"{key} = {_spell(value, wrap=False)}"
    return line if len(line) <= _WIDTH else f"{key} = {_spell(value, wrap=True)}"


def _spell(value: Any, *, wrap: bool) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{k} = {_spell(v, wrap=wrap)}' for k, v in value.items())} }}"
    if isinstance(value, list):
        items = [_spell(item, wrap=False) for item in value]
        return _wrapped(items) if wrap else f"[{', '.join(items)}]"
    if isinstance(value, Decimal):
        return f"{value:,f}".replace(",", "_")
    # For printable text, JSON's escapes are TOML's. ASCII survives any terminal's encoding.
    return "".join(
        c if c.isascii() else f"\\U{ord(c):08X}" for c in json.dumps(value, ensure_ascii=False)
    )


def _wrapped(items: list[str]) -> str:
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) + 2 <= _WIDTH:
            lines[-1] += f" {item},"
        else:
            lines.append(f"{_INDENT}{item},")
    return "\n".join(["[", *lines, "]"])
