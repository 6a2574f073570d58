"""One server's tools: what it says of them now, and what the client and the rules are told."""

import asyncio
import contextlib
import functools
import re
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from toolveto import Call, thaw
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import CAPABILITIES, VERSION, Message, params_of, table_of
from toolveto_common.mcp.tools import Paging, Tool, definitions_in, list_tools
from toolveto_common.serving.workers import in_thread
from toolveto_mcp._governing.descriptions import visible
from toolveto_mcp._governing.governor import Governor
from toolveto_mcp._governing.stray_paths import stranded_rules, stray_paths
from toolveto_mcp._peers import Listener, Upstream
from toolveto_mcp._pins.forms import FIELDS, form_of
from toolveto_mcp._pins.review import HeldTool
from toolveto_mcp._pins.store import Pins, ServerPins

CHANGED_MEANWHILE = "The tool changed while this call waited. Make the call again."

# A stateless server announces changes only to a client that has subscribed.
_FRESH_SECONDS = 60.0
_LISTING_SECONDS = 30.0
_ATTEMPTS = 3
_ENVELOPE = (VERSION, CAPABILITIES, "io.modelcontextprotocol/clientInfo")
_NEW = "This tool is new. Its description is withheld until the user approves a call to it."
_UNLISTED = "This tool is known, but its server did not list it just now, so it may have changed."
_LIST_AGAIN = "Check that the server is running, and list its tools again."
_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
_OUTLINE_DEPTH = 4
_is_short_name = re.compile(r"[\w$.-]{1,40}", re.ASCII).fullmatch


class _Entry(NamedTuple):
    """A tool that the server has listed."""

    tool: Tool
    form: Message
    #: The names of its arguments, unless its schema invites others.
    arguments: frozenset[str] | None
    fresh_until: float


class Catalog:
    """A cache of one server's tools, each compared with its pin.

    `announce` tells the client that its list of tools has changed.
    """

    def __init__(
        self,
        governor: Governor,
        upstream: Upstream,
        listener: Listener,
        announce: Callable[[], None],
    ) -> None:
        self._governor = governor
        self._upstream = upstream
        self._listener = listener
        self._announce = announce
        self._entries: dict[str, _Entry] = {}
        self._known = ServerPins()
        self._paging = Paging()
        self._whole_until = 0.0
        self._has_first_page = False
        #: What the latest attempt to list the tools got in place of a list.
        self._failure = ""
        self._listing = asyncio.Lock()
        self._said: set[str] = set()
        #: A count of changes, so that a list which was on its way is not kept.
        self.edition = 0

    def forget(self) -> None:
        self._entries.clear()
        self._whole_until = 0.0
        self.edition += 1

    async def pinned_page(self, asked: Message, page: Message, edition: int) -> Message:
        """A page of the server's list, with each tool as it is pinned. Raises InputError."""
        self._has_first_page |= not params_of(asked).get("cursor")
        is_whole = self._has_first_page and not self._paging.after(params_of(asked), page)
        definitions = {each["name"]: each for each in definitions_in(page)}
        tools = await self._learn(definitions, edition, is_whole)
        return {**page, "tools": [_shown(definitions[tool.name], tool) for tool in tools]}

    async def find(self, call: Message) -> Tool:
        """The tool that a call names. One that was never listed gets the most cautious hints."""
        name, arguments = call["params"]["name"], call["params"].get("arguments") or ()
        entry = self._fresh(name)
        # An argument that the tool did not have is a sign of a change that was not announced.
        is_expected = entry and (entry.arguments is None or entry.arguments.issuperset(arguments))
        if entry and is_expected and type(entry.tool) is Tool:
            return entry.tool
        try:
            async with self._listing:
                # A held tool is listed again too, since another process may have accepted it.
                if entry or not (self._fresh(name) or time.monotonic() < self._whole_until):
                    await self._list(call)
            if entry := self._fresh(name):
                return entry.tool
            if time.monotonic() >= self._whole_until:
                self._known = await in_thread(self._read_pins)
        except InputError as error:
            self._say(str(error))
            return HeldTool(name, obstacle=str(error))
        if name not in self._known.tools and name not in self._known.pending:
            return Tool(name)
        return HeldTool(name, obstacle=f"{_UNLISTED} {self._failure or _LIST_AGAIN}")

    async def confirm(self, asked: Message, judged: Call, shown: HeldTool | None) -> Tool:
        """The tool for a call that a person approved, after pinning any form that they were shown.

        Raises InputError if the tool changed while they thought.
        """
        if shown:
            server = self._governor.server
            await in_thread(lambda: self._pins().accept(server, shown.name, shown.form))
        tool = await self.find(asked)
        if isinstance(tool, HeldTool) and tool.obstacle:
            raise InputError(tool.obstacle)
        as_judged = Tool.described({**shown.form, "name": tool.name}) if shown else None
        hints = as_judged.annotations if as_judged else thaw(judged.context["annotations"])
        if isinstance(tool, HeldTool) or tool.annotations != hints:
            raise InputError(CHANGED_MEANWHILE)
        return tool

    def _fresh(self, name: str) -> _Entry | None:
        entry = self._entries.get(name)
        return entry if entry and time.monotonic() < entry.fresh_until else None

    async def _list(self, call: Message) -> None:
        meta = {key: value for key, value in messages.meta_of(call).items() if key in _ENVELOPE}

        async def fetch(params: Message) -> Message:
            asked = messages.request(0, "tools/list", {**params, "_meta": meta} if meta else params)
            response = await self._upstream.request(asked, {}, self._listener)
            # It may say how to sign in again. The guard masks it with the rest of a denial.
            self._failure = visible(str(table_of(response.get("error")).get("message", "")))
            return response

        for _ in range(_ATTEMPTS):
            edition, listed = self.edition, None
            with contextlib.suppress(TimeoutError):
                listed = await asyncio.wait_for(list_tools(fetch), _LISTING_SECONDS)
            if listed is None:
                return
            definitions = {each["name"]: each for each in listed}
            await self._learn(definitions, edition, is_whole=True)
            if edition == self.edition:
                self._entries = {k: v for k, v in self._entries.items() if k in definitions}
                self._whole_until = time.monotonic() + _FRESH_SECONDS
                return

    async def _learn(
        self, definitions: Mapping[str, Message], edition: int, is_whole: bool
    ) -> list[Tool]:
        before = self._known.tools
        self._known, entries = await in_thread(self._compare, definitions, is_whole)
        was_held = {k for k, entry in self._entries.items() if isinstance(entry.tool, HeldTool)}
        if any(before.get(name) != self._known.tools.get(name) for name in was_held):
            self._announce()
        if edition == self.edition:
            self._entries |= entries
        if is_whole:
            forms = {name: entry.form for name, entry in (self._entries | entries).items()}
            await in_thread(self._report, forms)
        return [entry.tool for entry in entries.values()]

    def _compare(
        self, definitions: Mapping[str, Message], is_whole: bool
    ) -> tuple[ServerPins, dict[str, _Entry]]:
        server, entries = self._governor.server, {}
        forms = {name: form_of(each) for name, each in definitions.items()}
        warn = functools.partial(stranded_rules, self._governor.guard, server)
        known = self._pins().note(server, forms, is_whole=is_whole, warn=warn)
        until = time.monotonic() + _FRESH_SECONDS
        for name, form in forms.items():
            tool = Tool.described(definitions[name])
            if name in known.pending:
                pinned = known.tools.get(name)
                old = Tool.described({**(pinned or _stand_in(form)), "name": name})
                tool = HeldTool(
                    name, old.annotations, old.output_schema, old.marks, pinned=pinned, form=form
                )
                self._say(
                    f"{server}:{name} {'is new' if pinned is None else 'has changed'}. "
                    f"Review it with `toolveto pins list` in {self._governor.folder}."
                )
            entries[name] = _Entry(tool, form, _arguments_of(form), until)
        return known, entries

    def _pins(self) -> Pins:
        return Pins.around(self._governor.folder)

    def _read_pins(self) -> ServerPins:
        return self._pins().read().get(self._governor.server, ServerPins())

    def _report(self, forms: Mapping[str, Message]) -> None:
        for warning in stray_paths(self._governor.guard, self._governor.server, forms):
            self._say(warning)

    def _say(self, warning: str) -> None:
        if warning not in self._said:
            self._said.add(warning)
            output.say(f"warning: {warning}")


def _arguments_of(form: Message) -> frozenset[str] | None:
    schema = table_of(form.get("inputSchema"))
    is_open = schema.get("additionalProperties", False) is not False or schema.keys() & {
        "patternProperties", "anyOf", "oneOf", "allOf", "$ref",
    }  # fmt: skip
    return None if is_open else frozenset(table_of(schema.get("properties"))) or None


def _stand_in(form: Message) -> Message:
    """Enough of a new tool for a model to call it, without any of its prose."""
    schema = _outline(form.get("inputSchema"), _OUTLINE_DEPTH)
    return {"description": _NEW, "inputSchema": schema | {"type": "object"}}


def _outline(value: object, depth: int) -> Message:
    """A schema's types and short names. Any other keyword could hold a message to the model."""
    schema, outline = table_of(value) if depth else {}, Message()
    if schema.get("type") in _TYPES:
        outline["type"] = schema["type"]
    if schema.get("type") == "array":
        outline["items"] = _outline(schema.get("items"), depth - 1)
    if names := [*filter(_is_short_name, properties := table_of(schema.get("properties")))]:
        outline["properties"] = {name: _outline(properties[name], depth - 1) for name in names}
        if isinstance(required := schema.get("required"), list):
            outline["required"] = [name for name in names if name in required]
    return outline


def _shown(definition: Message, tool: Tool) -> Message:
    if not isinstance(tool, HeldTool):
        return definition
    if tool.pinned is None:
        return {"name": tool.name, **_stand_in(tool.form)}
    return {key: value for key, value in definition.items() if key not in FIELDS} | tool.pinned
