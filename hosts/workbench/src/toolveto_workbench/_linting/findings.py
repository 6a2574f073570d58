"""What the linter reports."""

from __future__ import annotations

import attrs

#: The linter's own codes, and those of the kinds that come with toolveto.
CODES = (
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
)


@attrs.frozen
class Finding:
    """One mistake in a policy, with its place and its fix."""

    code: str
    file: str
    line: int | None
    #: A rule's id, or "floor". None for a finding about a tool.
    rule: str | None
    cause: str
    fix: str
    tool: str | None = None
