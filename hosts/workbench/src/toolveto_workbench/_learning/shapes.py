"""What a single value looks like."""

from __future__ import annotations

import enum
import re
from decimal import Decimal

from toolveto import as_number
from toolveto_shell.analysis import UNKNOWN_PROGRAM, find_program

_LONGEST = 4096
_LARGEST = Decimal(10) ** 15

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]*://[^\s/]", re.IGNORECASE)
_HOST = re.compile(r"([a-z0-9-]+\.)+[a-z]{2,}(:\d+)?(/\S*)?", re.IGNORECASE)
_PATH = re.compile(r"(~|\.\.?|file://)?/[^\n*]*|[\w.-]+(/[\w.@+-]+)+\.[a-z]\w{0,5}")
_PROGRAM = re.compile(r"\s*(?:[A-Z_]+=\S*\s+)*([a-z./~][\w./+-]*)(?:\s+(\S*)|$)")
_SHELL_SYNTAX = re.compile(r"\s--?[a-zA-Z]|\s(\||&&)\s|\s[\w.~-]*(/|\.[a-z]{1,4}\b)")
_OPTION = re.compile(r"[a-z]+([_ -][a-z]+){0,2}|[A-Z]+(_[A-Z]+){0,2}")


class Shape(enum.Enum):
    """A property that a value may have."""

    NUMBER = enum.auto()
    URL = enum.auto()
    HOST = enum.auto()
    PATH = enum.auto()
    ONE_LINE = enum.auto()
    #: It starts with what could be a program's name.
    COULD_RUN = enum.auto()
    #: It could run, and either has arguments or names a known program.
    LIKELY_RUNS = enum.auto()
    #: A known program with a subcommand, a flag, a file or a pipe.
    COMMAND = enum.auto()
    #: A short word or phrase, as one of a few options would be.
    OPTION = enum.auto()


def number_in(value: object) -> Decimal | None:
    """The value as a quantity. Text such as "007" or "1e5" is more likely a code."""
    if isinstance(value, str) and not (len(value) < 32 and _NUMBER.fullmatch(value)):
        return None
    number = as_number(value)
    return number if number is not None and number.copy_abs() < _LARGEST else None


def shapes_of(value: object) -> list[Shape]:
    if number_in(value) is not None:
        return [Shape.NUMBER]
    if not isinstance(value, str):
        return []
    text = value[:_LONGEST]
    tests = (
        (Shape.URL, _URL.match(text)),
        (Shape.HOST, _HOST.fullmatch(text)),
        (Shape.PATH, _PATH.fullmatch(text)),
        (Shape.ONE_LINE, "\n" not in text and len(value) < _LONGEST),
        (Shape.OPTION, len(text) <= 24 and _OPTION.fullmatch(text)),
    )
    return [shape for shape, holds in tests if holds] + _command_shapes(text)


def _command_shapes(text: str) -> list[Shape]:
    start = _PROGRAM.match(text)
    if start is None:
        return []
    facts = find_program(start[1].rpartition("/")[2])[1]
    if facts is UNKNOWN_PROGRAM:
        return [Shape.COULD_RUN, Shape.LIKELY_RUNS] if start[2] else [Shape.COULD_RUN]
    is_command = start[2] in facts.subcommand_names or _SHELL_SYNTAX.search(text)
    return [Shape.COULD_RUN, Shape.LIKELY_RUNS] + ([Shape.COMMAND] if is_command else [])
