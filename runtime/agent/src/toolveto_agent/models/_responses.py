"""The Responses API, used without state: its requests, and the events of its streams.

A reply's thought is the list of its output items, in order. A call's item holds only its id, since
the entry has the rest.
"""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal

import msgspec

from toolveto_agent.models._reply import ReplyReader, ReportedFailure, as_written, well_formed
from toolveto_agent.models._request import (
    PDF_TYPE,
    Api,
    Json,
    arranged,
    data_url,
    output_format,
    past_call,
    pdf_fields,
)
from toolveto_agent.models.interface import Delta, Entry, ModelCall, Prompt, Usage
from toolveto_tools import Attachment

_MAX_CALL_ID_LENGTH = 64
_DELTAS: dict[str, Literal["text", "reasoning"]] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}
_ENDS = ("response.completed", "response.incomplete", "response.failed")


def _body(prompt: Prompt, shown: Collection[Attachment]) -> Json:
    body: Json = {
        "input": [each for said in arranged(prompt.entries, shown) for each in _items(said)]
    }
    if prompt.instructions:
        body["instructions"] = prompt.instructions
    if prompt.tools:
        body["tools"] = list(map(_tool, prompt.tools))
    if prompt.output_schema is not None:
        body["text"] = {"format": {"type": "json_schema", **output_format(prompt)}}
    return body


def _tool(tool: Mapping[str, Any]) -> Json:
    # Unless told otherwise this API is strict, which makes the model fill every optional argument.
    return {"type": "function", "parameters": None, "strict": False, **tool["function"]}


def _items(said: Entry | list[str | Attachment]) -> Iterator[Json]:
    if isinstance(said, list):
        yield {"role": "user", "content": list(map(_part, said))}
    elif said.role == "user":
        yield {"role": "user", "content": said.text}
    elif said.role == "tool":
        call_id = _short(said.call_id or "")
        yield {"type": "function_call_output", "call_id": call_id, "output": said.text}
    else:
        yield from _output_items(said)


def _output_items(entry: Entry) -> Iterator[Json]:
    if entry.thought:
        items = json.loads(entry.thought.content)
    else:
        items = [{"type": "message", "text": entry.text}] if entry.text else []
        items += [{"type": "function_call"} for _ in entry.calls]
    calls = iter(entry.calls)
    for item in items:
        if item["type"] == "message":
            part = {"type": "output_text", "text": item.pop("text"), "annotations": []}
            yield {**item, "role": "assistant", "status": "completed", "content": [part]}
        elif item["type"] == "reasoning":
            yield item
        elif call := next(calls, None):
            yield {**item, "call_id": _short(call.id), **past_call(call)}


def _short(call_id: str) -> str:
    """An id that this API takes, which one from another provider may not be."""
    if len(call_id) <= _MAX_CALL_ID_LENGTH:
        return call_id
    return hashlib.sha256(well_formed(call_id).encode()).hexdigest()


def _part(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.media_type == PDF_TYPE:
        return {"type": "input_file", **pdf_fields(part)}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


class _Part(msgspec.Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(msgspec.Struct):
    type: str
    id: str | None = None
    status: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    phase: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None


class _Details(msgspec.Struct):
    reason: str | None = None


class _Response(msgspec.Struct):
    status: str | None = None
    output: list[_Item] | None = None
    usage: _Usage | None = None
    incomplete_details: _Details | None = None
    error: Any = None


class _Event(msgspec.Struct):
    type: str = ""
    delta: Any = None
    item_id: str | None = None
    summary_index: int | None = None
    item: _Item | None = None
    response: _Response | None = None


def _text_of(parts: list[_Part] | None, between: str = "") -> str:
    return between.join(part.text or part.refusal or "" for part in parts or ())


class _Reader(ReplyReader):
    """The reply so far, from events. Only finished items count, since the others may be partial."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self._items: list[_Item] = []
        #: For text and for reasoning: the item and the part that were last streamed.
        self._places: dict[str, object] = {}

    def read(self, data: object) -> Iterator[Delta]:
        event = msgspec.convert(data, _Event)
        if kind := _DELTAS.get(event.type):
            self._is_refusal |= event.type == "response.refusal.delta"
            place = event.item_id, event.summary_index
            yield from self._add_at(place, kind, msgspec.convert(event.delta, str))
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif event.type == "error":
            raise ReportedFailure(data)
        elif event.type in _ENDS:
            yield from self._end(event.type, event.response or _Response())

    def _add_at(
        self, place: object, kind: Literal["text", "reasoning"], piece: str
    ) -> Iterator[Delta]:
        if piece:
            gap = "\n\n" if self._places.get(kind, place) != place else ""
            self._places[kind] = place
            yield from self._add(kind, gap + piece)

    def _end(self, event: str, response: _Response) -> Iterator[Delta]:
        if event == "response.failed" or response.error:
            raise ReportedFailure(response.error)
        self._items = self._items or response.output or []
        yield from self._what_was_not_streamed()
        if usage := response.usage:
            self._usage = Usage(usage.input_tokens or 0, usage.output_tokens or 0, 1)
        statuses = [response.status, *(item.status for item in self._items)]
        if response.incomplete_details and response.incomplete_details.reason == "content_filter":
            self._finish = "filtered"
        elif event == "response.incomplete" or "incomplete" in statuses:
            self._finish = "length"
        else:
            self._finish = "stop"

    def _what_was_not_streamed(self) -> Iterator[Delta]:
        streamed = set(self._places)
        for place, item in enumerate(self._items):
            if item.type == "message":
                self._is_refusal |= any(part.refusal for part in item.content or ())
                if "text" not in streamed:
                    yield from self._add_at(place, "text", _text_of(item.content))
            elif item.type == "reasoning" and "reasoning" not in streamed:
                text = _text_of(item.content or item.summary, "\n\n")
                yield from self._add_at(place, "reasoning", text)

    def _answer(self) -> str:
        """The text, without any commentary that came before a final answer."""
        final = [_text_of(item.content) for item in self._items if item.phase == "final_answer"]
        return well_formed("\n\n".join(final)) or super()._answer()

    def _written_calls(self) -> Iterator[ModelCall]:
        for item in self._items:
            if item.type == "function_call":
                yield ModelCall(item.call_id or "", item.name or "", as_written(item.arguments))

    def _to_send_back(self) -> list[Json]:
        kept = list(filter(None, map(_kept, self._items)))
        # The server refuses reasoning that leads to nothing, and an id whose reasoning is absent.
        while kept and kept[-1]["type"] == "reasoning":
            kept.pop()
        if any(item["type"] == "reasoning" for item in kept):
            return kept
        has_phase = any("phase" in item for item in kept)
        return [{k: v for k, v in item.items() if k != "id"} for item in kept if has_phase]


def _kept(item: _Item) -> Json | None:
    """What a later request needs of an item. A summary is for people, so it is left out."""
    kept: Json = {"type": item.type, "id": item.id}
    if item.type == "message":
        kept |= {"phase": item.phase, "text": _text_of(item.content)}
    elif item.type == "reasoning" and item.encrypted_content:
        kept |= {"summary": [], "encrypted_content": item.encrypted_content}
    elif item.type == "reasoning" and (text := _text_of(item.content)):
        kept |= {"summary": [], "content": [{"type": "reasoning_text", "text": text}]}
    elif item.type != "function_call":
        return None
    return {name: value for name, value in kept.items() if value is not None}


RESPONSES = Api(
    "responses",
    "/responses",
    _body,
    _Reader,
    {"store": False, "include": ["reasoning.encrypted_content"]},
)
