"""Loading one rule: the keys that every kind has, then the kind's own."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import attrs

from toolveto import catalog
from toolveto._errors import PluginError
from toolveto._kinds import Kind, OnError, Traits, check_kind, load_kind
from toolveto._matching.selector import Selector
from toolveto._policy.environment import TRUST_HINT, reads_environment
from toolveto._policy.keys import declared, refuse_unknown, respell, setting_names
from toolveto._policy.problems import Problems
from toolveto._policy.selectors import SELECTOR_KEYS, load_selector
from toolveto._policy.settings import structure
from toolveto._policy.shapes import methods_of

OnOpaque = Literal["ask", "deny", "ignore"]

#: What `Decision.rule` says when the kernel itself decided.
FLOOR, LIMIT, GUARD = RESERVED_IDS = ("floor", "limit", "guard")


@attrs.frozen
class _Common:
    id: str = attrs.field(default="")
    reason: str = ""
    mode: Literal["enforce", "shadow"] = "enforce"
    on_opaque: OnOpaque | None = None
    on_error: OnError | None = None

    @id.validator
    def _check_id(self, _field: object, value: str) -> None:
        if value in RESERVED_IDS or value != value.strip():
            raise ValueError(f"the id {value!r} is reserved or has spaces around it. Pick another.")


_COMMON_KEYS = ("id", "kind", *SELECTOR_KEYS, "reason", "mode", "on_opaque")
_OBSERVERS_KEYS = (*_COMMON_KEYS, "on_error")
canonical_json = json.JSONEncoder(sort_keys=True, default=str).encode


@attrs.frozen(eq=False, kw_only=True)
class Rule:
    """One checked rule and the place where it was written."""

    id: str
    kind: str
    selector: Selector = attrs.field(factory=Selector, repr=False)
    reason: str = ""
    shadow: bool = False
    on_opaque: OnOpaque = "ask"
    on_error: OnError = "deny"
    #: The file, and the line if it is known.
    source: str | None = None
    folder: Path = attrs.field(factory=Path.cwd, repr=False)
    #: The rule as written, with its keys respelt. Environment variables are still names.
    table: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
    #: The kind's instance.
    plugin: Any = attrs.field(repr=False)
    watches: tuple[Selector, ...] = attrs.field(default=(), repr=False)
    #: The calls that it must remember in order to restrict later ones. They need a session.
    must_record: tuple[Selector, ...] = attrs.field(default=(), repr=False)
    #: Further hooks of the same rule, with a selector of their own.
    companion: Rule | None = attrs.field(default=None, repr=False)
    traits: Traits = attrs.field(repr=False)
    #: The hooks that it uses, with the arguments that each takes.
    hooks: Mapping[str, tuple[str, ...]] = attrs.field(repr=False)


def load_rule(
    written: object,
    *,
    source: str,
    folder: Path,
    on_opaque: OnOpaque,
    trusted: bool,
    may_wait: bool = False,
) -> Rule:
    """Build a rule. Raises Problems with all that is wrong with it.

    With `may_wait`, a rule that needs trust is no fault, and comes back with no plugin.
    """
    problems = Problems()
    table = respell(written, _COMMON_KEYS, problems)
    if table.get("kind") == "custom":
        table = respell(table, ("name",), problems)
        table["kind"] = table.pop("name", None)
    kind = None
    with problems.at():
        kind = find_kind(table)
    common_keys = _OBSERVERS_KEYS if kind and "observe" in kind.hooks else _COMMON_KEYS
    keys = common_keys + (setting_names(kind.cls) if kind else ())
    table = respell(table, keys, problems)
    if "id" in table and isinstance(table["id"], Mapping):
        problems.add("is shown in verdicts and logs, so write it out as text.", "id")
    if may_wait and reads_environment(table):
        problems.raise_if_any()
        return _waiting_rule(table, source, folder, on_opaque)
    with problems.at():
        given = {key: table[key] for key in common_keys if key in table}
        common: _Common = _settings(_Common, given)
    with problems.at():
        selector = load_selector(table, needs_scope=kind is not None and kind.traits.needs_scope)
    if kind:
        refuse_unknown(table, keys, problems, kind.cls)
        with problems.at():
            plugin: Any = _settings(kind.cls, table)
            hooks, watches = _active_hooks(plugin, kind), _selectors(plugin, "watches")
            must_record = tuple(each.split()[0] for each in _selectors(plugin, "must_record"))
            companion = _companion_parts(plugin)
            all_hooks = {*hooks, *companion.get("hooks", ())}
            lacks_trust = not trusted and _needs_trust(plugin, kind, all_hooks)
            if lacks_trust and not may_wait:
                raise ValueError(
                    f"an untrusted policy cannot use this {table['kind']} rule, "
                    f"which could rewrite, hide or write things. {TRUST_HINT}"
                )
    problems.raise_if_any()
    assert kind is not None
    if lacks_trust:
        return _waiting_rule(table, source, folder, on_opaque)
    rule = Rule(
        id=common.id or _id_from_content(table),
        kind=table["kind"],
        selector=selector,
        reason=common.reason,
        shadow=common.mode == "shadow",
        on_opaque=common.on_opaque or on_opaque,
        on_error=common.on_error or kind.traits.on_error,
        source=source,
        folder=folder,
        table=table,
        plugin=plugin,
        traits=kind.traits,
        hooks=hooks,
        watches=watches,
        must_record=must_record,
    )
    return attrs.evolve(rule, companion=attrs.evolve(rule, **companion)) if companion else rule


def _waiting_rule(table: Mapping[str, Any], source: str, folder: Path, on_opaque: OnOpaque) -> Rule:
    """Enough of a rule to disable it, to name it, and to compare it with a trusted one."""
    return Rule(
        id=str(table.get("id") or _id_from_content(table)),
        kind=table["kind"],
        on_opaque=on_opaque,
        source=source,
        folder=folder,
        table=table,
        plugin=None,
        traits=Traits(),
        hooks={},
    )


def _settings(cls: type, table: Mapping[str, Any]) -> Any:
    """Build a class from those of a table's keys that are its own."""
    return structure({key: table[key] for key in setting_names(cls) if key in table}, cls)


def _selectors(plugin: object, name: str) -> tuple[Selector, ...]:
    """The selectors under this name. A setting counts only if selectors are what it holds."""
    value = getattr(plugin, name, ())
    if value == ():
        return ()
    items = value if isinstance(value, (list, tuple)) else [value]
    is_meant = declared(plugin, name) or all(isinstance(item, Selector) for item in items)
    return structure(value, tuple[Selector, ...]) if is_meant else ()


def _companion_parts(plugin: object) -> dict[str, Any]:
    """The fields in which a rule's companion differs from it. Empty if it has none."""
    companion = declared(plugin, "companion")
    if not companion:
        return {}
    cls: type = type(companion)
    kind = check_kind(cls)
    return {
        "plugin": companion,
        "selector": companion.selector,
        "traits": kind.traits,
        "hooks": _active_hooks(companion, kind),
        "watches": (),
        "must_record": (),
    }


def _active_hooks(plugin: object, kind: Kind) -> Mapping[str, tuple[str, ...]]:
    idle = declared(plugin, "idle_hooks", ())
    if not idle:
        return kind.hooks
    return {name: takes for name, takes in kind.hooks.items() if name not in idle}


def find_kind(table: Mapping[str, Any]) -> Kind:
    name = table.get("kind")
    if not isinstance(name, str):
        raise TypeError(
            'a rule needs a kind, and kind = "custom" needs a name. '
            f"Installed: {', '.join(catalog.kinds.names()) or 'none'}."
        )
    kind = load_kind(name)
    methods_of(kind.cls, catalog.kinds, name)
    if taken := set(setting_names(kind.cls)).intersection(_OBSERVERS_KEYS):
        raise PluginError(
            f"the kind {name!r} is broken: every rule has {', '.join(sorted(taken))}, "
            "which the kernel applies. Rename or remove the field."
        )
    return kind


def _needs_trust(plugin: object, kind: Kind, hooks: set[str]) -> bool:
    reaches_out = kind.traits.blocking or "observe" in hooks or hasattr(plugin, "open")
    return "rewrite" in hooks or bool(declared(plugin, "needs_trust", reaches_out))


def _id_from_content(table: Mapping[str, Any]) -> str:
    content = canonical_json(table)
    return f"{table['kind']}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"
