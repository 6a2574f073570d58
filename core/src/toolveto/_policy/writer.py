"""Writing a policy as a person would: a block for each rule, and a line for each test."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tomli_w

_BLOCKS = ("rules", "floor", "tests")


def to_toml(document: Mapping[str, Any]) -> str:
    """The document as TOML, in the current version of the format."""
    head = {key: value for key, value in document.items() if key not in _BLOCKS}
    if not any(document.get(key) for key in ("rules", "floor", "default", "include")):
        head["rules"] = []  # A file that says nothing would be refused.
    parts = [tomli_w.dumps(_without_nulls({"version": 1, **head}))]
    for block in _BLOCKS:
        for table in _without_nulls(document.get(block, [])):
            parts.append("\n".join([f"[[{block}]]", *map(_pair, table.items()), ""]))
    return "\n".join(parts)


# tomli-w spells keys and values. Left to itself, it would give each matcher a section.
def _pair(item: tuple[str, Any]) -> str:
    key = tomli_w.dumps({item[0]: 0}).removesuffix(" = 0\n")
    return f"{key} = {_inline(item[1])}"


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(map(_pair, value.items()))} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")


def _without_nulls(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if value is None:
        raise ValueError("has null in a list, which TOML cannot hold. Remove it.")
    return list(map(_without_nulls, value)) if isinstance(value, (list, tuple)) else value
