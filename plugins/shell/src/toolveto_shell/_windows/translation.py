"""Cmdlets and cmd's commands, turned into the POSIX commands that do the same."""

import functools
import posixpath
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import attrs
import cattrs

from toolveto_shell import _programs as programs
from toolveto_shell._bash.reader import Redirect, Simple, Spelling
from toolveto_shell._bash.words import UNKNOWN, Word
from toolveto_shell._windows.paths import as_argument, as_path

_SWITCHES = re.compile(r"(?:/(?:[a-z?]-?[a-z]?|-[a-z])(?::[^/]*)?)+", re.IGNORECASE)
_DRIVE = re.compile(r"/?[A-Za-z]:[\\/]?")
_ARGUMENT = re.compile(r'(?:[^\s"]|"[^"]*+"?)++')


@attrs.frozen
class Value:
    """What an expression or a command gives, as far as that is known before the line runs."""

    words: tuple[Word, ...]
    #: Whether it is one of the words, and not an array of them all.
    is_choice: bool = False
    #: Whether they are files that a command found, and whether it looked in folders below.
    is_found: bool = False
    is_deep: bool = False

    @staticmethod
    def of(text: str) -> "Value":
        return Value((Word(text),))

    @property
    def text(self) -> str:
        """What it reads as inside a string."""
        is_open = (self.is_choice and len(self.words) > 1) or self.is_found
        return UNKNOWN if is_open else " ".join(word.text for word in self.words)


NOT_KNOWN = Value.of(UNKNOWN)


@attrs.frozen
class Argument:
    """A value, a parameter, or `-Name:value`."""

    name: str | None
    value: Value | None


@attrs.frozen
class Parameter:
    """A cmdlet's parameter, written as `Name Alias =role -flag !`."""

    names: tuple[str, ...]
    #: What its value is. None for a switch, and empty for a value that is only data.
    role: str | None
    #: The POSIX flag that it stands for.
    flag: str | None
    #: Whether allowing the POSIX command does not allow it.
    unsafe: bool

    @staticmethod
    def parse(spec: str) -> "Parameter":
        words = spec.split()
        return Parameter(
            tuple(word for word in words if word.isalpha()),
            next((word[1:] for word in words if word[0] == "="), None),
            next((word for word in words if word[0] == "-"), None),
            "!" in words,
        )


@attrs.frozen
class Cmdlet:
    """What one cmdlet does. With no `positions`, its arguments are only data."""

    aliases: tuple[str, ...] = ()
    #: Aliases that name another program in some versions of PowerShell, or on some systems.
    shadows: tuple[str, ...] = ()
    #: Another cmdlet that has all its other facts.
    like: str | None = None
    means: str | None = None
    #: What it means instead, by a parameter and its value.
    means_with: dict[str, dict[str, str]] = attrs.Factory(dict)
    #: Whether it has the parameters that are common to cmdlets for files.
    provider: bool = False
    positions: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    #: What is piped into it: its paths, its paths only if a command found them, or data.
    input: Literal["paths", "files", "data"] = "paths"
    #: Its output: its paths, their children, their parts joined, or all or some of its input.
    gives: Literal["paths", "children", "joined", "input", "some"] | None = None
    runs: Literal["text", "program", "blocks", "alias"] | None = None


@attrs.frozen
class CmdCommand:
    """What a command with switches such as `/s` does."""

    means: str
    also: tuple[str, ...] = ()
    means_with: dict[str, str] = attrs.Factory(dict)
    switches: dict[str, str] = attrs.Factory(dict)
    #: Whether it is a program, which PowerShell can start too.
    is_program: bool = False
    #: Whether it is this command only when it is given a drive.
    needs_drive: bool = False
    most_operands: int | None = None


@attrs.frozen(slots=False)
class Tables:
    """All that commands.toml says."""

    common: tuple[str, ...]
    provider: tuple[str, ...]
    pure_methods: frozenset[str]
    pure_types: frozenset[str]
    cmdlets: dict[str, Cmdlet]
    methods: dict[str, str]
    cmd: dict[str, CmdCommand]

    @functools.cached_property
    def cmdlet_names(self) -> dict[str, str]:
        return {
            each.lower(): name
            for name, cmdlet in self.cmdlets.items()
            for each in (name, *cmdlet.aliases, *cmdlet.shadows)
        }

    @functools.cached_property
    def cmd_by_name(self) -> dict[str, CmdCommand]:
        return {each: facts for name, facts in self.cmd.items() for each in (name, *facts.also)}


@functools.cache
def tables() -> Tables:
    data = tomllib.loads(Path(__file__).with_name("commands.toml").read_text("utf-8"))
    cmdlets = data["cmdlets"]
    for name, table in cmdlets.items():
        if "like" in table:
            cmdlets[name] = {**cmdlets[table["like"]], "shadows": (), **table}
    return cattrs.Converter(forbid_extra_keys=True).structure(data, Tables)


@functools.cache
def _parameters(name: str) -> tuple[dict[str, Parameter], dict[str, Parameter]]:
    """A cmdlet's own parameters and the common ones, by each of their names in lower case."""

    def by_name(specs: Iterable[str]) -> dict[str, Parameter]:
        return {each.lower(): one for one in map(Parameter.parse, specs) for each in one.names}

    cmdlet = tables().cmdlets[name]
    shared = tables().provider if cmdlet.provider else ()
    return by_name((*shared, *cmdlet.parameters)), by_name(tables().common)


@attrs.define
class Binding:
    """A cmdlet's arguments, each with the parameter that takes it."""

    name: str
    cmdlet: Cmdlet
    given: list[tuple[Parameter, Value]] = attrs.Factory(list)
    #: Whether every argument has its place.
    is_understood: bool = True
    has_splat: bool = False

    def named(self, name: str) -> Value | None:
        return next((value for each, value in self.given if each.names[0] == name), None)

    def words(self, *roles: str) -> list[Word]:
        return [word for each, value in self.given if each.role in roles for word in value.words]

    def paths(self, piped: Value | None) -> list[Word]:
        """The files that it is about."""
        paths = [as_path(word.text) for word in self.words("path")]
        paths += [as_path(word.text, wildcards=False) for word in self.words("literal_path")]
        takes_paths = any(each.role == "path" for each in _parameters(self.name)[0].values())
        takes_input = piped and self.cmdlet.input in ("paths", "files" if piped.is_found else "")
        if not paths and takes_paths and piped and takes_input:
            paths = [as_path(word.text) for word in piped.words]
        if children := self.words("child"):
            folder = paths[0].text if paths else "."
            return [as_path(f"{folder}/{each.text}", wildcards=False) for each in children]
        if self.cmdlet.gives == "children" or self.name == "Get-Location":
            paths = paths or [Word(".")]
        # A second list of filters would only narrow it further.
        filters = next((value.words for each, value in self.given if each.role == "filter"), ())
        return [each for path in paths for each in _narrowed(path, filters)]

    def posix(self, paths: list[Word], piped: Value | None) -> list[Word]:
        """The POSIX command that does the same."""
        means = self.cmdlet.means or ""
        if self._is_on("WhatIf"):
            return [Word("ls"), *map(_as_operand, paths)]
        if any(path.text.startswith("/ENV:") for path in paths) and means[:2] in ("ls", "ca"):
            return [Word("printenv")]
        for name, choices in self.cmdlet.means_with.items():
            chosen = (self.named(name) or NOT_KNOWN).text.lower()
            means = next((to for key, to in choices.items() if key.startswith(chosen)), means)
        words = list(map(Word, means.split()))
        is_deep = any(value.is_deep for _, value in self.given) or (piped and piped.is_deep)
        if means == "rm" and is_deep:
            words.append(Word("-r"))
        for each, value in self.given:
            if each.flag and each.role is not None:
                given = (as_path(word.text) if each.role else word for word in value.words)
                words += [part for word in given for part in (Word(each.flag), word)]
            elif each.flag and value.text not in ("False", "0"):
                words.append(Word(each.flag))
        if means.startswith("ln"):
            words.append(_as_operand(as_path((self.named("Value") or NOT_KNOWN).text)))
        targets = [as_path(word.text, wildcards=False) for word in self.words("target")]
        for word in self.words("sibling"):
            folders = (posixpath.dirname(path.text) for path in paths[:1])
            targets += [as_path(posixpath.join(folder, word.text)) for folder in folders]
        if paths and not targets and "Destination" in self.cmdlet.positions:
            targets = [Word(".")]
        operands = (*paths, *self.words("text"), *targets)
        words += operands if means in ("echo", "cd") else map(_as_operand, operands)
        return [*words, Word(UNKNOWN, splits=True)] if self.has_splat else words

    def spelling(self) -> Spelling:
        """The cmdlet with its full name and those of its parameters."""
        words = [Word(self.name)]
        for each, value in self.given:
            if self.cmdlet.positions[:1] != each.names[:1]:
                words.append(Word(f"-{each.names[0]}"))
            words += value.words if each.role is not None else ()
        is_safe = not any(each.unsafe for each, _ in self.given)
        return Spelling(words, is_exact=self.is_understood and is_safe)

    def _is_on(self, switch: str) -> bool:
        return (self.named(switch) or NOT_KNOWN).text == "True"


def bind(name: str, arguments: list[Argument]) -> Binding:
    """Give each argument to a parameter, as PowerShell would."""
    cmdlet = tables().cmdlets[name]
    binding = Binding(name, cmdlet)
    own, common = _parameters(name)
    loose: list[Value] = []
    pending = arguments[::-1]
    while pending:
        argument = pending.pop()
        value = argument.value
        if argument.name is None:
            if value and any(word.splits for word in value.words):
                binding.has_splat, binding.is_understood = True, False
            elif value:
                loose.append(value)
            continue
        found = _fitting(argument.name.lower(), own, common)
        binding.is_understood &= len(found) == 1 or not cmdlet.positions
        if not found:
            continue
        if found[0].role is None:
            value = value or Value.of("True")
        elif value is None:
            value = pending.pop().value if pending and pending[-1].name is None else None
        binding.given.append((found[0], value or NOT_KNOWN))
    taken = {each.names[0] for each, _ in binding.given}
    if "LiteralPath" in taken:
        taken.update(("Path", "FilePath"))
    free = [own[each.lower()] for each in cmdlet.positions if each not in taken]
    binding.given += zip(free, loose, strict=False)
    if cmdlet.positions and loose[len(free) :]:
        # PowerShell refuses extra paths, but a program of the same name would take them.
        last = own[cmdlet.positions[-1].lower()]
        binding.is_understood &= last.role == "text"
        extra = last if last.role == "text" else own[cmdlet.positions[0].lower()]
        binding.given += ((extra, value) for value in loose[len(free) :])
    return binding


def _fitting(name: str, own: dict[str, Parameter], common: dict[str, Parameter]) -> list[Parameter]:
    if exact := own.get(name) or common.get(name):
        return [exact]
    for table in (own, common):
        if found := [each for full, each in table.items() if full.startswith(name)]:
            return list(dict.fromkeys(found))
    return []


def _narrowed(path: Word, filters: tuple[Word, ...]) -> list[Word]:
    if not filters or (path.glob and posixpath.basename(path.text) != "*"):
        return [path]
    folder = (posixpath.dirname(path.text) or ".") if path.glob else path.text
    return [as_path(posixpath.join(folder, each.text)) for each in filters]


def _as_operand(word: Word) -> Word:
    return as_path(f"./{word.text}") if word.text.startswith("-") else word


def split_arguments(text: str) -> list[Word]:
    """The words that a Windows program makes of its command line."""
    return [Word(each.replace('"', "")) for each in _ARGUMENT.findall(text)]


def is_switch(word: Word) -> bool:
    return bool(_SWITCHES.fullmatch(word.text)) and not _DRIVE.fullmatch(word.text)


def program(text: str, words: list[Word], redirects: list[Redirect], *, in_cmd: bool) -> Simple:
    """A command that is no cmdlet. cmd's own commands count only `in_cmd`."""
    first, *others = words
    if "\\" in first.text or first.text.startswith("~"):
        first = Word(as_path(first.text).text)
    folder, slash, file = first.text.rpartition("/")
    name, facts = programs.find(file)
    simple = Simple(text, [first, *others], redirects=redirects)
    command = tables().cmd_by_name.get(name.lower())
    is_known = command and (command.is_program or (in_cmd and not slash))
    if command and is_known and (posix := _with_switches(command, others)):
        simple.words = posix
        simple.spellings = (Spelling([first, *others], is_exact=not command.is_program),)
        return simple
    if facts.runs not in ("shell", "script"):
        simple.words[1:] = map(as_argument, others)
    if name != name.lower() and not first.computed:
        # Windows ignores the case of a program's name.
        lower = [Word(f"{folder}{slash}{file.lower()}"), *simple.words[1:]]
        simple.spellings = (Spelling(lower, passes_status="-" not in file),)
    return simple


def _with_switches(command: CmdCommand, words: list[Word]) -> list[Word] | None:
    means, flags, operands = command.means, [], []
    for word in words:
        is_named = word.text[:1] == "/" and word.text[1:].lower() in command.switches
        if not (is_named or is_switch(word)):
            operands.append(word)
            continue
        for switch in word.text.split("/")[1:]:
            name, _, value = switch.partition(":")
            means = command.means_with.get(name.lower(), means)
            if name == "?":
                return [Word("echo")]
            if flag := command.switches.get(name.lower()):
                flags += [Word(flag), Word(value)] if value else [Word(flag)]
    if command.needs_drive and not any(_DRIVE.fullmatch(each.text) for each in operands):
        return None
    paths = (each if each.splits else as_path(each.text) for each in operands)
    kept = list(map(_as_operand, paths))[: command.most_operands]
    if means == "cd":
        # Alone, cmd's `cd` prints the folder. Its operand needs no quotes around spaces.
        means = "cd" if kept else "pwd"
        kept = [as_path(" ".join(each.text for each in operands))] if kept else []
    return [*map(Word, means.split()), *flags, *kept]
