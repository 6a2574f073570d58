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
        return self._may_have(self.schema, tuple(steps), set())

    def may_return(self, steps: Sequence[str]) -> bool:
        """Whether a result may have this path. False only if the output schema rules it out."""
        return attrs.evolve(self, schema=self.output).may_have(steps)

    def _may_have(self, schema: Any, steps: tuple[str, ...], seen: set[tuple[int, int]]) -> bool:
        if not steps or steps[0] == "**" or not isinstance(schema, dict):
            return schema is not False
        if (id(schema), len(steps)) in seen:
            return False
        seen.add((id(schema), len(steps)))
        parts = [self._follow(schema["$ref"])] if "$ref" in schema else []
        for key in ("anyOf", "oneOf", "allOf"):
            parts += _as_list(schema.get(key, []))
        parts += [schema[key] for key in ("then", "else") if key in schema]
        if any(self._may_have(part, steps, seen) for part in parts):
            return True
        if parts and not schema.keys() & {"properties", "items", "additionalProperties"}:
            return False
        return any(self._may_have(each, steps[1:], seen) for each in _inside(schema, steps[0]))

    def _follow(self, reference: object) -> Any:
        """What a local reference points to. Any other could be anything."""
        head, *steps = str(reference).split("/")
        found = self.schema if head == "#" else None
        for step in steps:
            found = found.get(step) if isinstance(found, dict) else None
        return found


def _inside(schema: dict[str, Any], step: str) -> list[Any]:
    """The schemas of what one step finds. True stands for anything."""
    types = _as_list(schema.get("type", []))
    properties = schema.get("properties")
    is_open = schema.keys() & {"patternProperties", "dependentSchemas", "unevaluatedProperties"}
    # Text may hold JSON, and a path goes on into it.
    if is_open or "string" in types or not (types or properties is not None or "items" in schema):
        return [True]
    found = []
    if ("array" in types or "items" in schema) and (step == "*" or step.isdecimal()):
        found += _as_list(schema.get("items", True)) + _as_list(schema.get("prefixItems", []))
    if isinstance(properties, dict):
        found += [each for name, each in properties.items() if step in (name, "*")]
        if step not in properties:
            found.append(schema.get("additionalProperties", False))
    elif "object" in types:
        found.append(schema.get("additionalProperties", True))
    return found


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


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
