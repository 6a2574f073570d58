"""All that is hidden or read-only in one sandbox, as the files are now."""

import os
from collections.abc import Callable, Iterable

from toolveto_sandbox._files.candidates import Candidates
from toolveto_sandbox._files.contents import Contents
from toolveto_sandbox._files.denials import Denials
from toolveto_sandbox._files.own import Own
from toolveto_sandbox._files.search import Search
from toolveto_sandbox._files.survey import Survey
from toolveto_sandbox._git import Index
from toolveto_sandbox._layout import Layout
from toolveto_sandbox._view import Mark, holds

#: So many folders of the home are searched before the program starts, and the rest while it runs.
_FOLDERS_AT_THE_START = 2000
_KEEPER = ".toolveto-stub"


class Plan:
    """A survey of a layout, with its first search done. `watch` gets the folders to follow."""

    def __init__(
        self,
        layout: Layout,
        denials: Denials,
        own: Own,
        granted: Iterable[str],
        watch: Callable[[str], None],
    ) -> None:
        self._index = index = Index(lambda: layout.reader("git", self._hidden_folders()))
        self.layout, self.own = layout, own
        self.survey = Survey(layout, denials, own, index)
        self.contents = Contents(layout, self.survey, index)
        self.search = Search(layout, self.survey, Candidates(denials, layout), watch)
        self._protected, self._others = list(own.marks), list(granted)
        self.search_anew()
        self.survey.note_start()
        self.contents.settle(self.survey.changed.copy())

    def keep_apart(self, scratch: str, temporary: str) -> None:
        """Hide the supervisor's own folder, but for the program's part of it."""
        if self.layout.at(scratch).access != "hidden":
            self.own.kept[temporary] = Mark("writable", "private to this run")
            self.survey.hide(scratch, "the supervisor's own")

    def finish(self) -> None:
        """Search all that is left, with no program waiting."""
        known = set(self.survey.marks)
        while self.search.go_on(_FOLDERS_AT_THE_START):
            pass
        self.contents.settle(self.survey.marks.keys() - known)

    def search_anew(self) -> None:
        """Forget every mark, since any may have been lost, and find them anew."""
        found = self.survey.forget("/")
        self.search.left("/")
        self.search.start(self._protected, [*self._others, *found])
        self.search.go_on(_FOLDERS_AT_THE_START)
        self._keep_from_git_clean()

    def _keep_from_git_clean(self) -> None:
        """Give each folder that holds only stubs one that is a folder, whose mask git ignores."""
        absent, root = self.survey.absent, self.layout.root
        safe = {root, *(os.path.dirname(path) for path, is_folder in absent.items() if is_folder)}
        folders = {os.path.dirname(path) for path in absent if holds(root, path)} - safe
        tracked = self._index.tracked(folders)
        for folder in folders:
            if not any(holds(folder, file) for file in tracked):
                self.survey.add_stub_folder(f"{folder}/{_KEEPER}")

    def _hidden_folders(self) -> list[str]:
        marks, root = self.survey.marks, self.layout.root
        hidden = (path for path, mark in marks.items() if mark.access == "hidden")
        return [path for path in hidden if os.path.isdir(path) and not holds(path, root)]
