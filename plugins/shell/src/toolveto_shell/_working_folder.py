"""Where `cd` leads, and whether it surely works after what the line makes and removes."""

import os
import posixpath
import re

from toolveto_shell._bash.reader import Simple
from toolveto_shell._bash.words import UNKNOWN, Word, has_hole
from toolveto_shell._command import Command, Folders, Line, Whereabouts, enter, union
from toolveto_shell._invocation import Invocation
from toolveto_shell._places import SOME_NAME, temporary_folder_of, tidy

# Each `cd` that may fail doubles the possible folders, though few of those exist.
_MOST_EXACT_FOLDERS = 64
_MOST_TRACKED = 64
_MAKES_REPOSITORIES = {"init", "clone", "worktree", "submodule"}
_UP_TO_A_WILDCARD = re.compile(r"[^*?\[\0]*")
_UPWARDS = re.compile(r"\.\.(/\.\.)*/?")


class WorkingFolder:
    """What one line's commands do to the shell's folder, and to those that it may enter."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self.repositories_unchanged = True
        #: How each path starts that the line may have removed or closed, in order.
        self._removals: list[str] = []
        self._folders_stand = self._parents_open = True

    def change(self, invocation: Invocation, where: Whereabouts, simple: Simple) -> None:
        default = Word(os.path.expanduser("~") if invocation.name == "cd" else UNKNOWN)
        target = next((each.word for each in invocation.arguments), default)
        if invocation.name == "popd":
            *rest, arrived = where.pushed or ((UNKNOWN,),)
            where.pushed = tuple(rest)
        elif target.text == "-":
            arrived = where.previous
        else:
            is_plain = not target.glob and not target.text.startswith("+")
            is_plain &= not ("-P" in invocation.flags and ".." in target.text)
            arrived = enter(where.current, target.text if is_plain else UNKNOWN)
        if len(arrived) > _MOST_EXACT_FOLDERS:
            arrived = tuple(dict.fromkeys(map(self._merged, arrived)))
        if invocation.name == "pushd":
            where.pushed += (where.current,)
        if simple.repeats and not target.text.startswith("/"):
            arrived = union(arrived, (UNKNOWN,))
        is_sure = not (where.depth or simple.repeats or invocation.given) and (
            self._can_enter(arrived, target.text, simple) or self._is_temporary(arrived, where)
        )
        where.change(arrived, surely=is_sure)
        where.succeeds = is_sure

    def make_folders(self, command: Command, where: Whereabouts, simple: Simple) -> None:
        """Note the folders that are made in the temporary folder, where that does not fail."""
        call = command.chain[-1]
        words = [each.word for each in call.arguments]
        if where.depth or not where.is_reached or len(command.folders) > 1 or simple.repeats:
            return
        if call.values and call.name == "mkdir":
            return  # Its mode may close the folder.
        makes_parents = "-p" in call.flags or call.name != "mkdir"
        where.succeeds = bool(words)
        for word in words[:_MOST_TRACKED]:
            path = tidy(self.paths(command.folders, word.text)[0])
            parent = posixpath.dirname(path)
            is_there = os.path.lexists(path) and path not in self._removals[-_MOST_TRACKED:]
            is_made = (
                not word.glob
                and len(where.made) < _MOST_TRACKED
                and temporary_folder_of(path) is not None
                and (makes_parents or self._is_temporary((parent,), where))
                and (not is_there or os.path.isdir(path))
            )
            where.succeeds &= is_made and (makes_parents or not (is_there or path in where.made))
            while is_made and temporary_folder_of(path):
                where.made[path] = len(self._removals)
                path = posixpath.dirname(path)

    def note_removals(self, command: Command, where: Whereabouts, is_direct: bool) -> None:
        call = command.chain[-1]
        self._folders_stand = False
        self._parents_open &= call.name not in ("chmod", "chown")
        if call.name in ("git", "find"):
            action = call.operands[0].word.text if call.operands else ""
            self.repositories_unchanged &= action not in _MAKES_REPOSITORIES
            if action in ("clean", "worktree") or "-delete" in call.flags:
                self._removals.append("")
            return
        self.repositories_unchanged = False
        words = [each.word for each in call.operands]
        if len(words) * len(command.folders) > _MOST_TRACKED:
            words = [Word(UNKNOWN)]
        paths = [
            "" if word.computed else path and tidy(path)
            for word in words
            for path in self.paths(command.folders[:_MOST_TRACKED], word.text)
        ]
        self._removals += (found[0] for path in paths if (found := _UP_TO_A_WILDCARD.match(path)))
        is_forced = is_direct and call.name == "rm" and call.flags >= {"-r", "-f"}
        where.succeeds = is_forced and all(map(temporary_folder_of, paths))

    def _is_temporary(self, folders: Folders, where: Whereabouts) -> bool:
        """Whether these are temporary folders, or folders in one, which surely stand by now."""
        for path in map(tidy, self.paths(folders, "")):
            is_fresh = path in self._line.fresh_folders
            holder = temporary_folder_of(f"{path}/name")
            if not (is_fresh or (holder and (path in where.made or os.path.isdir(path)))):
                return False
            since = where.made.get(path, 0)
            if holder != path and (
                len(self._removals) - since > _MOST_TRACKED
                or path.startswith(tuple(self._removals[since:]))
            ):
                return False
        return True

    def _merged(self, folder: str) -> str:
        """The folder, with one stand-in for every name in it that does not exist."""
        if has_hole(folder):
            return folder
        names = folder.split("/")
        for at, name in enumerate(names):
            path = posixpath.join(self._line.locator.cwd, "/".join(names[: at + 1]))
            if name not in ("", ".", "..") and not os.path.lexists(path):
                self._line.merged_names.update(names[at:])
                return "/".join(names[:at] + [SOME_NAME] * (len(names) - at))
        return folder

    def _can_enter(self, arrived: Folders, target: str, simple: Simple) -> bool:
        is_bare = len(simple.words) == 2 and not simple.redirects
        if is_bare and self._parents_open and _UPWARDS.fullmatch(target):
            return True  # If the shell is in a folder at all, that folder has a parent.
        return self._folders_stand and all(map(os.path.isdir, self.paths(arrived, "")))

    def paths(self, places: Folders, name: str) -> list[str]:
        paths = (os.path.join(self._line.locator.cwd, place, name) for place in places)
        return ["" if has_hole(path) else path for path in paths]
