"""Where a chosen policy keeps its state.

State that must outlive a process, and for which the policy names no store, is kept as follows.

| whose state                       | file                                                       |
|-----------------------------------|------------------------------------------------------------|
| a trusted policy's, or its edit's | the one that its rule declares, beside the policy          |
| a git worktree's                  | the main checkout's, so that a new worktree resets no count|
| an untrusted policy's             | one in the user's state folder, never in the stranger's    |
| a host's that pauses to ask       | one in the user's state folder                             |
| all layers', if a base counts     | the lowest such base's, so that it counts across projects  |
| the system policy's               | one in the user's state folder, for every host             |
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from toolveto import Fault, Policy, PolicyError, Rule
from toolveto_common.files import state_folder
from toolveto_common.trust_list import Trust


def owner_of_state(chosen: Policy, trust: Trust | None) -> str:
    """The lowest base that counts across sessions, or else the chosen policy."""
    for base in chosen.bases:
        # An edit must not move the store, or it would shake off all that is kept there.
        rules = (base.edit.baseline if base.edit else base).rules if base.trusted else ()
        if any(rule.declared.store_url for rule in rules):
            if not (path := Path(base.source)).is_absolute():
                return base.source
            return os.path.normpath(trust.in_main_checkout(path) if trust else path)
    return str(trust.granted_to) if trust else chosen.source


def _system_state() -> Path:
    return state_folder() / "system"


def with_system_state(top: Policy, source: str) -> Policy:
    """A policy whose system layers write in the user's state folder, and not beside their files."""
    system = next((each for each in top.layers if each.source == source), top)
    needed = system.root_settings.get("state", system.default_store)
    used = top.root_settings.get("state", top.default_store)
    if needed and used.identity != needed.identity:
        setter = next(each for each in top.layers if each.root_settings.get("state") is used)
        message = (
            f"the system policy {source} has state that every project shares, so no other store "
            "can be used. Remove this, or have the administrator name this store there."
        )
        raise PolicyError([Fault(setter.source, "state", message)])

    def moved(part: Any) -> Any:
        if isinstance(part, Rule) and part.companion:
            part = attrs.evolve(part, companion=moved(part.companion))
        return attrs.evolve(part, folder=_system_state()) if part.declared.files else part

    def with_moved_rules(layer: Policy) -> Policy:
        is_the_systems = layer in system.layers
        return (
            attrs.evolve(layer, rules=tuple(map(moved, layer.rules))) if is_the_systems else layer
        )

    settings = dict(top.root_settings)
    for key in settings.keys() & {"state", "approver"}:
        if key in system.root_settings or (key == "state" and needed):
            settings[key] = moved(settings[key])
    return attrs.evolve(
        with_moved_rules(top),
        bases=tuple(map(with_moved_rules, top.bases)),
        root_settings=settings,
        default_store=moved(needed) if needed and top.default_store else top.default_store,
    )


def with_default_store(root: Policy, trust: Trust | None) -> Policy:
    """A policy with the store that all its layers need. `trust` is the chosen layer's."""
    if "state" not in root.root_settings and not root.default_store:
        root = attrs.evolve(root, default_store=_store_for_untrusted_rules(root.layers))
    if not trust or not trust.is_inherited:
        return root

    def in_main_checkout(store: Any) -> Any:
        return store and attrs.evolve(store, folder=trust.in_main_checkout(store.folder))

    settings = {
        k: in_main_checkout(v) if k == "state" else v for k, v in root.root_settings.items()
    }
    default = in_main_checkout(root.default_store)
    return attrs.evolve(root, root_settings=settings, default_store=default)


def with_durable_store(root: Policy, host: str, state_owner: str) -> Policy:
    """A root with a durable store, and with no terminal approver: the host asks for itself."""
    settings = dict(root.root_settings)
    if "approver" in settings and settings["approver"].name == "terminal":
        del settings["approver"]
    store = root.default_store
    if store and store.folder == _system_state():
        settings["state"] = store
    elif "state" not in settings or settings["state"].name == "memory":
        settings["state"] = _private_store(host, state_owner)
    return attrs.evolve(root, root_settings=settings)


def _store_for_untrusted_rules(policies: Sequence[Policy]) -> Any:
    """The store that some rule declares, or None. The loader gives an untrusted text none."""
    for policy in policies:
        if url := next(filter(None, (rule.declared.store_url for rule in policy.rules)), None):
            if policy.edit:
                return _store(url, Path(policy.source).parent)
            return _private_store("projects", policy.source)
    return None


def _private_store(subfolder: str, policy_name: str) -> Any:
    """A store for one policy alone, in the user's state folder."""
    name = hashlib.sha256(os.fsencode(policy_name)).hexdigest()[:16]
    return _store(f"sqlite:///{name}.db", state_folder() / subfolder)


def _store(url: str, folder: Path) -> Any:
    return Policy.from_dict({"state": {"url": url}}, folder=folder).root_settings["state"]
