"""Loading a policy whose files were edited after they were trusted, so that it only tightens."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import attrs

from toolveto._kernel.verdicts import STRICTNESS
from toolveto._policy.checking import Problems, respell
from toolveto._policy.environment import Environment, reads_environment
from toolveto._policy.header import ROOT_KEYS, VALUE_KEYS, Header
from toolveto._policy.includes import Includes
from toolveto._policy.model import Edit, PolicyT
from toolveto._policy.rules import Rule, canonical_json
from toolveto._policy.sources import Document

T = TypeVar("T")


class EditedIncludes(Includes):
    """An untrusted reading that passes over whatever needs trust."""

    is_edit = True

    def __init__(self, environment: Environment, trusted_headers: Mapping[str, Header]) -> None:
        super().__init__(environment)
        self._trusted_headers = trusted_headers

    def _load_header(self, document: Document, problems: Problems) -> Header:
        table = respell(document.data, (*ROOT_KEYS, *VALUE_KEYS), problems)
        held = _needing_trust(table)
        rest = {key: value for key, value in table.items() if key not in held}
        header = super()._load_header(attrs.evolve(document, data=rest), problems)
        earlier = self._trusted_headers.get(document.name)
        values = {k: v for k, v in earlier.values.items() if k in held} if earlier else {}
        return attrs.evolve(header, table=header.table | held, values=header.values | values)


def tightened(
    baseline: PolicyT,
    written: PolicyT,
    before: Mapping[str, Header],
    after: Mapping[str, Header],
    waiting: Sequence[str],
) -> PolicyT:
    """Every layer that was trusted, each tightened by its edit, and then the edit's new bases.

    `before` and `after` are the top levels of the files, and `waiting` is what the load left out.
    """
    edits = {layer.source: layer for layer in written.bases}
    gone = [base for base in baseline.bases if base.source not in edits]
    phrases = [*waiting, *(f"the removal of the base {base.source}" for base in gone)]
    final: dict[str, PolicyT] = {}
    for old in baseline.bases:
        new = edits.pop(old.source, old)
        if new is not old:
            new = _combine(old, new, _changed_settings(old, new, before, after))
            phrases += new.edit.waiting if new.edit else ()
        final[old.source] = _over(new, final)
    for new in edits.values():
        held = [f"the new {r.kind} rule at {r.source}" for r in new.rules if r.plugin is None]
        held += [f"the new floor in {floor.source}" for floor in new.floors if not floor.selectors]
        phrases += [*held, *_changed_settings(new, new, before, after)]
        final[new.source] = _over(_without_waiting(new), final)
    phrases += _changed_settings(baseline, written, before, after)
    return attrs.evolve(_combine(baseline, written, phrases), bases=tuple(final.values()))


def _over(layer: PolicyT, final: Mapping[str, PolicyT]) -> PolicyT:
    bases = tuple(final[base.source] for base in layer.bases)
    return layer if bases == layer.bases else attrs.evolve(layer, bases=bases)


def _without_waiting(layer: PolicyT) -> PolicyT:
    """A layer without what needs trust, which was loaded with no plugin or with no selectors."""
    rules = tuple(rule for rule in layer.rules if rule.plugin is not None)
    return attrs.evolve(layer, rules=rules, floors=tuple(f for f in layer.floors if f.selectors))


def _needing_trust(table: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a file's top level that an untrusted text may not set."""
    return {
        key: value
        for key, value in table.items()
        if key in ROOT_KEYS or (key in VALUE_KEYS and reads_environment(value))
    }


def _changed_settings(
    baseline: PolicyT, written: PolicyT, before: Mapping[str, Header], after: Mapping[str, Header]
) -> list[str]:
    changes = []
    for name in dict.fromkeys((*baseline.files, *written.files)):
        old, new = (_needing_trust(h[name].table) if name in h else {} for h in (before, after))
        keys = (key for key in {**old, **new} if old.get(key) != new.get(key))
        changes += [f"the change to {key!r} in {name}" for key in keys]
    return changes


def _combine(baseline: PolicyT, loaded: PolicyT, settings: list[str]) -> PolicyT:
    """One policy with each rule and floor of both texts, once."""
    sources = {_identity(rule): rule.source for rule in loaded.rules}
    trusted_rules = [
        _placed(rule, sources.get(_identity(rule), f"{rule.source}, as trusted"))
        for rule in baseline.rules
    ]
    rules = _Comparison.of(trusted_rules, loaded.rules, _identity)
    floors = _Comparison.of(baseline.floors, loaded.floors, lambda f: canonical_json(f.tables))
    written = attrs.evolve(
        baseline,
        name=loaded.name,
        revision=loaded.revision,
        default=loaded.default,
        rules=tuple(rules.now),
        floors=tuple(floors.now),
        files=loaded.files,
        surroundings=baseline.surroundings | loaded.surroundings,
        document=loaded.document,
    )
    written = _without_waiting(written)
    default = max(baseline.default, written.default, key=STRICTNESS.__getitem__)
    waiting = [
        *([f"the change of default to {written.default}"] if default != written.default else []),
        *settings,
        *(f"the removal of a floor in {floor.source}" for floor in floors.gone),
        *(f"the new floor in {floor.source}" for floor in floors.new if not floor.selectors),
        *_waiting_rules(baseline, rules.gone, rules.new),
    ]
    baseline = attrs.evolve(baseline, rules=tuple(trusted_rules))
    return attrs.evolve(
        written,
        default=default,
        rules=tuple(dict.fromkeys((*baseline.rules, *written.rules))),
        floors=tuple(dict.fromkeys((*baseline.floors, *written.floors))),
        edit=Edit(baseline, written, tuple(map(baseline.hide, waiting))),
    )


@attrs.frozen
class _Comparison(Generic[T]):
    """The rules, or the floors, of an edit beside those of its baseline."""

    #: The edit's, with the baseline's own object for each that is unchanged.
    now: list[T]
    new: list[T]
    gone: list[T]

    @staticmethod
    def of(before: Iterable[T], after: Iterable[T], key: Callable[[T], object]) -> _Comparison[T]:
        old, edited = ({key(each): each for each in pieces} for pieces in (before, after))
        return _Comparison(
            now=[old.get(identity, each) for identity, each in edited.items()],
            new=[each for identity, each in edited.items() if identity not in old],
            gone=[each for identity, each in old.items() if identity not in edited],
        )


def _waiting_rules(baseline: PolicyT, gone: list[Rule], new: list[Rule]) -> Iterator[str]:
    gone_ids, new_ids = ({rule.id for rule in rules} for rules in (gone, new))
    for rule in gone:
        if rule.id in new_ids:
            yield f"the change to rule {rule.id!r}"
        elif rule.traits.effect != "permit":
            yield f"the removal of rule {rule.id!r}"
    for rule in new:
        if rule.id in gone_ids:
            continue
        if rule.plugin is None:
            yield f"the new {rule.kind} rule at {rule.source}"
        elif _may_loosen(rule, baseline):
            yield f"what the new {rule.kind} rule at {rule.source} lets through"


def _may_loosen(rule: Rule, baseline: PolicyT) -> bool:
    if rule.declared.profile.host_settings:
        return True
    if rule.traits.effect == "restrict":
        return baseline.default == "deny" and rule.declared.ask_terms is not None
    lifts_default = baseline.default != "allow" and "pre_tool" in rule.hooks
    return lifts_default or rule.traits.effect == "permit"


def _identity(rule: Rule) -> tuple[object, ...]:
    """All that decides what a rule does."""
    on_opaque = None if rule.table.get("on_opaque") else rule.on_opaque
    return rule.id, rule.content, on_opaque, rule.folder


def _placed(rule: Rule, source: str | None) -> Rule:
    companion = rule.companion and attrs.evolve(rule.companion, source=source)
    return attrs.evolve(rule, source=source, companion=companion)
