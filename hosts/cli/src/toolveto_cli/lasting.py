"""Policies for hosts that pause to ask, and go on in another process."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

import attrs

from toolveto import Policy
from toolveto_cli.resolution import Resolution

__all__ = ["outliving_the_process", "state_folder"]


def state_folder() -> Path:
    """`$XDG_STATE_HOME/toolveto`, or else `~/.local/state/toolveto`, on every platform."""
    base = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".local" / "state") / "toolveto"


def outliving_the_process(resolution: Resolution, folder: Path) -> Resolution:
    """The same policies, with state in a file in `folder` unless they name a durable store.

    The terminal approver is left out, since such a host puts its own questions.
    """
    root, *forks = resolution.layers
    settings = dict(root.policy.root_settings)
    if "approver" in settings and settings["approver"].name == "terminal":
        del settings["approver"]
    if "state" not in settings or settings["state"].name == "memory":
        name = hashlib.sha256(os.fsencode(root.policy.name)).hexdigest()[:16]
        state = {"state": {"url": f"sqlite:///{name}.db"}}
        settings |= Policy.from_dict(state, folder=folder).root_settings
    policy = attrs.evolve(root.policy, root_settings=settings)
    return Resolution((attrs.evolve(root, policy=policy), *forks))
