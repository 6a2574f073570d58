"""Loading a policy and what it includes, with every fault reported at once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic

import attrs

from toolveto._kernel.errors import did_you_mean
from toolveto._kernel.frozen import MAX_DEPTH, TooBig, freeze, require_within
from toolveto._kernel.verdicts import STRICTNESS, Verdict
from toolveto._policy.checking import Fault, PolicyError, Problems, fold, refuse_unknown, respell
from toolveto._policy.header import ROOT_KEYS, Header, load_header, load_store
from toolveto._policy.model import Floor, Part, PolicyT, hide
from toolveto._policy.rules import OnOpaque, Rule, load_rule
from toolveto._policy.selectors import SELECTOR_KEYS, load_selector
from toolveto._policy.sources import (
    MAX_POLICY_BYTES,
    PACK_PREFIX,
    TRUST_HINT,
    Document,
    Environment,
    PolicyText,
    Reader,
    read_document,
    reads_environment,
)

_MAX_RULES = 50_000
_SAYS_NOTHING = (
    "has no rule, include, floor or default, so it may be empty or cut short by mistake. "
    'Restore it, or write default = "allow" in it if it is meant to forbid nothing.'
)


class Loader(Generic[PolicyT]):
    """One load of a policy. It carries on past a fault, so that the author hears of them all."""

    #: Whether the text is an edit to a trusted one, in which what needs trust waits.
    is_edit = False

    def __init__(
        self,
        blank: PolicyT,
        trusted: bool,
        environ: Mapping[str, str],
        read: Reader,
        protected: set[Path],
    ) -> None:
        #: The empty policy, of which each file's is a filled-in copy.
        self.blank = blank
        self.environment = Environment(trusted, environ, files=protected)
        #: The top level of each file, by the file's name.
        self.headers: dict[str, Header] = {}
        self._trusted = trusted
        self._read = read
        self._faults: list[Fault] = []
        self._open: list[Document] = []
        self._loaded: dict[tuple[Path | None, OnOpaque], PolicyT] = {}
        self._rule_count = 0

    def load_file(self, reference: str) -> PolicyT:
        problems = Problems()
        with problems.at():
            document = read_document(reference, Path.cwd(), self._read)
        if problems.found:
            raise PolicyError([Fault(reference, "", str(problems))])
        return self.load_document(document)

    def load_document(self, document: Document) -> PolicyT:
        with self.environment.in_use():
            policy = self._with_default_store(self._load(document, "ask"), document)
        rules = self._with_unique_ids(policy.rules)
        for part in (*rules, *policy.root_settings.values(), policy.default_store):
            if isinstance(part, (Rule, Part)):
                for path in part.declared.files:
                    self.environment.files.add(part.folder / Path(path).expanduser())
        secrets = frozenset(self.environment.secrets)
        if self._faults:
            # A missing package is reported once, however many rules need it.
            once = {f.message.partition("`pip install")[2] or f: f for f in self._faults[::-1]}
            faults = filter(set(once.values()).__contains__, dict.fromkeys(self._faults))
            raise PolicyError(attrs.evolve(f, message=hide(f.message, secrets)) for f in faults)
        texts = frozenset(self.environment.secret_texts)
        return attrs.evolve(policy, rules=rules, secrets=secrets, secret_texts=texts)

    def _with_default_store(self, policy: PolicyT, document: Document) -> PolicyT:
        """The policy with the `store_url` of a plugin whose state other processes must see."""
        if "state" in policy.root_settings:
            return policy
        approver = policy.root_settings.get("approver")
        if approver and (url := approver.declared.store_url):
            store = self._load_store(url, approver.folder, Fault(policy.name, "approvals", ""))
            return attrs.evolve(policy, root_settings={**policy.root_settings, "state": store})
        # Data that was given in code has no folder of its own, and a stranger's file writes none.
        for rule in policy.rules if document.path and self._trusted else ():
            if url := rule.declared.store_url:
                folder = Path.cwd() if document.name.startswith(PACK_PREFIX) else document.folder
                place = Fault(rule.source or "", f"rule {rule.id!r}", "")
                return attrs.evolve(policy, default_store=self._load_store(url, folder, place))
        return policy

    def _load_store(self, url: str, folder: Path, place: Fault) -> Part | None:
        with (problems := Problems()).at():
            return load_store({"url": url}, folder)
        message = f"it keeps its state in {url}, unless [state] names another store: {problems}"
        self._faults.append(attrs.evolve(place, message=message))
        return None

    def _report(self, file: str, place: str, problems: Problems) -> None:
        self._faults += [Fault(file, place, message) for message in problems.messages()]

    def _load(self, document: Document, on_opaque: OnOpaque) -> PolicyT:
        problems = Problems()
        policy = self.blank
        first_fault = len(self._faults)
        self._open.append(document)
        if document.path:
            self.environment.files.add(document.path)
            if not document.name.startswith(PACK_PREFIX):
                self.environment.files.add(Path(document.name))  # It may be a link to the path.
        with problems.at():
            try:
                require_within(document.data, 2 * MAX_POLICY_BYTES)
            except TooBig as error:
                raise ValueError(f"is {error}. Simplify it.") from None
            header = self.headers[document.name] = self._load_header(document, problems)
            policy = self._merge(document, header, on_opaque, problems)
            if document.path and not problems.found and self._says_nothing(header):
                problems.add(_SAYS_NOTHING)
        self._open.pop()
        self._faults[first_fault:first_fault] = [
            Fault(document.name, "", message) for message in problems.messages()
        ]
        return policy

    def _load_header(self, document: Document, problems: Problems) -> Header:
        return load_header(document.data, document.folder, self._trusted, problems)

    def _says_nothing(self, header: Header) -> bool:
        """Whether a file is as good as empty. An included one may hold only settings or tests."""
        if header.governs:
            return False
        if len(self._open) > 1:
            return not any(header.table.get(key) for key in (*ROOT_KEYS, "tests"))
        return self._trusted or self.is_edit or not header.table.get("tests")

    def _merge(
        self, document: Document, header: Header, on_opaque: OnOpaque, problems: Problems
    ) -> PolicyT:
        on_opaque = header.values.get("on_opaque", on_opaque)
        included = []
        for reference in header.values.get("include", ()):
            with problems.at("include"):
                included.append(self._include(reference, document.folder, on_opaque))
        inherited = self._enabled(included, header.values.get("disable", ()), problems)
        rules = self._load_rules(document, header.table.get("rules", []), on_opaque)
        floors = [floor for each in included for floor in each.floors]
        content = {**header.table, "rules": [rule.table for rule in rules]}
        if "floor" in header.table:
            floors.append(self._load_floor(document, header.table["floor"], problems))
            content["floor"] = list(floors[-1].tables)
        defaults: list[Verdict] = ["allow", *(each.default for each in included)]
        root_settings = {k: v for each in included for k, v in each.root_settings.items()}
        return attrs.evolve(
            self.blank,
            name=document.name,
            rules=(*inherited, *rules),
            floors=tuple(dict.fromkeys(floors)),
            default=header.values.get("default", max(defaults, key=STRICTNESS.__getitem__)),
            files=tuple(dict.fromkeys([document.name, *(f for p in included for f in p.files)])),
            trusted=self._trusted,
            root_settings=root_settings | header.root_settings,
            document=freeze(content),
        )

    def _include(self, reference: str, folder: Path, on_opaque: OnOpaque) -> PolicyT:
        path = folder / Path(reference).expanduser()
        is_pack = reference.startswith(PACK_PREFIX)
        not_a_file = ValueError(
            f"{path} is not a file. Give a path from the including file's folder, "
            f"or {PACK_PREFIX}NAME for a pack."
        )
        if not is_pack and path.exists() and not path.is_file():  # Reading a pipe could hang.
            raise not_a_file
        # What a pack includes is installed with it.
        is_in_pack = any(each.name.startswith(PACK_PREFIX) for each in self._open)
        try:
            document = read_document(
                reference, folder, PolicyText.read if is_in_pack else self._read
            )
        except ValueError as error:
            if not is_pack and not path.exists():
                raise not_a_file from None
            self._faults.append(Fault(str(path), "", str(error)))
            return self.blank
        if any(each.path == document.path for each in self._open):
            chain = " -> ".join(each.name for each in (*self._open, document))
            raise ValueError(f"the includes form a cycle ({chain}). Remove one.")
        if len(self._open) >= MAX_DEPTH:
            raise ValueError(f"includes are nested past the limit of {MAX_DEPTH}. Flatten them.")
        key = document.path, on_opaque
        if key not in self._loaded:
            self._loaded[key] = self._load(document, on_opaque)
        return self._loaded[key]

    def _enabled(
        self, included: list[PolicyT], disabled: tuple[str, ...], problems: Problems
    ) -> list[Rule]:
        rules = dict.fromkeys(rule for each in included for rule in each.rules)
        ids = {rule.id for rule in rules}
        for name in disabled:
            if name not in ids:
                fix = f"{did_you_mean(name, ids)}`toolveto show` lists the ids."
                if not (self._trusted or self.is_edit):
                    fix = f"An untrusted policy cannot disable its parent's rules. {TRUST_HINT}"
                problems.add(f"no included rule has the id {name!r}. {fix}", "disable")
        return [rule for rule in rules if rule.id not in disabled]

    def _load_rules(self, document: Document, written: Any, on_opaque: OnOpaque) -> list[Rule]:
        if not isinstance(written, (list, tuple)):
            raise TypeError("rules must be a list of tables. In TOML, start each with [[rules]].")
        self._rule_count += len(written)
        if self._rule_count > _MAX_RULES:
            raise ValueError(f"has more rules than the limit of {_MAX_RULES:,}. Merge some.")
        lines = document.rule_lines if len(document.rule_lines) == len(written) else ()
        rules = []
        for position, table in enumerate(written):
            source = f"{document.name}:{lines[position]}" if lines else document.name
            problems = Problems()
            with problems.at():
                rule = load_rule(
                    table,
                    source=source,
                    file=document.path and Path(document.name),
                    folder=document.folder,
                    on_opaque=on_opaque,
                    trusted=self._trusted,
                    may_wait=self.is_edit,
                )
                rules.append(rule)
            if problems.found:
                self._report(source, _name_rule(position, table), problems)
        return rules

    def _load_floor(self, document: Document, written: Any, problems: Problems) -> Floor:
        entries = written if isinstance(written, (list, tuple)) else [written]
        if not entries:
            problems.add("is empty, so it would cover no call. Add an entry or remove it.", "floor")
        waits = self.is_edit and reads_environment(entries)
        selectors, tables = [], []
        for position, entry in enumerate(entries):
            found = Problems()
            with found.at():
                tables.append(respell(entry, SELECTOR_KEYS, found))
                refuse_unknown(tables[-1], SELECTOR_KEYS, found)
                if not waits:
                    selectors.append(load_selector(tables[-1]))
            self._report(document.name, f"floor {position + 1}", found)
        return Floor(document.name, tuple(selectors), tuple(tables))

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
