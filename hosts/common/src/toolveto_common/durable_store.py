"""Where state is kept when it must outlive a process and the policy names no store for it.

| whose state                       | file                                                       |
|-----------------------------------|------------------------------------------------------------|
| a trusted policy's, or its edit's | the one that its rule declares, beside the policy          |
| a git worktree's                  | the main checkout's, so that a new worktree resets no count|
| an untrusted policy's             | one in the user's state folder, never in the stranger's    |
| a host's that pauses to ask       | one in the user's state folder                             |
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from toolveto import Policy
from toolveto_common.files import state_folder
from toolveto_common.trust_list import Trust


def with_default_store(policies: Sequence[Policy], trust: Trust | None) -> Policy:
    """The first of some layers, with the store that they all need. `trust` is its own."""
    root = policies[0]
    if "state" not in root.root_settings and not root.default_store:
        root = attrs.evolve(root, default_store=_store_for_untrusted_rules(policies))
    if not trust or not trust.is_inherited:
        return root

    def in_main_checkout(store: Any) -> Any:
        return store and attrs.evolve(store, folder=trust.in_main_checkout(store.folder))

    settings = {
        k: in_main_checkout(v) if k == "state" else v for k, v in root.root_settings.items()
    }
    default = in_main_checkout(root.default_store)
    return attrs.evolve(root, root_settings=settings, default_store=default)


def for_pausing_host(root: Policy, host: str, state_owner: str | None) -> Policy:
    """A root with a durable store, and with no terminal approver: the host asks for itself."""
    settings = dict(root.root_settings)
    if "approver" in settings and settings["approver"].name == "terminal":
        del settings["approver"]
    if "state" not in settings or settings["state"].name == "memory":
        settings["state"] = _private_store(host, state_owner or root.name)
    return attrs.evolve(root, root_settings=settings)


def _store_for_untrusted_rules(policies: Sequence[Policy]) -> Any:
    """The store that some rule declares, or None. The loader gives an untrusted text none."""
    for policy in policies:
        if url := next(filter(None, (rule.declared.store_url for rule in policy.rules)), None):
            if policy.edit:
                return _store(url, Path(policy.name).parent)
            return _private_store("projects", policy.name)
    return None


def _private_store(subfolder: str, policy_name: str) -> Any:
    """A store for one policy alone, in the user's state folder."""
    name = hashlib.sha256(os.fsencode(policy_name)).hexdigest()[:16]
    return _store(f"sqlite:///{name}.db", state_folder() / subfolder)


def _store(url: str, folder: Path) -> Any:
    return Policy.from_dict({"state": {"url": url}}, folder=folder).root_settings["state"]
