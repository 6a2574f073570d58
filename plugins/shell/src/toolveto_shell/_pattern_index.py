"""Finding the `shell` values that might match a command, without trying each."""

import re
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from toolveto_shell._bash.words import has_hole
from toolveto_shell._command import Command
from toolveto_shell._glob_keys import NameIndex, keys_of_name
from toolveto_shell._invocation import Invocation
from toolveto_shell._pattern import Pattern, Wanted

_DEEPEST_SUBCOMMAND = 4
# A choice in brackets may hold a slash, so no name after its start is sure.
_FROM_BRACKET = re.compile(r"[\[\]].*", re.DOTALL)
_WILDCARD = re.compile(r"[*?]")


class _Known(NamedTuple):
    """The parts of a command that no computed word could stand for."""

    flags: bool
    values: bool
    #: How many operands are written out before the first computed one. None if none is computed.
    leading: int | None
    #: Whether a value's first operand must be among those, even if it is not a subcommand.
    first_operand: bool

    @staticmethod
    def of(call: Invocation) -> "_Known":
        flags = not call.open_flags
        values = flags and not any(has_hole(word.text) for _, word in call.values)
        leading = 0
        for operand in call.operands:
            if has_hole(operand.word.text):
                first = leading > 0 and not call.facts.operands_are_alike
                return _Known(flags, values, min(leading, _DEEPEST_SUBCOMMAND), first)
            leading += operand.after is None
        return _Known(flags, values, None, True)

    def keys(self, wanted: Wanted) -> Iterator[Hashable]:
        """What such a command must have, to be one that is wanted."""
        operands = wanted.operands
        if self.leading is not None:
            operands = operands[: max(min(self.leading, wanted.positional), self.first_operand)]
        for glob in (*operands, *(glob for _, glob in wanted.values if self.values)):
            yield from _keys_of_glob(glob)
        if self.flags:
            yield from map(frozenset, wanted.flags)


def _keys_of_glob(glob: str) -> Iterator[Hashable]:
    """A word is also compared in its tidy form, and with the home folder filled in."""
    names = _FROM_BRACKET.sub("*", glob).split("/")
    for name in () if ".." in glob.split("/") else names:
        if name not in ("", ".") and "~" not in name and "$" not in name:
            yield from keys_of_name(_WILDCARD.split(name))


class _Program:
    """The patterns for one program, filed by their subcommands, operands, flags and values."""

    def __init__(self) -> None:
        self._wanted: list[tuple[int, Wanted]] = []
        #: For each name of a flag, the keys of the wanted flags that go by it.
        self._flags: dict[str, set[Hashable]] = {}
        self._indexes: dict[_Known, NameIndex] = {}

    def add(self, position: int, wanted: Wanted) -> None:
        self._wanted.append((position, wanted))
        for names in wanted.flags:
            for name in names:
                self._flags.setdefault(name, set()).add(frozenset(names))

    def find(self, call: Invocation) -> list[int]:
        known = _Known.of(call)
        index = self._indexes.get(known)
        if index is None:
            ways = ((position, known.keys(wanted)) for position, wanted in self._wanted)
            index = self._indexes[known] = NameIndex(ways)
        words = [each.word.text for each in call.operands] + [word.text for _, word in call.values]
        flags = [key for name in call.flags for key in self._flags.get(name, ())]
        return index.find_in("/".join(words), flags)


class PatternIndex:
    """Patterns, each with its op's position, filed by program and then by its other words."""

    def __init__(self, patterns: Iterable[tuple[int, Pattern]]) -> None:
        self._programs: dict[str, _Program] = {}
        for position, pattern in patterns:
            if pattern.program not in self._programs:
                self._programs[pattern.program] = _Program()
            self._programs[pattern.program].add(position, pattern.chain[-1])
        self._wild = [name for name in self._programs if "*" in name]
        self._wild_names = NameIndex(enumerate(map(_keys_of_glob, self._wild)))

    def find(self, command: Command) -> list[int]:
        """The positions of the ops that might match a command, or permit the code that runs it."""
        found = self.find(command.within) if command.within else []
        for call in command.chain:
            if program := self._programs.get(call.name):
                found += program.find(call)
            for at in self._wild_names.find_in(call.name) if self._wild else ():
                found += self._programs[self._wild[at]].find(call)
        return found
