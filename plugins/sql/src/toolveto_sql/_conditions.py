"""Telling a real WHERE from one that holds for every row."""

import enum
import operator
from collections.abc import Callable, Hashable
from decimal import Decimal, InvalidOperation
from typing import Any

from sqlglot import exp

from toolveto_sql._parsing import original


class _Rows(enum.Enum):
    """The rows for which a condition holds."""

    NONE = enum.auto()
    SOME = enum.auto()
    ALL = enum.auto()
    #: The condition does not depend on the row.
    ALL_OR_NONE = enum.auto()


_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    exp.EQ: operator.eq,
    exp.NullSafeEQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.NullSafeNEQ: operator.ne,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
}
_OPPOSITES: dict[type, type] = {exp.NEQ: exp.EQ, exp.LTE: exp.GT, exp.GTE: exp.LT}


def is_unbounded(change: exp.Update | exp.Delete) -> bool:
    where = change.args.get("where")
    return where is None or _rows(where.this, False) in (_Rows.ALL, _Rows.ALL_OR_NONE)


def _rows(condition: exp.Expr, negated: bool) -> _Rows:
    condition, negated = _without_negation(condition, negated)
    if isinstance(condition, (exp.And, exp.Or)):
        parts = list(condition.flatten())
        found = {_rows(part, negated) for part in parts}
        if isinstance(condition, exp.And) != negated:
            precedence = (_Rows.NONE, _Rows.SOME, _Rows.ALL_OR_NONE, _Rows.ALL)
        else:
            precedence = (_Rows.ALL, _Rows.ALL_OR_NONE, _Rows.SOME, _Rows.NONE)
            claims = {_claim(part) for part in parts}
            if any((claim, not denied) in claims for claim, denied in claims):
                return _Rows.ALL
        return next(rows for rows in precedence if rows in found)
    truth = _truth(condition)
    if truth is not None:
        return _Rows.ALL if truth != negated else _Rows.NONE
    return _Rows.SOME if condition.find(exp.Column) else _Rows.ALL_OR_NONE


def _without_negation(condition: exp.Expr, negated: bool) -> tuple[exp.Expr, bool]:
    while True:
        if isinstance(condition, exp.Is) and isinstance(condition.expression, exp.Boolean):
            negated ^= condition.expression.this == bool(condition.args.get("negate"))
        elif isinstance(condition, exp.Not):
            negated = not negated
        elif not isinstance(condition, exp.Paren):
            return condition, negated ^ bool(condition.args.get("negate"))
        condition = condition.this


def _claim(condition: exp.Expr) -> tuple[Hashable, bool]:
    """What a comparison claims, and whether it is negated: `a <> 1` negates `a = 1`."""
    condition, denied = _without_negation(condition, False)
    if not isinstance(condition, exp.Binary):
        return condition, denied
    kind = type(condition)
    claim = (_OPPOSITES.get(kind, kind), condition.left, condition.right)
    return claim, denied ^ (kind in _OPPOSITES)


def _truth(condition: exp.Expr) -> bool | None:
    """A condition's value for every row, nulls aside. None if that is not plain."""
    if isinstance(condition, exp.Boolean):
        return bool(condition.this)
    if isinstance(condition, exp.In):
        return any(_same(condition.this, item) for item in condition.expressions) or None
    if isinstance(condition, exp.Between):
        return all(_same(condition.this, condition.args[end]) for end in ("low", "high")) or None
    if isinstance(condition, (exp.Like, exp.ILike, exp.Is)):
        pattern = condition.expression
        matches_all = pattern.is_string and set(original(pattern.name)) == {"%"}
        return matches_all or _same(condition.this, pattern) or None
    if compare := _COMPARISONS.get(type(condition)):
        left, right = condition.this.unnest(), condition.expression.unnest()
        if _same(left, right):
            return compare(0, 0)
        if isinstance(left, exp.Literal) and left.is_number and right.is_number:
            try:
                return compare(Decimal(left.name), Decimal(right.sql()))
            except InvalidOperation:
                return None
    return None


def _same(left: exp.Expr, right: exp.Expr) -> bool:
    left, right = left.unnest(), right.unnest()
    if isinstance(left, exp.Column) and isinstance(right, exp.Column):
        tables = {left.table.lower(), right.table.lower()} - {""}
        return left.name.lower() == right.name.lower() and len(tables) < 2
    return left == right and not left.find(exp.Placeholder, exp.Rand)
