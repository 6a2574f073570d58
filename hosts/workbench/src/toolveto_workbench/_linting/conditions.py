"""What can be proved about tests. Every function says False when it cannot tell."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import attrs

from toolveto import Call, as_number
from toolveto_common.json_text import dump

TEXT_OPS = frozenset({"contains", "regex", "glob"})
_ABOVE, _BELOW = frozenset({"gt", "ge"}), frozenset({"lt", "le"})
_COMPARISONS = _ABOVE | _BELOW
#: Ops that answer alike whether they are asked to permit or to restrict.
PLAIN_OPS = TEXT_OPS | _COMPARISONS | {"equals"}
#: Ops for which more values match more, and what is permitted is also found.
_ANY_OF = PLAIN_OPS | {"shell", "sql"}
_FIRST_PARTY = ("toolveto.", "toolveto_shell.", "toolveto_sql.")
_PLAIN_WORDS = re.compile(r"[a-z]\w*( [a-z]\w*)*")
_ANY_CALL = Call("tool")


@attrs.frozen(eq=False)
class Condition:
    """One test of a matcher or an `unless`."""

    #: Conditions with the same key are judged on the same piece.
    key: Hashable
    path: str
    #: The op's name. Empty for an `any`, an unknown op, or a value that comes from the call.
    op: str
    values: tuple[Any, ...]
    #: The test as written, without its value and with it.
    options: str
    written: str
    instance: Any

    @classmethod
    def all_of(cls, tests: Sequence[Any], written: Any) -> tuple[Condition, ...]:
        """The conditions for a selector's tests, given the tables that they were loaded from."""
        tables = [written] if isinstance(written, Mapping) else written or ()
        if len(tests) < len(tables):  # The tests of a result are left to the rule's kind.
            tables = [table for table in tables if tests and not _reads_result(table)]
        return tuple(cls._of(test, table) for test, table in zip(tests, tables, strict=True))

    @classmethod
    def _of(cls, test: Any, table: Mapping[str, Any]) -> Condition:
        if test.branches:  # It is about no one piece, so it is compared with nothing.
            return cls(test, "", "", (), "", f"any {id(test)}", None)
        is_fixed = "value_from" not in table and "op" in table
        is_known = is_fixed and type(test.op).__module__.startswith(_FIRST_PARTY)
        value = table.get("value", ())
        values = tuple(value) if isinstance(value, (list, tuple)) else (value,)
        options = dump(sorted(item for item in table.items() if item[0] != "value"))
        op = table["op"] if is_known else ""
        path = test.reading.path.text
        return cls(test.reading.key, path, op, values, options, options + dump(values), test.op)

    def answer(self, piece: object) -> object:
        """What a plain op says of a piece: True, False or an Opaque."""
        return self.instance.matches(piece, _ANY_CALL, False)


def _reads_result(written: Any) -> bool:
    if isinstance(written, Mapping):
        return "result_path" in written or _reads_result(written.get("any", ()))
    return any(map(_reads_result, written))


def implies(narrow: Condition, wide: Condition, *, permits: tuple[bool, bool]) -> bool:
    """Whether `wide` is true of a piece when `narrow` is, and not false when that is opaque.

    `permits` says which way each of the two is asked.
    """
    if narrow.key != wide.key:
        return False
    if narrow.written == wide.written and permits != (False, True):
        return permits[0] == permits[1] or narrow.op in _ANY_OF or narrow.op == "exists"
    usable = PLAIN_OPS if permits == (False, True) else _ANY_OF
    if narrow.op not in usable or wide.op not in usable:
        return False
    if narrow.op == "equals":
        return all(_answer_for(value, wide) is True for value in narrow.values)
    if {narrow.op, wide.op} <= _ABOVE or {narrow.op, wide.op} <= _BELOW:
        return _limit(narrow) >= _limit(wide)
    if narrow.op == wide.op == "contains":
        return all(wide.answer(value) is True for value in narrow.values)
    if narrow.op == wide.op == "shell" and not permits[1]:
        return all(any(_starts(a, b) for b in wide.values) for a in narrow.values)
    return narrow.options == wide.options and set(narrow.values) <= set(wide.values)


def all_implied(
    narrow: Sequence[Condition], wide: Iterable[Condition], *, permits: tuple[bool, bool]
) -> bool:
    return all(any(implies(a, b, permits=permits) for a in narrow) for b in wide)


def excludes(true: Condition, other: Condition) -> bool:
    """Whether `other` is false of every piece of which `true` is true."""
    if true.key != other.key or true.op not in PLAIN_OPS or other.op not in PLAIN_OPS:
        return False
    if true.op == "equals":
        return all(_answer_for(value, other) is False for value in true.values)
    if other.op == "equals":
        return all(_answer_for(value, true) not in (True, None) for value in other.values)
    if {true.op, other.op} <= _COMPARISONS and (true.op in _ABOVE) != (other.op in _ABOVE):
        (one, is_strict), (another, is_also_strict) = _limit(true), _limit(other)
        opposite = another.copy_negate()
        return one > opposite or (one == opposite and (is_strict or is_also_strict))
    return False


def _answer_for(value: Any, condition: Condition) -> object:
    """The answer for every piece that equals a value. None if its spellings might differ."""
    if condition.op not in PLAIN_OPS:
        return None
    if isinstance(value, str) and as_number(value) is None and value not in ("true", "false"):
        return condition.answer(value)
    if condition.op in _COMPARISONS:
        return condition.answer(value)
    if condition.op != "equals":
        return None
    if any(type(each) is type(value) and each == value for each in condition.values):
        return True
    return None if _loosely(value) in map(_loosely, condition.values) else False


def _loosely(value: Any) -> Hashable:
    number = as_number(value)
    return str(value).lower() if number is None else number


def _limit(comparison: Condition) -> tuple[Decimal, bool]:
    """Its loosest bound, as a pair that grows as the comparison narrows."""
    bounds: tuple[Decimal, ...] = comparison.instance.value
    bound = min(bounds) if comparison.op in _ABOVE else max(bounds).copy_negate()
    return bound, comparison.op in ("gt", "lt")


def _starts(command: str, start: str) -> bool:
    """Whether one value finds all that a longer one does, as `git push` does `git push -f`."""
    is_longer = command.startswith(f"{start} ") and " | " not in command
    is_longer &= not start.endswith(" run")  # `npm run test` also finds `npm test`.
    return command == start or (is_longer and _PLAIN_WORDS.fullmatch(start) is not None)
