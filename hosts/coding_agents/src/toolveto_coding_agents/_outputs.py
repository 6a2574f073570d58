"""A coding agent's response as the Result that rules see, and their Result as a replacement."""

import re
from typing import Any, NamedTuple

import attrs

from toolveto import Result, ToolError, thaw
from toolveto_coding_agents._dialects import Event, Replacement
from toolveto_coding_agents._shapes import fitted, is_from_mcp, texts_in
from toolveto_common.results import Blocks, Parts, Place, filled, text_for_model, text_of

_STRUCTURED = "structuredContent"
_EXIT_LINE = re.compile(
    r"^(?:exit code:|process exited with code|<exited with exit code) (-?\d+)>?$", re.I | re.M
)
_EXIT_LINE_REACH = 500


class Output:
    """A tool's response. If it has no text in a known place, the whole of it is the data."""

    def __init__(self, event: Event) -> None:
        self._response = response = event.response
        self._is_mcp = is_from_mcp(event)
        self._structured = None
        self._parts = None
        if self._is_mcp and isinstance(response, (dict, list)):
            layout = Blocks("content" if isinstance(response, dict) else None)
            if isinstance(response, dict):
                response = dict(response)
                self._structured = response.pop(_STRUCTURED, None)
            if self._structured is not None or layout.places(response) or layout.blobs(response):
                self._parts = Parts(response, layout, structured=self._structured)
        elif (fields := _Fields.of(response)).found:
            self._parts = Parts(response, fields)

    def result(self, error: ToolError | None = None) -> Result:
        return self._parts.result(error) if self._parts else Result(thaw(self._response), error)

    def exit_status(self) -> int:
        """A shell command's, which several hosts report only inside a successful result."""
        if isinstance(self._response, dict):
            status = self._response.get("exitCode", self._response.get("exit_code"))
            if isinstance(status, int):
                return status
        text = text_of(self.result().data)
        ends = f"{text[:_EXIT_LINE_REACH]}\n{text[-_EXIT_LINE_REACH:]}"
        return next(filter(None, map(int, _EXIT_LINE.findall(ends))), 0)

    def replaced(self, final: Result) -> Replacement:
        data, text = final.data, text_for_model(final.data, final.metadata)
        if self._parts is None:
            return Replacement(data if self._is_mcp else fitted(data, self._response), text)
        response = self._parts.rebuilt(attrs.evolve(final, error=None))
        if self._structured is not None:
            response[_STRUCTURED] = data
        return Replacement(response, text)


class _Fields(NamedTuple):
    """The layout of one response of a built-in tool, whose shape may not change."""

    #: The response's texts, by place.
    found: dict[Place, str]

    @classmethod
    def of(cls, response: Any) -> "_Fields":
        texts = list(texts_in(response).items())
        return cls(dict([(place, text) for place, text in texts if text] or texts[:1]))

    def places(self, response: Any) -> list[Place]:
        return list(self.found)

    def blobs(self, response: Any) -> dict[Place, Any]:
        return {}

    def with_texts(self, response: Any, texts: list[str], *, in_place: bool) -> Any:
        """The response with these texts. If they have changed, all go in the first place."""
        if texts != list(self.found.values()):
            texts = ["\n".join(texts), *[""] * len(self.found)][: len(self.found)]
        return filled(response, list(self.found), texts)

    def mended(self, rest: Any, original: Any) -> Any:
        return fitted(rest, original)
