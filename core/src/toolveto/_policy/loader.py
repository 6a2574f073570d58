"""Loading one layer, which is a file and all that it includes, with every fault reported."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, Generic

import attrs

from toolveto._kernel.errors import did_you_mean
from toolveto._kernel.frozen import freeze
from toolveto._kernel.verdicts import STRICTNESS, Verdict
from toolveto._matching.selector import Excuse
from toolveto._policy.checking import Fault, Problems, fold, refuse_unknown, respell
from toolveto._policy.collector import collector_paused
from toolveto._policy.environment import reads_environment
from toolveto._policy.exceptions import load_exception, with_exception
from toolveto._policy.header import ROOT_KEYS, VALUE_KEYS
from toolveto._policy.includes import File, Includes
from toolveto._policy.model import Floor, PolicyT
from toolveto._policy.rules import OnOpaque, Rule, RuleLoader
from toolveto._policy.selectors import SELECTOR_KEYS, load_selector
from toolveto._policy.sources import TRUST_HINT, Document
from toolveto._policy.values import Values

_MAX_RULES = 50_000


class Loader(Generic[PolicyT]):
    """One layer's rules, built from its files. It carries on past a fault, to report them all."""

    def __init__(self, blank: PolicyT, includes: Includes, bases: Sequence[PolicyT]) -> None:
        #: The empty policy, of which each file's is a filled-in copy.
        self._blank = blank
        self._includes = includes
        self._bases = bases
        self._trusted, self._is_edit = includes.environment.trusted, includes.is_edit
        self._faults = includes.faults
        self._values = Values({k: v for base in bases for k, v in base.values.items()})
        self._merged: dict[tuple[File, OnOpaque], PolicyT] = {}
        self._exceptions: dict[Rule, list[Excuse]] = {}
        self._rule_count = 0
        self._has_broken_rule = False

    def load(self, top: File) -> PolicyT:
        """The layer, without its bases. It is whole only if no fault has been noted."""
        for file in self._includes.files:
            included = {each.document.name for each in file.descendants()}
            self._values.define(file.header.table.get("values", {}), file.document.name, included)
        if faults := list(self._values.faults()):
            self._faults += faults
            return self._blank
        written = (file.header.table.get("rules") for file in self._includes.files)
        with collector_paused(sum(len(each) for each in written if isinstance(each, Sized))):
            policy = self._merge(top, "ask")
        if not self._includes.environment.unexcused(self._faults):
            self._faults += self._values.idle((*VALUE_KEYS, *ROOT_KEYS))
        rules = self._with_unique_ids(tuple(map(self._with_exceptions, policy.rules)))
        tables = (each.header.table for each in top.descendants())
        settings = filter(None, ({k: t[k] for k in ROOT_KEYS if k in t} for t in tables))
        own = self._values.own
        return attrs.evolve(policy, rules=rules, values=own, included_settings=tuple(settings))

    def _report(self, file: str, place: str, problems: Problems) -> None:
        self._faults += [Fault(file, place, message) for message in problems.messages()]

    def _merge(self, file: File, on_opaque: OnOpaque) -> PolicyT:
        """A file's policy, with those that it includes."""
        if (file, on_opaque) not in self._merged:
            self._merged[file, on_opaque] = self._blank
            problems, first_fault = Problems(), len(self._faults)
            with problems.at():
                self._merged[file, on_opaque] = self._build(file, on_opaque, problems)
            own = [Fault(file.document.name, "", message) for message in problems.messages()]
            self._faults[first_fault:first_fault] = own
        return self._merged[file, on_opaque]

    def _build(self, file: File, on_opaque: OnOpaque, problems: Problems) -> PolicyT:
        document, header = file.document, file.header
        on_opaque = header.values.get("on_opaque", on_opaque)
        included = [self._merge(each, on_opaque) for each in file.included]
        inherited = list(dict.fromkeys(rule for each in included for rule in each.rules))
        disabled = dict.fromkeys(header.values.get("disable", ()), document.name)
        for name in disabled:
            with problems.at("disable"):
                self._named(name, inherited, "disable")
        rules = self._load_rules(document, header.table.get("rules", []), on_opaque)
        self._load_exceptions(document, header.table.get("exceptions", []), inherited, rules)
        floors = [floor for each in included for floor in each.floors]
        content = {**header.table, "rules": [rule.written for rule in rules]}
        if "floor" in header.table:
            floor, content["floor"] = self._load_floor(document, header.table["floor"], problems)
            floors.append(floor)
        defaults: list[Verdict] = ["allow", *(each.default for each in included)]
        root_settings = {k: v for each in included for k, v in each.root_settings.items()}
        return attrs.evolve(
            self._blank,
            name=header.values.get("name", document.name),
            revision=header.values.get("revision"),
            source=document.name,
            rules=(*(rule for rule in inherited if rule.id not in disabled), *rules),
            floors=tuple(dict.fromkeys(floors)),
            default=header.values.get("default", max(defaults, key=STRICTNESS.__getitem__)),
            files=tuple(dict.fromkeys([document.name, *(f for p in included for f in p.files)])),
            disabled={k: v for each in included for k, v in each.disabled.items()} | disabled,
            trusted=self._trusted,
            root_settings=root_settings | header.root_settings,
            document=freeze(content),
        )

    def _named(self, name: str, included: Sequence[Rule], verb: str) -> list[Rule]:
        """The included rules that have an id. Raises ValueError if there are none."""
        found = [rule for rule in included if rule.id == name]
        if found or self._has_broken_rule:
            return found
        fix = f"{did_you_mean(name, {rule.id for rule in included})}`toolveto show` lists the ids."
        if not (self._trusted or self._is_edit):
            fix = f"An untrusted policy cannot {verb} its parent's rules. {TRUST_HINT}"
        elif base := next((b for b in self._bases if any(r.id == name for r in b.rules)), None):
            raise ValueError(
                f"the rule {name!r} belongs to the base {base.source}, which no layer above it "
                "can loosen. Remove this, and change the base instead."
            )
        raise ValueError(f"no included rule has the id {name!r}. {fix}")

    def _load_rules(self, document: Document, written: Any, on_opaque: OnOpaque) -> list[Rule]:
        if not isinstance(written, (list, tuple)):
            raise TypeError("rules must be a list of tables. In TOML, start each with [[rules]].")
        self._rule_count += len(written)
        if self._rule_count > _MAX_RULES:
            raise ValueError(f"has more rules than the limit of {_MAX_RULES:,}. Merge some.")
        lines = document.rule_lines if len(document.rule_lines) == len(written) else ()
        load = RuleLoader(
            file=document.path and Path(document.name),
            folder=document.folder,
            on_opaque=on_opaque,
            values=self._values,
            trusted=self._trusted,
        ).load
        rules = []
        for position, table in enumerate(written):
            source = f"{document.name}:{lines[position]}" if lines else document.name
            try:
                rules.append(load(table, source, may_wait=self._is_edit))
            except Exception as error:
                self._report(source, _name_rule(position, table), Problems.of(error))
                if self._includes.environment.unset:  # Another file may disable it by its id.
                    with contextlib.suppress(Exception):
                        rules.append(load(table, source, may_wait=True))
                        continue
                self._has_broken_rule = True
        return rules

    def _load_exceptions(
        self, document: Document, written: Sequence[Any], included: list[Rule], own: list[Rule]
    ) -> None:
        for position, table in enumerate(written):
            with (problems := Problems()).at():
                excuse = load_exception(table, document.name, self._values, may_wait=self._is_edit)
                name = excuse.table["rule"]
                if any(rule.id == name for rule in own):
                    raise ValueError(f"the rule {name!r} is in this file. Give it an `unless`.")
                for rule in self._named(name, included, "make exceptions to"):
                    if rule.traits.effect == "permit":
                        raise ValueError(f"the rule {name!r} forbids nothing. Remove this.")
                    self._exceptions.setdefault(rule, []).append(excuse)
            self._report(document.name, f"exception {position + 1}", problems)

    def _with_exceptions(self, rule: Rule) -> Rule:
        for excuse in self._exceptions.get(rule, ()):
            rule = with_exception(rule, excuse)
        return rule

    def _load_floor(
        self, document: Document, written: Any, problems: Problems
    ) -> tuple[Floor, list[dict[str, Any]]]:
        """A file's floor, and its entries with their refs as written."""
        entries = written if isinstance(written, (list, tuple)) else [written]
        if not entries:
            problems.add("is empty, so it would cover no call. Add an entry or remove it.", "floor")
        tables, as_written = [], []
        for found, position in self._each_entry(document, range(len(entries))):
            with found.at():
                respelt = respell(entries[position], SELECTOR_KEYS, found)
                refuse_unknown(respelt, SELECTOR_KEYS, found)
                tables.append(self._values.expand(respelt))
                as_written.append(respelt)
        selectors = []
        if len(tables) == len(entries) and not (self._is_edit and reads_environment(tables)):
            for found, position in self._each_entry(document, range(len(tables))):
                with found.at():
                    selectors.append(load_selector(tables[position]))
        return Floor(document.name, tuple(selectors), tuple(tables)), as_written

    def _each_entry(self, document: Document, positions: range) -> Iterator[tuple[Problems, int]]:
        for position in positions:
            yield (problems := Problems()), position
            self._report(document.name, f"floor {position + 1}", problems)

    def _with_unique_ids(self, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        by_id: dict[str, Rule] = {}
        copies: dict[str, int] = {}
        for rule in rules:
            first = by_id.setdefault(rule.id, rule)
            if first is rule:
                continue
            if rule.table.get("id"):
                message = f"duplicate id, first used in {first.source}. Rename or disable one."
                self._faults.append(Fault(rule.source or "", f"rule {rule.id!r}", message))
            else:
                copies[rule.id] = copies.get(rule.id, 1) + 1
                name = f"{rule.id}-{copies[rule.id]}"
                companion = rule.companion and attrs.evolve(rule.companion, id=name)
                twin = attrs.evolve(rule, id=name, companion=companion)
                by_id[twin.id] = twin
        return tuple(by_id.values())


def _name_rule(position: int, table: object) -> str:
    keys = {fold(key): value for key, value in table.items()} if isinstance(table, Mapping) else {}
    name = keys.get("id") or keys.get("kind")
    return f"rule {position + 1}" + (f" ({name})" if isinstance(name, str) else "")
