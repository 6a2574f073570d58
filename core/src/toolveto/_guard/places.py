"""Where each rule of a policy's layers keeps its state.

Trusted layers share one namespace, so a rule keeps its state when a base is put under its file, or
when it moves to a base. A rule that could reach the state of a lower layer's rule, or of a trusted
one, gets a place apart.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from toolveto._guard.context import StatePlace
from toolveto._policy.policy import Policy
from toolveto._policy.rules import Rule, canonical_json
from toolveto._state.transaction import namespace

# An edited rule with no id keeps its state under its first id, which a written id could spell.
_MADE_UP_ID = re.compile(r"(?P<kind>.+?)-[0-9a-f]{8}(-\d+)?\+*")


class Placed(NamedTuple):
    """One layer, its namespace, and each of its rules with its place."""

    policy: Policy
    namespace: str
    rules: list[tuple[Rule, StatePlace]]


def with_companions(policy: Policy) -> list[Rule]:
    return [each for rule in policy.rules for each in (rule, rule.companion) if each]


def place_layers(policy: Policy, root: str) -> Iterator[Placed]:
    """The places of a policy's layers, the lowest first, under the namespace `root`."""
    taken = [_Taken(_as_trusted(layer)) for layer in policy.layers if layer.trusted]
    depth, untrusted = 0, root
    for layer in policy.layers:
        if layer.trusted:
            yield Placed(layer, root, list(_places(layer, root, taken[:depth], taken)))
            depth += 1
        else:
            untrusted = namespace(untrusted, "fork", layer.source) if policy.bases else root
            own = [_Taken(_as_trusted(layer))]
            yield Placed(layer, untrusted, list(_places(layer, untrusted, (), own)))


class _Taken:
    """The names under which one layer's rules keep state."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        stateful = [rule for rule in rules if rule.may_keep_state]
        self.kinds = {rule.kind for rule in stateful}
        self._ids = {rule.id for rule in stateful}
        self._lineages = {rule.lineage: rule.kind for rule in stateful if rule.lineage}

    def includes(self, rule: Rule) -> bool:
        made_up = _MADE_UP_ID.fullmatch(rule.table.get("id", ""))
        could_be_ones = made_up and made_up["kind"] in self._lineages.values()
        return bool(rule.id in self._ids or rule.lineage in self._lineages or could_be_ones)


def _as_trusted(layer: Policy) -> list[Rule]:
    return with_companions(layer.edit.baseline if layer.edit else layer)


def _places(
    layer: Policy, root: str, lower: Sequence[_Taken], every: Sequence[_Taken]
) -> Iterator[tuple[Rule, StatePlace]]:
    """An edit's rule is kept where it will be once it is trusted, unless that place is taken."""
    trusted = dict.fromkeys(_as_trusted(layer))
    kin: dict[tuple[int, str], dict[str, list[str]]] = {}
    under_root = functools.cache(functools.partial(namespace, root))
    for rule in with_companions(layer):
        is_edit = rule not in trusted and any(each.includes(rule) for each in every)
        steps = ("edit",) * is_edit + ("shadow" if rule.shadow else "live",)
        clashes = sum(each.includes(rule) for each in lower) if lower else 0
        own = under_root(*("over",) * clashes + steps)
        place = StatePlace(own, rule.kind, rule.id, rule.id)
        if lower:
            same_kind = sum(rule.kind in each.kinds for each in lower)
            place.of_kind = under_root(*("over",) * same_kind + steps)
        if rule.lineage and rule in trusted:
            place.kin = rule.lineage, kin.setdefault((clashes, rule.lineage), {})
            values = [canonical_json(rule.table.get(key)) for key in rule.declared.adjustable]
            place.kin[1][rule.id] = values
        yield rule, place
