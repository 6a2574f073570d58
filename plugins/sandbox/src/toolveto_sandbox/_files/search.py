"""Finding the paths to put to the policy: those that it names, and those in the folders."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from toolveto_sandbox._files.candidates import Candidates, Named
from toolveto_sandbox._files.sockets import Sockets
from toolveto_sandbox._files.survey import Survey
from toolveto_sandbox._layout import Layout
from toolveto_sandbox._view import holds, lineage

# These hold other people's files, in great numbers.
_SKIPPED = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
_SKIPPED_IN_HOME = _SKIPPED | {".cache", ".npm", ".rustup"}
_DEEPEST_IN_HOME = 8
#: Below a longer path, a name could be too long to be looked at.
_LONGEST_PATH = 4096 - 256


class _Folder(NamedTuple):
    path: str
    #: How many more levels are searched below it. None means all, and that they are watched.
    levels: int | None = None
    #: It is in a checkout that was made during the run, whose files git must be able to write.
    is_new_checkout: bool = False


class Search:
    """Leads a survey to every path that may need a mark. `watch` gets the folders to follow."""

    def __init__(
        self, layout: Layout, survey: Survey, candidates: Candidates, watch: Callable[[str], None]
    ) -> None:
        self._layout, self._survey, self._candidates = layout, survey, candidates
        self._watch = watch
        self.sockets = Sockets(layout, survey, watch)
        #: The folders in which every new file is looked at.
        self._searched: dict[str, _Folder] = {}
        self._waiting: deque[_Folder] = deque()
        #: For each path, the named ones at or under it, and whether each may not be created.
        self._named_under: dict[str, dict[str, bool]] = {}

    def start(self, protected: Collection[str], others: Iterable[str]) -> None:
        """Look at what is named, and at the writable folders. The home folder is left to `go_on`.

        `protected` may not be created either. `others` are paths that no search would find.
        """
        layout = self._layout
        named = dict.fromkeys([*others, *self._whole_folders()], False)
        for each in self._candidates.named():
            if each.path not in protected and not named.get(each.path):
                named[each.path] = self._needs_stub(each)
        for path, if_absent in sorted((named | dict.fromkeys(protected, True)).items()):
            for above in lineage(path):
                self._named_under.setdefault(above, {})[path] = if_absent
            self.look_again(path, if_absent=if_absent)
        self.sockets.hide_bound(also_where_writable=True)
        for folder in layout.watched:
            self._search_whole(_Folder(folder), is_late=False)
        outside = [*([] if layout.is_bare else [layout.home]), *self._candidates.trees()]
        self._waiting.extend(_Folder(folder, _DEEPEST_IN_HOME) for folder in outside)

    def go_on(self, folders: int) -> bool:
        """Search more of the read-only folders, the shallowest first. False once it is done."""
        for _ in range(folders):
            if not self._waiting:
                return False
            self._waiting.extend(self._search(self._waiting.popleft(), is_late=False))
        return bool(self._waiting)

    def named_under(self, path: str) -> dict[str, bool]:
        return self._named_under.get(path, {})

    def look_again(self, path: str, *, if_absent: bool = False) -> None:
        """Consider a path after the folders above it, and follow each of those."""
        above = [*lineage(path)][:0:-1]
        for folder in dict.fromkeys([*above, *[*lineage(os.path.realpath(path))][:0:-1]]):
            self._watch(folder)
        for folder in filter(self._candidates.includes, above):
            if folder not in self._survey.marks and folder not in self._named_under.get(folder, ()):
                self._survey.consider(folder)
        was_marked = path in self._survey.marks
        self._survey.consider(path, if_absent=if_absent)
        if not was_marked and self._is_hidden_folder(path):
            self._search(_Folder(path, 0), is_late=False)

    def arrived(self, path: str, *, is_folder: bool) -> None:
        """Consider something new in a folder that is followed."""
        parent, name = os.path.split(path)
        folder = self._searched.get(parent)
        if name == ".git" and folder and parent not in self._layout.watched:
            self._searched[parent] = folder._replace(is_new_checkout=True)
        if self._is_candidate(parent, name):
            self._consider(path, bool(folder and folder.is_new_checkout))
        if is_folder and folder and name not in _SKIPPED:
            self._search_whole(_Folder(path, None, folder.is_new_checkout), is_late=True)

    def left(self, folder: str) -> None:
        """Note that a folder has gone from this path."""
        for each in [each for each in self._searched if holds(folder, each)]:
            del self._searched[each]

    def _whole_folders(self) -> Iterable[str]:
        """The folders that a rule may deny without naming them, as one with only `unless` does."""
        layout = self._layout
        if layout.has_project:
            yield layout.root
        for path, mark in layout.binds.items():
            if mark.access == "writable" and any(map(self._candidates.includes, lineage(path))):
                yield path
        if not layout.is_bare and os.access(layout.home, os.R_OK):
            entries = (entry for entry in os.scandir(layout.home) if entry.is_dir())
            visible = (entry.path for entry in entries if not entry.name.startswith("."))
            yield from (path for path in visible if not holds(path, layout.root))

    def _needs_stub(self, named: Named) -> bool:
        """Whether a path is to be kept from being created.

        A glob such as `.env` or `**/bin/tool` names no one place. It gets a stub only at the top,
        and only if it looks like a settings file that may be read but not written.
        """
        path, glob = named
        is_settings = glob.startswith(".") or "/" not in glob
        if glob and not (os.path.lexists(path) or self._layout.is_writable(os.path.realpath(path))):
            return False
        return not glob or (is_settings and not self._survey.is_denied(path))

    def _search_whole(self, top: _Folder, *, is_late: bool) -> None:
        folders = [top]
        while folders:
            folders += self._search(folders.pop(), is_late=is_late)

    def _search(self, folder: _Folder, *, is_late: bool) -> list[_Folder]:
        """Consider a folder's entries, and return the folders in it that are to be searched."""
        path, is_watched = folder.path, folder.levels is None
        if path in self._searched and not is_late:
            return []
        if is_watched:
            self._watch(path)  # Before the listing, so that no new file falls between the two.
        if not os.access(path, os.R_OK | os.X_OK) or len(os.fsencode(path)) > _LONGEST_PATH:
            # Inside, its mode could be changed back. A new one holds only what came from there.
            if not is_late and os.path.isdir(path) and self._layout.is_writable(path):
                self._survey.hide(path, "it cannot be searched")
            return []
        try:
            with os.scandir(path) as listing:
                entries = list(listing)
        except OSError:
            return []
        if is_late and any(entry.name == ".git" for entry in entries):
            folder = folder._replace(is_new_checkout=True)
        if is_watched:
            self._searched[path] = folder
        has_name, is_porous = self._candidates.has_name, path in self._survey.porous
        skipped, below = _SKIPPED if is_watched else _SKIPPED_IN_HOME, []
        for entry in entries:
            if is_porous or (has_name(entry.name) and self._candidates.includes(entry.path)):
                self._consider(entry.path, folder.is_new_checkout)
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in skipped and folder.levels != 0:
                    below.append(self._below(folder, entry.path))
            elif not (is_watched or entry.is_file() or entry.is_symlink()):
                self.sockets.hide(entry.path)
        # A cache is writable and not searched.
        return [each for each in below if is_watched or each.path not in self._layout.binds]

    def _below(self, folder: _Folder, path: str) -> _Folder:
        if self._is_hidden_folder(path):  # Its entries may be exceptions, as `*.pub` is in `.ssh`.
            return _Folder(path, 0)
        return _Folder(path, folder.levels and folder.levels - 1, folder.is_new_checkout)

    def _is_candidate(self, folder: str, name: str) -> bool:
        if folder in self._survey.porous:
            return True
        return bool(self._candidates.has_name(name)) and self._candidates.includes(
            os.path.join(folder, name)
        )

    def _consider(self, path: str, only_hide: bool) -> None:
        if path not in self._survey.marks:
            self._survey.consider(path, only_hide=only_hide)
            real = os.path.realpath(path)
            if real in self._survey.marks:
                self._watch(os.path.dirname(path))
                self._watch(os.path.dirname(real))

    def _is_hidden_folder(self, path: str) -> bool:
        mark = self._survey.marks.get(path)
        return mark is not None and mark.access == "hidden" and os.path.isdir(path)
