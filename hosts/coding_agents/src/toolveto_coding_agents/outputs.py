"""Taking a tool's response apart for `post_tool`, and putting it together again.

Claude Code drops a replacement of the wrong shape and uses the original, so the shape is kept.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

from toolveto_coding_agents.dialects import Event, Replacement

Place = tuple[str | int, ...]

_STRUCTURED = "structuredContent"
# Where built-in tools put the text that the model reads.
_TEXT_KEYS = ("stdout", "stderr", "output", "file", "content", "result", "text")
# These say which variant of a shape it is, so even a blank one needs them.
_TAGS = ("type", "mode", "status", "media_type", "mimeType")
_TAG = re.compile(r"[a-zA-Z_-]{1,32}|[a-z]+/[a-z.+-]{1,32}")
_FIELD_NAME = re.compile(r"[A-Za-z_]\w{0,38}", re.ASCII)
_EXIT_LINE = re.compile(
    r"^(?:exit code:|process exited with code|<exited with exit code) (-?\d+)>?$", re.I | re.M
)
_EXIT_LINE_REACH = 500


class Output(NamedTuple):
    response: Any
    #: Where the text is. If there is none, the whole response is the data.
    places: tuple[Place, ...]
    #: An MCP tool's response, which may take any shape.
    is_mcp: bool

    @classmethod
    def of(cls, event: Event) -> Self:
        response = event.response
        is_mcp = bool(event.mcp_names) or event.tool.startswith(("mcp__", "MCP:"))
        if is_mcp and isinstance(response, dict):
            blocks = response.get("content")
            places = _places(blocks, ("content",)) if isinstance(blocks, list) else iter(())
        else:
            places = _places(response, ())
        return cls(response, tuple(places), is_mcp)

    @property
    def data(self) -> Any:
        """The structured value if there is one, and otherwise the text."""
        if self._is_structured:
            return self.response[_STRUCTURED]
        if not self.places:
            return self.response
        return "\n".join(filter(None, (_at(self.response, place) for place in self.places)))

    @property
    def envelope(self) -> Any:
        """All that is not the data."""
        if self._is_structured:
            return {**self.response, _STRUCTURED: None}
        return self._with_text(self.response, "") if self.places and self.places[0] else None

    @property
    def exit_status(self) -> int:
        """A shell command's, which several hosts report only inside a successful result."""
        if isinstance(self.response, dict):
            status = self.response.get("exitCode", self.response.get("exit_code"))
            if isinstance(status, int):
                return status
        text = text_of(self.data)
        ends = f"{text[:_EXIT_LINE_REACH]}\n{text[-_EXIT_LINE_REACH:]}"
        return next(filter(None, map(int, _EXIT_LINE.findall(ends))), 0)

    def replaced(self, data: Any, envelope: Any) -> Replacement:
        text = text_of(data)
        is_free = self.is_mcp and type(envelope) is type(self.envelope)
        rest = envelope if is_free else _fitted(envelope, self.envelope)
        if self._is_structured:
            if data != self.data:  # The text is a copy, and a rule may have changed only the data.
                rest = {**rest, "content": [{"type": "text", "text": text}]}
            return Replacement({**rest, _STRUCTURED: data}, text)
        if not self.places:
            return Replacement(data if self.is_mcp else _fitted(data, self.response), text)
        if data == self.data:
            for place in self.places:
                rest = _put(rest, place, _at(self.response, place))
            return Replacement(rest, text)
        return Replacement(self._with_text(rest, text), text)

    def withheld(self, message: str) -> Replacement:
        blocks = [{"type": "text", "text": message}]
        if self.is_mcp and isinstance(self.response, (dict, list)):
            is_list = isinstance(self.response, list)
            response: Any = blocks if is_list else {"content": blocks, "isError": True}
        elif isinstance(self.response, (dict, list)):
            response = self._with_text(_fitted(None, self.response), message)
        else:
            response = message
        return Replacement(response, message, is_withheld=True)

    @property
    def _is_structured(self) -> bool:
        is_table = self.is_mcp and isinstance(self.response, dict)
        return is_table and self.response.get(_STRUCTURED) is not None

    def _with_text(self, response: Any, text: str) -> Any:
        """All of it goes in the first place."""
        for place in self.places:
            response, text = _put(response, place, text), ""
        return response


def text_of(data: Any) -> str:
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False, default=str)


def _places(value: Any, at: Place) -> Iterator[Place]:
    if isinstance(value, str):
        yield at
    elif isinstance(value, list):
        for index, block in enumerate(value):
            is_block = isinstance(block, dict) and block.keys() <= {"type", "text", "annotations"}
            if is_block and isinstance(block.get("text"), str):
                yield (*at, index, "text")
    elif isinstance(value, dict) and len(at) < 2:
        for key in filter(value.__contains__, _TEXT_KEYS):
            yield from _places(value[key], (*at, key))


def _at(value: Any, place: Place) -> Any:
    for step in place:
        value = value[step]
    return value


def _put(value: Any, place: Place, new: Any) -> Any:
    if not place:
        return new
    copy = value.copy()
    copy[place[0]] = _put(value[place[0]], place[1:], new)
    return copy


def _fitted(new: Any, shape: Any) -> Any:
    """`new` in the shape of the original, and blank wherever it does not fit or is missing."""
    if isinstance(shape, dict):
        return _fitted_table(new, shape)
    if isinstance(shape, list):
        items = list(new) if isinstance(new, (list, tuple)) else [None] * len(shape)
        return [_fitted(item, like) for item, like in zip(items, shape, strict=False)]
    return new if type(new) is type(shape) else type(shape)()


def _fitted_table(new: Any, shape: dict[str, Any]) -> dict[str, Any]:
    """A key may be data, as a question is in a table of answers. It must not be brought back."""
    given = new if isinstance(new, Mapping) else _tags_of(shape)
    renamed = {key: item for key, item in given.items() if key not in shape and item is not None}
    kept = (key for key in shape if key in given or (not renamed and _FIELD_NAME.fullmatch(key)))
    return {key: _fitted(given.get(key), shape[key]) for key in kept} | renamed


def _tags_of(table: dict[str, Any]) -> dict[str, str]:
    """Whatever else stands under such a key is content."""
    tags = {key: table.get(key) for key in _TAGS}
    return {key: tag for key, tag in tags.items() if isinstance(tag, str) and _TAG.fullmatch(tag)}
