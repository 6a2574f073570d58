"""What programs' arguments mean. The facts are in TOML files, which the docs describe."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import threading
import tomllib
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, get_args

import attrs
import cattrs

from toolveto import PluginError, Regex
from toolveto.catalog import Catalog

Role = Literal[
    "data",
    "list",
    "read",
    "write",
    "folder",
    "script",
    "command",
    "code",
    "rest",
    "query",
    "replace",
]
Access = Literal["data", "list", "read", "write", "redirect"]
Bringing = Literal["copy", "unpack", "move", "link", "mount", "checkout"]

catalog = Catalog("toolveto.shell_programs", "shell program file")

_BUILT_IN = sorted(Path(__file__).with_name("data").glob("*.toml"))
_BUILTINS = ("builtin", "cd", "command", "eval", "exec", "source", "trap")
_ALSO = re.compile(r"\nalso = \[([^\]]*)")
_VERSION_SUFFIX = re.compile(r"[\d.]*$")
_WINDOWS_PROGRAM = re.compile(r"(?:.*\\)?([^\\]+)\.(?:exe|cmd|bat|com)", re.IGNORECASE)


@attrs.frozen
class Flag:
    """One flag of a program, under all its names."""

    names: tuple[str, ...]
    #: What its value is, if it takes one.
    role: Role | None = None
    #: Whether its value can only be attached, as in `--color=auto`.
    optional: bool = False
    #: Whether it runs, writes or deletes, so allowing the program does not cover it.
    unsafe: bool = False
    #: Whether it takes a second value.
    pair: bool = False

    @staticmethod
    def parse(spec: str) -> Flag:
        """The flag that a line such as `-o --output =write !` describes."""
        names = tuple(part for part in spec.split() if part[0] not in "=!")
        value = next((part[1:] for part in spec.split() if part[0] == "="), None)
        role: Any = None if value is None else value.strip("?=") or "data"
        if not names or role not in (None, *get_args(Role)):
            raise ValueError(f"{spec!r} is not a flag")
        return Flag(
            names, role, value is not None and "?" in value, spec.endswith("!"), "==" in spec
        )


@attrs.define
class Program:
    """A program, or one of its subcommands."""

    also: list[str] = attrs.Factory(list)
    flags: list[str] = attrs.Factory(list)
    means: dict[str, list[str]] = attrs.Factory(dict)
    implies: dict[str, list[str]] = attrs.Factory(dict)
    operand_implies: dict[str, str] = attrs.Factory(dict)
    files_imply: str | None = None
    named_files_with: list[str] = attrs.Factory(list)
    shared_refs_imply: dict[str, str] = attrs.Factory(dict)
    few_operands_imply: dict[str, int] = attrs.Factory(dict)
    assumes: dict[str, str] = attrs.Factory(dict)
    flags_first: bool = False
    abbreviates: bool = False
    single_dash: bool = False
    local_flags: bool = False
    ordered: bool = False
    operands: Access = "write"
    last_operand: Access | None = None
    operands_with: dict[str, Access] = attrs.Factory(dict)
    operand_prefixes: dict[str, Access] = attrs.Factory(dict)
    script_operand: bool = False
    script_flags: list[str] = attrs.Factory(list)
    safe_script: str | None = None
    most_operands: int | None = None
    runs: Literal["command", "script", "shell", "interpreter", "find"] | None = None
    language: str | None = None
    code_after: int | None = None
    code_input: bool = False
    dialect: str | None = None
    in_memory: list[str] = attrs.Factory(list)
    wipes: list[str] = attrs.Factory(list)
    wipes_unless: list[str] = attrs.Factory(list)
    wiping_code: str | None = None
    wiping_in_bulk: str | None = None
    launches: Literal["first", "any"] | None = None
    skip: int = 0
    command_after: dict[str, int] = attrs.Factory(dict)
    scripts_after: str | None = None
    settings_run: dict[str, str] = attrs.Factory(dict)
    loose_flags: dict[str, str] = attrs.Factory(dict)
    env_files: list[str] = attrs.Factory(list)
    env_access: Access | None = None
    prints_variables: bool = False
    append_flags: list[str] = attrs.Factory(list)
    secrets: Literal["uses", "passes"] | None = None
    verbose_flags: list[str] = attrs.Factory(list)
    unless_flags: list[str] = attrs.Factory(list)
    shell_flags: list[str] = attrs.Factory(list)
    starts_shell: bool = False
    transparent: bool = False
    passes_status: bool = False
    feeds: bool = False
    filters: bool = False
    versioned: bool = False
    remote: bool = False
    runs_later: bool = False
    makes_folders: bool = False
    brings: Bringing | None = None
    brings_with: dict[str, Bringing] = attrs.Factory(dict)
    workspace: str | None = None
    elsewhere: list[str] = attrs.Factory(list)
    sent_elsewhere: str | None = None
    leaves_scratch: bool = False
    shorthands: dict[str, str] = attrs.Factory(dict)
    synonyms: dict[str, str] = attrs.Factory(dict)
    subcommands: dict[str, Program] = attrs.Factory(dict)

    by_name: dict[str, Flag] = attrs.field(init=False)
    has_unsafe: bool = attrs.field(init=False)
    subcommand_names: dict[str, str] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.by_name = {name: flag for flag in map(Flag.parse, self.flags) for name in flag.names}
        self.has_unsafe = any(flag.unsafe for flag in self.by_name.values())
        self.subcommand_names = _names(self.subcommands)
        patterns = (*self.operand_implies, *self.settings_run, *self.loose_flags.values())
        for pattern in (*patterns, self.safe_script or "", self.sent_elsewhere or ""):
            re.compile(pattern)
        for each in filter(None, (*self.wipes_unless, self.wiping_code, self.wiping_in_bulk)):
            re.compile(each)

    @property
    def operands_are_alike(self) -> bool:
        return bool(self.flags) and not (self.ordered or self.subcommands)


@attrs.frozen
class Idling:
    """How a program is told to succeed without doing its work, or without waiting for it."""

    #: Regexes, each for a whole word.
    idle: list[str] = attrs.Factory(list)
    #: A variable from which it also takes flags.
    flags_variable: str | None = None

    @functools.cached_property
    def patterns(self) -> list[Regex]:
        return [Regex(f"(?:{pattern})$") for pattern in self.idle]


class _Described:
    """All that the program files say.

    A built-in file is only cut at its headers, and a program's tables are read when it is first
    named. Another package's file is read at once, so that a mistake in it shows at once.
    """

    def __init__(self) -> None:
        self._converter = cattrs.Converter(forbid_extra_keys=True)
        self._unread: dict[str, list[tuple[Path, str]]] = {}
        self._tree: dict[str, Any] = {}
        self._idle_tree: dict[str, Any] = {}
        self._programs: dict[str, Program] = {}
        #: Idling is kept apart, so that a program with no other facts still counts as unknown.
        self._idlings: dict[str, Idling] = {}
        self._aliases: dict[str, str] = {}
        self._reading = threading.Lock()
        for path in _BUILT_IN:
            text = path.read_text("utf-8")
            for table in text.split("\n[")[1:]:
                self._index(path, f"[{table}\n")
        for path in (Path(catalog.load(name)) for name in catalog.names()):
            with _blaming(path):
                self._extend(tomllib.loads(path.read_text("utf-8-sig")))

    def usual_name(self, name: str) -> str | None:
        return name if self.program(name) else self._aliases.get(name)

    def program(self, name: str) -> Program | None:
        self._read(name)
        return self._programs.get(name)

    def idling(self, name: str) -> Idling | None:
        self._read(name)
        return self._idlings.get(name)

    def _index(self, path: Path, table: str) -> None:
        name, *subcommands = table[1 : table.rindex("]", 0, table.index("\n"))].strip('"').split()
        self._unread.setdefault(name, []).append((path, table))
        if not subcommands and (also := _ALSO.search(table)):
            self._aliases.update(dict.fromkeys(also[1].split('"')[1::2], name))

    def _read(self, name: str) -> None:
        if name in self._unread:
            with self._reading:
                for path, tables in itertools.groupby(self._unread.get(name, ()), itemgetter(0)):
                    with _blaming(path):
                        self._add(tomllib.loads("".join(text for _, text in tables)))
                # A test checks the built-in tables, which spares each process generating a checker.
                if name in self._tree:
                    self._programs[name] = _unchecked(self._tree[name])
                if name in self._idle_tree:
                    self._idlings[name] = Idling(**self._idle_tree[name])
                self._unread.pop(name, None)

    def _extend(self, tables: dict[str, Any]) -> None:
        if tables.pop("version", 1) != 1:
            raise ValueError("only version 1 is known")
        names = dict.fromkeys(words.split()[0] for words in tables)
        for name in names:
            self._read(name)
        self._add(tables)
        for name in names:
            self._structure(name)
            if name in self._programs:
                self._aliases = dict.fromkeys(self._programs[name].also, name) | self._aliases
            if name in self._idlings:  # Compiling now lets an error name its file.
                _ = self._idlings[name].patterns

    def _add(self, tables: dict[str, Any]) -> None:
        for words, table in tables.items():
            idle = {key: table.pop(key) for key in attrs.fields_dict(Idling) if key in table}
            if idle:
                _merge(self._idle_tree, words.split()[:1], idle)
            if table or not idle:
                _merge(self._tree, words.split(), table)

    def _structure(self, name: str) -> None:
        if name in self._tree:
            self._programs[name] = self._converter.structure(self._tree[name], Program)
        if name in self._idle_tree:
            self._idlings[name] = self._converter.structure(self._idle_tree[name], Idling)


def idling(name: str) -> Idling:
    return _load().idling(name) or Idling()


def find(name: str) -> tuple[str, Program]:
    """A program's usual name and its facts. `python3.12` is `python`."""
    described = _load()
    usual = described.usual_name(name)
    if usual is None and not (name.isalpha() and name.islower()):
        # Some file systems ignore letter case, but the shell's own commands never do.
        if file := _WINDOWS_PROGRAM.fullmatch(name[-300:]):
            name = file[1].lower()
        name = name.partition("@")[0] or name  # As in `npx tool@latest`.
        usual = described.usual_name(_VERSION_SUFFIX.sub("", name[:100].lower(), count=1))
        usual = usual or described.usual_name(f"{name.partition('.')[0]}.*")
        usual = None if usual in _BUILTINS else usual
    program = described.program(usual) if usual else None
    return (usual, program) if usual and program else (name, UNKNOWN_PROGRAM)


def _unchecked(table: dict[str, Any]) -> Program:
    inner = table.get("subcommands", {})
    table = table | {"subcommands": {name: _unchecked(each) for name, each in inner.items()}}
    return Program(**table)


def _names(programs: dict[str, Program]) -> dict[str, str]:
    aliases = {alias: name for name, program in programs.items() for alias in program.also}
    return aliases | {name: name for name in programs}


UNKNOWN_PROGRAM = Program()


@functools.cache
def _load() -> _Described:
    return _Described()


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        causes = cattrs.transform_error(error, format_exception=lambda cause, _: str(cause))
        raise PluginError(f"{path}: {'; '.join(causes)}. Correct the file.") from error


def _merge(tree: dict[str, Any], words: list[str], table: dict[str, Any]) -> None:
    """Add a file's table to a program. Its lists and tables grow, and its other facts stay."""
    known = tree.setdefault(words[0], {})
    if words[1:]:
        return _merge(known.setdefault("subcommands", {}), words[1:], table)
    for key, value in table.items():
        if key not in known:
            known[key] = value
        elif isinstance(value, list):
            known[key] = [*value, *known[key]]
        elif isinstance(value, dict):
            known[key] = {**value, **known[key]}
    return None
