"""What the linter reports."""

from __future__ import annotations

from typing import Literal, get_args

import attrs

Code = Literal[
    "shadowed",
    "overruled",
    "contradictory",
    "outside-floor",
    "source-denied",
    "writing-read-pattern",
    "text-match",
    "idle-allowlist",
    "unknown-tool",
    "bare-tool-name",
    "unknown-path",
    "ungoverned-tool",
]
CODES: tuple[Code, ...] = get_args(Code)


@attrs.frozen
class Finding:
    code: Code
    file: str
    line: int | None
    #: A rule's id, or "floor". None for a finding about a tool.
    rule: str | None
    cause: str
    fix: str
    tool: str | None = None
