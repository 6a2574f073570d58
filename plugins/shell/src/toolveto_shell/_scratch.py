"""Scratch folders: places whose contents nobody means to keep."""

import os
import posixpath
import re
from collections.abc import Iterator, Set
from pathlib import Path
from sys import prefix as installation

import attrs

from toolveto import Call
from toolveto_shell._bash.words import has_hole
from toolveto_shell._command import Command, Line, roots
from toolveto_shell._file_uses import Touch, touched, touches_of
from toolveto_shell._invocation import Invocation
from toolveto_shell._limits import PastLimit
from toolveto_shell._places import (
    FRESH_NAME,
    SOME_NAME,
    Locator,
    Place,
    absolute,
    fold_case,
    portable,
    resolve,
    temporary_folder_of,
    temporary_folders,
)

# These variables name folders with the settings or state of toolveto or a coding agent.
_NAMES_SETTINGS = re.compile(r"(.*_)?HOME|USERPROFILE|.*_CONFIG_DIR|XDG_.*_DIR|TOOLVETO_.*")
_BRACKETS = re.compile(r"\[.*\]")
_LONGEST_POINTER = 8192
# Comparing a path with this many others costs about as much as resolving it.
_BRINGERS_PER_PATH = 8


@attrs.frozen(eq=False)
class Scratch:
    """Tells scratch paths and commands from others, for one policy.

    A scratch folder is one that `mktemp` made, or an entry of the temporary folder that holds
    nothing to be kept: no project, no home folder and no file of toolveto's.
    """

    _policy_files: Set[Path]

    def has_place(self, place: Place, call: Call, locator: Locator) -> bool:
        """Whether a path is in a scratch folder, both as written and with its links followed."""
        return all(self._has(path, call, locator) for path in {place.written, *place.real})

    def has_touch(self, touch: Touch, command: Command) -> bool:
        """Whether this use of a file surely stays in a scratch folder."""
        line = command.line
        try:
            return (
                self._is_inside(touch, line)
                and self._stays_put(command)
                and not self._was_brought_in(touch.place, touch.access, command)
            )
        except PastLimit:
            return False

    def has_command(self, command: Command) -> bool:
        """Whether the files that a command writes, or else the folder it works on, are scratch."""
        if not command.chain:
            return False
        call = command.chain[-1]
        marker = call.program.workspace if call.facts.workspace is None else call.facts.workspace
        try:
            written = [each for each in touched(command, ("write",)) if each.certainty != "guess"]
            if not all(self.has_touch(each, command) for each in written):
                return False
            if written and not marker:
                return True
            return (
                not (call.open_flags and not call.depth)
                and self._stays_put(command)
                and all(self._has_folder(each, marker, command) for each in command.folders)
            )
        except PastLimit:
            return False

    def _is_inside(self, touch: Touch, line: Line) -> bool:
        return touch.certainty != "partial" and self.has_place(touch.place, line.call, line.locator)

    def _has(self, path: str, call: Call, locator: Locator) -> bool:
        if FRESH_NAME in path and not locator.fresh.isdisjoint(path.split("/")):
            return True
        temporary = temporary_folder_of(path)
        if temporary is None:
            return False
        name = path[len(temporary) + 1 :].partition("/")[0]
        # A wildcard with no letter or digit takes in the whole temporary folder.
        if SOME_NAME in name or not any(map(str.isalnum, _BRACKETS.sub("", name))):
            return False
        if self not in locator.kept:
            locator.kept[self] = self._kept(call)
        kept, entry = locator.kept[self], fold_case(f"{temporary}/{name}/")
        return not (
            fold_case(name).startswith("toolveto")
            or fold_case(f"{temporary}/") in kept
            or any(each.startswith(entry) for each in kept)
            or any(fold_case(f"{each}/").startswith(entry) for each in temporary_folders())
        )

    def _kept(self, call: Call) -> set[str]:
        named = (value for name, value in os.environ.items() if _NAMES_SETTINGS.fullmatch(name))
        paths = [call.root or ".", "~", installation, *filter(os.path.isabs, named)]
        written = [absolute(portable(str(each))) for each in (*paths, *self._policy_files)]
        return {fold_case(f"{each}/") for path in written for each in (path, resolve(path))}

    def _stays_put(self, command: Command) -> bool:
        """Whether nothing leads the command to other files than its paths seem to name."""
        line = command.line
        if (self, command) not in line.cache:
            calls = [*command.chain, *filter(None, [command.finder])]
            searched = (word for call in calls if call.facts.runs == "find" for word in roots(call))
            line.cache[self, command] = not any(_strays(call, command) for call in calls) and all(
                self._is_inside(touch, line)
                for word in searched
                for touch in touches_of(word, "list", command)
            )
        return bool(line.cache[self, command])

    def _has_folder(self, folder: str, marker: str | None, command: Command) -> bool:
        if has_hole(folder):
            return False
        line = command.line
        place = line.locator.locate(folder)
        # The temporary folder is a scratch place to stand in, though not one to delete.
        is_temporary = temporary_folder_of(f"{place.written}/name") == place.written
        probe = line.locator.locate(f"{folder}/name") if is_temporary and marker else place
        if not self.has_place(probe, line.call, line.locator):
            return False
        if self._was_brought_in(place, "workspace", command):
            return False
        stores = _stores(place.real[-1], marker) if marker else ()
        return all(self.has_place(line.locator.locate(s), line.call, line.locator) for s in stores)

    def _was_brought_in(self, place: Place, use: str, command: Command) -> bool:
        """Whether the line itself may have put something from outside at this place."""
        line = command.line
        path = f"{place.real[-1]}/"
        bringers = line.bringers[: command.bringers_before]
        line.paths.spend(len(bringers) // _BRINGERS_PER_PATH)
        for bringer in bringers:
            how = bringer.chain[-1].facts.brings
            if bringer is command or use not in _SPOILED_USES.get(how, (use,)):
                continue
            if (self, "brings", bringer) not in line.cache:
                line.cache[self, "brings", bringer] = self._arrivals(bringer)
            line.paths.spend(len(line.cache[self, "brings", bringer]) // _BRINGERS_PER_PATH)
            for arrival in line.cache[self, "brings", bringer]:
                if path.startswith(arrival) and not (how == "copy" and path == arrival):
                    return True
                if how == "move" and arrival.startswith(path):
                    return True
        return False

    def _arrivals(self, bringer: Command) -> list[str]:
        """Where a command may put things that are not scratch, each with a closing slash."""
        line, call = bringer.line, bringer.chain[-1]
        how, words = call.facts.brings, [each.word for each in call.arguments]
        if how == "checkout":
            marker = call.program.workspace
            if all(self._has_folder(each, marker, bringer) for each in bringer.folders):
                return []
            arrivals = [touch for word in words for touch in touches_of(word, "write", bringer)]
        else:
            has_destination = len(words) > 1 and "--target-directory" not in call.flags
            given = words[:-1] if has_destination else words
            sources = [touch for word in given for touch in touches_of(word, "read", bringer)]
            # A link's target is relative to the link, so it may lead anywhere.
            if how != "link" and all(self._is_inside(each, line) for each in sources):
                return []
            left = {each.place.written for each in sources}
            arrivals = [t for t in touched(bringer, ("write",)) if t.place.written not in left]
        # With no known place for it, as in `ln -s ~`, it may be anywhere.
        if not arrivals or any(each.certainty == "partial" for each in arrivals):
            return ["/"]
        return [f"{each.place.real[-1]}/" for each in arrivals]


# A copy may hold credentials, and a checkout shares its history. A link or a move spoils every use.
_SPOILED_USES: dict[str | None, tuple[str, ...]] = {"copy": ("read",), "checkout": ("workspace",)}


def _strays(call: Invocation, command: Command) -> bool:
    """Whether it is run on another machine, or is told to work somewhere else."""
    # A program follows a link before it goes up, but the command's folders are only tidied.
    goes_up = any(flag.role == "folder" and ".." in value.text for flag, value in call.values)
    given = {flag.lstrip("^") for flag in call.flags} | {name for name, _ in command.assignments}
    return (
        call.facts.remote
        or goes_up
        or any(
            name in given or name in command.line.variables or name in os.environ
            for name in call.program.elsewhere
        )
    )


def _stores(folder: str, marker: str) -> Iterator[str]:
    """The nearest marker, such as `.git`, at or above a folder, and the path that it may hold."""
    for parent in (Path(folder), *Path(folder).parents):
        store = portable(str(parent / marker))
        if os.path.lexists(store):
            yield store
            if os.path.isfile(store):
                try:
                    with open(store, encoding="utf-8", errors="replace") as file:
                        pointer = file.readline(_LONGEST_POINTER).partition(": ")[2].strip()
                except OSError:
                    pointer = ""
                yield posixpath.join(posixpath.dirname(store), portable(pointer) or "/")
            return
