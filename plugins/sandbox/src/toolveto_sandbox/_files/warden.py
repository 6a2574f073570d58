"""Keeps a sandbox's mounts in line with its policy, while files come and go."""

import contextlib
import errno
import os
import select
import threading
import time

from toolveto_sandbox import SandboxError
from toolveto_sandbox._files.events import Change, Events
from toolveto_sandbox._files.masks import Masks
from toolveto_sandbox._files.mounts import Mounts
from toolveto_sandbox._files.plan import Plan
from toolveto_sandbox._files.stubs import Form, Stubs
from toolveto_sandbox._git import checkout_of
from toolveto_sandbox._view import holds

_TICK_SECONDS = 0.25
#: An editor that has moved a file aside gets this long to write the new one, before a stub does.
_SAVING_SECONDS = 0.2
#: git writes its index after the files, so a new file is judged again after each of these delays.
_SETTLING_SECONDS = (0.25, 1, 4)
_FOLDERS_IN_A_TURN = 20
# The program cannot create the file there either.
_UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS)


class Warden:
    """Mounts a plan's marks. `folder` is an absent one for masks, which is `inside` in there."""

    def __init__(self, plan: Plan, events: Events, stubs: Stubs, folder: str, inside: str) -> None:
        self._plan, self._events, self._stubs = plan, events, stubs
        self._survey, self._search = plan.survey, plan.search
        self._masks = Masks(plan.survey, plan.contents, folder, inside)
        self._turn = threading.Lock()
        #: Each with its time: a path that has gone, and a file to judge again.
        self._to_stub: dict[str, float] = {}
        self._to_settle: list[tuple[float, str]] = []

    def mount(self, mounts: Mounts) -> None:
        """Mount the marks that have changed. Raises SandboxError or OSError."""
        changed, self._survey.changed = self._survey.changed, set()
        for path in sorted(changed & self._survey.absent.keys()):
            self._make_stub(path)
        mounts.apply(list(self._masks.steps(changed)))

    def keep_watch(self, mounts: Mounts, until_readable: int) -> None:
        """Follow every change. Raises SandboxError or OSError, and the sandbox must then end."""
        poll, is_searching, ticked = select.poll(), True, time.monotonic()
        for descriptor in (self._events.fileno(), until_readable):
            poll.register(descriptor, select.POLLIN)
        # While the search goes on, the pauses leave time to the threads that answer calls.
        while until_readable not in dict(poll.poll(2 if is_searching else _TICK_SECONDS * 1000)):
            self.follow_changes(mounts)
            with self._turn:
                is_searching = self._search.go_on(_FOLDERS_IN_A_TURN)
                is_due = (now := time.monotonic()) >= ticked + _TICK_SECONDS
                ticked = now if is_due else ticked
                self._bring_into_line(mounts, self._tick(now) if is_due else [])

    def follow_changes(self, mounts: Mounts) -> None:
        """Deal with every change so far. Any thread may call this."""
        with self._turn:
            changes = self._events.changes()
            self._bring_into_line(
                mounts, [path for change in changes for path in self._follow(change)]
            )

    def _bring_into_line(self, mounts: Mounts, written: list[str]) -> None:
        """Mount first, and only then take the time to work out what each mask should show."""
        paths = {*written, *self._survey.changed}
        if self._survey.changed:
            self.mount(mounts)
        self._plan.contents.settle(paths)
        for path in paths:
            self._masks.fill(path)
        if self._survey.changed:
            self.mount(mounts)

    def _follow(self, change: Change) -> list[str]:
        """Update the survey for one change. Returns the marked files that it may have rewritten."""
        what, path, is_folder = change
        survey, search = self._survey, self._search
        if what == "lost":
            self._plan.search_anew()
            return []
        if what == "made" and path in survey.marks:  # It is a stub, or was seen a moment ago.
            return []
        if what == "written" and not self._plan.contents.is_released(path):
            return [path] if path in survey.marks else []
        found = survey.forget(path) if is_folder or path in survey.marks else []
        if what == "moved out" and is_folder:
            search.left(path)
        for named, if_absent in search.named_under(path).items():
            if if_absent:
                self._to_stub[named] = time.monotonic() + _SAVING_SECONDS
            found.append(named)
        if what in ("made", "moved in", "written"):
            search.arrived(path, is_folder=is_folder)
        for each in sorted({*found} - survey.marks.keys()):
            search.look_again(each)
        now = time.monotonic()
        new = (each for each in survey.changed if each in survey.marks and holds(path, each))
        self._to_settle += [(now + delay, each) for each in new for delay in _SETTLING_SECONDS]
        return []

    def _tick(self, now: float) -> list[str]:
        """Do what has fallen due. Returns the files to judge again."""
        self._search.sockets.hide_bound(also_where_writable=False)
        for path in [path for path, due in self._to_stub.items() if due <= now]:
            del self._to_stub[path]
            self._search.look_again(path, if_absent=True)
        settling = [path for due, path in self._to_settle if due <= now]
        self._to_settle = [(due, path) for due, path in self._to_settle if due > now]
        return settling

    def _make_stub(self, path: str) -> None:
        form: Form = "folder" if self._survey.absent[path] else "file"
        is_in_project = holds(self._plan.layout.root, path)
        if form == "file" and is_in_project and not self._plan.own.will_be_opened(path):
            form = "socket"
        try:
            with contextlib.suppress(NotADirectoryError):  # That file is pinned in its place.
                self._stubs.make(path, form)
                if (
                    form == "file"
                    and (top := checkout_of(path))
                    and holds(top, self._plan.layout.root)
                ):
                    self._stubs.keep_from_git(
                        path, top, self._plan.layout.repository or f"{top}/.git"
                    )
        except OSError as error:
            if error.errno not in _UNWRITABLE or _is_ours(path):
                raise SandboxError(
                    f"{path} cannot be kept from being created: {error.strerror or 'it moved'}. "
                    "Make its folder writable, or create the file."
                ) from None


def _is_ours(path: str) -> bool:
    """Whether the program could make the folder that would hold a path writable for itself."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.stat(path).st_uid == os.geteuid() and not os.statvfs(path).f_flag & os.ST_RDONLY
