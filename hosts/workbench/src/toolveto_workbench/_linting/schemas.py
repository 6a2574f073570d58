"""Tools as their schemas describe them, in MCP's, OpenAI's or Anthropic's form."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from toolveto_common import json_text
from toolveto_common.errors import InputError
from toolveto_common.files import read_text
from toolveto_common.schemas import may_have

_MOST_MIB = 64
_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READING = re.compile("get|list|read|search|find|show|describe|view|check|count|fetch|preview")
_CHANGING = re.compile(
    "add|append|apply|approve|book|cancel|charge|commit|create|delete|deploy|destroy|drop|edit|"
    "exec|execute|grant|insert|install|kill|merge|modify|move|pay|publish|push|refund|remove|"
    "rename|reset|revoke|run|send|set|terminate|update|upload|write"
)


@attrs.frozen(eq=False)
class Tool:
    """One tool, as its definition describes it."""

    name: str
    #: None if it is in no MCP server. Empty if it is in one whose name was not given.
    server: str | None
    schema: Any
    annotations: dict[str, Any]
    #: The schema of its results, if it has one.
    output: Any = None

    @classmethod
    def described(cls, definition: dict[str, Any], server: str | None) -> Tool:
        schema = next((definition[key] for key in _SCHEMA_KEYS if key in definition), None)
        hints = definition.get("annotations")
        server = server or ("" if "inputSchema" in definition else server)
        hints = hints if isinstance(hints, dict) else {}
        output = definition.get("outputSchema", definition.get("output_schema"))
        return cls(definition["name"], server, schema, hints, output)

    @property
    def full_name(self) -> str:
        return f"{self.server}:{self.name}" if self.server else self.name

    def sign_of_change(self) -> str | None:
        """What says that it changes things, if anything does."""
        if self.annotations.get("readOnlyHint") is True:
            return None
        if self.annotations.get("readOnlyHint") is False or self.annotations.get("destructiveHint"):
            return "its annotations"
        for word in map(str.lower, _WORDS.findall(self.name)[:2]):
            if _READING.fullmatch(word):
                break
            if _CHANGING.fullmatch(word):
                return "its name"
        return None

    def may_have(self, steps: Sequence[str]) -> bool:
        """Whether a call may have this path. False only if the schema rules it out."""
        return may_have(self.schema, steps)

    def may_return(self, steps: Sequence[str]) -> bool:
        """Whether a result may have this path. False only if the output schema rules it out."""
        return may_have(self.output, steps)


def read_tools(path: Path, server: str | None) -> list[Tool]:
    """The tools in a file: a list, or a request or a `tools/list` response that has one."""
    try:
        data = json_text.parse(read_text(path, most_mib=_MOST_MIB))
    except json_text.JsonError as error:
        raise InputError(f"{path}: {error}") from None
    for key in ("result", "tools", "functions"):
        if isinstance(data, dict):
            data = data.get(key, data)
    if not (isinstance(data, list) and data):
        raise InputError(f'{path}: lists no tools. Give a JSON list, or an object with "tools".')
    tools = []
    for number, item in enumerate(data, 1):
        table = item if isinstance(item, dict) else {}
        kind = table.get("type", "function")
        definition = table.get(kind, table) if kind in ("function", "custom") else table
        name = definition.get("name") if isinstance(definition, dict) else None
        if isinstance(name, str) and name.strip():
            tools.append(Tool.described(definition, server))
        elif kind in ("function", "custom"):  # The others run at the provider, and need no name.
            raise InputError(f'{path}: tool {number} has no "name". Give each tool one.')
    return tools
