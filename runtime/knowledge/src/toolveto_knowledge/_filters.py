"""Filters on objects, as SQL."""

import hashlib
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, TypedDict

from sqlalchemy import BindParameter, ColumnElement, and_, false, or_, select

from toolveto_knowledge._declarations import named
from toolveto_knowledge._fields import checked_value
from toolveto_knowledge._stores.index import Space
from toolveto_knowledge._stores.tables import field_values, objects
from toolveto_knowledge._text import storable
from toolveto_knowledge._values import FieldType, Kind, KnowledgeError, Time

MOST_VALUES = 10_000
_MOST_TIMES = 100

_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class Filters(TypedDict, total=False):
    """What an object must be like. A filter that is None is left out."""

    kind: str | Sequence[str] | None
    where: Mapping[str, Any] | None
    since: Time | None
    until: Time | None
    within: str | Sequence[str] | None
    parent: str | None
    session: str | None
    untrusted: bool | None


def given(filters: Mapping[str, Any]) -> dict[str, Any]:
    """The filters that are set, in a form that a cursor can hold."""
    if unknown := filters.keys() - Filters.__annotations__.keys():
        known = ", ".join(Filters.__annotations__)
        raise KnowledgeError(f"There is no filter named {min(unknown)[:60]!r}. Use: {known}.")
    found = {name: value for name, value in filters.items() if value is not None}
    for name in found.keys() & {"kind", "within"}:
        found[name] = _texts(found[name], name)
    return found


def _texts(some: Any, what: str) -> list[str]:
    """One name or several, as a list."""
    listed = list(some) if isinstance(some, Iterable) and not isinstance(some, str) else [some]
    if len(listed) > MOST_VALUES:
        raise KnowledgeError(f"{what} has {len(listed):,} values. Give at most {MOST_VALUES:,}.")
    return [storable(each, what) for each in listed]


def live(number: int | BindParameter[int], table: Any = objects) -> ColumnElement[bool]:
    """The test that every read puts to an object, given its namespace's number."""
    test: ColumnElement[bool] = (table.c.namespace == number) & table.c.deleted_at.is_(None)
    return test


def conditions(
    space: Space, kinds: Mapping[str, Kind], filters: Mapping[str, Any]
) -> Iterator[ColumnElement[bool]]:
    """The tests that the filters put to a row of `objects`."""
    if "kind" in filters:
        kinds = {name: named(name, kinds, "kind") for name in filters["kind"]}
        yield objects.c.kind.in_(kinds)
    if "within" in filters:
        yield objects.c.id.in_(filters["within"])
    for column in (objects.c.parent, objects.c.session):
        if column.name in filters:
            yield column == storable(filters[column.name], column.name)
    if "untrusted" in filters:
        yield objects.c.untrusted == checked_value("untrusted", "boolean", filters["untrusted"])
    if "since" in filters:
        yield objects.c.at >= checked_value("since", "time", filters["since"])
    if "until" in filters:
        yield objects.c.at < checked_value("until", "time", filters["until"])
    where = filters.get("where", {})
    if not isinstance(where, Mapping):
        raise KnowledgeError('where must be a table of fields, as in {"status": "open"}.')
    for name, wanted in where.items():
        yield _field_test(space, kinds.values(), name, wanted)


def _field_test(space: Space, kinds: Iterable[Kind], name: str, wanted: Any) -> ColumnElement[bool]:
    """The test of one field. Kinds may give it different types, and the value must suit one."""
    kinds_by_type: dict[FieldType, list[str]] = {}
    known: set[str] = set()
    for kind in kinds:
        known.update(kind.fields)
        if name in kind.fields:
            kinds_by_type.setdefault(kind.fields[name], []).append(kind.name)
    fix = f"Use one of: {', '.join(sorted(known))}." if known else "Leave `where` out."
    fault = KnowledgeError(f"No kind that is searched has the field {str(name)[:60]!r}. {fix}")
    tests = []
    rows = select(field_values.c.object).filter_by(namespace=space.number, name=name)
    for field_type, owners in kinds_by_type.items():
        try:
            passing = rows.where(*_value_tests(name, field_type, wanted))
        except KnowledgeError as error:
            fault = error
        else:
            tests.append(objects.c.kind.in_(owners) & objects.c.number.in_(passing))
    if not tests:
        raise fault
    return or_(false(), *tests)


def _value_tests(name: str, field_type: FieldType, wanted: Any) -> list[ColumnElement[bool]]:
    is_text = field_type in ("text", "tags")
    if isinstance(wanted, Mapping):
        if is_text or field_type == "boolean":
            raise KnowledgeError(f"{name} has no order. Give a value, or a list of them.")
        if not wanted or wanted.keys() - _COMPARISONS.keys():
            raise KnowledgeError(f"A range for {name} takes some of: {', '.join(_COMPARISONS)}.")
        return [_bound(name, field_type, how, value) for how, value in wanted.items()]
    choices = wanted if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
    if len(choices) > (most := _MOST_TIMES if field_type == "time" else MOST_VALUES):
        raise KnowledgeError(f"{name} has too many values. Give at most {most:,}.")
    if field_type == "time":
        spans = (and_(*_value_tests(name, "time", {"gte": each, "lte": each})) for each in choices)
        return [or_(false(), *spans)]
    values = [checked_value(name, "text" if is_text else field_type, each) for each in choices]
    if is_text:
        return [field_values.c.digest.in_(map(_digest, values))]
    return [field_values.c.amount.in_(map(float, values))]


def _bound(name: str, field_type: FieldType, how: str, value: Any) -> ColumnElement[bool]:
    """One end of a range. A date with no time stands for its whole day."""
    amount = float(checked_value(name, "time" if field_type == "time" else "number", value))
    is_day = type(value) is date or (isinstance(value, str) and len(value) <= len("2026-05-31"))
    if is_day and how in ("gt", "lte"):
        how, amount = "gte" if how == "gt" else "lt", amount + timedelta(days=1).total_seconds()
    test: ColumnElement[bool] = _COMPARISONS[how](field_values.c.amount, amount)
    return test


def indexed_values(fields: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The rows of `field_values` by which filters find these stored fields."""
    for name, value in fields.items():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str):
                yield {"name": name, "digest": _digest(each), "amount": None}
            else:
                yield {"name": name, "digest": None, "amount": float(each)}


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
