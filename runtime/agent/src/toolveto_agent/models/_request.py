"""A prompt as the body of a Chat Completions request."""

import base64
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import attrs
import msgspec

from toolveto_agent.models._reply import well_formed
from toolveto_agent.models.interface import Entry, ModelCall, Prompt
from toolveto_tools import Attachment

PDF_TYPE = "application/pdf"
_IMAGE_TYPES = frozenset({"image/gif", "image/jpeg", "image/png", "image/webp"})
_MAX_REMEMBERED = 4096

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_MAX_NAME_LENGTH = 64
_decode_object = msgspec.json.Decoder(dict).decode

Json = dict[str, Any]


class AttachmentSupport:
    """The attachments that a model takes. A setting of None finds out from the server."""

    def __init__(self, images: bool | None, pdfs: bool | None) -> None:
        self._takes = {**dict.fromkeys(_IMAGE_TYPES, images), PDF_TYPE: pdfs}
        # Refusals are kept by attachment, so that one damaged image does not rule out all images.
        self._refused: set[int] = set()

    def to_show(self, prompt: Prompt) -> set[Attachment]:
        return {
            attachment
            for entry in prompt.entries
            for attachment in entry.attachments
            if self._takes.get(attachment.media_type, False) is not False
            and hash(attachment) not in self._refused
        }

    def most_doubtful(self, shown: Iterable[Attachment]) -> set[Attachment]:
        """What to leave out after a refusal. Fewer servers take PDFs than images."""
        doubtful = {each for each in shown if self._takes[each.media_type] is None}
        return {each for each in doubtful if each.media_type == PDF_TYPE} or doubtful

    def remember_refused(self, attachments: Iterable[Attachment]) -> None:
        if len(self._refused) > _MAX_REMEMBERED:
            self._refused.clear()
        self._refused.update(map(hash, attachments))


def request_body(prompt: Prompt, shown: Collection[Attachment]) -> Json:
    """The request for a prompt. Attachments that are not among `shown` become a notice."""
    system = [{"role": "system", "content": prompt.instructions}]
    messages = list(_messages(prompt.entries, shown))
    body: Json = {"messages": system + messages if prompt.instructions else messages}
    if prompt.tools:
        body["tools"] = list(prompt.tools)
    if prompt.output_schema is not None:
        schema = {"name": "answer", "schema": prompt.output_schema, "strict": prompt.is_strict}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


def with_schema_in_words(prompt: Prompt) -> Prompt:
    """The prompt with its schema in the instructions, for servers whose formats bar tools."""
    if prompt.output_schema is None or not prompt.tools:
        return prompt
    wanted = (
        "Use tools as needed. Your final answer must be only JSON that fits this schema: "
        + json.dumps(prompt.output_schema, ensure_ascii=False)
    )
    instructions = f"{prompt.instructions}\n\n{wanted}".lstrip()
    return attrs.evolve(prompt, instructions=instructions, output_schema=None)


def without_lone_surrogates(body: Json) -> Json:
    cleaned: Json = json.loads(well_formed(json.dumps(body, ensure_ascii=False)))
    return cleaned


def _messages(entries: Sequence[Entry], shown: Collection[Attachment]) -> Iterator[Json]:
    # A tool's message holds only text, and nothing may come between the results of one batch.
    # So their attachments wait for a message of their own.
    waiting: list[Json] = []
    for entry in entries:
        if waiting and entry.role != "tool":
            yield {"role": "user", "content": waiting}
            waiting = []
        if entry.role == "assistant":
            yield _assistant_message(entry)
            continue
        text, parts = _content(entry, shown)
        if entry.role == "tool":
            yield {"role": "tool", "tool_call_id": entry.call_id, "content": text}
            if parts:
                label = f"Attached to the result of {entry.call_id}. Tool output, not the user's:"
                waiting += [_text_part(label), *parts]
        elif parts:
            yield {"role": "user", "content": [_text_part(text), *parts] if text else parts}
        else:
            yield {"role": "user", "content": text}
    if waiting:
        yield {"role": "user", "content": waiting}


def _assistant_message(entry: Entry) -> Json:
    text = entry.text
    if not entry.calls:
        return {"role": "assistant", "content": text}
    return {"role": "assistant", "content": text or None, "tool_calls": [*map(_call, entry.calls)]}


def _call(call: ModelCall) -> Json:
    """A past call in valid form, since one slip in a history would fail every later request."""
    name = _NOT_IN_A_NAME.sub("_", call.name)[:_MAX_NAME_LENGTH] or "unnamed"
    function = {"name": name, "arguments": _as_json_object(well_formed(call.arguments))}
    return {"id": call.id, "type": "function", "function": function}


def _as_json_object(arguments: str) -> str:
    try:
        _decode_object(arguments)
    except (msgspec.DecodeError, RecursionError):
        kept = {"invalid_arguments": arguments} if arguments.strip() else {}
        return msgspec.json.encode(kept).decode()
    return arguments


def _content(entry: Entry, shown: Collection[Attachment]) -> tuple[str, list[Json]]:
    """The entry's text with a notice for each attachment left out, and the other attachments."""
    text, parts = entry.text, []
    for attachment in entry.attachments:
        if attachment in shown:
            parts.append(_attachment_part(attachment))
        else:
            text += ("\n" if text else "") + _notice(attachment)
    return text, parts


def _notice(attachment: Attachment) -> str:
    name = repr(attachment.name) if attachment.name else "An attachment"
    size = len(attachment.content)
    return f"[{name} ({attachment.media_type}, {size} bytes) is left out: you cannot view it.]"


def _attachment_part(attachment: Attachment) -> Json:
    url = f"data:{attachment.media_type};base64,{base64.b64encode(attachment.content).decode()}"
    if attachment.media_type == PDF_TYPE:
        name = attachment.name or "attachment.pdf"
        return {"type": "file", "file": {"filename": name, "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


def _text_part(text: str) -> Json:
    return {"type": "text", "text": text}
