"""The files that a command's operands and redirects name."""

import fnmatch
import glob
import itertools
import os
import posixpath
import re
from collections.abc import Container, Iterator
from typing import Literal

import attrs

from toolveto_shell._bash.lexer import PIPE_PATH
from toolveto_shell._bash.words import (
    FED,
    TOO_MANY,
    UNKNOWN,
    TooManyWords,
    Word,
    has_hole,
    split_holes,
)
from toolveto_shell._command import TOO_MANY_FOLDERS, Command, Line, found_by, roots
from toolveto_shell._invocation import Invocation
from toolveto_shell._limits import PastLimit
from toolveto_shell._places import (
    LONGEST_PATH,
    SOME_NAME,
    Place,
    expand_home,
    from_drive,
    from_file_url,
    is_on_drive,
)
from toolveto_shell._programs import UNKNOWN_PROGRAM, Access

#: A guess can only restrict. A partial path has a stand-in for what is not known.
Certainty = Literal["sure", "guess", "partial"]

# Trying a wildcard on this many names costs about as much as resolving one path.
_NAMES_PER_PATH = 32
# Whatever the program, these flags name a file without showing or changing it.
_NAMING_FLAGS = ("--env-file", "--exclude", "--ignore")

_URL = re.compile(r"[a-z][a-z0-9+.-]{0,20}://")
# A file inside another word: `if=FILE`, `@FILE`, `host:FILE`, `FILE:/mount`.
_INNER_PATH = re.compile(r"[=@:,<]")
_WILDCARDS = re.compile(r"(?<=/)\*+$|^\*+$|(?<=[^/])\*+")


@attrs.define
class Touch:
    """One file that a command may use, and how."""

    place: Place
    access: Access
    certainty: Certainty


def touched(command: Command, wanted: Container[Access]) -> list[Touch]:
    """The files that a command might touch in these ways. Each is looked up only once."""
    found: dict[int, list[Touch]] = {}
    line = command.line
    for word, access in _named(command, wanted):
        if access in wanted:
            key = word.text, word.glob, access, command.folders, id(command.finder)
            if key not in line.cache:
                line.cache[key] = list(_touches(word, access, command)), {command}
            touches, users = line.cache[key]
            if command not in users:
                # Cached paths still cost something, since each is matched again.
                line.paths.spend(max(len(touches) - 1, 0))
                users.add(command)
            found[id(touches)] = touches
    return [touch for touches in found.values() for touch in touches]


def touches_of(word: Word, access: Access, command: Command) -> list[Touch]:
    """The files that one word may stand for, in a command's folders."""
    return list(_touches(word, access, command))


def _named(command: Command, wanted: Container[Access]) -> Iterator[tuple[Word, Access]]:
    for redirect in command.redirects:
        if redirect.names_file:
            yield redirect.target, "read" if redirect.operator == "<" else "redirect"
    for call in command.chain:
        for flag, value in call.values:
            if flag.role in ("list", "read", "write"):
                yield value, flag.role
        if call.program.env_files:
            yield from _env_files(call, command)
        facts = call.facts
        access = facts.operands
        for name, changed in facts.operands_with.items():
            access = changed if name in call.flags else access
        may_count = (
            access in wanted or access == "write" or facts.last_operand or facts.operand_prefixes
        )
        if may_count and facts.runs not in ("command", "script"):
            yield from _operands(call, access, command)


def _env_files(call: Invocation, command: Command) -> Iterator[tuple[Word, Access]]:
    """The env files that a program shows or changes. Loading one for a command does not count."""
    prints = call.has(call.program.verbose_flags) or command.chain[-1].facts.prints_variables
    if access := call.facts.env_access or ("read" if prints else None):
        sources = call.program.env_files
        yield from ((value, access) for flag, value in call.values if flag.names[0] in sources)
        yield from ((Word(each), access) for each in sources if not each.startswith("-"))


def _operands(call: Invocation, access: Access, command: Command) -> Iterator[tuple[Word, Access]]:
    facts = call.facts
    if facts.runs == "find":
        yield from ((word, access) for word in (found_by if access == "write" else roots)(call))
        return
    operands = [each for each in call.arguments if each.after not in _NAMING_FLAGS]
    has_script = facts.script_operand and not call.has(facts.script_flags)
    if has_script or (facts.runs == "shell" and "-c" in call.flags):
        first = next((n for n, each in enumerate(operands) if not each.attached), len(operands))
        del operands[first : first + 1]
    words = [each.word for each in operands if each.word.text not in ("", "-", PIPE_PATH)]
    if facts.last_operand:
        yield from _destinations(call, words, facts.last_operand, command)
    for word in words:
        prefix = next((each for each in facts.operand_prefixes if word.text.startswith(each)), None)
        if prefix:
            yield Word(word.text.removeprefix(prefix)), facts.operand_prefixes[prefix]
        elif facts is UNKNOWN_PROGRAM and _is_text(word, command):
            yield Word(word.text.partition("/")[0]), access
        else:
            # An unknown program may write a file that it is named, but hardly all of `*`.
            yield word, "read" if word.glob and facts is UNKNOWN_PROGRAM else access


def _is_text(word: Word, command: Command) -> bool:
    """Whether it is words with a path among them. As a path, it would start in no folder."""
    first, slash, rest = word.text.partition("/")
    if not slash or " " not in first or word.glob or ".." in rest.split("/"):
        return False
    return not _is_folder(Word(first), command)


def _destinations(
    call: Invocation, words: list[Word], access: Access, command: Command
) -> Iterator[tuple[Word, Access]]:
    """Where `cp` and its like put things. A destination that is an operand leaves `words`."""
    targets = [value for flag, value in call.values if "--target-directory" in flag.names]
    if not targets and len(words) > 1:
        targets = [words.pop()]
        is_folder = targets[0].text.endswith("/") or _is_folder(targets[0], command)
        if not is_folder or "--no-target-directory" in call.flags:
            yield targets[0], access
            return
    for target, source in itertools.product(targets[-1:], words):
        yield Word(f"{target.text}/{posixpath.basename(source.text.rstrip('/'))}"), access
        # The folder itself is written if it gets another's contents, or turns out to be a file.
        is_placed = target.text.startswith("/") or target.text.endswith(("/", "."))
        may_be_file = target.computed or (not is_placed and any(map(has_hole, command.folders)))
        yield target, access if source.text.endswith("/") or may_be_file else "list"


def _is_folder(word: Word, command: Command) -> bool:
    paths = (posixpath.join(command.line.locator.cwd, at, word.text) for at in command.folders)
    return any(has_hole(path) or os.path.isdir(path) for path in paths)


def _touches(word: Word, access: Access, command: Command) -> Iterator[Touch]:
    line = command.line
    # All paths are counted before any is resolved, so that too many are refused quickly.
    paths = []
    for path, certainty in _paths(word, command):
        # A long path costs more, and the system looks at each of its folders for each other one.
        line.paths.spend(1 + len(path) // 256 + (min(path.count("/"), 2048) // 32) ** 2)
        paths.append((path, certainty))
    return (Touch(line.locator.locate(path), access, certainty) for path, certainty in paths)


def _paths(word: Word, command: Command) -> Iterator[tuple[str, Certainty]]:
    line = command.line
    for text, pattern, certainty in _readings(word, command):
        for folder in ("",) if text.startswith("/") else command.folders:
            if folder == TOO_MANY:
                raise PastLimit(TOO_MANY_FOLDERS)
            path = text if folder in ("", ".") else posixpath.join(folder, text)
            if has_hole(path):
                yield _with_stand_ins(path), "partial"
                continue
            yield path, certainty
            if pattern:
                start = posixpath.join(line.locator.cwd, folder)
                yield from ((each, certainty) for each in _expansions(pattern, start, line))


def _readings(word: Word, command: Command) -> Iterator[tuple[str, str | None, Certainty]]:
    """The paths that a word may stand for: each as text, as a pattern, and how surely."""
    text = word.text
    if ":" in text and _URL.match(text := from_file_url(text)):
        return
    if text.startswith(FED) and command.finder:
        rest = text.removeprefix(FED).replace(FED, SOME_NAME)
        yield from ((each.text + rest, each.glob, "sure") for each in found_by(command.finder))
        return
    if has_hole(text):
        values = _values(word, command.line)
        known = [each for each in values if not has_hole(each)]
        is_settled = len(known) == len(values) and " " not in "".join(known)
        for each in known:
            yield each, each if glob.has_magic(each) else None, "sure" if is_settled else "guess"
        if is_settled:
            return
    yield text, word.glob, "sure"
    # A program may expand a quoted pattern itself, as in `grep --include='.env*'`.
    is_pattern = word.glob or (text.endswith("*") and not text.endswith("/*") and text != "*")
    if is_pattern and (stem := _WILDCARDS.sub("", text)) != text:
        # `.env*` takes in `.env`, and `/*` is as good as `/`, whatever is there just now.
        yield stem or ".", None, "guess"
    if text[1:3] in (":/", ":\\"):  # Git Bash takes such a path as it is.
        yield from_drive(text), None, "sure"
    elif " " not in text and _INNER_PATH.search(text, 3 * is_on_drive(text)):
        parts = [part for part in _INNER_PATH.split(text) if part and not has_hole(part)]
        yield from ((expand_home(part), None, "guess") for part in dict.fromkeys(parts))


def _values(word: Word, line: Line) -> list[str]:
    """The word with each value that the line itself gives its variables."""
    parts = split_holes(word.text)
    choices = {name: _values_of(name, line) for name in dict.fromkeys(parts[1::2])}
    values = []
    for chosen in itertools.product(*choices.values()):
        by_name = dict(zip(choices, chosen, strict=True))
        filled = [by_name[part] if at % 2 else part for at, part in enumerate(parts)]
        line.paths.spend(1 + (len(parts) * 8 + sum(map(len, filled))) // 256)
        values.append("".join(filled))
    return values


def _values_of(name: str, line: Line) -> list[str]:
    if ("values", name) not in line.cache:
        given = line.variables.get(name, [Word(UNKNOWN)])
        line.cache["values", name] = list(dict.fromkeys(each.text for each in given))
    values: list[str] = line.cache["values", name]
    if TOO_MANY in values:
        raise TooManyWords
    return values


def _expansions(pattern: str, start: str, line: Line) -> list[str]:
    """What a pattern matches on disk. `glob` cannot be stopped while it searches in vain."""
    paths = ["/" if pattern.startswith("/") else start]
    for is_wild, names in itertools.groupby(pattern.replace("[^", "[!").split("/"), glob.has_magic):
        for name in names if is_wild else ["/".join(names).lstrip("/")]:
            line.paths.spend(len(paths) * (len(name) // 256))
            paths = [
                posixpath.join(folder, each)
                for folder in paths
                for each in (_matching(name, folder, line) if is_wild else [name])
            ]
    return paths if is_wild else [p for p in paths if os.path.lexists(_shortened(p, line))]


def _shortened(path: str, line: Line) -> str:
    """A spelling that the system accepts. The shell's own may be shorter, since it is relative."""
    # A character takes up to four bytes.
    return path if len(path) < LONGEST_PATH // 4 else line.locator.locate(path).real[-1]


def _matching(wildcard: str, folder: str, line: Line) -> list[str]:
    try:
        names = os.listdir(_shortened(folder, line))
    except (OSError, ValueError):
        line.paths.spend(1)
        return []
    # Compiling a wildcard takes time that grows with the square of its unclosed brackets.
    length = len(wildcard) + wildcard.rpartition("]")[2].count("[") ** 2
    line.paths.spend(1 + (len(names) + length) // _NAMES_PER_PATH)
    found = fnmatch.filter(names, wildcard)
    return [name for name in found if name[0] != "." or wildcard[0] == "."]


def _with_stand_ins(path: str) -> str:
    known = SOME_NAME.join(split_holes(path)[::2])
    return f"/{known}" if known.startswith(SOME_NAME) else known
