"""Arguments as a flat list of texts. A browser that parsed them would round large numbers."""

import json
from collections.abc import Iterator
from typing import Any

_DEEPEST = 4


def fields_of(args: Any) -> list[dict[str, Any]]:
    """Each value, with its path as `name`. Any that is not a string is written as JSON."""
    return [] if args in ({}, None) else list(_fields(args, "", 0))


def _fields(value: Any, name: str, depth: int) -> Iterator[dict[str, Any]]:
    children = _children(value, name) if depth < _DEEPEST else []
    for child_name, child in children:
        yield from _fields(child, child_name, depth + 1)
    if not children:
        is_text = isinstance(value, str)
        text = value if is_text else json.dumps(value, ensure_ascii=False)
        yield {"name": name, "text": text, "is_text": is_text}


def _children(value: Any, name: str) -> list[tuple[str, Any]]:
    if isinstance(value, dict):
        return [(_join(name, key), item) for key, item in value.items()]
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return [(f"{name}[{index}]", item) for index, item in enumerate(value)]
    return []


def _join(parent: str, key: str) -> str:
    # A key is quoted unless it is plain, so that one with a dot cannot pass for a nested one.
    written = key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)
    return f"{parent}.{written}" if parent else written
