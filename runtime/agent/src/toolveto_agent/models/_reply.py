"""A reply as it is put together from a stream, whichever API that speaks."""

import abc
import json
import secrets
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from toolveto_agent.models.interface import Delta, ModelCall, ModelError, Reply, Thought, Usage

FILTERED = "The provider's content filter stopped the reply."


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


class ReportedFailure(Exception):
    """An error that the server sent as an event, in a form that the SDK lets pass."""

    def __init__(self, body: object) -> None:
        self.body = body


class ReplyReader(abc.ABC):
    """The reply so far, from the events of one stream. `source` goes on its thought."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._text = StreamedText()
        self._reasoning = StreamedText()
        self._is_refusal = False
        self._finish: Literal["stop", "length", "filtered", "failed"] | None = None
        self._usage = Usage(requests=1)

    @property
    def is_finished(self) -> bool:
        return self._finish is not None

    @abc.abstractmethod
    def read(self, data: object) -> Iterator[Delta]:
        """Take one event. Raises ReportedFailure, or msgspec.ValidationError if it is not one."""

    @abc.abstractmethod
    def _written_calls(self) -> Iterable[ModelCall]:
        """The calls as the server sent them."""

    @abc.abstractmethod
    def _to_send_back(self) -> Any:
        """What later requests need of this reply beyond its text and calls, as JSON's types."""

    def reply(self) -> Reply:
        """The whole reply. Unless it ended well it has no calls, as the last may be cut short."""
        text = self._text.whole()
        if self._finish in (None, "failed"):
            raise ModelError(
                "The model's reply ended before it was finished. Try again, and if it "
                "goes on, check that the server streams its replies.",
                retryable=True,
            )
        if self._finish == "filtered":
            return Reply(FILTERED, finish="refusal", usage=self._usage)
        if self._is_refusal:
            return Reply(text, finish="refusal", usage=self._usage)
        if self._finish == "length":
            return Reply(text, finish="length", usage=self._usage)
        thought = None
        if kept := self._to_send_back():
            thought = Thought(self._source, well_formed(json.dumps(kept, ensure_ascii=False)))
        return Reply(self._answer(), tuple(self._calls()), usage=self._usage, thought=thought)

    def _answer(self) -> str:
        return self._text.whole()

    def _add(self, kind: Literal["text", "reasoning"], piece: str) -> Iterator[Delta]:
        if shown := (self._text if kind == "text" else self._reasoning).add(piece):
            yield Delta(kind, shown)

    def _calls(self) -> Iterator[ModelCall]:
        taken = {""}
        for call in self._written_calls():
            call_id = well_formed(call.id)
            if call_id in taken:
                call_id = f"call_{secrets.token_hex(8)}"
            taken.add(call_id)
            arguments = well_formed(call.arguments) if call.arguments.strip() else "{}"
            yield ModelCall(call_id, well_formed(call.name), arguments)


def as_written(arguments: str | dict[str, Any] | None) -> str:
    """A call's arguments as text, which is not how every server sends them."""
    if isinstance(arguments, dict):
        return json.dumps(arguments, ensure_ascii=False)
    return arguments or ""
