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
from toolveto._policy.problems import Problems
from toolveto._policy.selectors import SELECTOR_KEYS, load_selector
from toolveto._policy.settings import TRUST_HINT, refuse_unknown, respell, setting_names, structure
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
    #: Further hooks of the same rule, with a selector of their own.
    companion: Rule | None = attrs.field(default=None, repr=False)
    traits: Traits = attrs.field(repr=False)
    #: The hooks that it uses, with the arguments that each takes.
    hooks: Mapping[str, tuple[str, ...]] = attrs.field(repr=False)


def load_rule(
    written: object, *, source: str, folder: Path, on_opaque: OnOpaque, trusted: bool
) -> Rule:
    """Build a rule. Raises Problems with all that is wrong with it."""
    problems = Problems()
    table = respell(written, _COMMON_KEYS, problems)
    if table.get("kind") == "custom":
        table = respell(table, ["name"], problems)
        table["kind"] = table.pop("name", None)
    kind = None
    with problems.at():
        kind = find_kind(table)
    own_keys = setting_names(kind.cls) if kind else []
    common_keys = [*_COMMON_KEYS, *(["on_error"] if kind and "observe" in kind.hooks else [])]
    table = respell(table, common_keys + own_keys, problems)
    if isinstance(table.get("id"), Mapping):
        problems.add("is shown in verdicts and logs, so write it out as text.", "id")
    with problems.at():
        keys = [key for key in setting_names(_Common) if key in common_keys]
        common: _Common = structure({key: table[key] for key in keys if key in table}, _Common)
    with problems.at():
        selector = load_selector(table, needs_scope=kind is not None and kind.traits.needs_scope)
    if kind:
        refuse_unknown(table, common_keys + own_keys, problems, kind.cls)
        with problems.at():
            plugin: Any = structure({key: table[key] for key in own_keys if key in table}, kind.cls)
            watches: tuple[Selector, ...] = structure(
                getattr(plugin, "watches", ()), tuple[Selector, ...]
            )
            hooks = _active_hooks(plugin, kind)
            companion = getattr(plugin, "companion", None)
            its_class: type = type(companion)
            its_kind = check_kind(its_class) if companion else None
            its_hooks = _active_hooks(companion, its_kind) if its_kind else {}
            if not trusted and _needs_trust(plugin, kind.traits, hooks | its_hooks):
                raise ValueError(
                    f"an untrusted policy cannot use this {table['kind']} rule, "
                    f"which could rewrite, hide or write things. {TRUST_HINT}"
                )
    problems.raise_if_any()
    assert kind is not None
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
    )
    if companion is None or its_kind is None:
        return rule
    parts: dict[str, Any] = {
        "plugin": companion,
        "traits": its_kind.traits,
        "hooks": its_hooks,
        "watches": (),
    }
    return attrs.evolve(rule, companion=attrs.evolve(rule, selector=companion.selector, **parts))


def _active_hooks(plugin: object, kind: Kind) -> dict[str, tuple[str, ...]]:
    idle = getattr(plugin, "idle_hooks", ())
    return {name: takes for name, takes in kind.hooks.items() if name not in idle}


def find_kind(table: Mapping[str, Any]) -> Kind:
    name = table.get("kind")
    if not isinstance(name, str):
        raise TypeError(
            'a rule needs a kind, and kind = "custom" needs a name. '
            f"Installed: {', '.join(catalog.kinds.names()) or 'none'}."
        )
    kind = load_kind(name)
    methods_of(catalog.kinds, name)
    if taken := {*_COMMON_KEYS, "on_error"}.intersection(setting_names(kind.cls)):
        raise PluginError(
            f"the kind {name!r} is broken: every rule has {', '.join(sorted(taken))}, "
            "which the kernel applies. Rename or remove the field."
        )
    return kind


def _needs_trust(plugin: object, traits: Traits, hooks: Mapping[str, object]) -> bool:
    reaches_out = traits.blocking or "observe" in hooks or hasattr(plugin, "open")
    return "rewrite" in hooks or bool(getattr(plugin, "needs_trust", reaches_out))


def _id_from_content(table: Mapping[str, Any]) -> str:
    content = json.dumps(table, sort_keys=True, default=str)
    return f"{table['kind']}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"
