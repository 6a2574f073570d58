"""Turning a response into the Result that rules see, and their Result back into a response.

The reply is built only from what the rules gave back, so whatever they drop stays dropped.
"""

import base64
import contextlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

import attrs

from toolveto import Call, Result, ToolError, thaw
from toolveto_cli import json_text
from toolveto_mcp.protocol import messages
from toolveto_mcp.protocol.messages import CALL, PROMPT, READ, Message, table_of, text_block
from toolveto_mcp.protocol.tools import Tool

_ENVELOPE = "envelope"
_STRUCTURED = "structuredContent"
_ITEMS = {CALL: "content", READ: "contents", PROMPT: "messages"}
# A client rejects a result without these.
_FRAME = ("resultType", "ttlMs", "cacheScope")
# With text blocks and structured content, these are all that most results have.
_PLAIN = (("isError", False), ("resultType", "complete"))
_MISFIT = (
    "The tool ran, but the policy changed its result, which no longer fits the tool's output "
    "schema. The changed result follows."
)

#: Which part of a structured value the text repeats.
_View = tuple[str, ...]


def expose_prose(call: Call, result: Result) -> Result | None:
    """A post_tool handler, last before truncation, which looks only at data.

    It moves into the data any text that says more than the structured value beside it.
    """
    envelope = dict(table_of(result.metadata.get(_ENVELOPE)))
    if "prose" not in envelope:
        return None
    data = {_STRUCTURED: result.data, "text": envelope.pop("prose")}
    metadata = {**result.metadata, _ENVELOPE: {**envelope, "exposed": True}}
    return Result(data, result.error, metadata)


@attrs.frozen
class Returned:
    """A server's final response to a tool call, a resource read or a prompt."""

    request: Message
    response: Message
    tool: Tool
    _texts: list[str] = attrs.field(init=False)
    _view: _View | None = attrs.field(init=False)
    #: It holds nothing but its data, so there is no envelope for rules and masks to scan.
    _is_bare: bool = attrs.field(init=False)

    @_texts.default
    def _find_texts(self) -> list[str]:
        return [holder["text"] for holder in self._holders(self._body)]

    @_view.default
    def _find_view(self) -> _View | None:
        return None if self._structured is None else _view_of(self._texts, self._structured)

    @_is_bare.default
    def _find_bare(self) -> bool:
        has_prose = self._structured is not None and self._view is None
        if has_prose or self.request["method"] != CALL:
            return False
        return self._body.get("content") == list(map(text_block, self._texts)) and all(
            item in _PLAIN for item in self._body.items() if item[0] not in ("content", _STRUCTURED)
        )

    @property
    def _body(self) -> Message:
        return table_of(self.response.get("result"))

    @property
    def _structured(self) -> Any:
        return self._body.get(_STRUCTURED)

    def unpack(self) -> Result:
        if "error" in self.response:
            error = self.response["error"]
            details = {"data": thaw(error["data"])} if "data" in error else {}
            return Result(
                error=ToolError(message=_spell(error.get("message", "")), details=details)
            )
        if self._is_bare:
            return Result(
                "\n".join(self._texts) if self._structured is None else thaw(self._structured)
            )
        rest = thaw(self._body)
        structured, text = rest.pop(_STRUCTURED, None), "\n".join(self._texts)
        for holder in self._holders(rest):
            holder["text"] = ""
        envelope = {"result": rest}
        if rest.get("isError") is True:
            return Result(structured, text, {_ENVELOPE: envelope})
        if structured is not None and self._texts and self._view is None:
            envelope["prose"] = text
        return Result(text if structured is None else structured, None, {_ENVELOPE: envelope})

    def repack(self, final: Result) -> Message:
        error, asked = final.error, self.request
        if error and error.code == "permission_denied":
            return messages.refusal(asked, error.message)
        if "error" in self.response:
            return self._failure(final)
        if error and asked["method"] != CALL:
            return messages.refusal(asked, error.message)
        envelope = table_of(final.metadata.get(_ENVELOPE))
        body = self._without_data(envelope)
        if error or self._body.get("isError") is True:
            body["isError"] = True
        if self._structured is None:
            self._write(body, error.message if error else _spell(final.data))
        elif envelope.get("exposed"):
            both = table_of(final.data)
            self._write_structured(body, both.get(_STRUCTURED), both.get("text"), error)
        else:
            self._write_structured(body, final.data, envelope.get("prose"), error)
        if not self._is_bare:
            self._mend_binaries(body)
        return messages.success(asked["id"], body)

    def _without_data(self, envelope: Message) -> Message:
        if self._is_bare:
            return {key: value for key, value in _PLAIN if key in self._body}
        frame = {key: self._body[key] for key in _FRAME if key in self._body}
        return thaw(table_of(envelope.get("result"))) or frame

    def _mend_binaries(self, body: Message) -> None:
        """A client rejects the whole result if a placeholder stands where base64 should."""
        key = _ITEMS[self.request["method"]]
        sent = {table[field] for table, field in _binaries(self._body.get(key))}
        for table, field in _binaries(body.get(key)):
            if table[field] not in sent:
                try:
                    base64.b64decode(table[field], validate=True)
                except ValueError:
                    table[field] = base64.b64encode(table[field].encode(errors="replace")).decode()

    def _failure(self, final: Result) -> Message:
        code = self.response["error"].get("code")
        error = final.error or ToolError(message=_spell(final.data))
        code = code if type(code) is int else messages.INTERNAL_ERROR
        reply = messages.failure(self.request["id"], code, error.message)
        if "data" in error.details:
            reply["error"]["data"] = error.details["data"]
        return reply

    def _write_structured(
        self, body: Message, data: Any, prose: Any, error: ToolError | None
    ) -> None:
        is_same = data == self._structured
        if is_same or (isinstance(data, type(self._structured)) and self.tool.may_return(data)):
            body[_STRUCTURED] = data
        if error and (is_same or self._body.get("isError") is not True):
            self._write(body, error.message)
        elif is_same and self._view is not None:
            self._fill(body, self._texts)
        elif is_same and (prose is not None or not self._texts):
            self._write(body, _spell(prose))
        else:
            # Any of the old text may repeat what was changed, so it is all written anew.
            parts = dict(_views(data)).get(self._view or ())
            texts = [_spell(part) for part in parts or [data]]
            self._fill(body, texts, in_place=self._view is not None)
        if _STRUCTURED not in body and self.tool.output_schema and not body.get("isError"):
            body.update(isError=True, content=[text_block(_MISFIT), *body.get("content", [])])

    def _write(self, body: Message, text: str) -> None:
        """Put joined text back. If it has as many lines as before, each block gets its own."""
        counts = [each.count("\n") + 1 for each in self._texts] if len(self._texts) > 1 else []
        if sum(counts) == text.count("\n") + 1:
            lines = iter(text.split("\n"))
            self._fill(body, ["\n".join(islice(lines, count)) for count in counts])
        else:
            self._fill(body, [text] if text or self._texts else [])

    def _fill(self, body: Message, texts: list[str], *, in_place: bool = True) -> None:
        key, holders = _ITEMS[self.request["method"]], self._holders(body)
        if in_place and len(holders) == len(texts):
            for holder, text in zip(holders, texts, strict=True):
                holder["text"] = text
            body.setdefault(key, [])
        else:
            others = [item for item in _list_of(body.get(key)) if _holder(item) is None]
            body[key] = [*map(self._new_item, texts), *others]

    def _new_item(self, text: str) -> Message:
        if self.request["method"] == READ:
            return {"uri": self.request["params"]["uri"], "text": text}
        block = text_block(text)
        return {"role": "user", "content": block} if self.request["method"] == PROMPT else block

    def _holders(self, body: Message) -> list[Message]:
        items = _list_of(body.get(_ITEMS[self.request["method"]]))
        return [holder for item in items if (holder := _holder(item)) is not None]


def _holder(item: object) -> Message | None:
    """The table that has an item's text: itself, a prompt's block, or an embedded resource."""
    table = table_of(item)
    for key in ("content", "resource"):
        if isinstance(table.get("text"), str):
            break
        table = table_of(table.get(key)) or table
    return table if isinstance(table.get("text"), str) else None


def _binaries(items: object) -> Iterator[tuple[Message, str]]:
    """Where items keep base64: in an image, a sound or a resource, perhaps in a prompt's block."""
    for item in map(table_of, _list_of(items)):
        block = table_of(item.get("content")) or item
        table = table_of(block.get("resource")) or block
        yield from ((table, key) for key in ("blob", "data") if isinstance(table.get(key), str))


def _list_of(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _views(structured: Any) -> Iterator[tuple[_View, list[Any]]]:
    """The ways in which servers repeat a structured value as blocks of text."""
    yield ("whole",), [structured]
    for key, value in table_of(structured).items():
        yield ("field", key), [value]
        if isinstance(value, list):
            yield ("items", key), value


def _view_of(texts: list[str], structured: Any) -> _View | None:
    readings: list[list[Any]] = [[text] for text in texts]
    for reading in readings:
        with contextlib.suppress(json_text.JsonError):
            reading.append(json_text.parse(reading[0]))
    for view, parts in _views(structured):
        if len(parts) == len(texts) and all(map(list.__contains__, readings, parts)):
            return view
    return None


def _spell(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json_text.dump_readable(value)
