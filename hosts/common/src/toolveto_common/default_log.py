"""The log that hooks keep for a policy that has no audit rule. All projects and agents share it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from toolveto import Guard
from toolveto_common.files import state_folder

if TYPE_CHECKING:
    from toolveto_audit import RecentLog

#: What stands for this log where an audit rule's id would.
NAME = "hooks"
#: The arguments that hold a file's text.
_CONTENTS = ("content", "old_string", "new_string", "edits", "patch")


def path() -> Path:
    """The newest of the log's files. `toolveto_audit.Log.of_recent` reads them all."""
    return state_folder() / "log" / "hooks.jsonl"


@contextlib.contextmanager
def kept_for(guard: Guard) -> Iterator[RecentLog | None]:
    """Record a guard's events, unless it has an audit rule. No policy's digest changes.

    The log has only the guard's masks, so call `always_mask_secrets` first.
    """
    from toolveto_audit import RecentLog

    if any(rule.kind == "audit" for policy in guard.policies for rule in policy.rules):
        yield None
        return
    with contextlib.closing(RecentLog(path(), _CONTENTS)) as log:
        guard.add("observe", "default-log", log.observe)
        yield log
