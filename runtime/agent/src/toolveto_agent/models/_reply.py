"""The chunks of a Chat Completions stream, put together into a reply."""

import json
import secrets
from collections.abc import Iterator
from typing import Any

import attrs
import msgspec

from toolveto_agent.models.interface import Delta, ModelCall, ModelError, Reply, Usage

FILTERED = "The provider's content filter stopped the reply."
_FAILED_FINISHES = frozenset({"error", "abort", "insufficient_system_resource"})


def well_formed(text: str) -> str:
    """The text with surrogate pairs joined, and U+FFFD for each lone surrogate."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class StreamedText:
    """Text that comes in pieces, which may part the two halves of a surrogate pair."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._held = ""

    def add(self, piece: str) -> str:
        """Take a piece, and give what can be shown now."""
        self._pieces.append(piece)
        ready, self._held = self._held + piece, ""
        if "\ud800" <= ready[-1:] <= "\udbff":
            ready, self._held = ready[:-1], ready[-1]
        return well_formed(ready)

    def whole(self) -> str:
        return well_formed("".join(self._pieces))


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPiece(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    tool_calls: list[_CallPiece] | None = None


class _Choice(msgspec.Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


@attrs.define
class _OpenCall:
    """A tool call whose pieces are still coming."""

    index: int | None
    id: str | None
    name: str = ""
    arguments: str = ""
    #: Whether this may be only a server repeating the last call's id and name.
    is_echo: bool = False

    def is_continued_by(self, piece: _CallPiece, function: _Function) -> bool:
        """Whether a piece belongs to this call. Servers reuse and repeat indexes and ids."""
        if not function.name or not self.name:
            return True
        if function.name != self.name or (piece.id and self.id and piece.id != self.id):
            return False
        return not self._is_whole()

    def _is_whole(self) -> bool:
        try:
            msgspec.json.decode(well_formed(self.arguments))
        except (msgspec.DecodeError, RecursionError):
            return False
        return True


class ReplyReader:
    """The reply so far, from the chunks of one stream."""

    def __init__(self) -> None:
        self._text = StreamedText()
        self._reasoning = StreamedText()
        self._calls: list[_OpenCall] = []
        self._is_refusal = False
        self._finish: str | None = None
        self._usage = Usage(requests=1)

    @property
    def is_finished(self) -> bool:
        return self._finish is not None

    def read(self, data: object) -> Iterator[Delta]:
        """Take one chunk. Raises msgspec.ValidationError if it is not one."""
        chunk = msgspec.convert(data, _Chunk)
        if usage := chunk.usage:
            self._usage = Usage(usage.prompt_tokens or 0, usage.completion_tokens or 0, 1)
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        self._finish = self._finish or choice.finish_reason or None
        if (delta := choice.delta) is None:
            return
        thought = delta.reasoning_content or delta.reasoning
        if isinstance(thought, str) and (shown := self._reasoning.add(thought)):
            yield Delta("reasoning", shown)
        self._is_refusal |= bool(delta.refusal)
        if shown := self._text.add((delta.content or "") + (delta.refusal or "")):
            yield Delta("text", shown)
        for piece in delta.tool_calls or ():
            self._add_to_calls(piece)

    def reply(self) -> Reply:
        """The whole reply. Unless it ended well it has no calls, as the last may be cut short."""
        text = self._text.whole()
        if self._finish is None or self._finish in _FAILED_FINISHES:
            raise ModelError(
                "The model's reply ended before it was finished. Try again, and if it "
                "goes on, check that the server streams Chat Completions.",
                retryable=True,
            )
        if self._finish == "content_filter":
            return Reply(FILTERED, finish="refusal", usage=self._usage)
        if self._is_refusal:
            return Reply(text, finish="refusal", usage=self._usage)
        if self._finish in ("length", "model_length"):
            return Reply(text, finish="length", usage=self._usage)
        return Reply(text, tuple(self._whole_calls()), usage=self._usage)

    def _add_to_calls(self, piece: _CallPiece) -> None:
        function = piece.function or _Function()
        call = self._call_meant_by(piece)
        if call is None or not call.is_continued_by(piece, function):
            is_echo = bool(call and piece.id and (call.id, call.name) == (piece.id, function.name))
            call = _OpenCall(piece.index, piece.id, is_echo=is_echo)
            self._calls.append(call)
        call.id = call.id or piece.id
        call.name = call.name or function.name or ""
        call.arguments += _written(function)

    def _call_meant_by(self, piece: _CallPiece) -> _OpenCall | None:
        """The latest call with its index and, if there is one, with its id too."""
        calls = [call for call in reversed(self._calls) if piece.index in (None, call.index)]
        with_its_id = (call for call in calls if piece.id and call.id == piece.id)
        return next(with_its_id, calls[0] if calls else None)

    def _whole_calls(self) -> Iterator[ModelCall]:
        taken = {""}
        for call in self._calls:
            if not call.arguments.strip() and (call.is_echo or not call.name):
                continue
            call_id = well_formed(call.id or "")
            if call_id in taken:
                call_id = f"call_{secrets.token_hex(8)}"
            taken.add(call_id)
            arguments = well_formed(call.arguments) if call.arguments.strip() else "{}"
            yield ModelCall(call_id, well_formed(call.name), arguments)


def _written(function: _Function) -> str:
    if isinstance(function.arguments, dict):
        return json.dumps(function.arguments, ensure_ascii=False)
    return function.arguments or ""
