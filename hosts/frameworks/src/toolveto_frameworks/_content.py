"""Content that is a list of blocks, such as text and images, parted into its text and the rest."""

from __future__ import annotations

import json
from typing import Any

from toolveto import Result


def split_blocks(content: Any) -> tuple[Any, list[Any] | None]:
    """The text, and the blocks with theirs left out. Other content comes back whole."""
    if not isinstance(content, list) or not any(map(_is_text, content)):
        return content, None
    text = "\n".join(block["text"] for block in content if _is_text(block))
    return text, [block | {"text": ""} if _is_text(block) else block for block in content]


def join_blocks(text: str, blocks: list[Any]) -> list[Any]:
    """The blocks with all the text in the first that had any."""
    first = next((at for at, block in enumerate(blocks) if _is_text(block)), None)
    rest = [block for block in blocks if not _is_text(block)]
    holder = {"type": "text"} if first is None else blocks[first]
    rest.insert(first or 0, holder | {"text": text})
    return rest


def text_of(result: Result) -> str:
    """An error's message, or the data as text."""
    if result.error:
        return result.error.message
    if isinstance(result.data, str):
        return result.data
    return json.dumps(result.data, ensure_ascii=False, default=str)


def _is_text(block: object) -> bool:
    return (
        isinstance(block, dict)
        and block.get("type") == "text"
        and isinstance(block.get("text"), str)
    )
