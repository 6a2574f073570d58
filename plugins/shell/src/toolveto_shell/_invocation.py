"""Sorting a program's arguments into subcommands, flags and operands."""

import re
import shlex
from collections.abc import Iterable

import attrs

from toolveto_shell import _programs as programs
from toolveto_shell._bash.reader import Spelling
from toolveto_shell._bash.words import UNKNOWN, Word, has_hole
from toolveto_shell._dialects import in_usual_form
from toolveto_shell._programs import Flag, Program

_TURNED_OFF = re.compile(r"f|false|n|no|none|null|off|[-+]?[0.]*", re.IGNORECASE)
_TURNED_ON = ("true", "t", "1")
_SETTING = Flag(("",), "script")
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")


@attrs.define
class Operand:
    """One argument that is not a flag, or not known to be a flag's value."""

    word: Word
    #: The unknown flag just before it, whose value it might be.
    after: str | None = None
    #: Whether it surely is that flag's value, as in `--flag=value`.
    attached: bool = False


@attrs.define
class Invocation:
    """One program and its arguments."""

    name: str
    program: Program
    #: The facts of the innermost subcommand that is known, or else the program's.
    facts: Program
    #: How the program was named, which may be a path.
    written: str
    #: All its words, the first included.
    words: list[Word]
    #: Every name of every flag given or implied. A `^` marks one that a subcommand does not share.
    flags: set[str] = attrs.Factory(set)
    #: The names of each flag that was written, and whether it is unsafe.
    given: list[tuple[tuple[str, ...], bool]] = attrs.Factory(list)
    #: Flags that may not be in force: turned off, or perhaps an unknown flag's value.
    doubtful: set[str] = attrs.Factory(set)
    values: list[tuple[Flag, Word]] = attrs.Factory(list)
    #: Subcommands, under their usual names, and then the other operands.
    operands: list[Operand] = attrs.Factory(list)
    #: How many operands are known subcommands, and where the ones after them start.
    depth: int = 0
    first_argument: int = 0
    #: Whether an unquoted expansion could add flags, and whether any expansion might be one.
    open_flags: bool = False
    maybe_flags: bool = False
    #: The commands that it runs.
    runs: list[list[Word]] = attrs.Factory(list)
    #: Whether it is only another form of the command after it.
    is_spelling: bool = False

    @property
    def arguments(self) -> list[Operand]:
        return self.operands[self.first_argument :]

    def has(self, names: Iterable[str]) -> bool:
        return not self.flags.isdisjoint(names)


def parse(words: list[Word]) -> Invocation:
    """Read a command whose first word is not computed."""
    written = words[0].text
    name, program = programs.find(written.rpartition("/")[2])
    if program.runs == "shell" and program.language:
        words = in_usual_form(words, program.language)
    call = Invocation(name, program, program, written, words)
    if len(words) > 1:
        _Parser(call, words).run()
    if call.facts.command_after:
        call.runs += _commands_after_markers(words, call.facts.command_after)
    if call.facts.loose_flags:
        _read_loosely(call)
    if program.settings_run and call.values:
        call.values += _scripts_in_settings(call)
    if call.facts.scripts_after and call.runs:
        call.runs = _listed_scripts(call.runs[0], call.facts.scripts_after) or call.runs
    return call


def parse_spelling(spelling: Spelling) -> Invocation:
    """Read another form of a command. It stands before the command, as a wrapper would."""
    written = spelling.words[0].text
    facts = Program(
        operands="data", transparent=spelling.is_exact, passes_status=spelling.passes_status
    )
    name = programs.find(written.rpartition("/")[2])[0]
    call = Invocation(name, facts, facts, written, spelling.words, is_spelling=True)
    _Parser(call, spelling.words).run()
    return call


class _Parser:
    """A cursor that sorts one command's words into an Invocation."""

    def __init__(self, call: Invocation, words: list[Word]) -> None:
        self._call = call
        self._words = words
        self._at = 1
        self._tables = [call.program]
        self._unknown_flag: str | None = None
        self._descending = bool(call.program.subcommands)

    def run(self) -> None:
        call, words = self._call, self._words
        has_options = True
        flag_marks = "-+" if call.facts.runs == "shell" else "-"
        while self._at < len(words):
            word = words[self._at]
            text = word.text
            self._at += 1
            after, self._unknown_flag = self._unknown_flag, None
            if has_options and has_hole(text):
                call.open_flags |= word.splits or ("=" not in text and text.startswith("-"))
                call.maybe_flags |= word.could_be_flag
            if has_options and text == "--" and call.facts.runs != "find":
                has_options = False
                self._descending &= not call.program.local_flags
                call.flags.add("--")
            elif has_options and len(text) > 1 and text[0] in flag_marks:
                first = len(call.given)
                self._flag(word)
                # npm also takes a switch's value from the next word.
                is_denied = self._at < len(words) and words[self._at].text == "false"
                if after or is_denied or ("=" in text and self._may_be_turned_off(word)):
                    call.doubtful.update(*(names for names, _ in call.given[first:]))
            elif call.facts.runs in ("command", "script") and self._starts_command(word):
                call.runs.append(words[self._at - 1 :])
                # If an unknown option took this word as its value, the command starts later.
                rest = words[self._at :]
                if after and after.startswith("--") and rest and not rest[0].text.startswith("-"):
                    call.runs.append(rest)
                break
            elif self._descending and text in call.facts.shorthands:
                for name in call.facts.shorthands[text].split():
                    self._operand(Word(name), after)
                    after = None
            else:
                self._operand(word, after)
                # What follows a script's name is the script's own business.
                ends_flags = call.facts.flags_first or call.facts.runs in ("shell", "interpreter")
                has_options &= after is not None or not (ends_flags and call.arguments)
        call.maybe_flags |= call.open_flags
        for assumed, unless in call.facts.assumes.items():
            if unless not in call.flags:
                self._imply(assumed)
        for implied, enough in call.facts.few_operands_imply.items():
            if sum(each.after is None for each in call.arguments) < enough:
                self._imply(implied)

    def _may_be_turned_off(self, word: Word) -> bool:
        name, _, value = word.text.partition("=")
        flag = next(iter(self._look_up(name)), None)
        if flag and not flag.role:
            # Parsers have many spellings of false, so a switch needs a plain true.
            return value.lower() not in _TURNED_ON
        if flag and not flag.optional:
            return False
        return bool(word.computed or word.glob or _TURNED_OFF.fullmatch(value))

    def _starts_command(self, word: Word) -> bool:
        call = self._call
        facts = call.facts
        if call.has(facts.unless_flags):
            return False
        if word.text in facts.subcommand_names or word.text in facts.by_name:
            return False
        return len(call.operands) - call.first_argument >= facts.skip

    def _operand(self, word: Word, after: str | None) -> None:
        call = self._call
        name = call.facts.subcommand_names.get(word.text) if self._descending else None
        if name:
            call.facts = call.facts.subcommands[name]
            self._tables = [call.facts, *([] if call.program.local_flags else self._tables)]
            self._descending = bool(call.facts.subcommands)
            call.operands.append(Operand(Word(name), after))
            call.depth += 1
            call.first_argument = len(call.operands)
            return
        if self._descending and word.text.startswith("+"):
            after = "+"  # A toolchain, as in `cargo +nightly publish`.
        self._descending &= after is not None
        call.operands.append(Operand(word, after))
        for pattern, implied in call.facts.operand_implies.items():
            if re.search(pattern, word.text):
                self._imply(implied)

    def _flag(self, word: Word) -> None:
        text = word.text
        name, equals, value = text.partition("=")
        facts = self._call.facts
        if name in _FIND_ACTIONS and facts.runs == "find":
            self._find_action(name)
        elif (
            text.startswith("--")
            or self._call.program.single_dash
            or (name in facts.by_name and len(name) > 2)
        ):
            if self._call.program.single_dash and name.startswith("--"):
                name = name[1:]
            self._add(name, Word(value, word.splits) if equals else None)
        else:
            for at in range(1, len(text)):
                flags = self._look_up(f"-{text[at]}")
                takes_rest = (flags and flags[0].role) or text[at + 1 : at + 2] == "="
                rest = text[at + 1 :] if takes_rest else ""
                rest = rest.removeprefix("=") or rest  # In `cut -d=`, the sign is the value.
                self._add(f"-{text[at]}", Word(rest, word.splits) if rest else None)
                if takes_rest:
                    break

    def _add(self, name: str, value: Word | None) -> None:
        call = self._call
        if meaning := call.facts.means.get(name):
            for each in meaning:
                self._add(each, None)
            return
        prefix = "^" if call.program.local_flags and not call.operands else ""
        flags = self._look_up(name)
        for flag in flags:
            names = tuple(prefix + each for each in flag.names) if prefix else flag.names
            self._note(names, flag.unsafe)
            for implied in call.facts.implies.get(flag.names[0], ()):
                self._imply(implied)
        if not flags:
            self._note((prefix + name,), False)
            if value is None:
                self._unknown_flag = prefix + name
            else:
                call.operands.append(Operand(value, prefix + name, attached=True))
        elif value is not None or flags[0].role:
            self._take_value(flags[0], value)

    def _note(self, names: tuple[str, ...], unsafe: bool) -> None:
        self._call.flags.update(names)
        self._call.given.append((names, unsafe))

    def _imply(self, name: str) -> None:
        self._call.flags.update([name], *(flag.names for flag in self._look_up(name)))

    def _take_value(self, flag: Flag, value: Word | None) -> None:
        call, words = self._call, self._words
        if value is None and not flag.optional and self._at < len(words):
            value = words[self._at]
            self._at += 1 + flag.pair
            call.open_flags |= value.splits and call.facts.runs is None
            # If an earlier flag is not described well, this value is really a flag.
            call.maybe_flags |= value.splits or (value.text[:1] == "-" and self._is_unsafe(value))
        if value is not None and flag.role == "rest":
            value = Word(" ".join(word.text for word in (value, *words[self._at :])))
            self._at = len(words)
        if value is not None:
            call.values.append((flag, value))
        if flag.role == "command":
            call.runs.append([value or Word(UNKNOWN), *words[self._at :]])
            self._at = len(words)

    def _is_unsafe(self, word: Word) -> bool:
        flags = self._look_up(word.text.partition("=")[0]) or self._look_up(word.text[:2])
        return any(flag.unsafe for flag in flags)

    def _look_up(self, name: str) -> list[Flag]:
        """The known flag of this name. An ambiguous abbreviation stands for each that it fits."""
        for table in self._tables:
            if flag := table.by_name.get(name):
                return [flag]
        if self._call.program.abbreviates and name.startswith("--") and len(name) > 2:
            known = (pair for table in self._tables for pair in table.by_name.items())
            return [flag for full, flag in known if full.startswith(name)]
        return []

    def _find_action(self, name: str) -> None:
        self._note((name,), True)
        start, words = self._at, self._words
        while self._at < len(words):
            text = words[self._at].text
            self._at += 1
            if text == ";" or (text == "+" and words[self._at - 2].text == "{}"):
                self._call.runs.append(words[start : self._at - 1])
                return
        self._call.runs.append(words[start:])


def _commands_after_markers(words: list[Word], markers: dict[str, int]) -> list[list[Word]]:
    """The command that follows the first marker, once that marker's own operands are skipped."""
    texts = [word.text for word in words]
    for at in range(1, len(words)):
        for marker, skipped in markers.items():
            end = at + len(marker.split())
            if texts[at:end] == marker.split():
                is_shifted = any(word.splits or word.glob for word in words[end : end + skipped])
                return [[Word(UNKNOWN)] if is_shifted else words[end + skipped :]]
    # A computed word may be the marker.
    return [[Word(UNKNOWN)]] if any(word.computed for word in words[1:]) else []


def _listed_scripts(words: list[Word], marker: str) -> list[list[Word]]:
    """The scripts that follow a marker which stands where the command would."""
    if not words[0].text.startswith(marker):
        return []
    # Any other marker names a file of scripts, or a list whose items are combined with these.
    if words[0].text != marker or any(word.text.startswith(marker) for word in words[1:]):
        return [[Word(UNKNOWN)]]
    return [[word] for word in words[1:]]


def _scripts_in_settings(call: Invocation) -> list[tuple[Flag, Word]]:
    """The scripts that flags' values set, as in `-c core.pager=less`."""
    scripts = []
    for _, value in call.values:
        for pattern, start in call.program.settings_run.items():
            if setting := re.match(pattern, value.text, re.IGNORECASE):
                # An alias also gets the words that follow its name.
                names = [word.text.lower() for word in call.words]
                alias = setting[1].lower() if setting.groups() else None
                given = call.words[names.index(alias, 1) + 1 :] if alias in names[1:] else []
                script = start + value.text[setting.end() :]
                words = (script, *(shlex.quote(word.text) for word in given))
                scripts.append((_SETTING, Word(" ".join(words))))
    return scripts


def _read_loosely(call: Invocation) -> None:
    """Add the flags and the command that a parser such as Node's minimist would find.

    Until `--`, it takes flags from anywhere, and each takes the next word unless that is a flag.
    """
    words = call.words[1:]
    wants_value = False
    command: list[Word] = []
    for at, word in enumerate(words):
        if word.text == "--":
            command += words[at + 1 :]
            break
        name, equals, attached = word.text.partition("=")
        if name.startswith("-"):
            is_long = name.startswith("--")
            names = [name[1:]] if is_long else [f"-{letter}" for letter in name[1:]]
            value = attached or "".join(each.text for each in words[at + 1 : at + 2])
            is_hidden = any(each.computed or each.glob for each in words[at : at + 2])
            for flag, pattern in call.facts.loose_flags.items():
                if flag in names and (is_hidden or re.fullmatch(pattern, value, re.DOTALL)):
                    call.flags.add(flag)
            is_switch = name.startswith("--no-") if is_long else not name[1:].isalpha()
            wants_value = not (equals or is_switch)
        elif wants_value:
            wants_value = False
        else:
            command.append(word)
    if command and not call.depth and command not in call.runs:
        call.runs.append(command)
