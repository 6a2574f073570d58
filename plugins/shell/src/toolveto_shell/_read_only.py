"""The forms in which programs only read. The facts are in data/read_only, which the docs describe.

A form is judged on the words as written, and what it cannot place counts against the command.
"""

from __future__ import annotations

import fnmatch
import functools
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from toolveto_shell._bash.words import FED, Word

FAMILIES = (
    "files",
    "system",
    "git",
    "git-listings",
    "code-hosts",
    "containers",
    "clouds",
    "packages",
    "help",
)

_FOLDER = Path(__file__).with_name("data") / "read_only"
# A longer word is not tried against a table's regex, which keeps the time linear.
_LONGEST_WORD = 4096

Flags = dict[str, str | None]


@attrs.frozen
class Form:
    """One way to call a program that only reads."""

    #: For each subcommand in turn, the globs that it may fit.
    words: tuple[tuple[str, ...], ...]
    #: Known flags. One that takes a value has the regex for it, which is empty for any value.
    flags: Flags
    #: The flags that may come before the last subcommand.
    before: Flags
    unsafe: tuple[str, ...]
    needs: frozenset[str]
    closed: bool = False
    single_dash: bool = False
    most_operands: int | None = None
    operands: str = ""
    never: str = ""
    #: Whether an operand may be computed, since no value of it could do harm.
    takes_computed: bool = False

    @staticmethod
    def parse(program: dict[str, Any], own: str | dict[str, Any]) -> Form:
        """The form that an entry of `forms` describes, with what its program's table says."""
        own = {"words": own} if isinstance(own, str) else own
        keys = program | own
        listed = {
            key: f"{program.get(key, '')} {own.get(key, '')}".split()
            for key in ("words", "before", "flags", "unsafe", "needs")
        }
        keys |= {
            "words": tuple(tuple(word.split("|")) for word in listed["words"]),
            "flags": _flags(listed["before"] + listed["flags"] + listed["needs"]),
            "before": _flags(listed["before"]),
            "unsafe": tuple(listed["unsafe"]),
            "needs": frozenset(_flags(listed["needs"])),
            # An unknown flag could take the needed one as its value.
            "closed": keys.get("closed", False) or bool(listed["needs"]),
            "never": "|".join(each["never"] for each in (program, own) if "never" in each),
        }
        return Form(**keys)

    def covers(self, words: Sequence[Word]) -> bool:
        """Whether these arguments are surely this form."""
        limits_words = self.never or self.operands or self.most_operands is not None
        if not (self.words or self.unsafe or self.closed or limits_words):
            return True
        given: set[str] = set()
        operands: list[Word] = []
        depth = 0
        # Whether the next word may be the value of a flag that is not known.
        after_unknown = has_ended = False
        rest = iter(words)
        for word in rest:
            is_placed = depth == len(self.words)
            if not is_placed and _fits(word, self.words[depth]):
                depth += 1
            elif (self.unsafe or self.closed or not is_placed) and _may_hide_flag(word):
                return False
            elif word.text == "--" and is_placed:
                has_ended = True
            elif word.text.startswith("-") and word.text != "-":
                known = self.flags if is_placed else self.before
                names, value = self._split(word, known)
                is_known = all(name in known for name in names)
                if any(map(self._is_unsafe, names)):
                    return False
                if not is_known and (self.closed or not is_placed):
                    return False
                # To `git config a.b --global` and `xxd a -p`, the last word is an operand.
                if has_ended or (operands and self.most_operands is not None):
                    operands.append(word)
                elif is_known and not after_unknown and not _takes(known[names[-1]], value, rest):
                    return False
                elif not operands:
                    # Some programs take all that follows an operand for more operands.
                    given.update(names)
                after_unknown = (after_unknown or not is_known) and value is None
            elif is_placed:
                operands.append(word)
                after_unknown = False
            else:
                return False
        return (
            depth == len(self.words)
            and (not self.needs or not self.needs.isdisjoint(given))
            and self._allows_operands(operands)
            and not (self.never and any(map(self._is_forbidden, words)))
        )

    def _split(self, word: Word, known: Flags) -> tuple[list[str], Word | None]:
        """The flags in a word, and the value that is attached to the last."""
        text = word.text
        name, equals, value = text.partition("=")
        if self.single_dash or text.startswith("--") or (len(name) > 2 and name in known):
            name = name[1:] if self.single_dash and name.startswith("--") else name
            return [name.replace("_", "-")], attrs.evolve(word, text=value) if equals else None
        names = []
        for end, letter in enumerate(text[1:], 2):
            names.append(f"-{letter}")
            if known.get(names[-1]) is not None:
                value = text[end:].removeprefix("=")
                return names, attrs.evolve(word, text=value) if text[end:] else None
        return names, None

    def _is_unsafe(self, name: str) -> bool:
        # Many programs take the start of a long flag for the whole.
        return name not in self.flags and any(flag.startswith(name) for flag in self.unsafe)

    def _allows_operands(self, operands: list[Word]) -> bool:
        most = self.most_operands
        if most is not None and (len(operands) > most or any(map(_may_be_several, operands))):
            return False
        return not self.operands or all(_matches(self.operands, word) for word in operands)

    def _is_forbidden(self, word: Word) -> bool:
        if (word.computed and not self.takes_computed) or len(word.text) > _LONGEST_WORD:
            return True
        return bool(re.search(self.never, word.text, re.IGNORECASE))


def _flags(entries: list[str]) -> Flags:
    parts = (entry.partition("=") for entry in entries)
    return {name: pattern if equals else None for name, equals, pattern in parts}


def _takes(pattern: str | None, attached: Word | None, rest: Iterator[Word]) -> bool:
    """Whether a known flag has a value that it may have. A separate one is consumed."""
    if pattern is None:
        # A value could turn a switch off, as in `--dry-run=false`.
        return attached is None or attached.text in ("true", "always", "never", "auto")
    value = attached or next(rest, None)
    if value is None or value.splits or (not attached and _may_be_several(value)):
        return False
    # Some parsers leave a flag without its value, if another flag follows.
    if not attached and value.text.startswith("-") and not value.text[1:].isdigit():
        return False
    return not pattern or _matches(pattern, value)


def _may_hide_flag(word: Word) -> bool:
    return word.splits or word.could_be_flag or (word.glob or " ")[0] in "*?[-"


def _may_be_several(word: Word) -> bool:
    return word.splits or bool(word.glob) or FED in word.text


def _fits(word: Word, globs: tuple[str, ...]) -> bool:
    if word.computed or word.glob:
        return False
    wild = (glob for glob in globs if "*" in glob and not word.text.startswith("-"))
    return word.text in globs or any(fnmatch.fnmatchcase(word.text, glob) for glob in wild)


def _matches(pattern: str, word: Word) -> bool:
    is_literal = not word.computed and len(word.text) <= _LONGEST_WORD
    return is_literal and bool(re.fullmatch(pattern, word.text))


@functools.cache
def tables() -> dict[str, dict[str, list[str]]]:
    """The text of each table, by program and family. It is parsed when a line names the program."""
    found: dict[str, dict[str, list[str]]] = {}
    for family in FAMILIES:
        for table in (_FOLDER / f"{family}.toml").read_text("utf-8").split('\n["')[1:]:
            names, _, body = table.partition('"]\n')
            for name in names.split():
                found.setdefault(name, {}).setdefault(family, []).append(body)
    return found


def families_of(program: str) -> list[str]:
    return list(tables().get(program, ()))


@functools.lru_cache(maxsize=4096)
def forms_of(family: str, program: str) -> tuple[Form, ...]:
    forms = []
    for text in tables().get(program, {}).get(family, ()):
        table = tomllib.loads(text)
        forms += [Form.parse(table, own) for own in table.pop("forms", [""])]
    return tuple(forms)


def forms_for(family: str, program: str, words: Sequence[Word]) -> Sequence[Form]:
    """The forms that these arguments could be, going by the first."""
    if not words or words[0].text.startswith("-"):
        return forms_of(family, program)
    by_word = _by_first_word(family, program)
    return [*by_word.get(words[0].text, ()), *by_word.get("*", ())]


@functools.lru_cache(maxsize=4096)
def _by_first_word(family: str, program: str) -> dict[str, list[Form]]:
    by_word: dict[str, list[Form]] = {}
    for form in forms_of(family, program):
        for glob in form.words[0] if form.words else ("*",):
            by_word.setdefault("*" if "*" in glob else glob, []).append(form)
    return by_word
