"""What a layer takes from its bases, and the ways of loosening one that can be seen at load."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from toolveto._kernel.verdicts import STRICTNESS
from toolveto._policy.checking import Fault, Problems
from toolveto._policy.header import DEFAULT_STOP_VETOES, load_store
from toolveto._policy.includes import File
from toolveto._policy.model import Content, Part, PolicyT
from toolveto._policy.rules import Rule

_DAY_SECONDS = 86_400
#: How each root setting is written, and for a number, which of two is the stricter.
_SETTINGS: dict[str, tuple[str, Any]] = {
    "state": ("state", None),
    "approver": ("approvals", None),
    "max_stop_vetoes": ("max_stop_vetoes", max),
    "hook_timeout_seconds": ("hook_timeout_seconds", min),
    "timeout_seconds": ("approvals.timeout_seconds", min),
}


def with_root_settings(policy: PolicyT, top: File, faults: list[Fault]) -> PolicyT:
    """A layer with the store, approver and limits that hold for it and its bases together."""
    settings: dict[str, Any] = {}
    setters: dict[str, str] = {}
    for layer in (*policy.bases, policy):
        for key, value in _named_settings(layer).items():
            if key in settings and (why := _conflict(key, settings[key], value, setters[key])):
                faults.append(Fault(layer.source, _SETTINGS[key][0], why))
            elif key not in settings or not isinstance(value, Part):
                settings[key], setters[key] = value, layer.source
    faults += _starved_bases(policy, settings, setters)
    default_store = next(filter(None, (base.default_store for base in policy.bases)), None)
    approver = settings.get("approver")
    rule = next((each for each in policy.rules if each.declared.store_url), None)
    if "state" in settings:
        default_store = None
    elif approver and (url := approver.declared.store_url):
        place = Fault(policy.source, "approvals", "")
        # A base's own file has its counts, and its requests may as well join them.
        store = default_store or _implied_store(url, approver.folder, place, faults)
        settings, default_store = settings | ({"state": store} if store else {}), None
    # Data that was given in code has no folder of its own, and a stranger's file writes none.
    elif rule and not default_store and top.document.path and policy.trusted:
        folder = Path.cwd() if top.document.is_pack else top.document.folder
        place = Fault(rule.source or "", f"rule {rule.id!r}", "")
        default_store = _implied_store(str(rule.declared.store_url), folder, place, faults)
    return attrs.evolve(policy, root_settings=settings, default_store=default_store)


def idle_loosenings(policy: Content, top: File, named: Sequence[Content]) -> Iterator[Fault]:
    """Settings that do nothing in their own layer, and so were meant for the `named` bases."""
    written = top.header.values
    has_own_default = any("default" in each.header.values for each in top.descendants())
    for base in named:
        fix = "and no layer above a base can loosen it. Remove this line."
        if written.get("default") == "allow" != base.default and not has_own_default:
            message = f"the base {base.source} has the default {base.default}, {fix}"
            yield Fault(policy.source, "default", message)
        on_opaque = STRICTNESS.get(written.get("on_opaque", "deny"), 0)
        if not policy.rules and any(STRICTNESS.get(r.on_opaque, 0) > on_opaque for r in base.rules):
            message = f"this file has no rules. Those of {base.source} are stricter, {fix}"
            yield Fault(policy.source, "on_opaque", message)


def rival_bases(policy: Content) -> Iterator[Fault]:
    """Rules that keep state under one id, in bases of which neither lies under the other.

    Only one could have that state, and the file that lists the bases would choose which.
    """
    owners: dict[str, list[tuple[Content, Rule]]] = {}
    for base in policy.bases:
        for rule in (each for each in base.rules if base.trusted and each.may_keep_state):
            for other, its in owners.get(rule.id, ()):
                if other not in base.bases and its.content != rule.content:
                    message = (
                        f"the bases {other.source} and {base.source} both keep state under the id "
                        f"{rule.id!r}. Rename one of the rules, or let one base extend the other."
                    )
                    yield Fault(policy.source, "extends", message)
            owners.setdefault(rule.id, []).append((base, rule))


def _conflict(key: str, lower: Any, upper: Any, base: str) -> str | None:
    if stricter := _SETTINGS[key][1]:
        if stricter(lower, upper) == upper:
            return None
        return f"is looser than in {base}, and a layer can only tighten its bases. Remove it."
    if lower.identity == upper.identity:
        return None
    noun = "store" if key == "state" else key
    return f"the base {base} already names the {noun}, and every layer must use it. Remove this."


def _starved_bases(
    policy: Content, settings: dict[str, Any], setters: dict[str, str]
) -> Iterator[Fault]:
    """Settings that a base leaves open, but that would keep its rules from working."""
    for base in policy.bases:
        store = settings.get("state")
        needs_store = base.default_store or base.root_settings.get("state")
        if store and store.name == "memory" and needs_store and needs_store.is_implied:
            message = f"{base.source} needs a store that outlasts the process. Remove this."
            yield Fault(setters["state"], "state", message)
        idle = store and store.declared.forgets_after
        forgets_early = idle and idle < _DAY_SECONDS and "state" not in _named_settings(base)
        if forgets_early and any(r.declared.must_record or "claim" in r.hooks for r in base.rules):
            message = (
                f"would forget an idle session within a day, and with it what {base.source} has "
                "counted. Keep sessions longer, or name this store in the base."
            )
            yield Fault(setters["state"], "state", message)
        most = base.root_settings.get("max_stop_vetoes", DEFAULT_STOP_VETOES)
        if settings.get("max_stop_vetoes", most) < most and any(
            "stop" in rule.hooks for rule in base.rules
        ):
            message = f"{base.source} may send a run back {most} times. Remove this, or raise it."
            yield Fault(setters["max_stop_vetoes"], "max_stop_vetoes", message)


def _named_settings(layer: Content) -> dict[str, Any]:
    """A layer's root settings, without a store that is only implied."""
    settings = layer.root_settings.items()
    return {key: v for key, v in settings if not (isinstance(v, Part) and v.is_implied)}


def _implied_store(url: str, folder: Path, place: Fault, faults: list[Fault]) -> Part | None:
    """The store at the `store_url` of a plugin whose state other processes must see."""
    with (problems := Problems()).at():
        return attrs.evolve(load_store({"url": url}, folder), is_implied=True)
    message = f"it keeps its state in {url}, unless [state] names another store: {problems}"
    faults.append(attrs.evolve(place, message=message))
    return None
