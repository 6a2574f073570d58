"""Editors render Markdown, in which a tool's text could hide words or load an image."""

import re

from acp import schema


def fenced(text: str) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}\n{text}\n{fence}"


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=encodable(text))


def encodable(text: str) -> str:
    """A model or a file name may give half of a surrogate pair, which UTF-8 cannot carry."""
    return text.encode(errors="backslashreplace").decode()
