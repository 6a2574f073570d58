"""Following inline code in the order written, to find the commands and files that it names.

Nothing is run. Every branch is taken, a variable has the value that it was last given, and
whatever is not made of literals is a hole.
"""

from __future__ import annotations

import functools
import itertools
import os
import posixpath
import re
import shlex
import tomllib
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import attrs

from toolveto import Opaque
from toolveto_shell._inline import tree
from toolveto_shell._inline.source import Source
from toolveto_shell._places import LONGEST_PATH, expand_home
from toolveto_shell.languages import (
    LONGEST_ARGUMENT,
    UNKNOWN,
    Budget,
    Calls,
    PastLimit,
    RunsCode,
    RunsProgram,
    Step,
    UsesFile,
    has_hole,
)

_TOO_DEEP = "its code is nested deeper than the limit of about 200"
_RUNS_UNSEEN = "its code runs text that it downloads or decodes"
_SAVE_FIRST = "Save that text to a file, read it, and then run that file."
# Loops and the code's own functions are followed with their values for this many steps. After
# that, each is read once, with unknown values.
_MOST_REPEATED_STEPS = 20_000
_MOST_CALLS_DEEP = 8
_LONGEST_NAME = 200
_CHARACTERS_PER_WORK = 16

_WRITE_MODE = re.compile(r"[rbt]*[waxc+]")
_WRITE_FLAG = re.compile(r"WRONLY|RDWR|CREAT|TRUNC|APPEND")
_PERL_MODE = re.compile(r"\s*(\+?>>?|\+?<|\|-?|-\||)(.*)", re.DOTALL)
_PERCENT_FIELD = re.compile(r"%(?:\((\w*)\))?[-+ #\d.]{0,9}([a-zA-Z%])")
_BRACE_FIELD = re.compile(r"\{(\w*)(?:![rs])?\}")
_HOME_VARIABLE = re.compile(r"\$HOME\b|\$\{HOME\}")
_TRUE = ("true", "True", "1")


class _PathObject(str):
    """A `pathlib.Path` or its like."""


class _Wildcard(str):
    """Any one of the paths that a pattern matches."""


@attrs.frozen
class _Named:
    """A thing that is known only by how the code reached it, such as `redis.Redis.flushdb`."""

    name: str
    #: For a method of a text or a list, that value.
    owner: Value | None = attrs.field(default=None, eq=False)
    #: What it does, if it stands for syntax and not for a function of the library.
    verb: str | None = None


@attrs.define(eq=False)
class _Closure:
    """One of the code's own functions."""

    function: tree.Function
    scope: ChainMap[str, Value]


Value = str | _Named | _Closure | list["Value"] | dict[str, "Value"]
_SOMETHING = _Named("?")


@attrs.frozen
class _Library:
    """What one language's functions do."""

    #: For each function, its verbs, each with the positions or keywords of its arguments.
    functions: dict[str, list[list[str]]]
    aliases: dict[str, str]
    #: The tables of environment variables.
    environments: list[str]
    #: The starts of the names of functions that download or decode, whose text nobody has seen.
    unseen: tuple[str, ...]


@functools.cache
def _library(language: str) -> _Library:
    table = tomllib.loads(Path(__file__).with_name(f"{language}.toml").read_text("utf-8"))
    functions = {}
    for names, verbs in table["functions"].items():
        owners, _, members = names.rpartition(":")
        for owner, member in itertools.product(owners.split() or ["-"], members.split()):
            name = member if owner == "-" else f"{owner}.{member}"
            functions[name] = [each.split() for each in verbs.split(",")]
    return _Library(functions, table["aliases"], table["environments"], tuple(table["unseen"]))


def steps_of(
    language: str, code: str, translate: Callable[[Source], tree.Node], work: Budget
) -> list[Step]:
    """What a text does. `translate` parses it."""
    evaluator = _Evaluator(language, translate, work)
    try:
        evaluator.run(code)
    except RecursionError:
        raise PastLimit(_TOO_DEEP) from None
    return list(evaluator.steps)


@attrs.define
class _Use:
    """One call of a library's function, as a verb sees it."""

    #: The arguments that the verb's line in the table picks, with a hole for a missing one.
    picked: list[Value]
    options: dict[str, Value]
    callbacks: list[_Closure]
    quote: str

    def text(self, position: int = 0) -> str:
        return _text(self.picked[position]) if position < len(self.picked) else UNKNOWN

    def has(self, option: str) -> bool:
        return self.options.get(option) in _TRUE


class _Evaluator:
    """The variables, the folder and the steps of one program."""

    def __init__(
        self, language: str, translate: Callable[[Source], tree.Node], work: Budget
    ) -> None:
        self.steps: dict[Step, None] = {}
        self._library = _library(language)
        self._translate = translate
        self._work = work
        self._source = Source("")
        self._scope: ChainMap[str, Value] = ChainMap()
        self._folder = "."
        self._opened_modules: list[str] = []
        self._unread: dict[int, _Closure] = {}
        self._read: dict[int, tree.Function] = {}
        self._calls_deep = self._repeating = self._repeated_steps = 0

    def run(self, code: str) -> None:
        self._evaluate_text(code)
        while self._unread:
            self._apply(next(iter(self._unread.values())), [], {})

    def _evaluate_text(self, code: str) -> Value:
        self._source = Source(code, self._source.holes)
        return self._value(self._translate(self._source))

    def _value(self, node: tree.Node) -> Value:
        self._work.spend(1)
        self._repeated_steps += self._repeating > 0
        match node:
            case tree.Text(text):
                return self._source.with_holes(text)
            case tree.Name(name):
                return self._scope[name] if name in self._scope else self._global(name)
            case tree.Verb(verb):
                return _Named("?", verb=verb)
            case tree.Member(owner, key):
                return self._member(self._value(owner), self._value(key))
            case tree.Call(function, arguments, quote):
                quote = self._source.as_written(quote)
                return self._call(self._value(function), self._values(arguments), quote)
            case tree.Block(parts, gives_last):
                values = [self._value(part) for part in parts]
                return values[-1] if gives_last and values else _SOMETHING
            case tree.Joined(parts):
                return self._joined([self._value(part) for part in parts])
            case tree.Items(items):
                return self._values(items)
            case tree.Spread(items):
                return self._value(items)
            case tree.Table(pairs):
                return {_text(self._value(key)): self._value(value) for key, value in pairs}
            case tree.Assign(target, value):
                self._assign(target, given := self._value(value))
                return given
            case tree.Either(choices):
                values = [self._value(choice) for choice in choices]
                known = (each for each in values if _text(each) != UNKNOWN)
                return next(known, values[0] if values else _SOMETHING)
            case tree.Loop(target, items, body):
                self._for_each(self._value(items), lambda item: self._turn(target, item, body))
                return _SOMETHING
            case tree.Function():
                closure = _Closure(node, self._scope)
                if id(node) not in self._read:
                    self._unread[id(node)] = closure
                return closure

    def _values(self, nodes: Sequence[tree.Node]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            value = self._value(node)
            if isinstance(node, tree.Spread) and isinstance(value, list):
                self._work.spend(len(value))
                values += value
            else:
                values.append(value)
        return values

    def _global(self, name: str) -> _Named:
        names = (f"{module}.{name}" for module in self._opened_modules)
        opened = next((each for each in names if each in self._library.functions), name)
        return self._named(opened)

    def _named(self, name: str) -> _Named:
        return _Named(self._library.aliases.get(name, name)[-_LONGEST_NAME:])

    def _member(self, owner: Value, key: Value) -> Value:
        name = key if isinstance(key, str) and not has_hole(key) else "?"
        if isinstance(owner, _Named):
            full = f"{owner.name}.{name}" if owner.name else name
            if owner.name in self._library.environments and full not in self._library.functions:
                return _variable(name)
            return self._named(full)
        if isinstance(owner, dict):
            return owner.get(name, _Named(f"?.{name}"))
        if isinstance(owner, list) and name.isdecimal() and len(name) < 9:
            return owner[int(name)] if int(name) < len(owner) else _SOMETHING
        if isinstance(owner, _PathObject) and name == "parent":
            return _PathObject(_parent(owner))
        sort = (
            "list" if isinstance(owner, list) else "path" if type(owner) is _PathObject else "text"
        )
        return _Named(f"{sort}.{name}"[:_LONGEST_NAME], owner)

    def _joined(self, values: list[Value]) -> Value:
        if any(isinstance(each, list) for each in values):
            lists = [each if isinstance(each, list) else [each] for each in values]
            self._work.spend(sum(map(len, lists)))
            return list(itertools.chain(*lists))
        text = self._concatenated(map(_text, values))
        if values and type(values[0]) is _PathObject:
            return _PathObject(text)
        return _Wildcard(text) if any(type(each) is _Wildcard for each in values) else text

    def _concatenated(self, texts: Iterable[str], between: str = "") -> str:
        parts = list(texts)
        size = sum(map(len, parts)) + len(between) * len(parts)
        self._work.spend(size // _CHARACTERS_PER_WORK)
        return between.join(parts)

    def _assign(self, target: tree.Node, value: Value) -> None:
        self._work.spend(1)
        match target:
            case tree.Name(name):
                self._scope[name] = value
            case tree.Items(items):
                for position, item in enumerate(items):
                    self._assign(item, self._member(value, str(position)))
            case tree.Table(pairs):
                for key, item in pairs:
                    self._assign(item, self._member(value, self._value(key)))
            case _:
                self._value(target)

    @property
    def _may_repeat(self) -> bool:
        return self._repeated_steps < _MOST_REPEATED_STEPS

    def _for_each(self, items: Value, act: Callable[[Value], object]) -> None:
        first, *others = items if isinstance(items, list) and items else [_SOMETHING]
        act(first)
        self._repeating += 1
        for item in itertools.takewhile(lambda _: self._may_repeat, others):
            act(item)
        self._repeating -= 1

    def _turn(self, target: tree.Node, item: Value, body: tree.Node) -> None:
        self._assign(target, item)
        self._value(body)

    def _apply(self, closure: _Closure, values: list[Value], options: dict[str, Value]) -> Value:
        function = closure.function
        is_repeat = id(function) in self._read
        if is_repeat and not (self._may_repeat and self._calls_deep < _MOST_CALLS_DEEP):
            return _SOMETHING
        self._read[id(function)] = function
        self._unread.pop(id(function), None)
        outer, self._scope = self._scope, closure.scope.new_child()
        for position, parameter in enumerate(function.parameters):
            if isinstance(parameter, tree.Spread):
                self._assign(parameter.items, values[position:] or _SOMETHING)
            elif isinstance(parameter, tree.Name) and parameter.name in options:
                self._assign(parameter, options[parameter.name])
            else:
                self._assign(parameter, values[position] if position < len(values) else _SOMETHING)
        self._calls_deep += 1
        self._repeating += is_repeat
        value = self._value(function.body)
        self._repeating -= is_repeat
        self._calls_deep -= 1
        self._scope = outer
        return value

    def _call(self, function: Value, values: list[Value], quote: str) -> Value:
        tables = [each for each in values if isinstance(each, dict)]
        self._work.spend(sum(map(len, tables)))
        options = {key: value for table in tables for key, value in table.items()}
        if isinstance(function, _Closure):
            return self._apply(function, values, options)
        named = function if isinstance(function, _Named) else _SOMETHING
        callbacks = [each for each in values if isinstance(each, _Closure)]
        positional: list[Value] = [
            each for each in values if not isinstance(each, (dict, _Closure))
        ]
        if named.verb:
            verbs = [[named.verb, "0+"]]
        else:
            verbs = self._library.functions.get(named.name, [])
            first = next((each for each in values if not isinstance(each, _Closure)), None)
            if named.owner is None:
                self.steps[Calls(named.name, _outline(first), quote=quote)] = None
        if named.owner is not None:
            positional.insert(0, named.owner)
        result: Value | None = None
        for verb, *places in verbs:
            picked = [each for place in places for each in _pick(place, positional, options)]
            self._work.spend(sum(map(_size, picked)))
            result = getattr(self, f"_do_{verb}")(_Use(picked, options, callbacks, quote))
        for callback in callbacks:
            if id(callback.function) not in self._read:
                self._apply(callback, [_Named(named.name.removesuffix(".then"))], {})
        # What a call returns goes by the function's name, as in `redis.Redis.flushdb`.
        return _Named(named.name) if result is None else result

    # The verbs of the languages' tables that do something.

    def _do_line(self, use: _Use) -> None:
        """Run a line or, given several words or a list, a program."""
        self._refuse_unseen(use)
        words = self._flattened(use.picked)
        place = use.options.get("cwd", use.options.get("chdir", "."))
        folder = _entered(self._folder, _text(place))
        if not words or not _is_partly_known(words[0]):
            return
        given = _text(use.options.get("input", ""))
        lenient = "stdin" in use.options or any(map(has_hole, (*words, folder, given)))
        common: dict[str, Any] = {"quote": use.quote, "folder": folder, "lenient": lenient}
        is_line = len(words) == 1 or use.has("shell")
        words = words if is_line else list(map(_with_home, words))
        line = " ".join(words) if is_line else shlex.join(words)
        if given and not lenient:
            self.steps[RunsCode(f"{line} <<< {shlex.quote(given)}", **common)] = None
        elif is_line:
            self.steps[RunsCode(line, **common)] = None
        else:
            self.steps[RunsProgram(tuple(words), **common)] = None

    def _flattened(self, values: list[Value]) -> list[str]:
        lists = (each if isinstance(each, list) else [each] for each in values)
        texts = [_text(each) for each in itertools.chain(*lists)]
        self._work.spend(sum(map(len, texts)) // _CHARACTERS_PER_WORK)
        return texts

    def _use_files(self, use: _Use, access: Any, recursive: bool = False) -> None:
        for path in filter(_is_partly_known, self._flattened(use.picked)):
            # A tree at an unknown place is most often the code's own temporary folder.
            is_placed = path.startswith("/") or UNKNOWN not in (self._folder, path[: len(UNKNOWN)])
            step = UsesFile(
                _with_home(path),
                access,
                recursive and is_placed,
                isinstance(path, _Wildcard),
                quote=use.quote,
                folder=self._folder,
                lenient=True,
            )
            self.steps[step] = None

    def _do_read(self, use: _Use) -> None:
        self._use_files(use, "read")

    def _do_write(self, use: _Use) -> None:
        self._use_files(use, "write")

    def _do_delete(self, use: _Use) -> None:
        self._use_files(use, "delete", use.has("recursive"))

    def _do_delete_tree(self, use: _Use) -> None:
        self._use_files(use, "delete", recursive=True)

    def _do_open(self, use: _Use) -> None:
        """Open a path in a mode."""
        given = use.picked[1]
        is_flag = isinstance(given, _Named) and _WRITE_FLAG.search(given.name)
        writes = is_flag or use.has("write") or _WRITE_MODE.match(use.text(1))
        self._use_files(attrs.evolve(use, picked=use.picked[:1]), "write" if writes else "read")

    def _do_open_or_pipe(self, use: _Use) -> None:
        """Open a path in a mode, or run a line that starts with a bar, as Ruby does."""
        if use.text().startswith("|"):
            self._do_line(attrs.evolve(use, picked=[use.text()[1:]]))
        else:
            self._do_open(use)

    def _do_perl_open(self, use: _Use) -> None:
        """Open with a mode such as `>>` or `-|`, which the path may be part of."""
        found = _PERL_MODE.match(use.text())
        assert found
        mode, rest = found[1], found[2].strip()
        use = attrs.evolve(use, picked=use.picked[1:] or [rest.removesuffix("|")])
        if "|" in mode or rest.endswith("|"):
            self._do_line(use)
        else:
            self._use_files(use, "read" if mode in ("", "<") else "write")

    def _transfer(self, use: _Use, *program: str) -> None:
        paths = _with_home(use.text(0)), _with_home(use.text(1))
        if any(map(_is_partly_known, paths)):
            words = (*program, "--", *paths)
            step = RunsProgram(words, quote=use.quote, folder=self._folder, lenient=True)
            self.steps[step] = None

    def _do_move(self, use: _Use) -> None:
        self._transfer(use, "mv")

    def _do_link(self, use: _Use) -> None:
        self._transfer(use, "ln", "-s")

    def _do_copy(self, use: _Use) -> None:
        self._transfer(use, "cp")

    def _do_copy_tree(self, use: _Use) -> None:
        self._transfer(use, "cp", "-r")

    def _do_eval(self, use: _Use) -> Value | None:
        self._refuse_unseen(use)
        if not _is_partly_known(use.text()):
            return None
        self._work.spend(len(use.text()))
        return self._evaluate_text(use.text())

    def _refuse_unseen(self, use: _Use) -> None:
        names = (each.name for each in use.picked[:1] if isinstance(each, _Named))
        if any(name.startswith(self._library.unseen) for name in names):
            self.steps[Opaque(_RUNS_UNSEEN, use.quote, fix=_SAVE_FIRST)] = None

    def _do_chdir(self, use: _Use) -> None:
        before, self._folder = self._folder, _entered(self._folder, use.text())
        # With a block, the change lasts only for the block.
        for callback in use.callbacks:
            self._apply(callback, [], {})
            self._folder = before

    def _do_each(self, use: _Use) -> None:
        """Call a function on each item of a list. PHP names the function by a text."""
        items = next((each for each in use.picked if isinstance(each, list)), _SOMETHING)
        others = (each for each in use.picked if not isinstance(each, list))
        function = next(itertools.chain(use.callbacks, others), _SOMETHING)
        function = self._named(function) if isinstance(function, str) else function
        self._for_each(items, lambda item: self._call(function, [item], use.quote))

    def _do_append(self, use: _Use) -> None:
        if isinstance(use.picked[0], list):
            use.picked[0] += self._flattened(use.picked[1:])

    def _do_open_module(self, use: _Use) -> None:
        """Make a module's functions known by their own names, as `from os import *` does."""
        prefix = f"{use.text()}."
        is_known = any(name.startswith(prefix) for name in self._library.functions)
        if is_known and use.text() not in self._opened_modules:
            self._opened_modules.append(use.text())

    # The verbs that give a value.

    def _do_module(self, use: _Use) -> Value:
        if use.text().startswith((".", "/")):
            self._do_read(use)
        name = use.text().removeprefix("node:").removeprefix("npm:")
        return _SOMETHING if has_hole(name) else self._named(name)

    def _do_loader(self, use: _Use) -> Value:
        return _Named("require")

    def _do_replace(self, use: _Use) -> Value:
        text, old, new = map(use.text, range(3))
        if not old or has_hole(text + old):
            return UNKNOWN
        return self._concatenated(text.split(old), new)

    def _do_member(self, use: _Use) -> Value:
        return self._member(*use.picked)

    def _do_same(self, use: _Use) -> Value:
        return use.picked[0]

    def _do_text(self, use: _Use) -> Value:
        return str(use.text())

    def _do_quoted(self, use: _Use) -> Value:
        return shlex.quote(use.text())

    def _do_home(self, use: _Use) -> Value:
        return _variable("HOME")

    def _do_cwd(self, use: _Use) -> Value:
        return "."

    def _do_temporary_folder(self, use: _Use) -> Value:
        return _variable("TMPDIR")

    def _do_new_temporary(self, use: _Use) -> Value:
        return UNKNOWN if "dir" in use.options else f"{_variable('TMPDIR')}/tmpXXXXXX"

    def _do_variable(self, use: _Use) -> Value:
        """An environment variable, or else its default."""
        value = _variable(use.text())
        return use.text(1) if value == UNKNOWN else value

    def _do_expand(self, use: _Use) -> Value:
        start, slash, rest = _HOME_VARIABLE.sub("~", use.text(), count=1).partition("/")
        return type(use.text())(expand_home(start) + slash + rest)

    def _do_parent(self, use: _Use) -> Value:
        return _parent(use.text())

    def _do_join(self, use: _Use) -> Value:
        """Join names with slashes."""
        return self._concatenated(self._flattened(use.picked), "/")

    def _do_resolve(self, use: _Use) -> Value:
        """Join names, starting again at one that is absolute."""
        names = self._flattened(use.picked)
        start = max((at for at, name in enumerate(names) if name.startswith("/")), default=0)
        return self._concatenated(names[start:], "/") or "."

    def _do_path(self, use: _Use) -> Value:
        return _PathObject(self._do_resolve(use))

    def _do_home_path(self, use: _Use) -> Value:
        return _PathObject(_variable("HOME"))

    def _do_glob(self, use: _Use) -> Value:
        pattern = self._do_expand(attrs.evolve(use, picked=[self._do_join(use)]))
        return [_Wildcard(pattern)]

    def _do_children(self, use: _Use) -> Value:
        return [_Wildcard(f"{use.text()}/*")]

    def _do_split(self, use: _Use) -> Value:
        return list(use.text().split(use.text(1) if _is_partly_known(use.text(1)) else None))

    def _do_shell_words(self, use: _Use) -> Value:
        try:
            return list(shlex.split(use.text())) if len(use.text()) < LONGEST_PATH else _SOMETHING
        except ValueError:
            return _SOMETHING

    def _do_join_with(self, use: _Use) -> Value:
        """Join a list's items with a text."""
        return self._concatenated(self._flattened(use.picked[:1]), use.text(1))

    def _do_percent(self, use: _Use) -> Value:
        """Fill in a template such as `rm %s`."""
        return self._filled(_PERCENT_FIELD, use)

    def _do_format(self, use: _Use) -> Value:
        """Fill in a template such as `rm {}`."""
        return self._filled(_BRACE_FIELD, use)

    def _filled(self, fields: re.Pattern[str], use: _Use) -> str:
        values = self._flattened(use.picked[1:])
        named = {str(at): each for at, each in enumerate(values)} | use.options
        left = iter(values)

        def fill(field: re.Match[str]) -> str:
            if field[0] == "%%":
                return "%"
            text = _text(named.get(field[1], UNKNOWN)) if field[1] else next(left, UNKNOWN)
            self._work.spend(1 + len(text) // _CHARACTERS_PER_WORK)
            return text

        return fields.sub(fill, use.text())


def _pick(place: str, positional: list[Value], options: dict[str, Value]) -> list[Value]:
    """The arguments at a place such as `0`, `1=mode`, or `1+` for all from the second."""
    position, _, keyword = place.partition("=")
    if position.endswith("+"):
        return positional[int(position[:-1]) :]
    return positional[int(position) :][:1] or [options.get(keyword, UNKNOWN)]


def _size(value: Value) -> int:
    if isinstance(value, str):
        return len(value) // _CHARACTERS_PER_WORK
    return len(value) if isinstance(value, list) else 0


def _text(value: Value) -> str:
    return value if isinstance(value, str) else UNKNOWN


def _is_partly_known(text: str) -> bool:
    """Whether it has a literal part, or a shell variable whose value the line may give."""
    return bool(text.replace(UNKNOWN, "").strip("/ ") if has_hole(text) else text)


def _outline(argument: Value | None) -> str:
    """A call's first argument, as a rule names it."""
    if isinstance(argument, list):
        return _text(argument[0])[:_LONGEST_NAME] if argument else "{}"
    if isinstance(argument, dict):
        return f"{{{next(iter(argument), '')[:_LONGEST_NAME]}}}"
    return "" if argument is None else _text(argument).lstrip()[:LONGEST_ARGUMENT] or '""'


def _variable(name: str) -> str:
    """The value of an environment variable, for the few that paths are built on."""
    if name == "TMPDIR":
        return os.environ.get(name) or "/tmp"
    return {"HOME": expand_home("~"), "USERPROFILE": expand_home("~"), "PWD": "."}.get(
        name, UNKNOWN
    )


def _with_home(path: str) -> str:
    """A path as its author meant it. Few functions expand `~`, but some do."""
    start, slash, rest = path.partition("/")
    return expand_home(start) + slash + rest if start == "~" else path


def _parent(path: str) -> str:
    return UNKNOWN if has_hole(path) else posixpath.normpath(f"{path}/..")


def _entered(folder: str, target: str) -> str:
    path = posixpath.join(folder, target)
    return UNKNOWN if has_hole(path) or len(path) > LONGEST_PATH else posixpath.normpath(path)
