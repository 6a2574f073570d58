"""The shape of a tool's response, which a replacement has to keep.

Claude Code drops a replacement of the wrong shape and uses the original. This module must work
when the kernel cannot be imported, since a result is withheld then too.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from toolveto_coding_agents._events import Event, Replacement

Place = tuple[str | int, ...]

# Where built-in tools put the text that the model reads.
_TEXT_KEYS = ("stdout", "stderr", "output", "file", "content", "result", "text")
# The fields that name a shape's variant, which even a blank response needs.
_TAGS = ("type", "mode", "status", "media_type", "mimeType")
_TAG = re.compile(r"[a-zA-Z_-]{1,32}|[a-z]+/[a-z.+-]{1,32}")
_FIELD_NAME = re.compile(r"[A-Za-z_]\w{0,38}", re.ASCII)


def is_from_mcp(event: Event) -> bool:
    """Whether the response is an MCP tool's, which may take any shape."""
    return bool(event.mcp_names) or event.tool.startswith(("mcp__", "MCP:"))


def withheld(event: Event, message: str) -> Replacement:
    """A response that holds nothing but a message."""
    response: Any = event.response
    if not isinstance(response, (dict, list)):
        response = message
    elif is_from_mcp(event):
        blocks = [{"type": "text", "text": message}]
        response = blocks if isinstance(response, list) else {"content": blocks, "isError": True}
    else:
        response = holder = fitted(None, response)
        if place := next(iter(texts_in(event.response)), None):
            for step in place[:-1]:
                holder = holder[step]
            holder[place[-1]] = message
    return Replacement(response, message, is_withheld=True)


def texts_in(response: Any) -> dict[Place, str]:
    """The texts of a built-in tool's response that a model reads, by place."""
    return dict(_texts(response, ()))


def _texts(value: Any, at: Place) -> Iterator[tuple[Place, str]]:
    if isinstance(value, str):
        yield at, value
    elif isinstance(value, list):
        for index, block in enumerate(value):
            is_block = isinstance(block, dict) and block.keys() <= {"type", "text", "annotations"}
            if is_block and isinstance(block.get("text"), str):
                yield (*at, index, "text"), block["text"]
    elif isinstance(value, dict) and len(at) < 2:
        for key in filter(value.__contains__, _TEXT_KEYS):
            yield from _texts(value[key], (*at, key))


def fitted(new: Any, shape: Any) -> Any:
    """A new value in the shape of the original, blank wherever it does not fit or is missing."""
    if isinstance(shape, dict):
        return _fitted_table(new, shape)
    if isinstance(shape, list):
        items = list(new) if isinstance(new, (list, tuple)) else [None] * len(shape)
        return [fitted(item, like) for item, like in zip(items, shape, strict=False)]
    return new if type(new) is type(shape) else type(shape)()


def _fitted_table(new: Any, shape: dict[str, Any]) -> dict[str, Any]:
    """A table in the original's shape. A key that may be data, and was removed, stays out."""
    given = new if isinstance(new, Mapping) else _tags_of(shape)
    renamed = {key: item for key, item in given.items() if key not in shape and item is not None}
    kept = (key for key in shape if key in given or (not renamed and _FIELD_NAME.fullmatch(key)))
    return {key: fitted(given.get(key), shape[key]) for key in kept} | renamed


def _tags_of(table: dict[str, Any]) -> dict[str, str]:
    """The fields that say which variant of a shape a table is, if they hold no content."""
    tags = {key: table.get(key) for key in _TAGS}
    return {key: tag for key, tag in tags.items() if isinstance(tag, str) and _TAG.fullmatch(tag)}
