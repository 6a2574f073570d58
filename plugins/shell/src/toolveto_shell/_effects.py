"""What a command means for those after it: the folder and the shell's variables."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator

from toolveto import Opaque, Regex
from toolveto_shell._bash.reader import Simple
from toolveto_shell._bash.words import (
    FED,
    FED_VARIABLE,
    TOO_MANY,
    UNKNOWN,
    Word,
    has_hole,
    split_holes,
)
from toolveto_shell._command import Command, Folders, Line, Whereabouts, enter, union
from toolveto_shell._invocation import Invocation
from toolveto_shell._places import SOME_NAME

#: These variables decide what `~`, `$PWD` and `cd` mean, which the analysis takes as given.
FIXED_VARIABLES = ("HOME", "PWD", "CDPATH", FED_VARIABLE)

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
WRITE_PATHS_OUT = "Leave that variable alone, and write the paths literally."
_PLAIN_SUBSCRIPT = "Take the command out of the square brackets."

_DECLARES = ("export", "declare", "typeset", "local", "readonly")
_SETS_ITS_OPERANDS = ("read", "unset", "mapfile", "readarray", "getopts", "let", "printf")
# Where bash expects a variable's name or a number, it runs what is in a subscript.
_EVALUATES_NAMES = frozenset((*_DECLARES, *_SETS_ITS_OPERANDS, "test", "[", "[["))
_SUBSCRIPT_RUNS = Regex(r"\w\[[^\]]*(\$\(|`)")
_MAY_BAR_A_FOLDER = ("rm", "rmdir", "mv", "chmod", "chown", "git", "find")
# Each `cd` that may fail doubles the possible folders, though few of those exist.
_MOST_EXACT_FOLDERS = 64
_UPWARDS = re.compile(r"\.\.(/\.\.)*/?")
_LOOKS_LIKE_A_FILE = re.compile(r"^\.{1,2}(/|$)|^:?/|/$|\*|[^\d.]\.[A-Za-z]\w{0,4}$")


class Effects:
    """The effects of one line's commands. A method that returns text says why it is opaque."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._folders_stand = self._parents_open = True
        self._just_assigned: list[str] = []

    def assign(self, assignments: Iterable[tuple[str, Word]], *, surely: bool) -> Opaque | None:
        doubt = None
        for name, value in assignments:
            self._line.variables.setdefault(name, []).append(value)
            if surely:
                self._just_assigned.append(name)
            else:
                self._forget(name)
            if name in FIXED_VARIABLES:
                doubt = Opaque(
                    f"it changes {name}, and with it what paths mean", fix=WRITE_PATHS_OUT
                )
            elif _runs_subscript(value.text):
                doubt = Opaque("bash may run the subscript in this value", fix=_PLAIN_SUBSCRIPT)
        return doubt

    def operator(self, operator: str) -> None:
        """Note an operator. An assignment in a pipeline or a background job does not last."""
        if operator in ("|", "&"):
            for name in self._just_assigned:
                self._forget(name)
            self._just_assigned = []

    def uses(self, simple: Simple) -> None:
        """Note the variables that a command uses. One that the line has not set is unknown."""
        if "$" in simple.text:
            for word in (*simple.words, *(each.target for each in simple.redirects)):
                for name in split_holes(word.text)[1::2]:
                    self._line.variables.setdefault(name, [Word(UNKNOWN)])

    def run(self, command: Command, where: Whereabouts, simple: Simple) -> Opaque | None:
        """Apply the innermost invocation of a command."""
        invocation = command.chain[-1]
        name, facts = invocation.name, invocation.facts
        for flag, value in invocation.values:
            if flag.role == "folder":
                command.folders = enter(command.folders, value.text)
        if facts.remote:
            command.folders = (UNKNOWN,)
        if facts.files_imply and self._is_given_files(invocation, command.folders):
            invocation.flags.add(facts.files_imply)
        if name in ("cd", "pushd", "popd"):
            self._change_folder(invocation, where, simple)
        elif name in _EVALUATES_NAMES:
            return self._set_variables(invocation)
        elif name in _MAY_BAR_A_FOLDER:
            self._folders_stand = False
            self._parents_open &= name not in ("chmod", "chown")
        return None

    def _change_folder(self, invocation: Invocation, where: Whereabouts, simple: Simple) -> None:
        default = Word(os.path.expanduser("~") if invocation.name == "cd" else UNKNOWN)
        target = next((each.word for each in invocation.arguments), default)
        if invocation.name == "popd":
            *rest, arrived = where.pushed or ((UNKNOWN,),)
            where.pushed = tuple(rest)
        elif target.text == "-":
            arrived = where.previous
        else:
            is_plain = not target.glob and not target.text.startswith("+")
            arrived = enter(where.current, target.text if is_plain else UNKNOWN)
        if len(arrived) > _MOST_EXACT_FOLDERS:
            arrived = tuple(dict.fromkeys(map(self._merged, arrived)))
        if invocation.name == "pushd":
            where.pushed += (where.current,)
        if simple.repeats and not target.text.startswith("/"):
            arrived = union(arrived, (UNKNOWN,))
        is_sure = simple.outermost and not invocation.given
        where.change(arrived, surely=is_sure and self._can_enter(arrived, target.text, simple))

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
        return self._folders_stand and all(map(os.path.isdir, self._paths(arrived, "")))

    def _set_variables(self, invocation: Invocation) -> Opaque | None:
        words = [each.word for each in invocation.operands] + [v for _, v in invocation.values]
        texts = [word.text for word in words]
        if any(map(_runs_subscript, texts)):
            return Opaque("bash may run the subscript in one of its words", fix=_PLAIN_SUBSCRIPT)
        if invocation.name in (*_DECLARES, *_SETS_ITS_OPERANDS):
            for text in texts:
                self._forget(text.partition("=")[0])
        declared = assignments_in(texts if invocation.name in _DECLARES else ())
        return self.assign(filter(None, declared), surely=False)

    def _is_given_files(self, invocation: Invocation, places: Folders) -> bool:
        """Whether it has a second operand or one that looks like a file, as `git checkout` may."""
        texts = [each.word.text for each in invocation.arguments if each.after is None]
        if not invocation.arguments or invocation.has(invocation.facts.unless_flags):
            return False
        last = invocation.arguments[-1].word.text
        if len(texts) > 1 or FED in last or _LOOKS_LIKE_A_FILE.search(last):
            return True
        return TOO_MANY in places or any(map(os.path.lexists, self._paths(places, last)))

    def _paths(self, places: Folders, name: str) -> list[str]:
        paths = (os.path.join(self._line.locator.cwd, place, name) for place in places)
        return ["" if has_hole(path) else path for path in paths]

    def _forget(self, name: str) -> None:
        self._line.variables.setdefault(name, []).append(Word(UNKNOWN))


def _runs_subscript(text: str) -> bool:
    return "[" in text and _SUBSCRIPT_RUNS.search(text)


def assignments_in(texts: Iterable[str]) -> Iterator[tuple[str, Word] | None]:
    """Each `NAME=value` as a pair, and None for any other text."""
    for text in texts:
        found = _ASSIGNMENT.match(text)
        yield (found[1], Word(text[found.end() :])) if found else None
