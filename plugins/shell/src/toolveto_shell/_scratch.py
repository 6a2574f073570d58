"""Scratch folders: places whose contents nobody means to keep."""

import fnmatch
import glob
import itertools
import os
import posixpath
import re
import sys
from collections.abc import Iterator, Set
from pathlib import Path, PurePosixPath

import attrs

import toolveto
from toolveto import Call
from toolveto_shell._bash.words import Word, has_hole
from toolveto_shell._command import Command, Line, roots
from toolveto_shell._file_uses import Touch, touched, touches_of
from toolveto_shell._globs import Globs, match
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
_COMPARISONS_PER_PATH = 8


@attrs.frozen
class _Delivery:
    """What one command copies, moves, links or unpacks."""

    #: How it brings in what is not scratch, if it does.
    how: str | None
    sources: list[Place]
    #: Where it may put things, each with a closing slash.
    arrivals: list[str]

    def spoils(self, use: str, path: str, arrival: str) -> bool:
        """Whether this use of a path may reach what came from outside."""
        if self.how in ("copy", "unpack"):  # These may hold credentials.
            return use == "read" and path.startswith(arrival) and path != arrival
        if self.how == "checkout":  # It shares its history.
            return use == "workspace" and path.startswith(arrival)
        holds_it = self.how in ("move", "mount") and arrival.startswith(path)
        return self.how is not None and (holds_it or path.startswith(arrival))


@attrs.frozen(eq=False)
class Scratch:
    """Tells scratch paths and commands from others, for one policy.

    A scratch folder is one that `mktemp` made, or an entry of the temporary folder that holds
    nothing to be kept: no project, no home folder and no file of toolveto's.
    """

    _policy_files: Set[Path]
    #: The only files that a rule on paths leaves out, if it names any.
    _excused: Globs | None = None

    @staticmethod
    def for_files(except_scratch: bool, scratch_value: tuple[str, ...]) -> "Scratch | None":
        """What the keys of a test on paths ask for."""
        if scratch_value and not except_scratch:
            raise ValueError("scratch_value only narrows except_scratch. Set that, or remove it.")
        globs = Globs(scratch_value, exact=True, with_policy_files=False) if scratch_value else None
        return Scratch(toolveto.policy_files(), globs) if except_scratch else None

    def excuses(self, place: Place, call: Call, locator: Locator) -> bool:
        return self.has_place(place, call, locator) and self._may_excuse(place, call, locator)

    def excuses_touch(self, touch: Touch, command: Command) -> bool:
        call, locator = command.line.call, command.line.locator
        return self.has_touch(touch, command) and self._may_excuse(touch.place, call, locator)

    def _may_excuse(self, place: Place, call: Call, locator: Locator) -> bool:
        globs = self._excused
        return globs is None or match(globs.anchored(call, locator.home), place, True)

    def has_place(self, place: Place, call: Call, locator: Locator) -> bool:
        """Whether a path is in a scratch folder, both as written and with its links followed."""
        return all(self._has(path, call, locator) for path in {place.written, *place.real})

    def has_touch(self, touch: Touch, command: Command) -> bool:
        """Whether this use of a file surely stays in a scratch folder."""
        line = command.line
        try:
            return (
                self._is_inside(touch, line)
                and self._uses_named_files(command)
                and not self._was_brought_in([touch.place.real[-1]], touch.access, command)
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
                and self._uses_named_files(command)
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
        if self not in locator.protected_folders:
            locator.protected_folders[self] = self._protected_folders(call)
        kept, entry = locator.protected_folders[self], fold_case(f"{temporary}/{name}/")
        return not (
            fold_case(name).startswith("toolveto")
            or fold_case(f"{temporary}/") in kept
            or _is_of_another_user(f"{temporary}/{name}")
            or any(each.startswith(entry) for each in kept)
            or any(fold_case(f"{each}/").startswith(entry) for each in temporary_folders())
        )

    def _protected_folders(self, call: Call) -> set[str]:
        named = (value for name, value in os.environ.items() if _NAMES_SETTINGS.fullmatch(name))
        paths = [call.root or ".", "~", sys.prefix, *filter(os.path.isabs, named)]
        written = [absolute(portable(str(each))) for each in (*paths, *self._policy_files)]
        return {fold_case(f"{each}/") for path in written for each in (path, resolve(path))}

    def _uses_named_files(self, command: Command) -> bool:
        """Whether nothing leads the command to other files than its paths seem to name."""
        line = command.line
        if (self, command) not in line.cache:
            calls = [*command.chain, *filter(None, [command.finder])]
            searched = (word for call in calls if call.facts.runs == "find" for word in roots(call))
            line.cache[self, command] = not any(
                _may_leave_scratch(call, command) for call in calls
            ) and all(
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
        real = PurePosixPath(place.real[-1])
        markers = (f"{each}/{marker}" for each in (real, *real.parents) if marker)
        used = [str(real), *filter(temporary_folder_of, markers)]
        if self._was_brought_in(used, "workspace", command):
            return False
        stores = _stores(place.real[-1], marker) if marker else ()
        return all(self.has_place(line.locator.locate(s), line.call, line.locator) for s in stores)

    def _was_brought_in(self, paths: list[str], use: str, command: Command) -> bool:
        """Whether the line itself may have put something from outside at one of these paths."""
        line = command.line
        followed = {f"{path}/" for path in paths}
        # Going backwards follows a copy of a copy to where it came from.
        for transfer in reversed(line.transfers[: command.transfers_before]):
            if transfer is command:
                continue
            if (self, "brings", transfer) not in line.cache:
                line.cache[self, "brings", transfer] = self._delivery(transfer)
            delivery: _Delivery = line.cache[self, "brings", transfer]
            line.paths.spend(1 + len(followed) * len(delivery.arrivals) // _COMPARISONS_PER_PATH)
            for path, arrival in itertools.product(tuple(followed), delivery.arrivals):
                if delivery.spoils(use, path, arrival):
                    return True
                if path.startswith(arrival):
                    for source in delivery.sources:
                        for origin in _origins(source, path[len(arrival) :], transfer):
                            if self._leads_out(source, origin, use, line):
                                return True
                            followed.add(f"{origin.real[-1]}/")
        return False

    def _leads_out(self, source: Place, origin: Place, use: str, line: Line) -> bool:
        """Whether a copied or moved file still stands for something that is not scratch."""
        if use == "workspace" and os.path.isfile(origin.written):
            return True  # The file names a repository, as a worktree's `.git` does.
        unlinked = source.real[-1] + origin.written.removeprefix(source.written)
        has_link = os.path.islink(source.written) or origin.real[-1] != unlinked
        return has_link and not self._has(origin.real[-1], line.call, line.locator)

    def _delivery(self, transfer: Command) -> _Delivery:
        line, call = transfer.line, transfer.chain[-1]
        by_flag = (how for flag, how in call.facts.brings_with.items() if flag in call.flags)
        how, words = next(by_flag, call.facts.brings), [each.word for each in call.arguments]
        sources: list[Touch] = []
        is_foreign = True
        if how == "checkout":
            marker = call.program.workspace
            is_foreign = not all(self._has_folder(at, marker, transfer) for at in transfer.folders)
        if how in ("unpack", "mount"):
            words += [value for _, value in call.values] + [Word(".")] * (how == "unpack")
        if how in ("checkout", "unpack", "mount"):
            arrivals = [touch for word in words for touch in touches_of(word, "write", transfer)]
        else:
            has_destination = len(words) > 1 and "--target-directory" not in call.flags
            given = words[:-1] if has_destination else words
            sources = [touch for word in given for touch in touches_of(word, "read", transfer)]
            # A link's target is relative to the link, so it may lead anywhere.
            is_foreign = how == "link" or not all(self._is_inside(t, line) for t in sources)
            left = {each.place.written for each in sources}
            arrivals = [t for t in touched(transfer, ("write",)) if t.place.written not in left]
        # With no known place for it, as in `ln -s ~`, it may be anywhere.
        is_placed = arrivals and all(each.certainty != "partial" for each in arrivals)
        places = [f"{t.place.real[-1].rstrip('/')}/" for t in arrivals] if is_placed else ["/"]
        return _Delivery(how if is_foreign else None, [each.place for each in sources], places)


def _origins(source: Place, rest: str, transfer: Command) -> Iterator[Place]:
    """Where a path inside a destination came from. The source is that destination, or is in it."""
    name, _, below = rest.partition("/")
    is_named = fnmatch.fnmatch(posixpath.basename(source.written), name)
    for inner in (rest, below) if is_named else (rest,):
        pattern = f"{glob.escape(source.written)}/{inner}" if glob.has_magic(inner) else None
        word = Word(f"{source.written}/{inner}", glob=pattern)
        yield from (each.place for each in touches_of(word, "list", transfer))


def _is_of_another_user(path: str) -> bool:
    try:
        return sys.platform != "win32" and os.lstat(path).st_uid != os.getuid()
    except (OSError, ValueError):
        return False


def _is_sent_elsewhere(call: Invocation, line: Line) -> bool:
    """Whether any command of the line may point this program at other files, as by a setting."""
    pattern = call.program.sent_elsewhere
    if pattern and ("sent", pattern) not in line.cache:
        texts = [value.text for values in line.assigned.values() for value in values]
        for piece in line.pieces:
            if isinstance(piece, Command) and piece.chain and piece.chain[-1].name == call.name:
                texts.append(" ".join(word.text for word in piece.chain[-1].words))
                texts += (value.text for _, value in piece.assignments)
        line.cache["sent", pattern] = any(re.search(pattern, text) for text in texts)
    return bool(pattern and line.cache["sent", pattern])


def _may_leave_scratch(call: Invocation, command: Command) -> bool:
    """Whether it is run on another machine, or is told to work somewhere else."""
    # A program follows a link before it goes up, but the command's folders are only tidied.
    goes_up = any(flag.role == "folder" and ".." in value.text for flag, value in call.values)
    given = {flag.lstrip("^") for flag in call.flags} | {name for name, _ in command.assignments}
    return (
        call.facts.remote
        or call.program.leaves_scratch
        or goes_up
        or _is_sent_elsewhere(call, command.line)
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
