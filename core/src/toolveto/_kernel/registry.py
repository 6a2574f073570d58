"""The Registry, which fires a hook's handlers through pluggy and stops at the first veto."""

import inspect
import threading
from collections.abc import Callable, Iterable
from typing import Any, cast

import attrs
import pluggy

from toolveto._kernel import hookspecs
from toolveto._kernel.errors import (
    BlankName,
    DuplicateName,
    InvalidHandler,
    InvalidPoint,
    ToolvetoError,
    describe,
)
from toolveto._kernel.hookspecs import HOOKS, VETO_POINTS, hookimpl
from toolveto._kernel.verdicts import Allow, Ask, Deny, Opinion

Function = Callable[..., Any]

_MOST_CACHED_HANDLERS = 16_384

_manager = pluggy.PluginManager(hookspecs.PROJECT)
_manager.add_hookspecs(hookspecs)


class Stopped(ToolvetoError):
    """The end of a fire. It is raised with the opinion that ended it, and the hook's name."""

    @property
    def opinion(self) -> Opinion:
        return cast(Opinion, self.args[0])

    @property
    def point(self) -> str:
        return "".join(self.args[1:])

    @property
    def name(self) -> str | None:
        return self.opinion.rule

    @property
    def reason(self) -> str:
        return self.opinion.reason


class Vetoed(Stopped):
    """A handler said no."""

    def __str__(self) -> str:
        return f"{self.name!r} vetoed {self.point}: {self.reason}".removesuffix(": ")


class HookFailed(Stopped):
    """A handler raised, or returned something that is not an answer."""

    def __str__(self) -> str:
        return f"{self.name!r} failed at {self.point}: {self.reason}"


class Handler:
    """A pluggy plugin that the Registry can fire. Its hookimpls veto by returning an Opinion."""

    __slots__ = ()


class Registry:
    """Handlers by point and name. It is thread-safe, and holds no lock while a handler runs."""

    def __init__(self, points: Iterable[str] = VETO_POINTS) -> None:
        self._lock = threading.RLock()
        self._by_name: dict[str, dict[str, Handler]] = {point: {} for point in points}
        #: Each point's handlers in the order added. A change replaces the tuple.
        self.added: dict[str, tuple[Any, ...]] = dict.fromkeys(self._by_name, ())
        self._callers: dict[tuple[str, tuple[Handler, ...]], Function] = {}
        self._cached_handlers = 0

    def add(self, point: str, name: str, handler: Function | Handler) -> Callable[[], None]:
        """Add a handler after the others, and return a function that undoes this."""
        self.require_valid(point, name, handler)
        added = handler if isinstance(handler, Handler) else _Plain(point, name, handler)
        with self._lock:
            if self._by_name[point].setdefault(name, added) is not added:
                raise DuplicateName(f"{point} already has a handler named {name!r}.")
            self.added[point] += (added,)

        def undo() -> None:
            with self._lock:
                # The name may have been removed and given to another handler since.
                if self._by_name[point].get(name) is added:
                    self.remove(point, name)

        return undo

    def require_valid(self, point: str, name: str, handler: object) -> None:
        """Raise InvalidPoint, BlankName or InvalidHandler if `add` would."""
        self._at(point)
        if not isinstance(name, str) or not name.strip():
            raise BlankName(f"A handler at {point} needs a name that is not blank.")
        if not (callable(handler) or isinstance(handler, Handler)):
            raise InvalidHandler(f"The handler {name!r} at {point} is not callable.")

    def remove(self, point: str, name: str) -> bool:
        """Remove a handler, and say whether it was there."""
        with self._lock:
            removed = self._at(point).pop(name, None)
            self.added[point] = tuple(self._at(point).values())
            self._callers, self._cached_handlers = {}, 0
        return removed is not None

    def handlers(self, point: str) -> dict[str, Any]:
        """The point's handlers by name, as they were given and in the order added."""
        with self._lock:
            found = self._at(point).items()
            return {name: h.function if isinstance(h, _Plain) else h for name, h in found}

    def fire(
        self, point: str, payload: object, among: tuple[Handler, ...] | None = None, **rest: Any
    ) -> Any:
        """Call handlers in order. The first veto raises Vetoed, and a fault HookFailed.

        `payload` is the hook's first argument, and `rest` its others. `among` says which handlers
        to call, in place of those that were added. A handler's other answer, such as a new
        result, ends the fire too, and is returned.
        """
        if among is None:
            self._at(point)
            among, rest = self.added[point], dict.fromkeys(HOOKS[point]) | rest
        rest[HOOKS[point][0]] = payload
        answer = (self._callers.get((point, among)) or self._new_caller(point, among))(**rest)
        if type(answer) is Opinion:
            raise (HookFailed if answer.failed else Vetoed)(answer, point)
        return answer

    def _new_caller(self, point: str, among: tuple[Handler, ...]) -> Function:
        """pluggy's caller for the hook, with these handlers as its implementations."""
        # `register` takes 60 µs, and `subset_hook_caller` reads every plugin at each call.
        hook: pluggy.HookCaller = getattr(_manager.hook, point)
        caller = pluggy.HookCaller(point, hook._hookexec)
        caller.spec = hook.spec
        for each in reversed(among):  # The last is called first.
            method = getattr(each, point)
            caller._hookimpls.append(pluggy.HookImpl(each, point, method, method.toolveto_impl))
        if self._cached_handlers >= _MOST_CACHED_HANDLERS:
            self._callers, self._cached_handlers = {}, 0
        # Python calls a method more quickly than it calls an object.
        self._callers[point, among] = call = caller.__call__
        self._cached_handlers += len(among)
        return call

    def _at(self, point: str) -> dict[str, Handler]:
        if point not in self._by_name:
            raise InvalidPoint(f"No point is named {point!r}. Use {', '.join(self._by_name)}.")
        return self._by_name[point]


@attrs.frozen(eq=False)
class _Plain(Handler):
    """A function that takes a payload, as a handler."""

    point: str
    name: str
    function: Function

    @hookimpl
    def pre_tool(self, call: object) -> Opinion | None:
        return self._veto_of(call)

    post_tool = pre_tool

    @hookimpl
    def stop(self, run: object) -> Opinion | None:
        return self._veto_of(run)

    def _veto_of(self, payload: object) -> Opinion | None:
        try:
            answer = self.function(payload)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            failure = Opinion("deny", self.name, describe(error), failed=True)
            raise HookFailed(failure, self.point) from error
        if answer is None or answer is True or isinstance(answer, (Allow, Ask)):
            return None
        if answer is False or isinstance(answer, Deny):
            return Opinion("deny", self.name, answer.reason if answer else "")
        if inspect.iscoroutine(answer):
            answer.close()
        return Opinion("deny", self.name, f"it returned a {type(answer).__name__}", failed=True)
