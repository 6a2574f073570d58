"""Kind `truncate`: cap the text of a result."""

import re
from collections.abc import Mapping
from typing import Any

import attrs
from attrs.validators import gt

import toolveto
from toolveto import ENVELOPE, Profile, Result

# In structured data, a string this short is a name or an id, and of no use in part.
_SHORT_BYTES = 64
# A table with few keys is a record, whose reader expects them all, so it may go over the budget.
_RECORD_BYTES = 2048
_MOST_FIELDS = 64

# The keys of a content block that only the client reads: base64, and its own notes.
_NOT_READ = ("blob", "base64", "_meta")

_MEDIA = re.compile(r"(input_)?(image|audio|video)(_url|/.+)?")
# The start of a placeholder or a token. Half of one would not be recognised later.
_OPEN_STAND_IN = re.compile(rb"\[[A-Z]*(:[^\]\s]*)?\Z")


@toolveto.kind("truncate", stage="truncate", whole_result=True)
@attrs.frozen
class Truncate:
    """A rule that cuts a result's text down to `max_bytes`."""

    max_bytes: int = attrs.field(validator=gt(0))

    profile = Profile(results="changes", reads=())

    @toolveto.hookimpl
    def post_tool(self, result: Result) -> Result | None:
        cutter = _Cutter(self.max_bytes)
        error = result.error and attrs.evolve(
            result.error,
            message=cutter.whole(result.error.message),
            suggestion=cutter.whole(result.error.suggestion),
            details=cutter.whole(result.error.details),
        )
        data = cutter.whole(result.data)
        metadata = dict(result.metadata)
        if ENVELOPE in metadata:
            metadata[ENVELOPE] = cutter.envelope(metadata[ENVELOPE])
        if cutter.entry_markers:
            # An output schema may have no room for these, so the host must be able to find them.
            metadata["markers"] = [*metadata.get("markers", ()), *cutter.entry_markers]
        return Result(data, error, {**metadata, "truncated": True}) if cutter.has_cut else None


class _Cutter:
    """One budget of bytes, which is spent on a result's text in order."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self.has_cut = False
        #: The markers that stand among a list's items or a table's keys.
        self.entry_markers: list[str] = []

    def whole(self, value: Any) -> Any:
        return self._text(value, shortest=0) if isinstance(value, str) else self._part(value)

    def envelope(self, value: Any, *, in_block: bool = False) -> Any:
        """Cut what comes with the data. A client must parse its blocks, so each keeps its shape."""
        if isinstance(value, str):
            return self._text(value, shortest=_SHORT_BYTES)
        if _is_media(value):
            return value
        if isinstance(value, Mapping):
            return {
                key: item if key in _NOT_READ else self.envelope(item, in_block=in_block)
                for key, item in value.items()
            }
        if not isinstance(value, (list, tuple)):
            return value
        kept = [
            self.envelope(item, in_block=True)
            for item in value
            if in_block or self._budget > 0 or _is_media(item) or _is_blank(item)
        ]
        if len(kept) < len(value):
            kept.append(self._marker(len(value) - len(kept), "items"))
        return kept

    def _part(self, value: Any) -> Any:
        if _is_media(value):
            return value
        self._budget -= 1
        if isinstance(value, str):
            return self._text(value, shortest=_SHORT_BYTES)
        if isinstance(value, Mapping):
            return self._table(value)
        if isinstance(value, (list, tuple)):
            kept = [self._part(item) for item in value if self._budget > 0 or _is_media(item)]
            if len(kept) < len(value):
                kept.append(self._entry_marker(len(value) - len(kept), "items"))
            return kept if isinstance(value, list) else tuple(kept)
        # Any other object reaches a model as its text.
        text = str(value)
        cut = self._text(text, shortest=_SHORT_BYTES)
        return value if cut is text else cut

    def _table(self, table: Mapping[Any, Any]) -> dict[Any, Any]:
        overdraft = _RECORD_BYTES if len(table) <= _MOST_FIELDS else 0
        kept = {
            self._part(key): self._part(item)
            for key, item in table.items()
            if self._budget > -overdraft or _is_media(item)
        }
        if len(kept) < len(table):
            kept[self._entry_marker(len(table) - len(kept), "keys")] = None
        return kept

    def _text(self, text: str, shortest: int) -> str:
        if _is_media(text):
            return text
        data = text.encode(errors="surrogatepass")
        room = max(self._budget, 0)
        if len(data) <= max(room, shortest):
            self._budget -= len(data)
            return text
        end = max(room - len(self._marker(len(data), "bytes")) - 1, room // 2)
        while data[end] & 0xC0 == 0x80:  # Not in the middle of a character.
            end -= 1
        if opened := _OPEN_STAND_IN.search(data, max(end - 120, 0), end):
            end = opened.start()
        marker = self._marker(len(data) - end, "bytes")
        self._budget -= max(room, len(marker))
        return f"{data[:end].decode(errors='surrogatepass')}\n{marker}"

    def _entry_marker(self, count: int, unit: str) -> str:
        self.entry_markers.append(self._marker(count, unit))
        return self.entry_markers[-1]

    def _marker(self, count: int, unit: str) -> str:
        self.has_cut = True
        return f"[truncated: {count} more {unit}]"


def _is_blank(block: Any) -> bool:
    """Whether the host has moved a block's text into the data, and will put it back."""
    if not isinstance(block, Mapping):
        return False
    return block.get("text") == "" or any(map(_is_blank, block.values()))


def _is_media(value: Any) -> bool:
    """Whether it is bytes, a data URL, or a media block as MCP and the model APIs spell one."""
    if isinstance(value, str):
        return value.startswith(("data:image/", "data:audio/", "data:video/")) and "\n" not in value
    if isinstance(value, Mapping):
        labels = (value.get(key) for key in ("type", "mimeType", "mime_type", "media_type"))
        has_content = any(key in value for key in ("data", "blob", "base64", "source", "image_url"))
        return has_content and any(_MEDIA.fullmatch(str(label)) for label in labels)
    return isinstance(value, (bytes, bytearray))
