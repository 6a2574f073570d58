"""An agent's rules in a policy's terms, and what was changed or lost on the way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import attrs

from toolveto_common import portable

Verdict = Literal["allow", "ask", "deny"]
#: What became of a rule that could not be carried over exactly.
Change = Literal["widened", "narrowed", "dropped", "left to the agent"]


@attrs.frozen
class Test:
    """A matcher test. Rules that differ only in its values become one rule."""

    path: str
    op: str
    values: tuple[str, ...] = ()
    #: The test's other keys, such as `exact`.
    options: tuple[tuple[str, Any], ...] = ()
    path_key: Literal["param_path", "call_path"] = "param_path"

    @staticmethod
    def of_tool(names: Iterable[str]) -> Test:
        """A test that the tool has one of these names, in which `*` is any text."""
        return Test("tool", "glob", tuple(dict.fromkeys(names)), path_key="call_path")

    def with_values(self, values: Iterable[str] = ()) -> Test:
        return attrs.evolve(self, values=tuple(dict.fromkeys(values)))

    def as_table(self) -> dict[str, Any]:
        value = self.values[0] if len(self.values) == 1 else list(self.values)
        return {self.path_key: self.path, "op": self.op, **dict(self.options), "value": value}


@attrs.frozen
class Entry:
    """One of the agent's rules, or a part of one, as a policy would put it."""

    verdict: Verdict
    scope: tuple[str, ...]
    #: Where the agent's rule is written.
    place: str
    test: Test | None = None
    #: More tests that must hold.
    conditions: tuple[Test, ...] = ()
    unless: Test | None = None
    reason: str = ""


@attrs.frozen
class Note:
    """A rule or a setting that was not carried over exactly. It holds no secret."""

    change: Change
    cause: str
    place: str


@attrs.frozen
class Example:
    """A shell line, and what the agent's rules say of it. None means nothing."""

    command: str
    verdict: Verdict | None
    place: str


@attrs.define
class Conversion:
    """All that was read from one agent's files."""

    #: The agent's name in prose.
    title: str
    #: The portable name for each of the agent's own names of tools.
    tools: Mapping[str, str]
    entries: list[Entry] = attrs.Factory(list)
    notes: list[Note] = attrs.Factory(list)
    examples: list[Example] = attrs.Factory(list)

    def add(self, *entries: Entry) -> None:
        self.entries += entries

    def note(self, change: Change, place: str, cause: str) -> None:
        self.notes.append(Note(change, cause, place))

    def scope_of(self, tool: str) -> str:
        """A tool's portable name, or its own if the portable one would say too much."""
        name = self.tools.get(tool, tool)
        alike = [own for own, other in self.tools.items() if other == name]
        # A rule for the agent's main tool for files or commands is meant for the others too.
        is_main = name in portable.ARGUMENTS and alike[:1] == [tool]
        return name if is_main or alike == [tool] else tool
