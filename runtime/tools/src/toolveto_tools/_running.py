"""Step 6 in the life of a call: the interceptors, the handler, and its limits."""

import asyncio
import contextvars
import functools
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import attrs
import msgspec

from toolveto import Result, ToolError, ToolFailed, record_fields
from toolveto_tools._admission import read_again
from toolveto_tools._parameters import SCALARS, SESSION
from toolveto_tools._tool import Invocation
from toolveto_tools._values import Attachment, Failure, Output, Supplied

#: Takes the call and a function that goes on with it, and returns what a handler would.
Interceptor = Callable[[Invocation, Callable[[], Awaitable[Any]]], Awaitable[Any]]

_BYTES = (bytes, bytearray, memoryview)


class Run:
    """One execution of an admitted call."""

    def __init__(
        self, invocation: Invocation, values: dict[str, Any], supplies: Iterable[Supplied]
    ) -> None:
        self._invocation = invocation
        self._tool = invocation.tool
        self._values: dict[str, Any] | None = values
        self._supplies = supplies
        self._thread: Future[Any] | None = None
        self._is_over = False
        #: Whether an interceptor or the handler has been called.
        self.has_begun = False

    async def outcome(
        self, interceptors: Sequence[Interceptor]
    ) -> tuple[Result, tuple[Attachment, ...]]:
        """The result and attachments. Only cancellation and suspension raise."""
        slots = self._tool._slots
        if slots:
            await slots.acquire()
        self.has_begun = True
        try:
            if self._tool.timeout is None:
                return _as_result(await self._through(interceptors))
            return _as_result(await self._in_time(interceptors, self._tool.timeout))
        except ToolFailed as failure:
            return Result(error=failure.error), ()
        except (Exception, SystemExit) as error:
            return Result(error=error), ()
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
            return Result(error="Something that the tool was waiting for was cancelled."), ()
        finally:
            self._is_over = True
            if slots and self._thread:  # A thread cannot be stopped, and still counts.
                self._thread.add_done_callback(lambda _: slots.release())
            elif slots:
                slots.release()

    async def _in_time(self, interceptors: Sequence[Interceptor], seconds: float) -> Any:
        try:
            async with asyncio.timeout(seconds) as timer:
                return await self._through(interceptors)
        except TimeoutError:
            if not timer.expired():
                raise
        message = f"The tool did not finish within {seconds:g} seconds."
        fix = "It may have taken effect, so check before you repeat it."
        raise Failure(
            "timeout", message, fix if self._tool.mutates else None, not self._tool.mutates
        )

    async def _through(self, interceptors: Sequence[Interceptor]) -> Any:
        if interceptors:
            proceed = functools.partial(self._through, interceptors[1:])
            return await interceptors[0](self._invocation, proceed)
        if self._is_over:
            raise RuntimeError("this call has finished, so its tool cannot be run again")
        handler, values = self._tool._handler, self._with_supplies()
        if self._tool._parameters.is_async:
            return await handler(**values)
        self._thread = _in_thread(functools.partial(handler, **values))
        value = await asyncio.wrap_future(self._thread)
        return await value if inspect.isawaitable(value) else value

    def _with_supplies(self) -> dict[str, Any]:
        parameters, first, self._values = self._tool._parameters, self._values, None
        # A retry reads them afresh, since the handler may have changed those of the first try.
        call, guard = self._invocation.call, self._invocation.guard
        values = read_again(self._tool, call, guard) if first is None else dict(first)
        if parameters.takes_session:
            values[SESSION] = call.session
        for name, cls in parameters.supplied.items():
            offered = (
                each for each in (self._invocation, *self._supplies) if isinstance(each, cls)
            )
            if (supply := next(offered, None)) is None:
                raise Failure("unavailable", f"The tool needs a {cls.__name__}, and has none here.")
            values[name] = supply
        return values


def _in_thread(function: Callable[[], Any]) -> Future[Any]:
    """Call a function in its own thread, so that a hang blocks no pool and delays no exit."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except (SystemExit, StopIteration) as error:  # asyncio cannot pass these on.
            future.set_exception(RuntimeError(f"the tool raised {error!r}"))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return future


def _as_result(value: Any) -> tuple[Result, tuple[Attachment, ...]]:
    if isinstance(value, Result):
        return attrs.evolve(value, data=_as_data(value.data)), ()
    if isinstance(value, ToolError):
        return Result(error=value), ()
    if isinstance(value, Output):
        result, _ = _as_result(value.data)
        return result, value.attachments
    return Result(_as_data(value)), ()


def _as_data(value: Any) -> Any:
    """A copy in JSON's types, so that rules see all that the model will."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, _BYTES):  # As base64, a secret in it might pass.
        return bytes(value).decode(errors="replace")
    data = msgspec.to_builtins(value, str_keys=True, builtin_types=_BYTES, enc_hook=_from_object)
    # The two differ only where there are bytes, which spares most results a walk in Python.
    return data if data == msgspec.to_builtins(data) else _with_bytes_as_text(data)


def _with_bytes_as_text(data: Any) -> Any:
    """The data with its bytes as text, or as base64 if they hold a NUL."""
    if isinstance(data, dict):
        return {_with_bytes_as_text(key): _with_bytes_as_text(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return type(data)(map(_with_bytes_as_text, data))
    is_text = isinstance(data, _BYTES) and b"\0" not in bytes(data)
    return _as_data(data) if is_text else msgspec.to_builtins(data)


def _from_object(value: object) -> Any:
    if isinstance(value, (Iterator, AsyncIterator, Awaitable)):
        raise TypeError(f"the tool ran, but returned a {type(value).__name__}, not a whole result")
    fields = record_fields(value)
    return str(value) if fields is None else fields
