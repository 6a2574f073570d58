"""The narrowest `shell` value that permits a command without quoting its arguments."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from toolveto_shell.analysis import (
    UNKNOWN_PROGRAM,
    Command,
    Invocation,
    Pattern,
    compile_value,
    is_only_itself,
    is_transparent,
)
from toolveto_workbench._learning.places import masked
from toolveto_workbench._learning.privacy import Privacy
from toolveto_workbench._learning.vocabulary import MULTI_COMMAND, VERBS

#: Uses that allowing a program or a subcommand would cover, though they do far more harm.
DRASTIC = (
    "chmod -R",
    "chown -R",
    "git branch -D",
    "git push --delete",
    "git push --force",
    "git reset --hard",
    "rm -r",
)

_SUBCOMMAND = re.compile(r"[a-z][a-z0-9]*([:-][a-z]+)*")
_FLAG = re.compile(r"-[a-zA-Z]|--?[a-z]+(-[a-z]+)*")
#: These programs' commands are a group and then a verb, as in `gh pr view`.
_MOST_WORDS = {"aws": 2, "az": 2, "gcloud": 2, "gh": 2, "glab": 2}
_RUN_SCRIPTS = ("npm", "pnpm", "yarn", "bun")


class ShellValue(NamedTuple):
    """One value for a `shell` test."""

    text: str
    #: Whether it covers no further words. Otherwise `git --version` would allow all of git.
    exact: bool = False


def value_for(command: Command, privacy: Privacy) -> ShellValue | None:
    """The narrowest value that permits a command and holds nothing private, if any does."""
    for value in _candidates(command, privacy):
        if any(pattern.permits(command, value.exact) for pattern in _compile(value.text)):
            return value
    return None


def is_argument_list(line: object) -> bool:
    """Whether a line is a list of arguments, each of which `shell` also judges as a line."""
    return isinstance(line, (list, tuple)) and len(line) > 1 and " " not in str(line[0])


def drastic_uses(command: Command) -> Iterator[str]:
    """The drastic uses that a command may be."""
    return (use for use in DRASTIC if any(each.found_in(command) for each in _compile(use)))


@functools.lru_cache(2048)
def _compile(value: str) -> list[Pattern]:
    try:
        return compile_value(value)
    except ValueError:
        return []


def _candidates(command: Command, privacy: Privacy) -> Iterator[ShellValue]:
    if not command.chain:
        return
    *wrappers, last = command.chain
    words: list[str] = []
    for call in (*(each for each in wrappers if not is_transparent(each)), last):
        program = _program(call, privacy)
        if program is None:
            return
        subcommands = _subcommands(call, privacy)
        is_bare = call is last and not subcommands and _needs_more_words(call)
        words += [program, *subcommands, *_flags(call, privacy, every=is_bare)]
    yield ShellValue(" ".join(words), is_bare)
    variables = sorted({name for name, _ in command.assignments})
    if variables and all(map(privacy.allows, variables)):
        yield ShellValue(" ".join([*(f"{name}=*" for name in variables), *words]), is_bare)


def _program(call: Invocation, privacy: Privacy) -> str | None:
    if call.program is not UNKNOWN_PROGRAM and is_only_itself(call):
        return call.name
    *folders, name = call.written.split("/")
    if not privacy.allows(name):
        return None
    shown = zip(folders, masked(folders, privacy), strict=True)
    return "/".join([*(mask if folder else "" for folder, mask in shown), name])


def _has_subcommands(call: Invocation) -> bool:
    return bool(call.program.subcommands) or call.name in MULTI_COMMAND


def _needs_more_words(call: Invocation) -> bool:
    """Whether its name alone would allow far more than this use of it."""
    runs_others = call.facts.runs in ("command", "script") or call.name in _MOST_WORDS
    return runs_others or _has_subcommands(call)


def _subcommands(call: Invocation, privacy: Privacy) -> list[str]:
    found = [operand.word.text for operand in call.operands[: call.depth]]
    expected = _MOST_WORDS.get(call.name, int(_has_subcommands(call)))
    expected = max(expected, call.depth + bool(call.facts.subcommands))
    expected += call.name in _RUN_SCRIPTS and [o.word.text for o in call.operands[:1]] == ["run"]
    takes_verbs = call.program is UNKNOWN_PROGRAM or _has_subcommands(call)
    if call.runs:
        return found
    for operand in call.operands[call.depth : 3]:
        word = operand.word.text
        is_expected = len(found) < expected and _SUBCOMMAND.fullmatch(word)
        is_verb = takes_verbs and word in VERBS and not (found and found[-1] in VERBS - {"run"})
        if operand.after or not (is_verb or is_expected):
            break
        if not all(map(privacy.allows, word.split(":"))):
            break
        found.append(word)
    return found


def _flags(call: Invocation, privacy: Privacy, *, every: bool) -> list[str]:
    """The flags that a value must name to cover them, with `*` for what they were given."""
    takes = {flag.names: flag.role for flag, _ in call.values}
    words = []
    for names in sorted({names for names, unsafe in call.given if unsafe or every}):
        name, role = names[0].removeprefix("^"), takes.get(names)
        if _FLAG.fullmatch(name) and privacy.allows(name):
            words.append(name if role in (None, "command") else f"{name} *")
    return words
