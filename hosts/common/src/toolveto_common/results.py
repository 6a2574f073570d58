"""Taking a tool's response apart into the Result that rules see, and putting it together again.

Every host does it here. A layout says where one sort of response keeps its text. The new response
is built only from what the rules gave back, so whatever they drop stays dropped.
"""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, Protocol

import attrs

from toolveto import ENVELOPE, PROSE, Result, ToolError, thaw
from toolveto_common import json_text
from toolveto_common.text import encoding_of

#: The keys and positions that lead to a value.
Place = tuple[str | int, ...]
#: Which part of a structured value the text repeats.
_View = tuple[str, ...]

_REST = "result"
_MEDIA = ("image/", "audio/", "video/", "application/pdf")
_LINK_KEYS = ("uri", "name", "title", "description", "mimeType", "size")
_PAYLOAD_KEYS = {"text", "base64", "data", "source", "image_url", "file_data"}
_BLOCK_KEYS = _PAYLOAD_KEYS | {
    *("type", "id", "index", "annotations", "citations", "cache_control", "extras", "detail"),
    *("mime_type", "source_type", "url", "file_url", "file_id", "filename"),
}


def text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def text_of(data: Any) -> str:
    """Data as a model reads it: text as it is, and anything else as JSON."""
    return data if isinstance(data, str) else json_text.dump_readable(data)


def text_for_model(data: Any, metadata: Mapping[str, Any]) -> str:
    """A result's data, and then the text that the tool gave beside it."""
    parts = (data, _table(metadata.get(ENVELOPE)).get(PROSE))
    return "\n".join(text_of(part) for part in parts if part is not None)


def links_for_model(metadata: Mapping[str, Any]) -> list[str]:
    """A line for each resource link that the rules left in the envelope of an MCP result."""
    blocks = _table(_table(metadata.get(ENVELOPE)).get(_REST)).get("content")
    lines = []
    for block in blocks if isinstance(blocks, list) else ():
        if "uri" in _table(block):
            link = {key: block[key] for key in _LINK_KEYS if block.get(key) is not None}
            lines.append(f"Resource link: {text_of(link)}")
        elif lines and isinstance(block, str):  # What `truncate` says of the links that it cut.
            lines.append(block)
    return lines


def is_media(media_type: str) -> bool:
    """Whether it is a picture, a sound, a film or a PDF, which rules cannot read. SVG is text."""
    return media_type.startswith(_MEDIA) and "xml" not in media_type


def are_blocks(value: object) -> bool:
    """Whether a list is a model API's content blocks, and not a tool's rows with a `type` field."""
    tables = [each for each in value if not isinstance(each, str)] if type(value) is list else []
    return all(
        isinstance(each, dict) and "type" in each and each.keys() <= _BLOCK_KEYS for each in tables
    ) and any(each.keys() & _PAYLOAD_KEYS for each in tables)


@attrs.frozen
class EncodedText:
    """Bytes that hold text, which rules are shown as a string."""

    content: bytes
    text: str

    @classmethod
    def of(cls, content: bytes | bytearray, media_type: str = "") -> EncodedText | None:
        """The text in bytes. None for media, and for bytes with a NUL unless declared as text."""
        if is_media(media_type):
            return None
        try:  # Bytes that are not UTF-8 survive the round trip as lone surrogates.
            text = content.decode(encoding_of(content), "surrogateescape")
        except UnicodeDecodeError:
            return None
        if "\0" in text and not media_type.startswith("text/"):
            return None
        # A NUL between two letters would hide a word from every rule.
        return cls(bytes(content), text.replace("\0", ""))

    def encode(self, text: str) -> bytes:
        """The bytes for what the rules left of the text."""
        if text == self.text:
            return self.content
        try:
            return text.encode(encoding_of(self.content), "surrogateescape")
        except UnicodeEncodeError:
            return text.encode(encoding_of(self.content), "replace")


class Layout(Protocol):
    """Where one sort of response keeps its text."""

    def places(self, response: Any) -> list[Place]:
        """Where each text is."""

    def blobs(self, response: Any) -> dict[Place, EncodedText]:
        """Each text that is written in base64, by its place."""

    def with_texts(self, response: Any, texts: list[str], *, in_place: bool) -> Any:
        """The response with these texts for its own: one to each place, if `in_place` and able."""

    def mended(self, rest: Any, original: Any) -> Any:
        """What the rules left of a response, in a form that its reader accepts.

        For None, it is the emptiest such form.
        """


@attrs.frozen
class Blocks:
    """The layout of a list of content blocks, as MCP and the model APIs spell them."""

    #: The key under which a response has the list. None if the response is the list.
    key: str | None = None
    new_block: Callable[[str], Any] = text_block
    #: What a response keeps if the rules drop all but its text. They are not shown this part.
    frame: Mapping[str, Any] = attrs.Factory(dict)

    def places(self, response: Any) -> list[Place]:
        return [(*place, "text") for place, table in self._holders(response) if _has_text(table)]

    def blobs(self, response: Any) -> dict[Place, EncodedText]:
        return {
            (*place, key): text
            for place, table in self._holders(response)
            for key in ("blob", "base64")
            if key in table and not _has_text(table) and (text := _text_in_base64(table, key))
        }

    def with_texts(self, response: Any, texts: list[str], *, in_place: bool) -> Any:
        places = self.places(response)
        if in_place and len(places) == len(texts):
            blocks = self._blocks(filled(response, places, texts))
        else:
            others = [block for block in self._blocks(response) if not _has_text(_holder(block)[1])]
            blocks = [*texts, *others]
        # `truncate` leaves its marker among the blocks as bare text, too.
        blocks = [self.new_block(each) if isinstance(each, str) else each for each in blocks]
        return self._holding(response, blocks)

    def mended(self, rest: Any, original: Any) -> Any:
        if not isinstance(rest, list if self.key is None else dict):
            return self._holding(self.frame, [])
        sent = {table[key] for table, key in self._binaries(original)}
        for table, key in self._binaries(rest):
            if table[key] not in sent:
                table[key] = _as_base64(table[key])
        return self._holding(rest, self._blocks(rest))

    def _holders(self, response: Any) -> Iterator[tuple[Place, Any]]:
        start = () if self.key is None else (self.key,)
        for position, (place, table) in enumerate(map(_holder, self._blocks(response))):
            yield (*start, position, *place), table

    def _binaries(self, response: Any) -> Iterator[tuple[Any, str]]:
        for _, table in self._holders(response):
            keys = ("blob", "data", "base64")
            yield from ((table, key) for key in keys if isinstance(table.get(key), str))

    def _blocks(self, response: Any) -> list[Any]:
        blocks = response if self.key is None else _table(response).get(self.key)
        return blocks if isinstance(blocks, list) else []

    def _holding(self, response: Any, blocks: list[Any]) -> Any:
        return blocks if self.key is None else {**response, self.key: blocks}


class Parts:
    """One response, as its text, its structured value if it has one, and the rest."""

    def __init__(
        self, response: Any, layout: Layout, *, structured: Any = None, is_error: bool = False
    ) -> None:
        """Take apart a response that is given without its `structured` value."""
        self._blobs = layout.blobs(response)
        if self._blobs:
            response = thaw(response)
        for place, blob in self._blobs.items():
            table = _at(response, place[:-1])
            del table[place[-1]]
            table["text"] = blob.text
        self._response = response
        self._layout = layout
        self._structured = structured
        self._is_error = is_error
        self._places = layout.places(response)
        self._texts = [_at(response, place) for place in self._places]
        self._view = None if structured is None else _view_of(self._texts, structured)

    def result(self, error: ToolError | None = None) -> Result:
        """What to pass to `finish`. It shares nothing with the response."""
        text, structured = "\n".join(self._texts), thaw(self._structured)
        envelope: dict[str, Any] = {}
        blanks = [""] * len(self._texts)
        rest = filled(self._response, self._places, blanks)
        frame = self._layout.mended(None, self._response)
        if rest != self._layout.with_texts(frame, blanks, in_place=True):
            envelope[_REST] = thaw(rest)
        if structured is not None and self._texts and self._view is None and not self._is_error:
            envelope[PROSE] = text
        return Result(
            text if structured is None and not self._is_error else structured,
            text if self._is_error else error,
            {ENVELOPE: envelope} if envelope else {},
            shown_as_text=structured is not None,
        )

    def rebuilt(self, final: Result, *, spells_data: bool = False) -> Any:
        """The response for what `finish` gave back, still without a structured value.

        `spells_data` says that the host cannot pass that value on, so the text must hold it.
        """
        layout, envelope = self._layout, _table(final.metadata.get(ENVELOPE))
        rest = layout.mended(thaw(envelope.get(_REST)), self._response)
        texts, answer_to_the_old = self._texts_for(final, envelope, spells_data)
        response = layout.with_texts(rest, texts, in_place=answer_to_the_old)
        places = set(layout.places(response)) if self._blobs else ()
        for place, blob in self._blobs.items():
            at = place[:-1]
            # If the rules have rearranged the blocks, the blob's text is in a plain text block.
            if (*at, "text") in places and (table := _at(response, at)).get("type") != "text":
                table[place[-1]] = base64.b64encode(blob.encode(table.pop("text"))).decode()
        return response

    def _texts_for(
        self, final: Result, envelope: Mapping[str, Any], spells_data: bool
    ) -> tuple[list[str], bool]:
        """The new texts, and whether they answer to the old ones."""
        error, data = final.error, final.data
        is_same = self._structured is None or data == self._structured
        if error and (is_same or not self._is_error):
            return self._split(error.message), True
        if self._structured is None:
            return self._split("" if data is None else text_of(data)), True
        if is_same and (self._view is not None or not self._texts):
            return self._texts, True
        if PROSE in envelope and not spells_data:
            return self._split(text_of(envelope[PROSE])), True
        # The old text may repeat what was changed, so it is written anew from the data.
        parts = dict(_views(data)).get(self._view or ())
        if parts is None:
            return [text_for_model(data, final.metadata)], False
        return list(map(text_of, parts)), True

    def _split(self, text: str) -> list[str]:
        """Joined text, apart again. If it has as many lines as before, each place gets its own."""
        counts = [each.count("\n") + 1 for each in self._texts] if len(self._texts) > 1 else []
        if sum(counts) != text.count("\n") + 1:
            return [text] if text or self._texts else []
        lines = iter(text.split("\n"))
        return ["\n".join(islice(lines, count)) for count in counts]


def filled(value: Any, places: list[Place], texts: list[str]) -> Any:
    """A copy with a text at each place. Each container on the way is copied once."""
    if not places:
        return value
    if not places[0]:
        return texts[0]
    by_step: dict[str | int, tuple[list[Place], list[str]]] = {}
    for place, text in zip(places, texts, strict=True):
        inner_places, inner_texts = by_step.setdefault(place[0], ([], []))
        inner_places.append(place[1:])
        inner_texts.append(text)
    copy = value.copy()
    for step, inner in by_step.items():
        copy[step] = filled(value[step], *inner)
    return copy


def _at(value: Any, place: Place) -> Any:
    for step in place:
        value = value[step]
    return value


def _table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _holder(block: object) -> tuple[Place, Any]:
    """The table that has a block's content: itself, a prompt's block, or an embedded resource."""
    table, place = _table(block), []
    for key in ("content", "resource"):
        if not _has_text(table) and isinstance(table.get(key), dict):
            table = table[key]
            place.append(key)
    return tuple(place), table


def _has_text(table: Mapping[str, Any]) -> bool:
    return isinstance(table.get("text"), str)


def _text_in_base64(table: Mapping[str, Any], key: str) -> EncodedText | None:
    media_type = str(table.get("mimeType") or table.get("mime_type") or f"{table.get('type')}/")
    if is_media(media_type) or not isinstance(table[key], str):
        return None
    # Clients read base64 that is unpadded, in the URL alphabet or mixed with other characters.
    digits = table[key].encode("ascii", "ignore")
    try:
        content = base64.urlsafe_b64decode(digits + b"==")
    except ValueError:  # One digit is left over, and holds no whole byte.
        content = base64.urlsafe_b64decode(digits.rstrip(b"=") + b"A==")
    return EncodedText.of(content, media_type.lower())


def _as_base64(text: str) -> str:
    """Valid base64 for a redacted value, since a client rejects a bare placeholder."""
    try:
        base64.b64decode(text, validate=True)
    except ValueError:
        return base64.b64encode(text.encode(errors="replace")).decode()
    return text


def _views(structured: Any) -> Iterator[tuple[_View, list[Any]]]:
    """The ways in which servers repeat a structured value as blocks of text."""
    yield ("whole",), [structured]
    for key, value in _table(structured).items():
        yield ("field", key), [value]
        if isinstance(value, list):
            yield ("items", key), value


def _view_of(texts: list[str], structured: Any) -> _View | None:
    readings: list[list[Any]] = [[text] for text in texts]
    for reading in readings:
        with contextlib.suppress(json_text.JsonError):
            reading.append(json_text.parse(reading[0]))
    for view, parts in _views(structured):
        if len(parts) == len(texts) and all(map(list.__contains__, readings, parts)):
            return view
    return None
