"""Kind `withhold`: keep a result, or some of its rows, from the model."""

import json
import re
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

import attrs

import toolveto
from toolveto import (
    ARTIFACT,
    ENVELOPE,
    REDACTIONS,
    Call,
    CallPath,
    Context,
    Deny,
    Opaque,
    Profile,
    Result,
    Selector,
    ValuePath,
)

_Steps = tuple[str, ...]

_DROPPED = object()
_LISTS = (list, tuple, set, frozenset, deque)
# The one key under which an MCP server, or pydantic's RootModel, puts what is not a table.
_WRAPPERS = ("result", "root")
# What comes beside the data may repeat a dropped row in any words.
_BESIDE = (ENVELOPE, ARTIFACT)
_EVERYTHING = ValuePath("**.*")
_JSON_START = re.compile(r"[\s\ufeff]*+(?=[\[{])")
_BRACKET = re.compile(r"[\[{]")
_MOST_FALSE_STARTS = 100
_REASON = "It has data that this call may not see."


@toolveto.kind("withhold", stage="filter", reads_results=True)
@attrs.frozen
class Withhold:
    """A rule that withholds the results which its tests select or, with `rows`, drops such rows."""

    rows: ValuePath | None = attrs.field(default=None)

    profile = Profile(results="withholds", reads=("result",))

    @rows.validator
    def _leads_to_lists(self, _field: object, rows: ValuePath | None) -> None:
        if rows and any(step == "**" or step.isdecimal() for step in rows.steps):
            raise ValueError('rows is the path of a list, such as "orders", or "*" for the result.')

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> Result | Deny | None:
        assert ctx.on_result is not None
        steps = self.rows.steps if self.rows else ()
        steps += ("*",) if steps and steps[-1] != "*" else ()
        sieve = _Sieve(call, ctx.on_result, steps)
        data, error, envelope = result.data, result.error, result.metadata.get(ENVELOPE)
        if error:
            # "Not found" has none of the fields, and the model needs to read it.
            parts = [data, error.message, error.details, error.suggestion, envelope]
            is_unsafe = sieve.selects_within(parts) or sieve.has_unreadable_row(parts)
            return sieve.denial() if is_unsafe else None
        if data is None or (isinstance(data, str) and not data):
            is_unsafe = bool(envelope) and (sieve.selects(None) or sieve.selects_within(envelope))
            return sieve.denial() if is_unsafe else None
        kept = sieve.sift(data, steps)
        if kept is data and not sieve.selects_within(envelope):
            return None
        if kept is _DROPPED or not steps or sieve.lacking():
            return sieve.denial()
        metadata = {key: value for key, value in result.metadata.items() if key not in _BESIDE}
        counts = {REDACTIONS: Counter(withheld_row=sieve.dropped)}
        return attrs.evolve(result, data=kept, metadata=metadata | counts)


class _Sieve:
    """One rule's tests, as they apply to the rows of one result."""

    def __init__(self, call: Call, tests: Selector, steps: _Steps) -> None:
        self.dropped = 0
        self._call, self._tests, self._steps = call, tests, steps
        self._reason = _REASON
        self._paths = [t.reading.path for t in tests.leaves if t.reading.origin == "result"]
        #: For each path, the way to a row if it starts from the whole result, or else nothing.
        self._leads = {
            next((lead for lead in (steps, steps[:-1]) if path.steps[: len(lead)] == lead), ())
            for path in self._paths
        }

    def sift(self, value: Any, steps: _Steps) -> Any:
        """A value without its selected rows, or _DROPPED. The same object if it has none."""
        if isinstance(value, bytes):
            kept = self.sift(text := value.decode(errors="replace"), steps)
            return value if kept is text else kept if kept is _DROPPED else kept.encode()
        if isinstance(value, str) and (documents := _documents(value)):
            return self._sift_text(value, documents, steps)
        table, step = _fields(value), steps[0] if steps else None
        if table is None and isinstance(value, _LISTS) and (steps or not self._has_field(value)):
            sifted = [self.sift(item, steps[1:] if step == "*" else steps) for item in value]
            if all(new is old for new, old in zip(sifted, value, strict=True)):
                return value
            build = next(each for each in _LISTS if isinstance(value, each))
            return build(item for item in sifted if item is not _DROPPED)
        if table and step != "*" and step in table:
            if self.selects_within({key: item for key, item in table.items() if key != step}):
                return _DROPPED
            return _with(value, {step: self.sift(table[step], steps[1:])})
        if table and len(table) == 1 and (key := next(iter(table))) in _WRAPPERS:
            if not self._has_field(value):
                return _with(value, {key: self.sift(table[key], steps)})
        elif step == "*" and isinstance(value, Mapping) and self._is_keyed(value):
            by_key = {key: self.sift(item, steps[1:]) for key, item in value.items()}
            if all(by_key[key] is item for key, item in value.items()):
                return value
            return {key: item for key, item in by_key.items() if item is not _DROPPED}
        if value is None:
            return value
        if self.selects(value):
            self._reason = _REASON if self._has_field(value) else self._lacks_field(steps)
        elif not (self._may_hold_rows(value, steps) and self.selects_within(value)):
            return value
        self.dropped += 1
        return _DROPPED

    def selects(self, row: Any) -> bool:
        return self._tests.selects(self._call, Result(self._view(row)))

    def selects_within(self, value: Any) -> bool:
        """Whether it holds, at any depth, a record that has a tested field and is selected."""
        found = _EVERYTHING.find([value])
        texts = [each for each in found if isinstance(each, str)]
        found += _EVERYTHING.find([data for text in texts for data in _quoted(text)[0]])
        return any(self._has_field(each) and self.selects(each) for each in found)

    def has_unreadable_row(self, value: Any) -> bool:
        """Whether its text gives a tested field outside JSON, as Python's repr of a row does."""
        names = (step for path in self._paths for step in path.steps[-1:] if "*" not in step)
        if not (name := "|".join(map(re.escape, names))):
            return False
        field = re.compile(rf"""['"](?:{name})\\?['"]\s*:|(?:\w\(|, )(?:{name})=""")
        texts = (each for each in _EVERYTHING.find([value]) if isinstance(each, str))
        return any(field.search(_quoted(text)[1]) for text in texts)

    def lacking(self) -> str | None:
        """A `value_from` for which the call has no value."""
        sources = (test.value_from for test in self._tests.leaves)
        paths = (CallPath(source.path) for source in sources if source)
        return next((str(p) for p in paths if p.pieces(self._call) in ([], [None], [""])), None)

    def denial(self) -> Deny:
        lacking = self.lacking()
        return Deny(f"The call has no {lacking} to check it against." if lacking else self._reason)

    def _lacks_field(self, steps: _Steps) -> str:
        fields = " or ".join(dict.fromkeys(map(str, self._paths)))
        rows = ".".join(self._steps[:-1]) if steps[:-1] else ""
        nor = f", and no list at {rows}" if rows else ""
        return f"It has no field {fields} to check{nor}." if fields else _REASON

    def _may_hold_rows(self, value: Any, steps: _Steps) -> bool:
        """Whether a value may be something around the rows, in a result of an unexpected shape."""
        return bool(steps or (self._steps and not self._has_field(value)))

    def _sift_text(self, text: str, documents: list[tuple[str, Any]], steps: _Steps) -> Any:
        sifted = [(written, data, self.sift(data, steps)) for written, data in documents]
        if all(kept is data for _, data, kept in sifted):
            return text
        left = [
            written if kept is data else json.dumps(kept, ensure_ascii=False)
            for written, data, kept in sifted
            if kept is not _DROPPED
        ]
        return "\n".join(left) or _DROPPED

    def _is_keyed(self, table: Mapping[Any, Any]) -> bool:
        """Whether a table holds rows by their keys, and is not itself a row."""
        holds_rows = all(isinstance(v, _LISTS) or _fields(v) is not None for v in table.values())
        return holds_rows and not self._has_field(table)

    def _has_field(self, row: Any) -> bool:
        view = self._view(row)
        return any(type(each) is not Opaque for path in self._paths for each in path.find(view))

    def _view(self, row: Any) -> Any:
        """A row, put where each of the paths expects it."""
        if not any(self._leads):
            return row
        view = dict(_fields(row) or {}) if () in self._leads else {}
        for lead in filter(None, sorted(self._leads)):
            inner = row
            for step in reversed(lead):
                inner = {step: inner}
            view |= inner
        return view


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return value if isinstance(value, Mapping) else toolveto.record_fields(value)


def _with(record: Any, change: dict[Any, Any]) -> Any:
    """A table or a record with one field changed. It is dropped if that field is."""
    ((name, new),), table = change.items(), _fields(record) or {}
    if new is table[name] or new is _DROPPED:
        return new if new is _DROPPED else record
    if isinstance(record, tuple):
        return record._replace(**change)  # type: ignore[attr-defined]
    twin = record if isinstance(record, Mapping) else toolveto.record_like(record, change)
    return {**table, **change} if twin is record else twin


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return table


_decode = json.JSONDecoder(strict=False, object_pairs_hook=_unique).raw_decode


def _documents(text: str) -> list[tuple[str, Any]]:
    """The JSON lists and tables that make up a text, as written and as data.

    There may be several, since hosts join a result's blocks.
    """
    found, at = [], 0
    while start := _JSON_START.match(text, at):
        try:
            data, at = _decode(text, start.end())
        except (ValueError, RecursionError):
            break
        found.append((text[start.end() : at], data))
    return [] if text[at:].strip() else found


def _quoted(text: str) -> tuple[list[Any], str]:
    """The JSON lists and tables anywhere in a text, and the rest of it."""
    found, rest, at, end, false_starts = [], [], 0, 0, 0
    while false_starts < _MOST_FALSE_STARTS and (start := _BRACKET.search(text, at)):
        try:
            data, at = _decode(text, start.start())
        except (ValueError, RecursionError):
            at, false_starts = start.end(), false_starts + 1
        else:
            found.append(data)
            rest.append(text[end : start.start()])
            end = at
    return found, " ".join([*rest, text[end:]])
