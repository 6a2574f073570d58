"""A `shell` test's value: a command as a person would type it, and what it matches."""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
import shlex
from collections.abc import Iterator

import attrs

from toolveto import Call, Opaque
from toolveto_shell import _programs as programs
from toolveto_shell._bash.words import FED, Word, has_hole, split_holes
from toolveto_shell._command import Command
from toolveto_shell._commands import split_commands
from toolveto_shell._invocation import Invocation
from toolveto_shell._permission import (
    has_plain_surroundings,
    is_only_itself,
    is_plain_use,
    is_transparent,
)
from toolveto_shell._places import tidy

Answer = bool | Opaque

_MOST_SPELLINGS = 64
_COMPUTED_FLAGS = Opaque(
    "its flags could come from an unquoted expansion", fix="Quote it, or put -- before it."
)
_COMPUTED_WORD = Opaque("one of its words is computed", fix="Write that word literally.")
_SHELL_SYNTAX = re.compile(r"\d?[<>]|&&?$|\|\|$|;$")
_GLOB = re.compile(r"[*?\[]")
# Stand-ins that keep a value's globs from being read as the shell's own.
_HIDE_GLOBS = str.maketrans("*?[", "\ue000\ue001\ue002")
_SHOW_GLOBS = str.maketrans("\ue000\ue001\ue002", "*?[")


@attrs.frozen
class Wanted:
    """One program, with the flags and operands that a command must have."""

    name: str
    written: str
    flags: tuple[tuple[str, ...], ...]
    values: tuple[tuple[tuple[str, ...], str], ...]
    operands: tuple[str, ...]
    #: How many of the operands are known subcommands, and how many must come first.
    depth: int
    positional: int
    interprets: bool

    @staticmethod
    def like(call: Invocation) -> Wanted:
        flags = [names for names, _ in call.given] + ([("--",)] if "--" in call.flags else [])
        operands = tuple(_glob(each.word) for each in call.operands)
        expects_subcommand = bool(call.facts.subcommands) and not _GLOB.match(
            "".join(operands[call.depth :])
        )
        return Wanted(
            _glob(Word(call.name)),
            _glob(Word(call.written)),
            tuple(flags),
            tuple((flag.names, _glob(value)) for flag, value in call.values),
            operands,
            call.depth,
            call.depth + expects_subcommand,
            call.facts.runs in ("shell", "interpreter"),
        )

    def is_program(self, call: Invocation) -> bool:
        return call.name == self.name or (
            "*" in self.name and fnmatch.fnmatchcase(call.name, self.name)
        )

    def found_in(self, call: Invocation) -> Answer:
        """Whether the command does at least this, which is what a restricting rule asks."""
        if not self.is_program(call):
            return False
        has_flags = all(map(call.flags.intersection, self.flags))
        answer = (has_flags or call.open_flags) and self._has_operands(call)
        if answer is False:
            return False
        for names, glob in self.values:
            given = [_fits(word, glob) for flag, word in call.values if flag.names == names]
            answer = _both(answer, _any(given) or (call.open_flags and _COMPUTED_FLAGS))
        return answer if has_flags else _both(answer, _COMPUTED_FLAGS)

    def _has_operands(self, call: Invocation) -> Answer:
        """Whether the call has these operands in this order, with any subcommands first."""
        answer: Answer = True
        at = 0
        for position, glob in enumerate(self.operands):
            is_subcommand = position < self.positional
            found: Answer = False
            # A computed word is taken for the operand only where the operand would stand.
            in_place = True
            for index, operand in enumerate(call.operands[at:], at):
                fits = _fits(operand.word, glob)
                if fits is True:
                    found, at = True, index + 1
                    break
                if fits and in_place and not found and not (is_subcommand and operand.after):
                    found, at = fits, index + (not operand.word.splits)
                if operand.after is None:
                    if is_subcommand:
                        break
                    in_place = call.facts.operands_are_alike
            answer = _both(answer, found)
            if answer is False:
                break
        return answer

    def permits(self, call: Invocation, exact: bool) -> bool:
        """Whether the command does this and nothing else, which is what a permitting rule asks."""
        named_alike = call.written == self.written or fnmatch.fnmatchcase(
            call.written, self.written
        )
        if not self.is_program(call) or not (named_alike or is_only_itself(call)):
            return False
        if call.depth < self.depth:
            return False
        own = {name for names in self.flags for name in names}
        negations = (flag for flag in call.flags if flag.startswith("--no-") and flag not in own)
        if any(name.startswith(f"--{flag[5:]}") for flag in negations for name in own):
            return False
        if not all(map((call.flags - call.doubtful).intersection, self.flags)):
            return False
        if any(own.isdisjoint(names) for names, unsafe in call.given if unsafe or exact):
            return False
        for names, glob in self.values:
            given = [word for flag, word in call.values if flag.names == names]
            if not given or not all(_surely_fits(word, glob) for word in given):
                return False
        if call.maybe_flags and (exact or self.flags):
            return False
        return is_plain_use(call, self.operands) and self._permits_operands(call, own, exact)

    def _permits_operands(self, call: Invocation, own_flags: set[str], exact: bool) -> bool:
        wanted = self.operands
        # The operands of `rm` or `cat` are all alike, so naming some excludes the others.
        in_order = call.depth if call.facts.operands_are_alike else len(wanted)
        operands = iter(call.operands)
        for glob in wanted[:in_order]:
            operand = next((o for o in operands if not o.attached or o.after in own_flags), None)
            if operand is None or not _surely_fits(operand.word, glob):
                return False
            if operand.after is not None and operand.after not in own_flags:
                return False
        rest, globs = [each.word for each in operands], wanted[in_order:]
        if not globs:
            return not (exact and rest)
        return all(any(_surely_fits(word, glob) for glob in globs) for word in rest) and all(
            any(_surely_fits(word, glob) for word in rest) for glob in globs
        )


@attrs.frozen
class Pattern:
    """A command, what runs it, and what pipes into it."""

    chain: tuple[Wanted, ...]
    assignments: tuple[tuple[str, str], ...]
    upstream: Pattern | None
    #: A glob for each word from the first program on, in the order written.
    words: tuple[str, ...]

    @property
    def program(self) -> str:
        return self.chain[-1].name

    def found_in(self, command: Command) -> Answer:
        if self.upstream and not command.upstream:
            return False
        answer: Answer = True
        calls = iter(command.chain)
        for wanted in self.chain:
            answer = _both(answer, next(filter(None, map(wanted.found_in, calls)), False))
            if answer is False:
                return False
        for name, glob in self.assignments:
            given = (_fits(value, glob) for each, value in command.assignments if each == name)
            answer = _both(answer, _any(list(given)))
        if self.upstream:
            # Piping into an interpreter means piping its program, and not its data.
            if self.chain[-1].interprets and not command.runs_input:
                return False
            answer = _both(answer, self.upstream.found_before(command))
        return answer

    def found_before(self, command: Command) -> Answer:
        """Whether it is anywhere earlier in the command's pipeline, which is walked only once."""
        known = command.line.cache.setdefault(self, {})
        pending = []
        while command.upstream and command not in known:
            pending.append((command, command.upstream))
            command = command.upstream
        answer: Answer = known.get(command, False)
        for later, earlier in reversed(pending):
            answer = known[later] = _any([answer, self.found_in(earlier)])
        return answer

    def starts(self, command: Command, exact: bool) -> bool:
        """Whether the command starts with these very words, with no other wrapper or variable."""
        words = command.chain[0].words
        fits_length = len(words) == len(self.words) if exact else len(words) >= len(self.words)
        return (
            fits_length
            and len(command.assignments) == len(self.assignments)
            and all(map(_surely_fits, words, self.words))
        )

    def permits(self, command: Command, exact: bool) -> bool:
        chain = command.chain
        # A value may name the cmdlet that a command was translated from.
        while chain and not self.chain[-1].permits(chain[-1], exact):
            chain = chain[:-1] if len(chain) > 1 and chain[-2].is_spelling else ()
        if not chain:
            return False
        wrappers = list(self.chain[:-1])
        for call in chain[:-1]:
            if wrappers and wrappers[0].permits(call, False):
                del wrappers[0]
            elif not is_transparent(call):
                return False
        if self.upstream and not (
            command.upstream and self.upstream.permits(command.upstream, exact)
        ):
            return False
        named = dict(self.assignments)
        given = dict(command.assignments)
        return (
            not wrappers
            and all(
                name in given and _surely_fits(given[name], glob) for name, glob in named.items()
            )
            and has_plain_surroundings(command, named)
        )


def compile_value(value: str) -> list[Pattern]:
    """A value's patterns, one for each choice of its alternatives. Raises ValueError."""
    try:
        words = shlex.split(value)
    except ValueError as error:
        raise ValueError(f"{value!r} is not a command ({error}). Close its quotes.") from None
    if not words or any(map(_SHELL_SYNTAX.match, words)):
        raise ValueError(
            f"{value!r} is not one command. Give several as a list, and use shell_path for files."
        )
    choices = [[word] if word == "|" else word.split("|") for word in words]
    spellings = list(itertools.islice(itertools.product(*choices), _MOST_SPELLINGS + 1))
    if len(spellings) > _MOST_SPELLINGS or not all(map(all, choices)):
        raise ValueError(f"{value!r} has an empty alternative or too many. Split it up.")
    patterns = [_compile(value, spelling) for spelling in spellings]
    return patterns + [other for pattern in patterns for other in _synonyms(pattern)]


def _synonyms(pattern: Pattern) -> Iterator[Pattern]:
    """The same command in the program's other words for it, as `npm run test` is `npm test`."""
    *wrappers, wanted = pattern.chain
    for pair in programs.find(wanted.name)[1].synonyms.items():
        for written, other in itertools.permutations(tuple(each.split()) for each in pair):
            if wanted.operands[: len(written)] == written:
                operands = other + wanted.operands[len(written) :]
                same = attrs.evolve(wanted, operands=operands, depth=0, positional=len(other))
                yield attrs.evolve(pattern, chain=(*wrappers, same))


def _compile(value: str, words: tuple[str, ...]) -> Pattern:
    upstream = None
    if "|" in words:
        cut = len(words) - words[::-1].index("|")
        upstream, words = _compile(value, words[: cut - 1]), words[cut:]
    # Reading it as a line makes a value mean what the same words would mean in a call.
    line = " ".join(map(_quote, words))
    commands = [each for each in split_commands(line, Call("")) if isinstance(each, Command)]
    if not commands or not commands[-1].chain:
        raise ValueError(f"{value!r} names no program. Start it with one.")
    command = commands[-1]
    assignments = tuple((name, _glob(word)) for name, word in command.assignments)
    written = tuple(map(_glob, command.chain[0].words))
    return Pattern(tuple(map(Wanted.like, command.chain)), assignments, upstream, written)


def _quote(word: str) -> str:
    name, equals, rest = word.translate(_HIDE_GLOBS).partition("=")
    if equals and name.isidentifier():
        return f"{name}={shlex.quote(rest)}"
    return "'" + word.translate(_HIDE_GLOBS).replace("'", "'\\''") + "'"


def _glob(word: Word) -> str:
    return "*".join(split_holes(word.text)[::2]).translate(_SHOW_GLOBS)


def _fits(word: Word, glob: str) -> Answer:
    text = word.text
    if text == glob or glob == "*":
        return True
    glob = _with_home(glob)
    if has_hole(text):
        parts = split_holes(text)
        if fnmatch.fnmatchcase(text, glob):
            return True
        head = _GLOB.split(glob)[0]
        could_fit = word.splits or head.startswith(parts[0]) or parts[0].startswith(head)
        return could_fit and text != FED and _COMPUTED_WORD
    if fnmatch.fnmatchcase(text, glob):
        return True
    return "/" in text and fnmatch.fnmatchcase(tidy(text), tidy(glob))


def _surely_fits(word: Word, glob: str) -> bool:
    text = word.text
    if glob == "*" or (text == glob and not word.computed):
        return True
    if word.computed or ".." in text.split("/") or (word.glob and "*" not in glob):
        return False
    return fnmatch.fnmatchcase(tidy(text), tidy(_with_home(glob)))


def _with_home(glob: str) -> str:
    return os.path.expanduser(glob.replace("$HOME", "~", 1)) if glob[:1] in ("~", "$") else glob


def _both(one: Answer, other: Answer) -> Answer:
    if one is False or other is False:
        return False
    return other if one is True else one


def _any(answers: list[Answer]) -> Answer:
    return True if True in answers else next(filter(None, answers), False)
