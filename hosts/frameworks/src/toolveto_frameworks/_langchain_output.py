"""A LangChain tool's output as the Result that rules see, and the output for what they leave."""

import contextlib
import copy
import dataclasses
import json
from collections.abc import Callable
from typing import Any

import attrs
from langchain_core.messages import BaseMessage, ToolCall, ToolMessage, convert_to_messages
from langgraph.types import Command, Send

from toolveto import ARTIFACT, Result
from toolveto_common.results import Blocks, Parts, are_blocks, text_block, text_of

_Change = Callable[[Any], Any]

# The fields of a message that are not ids, names or statuses.
_CONTENT_FIELDS = ("content", "artifact", "additional_kwargs", "response_metadata", "tool_calls")


class Output:
    """A tool's output. Its reply to the call is the data, and all else is the artifact."""

    def __init__(
        self, output: Any, call: ToolCall, deltas: list[Any], is_mcp: bool = False
    ) -> None:
        self._output = output
        self._call = call
        self._deltas = deltas
        self._reply: ToolMessage | None = None
        self._others: list[Any] = []
        self._mapped(output, self._others.append)
        content = self._reply.content if self._reply else None
        self._has_failed = self._reply is not None and self._reply.status == "error"
        has_blocks = isinstance(content, list) and (is_mcp or are_blocks(content))
        self._blocks = list(map(_without_id, content or ())) if has_blocks else None
        self._parts = Parts(self._blocks or [], Blocks(), is_error=self._has_failed)

    def result(self) -> Result:
        content = self._reply.content if self._reply else None
        if self._blocks:
            result = self._parts.result()
        elif self._has_failed:
            result = Result(error=text_of(content))
        else:
            data = _structured(content)
            result = Result(data, shown_as_text=not isinstance(data, str))
        if not (self._others or self._deltas):
            return result
        artifact = [*self._others, self._deltas]
        return attrs.evolve(result, metadata={**result.metadata, ARTIFACT: artifact})

    def rebuilt(self, final: Result) -> tuple[Any, list[Any]]:
        """The output and the deltas. If a rule has dropped the artifact, only the reply is left."""
        fields = {"content": self._content(final), "status": "error" if final.error else "success"}
        expected = len(self._others) + 1
        artifact = final.metadata.get(ARTIFACT, [[]])
        if not (isinstance(artifact, list) and len(artifact) == expected):
            return reply_to(self._call, **fields), []
        others = iter(artifact)
        return self._mapped(self._output, lambda _: next(others), fields), artifact[-1]

    def _content(self, final: Result) -> Any:
        if self._blocks and self._reply:
            blocks = self._parts.rebuilt(final)
            return self._reply.content if blocks == self._blocks else blocks
        data = final.error.message if final.error else final.data
        if isinstance(data, str) or are_blocks(data):
            return data
        is_list = self._reply is not None and isinstance(self._reply.content, list)
        return data if is_list and isinstance(data, list) else _as_json(data)

    def _mapped(self, value: Any, change: _Change, reply: dict[str, Any] | None = None) -> Any:
        """A copy with each piece of other content changed, and with the `reply`'s new fields."""

        def message(given: Any) -> Any:
            if isinstance(given, tuple) and len(given) == 2:  # A role and its text.
                return given[0], change(given[1])
            if isinstance(given, dict):
                if given.get("tool_call_id") != self._call["id"]:
                    return given | {k: change(given[k]) for k in _CONTENT_FIELDS if given.get(k)}
                given = convert_to_messages([given])[0]
            if not isinstance(given, BaseMessage):
                return change(given)
            fields = {k: v for k in _CONTENT_FIELDS if _is_set(v := getattr(given, k, None))}
            is_reply = getattr(given, "tool_call_id", None) == self._call["id"]
            if is_reply and isinstance(given, ToolMessage) and not found:
                found.append(given)
                fields.pop("content", None)
                return given.model_copy(update=_each(fields, change) | (reply or {}))
            return given.model_copy(update=_each(fields, change))

        def visit(item: Any, key: object = None) -> Any:
            if isinstance(item, Command):
                update, goto = visit(item.update), visit(item.goto, "goto")
                resume = None if item.resume is None else change(item.resume)
                return dataclasses.replace(item, update=update, goto=goto, resume=resume)
            if isinstance(item, Send):
                sent = copy.copy(item)
                sent.arg = visit(item.arg)
                return sent
            if type(item) is list and (key in ("messages", "goto") or _holds_messages(item)):
                return [visit(each, key) for each in item]
            if isinstance(item, BaseMessage) or key == "messages":
                return message(item)
            if type(item) is dict and key is None:
                return {name: visit(each, name) for name, each in item.items()}
            return item if item is None or key == "goto" else change(item)

        found: list[ToolMessage] = []
        mapped = visit(value)
        self._reply = found[0] if found else None
        return mapped


def reply_to(call: ToolCall, **fields: Any) -> ToolMessage:
    return ToolMessage(tool_call_id=call["id"], name=call["name"], **fields)


def _each(fields: dict[str, Any], change: _Change) -> dict[str, Any]:
    return {name: change(value) for name, value in fields.items()}


def _is_set(value: object) -> bool:
    """Whether a field has content. It may be an array, which has no truth value."""
    return value is not None and not (type(value) in (str, list, dict) and not value)


def _holds_messages(items: list[Any]) -> bool:
    return any(isinstance(each, (BaseMessage, Command)) for each in items)


def _without_id(block: Any) -> Any:
    """A block without the id that LangChain gave it, which is not content."""
    if isinstance(block, str):
        return text_block(block)
    is_own = isinstance(block, dict) and str(block.get("id")).startswith("lc_")
    return {key: value for key, value in block.items() if key != "id"} if is_own else block


def _structured(content: Any) -> Any:
    """The dict or list that LangChain turned into this JSON text, or else the content."""
    if isinstance(content, str) and content.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(content)
            if _as_json(value) == content and not are_blocks(value):
                return value
    return content


def _as_json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, default=str)
