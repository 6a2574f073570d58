"""What a rule may do: its kind's profile, less whatever its hooks and traits rule out."""

from collections.abc import Iterator
from typing import Any

import attrs

from toolveto import CallPath, Profile, Rule, Scope, Selector

BEFORE_THE_TOOL = ("rewrite", "pre_tool", "claim")
_WRITING_HOOKS = ("prompt", "claim", "post_tool", "observe")


def profile_of(rule: Rule) -> Profile:
    """The profile of a rule together with its companion."""
    said = rule.declared.profile
    hooks = {hook for each in (rule, rule.companion) if each for hook in each.hooks}
    judged_with = arguments_taken(rule, BEFORE_THE_TOOL)
    written_with = arguments_taken(rule, _WRITING_HOOKS)
    writes_state = "ctx" in written_with
    sees_call = "call" in judged_with or (writes_state and "ctx" in judged_with)
    can_read = {
        "result": "result" in written_with,
        "clock": "ctx" in judged_with,
        "approver": "ctx" in judged_with,
        "folder": True,
    }
    verdicts = tuple(
        each
        for each in said.verdicts
        if "pre_tool" in hooks or (each == "deny" and "claim" in hooks)
    )
    effect = "permit" if verdicts == ("allow",) else "restrict"
    is_plain = hooks == {"pre_tool"} and len(verdicts) == 1 and rule.traits.effect == effect
    may_share = writes_state and said.memory == "unknown"
    return attrs.evolve(
        said,
        verdicts=verdicts,
        unconditional=said.unconditional and is_plain and not rule.companion,
        results=said.results if "post_tool" in hooks else "keeps",
        reads=tuple(each for each in said.reads if can_read.get(each, sees_call)),
        adds=said.adds if "rewrite" in hooks else (),
        memory=said.memory if writes_state else "none",
        counts=said.counts and writes_state and "ctx" in judged_with,
        # Rules of one kind are the likeliest to share state under a name that is not known.
        shared_state=said.shared_state or (rule.kind if may_share else ""),
    )


def arguments_taken(rule: Rule, hooks: tuple[str, ...]) -> set[str]:
    """The arguments that these hooks of a rule, or of its companion, take."""
    rules = filter(None, (rule, rule.companion))
    return {name for each in rules for hook in hooks for name in each.hooks.get(hook, ())}


def selectors_in_settings(rule: Rule) -> Iterator[Selector]:
    """The other calls that a rule names, in settings of the type Selector or Scope."""
    for item in _given_settings(rule):
        if isinstance(item, Selector | Scope):
            yield Selector(item) if isinstance(item, Scope) else item


def call_paths_in_settings(rule: Rule) -> list[str]:
    """The paths that a rule names in settings of the type CallPath."""
    return [str(item) for item in _given_settings(rule) if isinstance(item, CallPath)]


def _given_settings(rule: Rule) -> Iterator[Any]:
    for field in attrs.fields(type(rule.plugin)) if attrs.has(type(rule.plugin)) else ():
        value = getattr(rule.plugin, field.name) if field.alias in rule.table else ()
        yield from value if isinstance(value, list | tuple) else [value]
