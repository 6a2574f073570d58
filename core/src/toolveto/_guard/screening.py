"""One rule's turn at a result: it sees the whole, and then each further piece of text as data.

So a redactor that reads only `result.data` misses nothing in an error, a link or an artifact.
"""

from __future__ import annotations

import functools
import json
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from toolveto._guard.bound import BoundRule
from toolveto._guard.call_state import CallState
from toolveto._guard.mapping import map_items
from toolveto._kernel.calls import ARTIFACT, ENVELOPE, PROSE, REDACTIONS, Result, ToolError
from toolveto._kernel.frozen import COLLECTIONS, EMPTY, SCALARS, record_fields
from toolveto._kernel.registry import HookFailed, Stopped
from toolveto._state.store import is_same_value

# Under these keys, a word or a media type tells a client how to read a block, and is no content.
_LABEL_KEYS = frozenset(
    ("type", "role", "detail", "resultType", "cacheScope", "mimeType", "mime_type", "media_type")
)
_LABEL = re.compile(r"[a-z_-]{1,32}|[a-z]{1,16}/[a-z0-9.+-]{1,80}")
_MEDIA = re.compile(r"(input_)?(image|audio|video)\b")
_MEDIA_URL = re.compile(r"data:(image|audio|video)/[\w.+-]+;base64,[\w+/=-]*+", re.ASCII)
_PLAIN_TEXT = "Plain text"
_PIECE_HINT = "It was given a further piece of the result's text as `result.data`."

Change = Callable[[Any], Any]


def screen(rules: Sequence[BoundRule], state: CallState, raw: Result) -> Result:
    """A result after each rule's turn at it. Raises Stopped if one withholds it."""
    result, original, state.redactions, state.unfiltered = raw, raw, EMPTY, None
    for rule in rules:
        turn = _Turn(rule, state)
        stage, given = rule.rule.traits.stage, result
        result = turn.whole(given) if stage in ("redact", "truncate") else turn.record(raw, given)
        if stage == "filter" and result is not given:
            # Rules that trust a result must see what is left of it, and no other rule's changes.
            if result.stands_for != original.stands_for:
                result = attrs.evolve(result, stands_for=original.stands_for)
            raw = result if given is raw else turn.probe(raw)
            if raw.stands_for != original.stands_for:
                raw = attrs.evolve(raw, stands_for=original.stands_for)
    if raw is not original:
        state.unfiltered = original
        for rule in rules:
            if rule.rule.traits.rereads:
                rule.fire("post_tool", state, state.call, result=raw)
        state.unfiltered = None
    return result


def redact(rules: Iterable[BoundRule], state: CallState, result: Result) -> Result:
    """As `screen`, by the redacting rules alone, for something that is not the call's result."""
    assert state.transaction is not None
    for rule in rules:
        if rule.rule.traits.stage == "redact" and not rule.rule.shadow:
            # A rule that leaves the value alone must not record it as a result.
            with state.transaction.trial() as trial:
                given, result = result, _Turn(rule, state).whole(result)
                trial.keeps = "none" if result is given else "all"
    return result


class _Turn:
    """One rule's turn at one result, within the step's transaction."""

    def __init__(self, rule: BoundRule, state: CallState) -> None:
        assert state.transaction is not None
        self._rule = rule
        self._state = state
        self._transaction = state.transaction

    def record(self, raw: Result, current: Result) -> Result:
        """The turn of a rule that sees the raw result. `current` has earlier rules' changes."""
        answer = self._fire(raw)
        if answer is raw:
            return current
        if current is not raw and not is_same_value(answer, current):
            # Both changes must apply, so the rule makes its own again, on top of the other.
            answer = self.probe(current)
        return self._without_counts(answer)

    def whole(self, given: Result) -> Result:
        """The turn of a rule that redacts or truncates."""
        rule, state = self._rule, self._state
        assert state.result is not None
        shows_data = state.result.shown_as_text and not isinstance(given.data, str)
        if not ((given.error or given.metadata or shows_data) and self._surely_applies()):
            return self._without_counts(self._fire(given))
        # These are read first, since a hook may change the result in place.
        values = _values_in(given.data) if _prose_of(given) else None
        pieces = _Pieces(shows_data, rule.rule.traits.stage == "truncate")
        unseen = {} if rule.rule.traits.whole_result else pieces.of(given)
        result = self._without_counts(self._fire(given))
        # A rule that takes a value out of the data, but would leave it in plain text, went by its
        # key or its row. The prose may repeat that value in any words, so it is dropped.
        if values and any(self._keeps(v) is not False for v in values - _values_in(result.data)):
            result = _without_prose(result)
        return self._further_pieces(result, pieces, unseen) if unseen else result

    def _further_pieces(self, result: Result, pieces: _Pieces, unseen: dict[Any, Any]) -> Result:
        """Offer each piece once, but none that the rule has itself changed or added."""
        answers: dict[Any, Any] = {}
        noted = len(self._state.shadow)

        def offer(piece: Any) -> Any:
            key = _identity(piece)
            if key in unseen and key not in answers:
                answers[key] = self._piece(piece, result.error)
            answer = answers.get(key, piece)
            return piece if answer is unseen.get(key) else answer

        def offer_structure(text: str) -> Any:
            """Offer a key or a number. A rule that tags or refuses any text cannot touch those."""
            try:
                answer = offer(text)
            except Stopped as stopped:
                if _is_outage(stopped) or is_selective():
                    raise
                return text
            return answer if answer != text and is_selective() else text

        is_selective = functools.cache(lambda: self._keeps(_PLAIN_TEXT) is True)
        changed = pieces.changed(result, offer, offer_structure)
        self._state.shadow = self._state.shadow[: noted + 1]
        return changed

    def _piece(self, piece: Any, error: ToolError | None) -> Any:
        """What the rule makes of a piece. With the error beside it, it cannot pass for success."""
        given = Result(piece, error)
        # A rule that leaves the piece alone must not count the call twice.
        with self._transaction.trial() as trial:
            try:
                answer = self._without_counts(self._fire(given))
            except HookFailed as stopped:
                matched = f"{stopped.opinion.matched}. {_PIECE_HINT}"
                raise HookFailed(stopped.opinion._replace(matched=matched)) from None
            if answer.data is piece or (isinstance(piece, str) and _spell(answer) == piece):
                return piece
            trial.keeps = "all"
        return _spell(answer) if isinstance(piece, str) else answer.data

    def _keeps(self, text: str) -> bool | None:
        """Whether the rule leaves a text as it is. None if it refuses text, or cannot take it."""
        try:
            return bool(self.probe(Result(text)).data == text)
        except Stopped as stopped:
            if _is_outage(stopped):
                raise
            return None

    def probe(self, given: Result) -> Result:
        """The rule's answer, without what it writes to state."""
        with self._transaction.trial() as trial:
            trial.keeps = "none"
            return self._fire(given)

    def _surely_applies(self) -> bool:
        try:
            return self._rule.sees_result(self._state) is not None
        except Exception:  # The fire reports the failure.
            return False

    def _fire(self, given: Result) -> Result:
        answer = self._rule.fire("post_tool", self._state, self._state.call, result=given)
        return answer if isinstance(answer, Result) else given

    def _without_counts(self, answer: Result) -> Result:
        """Move a hook's counts of redactions from its answer to the call's state."""
        counts = answer.metadata.get(REDACTIONS) if answer.metadata else None
        if not isinstance(counts, Counter):
            return answer
        self._state.redactions = Counter(self._state.redactions) + counts
        metadata = {key: value for key, value in answer.metadata.items() if key != REDACTIONS}
        return attrs.evolve(answer, metadata=metadata)


@attrs.frozen
class _Pieces:
    """Where a result has further pieces: each string, and each object that is not data."""

    in_data: bool
    spares_artifact: bool

    def of(self, result: Result) -> dict[Any, Any]:
        found: dict[Any, Any] = {}

        def note(piece: Any) -> Any:
            found.setdefault(_identity(piece), piece)
            return piece

        self.changed(result, note, note)
        return found

    def changed(self, result: Result, change: Change, change_structure: Change) -> Result:
        """The result with each piece changed. The same object if no piece is."""
        data, error, metadata = result.data, result.error, result.metadata
        rest = {key: value for key, value in metadata.items() if key != ARTIFACT}
        artifact = None if self.spares_artifact else metadata.get(ARTIFACT)
        words, details = ([error.message, error.suggestion], error.details) if error else ([], {})
        old = data, words, details, artifact, rest
        data = _each_piece(data, change, change_structure) if self.in_data else data
        words, details = _each_piece(words, change), _each_piece(details, change, change_structure)
        artifact, rest = _each_piece(artifact, change), _each_piece(rest, change, in_blocks=True)
        if all(map(operator.is_, old, (data, words, details, artifact, rest))):
            return result
        if error:
            error = attrs.evolve(error, message=words[0], suggestion=words[1], details=details)
        beside = {} if artifact is None else {ARTIFACT: artifact}
        return Result(data, error, {**metadata, **rest, **beside})


def _each_piece(
    value: Any, change: Change, change_structure: Change | None = None, *, in_blocks: bool = False
) -> Any:
    """A value with its pieces changed, and with `change_structure` its keys and numbers too.

    `in_blocks` says that the value holds content blocks, whose labels and media are left out.
    """

    def key(item: Any) -> Any:
        return change_structure(item) if change_structure and isinstance(item, str) else visit(item)

    def visit(item: Any) -> Any:
        if isinstance(item, str):
            return change(item) if item and not _MEDIA_URL.fullmatch(item) else item
        if change_structure and isinstance(item, (int, float)) and not isinstance(item, bool):
            changed = change_structure(text := repr(item))
            return item if changed is text else changed
        if type(item) in SCALARS or isinstance(item, (int, float, bytes, bytearray)):
            return item
        if in_blocks and isinstance(item, dict):
            content = {name: each for name, each in item.items() if _is_content(item, name)}
            changed = map_items(content, visit)
            return item if changed is content else {**item, **changed}
        is_data = isinstance(item, (Mapping, *COLLECTIONS)) or record_fields(item) is not None
        return map_items(item, visit, change_structure and key) if is_data else change(item)

    return visit(value)


def _is_outage(stopped: Stopped) -> bool:
    """Whether a hook failed in another way than one does that expects a table and gets text."""
    shape_errors = ("TypeError", "AttributeError")
    return stopped.opinion.failed and not stopped.opinion.matched.startswith(shape_errors)


def _is_content(block: Mapping[Any, Any], key: Any) -> bool:
    """Whether a block's value is text for a reader, and not a label or encoded media."""
    value = block[key]
    if key in _LABEL_KEYS:
        return not (isinstance(value, str) and _LABEL.fullmatch(value))
    if key in ("data", "base64"):
        return not any(_MEDIA.match(str(block.get(label))) for label in _LABEL_KEYS)
    if key == "audience":
        return not (isinstance(value, list) and all(v in ("user", "assistant") for v in value))
    return not (key == "blob" and "uri" in block)


def _values_in(data: Any) -> set[str]:
    """The strings and numbers in structured data, as text."""
    if isinstance(data, (str, int, float)):
        return {str(data)}
    table = data if isinstance(data, Mapping) else record_fields(data) or {}
    return set().union(*map(_values_in, data if isinstance(data, COLLECTIONS) else table.values()))


def _prose_of(result: Result) -> Any:
    envelope = result.metadata.get(ENVELOPE)
    return envelope.get(PROSE) if isinstance(envelope, Mapping) else None


def _without_prose(result: Result) -> Result:
    if _prose_of(result) is None:
        return result
    envelope = {key: value for key, value in result.metadata[ENVELOPE].items() if key != PROSE}
    return attrs.evolve(result, metadata={**result.metadata, ENVELOPE: envelope})


def _identity(piece: Any) -> Any:
    return piece if isinstance(piece, str) else id(piece)


def _spell(answer: Result) -> str:
    """The text that takes a piece's place."""
    if answer.data is None:
        return answer.error.message if answer.error else ""
    if isinstance(answer.data, str):
        return answer.data
    return json.dumps(answer.data, ensure_ascii=False, default=str)
