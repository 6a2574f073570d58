"""An MCP server's tools as it describes them, and their responses as the Result that rules see."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, Self

import attrs

from toolveto import Result, ToolError, thaw
from toolveto_common.mcp import messages
from toolveto_common.mcp.headers import Marks, marks_in
from toolveto_common.mcp.messages import CALL, PROMPT, READ, Message, table_of
from toolveto_common.mcp_tools import hints_in
from toolveto_common.results import Blocks, Parts, text_block, text_for_model, text_of

_MOST_PAGES = 1000
_STRUCTURED = "structuredContent"
_ITEMS = {CALL: "content", READ: "contents", PROMPT: "messages"}
# The fields of the protocol itself. They hold no content, and a client needs them.
_FRAME: dict[str, tuple[object, ...]] = {
    "resultType": ("complete",),
    "cacheScope": ("public", "private"),
    "isError": (True, False),
    _STRUCTURED: (None,),
}
_MISFIT = (
    "The tool ran, but the policy changed its result, which no longer fits the tool's output "
    "schema. The changed result follows."
)


@attrs.frozen
class Tool:
    """What toolveto needs of a tool's definition."""

    name: str
    #: The annotations always have the four hints, as true or false.
    annotations: Message = attrs.field(default=None, converter=hints_in)
    output_schema: Any = None
    marks: Marks = attrs.Factory(dict)

    @classmethod
    def described(cls, definition: Message) -> Self:
        hints, marks = definition.get("annotations"), marks_in(definition.get("inputSchema"))
        return cls(definition["name"], hints, definition.get("outputSchema"), marks)

    def may_return(self, changed: object, original: object) -> bool:
        """Whether a client would accept a changed value. False if the schema cannot be used."""
        if self.output_schema is None:
            return True
        from jsonschema_rs import ReferencingError, validator_for

        try:
            # The validator takes only the plain types of JSON.
            changed, original = json.loads(json.dumps([changed, original]))
            # Not every client checks formats, so they count only if the server kept to them.
            check = validator_for(self.output_schema, validate_formats=True, retriever=_refuse)
            if not check.is_valid(original):
                check = validator_for(self.output_schema, validate_formats=False, retriever=_refuse)
            return check.is_valid(changed)
        except (TypeError, ValueError, ReferencingError):
            return False


def _refuse(_uri: str) -> NoReturn:
    raise ValueError("a server's schema must not make toolveto fetch a URL")


def definitions_in(page: Message) -> list[Message]:
    """The tools on one page of a list. One without a name could not be called."""
    tools = page.get("tools")
    listed = tools if isinstance(tools, list) else []
    return [tool for tool in listed if isinstance(table_of(tool).get("name"), str)]


class Paging:
    """Where a list ends: with no cursor, with one that leads back, or after 1,000 pages."""

    def __init__(self) -> None:
        self._depths: dict[str | None, int] = {}

    def after(self, params: Message, page: Message) -> str | None:
        """The cursor that follows the page which these params got, or None at the end."""
        cursor, following = params.get("cursor"), page.get("nextCursor")
        depth = self._depths.get(cursor if isinstance(cursor, str) else None, 0) + 1
        goes_on = isinstance(following, str) and depth < _MOST_PAGES
        if goes_on and self._depths.setdefault(following, depth) >= depth:
            return following
        self._depths.clear()
        return None


async def list_tools(fetch: Callable[[Message], Awaitable[Message]]) -> list[Message] | None:
    """Every page's definitions, or None on an error. `fetch` answers a tools/list's params."""
    found: list[Message] = []
    params: Message = {}
    paging = Paging()
    while (page := (await fetch(params)).get("result")) is not None:
        found += definitions_in(page)
        if (cursor := paging.after(params, page)) is None:
            return found
        params = {"cursor": cursor}
    return None


class Returned:
    """A server's final response to a tool call, a resource read or a prompt."""

    def __init__(self, request: Message, response: Message, tool: Tool) -> None:
        self._request = request
        self._response = response
        self._tool = tool
        body = dict(table_of(response.get("result")))
        self._structured = None if body.get(_STRUCTURED) is None else body.pop(_STRUCTURED)
        self._is_error = body.get("isError") is True
        frame = {key: value for key, value in body.items() if _is_frame(key, value)}
        layout = Blocks(_ITEMS[request["method"]], self._new_item, frame)
        self._parts = Parts(body, layout, structured=self._structured, is_error=self._is_error)

    def unpack(self) -> Result:
        if "error" not in self._response:
            return self._parts.result()
        error = self._response["error"]
        details = {"data": thaw(error["data"])} if "data" in error else {}
        return Result(error=ToolError(message=text_of(error.get("message") or ""), details=details))

    def repack(self, final: Result) -> Message:
        error, asked = final.error, self._request
        if error and error.code == "permission_denied":
            return messages.refusal(asked, error.message)
        if "error" in self._response:
            return self._failure(final)
        if error and asked["method"] != CALL:
            return messages.refusal(asked, error.message)
        data, markers = final.data, final.metadata.get("markers")
        is_misfit = self._structured is not None and not self._fits(data)
        body: Message = self._parts.rebuilt(final, spells_data=is_misfit)
        if is_misfit and markers:  # The text keeps what `truncate` says, and the value need not.
            data = _without(markers, data)
            is_misfit = not self._fits(data)
        if error or self._is_error:
            body["isError"] = True
        if self._structured is not None and not is_misfit:
            body[_STRUCTURED] = data
        elif is_misfit and self._tool.output_schema and not body.get("isError"):
            body.update(isError=True, content=[text_block(_MISFIT), *body.get("content", [])])
        return messages.success(asked["id"], body)

    def _fits(self, data: Any) -> bool:
        if data == self._structured:
            return True
        is_alike = isinstance(data, type(self._structured))
        return is_alike and self._tool.may_return(data, self._structured)

    def _failure(self, final: Result) -> Message:
        code = self._response["error"].get("code")
        error = final.error or ToolError(message=text_for_model(final.data, final.metadata))
        code = code if type(code) is int else messages.INTERNAL_ERROR
        reply = messages.failure(self._request["id"], code, error.message)
        if "data" in error.details:
            reply["error"]["data"] = error.details["data"]
        return reply

    def _new_item(self, text: str) -> Message:
        if self._request["method"] == READ:
            return {"uri": self._request["params"]["uri"], "text": text}
        block = text_block(text)
        return {"role": "user", "content": block} if self._request["method"] == PROMPT else block


def _without(markers: list[str], value: Any) -> Any:
    """A value without the list items and the keys that are among the markers, at any depth."""
    if isinstance(value, dict):
        return {key: _without(markers, each) for key, each in value.items() if key not in markers}
    if isinstance(value, list):
        return [_without(markers, each) for each in value if each not in markers]
    return value


def _is_frame(key: str, value: object) -> bool:
    return type(value) is int if key == "ttlMs" else value in _FRAME.get(key, ())
