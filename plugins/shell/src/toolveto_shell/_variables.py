"""The values that a line's variables surely have, at each point in it."""

from __future__ import annotations

import glob
import os
import re

import attrs

from toolveto_shell._bash.reader import Redirect, Simple
from toolveto_shell._bash.words import (
    FOUND_FOLDER,
    FOUND_PROGRAM,
    HERE,
    UNKNOWN,
    Word,
    has_hole,
    hole,
    split_holes,
)
from toolveto_shell._command import Folders, Line
from toolveto_shell._limits import Budget
from toolveto_shell._places import tidy

#: The builtins that take assignments as their arguments.
DECLARES = ("export", "declare", "typeset", "local", "readonly")

# bash or zsh sets these itself, or does not let a script set them.
_SPECIAL = re.compile(
    r"_|BASH\w*|COMP\w+|COPROC\w*|DIRSTACK|EPOCH\w+|E?UID|FUNCNAME|GROUPS|HISTCMD|LINENO|MAPFILE"
    r"|OLDPWD|OPT(ARG|IND)|PIPESTATUS|PPID|S?RANDOM|REPLY|SECONDS|SHELLOPTS|argv|path|status"
)
# By custom, each of these names a tool's folder, as in `$JAVA_HOME/bin/java`.
_NAMES_A_FOLDER = re.compile(
    r"[A-Z_]+_(HOME|ROOT|PREFIX)|GO(PATH|ROOT|BIN)|VIRTUAL_ENV|NVM_(DIR|BIN)"
)
_FIELD = re.compile(r"[^ \t\n]+")
_CHANGES_UNQUOTED = re.compile(r"[ \t\n*?\[(]")
_NAME = re.compile(r"[A-Za-z_]\w*")
_DECLARATION = re.compile(r"\w+=")
_CHARACTERS_PER_WORK = 16
# A longer value stays a hole, so that a line cannot double one over and over.
_LONGEST_VALUE = 4096


class ValueChanged(Exception):
    """A loop or a function was read with a variable's value, which the line then changes."""


@attrs.define
class _Block:
    """A script or a compound command. What it assigns is known only until it ends."""

    is_function: bool = False
    #: The operator before the current command.
    before: str = ";"
    #: The names assigned in the block, in its current list, and in its last command.
    assigned: set[str] = attrs.Factory(set)
    in_list: set[str] = attrs.Factory(set)
    in_command: set[str] = attrs.Factory(set)
    #: Those that are known only as long as `&&` follows.
    chained: set[str] = attrs.Factory(set)


class Variables:
    """What one shell and its subshells know of their variables, followed from command to command.

    A value is known only where its assignment has surely run, and nothing since could change it.
    Other uses stay holes, for which `Line.variables` lists every value that the line may give.
    """

    def __init__(self, line: Line, work: Budget, *, in_loops: bool, is_child: bool = False) -> None:
        self._line = line
        self._work = work
        self._in_loops = in_loops
        self._is_child = is_child
        self._known: dict[str, Word] = {}
        self._blocks: list[_Block] = []
        self._functions_open = 0
        #: Names whose values went into a command that may run again, or later.
        self._relied_on: set[str] = set()
        #: Names that a function sets, which may happen at any time.
        self._set_by_functions: set[str] = set()
        self._unstable: set[str] = set()
        self._changed: set[str] = set()
        self._has_lost_track = False

    def for_child(self) -> Variables:
        """The variables of a shell that this one starts, which may not be given any of these."""
        return Variables(self._line, self._work, in_loops=self._in_loops, is_child=True)

    def open(self, *, is_function: bool = False) -> None:
        if not self._has_lost_track:
            self._blocks.append(_Block(is_function))
            self._functions_open += is_function

    def close(self) -> None:
        if self._has_lost_track:
            return
        self.start_alternative()
        if self._blocks.pop().is_function:
            self._functions_open -= 1
            self._unstable |= self._set_by_functions

    def start_alternative(self) -> None:
        """Note an `else` or a case's pattern, which the commands just before it do not lead to."""
        if not self._has_lost_track:
            self._drop(self._blocks[-1].assigned)

    def operator(self, operator: str) -> None:
        if self._has_lost_track:
            return
        block = self._blocks[-1]
        block.before = ";" if operator == "&" else operator
        if block.assigned:
            # A pipeline or a background job runs in a shell of its own.
            if operator in ("|", "&"):
                self._drop(block.in_command if operator == "|" else block.in_list)
            if operator in (";", "&", "||"):
                self._drop(block.chained)
            if operator == ";":
                block.in_list.clear()
            block.in_command.clear()

    def assign(self, name: str, value: Word, *, is_reached: bool) -> None:
        """Note an assignment. One that `is_reached` runs whatever the commands before it do."""
        self.forget(name)
        if self._has_lost_track:
            return
        block = self._blocks[-1]
        is_plain = len(value.text) <= _LONGEST_VALUE and not _SPECIAL.fullmatch(name)
        if is_plain and block.before in (";", "&&"):
            self._known[name] = value
            for names in (block.assigned, block.in_list, block.in_command):
                names.add(name)
            if block.before == "&&" and not is_reached:
                block.chained.add(name)

    def forget(self, name: str) -> None:
        """Note that a variable may change. A name that is not plain may be any variable's."""
        if name == "IFS" or has_hole(name):
            self.lose_track()
        if name in self._relied_on:
            raise ValueChanged
        self._known.pop(name, None)
        self._changed.add(name)
        if self._functions_open:
            if name in self._set_by_functions:
                self._unstable.add(name)
            self._set_by_functions.add(name)

    def forget_names_in(self, text: str) -> None:
        for name in _NAME.findall(text):
            self.forget(name)

    def forget_all(self) -> None:
        """Note a command that may change any variable. In a function, it may do so at any time."""
        if self._functions_open:
            self.lose_track()
        for name in (*self._known, *self._relied_on):
            self.forget(name)

    def lose_track(self) -> None:
        """Note a command after which an assignment or an expansion may not do what it seems to."""
        if self._relied_on:
            raise ValueChanged
        self._known.clear()
        self._has_lost_track = True

    def _drop(self, names: set[str]) -> None:
        for name in names:
            self._known.pop(name, None)
        names.clear()

    def fill(self, simple: Simple, folders: Folders) -> None:
        """Put what is known into a command's words and redirects."""
        if any(word.computed for word in simple.words):
            declares = simple.words[0].text in DECLARES
            words = []
            for word in simple.words:
                if declares and _DECLARATION.match(word.text):
                    words.append(self.value_of(word, simple, folders))
                else:
                    words += self._words_of(word, simple, folders)
            simple.words = words
        for at, each in enumerate(simple.redirects):
            if each.target.computed and each.operator not in ("<<", "<<-"):
                targets = self._words_of(each.target, simple, folders)
                if len(targets) == 1:
                    simple.redirects[at] = Redirect(each.operator, targets[0])

    def value_of(self, word: Word, simple: Simple, folders: Folders) -> Word:
        """A word as the value of a variable, which is not split and may be used in any folder."""
        if not word.computed:
            return word
        values = self._values_in(word, simple, self._here(simple, folders) or UNKNOWN)
        text = _joined(word.text, values)
        return Word(text, word.splits and has_hole(text))

    def _words_of(self, word: Word, simple: Simple, folders: Folders) -> list[Word]:
        if not word.computed:
            return [word]
        # A word with a space may be a script, which can change its folder.
        here = self._here(simple, folders) or UNKNOWN if " " in word.text else "."
        values = self._values_in(word, simple, here)
        if word.splits and len(values) == 1 and word.text == hole(*values):
            fields = _FIELD.findall(_joined(word.text, values))
            self._work.spend(len(fields))
            if "(" not in "".join(fields):  # It could be an extglob.
                return [Word(f, has_hole(f), f if glob.has_magic(f) else None) for f in fields]
        if word.splits:
            # The word does not say which of its expansions are quoted.
            for name in [name for name, value in values.items() if _CHANGES_UNQUOTED.search(value)]:
                if not name.isidentifier():
                    values[name] = UNKNOWN
                elif hole(name) != HERE:
                    del values[name]
                    self._line.variables.setdefault(name, [Word(UNKNOWN)])
        text = _joined(word.text, values)
        pattern = word.glob and _joined(word.glob, {n: glob.escape(v) for n, v in values.items()})
        if word.splits and not text:
            return []
        return [Word(text, word.splits and has_hole(text), pattern)]

    def _values_in(self, word: Word, simple: Simple, here: str) -> dict[str, str]:
        values = {}
        for name in dict.fromkeys(split_holes(word.text)[1::2]):
            value = here if hole(name) == HERE else self._value(name, simple)
            if value is not None:
                # What `which` prints may be nothing, and text beside it would then stand alone.
                is_hidden = FOUND_PROGRAM in value and word.text != hole(name)
                values[name] = UNKNOWN if is_hidden else value
                self._work.spend(word.text.count(hole(name)) * len(value) // _CHARACTERS_PER_WORK)
            elif ":-" in name:
                values[name] = UNKNOWN
            elif self._is_child and name in self._line.variables:
                self._line.variables[name].append(Word(UNKNOWN))
            else:
                self._line.variables.setdefault(name, [Word(UNKNOWN)])
        return values

    def _value(self, name: str, simple: Simple) -> str | None:
        if name.startswith("("):
            output = self._line.outputs.get(name, UNKNOWN)
            return UNKNOWN if self._has_lost_track else output
        name, has_default, default = name.partition(":-")
        may_run_later = simple.repeats or self._functions_open
        if simple.runs_early or name in self._unstable or (may_run_later and not self._in_loops):
            return None
        value = self._known[name].text if name in self._known else self._inherited(name)
        if value is None or (has_default and has_hole(value)):
            return None
        if not value and name not in self._known and not has_default:
            return None
        if may_run_later:
            self._relied_on.add(name)
        return value or default

    def _inherited(self, name: str) -> str | None:
        """The value of a variable that is taken as given, unless the line sets it."""
        if self._has_lost_track or self._is_child or name in self._changed:
            return None
        if name == "TMPDIR":
            return os.environ.get(name, "")
        if name == "RANDOM":
            return "1"
        return FOUND_FOLDER if _NAMES_A_FOLDER.fullmatch(name) else None

    def _here(self, simple: Simple, folders: Folders) -> str | None:
        if len(folders) > 1 or has_hole(folders[0]) or simple.repeats:
            return None
        return tidy(os.path.join(self._line.locator.cwd, folders[0]))


def _joined(text: str, values: dict[str, str]) -> str:
    parts = split_holes(text)
    parts[1::2] = [values.get(name, hole(name)) for name in parts[1::2]]
    return "".join(parts)
