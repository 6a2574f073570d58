"""Named handlers at the points that can veto."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from typing import Any, ClassVar

import pluggy

from toolveto._errors import (
    BlankName,
    DuplicateName,
    HookFailed,
    InvalidHandler,
    InvalidPoint,
    Vetoed,
    describe,
)
from toolveto._hookspecs import PROJECT, VETO_POINTS, hookimpl
from toolveto._verdicts import Allow, Ask, Deny

Handler = Callable[..., Any]


class _Plugin:
    """One handler as a pluggy plugin, which raises to stop the fire."""

    def __init__(self, point: str, name: str, handler: Handler) -> None:
        self.point = point
        self.name = name
        self.handler = handler

    # pluggy calls the newest plugin first unless each asks to go last.
    @hookimpl(trylast=True)
    def fire(self, payload: object) -> None:
        try:
            answer = self.handler(payload)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise HookFailed(self.point, self.name, describe(error)) from error
        if answer is False or isinstance(answer, Deny):
            raise Vetoed(self.point, self.name, answer.reason if answer else "")
        if not (answer is None or answer is True or isinstance(answer, (Allow, Ask))):
            if inspect.iscoroutine(answer):
                answer.close()
            raise HookFailed(self.point, self.name, f"it returned a {type(answer).__name__}")


class Registry:
    """Handlers by point and name. Thread-safe, and no lock is held while a handler runs."""

    points: ClassVar[tuple[str, ...]] = VETO_POINTS

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._managers = {point: pluggy.PluginManager(PROJECT) for point in self.points}

    def add(self, point: str, name: str, handler: Handler) -> Callable[[], None]:
        """Add a handler after the others, and return a function that undoes this."""
        manager = self._manager(point)
        if not isinstance(name, str) or not name.strip():
            raise BlankName(f"A handler at {point} needs a name that is not blank.")
        if not callable(handler):
            raise InvalidHandler(f"The handler {name!r} at {point} is not callable.")
        plugin = _Plugin(point, name, handler)
        with self._lock:
            if manager.has_plugin(name):
                raise DuplicateName(f"{point} already has a handler named {name!r}.")
            manager.register(plugin, name)

        def undo() -> None:
            with self._lock:
                # The name may have been removed and given to another handler since.
                if manager.get_plugin(name) is plugin:
                    manager.unregister(name=name)

        return undo

    def remove(self, point: str, name: str) -> bool:
        """Remove a handler, and say whether it was there."""
        with self._lock:
            return self._manager(point).unregister(name=name or "") is not None

    def handlers(self, point: str) -> dict[str, Handler]:
        """The point's handlers by name, in the order added."""
        with self._lock:
            plugins: list[tuple[str, Any]] = self._manager(point).list_name_plugin()
        return {name: plugin.handler for name, plugin in plugins}

    def fire(self, point: str, payload: object) -> None:
        """Call the handlers in order. The first veto raises Vetoed; a fault, HookFailed."""
        caller = getattr(self._manager(point).hook, "fire", None)
        if caller is not None:
            caller(payload=payload)

    def _manager(self, point: str) -> pluggy.PluginManager:
        if point not in self.points:
            raise InvalidPoint(f"No point is named {point!r}. Use {', '.join(self.points)}.")
        return self._managers[point]
