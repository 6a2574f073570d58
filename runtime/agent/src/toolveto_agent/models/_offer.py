"""Tools in a form that providers accept: at most 128, each with a plain object for its schema."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import msgspec

from toolveto_agent.models._request import Json, past_call
from toolveto_agent.models.interface import Entry, ModelCall, Prompt, Reply

_MOST_TOOLS = 128
_UNIONS = ("oneOf", "anyOf", "allOf")
_NOT_AT_THE_TOP = (*_UNIONS, "enum", "const", "not")
_MOVED = "top_level"
_LARGEST_BOUND = 1000


class _Relayed(msgspec.Struct):
    name: str
    arguments: msgspec.Raw = msgspec.Raw(b"{}")


class Offer:
    """The tools of one request. Those beyond the limit are called through one more, the relay.

    The relay exists only on the wire, so the loop and the policy see calls of the real tools.
    """

    def __init__(self, tools: Sequence[Mapping[str, Any]]) -> None:
        self._relay = "call_tool"
        self._relayed: dict[str, Mapping[str, Any]] = {}
        if len(tools) > _MOST_TOOLS:
            while any(_name(tool) == self._relay for tool in tools):
                self._relay += "_"
            # A provider's tools have its name as a prefix. The agent's own are offered first.
            tools = sorted(tools, key=lambda tool: "__" in _name(tool))
            tools, rest = tools[: _MOST_TOOLS - 1], tools[_MOST_TOOLS - 1 :]
            self._relayed = {_name(tool): tool["function"] for tool in rest}
        self._direct = [_without_large_bounds(_with_plain_schema(tool)) for tool in tools]

    def put_into(self, prompt: Prompt) -> Prompt:
        if not self._relayed:
            return attrs.evolve(prompt, tools=self._direct)
        entries = list(map(self._as_it_was_said, prompt.entries))
        return attrs.evolve(prompt, entries=entries, tools=[*self._direct, self._relay_tool()])

    def read(self, reply: Reply) -> Reply:
        return attrs.evolve(reply, calls=tuple(map(self._unwrapped, reply.calls)))

    def _relay_tool(self) -> Json:
        listed = "\n".join(json.dumps(each, ensure_ascii=False) for each in self._relayed.values())
        properties = {
            "name": {"type": "string", "description": f"The name of one of these tools:\n{listed}"},
            "arguments": {
                "type": "object",
                "description": "The arguments, which must fit that tool's parameters.",
                "properties": {},
                "additionalProperties": True,
            },
        }
        function = {
            "name": self._relay,
            "description": "Call one of the further tools that are listed under `name`.",
            "parameters": {"type": "object", "properties": properties, "required": [*properties]},
        }
        return {"type": "function", "function": function}

    def _as_it_was_said(self, entry: Entry) -> Entry:
        calls = tuple(map(self._wrapped, entry.calls))
        return attrs.evolve(entry, calls=calls) if calls else entry

    def _wrapped(self, call: ModelCall) -> ModelCall:
        if call.name not in self._relayed:
            return call
        relayed = _Relayed(call.name, msgspec.Raw(past_call(call)["arguments"]))
        return ModelCall(call.id, self._relay, msgspec.json.encode(relayed).decode())

    def _unwrapped(self, call: ModelCall) -> ModelCall:
        if not self._relayed or call.name != self._relay:
            return call
        try:
            relayed = msgspec.json.decode(call.arguments, type=_Relayed)
        except (msgspec.DecodeError, RecursionError):
            return call
        arguments = bytes(relayed.arguments).decode()
        # Models often write nested arguments as a string of JSON.
        if arguments.startswith('"'):
            arguments = json.loads(arguments)
        return ModelCall(call.id, relayed.name, arguments)


def _name(tool: Mapping[str, Any]) -> str:
    return str(tool["function"]["name"])


def _without_large_bounds(node: Any) -> Any:
    """A tool, or a part of one, less its large upper bounds on length. Calls are still checked.

    llama.cpp unrolls each bound into its grammar, and one that is too large voids all of it.
    """
    if isinstance(node, list):
        return list(map(_without_large_bounds, node))
    if not isinstance(node, Mapping):
        return node
    return {
        key: value if key in ("const", "default", "enum") else _without_large_bounds(value)
        for key, value in node.items()
        if not (key in ("maxLength", "maxItems") and type(value) is int and value > _LARGEST_BOUND)
    }


def _with_plain_schema(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """The tool with any union at the top of its schema put in words. Calls are still checked."""
    schema = tool["function"].get("parameters") or {}
    moved = {key: schema[key] for key in _NOT_AT_THE_TOP if key in schema}
    if not moved:
        return tool
    forms: dict[str, list[Any]] = {}
    for branch in _branches(schema, schema, set()):
        for name, form in branch.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    words = f"The arguments must also fit this schema: {json.dumps(moved, ensure_ascii=False)}"
    plain: Json = {key: value for key, value in schema.items() if key not in moved} | {
        "type": "object",
        "description": f"{schema.get('description', '')} {words}".lstrip(),
        "properties": {
            k: each[0] if len(each) == 1 else {"anyOf": each} for k, each in forms.items()
        }
        | schema.get("properties", {}),
    }
    # A reference may point into a union, which must then still be somewhere.
    if any(f'"$ref": "#/{key}/' in json.dumps(plain) for key in moved):
        written = json.dumps(plain | {"$defs": {**plain.get("$defs", {}), _MOVED: moved}})
        for key in moved:
            written = written.replace(f'"$ref": "#/{key}/', f'"$ref": "#/$defs/{_MOVED}/{key}/')
        plain = json.loads(written)
    return {**tool, "function": {**tool["function"], "parameters": plain}}


def _branches(node: Any, root: Json, followed: set[str]) -> Iterator[Json]:
    """A schema and all that it is a union of, through references to its definitions."""
    if not isinstance(node, dict):
        return
    yield node
    if (reference := node.get("$ref")) and reference not in followed:
        followed.add(reference)
        table, _, name = reference.removeprefix("#/").partition("/")
        if table in ("$defs", "definitions"):
            yield from _branches(root.get(table, {}).get(name), root, followed)
    for key in _UNIONS:
        for branch in node.get(key, ()):
            yield from _branches(branch, root, followed)
