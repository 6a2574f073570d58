"""The change to a base, an exception or a value that is behind a changed verdict."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from toolveto import STRICTNESS, Decision, Policy, Rule
from toolveto_common.text import fold

_OLD = 0


class Edits:
    """Two policies' layers, each paired with the one that took its place."""

    def __init__(self, old: Sequence[Policy], new: Sequence[Policy]) -> None:
        self._sides = old, new
        pairs = _paired(old, new)
        self._counterparts = dict(pairs), {after: before for before, after in pairs}
        self._cached = functools.cache(self._describe)

    def behind(self, old: Decision, new: Decision) -> str | None:
        """The edit in words, looked for first at the rule that gave the stricter verdict."""
        sides = sorted(enumerate((old, new)), key=lambda pair: -STRICTNESS[pair[1].verdict])
        found = (self._cached(side, decision.rule, decision.source) for side, decision in sides)
        return next(filter(None, found), None)

    def _describe(self, side: int, id: str | None, source: str | None) -> str | None:
        for layer in self._sides[side]:
            rule = next((r for r in layer.rules if (r.id, r.source) == (id, source)), None)
            is_floors = id == "floor" and any(floor.source == source for floor in layer.floors)
            if not (rule or is_floors or (id is None and source == layer.source)):
                continue
            other = self._counterparts[side].get(layer)
            if other is None:
                noun = "layer" if layer is self._sides[side][-1] else "base"
                return f"The {noun} {layer.name} {'was dropped' if side == _OLD else 'is new'}."
            order = 1 if side == _OLD else -1
            written = rule.written if rule else layer.document.get("floor") if is_floors else None
            edits = list(_changed_values(written, *(layer, other)[::order]))
            twin = next((each for each in other.rules if each.id == id), None)
            if rule and twin:
                edits += _changed_exceptions(*(rule, twin)[::order])
            if edits:
                return " ".join(edits)
        return None


def changed_host_settings(old: Sequence[Policy], new: Sequence[Policy]) -> dict[str, list[str]]:
    """By rule, the settings that a host applies outside any call, and that are not as they were."""
    kept = set()
    for before, after in _paired(old, new):
        # A lower layer makes the grants, so a rule that moves to another has changed.
        if old.index(before) - new.index(after) in (0, len(old) - len(new)):
            both = _host_settings(before).keys() & _host_settings(after).keys()
            kept |= {(layer, key) for layer in (before, after) for key in both}
    changed: dict[str, list[str]] = {}
    for layer in (*new, *old):
        for key, rule in _host_settings(layer).items():
            if (layer, key) not in kept and key[0] not in changed.setdefault(rule, []):
                changed[rule].append(key[0])
    return changed


def _host_settings(layer: Policy) -> dict[tuple[str, str, bool], str]:
    """Each such setting's name, value and mode, with the id of its rule."""
    return {
        (name, repr(rule.table.get(name)), rule.shadow): rule.id
        for rule in layer.rules
        for name in rule.declared.profile.host_settings
    }


def _paired(old: Sequence[Policy], new: Sequence[Policy]) -> list[tuple[Policy, Policy]]:
    """Layers are paired by name, then by their files' names, and what is left by position."""
    before, after = list(old), list(new)
    pairs = []
    for key in (lambda layer: layer.name, lambda layer: PurePath(layer.source).name):
        for layer in list(before):
            if (twin := next((each for each in after if key(each) == key(layer)), None)) is None:
                continue
            pairs.append((layer, twin))
            before.remove(layer)
            after.remove(twin)
    if old[-1] in before and new[-1] in after:
        pairs.append((before.pop(), after.pop()))
    # Bases that have a `name` are what they say. The others may be one file under a new path.
    before, after = ([e for e in left if e.name == e.source] for left in (before, after))
    return pairs + (list(zip(before, after, strict=True)) if len(before) == len(after) else [])


def _changed_values(written: Any, old: Policy, new: Policy) -> Iterator[str]:
    before, after = (
        {name: value.expanded for each in layer.layers for name, value in each.values.items()}
        for layer in (old, new)
    )
    for name in dict.fromkeys(_refs_in(written)):
        if name in before and name in after and before[name] != after[name]:
            # Text is left out, since it may be long, or what a rule is there to hide.
            are_numbers = all(type(each[name]) in (int, float) for each in (before, after))
            how = f" from {before[name]} to {after[name]}" if are_numbers else ""
            yield f"The value {name} changed{how}."


def _changed_exceptions(old: Rule, new: Rule) -> Iterator[str]:
    before, after = ([each.table for each in rule.selector.exceptions] for rule in (old, new))
    gone = dict.fromkeys(table["reason"] for table in before if table not in after)
    come = dict.fromkeys(table["reason"] for table in after if table not in before)
    for reason in gone | come:
        state = "is new" if reason not in gone else "changed" if reason in come else "was removed"
        yield f'The exception "{reason}" {state}.'


def _refs_in(written: Any) -> Iterator[str]:
    if isinstance(written, Mapping):
        for key, inner in written.items():
            is_ref = len(written) == 1 and fold(key) == "ref" and isinstance(inner, str)
            yield from [inner] if is_ref else _refs_in(inner)
    elif isinstance(written, list | tuple):
        for inner in written:
            yield from _refs_in(inner)
