"""A server's tools, as it describes them."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, Self

import attrs

from toolveto_common.mcp.headers import Marks, marks_in
from toolveto_common.mcp.messages import Message, table_of
from toolveto_common.mcp_tools import hints_in


@attrs.frozen
class Tool:
    name: str
    #: Always has the four hints, as true or false.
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


async def list_tools(fetch: Callable[[Message], Awaitable[Message]]) -> list[Message] | None:
    """Every page's definitions, or None on an error. `fetch` answers a tools/list's params."""
    found: list[Message] = []
    params: Message = {}
    cursors = set()
    while (page := (await fetch(params)).get("result")) is not None:
        found += definitions_in(page)
        cursor = page.get("nextCursor")
        if not isinstance(cursor, str) or cursor in cursors:
            return found
        cursors.add(cursor)
        params = {"cursor": cursor}
    return None
