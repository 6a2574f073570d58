"""The inbox for what a coding agent cannot ask about, under a policy that has no approver.

There is one for each user, so that a request is found from any folder and under any policy.
"""

from __future__ import annotations

import contextlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from toolveto import Guard, Policy
from toolveto_common.files import state_folder

if TYPE_CHECKING:
    from toolveto_approvals.inbox import Inbox
    from toolveto_approvals.requests import Request

#: A request's id is short, since a person types it.
ID_LENGTH = 8
_KEEP_DAYS = 7


def is_from_hook(request: Request) -> bool:
    """Whether a hook or a sandbox made a request, in whichever store it was found."""
    return request.origin is not None or len(request.id) == ID_LENGTH


class HookInbox:
    """The user's inbox for hooks. Most hooks never need it, so it is opened at first use."""

    def __init__(self) -> None:
        self.path: Path = state_folder() / "approvals" / "inbox.db"
        self._lock = threading.Lock()
        self._opened = contextlib.ExitStack()
        self._inbox: Inbox | None = None

    def open(self) -> Inbox:
        from toolveto_approvals.inbox import inbox_of

        with self._lock:
            if self._inbox is None:
                settings = {
                    "approvals": {"via": "inbox", "keep_days": _KEEP_DAYS},
                    "state": {"url": f"sqlite:///{self.path.name}"},
                }
                policy = Policy.from_dict(settings, folder=self.path.parent, name=str(self.path))
                self._inbox = inbox_of(self._opened.enter_context(Guard(policy)))
            return self._inbox

    def close(self) -> None:
        self._opened.close()
