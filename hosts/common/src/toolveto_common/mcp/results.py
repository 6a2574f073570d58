"""A server's response as the Result that rules see, and their Result as the reply."""

from typing import Any

from toolveto import Result, ToolError, thaw
from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import CALL, PROMPT, READ, Message, table_of, text_block
from toolveto_common.mcp.tools import Tool
from toolveto_common.results import Blocks, Parts, text_for_model, text_of

_STRUCTURED = "structuredContent"
_ITEMS = {CALL: "content", READ: "contents", PROMPT: "messages"}
# The protocol's own words. A client rejects a result without them, and they hold no content.
_FRAME: dict[str, tuple[object, ...]] = {
    "resultType": ("complete",),
    "cacheScope": ("public", "private"),
    "isError": (True, False),
}
_MISFIT = (
    "The tool ran, but the policy changed its result, which no longer fits the tool's output "
    "schema. The changed result follows."
)


class Returned:
    """A server's final response to a tool call, a resource read or a prompt."""

    def __init__(self, request: Message, response: Message, tool: Tool) -> None:
        self._request = request
        self._response = response
        self._tool = tool
        body = dict(table_of(response.get("result")))
        self._structured = body.pop(_STRUCTURED, None)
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
