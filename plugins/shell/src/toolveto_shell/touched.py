"""The files that a command's operands and redirects name."""

from __future__ import annotations

import glob
import itertools
import os
import posixpath
import re
from collections.abc import Iterator
from typing import Literal
from urllib.parse import unquote

import attrs

from toolveto_shell.bash.lexer import PIPE_PATH
from toolveto_shell.bash.words import FED, Word, has_hole, split_holes
from toolveto_shell.commands import Command, find_roots
from toolveto_shell.invocation import Invocation
from toolveto_shell.permission import names_file
from toolveto_shell.places import Locator, Place
from toolveto_shell.programs import Access

#: A guess can only restrict. A partial path has a stand-in for what is not known.
Certainty = Literal["sure", "guess", "partial"]

_MOST_MATCHES = 2000
_MOST_GUESSES = 32
# Stands for a name that is not known. No glob but a wildcard matches it.
_SOME_NAME = "\ufffd"

_URL = re.compile(r"[a-z][a-z0-9+.-]{0,20}://")
# A file inside another word: `if=FILE`, `@FILE`, `host:FILE`, `FILE:/mount`.
_INNER_PATH = re.compile(r"[=@:,<]")


@attrs.define
class Touch:
    place: Place
    access: Access
    certainty: Certainty


def touched(command: Command) -> list[Touch]:
    """Every file that a command might touch. Worked out once, however many rules ask."""
    line = command.line
    found: list[Touch] | None = line.cache.get(command)
    if found is None:
        found = line.cache[command] = []
        for word, access in _named(command):
            found += _touches(word, access, command, line.locator)
    return found


def _named(command: Command) -> Iterator[tuple[Word, Access]]:
    for redirect in command.redirects:
        if names_file(redirect):
            yield redirect.target, "read" if redirect.operator == "<" else "redirect"
    for call in command.chain:
        for flag, value in call.values:
            if flag.role in ("list", "read", "write"):
                yield value, flag.role
        if call.facts.runs not in ("command", "script"):
            yield from _operands(call, command)


def _operands(call: Invocation, command: Command) -> Iterator[tuple[Word, Access]]:
    facts = call.facts
    access: Access = facts.operands
    for flag, changed in facts.operands_with.items():
        access = changed if flag in call.flags else access
    if facts.runs == "find":
        # With any test, what it deletes is only some of what is under its starting points.
        beneath = "/{}" if access == "write" and call.flags != {"-delete"} else ""
        yield from ((Word(w.text + beneath, glob=w.glob), access) for w in find_roots(call))
        return
    words = [each.word for each in call.arguments]
    has_script = facts.script_operand and not call.has(facts.script_flags)
    if has_script or (facts.runs == "shell" and "-c" in call.flags):
        first = next((n for n, each in enumerate(call.arguments) if not each.attached), len(words))
        del words[first : first + 1]
    if facts.last_operand and len(words) > 1 and not call.has(["-t"]):
        target = words.pop()
        yield target, facts.last_operand
        # If the target is a folder, this is what gets written.
        names = (posixpath.basename(word.text.rstrip("/")) for word in words)
        if target.text.endswith("/") or _is_folder(target, command):
            yield from ((Word(f"{target.text}/{name}"), facts.last_operand) for name in names)
    if access != "data":
        yield from ((word, access) for word in words if word.text not in ("", "-", PIPE_PATH))


def _is_folder(word: Word, command: Command) -> bool:
    paths = (posixpath.join(command.line.locator.cwd, at, word.text) for at in command.folders)
    return any(has_hole(path) or os.path.isdir(path) for path in paths)


def _touches(word: Word, access: Access, command: Command, locator: Locator) -> Iterator[Touch]:
    for text, pattern, certainty in _readings(word, command):
        for folder in ("",) if text.startswith("/") else command.folders:
            path = text if folder in ("", ".") else posixpath.join(folder, text)
            if has_hole(path):
                yield Touch(locator.locate(_with_stand_ins(path)), access, "partial")
                continue
            yield Touch(locator.locate(path), access, certainty)
            if pattern:
                start = posixpath.join(locator.cwd, folder)
                yield from _expansions(pattern, start, access, certainty, locator)


def _readings(word: Word, command: Command) -> Iterator[tuple[str, str | None, Certainty]]:
    """The paths that a word may stand for: each as text, as a pattern, and how surely."""
    text = word.text
    if text.startswith("file://"):
        text = "/" + unquote(text[len("file://") :]).replace("\0", "").partition("/")[2]
    elif _URL.match(text):
        return
    if text.startswith(FED) and command.fed_from:
        for root in command.fed_from:
            yield f"{root.text}/{text.replace(FED, _SOME_NAME)}", None, "sure"
        return
    yield text, word.glob, "sure"
    if has_hole(text):
        yield from ((each.text, each.glob, "guess") for each in _guesses(word, command))
    if word.glob and (stem := re.sub(r"(?<=/)\*+$|^\*+$|(?<=[^/])\*+", "", text)) != text:
        # `.env*` takes in `.env`, and `/*` is as good as `/`, whatever is there just now.
        yield stem or ".", None, "guess"
    if " " not in text and _INNER_PATH.search(text):
        parts = [part for part in _INNER_PATH.split(text)[:8] if part and not has_hole(part)]
        yield from ((os.path.expanduser(part), None, "guess") for part in parts)


def _guesses(word: Word, command: Command) -> Iterator[Word]:
    """The word with the values that the line itself gives its variables."""
    variables = command.line.variables
    choices = [
        [each.text for each in variables.get(part, ())[:_MOST_GUESSES]] if position % 2 else [part]
        for position, part in enumerate(split_holes(word.text))
    ]
    for parts in itertools.islice(itertools.product(*choices), _MOST_GUESSES):
        text = "".join(parts)
        if not has_hole(text):
            yield Word(text, glob=text if glob.has_magic(text) else None)


def _expansions(
    pattern: str, start: str, access: Access, certainty: Certainty, locator: Locator
) -> Iterator[Touch]:
    # A pattern with wildcards at many levels could walk the whole disk.
    is_broad = sum(map(glob.has_magic, pattern.split("/"))) > 2
    found = () if is_broad else glob.iglob(pattern.replace("[^", "[!"), root_dir=start)
    names = list(itertools.islice(found, _MOST_MATCHES))
    for name in names:
        yield Touch(locator.locate(posixpath.join(start, name)), access, certainty)
    if is_broad or len(names) == _MOST_MATCHES:
        yield Touch(locator.locate(posixpath.join(start, pattern)), access, "partial")


def _with_stand_ins(path: str) -> str:
    known = _SOME_NAME.join(split_holes(path)[::2])
    return f"/{known}" if known.startswith(_SOME_NAME) else known
