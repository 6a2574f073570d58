"""Loading one rule: the keys that every kind has, then the kind's own."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import json
import typing
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import attrs
from attrs.validators import instance_of, optional

from toolveto._kernel.kinds import Kind, OnError, Traits, check_kind
from toolveto._kernel.verdicts import RESERVED_IDS, Ask
from toolveto._matching.groups import Test
from toolveto._matching.selector import Selector
from toolveto._matching.subject import Scope
from toolveto._policy.checking import (
    Names,
    Problems,
    declared,
    ref_in,
    refuse_unknown,
    respell,
    setting_names,
)
from toolveto._policy.contracts import RULE_KEYS, Profile, find_kind
from toolveto._policy.environment import reads_environment
from toolveto._policy.selectors import SELECTOR_KEYS, load_selector, with_other_values
from toolveto._policy.settings import structure
from toolveto._policy.sources import TRUST_HINT
from toolveto._policy.values import Values

OnOpaque = Literal["ask", "deny", "ignore"]

#: The kind of a rule that stands for a function added in code.
HANDLER = "handler"


@attrs.frozen
class _Common:
    """The settings that every rule has, apart from its kind and its selector."""

    id: str = attrs.field(default="")
    reason: str = ""
    mode: Literal["enforce", "shadow"] = "enforce"
    on_opaque: OnOpaque | None = None
    on_error: OnError | None = None

    @id.validator
    def _check_id(self, _field: object, value: str) -> None:
        if value in RESERVED_IDS or value != value.strip():
            raise ValueError(f"the id {value!r} is reserved or has spaces around it. Pick another.")


_COMMON_KEYS = RULE_KEYS[:-1]
_COMMON_SETTINGS = frozenset(setting_names(_Common))
_NO_COMMON_SETTINGS = _Common()
# A policy that holds a cycle is refused for its depth, before any rule is loaded.
canonical_json = json.JSONEncoder(sort_keys=True, default=str, check_circular=False).encode


@attrs.frozen
class Declarations:
    """What a plugin's instance may tell the guard, in attributes or properties of these names."""

    #: Further calls whose results reach its `post_tool`.
    watches: tuple[Selector, ...] = ()
    #: The calls that it must remember in order to restrict later ones. They need a session.
    must_record: tuple[Selector, ...] = ()
    #: A second object with hooks and a `selector`, for a duty beyond the rule's scope.
    companion: Any = None
    #: The hooks that its settings make pointless.
    idle_hooks: Collection[str] = ()
    #: Whether an untrusted policy may not use it. None leaves that to its hooks and traits.
    needs_trust: bool | None = None
    #: Whether its hooks compute for so long that they must not run on an event loop.
    is_slow: bool = False
    #: The timeout, approvers and priority with which it asks about an opaque value.
    ask_terms: Ask | None = attrs.field(default=None, validator=optional(instance_of(Ask)))
    #: The paths that it writes, from the policy's folder. A folder's ends in a slash.
    files: Collection[str | Path] = ()
    #: The store that it needs, if the policy names none.
    store_url: str | None = None
    #: For a store: how many seconds a session may be idle before it is dropped.
    forgets_after: float | None = None
    #: The settings that can be edited without a rule that has no id losing its state. Of two such
    #: rules, the one that keeps the later settings is taken to be the edited one.
    adjustable: Collection[str] = ()
    #: The most that it may do, for `lint`, `diff` and `doctor`.
    profile: Profile = attrs.field(default=Profile(), validator=instance_of(Profile))

    @staticmethod
    def of(plugin: object) -> Declarations:
        """What a kind, a store or an approver declares."""
        given = {}
        for name in filter(functools.partial(hasattr, plugin), setting_names(Declarations)):
            if name in ("watches", "must_record"):
                given[name] = _selectors(plugin, name)
            elif (value := declared(plugin, name)) is not None:
                is_one_of_many = isinstance(value, (str, Path)) and name != "store_url"
                given[name] = (value,) if is_one_of_many else value
        if "must_record" in given:  # A session is needed before there is a result to test.
            given["must_record"] = tuple(each.split()[0] for each in given["must_record"])
        return Declarations(**given) if given else _NOTHING_DECLARED  # type: ignore[arg-type]


_NOTHING_DECLARED = Declarations()


@attrs.frozen(eq=False, kw_only=True)
class Rule:
    """One checked rule and the place where it was written."""

    id: str
    kind: str
    selector: Selector = attrs.field(factory=Selector, repr=False)
    #: For a kind that `reads_results`: the tests that need one, which `selector` lacks.
    on_result: Selector | None = attrs.field(default=None, repr=False)
    reason: str = ""
    shadow: bool = False
    on_opaque: OnOpaque = "ask"
    on_error: OnError = "deny"
    #: The file, and the line if it is known.
    source: str | None = None
    folder: Path = attrs.field(factory=Path.cwd, repr=False)
    #: The rule with its keys respelt and its refs filled in. Variables are still names.
    table: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
    #: The same, with its refs as they were written.
    written: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
    #: The kind's instance.
    plugin: Any = attrs.field(repr=False)
    declared: Declarations = attrs.field(default=_NOTHING_DECLARED, repr=False)
    #: For a rule with no id of its own: what stays the same when its adjustable settings change.
    lineage: str | None = attrs.field(default=None, repr=False)
    #: Further hooks of the same rule, with a selector of their own.
    companion: Rule | None = attrs.field(default=None, repr=False)
    traits: Traits = attrs.field(repr=False)
    #: The hooks that it uses, with the arguments that each takes.
    hooks: Mapping[str, tuple[str, ...]] = attrs.field(repr=False)

    @property
    def may_keep_state(self) -> bool:
        for arguments in self.hooks.values():
            if "ctx" in arguments:
                return self.declared.profile.memory != "none"
        return False

    @property
    def content(self) -> str:
        """Its keys and its exceptions, as text to compare."""
        return canonical_json([self.table, *(each.table for each in self.selector.exceptions)])


class _Form(NamedTuple):
    """What all the rules of one kind have in common. `kind` is None if it could not be found."""

    kind: Kind | None
    traits: Traits
    common_keys: Names
    keys: Names
    known: frozenset[str]

    @staticmethod
    def of(kind: Kind | None) -> _Form:
        common = RULE_KEYS if kind and "observe" in kind.hooks else _COMMON_KEYS
        keys = common + (setting_names(kind.cls) if kind else ())
        traits = kind.traits if kind else Traits(needs_scope=False, reads_results=True)
        return _Form(kind, traits, common, keys, frozenset(keys))


class _Conduct(NamedTuple):
    """What a kind's instance will do."""

    says: Declarations
    hooks: Mapping[str, tuple[str, ...]]
    #: The fields in which the rule's companion differs from it, if it has one.
    companion: dict[str, Any]
    lacks_trust: bool


@attrs.define
class _Series:
    """Rules in a row that differ only in their scope, id, reason and one test's value, all text.

    A large policy is usually made from a list in this way. What its rules share is checked once,
    in the first, which is the model for the others.
    """

    model: Rule
    build_test: Callable[[Mapping[str, Any]], Test]
    #: The model's own value for each key that may differ, but for the test's `value`.
    varying: dict[str, Any]

    @staticmethod
    def starting_with(rule: Rule, written: object) -> _Series | None:
        """The series that a rule could start. Its kind's instances must all be alike."""
        table, test = rule.table, rule.table.get("matcher")
        if type(test) is not dict or table != written or rule.lineage or "scope" not in table:
            return None
        others = (value for key, value in table.items() if key != "matcher")
        if "value" not in test or {*map(type, others), *map(type, test.values())} != {str}:
            return None
        build_test = with_other_values(rule.selector.matcher[0]) if not rule.on_result else None
        varying = {key: table[key] for key in ("scope", "id", "reason", "matcher") if key in table}
        return _Series(rule, build_test, varying) if build_test else None

    def next(self, written: Any, source: str) -> Rule | None:
        """The rule, if it is one of the series. It may raise if the rule is faulty."""
        model, scope, test = self.model, written["scope"], written["matcher"]
        if not (type(written) is type(test) is dict and type(scope) is type(test["value"]) is str):
            return None
        first = model.table["matcher"]
        if written | self.varying != model.table or test | {"value": first["value"]} != first:
            return None
        name, reason = "", ""
        if "id" in self.varying or "reason" in self.varying:
            name, reason = written.get("id", ""), written.get("reason", "")
            if not type(name) is type(reason) is str:
                return None
            _Common(name)  # It refuses a reserved id.
            if model.declared.adjustable and not name:
                return None
        table = written | {"matcher": test.copy()}
        return Rule(
            id=name or _id_from_content(table),
            kind=model.kind,
            selector=Selector(Scope(scope), (self.build_test(test),)),
            reason=reason,
            shadow=model.shadow,
            on_opaque=model.on_opaque,
            on_error=model.on_error,
            source=source,
            folder=model.folder,
            table=table,
            written=table,
            plugin=type(model.plugin)(),
            traits=model.traits,
            hooks=model.hooks,
            declared=model.declared,
        )


@attrs.define(kw_only=True)
class RuleLoader:
    """What builds the rules of one file. It works out once what the rules of a kind share."""

    _file: Path | None
    _folder: Path
    _on_opaque: OnOpaque
    _values: Values
    _trusted: bool
    _forms: dict[type | None, _Form] = attrs.field(factory=dict, init=False)
    #: For each kind whose instances hold nothing, and so are all alike.
    _conducts: dict[type, _Conduct] = attrs.field(factory=dict, init=False)
    _series: _Series | None = attrs.field(default=None, init=False)

    def load(self, written: object, source: str, may_wait: bool) -> Rule:
        """Build a rule. Raises Problems with all that is wrong with it.

        With `may_wait`, a rule that needs trust is no fault, and comes back with no plugin.
        """
        if self._series:
            try:
                if rule := self._series.next(written, source):
                    return rule
            except Exception:  # The full check says what is wrong, and where.
                self._series = None
        rule = self._load_in_full(written, source, may_wait)
        self._series = None
        if type(rule.plugin) in self._conducts:
            with contextlib.suppress(Exception):  # An unusual op's rules are each loaded in full.
                self._series = _Series.starting_with(rule, written)
        return rule

    def _load_in_full(self, written: object, source: str, may_wait: bool) -> Rule:
        problems = Problems()
        table, (kind, traits, common_keys, keys, known) = self._respell(written, problems)
        if "id" in table and isinstance(table["id"], Mapping):
            problems.add("is shown in verdicts and logs, so write it out as text.", "id")
        with_refs = _fill_in(table, kind, self._values, problems)
        if may_wait and reads_environment(table):
            problems.raise_if_any()
            return self._waiting_rule(table, table | with_refs, source)
        common = _NO_COMMON_SETTINGS
        if not _COMMON_SETTINGS.isdisjoint(table):
            with problems.at():
                common = _settings(_Common, {k: table[k] for k in common_keys if k in table})
        try:
            selector, on_result = _load_selectors(table, traits, problems)
        except Exception as error:
            problems.note(error)
        if kind:
            if not known.issuperset(table):
                refuse_unknown(table, keys, problems, kind.cls)
            try:
                plugin, (says, hooks, companion, lacks_trust) = self._build(kind, table)
                if lacks_trust and not may_wait:
                    raise ValueError(
                        f"an untrusted policy cannot use this {table['kind']} rule, "
                        f"which could rewrite, hide or write things. {TRUST_HINT}"
                    )
            except Exception as error:
                problems.note(error)
        if problems.found:
            raise self._with_origins(problems, with_refs)
        # The id comes from the refs, so that a rule keeps its state when a value changes.
        as_written = table | with_refs if with_refs else table
        if lacks_trust:
            return self._waiting_rule(table, as_written, source)
        has_lineage = says.adjustable and self._file and not common.id
        rule = Rule(
            id=common.id or _id_from_content(as_written),
            kind=table["kind"],
            selector=selector,
            on_result=on_result,
            reason=common.reason,
            shadow=common.mode == "shadow",
            on_opaque=common.on_opaque or self._on_opaque,
            on_error=common.on_error or traits.on_error,
            source=source,
            folder=self._folder,
            table=table,
            written=as_written,
            plugin=plugin,
            traits=traits,
            hooks=hooks,
            declared=says,
            lineage=_lineage(as_written, self._file, says) if has_lineage else None,
        )
        return attrs.evolve(rule, companion=attrs.evolve(rule, **companion)) if companion else rule

    def _respell(self, written: object, problems: Problems) -> tuple[dict[str, Any], _Form]:
        """A copy of a rule's table with its keys respelt, and the form of its kind."""
        table = respell(written, _COMMON_KEYS, problems)
        if table.get("kind") == "custom":
            table = respell(table, ("name",), problems)
            table["kind"] = table.pop("name", None)
        try:
            kind = find_kind(table.get("kind"))
        except Exception as error:
            kind = None
            problems.note(error)
        cls = kind.cls if kind else None
        form = self._forms.get(cls) or self._forms.setdefault(cls, _Form.of(kind))
        return table if form.known.issuperset(table) else respell(table, form.keys, problems), form

    def _build(self, kind: Kind, table: Mapping[str, Any]) -> tuple[Any, _Conduct]:
        """The kind's instance for a rule, and what it will do."""
        cls = kind.cls
        if cls in self._conducts:
            return cls(), self._conducts[cls]
        plugin = _settings(cls, table)
        says = Declarations.of(plugin)
        for each in says.watches:
            _refuse_lookahead(each)
        hooks = _active_hooks(kind, says)
        companion = _companion_parts(says.companion, says.adjustable) if says.companion else {}
        all_hooks = {*hooks, *companion.get("hooks", ())}
        lacks_trust = not self._trusted and _needs_trust(kind, says, all_hooks)
        conduct = _Conduct(says, hooks, companion, lacks_trust)
        if not (attrs.fields(cls) or hasattr(plugin, "__dict__") or companion):
            self._conducts[cls] = conduct
        return plugin, conduct

    def _with_origins(self, problems: Problems, with_refs: Mapping[str, Any]) -> Problems:
        """The faults, each saying where the values in its setting were set."""
        for at, (place, message) in enumerate(problems.found if with_refs else ()):
            if not message.startswith("unknown"):
                refs = with_refs.get(str(place[0])) if place else with_refs
                problems.found[at] = place, message + self._values.origins(refs)
        return problems

    def _waiting_rule(
        self, table: Mapping[str, Any], written: Mapping[str, Any], source: str
    ) -> Rule:
        """Enough of a rule to disable it, to name it, and to compare it with a trusted one."""
        return Rule(
            id=str(table.get("id") or _id_from_content(written)),
            kind=table["kind"],
            on_opaque=self._on_opaque,
            source=source,
            folder=self._folder,
            table=table,
            written=written,
            plugin=None,
            traits=Traits(),
            hooks={},
        )


def _fill_in(
    table: dict[str, Any], kind: Kind | None, values: Values, problems: Problems
) -> dict[str, Any]:
    """Put values in the place of a rule's refs. Returns the keys that had any, as they were."""
    with_refs, is_whole = {}, True
    for key, written in table.items():
        if type(written) is str:
            continue
        is_free = key not in RULE_KEYS
        name = is_free and ref_in(written)
        if name and kind and _takes_any_table(kind.cls, key) and not values.is_table(name):
            continue  # `set = { ref = "main" }` sets an argument called ref.
        try:
            table[key] = values.expand(written, is_free=is_free)
        except Exception as error:
            problems.note(error, key)
            is_whole = False
        if table[key] is not written:
            with_refs[key] = written
    if not is_whole:
        raise problems
    return with_refs


def _load_selectors(
    table: dict[str, Any], traits: Traits, problems: Problems
) -> tuple[Selector, Selector | None]:
    """A rule's selector, and for a kind that reads results, its tests of them."""
    selecting = _own_scope(table, traits.own_tool, problems) if traits.own_tool else table
    needs_scope, reads_results = traits.needs_scope, traits.reads_results
    selector = load_selector(selecting, needs_scope=needs_scope, reads_results=reads_results)
    _refuse_lookahead(selector)
    return selector.split() if reads_results else (selector, None)


def _own_scope(table: Mapping[str, Any], tool: str, problems: Problems) -> dict[str, Any]:
    for key in (each for each in SELECTOR_KEYS if each in table):
        problems.add(
            f"a {table['kind']} rule holds as a whole, and selects no calls. Remove this, "
            f'or put it in a denylist or an ask rule with scope = "{tool}".',
            key,
        )
    return {"scope": tool}


def _refuse_lookahead(selector: Selector) -> None:
    for test in (*selector.matcher, *selector.unless):
        if (test.is_unbound or test.branches) and test.looks_ahead:
            raise ValueError(
                "this_call is only for the `first` of a requires rule. Leave it out here."
            )


def _takes_any_table(cls: type, key: str) -> bool:
    types = (field.type for field in attrs.fields(attrs.resolve_types(cls)) if field.alias == key)
    return any((typing.get_origin(each) or each) in (dict, Mapping) for each in types)


def _settings(cls: type, table: Mapping[str, Any]) -> Any:
    """Build a class from those of a table's keys that are its own."""
    return structure({key: table[key] for key in setting_names(cls) if key in table}, cls)


def _selectors(plugin: object, name: str) -> tuple[Selector, ...]:
    """The selectors under this name. A setting counts only if selectors are what it holds."""
    value = getattr(plugin, name)
    items = value if isinstance(value, (list, tuple)) else [value]
    is_meant = declared(plugin, name) or all(isinstance(item, Selector) for item in items)
    return structure(value, tuple[Selector, ...]) if is_meant else ()


def _companion_parts(companion: Any, adjustable: Collection[str]) -> dict[str, Any]:
    """The fields in which a rule's companion differs from the rule."""
    cls: type = type(companion)
    kind, says = check_kind(cls), Declarations.of(companion)
    return {
        "plugin": companion,
        "selector": companion.selector,
        "traits": kind.traits,
        "hooks": _active_hooks(kind, says),
        "declared": Declarations(ask_terms=says.ask_terms, adjustable=adjustable),
    }


def _active_hooks(kind: Kind, says: Declarations) -> Mapping[str, tuple[str, ...]]:
    idle = says.idle_hooks
    return {k: takes for k, takes in kind.hooks.items() if k not in idle} if idle else kind.hooks


def _needs_trust(kind: Kind, says: Declarations, hooks: set[str]) -> bool:
    waits = any(inspect.iscoroutinefunction(getattr(kind.cls, hook)) for hook in kind.hooks)
    reaches_out = waits or kind.traits.blocking or "observe" in hooks or hasattr(kind.cls, "open")
    return "rewrite" in hooks or (reaches_out if says.needs_trust is None else says.needs_trust)


def _lineage(table: Mapping[str, Any], file: Path | None, says: Declarations) -> str:
    fixed = {key: value for key, value in table.items() if key not in ("reason", *says.adjustable)}
    return hashlib.sha256(canonical_json([file, fixed]).encode()).hexdigest()[:32]


def _id_from_content(table: Mapping[str, Any]) -> str:
    content = canonical_json(table)
    return f"{table['kind']}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"
