"""Which rules two policies do not share, and what each rule reads to reach its opinion."""

import functools
import json
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import attrs

from toolveto import Call, Guard, Policy, Profile, Rule, Scope, ValuePath
from toolveto_common.profiles import BEFORE_THE_TOOL, call_paths_in_settings, profile_of
from toolveto_common.text import fold

ANY_ARGUMENT = "*"

# Any other op, such as `path`, may look at the call's folder.
_OPS_OF_THE_VALUE_ALONE = frozenset(
    {"equals", "contains", "regex", "glob", "gt", "ge", "lt", "le", "exists"}
    | {"shell", "host", "sql", "sql_table", "during"}
)
_MOST_TOOLS_CACHED = 4096
_FLOOR_PROFILE = Profile(results="keeps", memory="none")


@attrs.frozen(eq=False, kw_only=True)
class Part:
    """A rule or a floor, with what its opinion depends on."""

    id: str
    #: Equal for two parts that judge alike, whatever their ids and reasons.
    content: Hashable
    #: The tools that it judges.
    scope: Scope
    #: The top-level arguments that it reads, or ANY_ARGUMENT.
    arguments: frozenset[str]
    #: What else it reads, such as `cwd`, `context`, `result`, `prompt`, `time` and `clock`.
    inputs: frozenset[str]
    rule: Rule | None = None
    profile: Profile = _FLOOR_PROFILE
    #: The tools whose calls it remembers.
    remembers: Scope = attrs.Factory(Scope)
    #: Which of the guard's `defaults` it may lift, if any. A rule lifts only its own layer's.
    lifts: int | None = None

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
        self.default_changed = defaults(old) != defaults(new)
        self.involved = functools.lru_cache(_MOST_TOOLS_CACHED)(self._involved)

    def __bool__(self) -> bool:
        return self.default_changed or bool(self.changed)

    def _involved(self, tool: str, aliases: tuple[str, ...] | None) -> Involved:
        """The parts that judge or remember a tool. `aliases` is None if it was not recorded."""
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
    withholds = any(each.profile.results == "withholds" for each in edits)
    shared_states = {each.profile.shared_state for each in edits} - {""}

    def is_affected(part: Part) -> bool:
        learns_from_results = bool(part.remembers) and part.has("post_tool")
        return learns_from_results and (withholds or part.profile.shared_state in shared_states)

    return [
        attrs.evolve(part, inputs=part.inputs | {"result"}) if is_affected(part) else part
        for part in parts.values()
    ]


def defaults(guard: Guard) -> list[str]:
    """The default of each layer in which that is not to allow."""
    return [policy.default for policy in guard.policies if policy.default != "allow"]


def _parts(guard: Guard) -> list[Part]:
    parts: list[Part] = []
    strict = [policy for policy in guard.policies if policy.default != "allow"]
    for policy in guard.policies:
        default = strict.index(policy) if policy in strict else None
        rewrites_below = sum(part.has("rewrite") for part in parts)
        parts += _parts_of(policy, bool(guard.approver), default, rewrites_below)
    return parts


def _parts_of(
    policy: Policy, has_approver: bool, default: int | None, rewrites_below: int
) -> Iterator[Part]:
    rewriters = 0
    for rule in policy.rules:
        if rule.shadow or rule.hooks.keys() <= {"observe", "mask", "stop"}:
            continue
        profile = profile_of(rule)
        rewriters += "rewrite" in rule.hooks
        lifts = default if {"allow", "ask"}.intersection(profile.verdicts) else None
        exceptions = [_without(each.table, "rule", "reason") for each in rule.selector.exceptions]
        content = (
            _spell([_without(rule.table, "id", "reason"), *exceptions]),
            lifts,
            rule.on_opaque,
            # Only the order of rewrites matters.
            (rewrites_below, rewriters) if "rewrite" in rule.hooks else None,
            has_approver if "approver" in profile.reads else None,
            rule.folder if "folder" in profile.reads else None,
        )
        settings = list(_settings([rule.table, *exceptions]))
        settings += [("callpath", path) for path in (*profile.reads, *call_paths_in_settings(rule))]
        settings += [("callpath", "prompt")] * ("prompt" in rule.hooks)
        arguments, inputs = _read_by(settings)
        judged = _judged(rule, profile)
        watched = [pattern for each in rule.declared.watches for pattern in each.scope.patterns]
        judges_by_memory = profile.memory != "none" and bool(judged)
        yield Part(
            id=rule.id,
            content=content,
            scope=Scope(judged),
            arguments=arguments,
            inputs=inputs,
            rule=rule,
            profile=profile,
            remembers=Scope(watched * judges_by_memory + judged * profile.counts),
            lifts=lifts,
        )
    for floor in policy.floors:
        arguments, inputs = _read_by(list(_settings(floor.tables)))
        yield Part(
            id="floor",
            content=_spell(floor.tables),
            scope=Scope("*"),
            arguments=arguments,
            inputs=inputs,
        )


def _judged(rule: Rule, profile: Profile) -> list[str]:
    """The patterns of the tools whose verdict a rule can change."""
    hooks = BEFORE_THE_TOOL if profile.verdicts else ("rewrite",)
    rules = (each for each in (rule, rule.companion) if each and each.hooks.keys() & hooks)
    return [pattern for each in rules for pattern in each.selector.scope.patterns]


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
    """The arguments, and the other inputs, that a rule's settings name."""
    arguments, inputs = set(), set()
    for key, text in settings:
        if key == "op" and text not in _OPS_OF_THE_VALUE_ALONE:
            inputs.add("cwd")
        elif key == "resultpath":
            inputs.add("result")
        elif key in ("parampath", "callpath", "valuefrom") and text:
            path = f"args.{text}" if key == "parampath" else text.removeprefix("this_call.")
            steps = ValuePath(path).steps
            if steps[0] != "args":
                inputs.add(steps[0])
            else:
                arguments.add(ANY_ARGUMENT if steps[1:2] in ((), ("**",)) else steps[1])
    return frozenset(arguments), frozenset(inputs)


def _without(table: Mapping[str, Any], *labels: str) -> dict[str, Any]:
    return {key: table[key] for key in table if key not in labels}


def _spell(table: object) -> str:
    return json.dumps(table, sort_keys=True, default=str)
