"""The calls in a `.rules` file. The file is parsed, and nothing in it is run."""

import ast
import warnings
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from toolveto_common.errors import InputError
from toolveto_common.files import read_text

_MOST_STEPS = 1_000_000


class RuleCall(NamedTuple):
    """One call, with the values of its arguments."""

    function: str
    line: int
    positional: list[Any]
    named: dict[str, Any]


def calls_in(file: Path) -> list[RuleCall]:
    """The calls that a file makes. Raises InputError at whatever could hide one."""
    reader = _Reader(file)
    try:
        with warnings.catch_warnings(action="ignore"):  # Starlark keeps an unknown escape quietly.
            reader.follow(ast.parse(read_text(file)).body)
    except SyntaxError as error:
        raise InputError(
            f"{file}:{error.lineno or 1}: is not valid Starlark ({error.msg}). Correct it."
        ) from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError(f"{file}: is not text, or is nested too deeply. Correct it.") from None
    return reader.calls


class _Reader:
    """A follower of assignments, `for` loops and calls, over texts and lists."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._names: dict[str, Any] = {}
        self._steps = 0
        self.calls: list[RuleCall] = []

    def follow(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._spend(1, statement)
            match statement:
                case ast.Expr(ast.Constant()) | ast.Pass():
                    pass
                case ast.Assign([ast.Name(name)], value):
                    self._names[name] = self._value(value)
                case ast.For(ast.Name(name), items, body, []):
                    values = self._value(items)
                    for item in values if isinstance(values, list) else self._refuse(items):
                        self._names[name] = item
                        self.follow(body)
                case ast.Expr(ast.Call(ast.Name(name), args, keywords)):
                    named = {k.arg or self._refuse(k): self._value(k.value) for k in keywords}
                    positional = list(map(self._value, args))
                    self.calls.append(RuleCall(name, statement.lineno, positional, named))
                case _:
                    self._refuse(statement)

    def _value(self, node: ast.expr) -> Any:
        self._spend(1, node)
        match node:
            case ast.Constant(str() | None as constant):
                return constant
            case ast.List(items) | ast.Tuple(items):
                return list(map(self._value, items))
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.JoinedStr(parts):
                return self._joined("", parts, node)
            case ast.FormattedValue(value, -1, None):
                return self._value(value)
            case ast.BinOp(left, ast.Add(), right):
                return self._joined(self._value(left), [right], node)
        return self._refuse(node)

    def _joined(self, start: Any, parts: list[ast.expr], node: ast.expr) -> Any:
        for value in map(self._value, parts):
            if value is None or type(value) is not type(start):
                self._refuse(node)
            start = start + value
            self._spend(len(start), node)
        return start

    def _spend(self, steps: int, node: ast.stmt | ast.expr) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise InputError(
                f"{self._file}:{node.lineno}: takes more than {_MOST_STEPS:,} steps to read. "
                "Shorten its loops."
            )

    def _refuse(self, node: ast.stmt | ast.expr | ast.keyword) -> NoReturn:
        raise InputError(
            f"{self._file}:{node.lineno}: would have to be run to know its rules. Write them with "
            "only texts, lists, variables, + and for loops."
        )
