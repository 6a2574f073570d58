"""Rules as TOML that is pleasant to edit."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from toolveto_common.text import counted
from toolveto_workbench._learning.rules import Draft

_WIDTH = 100
_INDENT = "  "


def lay_out(drafts: Sequence[Draft], calls: int) -> str:
    head = [
        f"# Learned from {counted(calls, 'call')}. It allows what was done, not what is safe,",
        "# so read it before you use or share it. Anything else is asked about.",
        "version = 1",
        'default = "ask"',
    ]
    return "\n\n".join(["\n".join(head), *map(_rule, drafts)]) + "\n"


def _rule(draft: Draft) -> str:
    comment = textwrap.wrap(draft.comment, _WIDTH, initial_indent="# ", subsequent_indent="# ")
    pairs = [_pair(key, value) for key, value in {"id": draft.id, **draft.keys}.items()]
    return "\n".join([*comment, "[[rules]]", *pairs])


def _pair(key: str, value: Any) -> str:
    if key == "scope" and len(value) == 1:
        value = value[0]
    line = f"{key} = {_spell(value, wrap=False)}"
    return line if len(line) <= _WIDTH else f"{key} = {_spell(value, wrap=True)}"


def _spell(value: Any, *, wrap: bool) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{k} = {_spell(v, wrap=wrap)}' for k, v in value.items())} }}"
    if isinstance(value, list):
        items = [_spell(item, wrap=False) for item in value]
        return _wrapped(items) if wrap else f"[{', '.join(items)}]"
    if isinstance(value, Decimal):
        return f"{value:,f}".replace(",", "_")
    # For printable text, JSON's escapes are TOML's. ASCII survives any terminal's encoding.
    return "".join(
        c if c.isascii() else f"\\U{ord(c):08X}" for c in json.dumps(value, ensure_ascii=False)
    )


def _wrapped(items: list[str]) -> str:
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) + 2 <= _WIDTH:
            lines[-1] += f" {item},"
        else:
            lines.append(f"{_INDENT}{item},")
    return "\n".join(["[", *lines, "]"])
