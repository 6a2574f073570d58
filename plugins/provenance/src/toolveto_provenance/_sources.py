"""The entries of `trusted`: fields of a tool's results that no outsider can write."""

import contextlib
import hashlib
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import attrs

import toolveto
from toolveto import Call, Result, Scope, Selector, ValuePath
from toolveto_provenance._links import links
from toolveto_provenance._values import Value, read, read_link, texts_in, words

_MOST_VALUES = 5000
_LONGEST_TEXT = 65_536
# A shorter value turns up inside other words by chance.
_DISTINCTIVE = 6
_RUN = re.compile(r"[^\W_]+")
_EACH = ValuePath("*")

Tests = tuple[dict[str, Any], ...]


@attrs.frozen
class Source:
    """Some calls, and the place in their results whose values are trusted."""

    scope: Scope
    result_path: ValuePath | None = None
    keys: bool = False
    links: bool = False
    where: Tests = ()
    matcher: Tests = ()
    unless: Tests = ()
    selector: Selector = attrs.field(init=False, repr=False, eq=False)
    _filter: Selector = attrs.field(init=False, repr=False, eq=False)
    #: Its values are stored under this, so an edit to the source takes their trust away.
    fingerprint: str = attrs.field(init=False, repr=False)

    @selector.default
    def _select_calls(self) -> Selector:
        tests = {"matcher": list(self.matcher), "unless": list(self.unless)}
        given = {key: value for key, value in tests.items() if value}
        return toolveto.selector({"scope": list(self.scope.patterns), **given})

    @_filter.default
    def _select_rows(self) -> Selector:
        if not self.where:
            return Selector()
        try:
            return toolveto.selector({"scope": "*", "matcher": list(self.where)})
        except ValueError as error:
            raise ValueError(str(error).replace("matcher", "where", 1)) from error

    @fingerprint.default
    def _digest_settings(self) -> str:
        settings = [self.scope.patterns, str(self.result_path or ""), self.keys, self.links]
        text = json.dumps([*settings, self.where, self.matcher, self.unless], default=str)
        return hashlib.sha256(text.encode()).hexdigest()

    def finds(self, call: Call, result: Result) -> bool:
        """Whether a result has any value at this place."""
        return any(map(read, self._pieces(call, result)))

    def values(self, call: Call, result: Result, with_words: bool) -> Iterator[Value]:
        """The values that a result vouches for. One that the call itself held proves nothing."""
        pieces = list(itertools.islice(self._pieces(call, result), _MOST_VALUES))
        if not pieces:
            return
        arguments = " ".join(filter(None, texts_in(list(call.args.values()))))
        if len(arguments) > _LONGEST_TEXT:
            return
        given = _runs(arguments)
        joined, spaced = "".join(given), _spaced(given)

        def is_new(value: Value) -> bool:
            runs = _runs(value.text)
            # A tool may put a country's code before a phone number, or zeros before an id.
            whole = "".join(runs)[-8 if value.text.startswith("+") else 0 :].lstrip("0")
            if len(whole) >= _DISTINCTIVE:
                return whole not in joined
            return bool(runs) and _spaced(runs) not in spaced

        for piece in pieces:
            values = read_link(piece) if self.links else read(piece)
            yield from (fresh := list(filter(is_new, values)))
            if values and fresh == values and isinstance(piece, str):
                yield Value("value", piece)
        if with_words:
            texts = filter(None, map(toolveto.as_text, pieces))
            found = (word for text in texts if len(text) <= _LONGEST_TEXT for word in words(text))
            yield from filter(is_new, set(itertools.islice(found, _MOST_VALUES)))

    def _pieces(self, call: Call, result: Result) -> Iterator[Any]:
        """What it finds in a result, echoes of the call included."""
        if result.error or result.unconfirmed or not self.selector.covers(call, result):
            return
        for piece in self._at_path(call, result.data):
            if not self.links:
                yield piece
            elif isinstance(piece, str) and len(piece) <= _LONGEST_TEXT:
                yield from links(piece)

    def _at_path(self, call: Call, data: Any) -> Iterator[Any]:
        def keeps(row: Any) -> bool:
            return not self.where or self._filter.covers(call, Result(row))

        steps = [step.replace(".", "\\.") for step in getattr(self.result_path, "steps", ())]
        # A row is what the path's last `*` stands for.
        cut = max((at for at, step in enumerate(steps, 1) if step == "*"), default=0)
        if self.keys and not cut:
            found = _find(steps, data)
            for table in map(
                _as_table, filter(_can_open, found) if steps[-1:] == ["**"] else found
            ):
                yield from (key for key, row in table.items() if keeps(row))
            return
        for row in filter(keeps, _find(steps[:cut], data)):
            if cut and (self.keys or steps[cut:]) and not _can_open(row):
                continue
            found = _find(steps[cut:], row)
            yield from _EACH.pieces([list(_as_table(e)) for e in found] if self.keys else found)


def _find(steps: list[str], data: Any) -> list[Any]:
    """The values at a path. Text under a wildcard may be anyone's, so is not read as JSON."""
    found = [data]
    for at, step in enumerate(steps, 1):
        if step == "**":
            level, found = found, list(found)
            while level := [
                inner for each in level for inner in _EACH.find(each) if _can_open(inner)
            ]:
                found += level
            if at == len(steps):
                found = [inner for each in found for inner in _EACH.find(each)]
        else:
            found = [inner for each in found for inner in ValuePath(step).find(each)]
            if step == "*" and at < len(steps):
                found = list(filter(_can_open, found))
    return found


def _can_open(value: Any) -> bool:
    """Whether a value has fields or items of its own, as text that holds JSON does not."""
    is_collection = isinstance(value, (Mapping, list, tuple, set, frozenset))
    return is_collection or toolveto.record_fields(value) is not None


def _as_table(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, Mapping) else {}


def _runs(text: str) -> list[str]:
    """A text's letters and digits, which a tool that tidies its argument leaves as they are."""
    return _RUN.findall(unicodedata.normalize("NFKC", unquote(text)).casefold())


def _spaced(runs: list[str]) -> str:
    return f" {' '.join(run.lstrip('0') or '0' for run in runs)} "
