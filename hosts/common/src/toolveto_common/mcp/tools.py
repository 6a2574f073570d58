"""A server's tools, as it describes them."""

from collections.abc import Awaitable, Callable
from typing import Any, Self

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

    def may_return(self, structured: object) -> bool:
        """Whether a client would accept this. False if the schema cannot be used."""
        if self.output_schema is None:
            return True
        from jsonschema import Draft202012Validator, validators  # type: ignore[import-untyped]
        from referencing import Registry

        try:
            kind = validators.validator_for(self.output_schema, Draft202012Validator)
            # An empty registry, so that a $ref never makes the proxy fetch a URL.
            check = kind(
                self.output_schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER
            )
            return bool(check.is_valid(structured))
        except Exception:  # A broken schema can raise nearly anything.
            return False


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
