"""What LangChain's callbacks hear of a tool's run. Its streams and traces are all made of them."""

import contextlib
import contextvars
import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Self, cast

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.runnables.config import get_callback_manager_for_config
from langchain_core.tools import ToolException
from langgraph.prebuilt import ToolRuntime

from toolveto import Denied, Raised

_GRAPH_RUNTIME = "__pregel_runtime"
_ENDINGS = ("on_tool_end", "on_tool_error")
#: The last positional argument of each is what is told.
_INNER_EVENTS = (*_ENDINGS, "on_retriever_end", "on_retriever_error", "on_custom_event")


class StartCheck(BaseCallbackHandler):
    """A callback that can stop a tool or a model as it starts, after all middleware."""

    raise_error = True
    run_inline = True

    def __init__(self, event: str, check: Callable[..., None]) -> None:
        setattr(self, event, check)


def with_start_check(config: Any, start_check: StartCheck) -> BaseCallbackManager:
    """A copy of the config's callbacks, in which the check hears only of the next run."""
    given = config.get("callbacks")
    is_manager = isinstance(given, BaseCallbackManager)
    manager = given.copy() if is_manager else get_callback_manager_for_config(config)
    manager.handlers = [start_check, *manager.handlers]
    return manager


class HeldEvents:
    """A tool's events, kept from the callbacks until the policy has seen its output."""

    def __init__(
        self,
        runtime: ToolRuntime[Any, Any],
        may_change: Callable[[], bool],
        redact: Callable[[Any], Any],
    ) -> None:
        self._runtime = runtime
        self._redact = redact
        self._may_change = functools.cache(may_change)
        self._endings: list[tuple[Any, str, dict[str, Any]]] = []
        self._emitter: contextvars.Context | None = None
        #: What the tool has emitted on the way.
        self._deltas: list[Any] = []

    @property
    def deltas(self) -> list[Any]:
        """What the tool emitted, with neighbouring texts joined in case a secret spans two."""
        runs = itertools.groupby(self._deltas, lambda each: isinstance(each, str))
        return [each for is_text, run in runs for each in (["".join(run)] if is_text else run)]

    @contextlib.contextmanager
    def holding(self, start_check: StartCheck) -> Iterator[ToolRuntime[Any, Any]]:
        """The runtime to give the tool, whose events are held while the context lasts."""
        config = self._runtime.config
        before, manager = config.get("callbacks"), with_start_check(config, start_check)
        # Runs inside the tool get the inheritable handlers.
        inherited = manager.inheritable_handlers
        manager.inheritable_handlers = [_Screened(each, self._shown) for each in inherited]  # type: ignore[misc]
        manager.handlers[1:] = [_EndingHeld(each, self._endings) for each in manager.handlers[1:]]  # type: ignore[misc]
        runtime = copy.copy(self._runtime)
        runtime.emit_output_delta = self._hold  # type: ignore[method-assign]
        runtime.stream_writer = self._write
        config["callbacks"], settings = manager, config.get("configurable", {})
        if graph := settings.get(_GRAPH_RUNTIME):  # `get_stream_writer` looks there.
            config["configurable"] = {
                **settings,
                _GRAPH_RUNTIME: graph.override(stream_writer=self._write),
            }
        try:
            yield runtime
        finally:
            config["callbacks"], config["configurable"] = before, settings

    async def release(
        self, outcome: Any, deltas: list[Any], error: BaseException, *, has_loop: bool
    ) -> None:
        """Tell the callbacks the output or the error that the policy left."""
        if self._emitter:
            for delta in deltas:
                self._emitter.run(self._runtime.emit_output_delta, delta)
        for handler, event, details in self._endings:
            has_output = event == "on_tool_end" and outcome is not None
            told = ("on_tool_end", "ignore_agent", outcome)
            if not has_output:
                told = ("on_tool_error", "ignore_agent", error)
            if has_loop:
                await ahandle_event([handler], *told, **details)
            else:
                handle_event([handler], *told, **details)

    def _write(self, chunk: Any) -> None:
        """Send a chunk of progress at once, redacted alone, or drop it if it is withheld."""
        with contextlib.suppress(Denied):
            self._runtime.stream_writer(self._redact(chunk))

    def _shown(self, event: str, outcome: Any) -> Any:
        """What callbacks may hear from inside the tool: a custom event, or an inner run's end."""
        is_error = isinstance(outcome, BaseException)
        try:
            if not is_error:
                return self._redact(outcome)
            raised = Raised(outcome).result
            assert raised.error is not None
            readable = [raised.error.message, raised.error.details, raised.metadata]
            # The tool may yet catch the exception, so it is replaced and never cleaned in place.
            if repr(readable) == repr(self._redact(readable)):
                return outcome
            return ToolException(self._redact(str(outcome)))
        except Denied as denied:
            if is_error:
                return denied
            return [] if event == "on_retriever_end" else denied.error.message

    def _hold(self, delta: Any) -> None:
        if self._may_change():
            self._emitter = contextvars.copy_context()
            self._deltas.append(delta)
        else:
            self._runtime.emit_output_delta(delta)


class _HandlerProxy:
    """A proxy for a callback handler."""

    def __init__(self, handler: Any) -> None:
        self._handler = handler

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The handler's class, without which LangChain would add a second tracer."""
        return cast(type, self._handler.__class__)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self._handler == other)

    def __hash__(self) -> int:
        return hash(self._handler)

    def copy_with_metadata_defaults(self, **defaults: Any) -> Self:
        """A proxy for the copy with which LangChain replaces LangSmith's tracer."""
        twin = object.__new__(type(self))
        vars(twin).update(
            vars(self), _handler=self._handler.copy_with_metadata_defaults(**defaults)
        )
        return twin


class _EndingHeld(_HandlerProxy):
    """A proxy that keeps from its handler how the tool ended."""

    def __init__(self, handler: Any, endings: list[Any]) -> None:
        super().__init__(handler)
        self._endings = endings

    def __getattr__(self, name: str) -> Any:
        if name not in _ENDINGS:
            return getattr(self._handler, name)
        return lambda _raw, **details: self._endings.append((self._handler, name, details))


class _Screened(_HandlerProxy):
    """A proxy that tells its handler only what may be shown of events inside the tool."""

    def __init__(self, handler: Any, shown: Callable[[str, Any], Any]) -> None:
        super().__init__(handler)
        self._screen = shown

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._handler, name)
        if name not in _INNER_EVENTS:
            return method

        def tell(*told: Any, **details: Any) -> Any:
            return method(*told[:-1], self._screen(name, told[-1]), **details)

        async def atell(*told: Any, **details: Any) -> Any:
            return await tell(*told, **details)

        return atell if inspect.iscoroutinefunction(method) else tell
