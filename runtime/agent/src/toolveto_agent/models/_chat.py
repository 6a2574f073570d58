"""The Chat Completions API: its requests, and the chunks of its streams."""

import json
from collections.abc import Collection, Iterator
from typing import Any, Literal

import attrs
import msgspec

from toolveto_agent.models._reply import ReplyReader, as_written, well_formed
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

_FINISHES: dict[str, Literal["length", "filtered", "failed"]] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "filtered",
    "error": "failed",
    "abort": "failed",
    "insufficient_system_resource": "failed",
}
# The value that Gemini takes for a call that it did not sign.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def _body(prompt: Prompt, shown: Collection[Attachment]) -> Json:
    system = [{"role": "system", "content": prompt.instructions}]
    messages = list(map(_message, arranged(prompt.entries, shown)))
    body: Json = {"messages": system + messages if prompt.instructions else messages}
    if prompt.tools:
        body["tools"] = list(prompt.tools)
    if prompt.output_schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": output_format(prompt)}
    return body


def add_stand_ins(body: Json, demanded: Collection[str]) -> None:
    """Fill the fields that a server demands, in messages whose reasoning was not kept."""
    for message in body.get("messages", ()):
        if "reasoning_content" in demanded and message["role"] == "assistant":
            message.setdefault("reasoning_content", " ")
        if "thought_signature" in demanded and "tool_calls" in message:
            message["tool_calls"][0].setdefault("extra_content", _UNSIGNED)


def _message(said: Entry | list[str | Attachment]) -> Json:
    if isinstance(said, list):
        return {"role": "user", "content": list(map(_part, said))}
    if said.role == "tool":
        return {"role": "tool", "tool_call_id": said.call_id, "content": said.text}
    message: Json = {"role": said.role, "content": said.text}
    kept = json.loads(said.thought.content) if said.thought else {}
    if said.calls:
        calls = [{"id": c.id, "type": "function", "function": past_call(c)} for c in said.calls]
        for call, extra in zip(calls, kept.get("calls", ()), strict=False):
            if extra:
                call["extra_content"] = extra
        message |= {"content": said.text or None, "tool_calls": calls}
    if thinking := kept.get("thinking"):
        first = {"type": "thinking", "thinking": [_part(thinking)]}
        message["content"] = [first, _part(said.text)] if said.text else [first]
    message.update(kept.get("fields", {}))
    return message


def _part(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.media_type == PDF_TYPE:
        return {"type": "file", "file": pdf_fields(part)}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPiece(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    #: Gemini's thought signature is in here.
    extra_content: Any = None


class _Part(msgspec.Struct):
    text: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Delta(msgspec.Struct):
    content: str | list[str | _Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    #: OpenRouter's blocks of reasoning, which may be signed or encrypted.
    reasoning_details: list[dict[str, Any]] | None = None
    extra_content: Any = None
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
    extra_content: Any = None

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


class _Reader(ReplyReader):
    """The reply so far, from chunks. Reasoning is kept in the field in which it came."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self._open_calls: list[_OpenCall] = []
        self._reasoning_field: str | None = None
        self._details: list[Json] = []
        self._extra_content: Any = None

    def read(self, data: object) -> Iterator[Delta]:
        chunk = msgspec.convert(data, _Chunk)
        if usage := chunk.usage:
            self._usage = Usage(usage.prompt_tokens or 0, usage.completion_tokens or 0, 1)
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        if choice.finish_reason and not self._finish:
            self._finish = _FINISHES.get(choice.finish_reason, "stop")
        if (delta := choice.delta) is None:
            return
        yield from self._read_reasoning(delta)
        for part in delta.content if isinstance(delta.content, list) else [delta.content or ""]:
            yield from self._read_part(_Part(part) if isinstance(part, str) else part)
        self._is_refusal |= bool(delta.refusal)
        yield from self._add("text", delta.refusal or "")
        for piece in delta.tool_calls or ():
            self._add_to_calls(piece)

    def _read_reasoning(self, delta: _Delta) -> Iterator[Delta]:
        self._extra_content = delta.extra_content or self._extra_content
        in_details = "".join(map(self._add_to_details, delta.reasoning_details or ()))
        text = delta.reasoning_content or delta.reasoning
        if text and isinstance(text, str):
            self._reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            yield from self._add("reasoning", text)
        else:
            yield from self._add("reasoning", in_details)

    def _add_to_details(self, piece: Json) -> str:
        """Join a piece to its block, since a signature covers the whole. Gives its text."""
        field = "summary" if "summary" in piece else "text"
        text = str(piece.get(field) or "")
        last = self._details[-1] if self._details else {}
        is_same_block = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if last.get(field) is not None and is_same_block and not last.get("signature"):
            last |= {key: value for key, value in piece.items() if value} | {
                field: f"{last[field]}{text}"
            }
        else:
            self._details.append(piece)
        return text

    def _read_part(self, part: _Part) -> Iterator[Delta]:
        if thinking := part.thinking:
            self._reasoning_field = "thinking"
            pieces = [_Part(thinking)] if isinstance(thinking, str) else thinking
            yield from self._add("reasoning", "".join(each.text or "" for each in pieces))
        yield from self._add("text", part.text or "")

    def _add_to_calls(self, piece: _CallPiece) -> None:
        function = piece.function or _Function()
        call = self._call_meant_by(piece)
        if call is None or not call.is_continued_by(piece, function):
            is_echo = bool(call and piece.id and (call.id, call.name) == (piece.id, function.name))
            call = _OpenCall(piece.index, piece.id, is_echo=is_echo)
            self._open_calls.append(call)
        call.id = call.id or piece.id
        call.name = call.name or function.name or ""
        call.arguments += as_written(function.arguments)
        call.extra_content = call.extra_content or piece.extra_content

    def _call_meant_by(self, piece: _CallPiece) -> _OpenCall | None:
        """The latest call with its index and, if there is one, with its id too."""
        calls = [call for call in reversed(self._open_calls) if piece.index in (None, call.index)]
        with_its_id = (call for call in calls if piece.id and call.id == piece.id)
        return next(with_its_id, calls[0] if calls else None)

    def _meant_calls(self) -> list[_OpenCall]:
        return [c for c in self._open_calls if c.arguments.strip() or (c.name and not c.is_echo)]

    def _written_calls(self) -> list[ModelCall]:
        return [ModelCall(c.id or "", c.name, c.arguments) for c in self._meant_calls()]

    def _to_send_back(self) -> Json:
        kept: Json = {}
        fields = {"reasoning_details": self._details, "extra_content": self._extra_content}
        if self._reasoning_field == "thinking":
            kept["thinking"] = self._reasoning.whole()
        elif self._reasoning_field and not self._details:
            fields[self._reasoning_field] = self._reasoning.whole()
        if any(fields.values()):
            kept["fields"] = {name: value for name, value in fields.items() if value}
        if any(extras := [call.extra_content for call in self._meant_calls()]):
            kept["calls"] = extras
        return kept


CHAT = Api("chat", "/chat/completions", _body, _Reader, {"stream_options": {"include_usage": True}})
