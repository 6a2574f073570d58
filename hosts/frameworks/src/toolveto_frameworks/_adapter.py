"""What every framework's adapter has: a guard, its options, and a test for tools out of reach."""

import asyncio
import copy
import difflib
import threading
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Self, TypeAlias, TypedDict, TypeVar

from toolveto import Call, Decision, Denied, Deny, Guard, ToolError, ToolvetoError
from toolveto_approvals.inbox import Inbox
from toolveto_approvals.requests import CannotAnswer
from toolveto_common.hearing import Owner, as_parent, is_busy, said_to_parent
from toolveto_common.pending import BoundedTable

T = TypeVar("T")

Given: TypeAlias = T | Callable[[Any], T | None] | None

_TOOL_LISTS = ("tools", "mcp_servers", "openai_native_tools", "openai_builtin_tools")
_NESTED = ("extra_body", "model_kwargs")
_SWITCHES = {"web_search_options": "web_search"}
# The keys that describe a function, which the program runs and the provider does not.
_OF_A_FUNCTION = {"function", "parameters", "input_schema", "function_declarations", "toolSpec"}
# The entries that are listed among a request's tools, and run nothing.
_HARMLESS = ("tool_search", "cachePoint")
_MOST_SESSIONS, _MOST_CHARACTERS = 10_000, 16_000_000
#: How long a message is kept for a run that failed, or paused and did not go on.
_SAID_SECONDS = 24 * 3600.0


class Options(TypedDict, total=False):
    """What an adapter takes. A function is called with the framework's context for the run."""

    session: Given[str]
    user: Given[str]
    agent: Given[str]
    cwd: Given[str]
    root: Given[str]
    context: Given[Mapping[str, Any]]
    #: What the person typed to start the run, if that is not the text of the run's input.
    typed: Given[str]
    #: Whether an ask pauses the run. By default it does, unless an approver answers on the spot.
    pause: bool
    #: The tools that may be offered although no rule can reach them.
    ungoverned: Collection[str]


class UngovernedTool(ToolvetoError):
    """The error for an agent with a tool whose calls would not pass the guard."""


class Adapter:
    """A guard with an adapter's options. Its steps are coroutines, unless `without_loop`."""

    def __init__(self, guard: Guard, options: Options) -> None:
        _check(guard, options)
        given: dict[str, Any] = dict(options)
        self.guard = guard
        #: What tells this guard from another, in every process. A reload does not change it.
        self.first_digest = guard.policies[-1].digest
        #: The option `pause`, or None to leave it to the policy in force.
        self.pause: bool | None = given.pop("pause", None)
        names = given.pop("ungoverned", ())
        self._ungoverned = frozenset([names] if isinstance(names, str) else names)
        self._typed: Given[str] = given.pop("typed", None)
        #: The message that began each open run, for workers with another session or guard.
        self._said = BoundedTable[str](_MOST_SESSIONS, _MOST_CHARACTERS, _SAID_SECONDS)
        self._said_lock = threading.Lock()
        self._identity = given
        self.has_loop = True

    @property
    def pauses(self) -> bool:
        """Whether an ask pauses the run."""
        if self.pause is not None:
            return self.pause
        return self.guard.approver is None or self.guard.durable_approver is not None

    def identity(self, run: object, **defaults: Any) -> dict[str, Any]:
        """The fields of a Call that say who makes it."""
        given = {key: each(run) if callable(each) else each for key, each in self._identity.items()}
        # Applications keep ids as numbers and UUIDs too.
        return {
            key: value if key == "context" else str(value)
            for key, value in (defaults | given).items()
            if value is not None
        }

    async def hear(self, text: str, run: object, identity: Mapping[str, Any]) -> None:
        """Tell the guard what the person typed, as a run starts with the user message `text`.

        A worker's message is from its parent, so its guard is told what the parent heard.
        """
        if not (session := identity.get("session")):  # Rules that listen then refuse its calls.
            return
        owner = Owner(self.guard.shared, identity.get("user"))
        if (said := said_to_parent(session, owner)) is None:
            typed = self._typed(run) if callable(self._typed) else self._typed
            said = text if typed is None else typed
        if said:
            with self._said_lock:
                self._said.put(session, said, len(said))
                self._said.drop_stale()
            if self.guard.listens:
                await self.step("hear", said, **identity)

    def as_parent_of(self, call: Call) -> AbstractContextManager[None]:
        """A block for running a call's tool, in which any run that starts is a worker."""
        with self._said_lock:
            self._said.drop_expired()
            said = self._said.get(call.session) or ""
        return as_parent(said, call.session, Owner(self.guard.shared, call.user))

    def require_exempt(self, tools: Iterable[str]) -> None:
        """Refuse these tools, which the adapter cannot govern, unless the user named them."""
        if names := sorted(set(tools) - self._ungoverned):
            raise UngovernedTool(
                f"toolveto cannot see calls to {', '.join(names)}, so no rule would apply to them. "
                f"Use function tools instead, or accept that with ungoverned={names!r}."
            )

    async def objection_to_stopping(self, identity: Mapping[str, Any]) -> str | None:
        """Why the run must go back to work, if it must."""
        decision = await self.step("stop", **identity)
        if decision.verdict == "deny":
            return str(decision.message)
        with self._said_lock:
            # The message stays while a tool runs, since the run that ends may be its worker.
            if not is_busy(session := identity.get("session")):
                self._said.pop(session)
        return None

    async def require_leave_to_stop(self, identity: Mapping[str, Any]) -> None:
        """Raise Denied if a run that cannot go back to work is not yet allowed to end."""
        if (reason := await self.objection_to_stopping(identity)) is not None:
            message = f"The run ended, and the policy does not allow that yet. {reason}"
            raise Denied(ToolError("permission_denied", message))

    async def refuse(self, call: Call, rule: str, reason: str) -> Decision:
        """Deny a call on the record, in the name of a rule that objects to another form of it."""
        twin = copy.copy(self)
        twin.guard = self.guard.fork()
        twin.guard.add("pre_tool", rule, lambda _call: Deny(reason))
        decision: Decision = await twin.step("admit", call)
        return decision

    async def is_settled(self, request_id: str) -> bool | None:
        """Whether the inbox has closed a request. None if a third party's inbox does not tell."""
        inbox = self.guard.durable_approver
        if not isinstance(inbox, Inbox):
            return None if inbox else False
        try:
            request = await self.off_loop(inbox.ledger.get, request_id)
        except CannotAnswer:  # The request was closed long ago, and has been dropped.
            return True
        return request.status != "pending"

    async def step(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Call a method of the guard in the form that suits the caller."""
        if self.has_loop:
            return await getattr(self.guard, f"a{name}")(*args, **kwargs)
        return getattr(self.guard, name)(*args, **kwargs)

    async def off_loop(self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.to_thread(function, *args) if self.has_loop else function(*args)

    def without_loop(self) -> Self:
        """A twin that uses the guard's sync API, so that `complete` can run its coroutines."""
        twin = copy.copy(self)
        twin.has_loop = False
        return twin


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never has to wait."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    coroutine.close()
    raise RuntimeError("A synchronous run tried to wait for an event loop.")


def field_of(holder: object, name: str) -> Any:
    """A key or an attribute of an application's own context object, or None."""
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _check(guard: object, options: Options) -> None:
    if not isinstance(guard, Guard):
        raise TypeError(
            f"Expected a Guard, not {type(guard).__name__}. Make one with Guard.from_file(path)."
        )
    known = list(Options.__annotations__)
    for name in options.keys() - known:
        choices = difflib.get_close_matches(name, known, n=1) or known
        raise TypeError(f"There is no option {name!r}. Use {' or '.join(choices)}.")


def provider_tools_in(*settings: object) -> Iterator[str]:
    for table in settings:
        if not isinstance(table, Mapping):
            continue
        yield from provider_tools_in(*map(table.get, _NESTED))
        yield from (name for key, name in _SWITCHES.items() if table.get(key) is not None)
        for tools in map(table.get, _TOOL_LISTS):
            listed = tools if isinstance(tools, (list, tuple)) else ()
            names = (name_of(each) for each in listed if _is_a_providers(each))
            yield from (name for name in names if not name.startswith(_HARMLESS))


def name_of(tool: Mapping[str, object]) -> str:
    return str(tool.get("name") or tool.get("type") or next(iter(tool), ""))


def _is_a_providers(tool: object) -> bool:
    return isinstance(tool, Mapping) and _OF_A_FUNCTION.isdisjoint(tool)
