"""Policies for hosts that pause to ask, and go on in another process."""

from __future__ import annotations

from pathlib import Path

import attrs

from toolveto_common.files import database_in, state_folder
from toolveto_common.resolution import Resolution

__all__ = ["outliving_the_process", "state_folder"]


def outliving_the_process(resolution: Resolution, folder: Path) -> Resolution:
    """The same policies, with state in a file in `folder` unless they name a durable store.

    The terminal approver is left out, since such a host puts its own questions.
    """
    root, *forks = resolution.layers
    settings = dict(root.policy.root_settings)
    if "approver" in settings and settings["approver"].name == "terminal":
        del settings["approver"]
    if "state" not in settings or settings["state"].name == "memory":
        settings |= database_in(folder, root.policy.name)
    policy = attrs.evolve(root.policy, root_settings=settings)
    return Resolution((attrs.evolve(root, policy=policy), *forks))
