"""Defining a tool."""

import asyncio
import hashlib
import inspect
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, Literal, TypedDict, Unpack, get_args, overload

import attrs

from toolveto import Call, Guard
from toolveto_tools._parameters import Parameters
from toolveto_tools._schemas import Schema
from toolveto_tools._values import SESSION_NAMESPACE, DefinitionError, ReadLog, Supplied, text_of

Access = Literal["read", "write", "execute"]

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_NAME = re.compile(r"[^\s*,|]+")
_LONGEST_EXPORTED_NAME = 64


class Options(TypedDict, total=False):
    name: str
    namespace: str | None
    description: str
    schema: Mapping[str, Any] | None
    backend: str | None
    title: str | None
    access: Access
    mutates: bool
    needs_approval: bool
    timeout: float | None
    serial: bool
    concurrency: int | None
    inline: bool
    outside_text: bool
    offered: Callable[[str | None], bool] | None
    folder: str | os.PathLike[str] | None
    context: Mapping[str, Any]


class Tool:
    """A function that a model may call. It can be run only through an `Executor`."""

    def __init__(self, handler: Callable[..., Any], **options: Unpack[Options]) -> None:
        own_name = options.get("name") or getattr(handler, "__name__", "")
        self.namespace = options.get("namespace")
        #: The name as rules see it: `namespace:name`.
        self.name = f"{self.namespace}:{own_name}" if self.namespace else own_name
        try:
            _check(handler, own_name, options)
            self._parameters = Parameters(handler, options.get("schema"))
            self.title = options.get("title")
            _check_title(self.title, self._parameters.schema)
        except DefinitionError as error:
            raise DefinitionError(f"The tool {self.name or handler!r}: {error}") from None
        self._handler = handler
        #: The name as model providers accept it.
        self.exported_name = exported_name(self.name)
        self.description = options.get("description", self._parameters.description)
        self.backend = options.get("backend")
        self.access: Access = options.get("access", "execute")
        self.mutates = options.get("mutates", self.access != "read")
        self.needs_approval = options.get("needs_approval", False)
        self.timeout = options.get("timeout")
        self.serial = options.get("serial", False)
        self.concurrency = 1 if self.serial else options.get("concurrency")
        self.inline = options.get("inline", False)
        #: Whether its results and errors can hold text that an outsider wrote.
        self.outside_text = options.get("outside_text", True)
        #: Says whether it has any use in a session's namespace just now. It may block.
        self.offered = options.get("offered")
        self.folder = os.fspath(folder) if (folder := options.get("folder")) else None
        self._slots = Slots(self.concurrency) if self.concurrency else None
        declared = ("namespace", "backend", "access", "mutates", "needs_approval", "timeout")
        traits = {name: getattr(self, name) for name in (*declared, "serial", "concurrency")}
        #: What rules see of it in `call.context`.
        self.context = {**options.get("context", {}), **traits, "title": self.title}

    @property
    def schema(self) -> Schema:
        return self._parameters.schema

    def title_for(self, args: Mapping[str, Any]) -> str:
        """Its title with the arguments filled in, or else its name. It is not masked."""
        if not self.title:
            return self.name
        return _PLACEHOLDER.sub(lambda found: text_of(args.get(found[1], "")), self.title).strip()

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


@attrs.frozen
class Invocation(Supplied):
    """An admitted call, as interceptors and handlers see it."""

    call: Call
    tool: Tool
    guard: Guard
    #: What the session has read, or None if the host does not know.
    read_log: ReadLog | None = None

    @property
    def namespace(self) -> str | None:
        """The session's namespace, as the host gave it."""
        namespace: str | None = self.call.context.get(SESSION_NAMESPACE)
        return namespace


@overload
def tool(handler: Callable[..., Any], /, **options: Unpack[Options]) -> Tool: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(handler: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a function a tool. Raises DefinitionError if it could not work as one."""
    return Tool(handler, **options) if handler else lambda function: Tool(function, **options)


def _check(handler: Callable[..., Any], name: str, options: Options) -> None:
    if not callable(handler):
        raise DefinitionError("it is not a function. To name a tool, write @tool(name=...).")
    if unknown := options.keys() - Options.__annotations__.keys():
        known = ", ".join(Options.__annotations__)
        raise DefinitionError(f"the option {min(unknown)} is unknown. Use one of: {known}.")
    if name == "<lambda>" or not all(map(_NAME.fullmatch, (name, options.get("namespace") or "-"))):
        raise DefinitionError("it needs a name that a scope can spell. Pass name=, with no spaces.")
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise DefinitionError("a generator's items would get past post_tool. Return a list.")
    if options.get("access", "read") not in get_args(Access):
        raise DefinitionError(f"access must be one of: {', '.join(get_args(Access))}.")
    for key in ("timeout", "concurrency"):
        value = options.get(key)
        if value is not None and not (isinstance(value, (int, float)) and value > 0):
            raise DefinitionError(f"{key} must be above 0. Leave it out for no limit.")
    if not isinstance(options.get("concurrency") or 1, int):
        raise DefinitionError("concurrency must be a whole number. Leave it out for no limit.")


def _check_title(title: str | None, schema: Schema) -> None:
    if unknown := set(_PLACEHOLDER.findall(title or "")) - schema["properties"].keys():
        raise DefinitionError(f"its title names {min(unknown)}, which is no argument. Correct it.")


def exported_name(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name.replace(":", "__"))
    if len(plain) <= _LONGEST_EXPORTED_NAME:
        return plain
    return f"{plain[: _LONGEST_EXPORTED_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class Slots:
    """A limit on how many calls run at once, across event loops and threads."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._lock = threading.Lock()
        self._waiting: deque[Future[None]] = deque()

    async def acquire(self) -> None:
        turn: Future[None] = Future()
        with self._lock:
            if self._free:
                self._free -= 1
                return
            self._waiting.append(turn)
        try:
            await asyncio.wrap_future(turn)
        except asyncio.CancelledError:
            if not turn.cancel():  # It was given the slot just as it gave up.
                self.release()
            raise

    def release(self) -> None:
        with self._lock:
            while self._waiting:
                turn = self._waiting.popleft()
                if turn.set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._free += 1
