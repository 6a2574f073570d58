"""Where each rule of a policy's layers keeps its state.

Trusted layers share one namespace, so a rule keeps its state when a base is put under its file, or
when it moves to a base. A rule that could reach the state of a lower layer's rule, or of a trusted
one, gets a place apart.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from toolveto._guard.context import StatePlace
from toolveto._policy.policy import Policy
from toolveto._policy.rules import Rule, canonical_json
from toolveto._state.transaction import namespace

# An edited rule with no id keeps the corner of its first id, which a written id could spell.
_MADE_UP_ID = re.compile(r"-[0-9a-f]{8}(-\d+)?\+*$")


class Placed(NamedTuple):
    """One layer, its namespace, and each of its rules with its place."""

    policy: Policy
    namespace: str
    rules: list[tuple[Rule, StatePlace]]


def with_companions(policy: Policy) -> list[Rule]:
    return [each for rule in policy.rules for each in (rule, rule.companion) if each]


def place_layers(policy: Policy, root: str) -> Iterator[Placed]:
    """The places of a policy's layers, the lowest first, under the namespace `root`."""
    claims = [_Claims(_as_trusted(layer)) for layer in policy.layers if layer.trusted]
    lower: list[_Claims] = []
    untrusted, names = root, set[str]()
    for layer in policy.layers:
        if layer.trusted:
            name = layer.name
            while name in names:
                name += "+"
            names.add(name)
            rules = _places(layer, root, namespace(root, "over", name), lower, claims)
            yield Placed(layer, root, list(rules))
            lower.append(claims[len(lower)])
        else:
            untrusted = namespace(untrusted, "fork", layer.source) if policy.bases else root
            yield Placed(layer, untrusted, list(_places(layer, untrusted, untrusted, (), ())))


class _Claims:
    """The names under which some rules keep state."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.kinds = {rule.kind for rule in rules}
        self._ids = {rule.id for rule in rules}
        self._lineages = {rule.lineage for rule in rules if rule.lineage}

    def clash_with(self, rule: Rule) -> bool:
        could_spell_one = self._lineages and _MADE_UP_ID.search(rule.table.get("id", ""))
        return bool(rule.id in self._ids or rule.lineage in self._lineages or could_spell_one)


def _as_trusted(layer: Policy) -> list[Rule]:
    return with_companions(layer.edit.baseline if layer.edit else layer)


def _places(
    layer: Policy, shared: str, apart: str, lower: Sequence[_Claims], every: Sequence[_Claims]
) -> Iterator[tuple[Rule, StatePlace]]:
    """An edit's rule is kept where it will be once it is trusted, unless that place is taken."""
    trusted = dict.fromkeys(_as_trusted(layer))
    kin: dict[tuple[bool, str], dict[str, list[str]]] = {}
    for rule in with_companions(layer):
        is_apart = any(each.clash_with(rule) for each in lower)
        shares_kind = any(rule.kind in each.kinds for each in lower)
        is_edit = rule not in trusted and any(each.clash_with(rule) for each in every)
        steps = [*["edit"] * is_edit, "shadow" if rule.shadow else "live"]
        own = namespace(apart if is_apart else shared, *steps)
        place = StatePlace(own, rule.kind, rule.id, rule.id)
        if is_apart != shares_kind:
            place.of_kind = namespace(apart if shares_kind else shared, *steps)
        if rule.lineage and rule in trusted:
            place.kin = rule.lineage, kin.setdefault((is_apart, rule.lineage), {})
            values = [canonical_json(rule.table.get(key)) for key in rule.declared.adjustable]
            place.kin[1][rule.id] = values
        yield rule, place
