"""Checks of what composes policies: exceptions, values, and rewrites that a base undoes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from toolveto import Policy, ValuePath
from toolveto_common.resolution import PACK_PREFIX
from toolveto_common.text import fold
from toolveto_workbench._linting.conditions import excludes
from toolveto_workbench._linting.model import Entry, Finding, Layer, exception_lines, lines_of
from toolveto_workbench._linting.names import contains, may_meet

_REMOVED = object()

#: An argument's path, and the value that a rewrite gives it.
_Change = tuple[tuple[str, ...], Any]


def expired(exception: Entry) -> Finding:
    return exception.finding(
        "expired-exception",
        "Its exception has expired, so the rule applies to those calls again.",
        "Remove the exception, or move its `until`.",
    )


def misses(exception: Entry, rule: Entry) -> tuple[str, str] | None:
    """The cause and the fix, if an exception covers no call that its rule selects."""
    if rule.reads_environment:
        return None
    fix = "Correct the exception, or remove it."
    if not any(may_meet(one, other) for one in exception.patterns for other in rule.patterns):
        return f"it names none of the rule's tools ({rule.selector.scope})", fix
    for excused in exception.matcher:
        if any(excludes(excused, selected) for selected in rule.matcher):
            return f"the rule selects no value of {excused.path} that it covers", fix
    return None


def has_whole(base: Layer, rule: Entry) -> bool:
    """Whether a base has this very rule, with no exception."""
    assert rule.rule
    return any(
        each.table == rule.rule.table and not each.selector.exceptions for each in base.policy.rules
    )


def exceptions_to_disabled(policy: Policy) -> Iterator[Finding]:
    tables = policy.document.get("exceptions", ())
    named = [str(value) for table in tables for key, value in table.items() if fold(key) == "rule"]
    in_force = {rule.id for rule in policy.rules}
    for rule in dict.fromkeys(named):
        if rule in policy.disabled and rule not in in_force:
            line = next(iter(exception_lines(policy.source, rule)), None)
            cause = "Its exception excuses nothing: the whole rule is disabled."
            fix = "Take the rule out of `disable`, or remove the exception."
            yield Finding("idle-exception", policy.source, line, rule, cause, fix)


def unused_values(policy: Policy) -> Iterator[Finding]:
    """The findings for a file's own values. Those of what it includes may serve other files."""
    for name, value in policy.values.items():
        if value.is_used or value.source != policy.source or value.source.startswith(PACK_PREFIX):
            continue
        # A file with nothing but values is there for others to use.
        if not (policy.rules or policy.floors or policy.bases):
            return
        fix = (
            f'Use it as {{ ref = "{name}" }}, or remove it. If it is for files that extend this '
            f"one, write `# lint: ignore unused-value` above it."
        )
        line = _line_of_value(policy.source, name)
        cause = "No rule, floor or exception uses it."
        yield Finding("unused-value", policy.source, line, None, cause, fix, value=name)


def _line_of_value(file: str, name: str) -> int | None:
    sets_it = re.compile(rf"""\s*["']?{re.escape(name)}["']?\s*[=.]""")
    is_inside = False
    for number, line in enumerate(lines_of(file), 1):
        if is_inside and sets_it.match(line):
            return number
        is_inside = is_inside or bool(re.match(r"\s*\[\s*values\s*\]", line, re.IGNORECASE))
    return None


def undone_rewrite(entry: Entry, bases: Sequence[Layer]) -> str | None:
    """The cause, if a base's rewrite, which runs later, always replaces one of a rule's changes."""
    own = list(_changes(entry, ("remove", "defaults", "set"))) if entry.is_enforced else []
    for base in bases if own else ():
        for other in base.rules:
            later = list(_changes(other, ("remove", "set"))) if other.is_enforced else []
            if not later or other.selector.is_conditional:
                continue
            if not all(any(contains(w, each) for w in other.patterns) for each in entry.patterns):
                continue
            for steps, value in own:
                final = [v for path, v in later if steps[: len(path)] == path]
                if final and final[-1] != value:
                    return (
                        f"Its change to {'.'.join(steps)} never reaches the tool: in the base "
                        f"{base.policy.name}, {other.id!r} rewrites that argument afterwards."
                    )
    return None


def _changes(entry: Entry, keys: Sequence[str]) -> Iterator[_Change]:
    """What a `rewrite` rule does under some of its keys. Other kinds do not say what they set."""
    for key in keys if entry.rule and entry.rule.kind == "rewrite" else ():
        written = getattr(entry.rule and entry.rule.plugin, key)
        table = dict.fromkeys(written, _REMOVED) if key == "remove" else written
        for path, value in table.items():
            yield from _leaves(ValuePath(path).steps, value)


def _leaves(steps: tuple[str, ...], value: Any) -> Iterator[_Change]:
    if isinstance(value, Mapping) and value and "value_from" not in value:
        for key, inner in value.items():
            yield from _leaves((*steps, key), inner)
    else:
        yield steps, value
