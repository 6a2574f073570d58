"""Which rules two policies do not share, and what each rule reads to reach its opinion."""

from __future__ import annotations

import functools
import json
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import attrs

from toolveto import Call, Guard, Policy, Rule, Scope, ValuePath
from toolveto_common.text import fold
from toolveto_workbench._linting.model import known_kind

__all__ = ["ANY_ARGUMENT", "Differences", "Involved", "Part"]

ANY_ARGUMENT = "*"

_BEFORE_THE_TOOL = frozenset({"rewrite", "pre_tool", "claim"})
_KINDS_THAT_REMEMBER = ("quota", "loop", "flow", "requires", "gated-allowlist")
_KINDS_THAT_READ_ANY_ARGUMENT = ("loop", "gated-allowlist", "dlp")
# Any other op, such as `path`, may look at the call's folder.
_OPS_OF_THE_VALUE_ALONE = frozenset(
    {"equals", "contains", "regex", "glob", "gt", "ge", "lt", "le", "exists"}
    | {"shell", "host", "sql", "sql_table"}
)
_MOST_TOOLS_CACHED = 4096


@attrs.frozen(eq=False, kw_only=True)
class Part:
    """A rule or a floor, with what its opinion depends on.

    A kind from another package is taken to read all that its hooks are given.
    """

    id: str
    #: Equal for two parts that judge alike, whatever their ids and reasons.
    content: Hashable
    #: The tools that it judges.
    scope: Scope
    #: The top-level arguments that it reads, or ANY_ARGUMENT.
    arguments: frozenset[str]
    #: The call's other fields that it reads, such as `cwd` and `context`.
    fields: frozenset[str]
    rule: Rule | None = None
    #: Empty for a floor, and for a kind whose meaning is unknown.
    kind: str = ""
    #: The tools whose calls it remembers.
    remembers: Scope = attrs.Factory(Scope)
    reads_results: bool = False
    reads_clock: bool = False
    #: Whether it remembers each session apart.
    per_session: bool = True
    #: How many seconds it remembers a call for, if that is known.
    window: float | None = None

    @property
    def given(self) -> set[str]:
        """The arguments that its hooks take."""
        return (
            {name for names in self.rule.hooks.values() for name in names} if self.rule else set()
        )

    def has(self, hook: str) -> bool:
        rules = (self.rule, self.rule.companion) if self.rule else ()
        return any(hook in rule.hooks for rule in rules if rule)


class Involved(NamedTuple):
    """The parts that have to do with one tool."""

    changed: tuple[Part, ...]
    shared: tuple[Part, ...]
    remembering: tuple[Part, ...]


class Differences:
    """The parts of two guards' policies. One that both have appears once."""

    def __init__(self, old: Guard, new: Guard) -> None:
        self.old, self.new = _parts(old), _parts(new)
        by_content = {part.content: part for part in (*self.new, *self.old)}
        edited = {part.content for part in self.old} ^ {part.content for part in self.new}
        self.parts = _with_knock_on_effects(by_content, edited)
        self.changed = frozenset(
            part
            for part in self.parts
            if part.content in edited or part is not by_content[part.content]
        )
        self.default_changed = old.policies[0].default != new.policies[0].default
        self.involved = functools.lru_cache(_MOST_TOOLS_CACHED)(self._involved)

    def __bool__(self) -> bool:
        return self.default_changed or bool(self.changed)

    def _involved(self, tool: str, aliases: tuple[str, ...] | None) -> Involved:
        """`aliases` is None if the record does not give them."""
        call = Call(tool, aliases=aliases or ())

        def includes(scope: Scope) -> bool:
            return scope.includes(call) or (aliases is None and _may_be_an_alias(scope, tool))

        judging = [part for part in self.parts if includes(part.scope)]
        return Involved(
            tuple(part for part in judging if part in self.changed),
            tuple(part for part in judging if part not in self.changed),
            tuple(part for part in self.parts if includes(part.remembers)),
        )


def _may_be_an_alias(scope: Scope, tool: str) -> bool:
    """Whether a host could have given the tool a name in the scope, as `Bash` is for `bash`."""

    def bare(name: str) -> str:
        return fold(name.replace("__", ":").rpartition(":")[2])

    return any(bare(pattern) == bare(tool) and ":" not in pattern for pattern in scope.patterns)


def _with_knock_on_effects(parts: Mapping[Hashable, Part], edited: set[Hashable]) -> list[Part]:
    """Every part, as a new object if another's edit can change what it remembers."""
    edits = [parts[content] for content in edited]
    # A result that is withheld is not remembered, and only its data says whether it would be.
    withholds = any(map(_may_withhold, edits))
    sharing_state = {e.rule.kind for e in edits if e.rule and e.kind in ("", "gated-allowlist")}

    def is_affected(part: Part) -> bool:
        learns_from_results = bool(part.remembers) and part.has("post_tool")
        is_kin = part.rule is not None and part.rule.kind in sharing_state
        return learns_from_results and (withholds or is_kin)

    return [
        attrs.evolve(part, reads_results=True) if is_affected(part) else part
        for part in parts.values()
    ]


def _may_withhold(part: Part) -> bool:
    if part.rule and part.kind == "dlp":
        return bool(part.rule.plugin.results == "withhold")
    return not part.kind and part.has("post_tool")


def _parts(guard: Guard) -> list[Part]:
    return [part for policy in guard.policies for part in _parts_of(policy, bool(guard.approver))]


def _parts_of(policy: Policy, has_approver: bool) -> Iterator[Part]:
    rewriters = 0
    for rule in policy.rules:
        if rule.shadow or rule.hooks.keys() <= {"observe", "mask", "stop"}:
            continue
        kind = known_kind(rule)
        rewriters += "rewrite" in rule.hooks
        content = (
            _spell({key: rule.table[key] for key in rule.table if key not in ("id", "reason")}),
            rule.on_opaque,
            rewriters if "rewrite" in rule.hooks else None,  # Only their order matters.
            has_approver if kind in ("permissions", "") else None,
            None if kind else rule.folder,
        )
        yield _known(rule, kind, content) if kind else _unknown(rule, content)
    for floor in policy.floors:
        arguments, fields = _read_by(list(_settings(floor.tables)))

        yield Part(
            id="floor",
            content=_spell(floor.tables),
            scope=Scope("*"),
            arguments=arguments,
            fields=fields,
        )


def _known(rule: Rule, kind: str, content: Hashable) -> Part:
    settings, plugin = list(_settings(rule.table)), rule.plugin
    window = getattr(plugin, "window_seconds", None)
    if kind == "quota":
        settings += [("callpath", plugin.per), ("parampath", plugin.per)]
        settings += [("parampath", plugin.sum_param.text)] if plugin.sum_param else []
    elif kind == "requires":
        settings += [("parampath", path.text) for path in plugin.same]
        settings += [("callpath", "cwd") for path in plugin.same if path.text == "path"]
    elif kind in _KINDS_THAT_READ_ANY_ARGUMENT:
        settings.append(("parampath", ANY_ARGUMENT))
    arguments, fields = _read_by(settings)
    remembers = _watched(rule) + (() if kind in ("flow", "requires") else _judged(rule))
    return Part(
        id=rule.id,
        content=content,
        scope=Scope(() if kind == "stop-gate" else _judged(rule)),
        arguments=arguments,
        fields=fields,
        rule=rule,
        kind=kind,
        remembers=Scope(remembers if kind in _KINDS_THAT_REMEMBER else ()),
        reads_results=kind == "loop" or kind == "gated-allowlist" or "resultpath" in dict(settings),
        reads_clock=bool(window or getattr(plugin, "ttl_seconds", None)),
        per_session=kind != "quota" or plugin.per == "session",
        window=window,
    )


def _unknown(rule: Rule, content: Hashable) -> Part:
    hooks = [hook for each in (rule, rule.companion) if each for hook in each.hooks.items()]
    given = {name for hook, names in hooks if hook in _BEFORE_THE_TOOL for name in names}
    writes = [names for hook, names in hooks if hook in ("claim", "post_tool", "observe")]
    remembers = "ctx" in given and any("ctx" in names for names in writes)
    arguments, fields = _read_by(list(_settings(rule.table)))
    if "call" in given or remembers:
        arguments, fields = frozenset({ANY_ARGUMENT}), frozenset({"cwd", "context"})
    return Part(
        id=rule.id,
        content=content,
        scope=Scope(_judged(rule)),
        arguments=arguments,
        fields=fields,
        rule=rule,
        remembers=Scope(_watched(rule) + _judged(rule) if remembers else ()),
        reads_results=any("result" in names for names in writes),
        reads_clock="ctx" in given,
        per_session=False,
    )


def _judged(rule: Rule) -> tuple[str, ...]:
    """The patterns of the tools whose verdict it can change."""
    rules = (r for r in (rule, rule.companion) if r and _BEFORE_THE_TOOL & r.hooks.keys())
    return tuple(pattern for each in rules for pattern in each.selector.scope.patterns)


def _watched(rule: Rule) -> tuple[str, ...]:
    return tuple(pattern for watch in rule.declared.watches for pattern in watch.scope.patterns)


def _settings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a table, at any depth, with its key folded."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            if fold(name) == "env" and key in ("parampath", "callpath", "valuefrom", "op"):
                yield from (("parampath", ANY_ARGUMENT), ("callpath", "context"), ("op", ""))
            else:
                yield from _settings(inner, fold(name))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _settings(inner, key)
    elif isinstance(value, str):
        yield key, value


def _read_by(settings: list[tuple[str, str]]) -> tuple[frozenset[str], frozenset[str]]:
    """The arguments, and the call's other fields, that a rule's settings name."""
    arguments, fields = set(), set()
    for key, text in settings:
        if key == "op" and text not in _OPS_OF_THE_VALUE_ALONE:
            fields.add("cwd")
        elif key in ("parampath", "callpath", "valuefrom") and text:
            steps = ValuePath(f"args.{text}" if key == "parampath" else text).steps
            if steps[0] != "args":
                fields.add(steps[0])
            else:
                arguments.add(ANY_ARGUMENT if steps[1:2] in ((), ("**",)) else steps[1])
    return frozenset(arguments), frozenset(fields)


def _spell(table: object) -> str:
    return json.dumps(table, sort_keys=True, default=str)
