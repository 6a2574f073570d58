"""The tools that an agent has, and the guard that governs them."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from toolveto import Ask, Call, Guard, Policy, Scope
from toolveto_tools._admission import alias_readings
from toolveto_tools._exports import Form, description_of, export
from toolveto_tools._tool import Tool
from toolveto_tools._values import DefinitionError


class _Entry(NamedTuple):
    tool: Tool
    description: str


class Toolbox:
    """Safe to share between threads. `descriptions` is a folder of NAME.md files."""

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
        self.guard = guard
        self._folder, self._parent, self._only = folder, parent, only
        self._lock: threading.RLock = parent._lock if parent else threading.RLock()
        # By exported name, which two tools must not share either. Replaced whole, for readers.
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

    def remove(self, name: str) -> bool:
        """Whether this box had registered it. A fork cannot remove its parent's tools."""
        with self._lock:
            own = dict(self._own)
            was_there = own.pop(self._exported_names.get(name, name), None) is not None
            self._keep(own)
        return was_there

    def get(self, name: str) -> Tool | None:
        """By its own name or its exported one."""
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
        """In name order: all of them, or those of one backend."""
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


def _ask_if_declared(call: Call) -> Ask | None:
    if call.context.get("needs_approval"):
        return Ask(f"The tool {call.tool} needs approval each time.")
    return None
