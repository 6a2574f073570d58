"""Loading a policy whose files were edited after they were trusted, so that it only tightens."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import attrs

from toolveto._kernel.verdicts import STRICTNESS
from toolveto._policy.checking import Fault, PolicyError, Problems, respell
from toolveto._policy.header import ROOT_KEYS, VALUE_KEYS, Header
from toolveto._policy.loader import Loader
from toolveto._policy.model import Edit, PolicyT
from toolveto._policy.rules import Rule, canonical_json
from toolveto._policy.sources import Document, Reader, reads_environment

T = TypeVar("T")

_BROKEN_BASELINE = (
    "what is wrong is in the text that was trusted, which holds whatever the files say now. "
    "Once they are right, run `toolveto trust`."
)


def load_edited(reference: str, loader: Loader[PolicyT], read: Reader) -> PolicyT:
    """What `loader` loads, tightened by the texts that `read` gives. Raises PolicyError."""
    try:
        baseline = loader.load_file(reference)
    except PolicyError as error:
        raise PolicyError([*error.faults, Fault(reference, "", _BROKEN_BASELINE)]) from None
    edit_loader = _EditLoader(loader, read)
    written = edit_loader.load_file(reference)
    settings = _changed_settings(loader.headers, edit_loader.headers)
    return _combine(baseline, written, list(settings))


class _EditLoader(Loader[PolicyT]):
    """An untrusted load that passes over whatever needs trust."""

    is_edit = True

    def __init__(self, baseline: Loader[PolicyT], read: Reader) -> None:
        # The set of files is shared, so that the rules of each text protect the files of both.
        super().__init__(
            baseline.blank, False, baseline.environment.variables, read, baseline.environment.files
        )
        self._trusted_headers = baseline.headers

    def _load_header(self, document: Document, problems: Problems) -> Header:
        table = respell(document.data, (*ROOT_KEYS, *VALUE_KEYS), problems)
        held = _needing_trust(table)
        rest = {key: value for key, value in table.items() if key not in held}
        header = super()._load_header(attrs.evolve(document, data=rest), problems)
        earlier = self._trusted_headers.get(document.name)
        values = {k: v for k, v in earlier.values.items() if k in held} if earlier else {}
        return Header(header.table | held, header.values | values, {})


def _needing_trust(table: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a file's top level that an untrusted text may not set."""
    return {
        key: value
        for key, value in table.items()
        if key in ROOT_KEYS or (key in VALUE_KEYS and reads_environment(value))
    }


def _changed_settings(before: Mapping[str, Header], after: Mapping[str, Header]) -> Iterator[str]:
    for name in {**before, **after}:
        old, new = (_needing_trust(h[name].table) if name in h else {} for h in (before, after))
        for key in {**old, **new}:
            if old.get(key) != new.get(key):
                yield f"the change to {key!r} in {name}"


def _combine(baseline: PolicyT, loaded: PolicyT, settings: list[str]) -> PolicyT:
    """One policy with each rule and floor of both texts, once."""
    sources = {_identity(rule): rule.source for rule in loaded.rules}
    trusted_rules = [
        _placed(rule, sources.get(_identity(rule), f"{rule.source}, as trusted"))
        for rule in baseline.rules
    ]
    rules = _Comparison.of(trusted_rules, loaded.rules, _identity)
    floors = _Comparison.of(baseline.floors, loaded.floors, lambda f: canonical_json(f.tables))
    # What needs trust was loaded with no plugin, or with no selectors.
    written = attrs.evolve(
        baseline,
        default=loaded.default,
        rules=tuple(rule for rule in rules.now if rule.plugin is not None),
        floors=tuple(floor for floor in floors.now if floor.selectors),
        files=loaded.files,
        document=loaded.document,
    )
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
    if rule.traits.effect == "restrict":
        return baseline.default == "deny" and rule.declared.ask_terms is not None
    lifts_default = baseline.default != "allow" and "pre_tool" in rule.hooks
    return lifts_default or rule.traits.effect == "permit"


def _identity(rule: Rule) -> tuple[object, ...]:
    """All that decides what a rule does."""
    on_opaque = None if rule.table.get("on_opaque") else rule.on_opaque
    return rule.id, canonical_json(rule.table), on_opaque, rule.folder


def _placed(rule: Rule, source: str | None) -> Rule:
    companion = rule.companion and attrs.evolve(rule.companion, source=source)
    return attrs.evolve(rule, source=source, companion=companion)
