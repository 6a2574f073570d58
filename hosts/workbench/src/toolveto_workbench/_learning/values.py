"""The narrowest value that permits a path, URL, command or statement, with nothing private."""

import functools
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from toolveto import Call, Opaque, catalog
from toolveto_shell.analysis import (
    UNKNOWN_PROGRAM,
    Command,
    Invocation,
    Pattern,
    compile_value,
    from_file_url,
    is_only_itself,
    is_transparent,
    portable,
    tidy,
)
from toolveto_workbench._learning.privacy import Privacy
from toolveto_workbench._learning.vocabulary import MULTI_COMMAND, PERSON, VERBS, mentions

PROJECT = "./"
_HOMES = (["home"], ["Users"], ["var", "home"], ["mnt", "c", "Users"])
#: How many folders to keep below each starting point.
_DEPTHS = {".": 1, "": 3}
_DEPTH_IN_HOME = 2
_MANY_SIBLINGS = 4
_DOCUMENT = re.compile(r"[^.].*(\.[a-z][a-z0-9]{0,4})")
_TOO_BROAD = re.compile(r"^[./~]*$|(home|Users)/\*$|^/(etc|root|usr|var)(/lib)?$|/\.[^/]*$")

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

#: The verbs of SQL that can be learned. The others run code, or change who may do what.
_SQL_VERBS = (
    *("drop", "truncate", "delete", "update", "alter", "create", "insert", "merge", "replace"),
    *("begin", "start", "commit", "rollback", "select"),
)

_SUBCOMMAND = re.compile(r"[a-z][a-z0-9]*([:-][a-z]+)*")
_FLAG = re.compile(r"-[a-zA-Z]|--?[a-z]+(-[a-z]+)*")
#: These programs' commands are a group and then a verb, as in `gh pr view`.
_MOST_WORDS = {"aws": 2, "az": 2, "gcloud": 2, "gh": 2, "glab": 2}
_RUN_SCRIPTS = ("npm", "pnpm", "yarn", "bun")


def folder_of(text: str, call: Call, privacy: Privacy) -> str | None:
    """A glob for the path's folder. None if only a whole home or disk would cover it."""
    start, names = _split(portable(from_file_url(text)), call)
    if start == "." and (not names or (len(names) == 1 and _is_file(names[0]))):
        return PROJECT
    is_home = start == "~" or start.endswith("*")
    if is_home and len(names) == 1 and (document := _DOCUMENT.fullmatch(names[0])):
        return f"{start}/*{document[1]}"
    # A file's folder stands for it, unless that folder holds too much to give away.
    folder = "/".join([start, *names[:-1]])
    if not _TOO_BROAD.search(folder) and (_is_file(names[-1]) or not privacy.allows(names[-1])):
        names = names[:-1]
    kept = masked(names[: _DEPTHS.get(start, _DEPTH_IN_HOME)], privacy)
    if not kept or kept[0] == "*":
        return PROJECT if start == "." else None
    is_too_broad = kept[-1] == "*" and _TOO_BROAD.search("/".join([start, *kept[:-1]]))
    return None if is_too_broad else "/".join([start, *kept])


def masked(names: Sequence[str], privacy: Privacy) -> list[str]:
    """The names of a path, with `*` for each that is private or is in a folder of people."""
    return [
        name if privacy.allows(name) and not _holds_people(parent) else "*"
        for parent, name in zip(["", *names], names, strict=False)
    ]


def fewest(folders: Sequence[str]) -> list[str]:
    """The folders with a parent in place of many siblings, and none inside another."""
    parents = Counter(posixpath.dirname(folder) for folder in folders)
    crowded = [p for p, n in parents.items() if n >= _MANY_SIBLINGS and not _TOO_BROAD.search(p)]
    kept = sorted({*folders, *crowded})
    prefixes = [folder.rstrip("/") + "/" for folder in kept]
    return [f for f in kept if not any(f != p and f.startswith(p) for p in prefixes)]


def host_of(text: str, privacy: Privacy) -> str | None:
    """A URL's host. None for a private one, since a wildcard would admit a stranger's."""
    try:
        name = urlsplit(text if "://" in text else f"//{text}").hostname or ""
        host = name.rstrip(".").encode("idna").decode()
    except ValueError:
        return None
    # As a value, "private" means every private address.
    return host if host != "private" and privacy.allows_host(host) else None


def _split(path: str, call: Call) -> tuple[str, list[str]]:
    """Where a path starts, which is the project, a home or the disk, and its names from there."""
    if path == "~" or path.startswith("~/"):
        path = portable(str(Path.home())) + path[1:]
    elif path.startswith("~"):
        return "", []
    path = tidy(posixpath.join(portable(call.cwd or ""), path))
    names = [name for name in path.split("/") if name not in ("", ".")]
    root = tidy(portable(call.root or "/")).rstrip("/")
    if root and f"{path}/".startswith(f"{root}/"):
        return ".", path[len(root) :].split("/")[1:]
    if not path.startswith("/"):
        ups = names.count("..")
        return "/".join(names[:ups]) or ".", names[ups:]
    own_home = portable(str(Path.home())).strip("/").split("/")
    if names[: len(own_home)] == own_home:
        return "~", names[len(own_home) :]
    for homes in _HOMES:
        if names[: len(homes)] == homes:
            return "/".join(["", *homes, "*"]), names[len(homes) + 1 :]
    return "", names


def _is_file(name: str) -> bool:
    return "." in name or name.endswith("file") or name.isupper()


def _holds_people(folder: str) -> bool:
    is_plural = folder.endswith("s") or folder == "people"
    return folder == "home" or (is_plural and mentions(folder, PERSON))


def statements_in(text: str, call: Call) -> Sequence[Any]:
    """The pieces that a `sql` test judges."""
    return list(_sql_op("read").splitter(text, call))


def sql_values(statement: Any, call: Call) -> list[str]:
    """The fewest values with which a `sql` test permits a statement. Empty if none do."""

    def holds(*values: str, permitting: bool = True) -> bool:
        return bool(values) and _sql_op(*values).matches(statement, call, permitting) is True

    if isinstance(statement, Opaque):
        return []
    if holds("read"):
        return ["read"]
    verbs = [verb for verb in _SQL_VERBS if holds(verb, permitting=False)]
    for verb in list(verbs):  # ALTER TABLE … DROP COLUMN is found by `drop`, but does not need it.
        if holds(*(fewer := [each for each in verbs if each != verb])):
            verbs = fewer
    return verbs if holds(*verbs) else []


def is_unbounded(statement: Any, call: Call) -> bool:
    """Whether a statement changes every row of a table."""
    return _sql_op("unbounded").matches(statement, call, False) is True


@functools.lru_cache(256)
def _sql_op(*values: str) -> Any:
    return catalog.ops.load("sql")(values)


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
