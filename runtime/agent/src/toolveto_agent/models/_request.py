"""The parts of a request that are the same in both APIs."""

import base64
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import msgspec

from toolveto_agent.models._reply import ReplyReader, well_formed
from toolveto_agent.models.interface import Entry, ModelCall, Prompt
from toolveto_tools import Attachment

PDF_TYPE = "application/pdf"
_IMAGE_TYPES = frozenset({"image/gif", "image/jpeg", "image/png", "image/webp"})
_MAX_REMEMBERED = 4096

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_MAX_NAME_LENGTH = 64
_decode_object = msgspec.json.Decoder(dict).decode

Json = dict[str, Any]


@attrs.frozen
class Api:
    """One of the two protocols in which a model is asked."""

    name: str
    path: str
    #: Gives a request's messages, tools and output format.
    body: Callable[[Prompt, Collection[Attachment]], Json]
    reader: Callable[[str], ReplyReader]
    #: Fields that are sent until the server refuses them.
    extras: Mapping[str, Any]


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


def with_schema_in_words(prompt: Prompt) -> Prompt:
    """The prompt with its schema in the instructions, and a format only if it has no tools."""
    if prompt.output_schema is None:
        return prompt
    wanted = (
        "Use tools as needed. Your final answer must be only JSON that fits this schema: "
        + json.dumps(prompt.output_schema, ensure_ascii=False)
    )
    instructions = f"{prompt.instructions}\n\n{wanted}".lstrip()
    schema = None if prompt.tools else prompt.output_schema
    return attrs.evolve(prompt, instructions=instructions, output_schema=schema)


def without_lone_surrogates(body: Json) -> Json:
    cleaned: Json = json.loads(well_formed(json.dumps(body, ensure_ascii=False)))
    return cleaned


def output_format(prompt: Prompt) -> Json:
    return {"name": "answer", "schema": prompt.output_schema, "strict": prompt.is_strict}


def arranged(
    entries: Sequence[Entry], shown: Collection[Attachment]
) -> Iterator[Entry | list[str | Attachment]]:
    """The messages to send. A list is the parts of a user's message that has attachments.

    Attachments that are not among `shown` become a notice.
    """
    # A tool's message holds only text, and nothing may come between the results of one batch.
    # So their attachments wait for a message of their own.
    waiting: list[str | Attachment] = []
    for entry in entries:
        if waiting and entry.role != "tool":
            yield waiting
            waiting = []
        if not entry.attachments:
            yield entry
            continue
        notices = [_notice(each) for each in entry.attachments if each not in shown]
        text = "\n".join(filter(None, [entry.text, *notices]))
        parts: list[str | Attachment] = [each for each in entry.attachments if each in shown]
        if parts and entry.role == "user":
            yield [text, *parts] if text else parts
            continue
        yield attrs.evolve(entry, text=text)
        if parts and entry.role == "tool":
            label = f"Attached to the result of {entry.call_id}. Tool output, not the user's:"
            waiting += [label, *parts]
    if waiting:
        yield waiting


def past_call(call: ModelCall) -> Json:
    """A call's name and arguments in valid form, since one slip would fail every later request."""
    name = _NOT_IN_A_NAME.sub("_", call.name)[:_MAX_NAME_LENGTH] or "unnamed"
    return {"name": name, "arguments": _as_json_object(well_formed(call.arguments))}


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{base64.b64encode(attachment.content).decode()}"


def pdf_fields(attachment: Attachment) -> Json:
    return {"filename": attachment.name or "attachment.pdf", "file_data": data_url(attachment)}


def _as_json_object(arguments: str) -> str:
    try:
        _decode_object(arguments)
    except (msgspec.DecodeError, RecursionError):
        kept = {"invalid_arguments": arguments} if arguments.strip() else {}
        return msgspec.json.encode(kept).decode()
    return arguments


def _notice(attachment: Attachment) -> str:
    name = repr(attachment.name) if attachment.name else "An attachment"
    size = len(attachment.content)
    return f"[{name} ({attachment.media_type}, {size} bytes) is left out: you cannot view it.]"
