"""The entries of `trusted`: fields of a tool's results that no outsider can write."""

import contextlib
import hashlib
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar
from urllib.parse import unquote

import attrs

import toolveto
from toolveto import Call, Result, Scope, Selector, ValuePath
from toolveto_provenance._values import Value, read, texts_in

_MOST_VALUES = 5000
# A shorter value turns up inside other words by chance.
_DISTINCTIVE = 6
_WORD = re.compile(r"[^\W_]+")
_EACH = ValuePath("*")

Tests = tuple[dict[str, Any], ...]


@attrs.frozen
class Source:
    """Some calls, and the place in their results whose values are trusted."""

    scope: Scope
    result_path: ValuePath | None = None
    keys: bool = False
    where: Tests = ()
    matcher: Tests = ()
    unless: Tests = ()
    selector: Selector = attrs.field(init=False, repr=False, eq=False)
    _filter: Selector = attrs.field(init=False, repr=False, eq=False)
    #: Its values are stored under this, so an edit to the source takes their trust away.
    fingerprint: str = attrs.field(init=False, repr=False)

    key_hints: ClassVar = {"tool": "Name the tool in scope."}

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
        settings = [self.scope.patterns, str(self.result_path or ""), self.keys]
        text = json.dumps([*settings, self.where, self.matcher, self.unless], default=str)
        return hashlib.sha256(text.encode()).hexdigest()

    def finds(self, call: Call, result: Result) -> bool:
        """Whether a result has any value at this place."""
        return any(map(read, self.pieces(call, result)))

    def pieces(self, call: Call, result: Result) -> Iterator[Any]:
        """What it finds in a result, echoes of the call included."""
        if result.error or result.unconfirmed or not self.selector.covers(call, result):
            return
        steps = [step.replace(".", "\\.") for step in getattr(self.result_path, "steps", ())]
        if self.keys:
            tables = map(_as_table, _find(steps, result.data))
            rows = (pair for table in tables for pair in table.items())
            yield from (key for key, row in rows if self._filter.covers(call, Result(row)))
            return
        # A row is what the path's last `*` stands for.
        cut = max((at for at, step in enumerate(steps, 1) if step == "*"), default=0)
        for row in _find(steps[:cut], result.data):
            if not self.where or self._filter.covers(call, Result(row)):
                yield from _EACH.pieces(_find(steps[cut:], row))

    def values(self, call: Call, result: Result) -> Iterator[Value]:
        """The values that a result vouches for. One that the call itself held proves nothing."""
        pieces = list(itertools.islice(self.pieces(call, result), _MOST_VALUES))
        if not pieces:
            return
        given = _words(" ".join(filter(None, texts_in(list(call.args.values())))))
        joined, spaced = "".join(given), f" {' '.join(given)} "

        def is_echo(value: Value) -> bool:
            words = _words(value.text)
            if len(whole := "".join(words)) >= _DISTINCTIVE:
                return whole in joined
            return f" {' '.join(words)} " in spaced

        for piece in pieces:
            values = read(piece)
            fresh = [each for each in values if not is_echo(each)]
            yield from fresh
            if values and fresh == values and isinstance(piece, str):
                yield Value("value", piece)


def _find(steps: list[str], data: Any) -> list[Any]:
    return ValuePath(".".join(steps)).find(data) if steps else [data]


def _as_table(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, Mapping) else {}


def _words(text: str) -> list[str]:
    """A text's letters and digits, which a tool that tidies its argument leaves as they are."""
    plain = unicodedata.normalize("NFKC", unquote(text)).casefold()
    return _WORD.findall(plain.replace("0", ""))  # Zeros come and go, in ids and phone numbers.
