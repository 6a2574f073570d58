"""The tools that an agent has: registering them, describing them to a model, and finding more."""

import asyncio
import contextlib
import copy
import difflib
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self

import attrs

from toolveto import Ask, Call, Guard, Policy, Scope
from toolveto_common.errors import InputError
from toolveto_common.text import decode_text
from toolveto_tools import _schemas
from toolveto_tools._admission import alias_readings
from toolveto_tools._tool import Tool
from toolveto_tools._values import DefinitionError, Failure

Form = Literal["openai", "anthropic", "mcp"]


class _Entry(NamedTuple):
    tool: Tool
    description: str


class Toolbox:
    """A set of tools and the guard that governs them.

    It is safe to share between threads. `descriptions` is a folder of NAME.md files.
    """

    def __init__(self, guard: Guard, *, descriptions: str | os.PathLike[str] | None = None) -> None:
        folder = None if descriptions is None else Path(descriptions)
        if folder and not folder.is_dir():
            raise DefinitionError(f"{folder}: is not a folder. Check the path of the descriptions.")
        self._set_up(guard.fork(name="tools"), folder, None, None)
        self.guard.add("pre_tool", "needs-approval", _ask_if_declared)

    def _set_up(
        self, guard: Guard, folder: Path | None, parent: "Toolbox | None", only: Scope | None
    ) -> None:
        #: A fork of the guard that was given. What is added to it goes when this box is closed.
        self.guard = self._first_guard = guard
        self._provider_rules: list[Mapping[str, Any]] = parent._provider_rules if parent else []
        self._folder, self._parent, self._only = folder, parent, only
        self._lock: threading.RLock = parent._lock if parent else threading.RLock()
        # The tools by exported name. The mapping is replaced whole, so that readers need no lock.
        self._own: Mapping[str, _Entry] = {}
        self._exported_names: Mapping[str, str] = {}
        self._is_closed = False

    def register(self, tool: Tool, *, replace: bool = False) -> Callable[[], None]:
        """Add a tool, and return a function that removes it. A fork replaces only for itself."""
        if not isinstance(tool, Tool):
            raise DefinitionError(f"{tool!r} is not a Tool. Put @tool above the function.")
        entry = _Entry(tool, description_of(tool, self._folder))
        with self._lock:
            if self._is_closed:
                raise DefinitionError(f"The toolbox is closed. Add {tool.name} to an open one.")
            if (rival := self.get(tool.exported_name)) and not (
                replace and rival.name == tool.name
            ):
                raise DefinitionError(
                    f"A tool is already registered as {rival.name}. "
                    f"Rename {tool.name}, or pass replace=True to replace one of the same name."
                )
            self._keep({**self._own, tool.exported_name: entry})

        def dispose() -> None:
            with self._lock:
                self._keep({name: each for name, each in self._own.items() if each is not entry})

        return dispose

    def add_rules_of(self, providers: Iterable["Provider"]) -> None:
        """Put `guard` under some providers' rules, for this box and the forks made from now on."""
        with self._lock:
            if new := [rule for rule in rules_of(providers) if rule not in self._provider_rules]:
                self.guard = self.guard.fork({"rules": new}, name="providers")
                self._provider_rules = [*self._provider_rules, *new]

    def remove(self, name: str) -> bool:
        """Remove a tool, and return whether this box had it. A fork cannot remove its parent's."""
        with self._lock:
            own = dict(self._own)
            was_there = own.pop(self._exported_names.get(name, name), None) is not None
            self._keep(own)
        return was_there

    def get(self, name: str) -> Tool | None:
        """The tool with this name or exported name, or None."""
        if entry := self._own.get(self._exported_names.get(name, name)):
            return entry.tool
        tool = self._parent.get(name) if self._parent else None
        return tool if tool and self._may_have(tool) else None

    def _may_have(self, tool: Tool) -> bool:
        """Whether a tool from elsewhere is among those to which this box is limited."""
        if self._is_closed or (self._parent and not self._parent._may_have(tool)):
            return False
        return self._only is None or self._only.includes(Call(tool.name))

    def tools(self, backend: str | None = None) -> list[Tool]:
        """The tools in name order: all of them, or those of one backend."""
        return [tool for tool, _ in self._entries() if backend in (None, tool.backend)]

    def _is_advertisable(self, tool: Tool, *, wait: bool = True) -> bool:
        return all(
            self.guard.advertisable(tool.name, aliases=aliases, wait=wait)
            for aliases in alias_readings(tool)
        )

    def schemas(
        self, form: Form, *, strict: bool = False, wait: bool = True
    ) -> list[dict[str, Any]]:
        """The tools that could run, for a model. Pass `wait=False` if asks are paused on."""
        entries = (each for each in self._entries() if self._is_advertisable(each.tool, wait=wait))
        return [export(tool, description, form, strict) for tool, description in entries]

    async def idle(self, namespace: str | None) -> set[str]:
        """The exported names of the tools that have no use in a session's namespace just now."""
        tools = [tool for tool in self.tools() if tool.offered]
        return await asyncio.to_thread(_idle_among, tools, namespace) if tools else set()

    def fork(
        self,
        policy: Policy | Mapping[str, Any] | str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        only: Iterable[str] | str | None = None,
    ) -> Self:
        """A box for one agent, with a fork of the guard and these tools, or `only` some of them."""
        fork = object.__new__(type(self))
        scope = None if only is None else Scope(only)
        fork._set_up(self.guard.fork(policy, name=name), self._folder, self, scope)
        return fork

    def close(self) -> None:
        """Remove its own tools and rules. Its parent and the guard that it was given stay open."""
        with self._lock:
            self._is_closed = True
            self._keep({})
        self.guard.close()
        self._first_guard.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _keep(self, own: Mapping[str, _Entry]) -> None:
        self._exported_names = {entry.tool.name: exported for exported, entry in own.items()}
        self._own = own

    def _entries(self) -> list[_Entry]:
        inherited = self._parent._entries() if self._parent else []
        by_name = {each.tool.exported_name: each for each in inherited if self._may_have(each.tool)}
        return sorted({**by_name, **self._own}.values(), key=lambda each: each.tool.name)


def _idle_among(tools: Iterable[Tool], namespace: str | None) -> set[str]:
    idle = set()
    # After a fault the rest stay on offer, so that a call can tell the model what is wrong.
    with contextlib.suppress(Exception):
        for tool in tools:
            if tool.offered and not tool.offered(namespace):
                idle.add(tool.exported_name)
    return idle


def _ask_if_declared(call: Call) -> Ask | None:
    if call.context.get("needs_approval"):
        return Ask(f"The tool {call.tool} needs approval each time.")
    return None


def export(tool: Tool, description: str, form: Form, strict: bool) -> dict[str, Any]:
    """A tool's definition in the form that a model provider or MCP takes."""
    head = {"name": tool.exported_name, "description": description}
    closed = None
    if strict and form != "mcp":
        closed = _schemas.strict(tool.schema, takes_references=form == "openai")
    schema, mark = copy.deepcopy(closed or tool.schema), {"strict": True} if closed else {}
    if form == "openai":
        return {"type": "function", "function": {**head, "parameters": schema, **mark}}
    if form == "anthropic":
        return {**head, "input_schema": schema, **mark}
    if form == "mcp":
        return {**head, "inputSchema": schema, "annotations": {"readOnlyHint": not tool.mutates}}
    raise ValueError(f"the form {form!r} is unknown. Use openai, anthropic or mcp.")


def description_of(tool: Tool, folder: Path | None) -> str:
    """The text of NAME.md or NAME.txt in the folder, or else the tool's own."""
    for suffix in (".md", ".txt") if folder else ():
        path = Path(folder or "", tool.exported_name + suffix)
        try:
            text = decode_text(path.read_bytes(), path)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise DefinitionError(f"{path}: cannot be read ({error.strerror}). Check it.") from None
        except InputError as error:
            raise DefinitionError(str(error)) from None
        if text.strip():
            return "\n".join(text.strip().splitlines())
    return tool.description


class Provider(Protocol):
    """A source of tools, which is asked when a name is not in the toolbox.

    It may also have `rules`: tables of rules that keep other tools away from its data.
    """

    async def tools(self) -> Iterable[Tool]: ...


def rules_of(providers: Iterable[Provider]) -> list[Mapping[str, Any]]:
    """The rules that some providers add to the policy. They can only tighten it."""
    return [rule for each in providers for rule in getattr(each, "rules", ())]


@attrs.frozen
class Finder:
    """The search for a tool by name: in the toolbox, and then among the providers."""

    toolbox: Toolbox
    providers: tuple[Provider, ...]

    async def discover(self) -> None:
        for provider in self.providers:
            for tool in await provider.tools():
                self._adopt(tool)

    async def find(self, name: str) -> Tool | None:
        return self.toolbox.get(name) or await self._from_providers(name, [])

    async def require(self, name: str) -> Tool:
        """The tool with this name. Raises Failure."""
        box, faults = self.toolbox, list[str]()
        if tool := box.get(name) or await self._from_providers(name, faults):
            return tool
        names = [each.exported_name for each in box.tools() if box._is_advertisable(each)]
        near = difflib.get_close_matches(name[:100], names, 3)
        fix = f"Did you mean {' or '.join(near)}?" if near else "Use one of the listed tools."
        message = " ".join([f"There is no tool named {name[:100]!r}.", *faults])
        raise Failure("unknown_tool", message, fix, retryable=bool(faults))

    async def _from_providers(self, name: str, faults: list[str]) -> Tool | None:
        for provider in self.providers:
            try:
                tools = await provider.tools()
            except Exception as error:  # A provider that is down hides only its own tools.
                faults.append(f"A source of tools failed ({type(error).__name__}).")
                continue
            if tool := next((t for t in tools if name in (t.name, t.exported_name)), None):
                self._adopt(tool)
                break
        return self.toolbox.get(name)

    def _adopt(self, tool: Tool) -> None:
        if self.toolbox._may_have(tool) and not self.toolbox.get(tool.exported_name):
            self.toolbox.register(tool, replace=True)
