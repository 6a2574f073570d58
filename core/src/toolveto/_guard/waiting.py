"""Crossing between threads and event loops.

The steps of a call are ordinary functions. The async API runs them in a worker thread if any
hook or store may block, and a worker sends each async hook back to the caller's loop. Under
the sync API, async hooks share one background loop. asyncio is imported only when needed.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import os
import queue
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar, cast

import attrs

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
#: What a function returned, or else what it raised.
_Outcome = tuple[Any, BaseException | None]
_Outbox = queue.SimpleQueue[_Outcome]

# Workers mostly wait, and an async hook may itself need the loop's default executor.
_MAX_WORKERS = 256

_MAX_IDLE_DAEMONS = 16
_MAX_LATE_CALLS = 32

_LOOP_THREAD = "toolveto-loop"

_worker = threading.local()


#: The queues of the daemon threads that have nothing to do, by process. A server such as uWSGI
#: forks in C, of which Python's fork hooks hear nothing.
_idle: dict[int, list[queue.SimpleQueue[Callable[[], bool]]]] = {}


class TimedOut(TimeoutError):
    """Plugin code did not finish within its time limit."""


@attrs.define
class _Job:
    """A step that runs in a worker thread for a caller on an event loop."""

    loop: asyncio.AbstractEventLoop
    waiting_on: Future[Any] | None = None
    #: A hook can start, and its caller be cancelled, before the worker has set `waiting_on`.
    starting: threading.Lock = attrs.field(factory=threading.Lock)


def is_async(function: object) -> bool:
    """Whether calling this gives a coroutine."""
    if inspect.iscoroutinefunction(function):
        return True
    return not inspect.isroutine(function) and inspect.iscoroutinefunction(type(function).__call__)


def is_awaitable(answer: object) -> bool:
    """As `inspect.isawaitable`. The instance is asked first, since it says no more quickly."""
    return hasattr(answer, "__await__") and hasattr(type(answer), "__await__")


def settle(answer: Any, timeout: float, *, in_background: bool = False) -> Any:
    """What a function returned or, if that is awaitable, what it comes to within the time."""
    if not is_awaitable(answer):
        return answer
    import asyncio

    job = getattr(_worker, "job", None) or _Job(_background_loop())
    loop = _background_loop() if in_background else job.loop
    if threading.current_thread().name == _LOOP_THREAD:
        if inspect.iscoroutine(answer):
            answer.close()
        raise RuntimeError("async code used the guard's sync API, and would wait for itself")
    with job.starting:
        job.waiting_on = future = asyncio.run_coroutine_threadsafe(sparing_the_loop(answer), loop)
    try:
        return _result(future, timeout)
    finally:
        future.cancel()


def within(timeout: float, function: Callable[[], T], late: set[_Outbox]) -> T:
    """What a blocking function returns. If it is late, it runs on, and joins `late` until done."""
    if late:
        late.difference_update([each for each in tuple(late) if not each.empty()])
        if len(late) >= _MAX_LATE_CALLS:
            raise TimedOut(f"{len(late)} earlier calls timed out, and have still not returned")
    # A queue is compiled, and costs a fraction of a Future. Every audit record comes this way.
    outbox: _Outbox = queue.SimpleQueue()
    _start_daemon(function, outbox.put)
    try:
        answer, error = outbox.get(timeout=timeout)
    except queue.Empty:
        late.add(outbox)
        raise _timed_out(timeout) from None
    if error is not None:
        raise error
    return cast(T, answer)


def _timed_out(timeout: float) -> TimedOut:
    return TimedOut(f"timed out after {timeout:g} seconds")


def _result(future: Future[T], timeout: float) -> T:
    try:
        future.exception(timeout)
    except TimeoutError:
        raise _timed_out(timeout) from None
    return future.result()


async def in_worker(
    function: Callable[[], T],
    *,
    on_cancel: Callable[[], None] | None = None,
    interruptible: bool = True,
) -> T:
    """Run a function off the loop, and wait for its end however often the caller is cancelled.

    A thread cannot be stopped. So a cancellation calls `on_cancel`, interrupts the async hook that
    the thread is waiting for, and goes on only once it has finished. The caller can thus undo it.
    """
    import asyncio

    job = _Job(asyncio.get_running_loop())

    def work() -> T:
        _worker.job = job
        return function()

    running = _workers().submit(contextvars.copy_context().run, work)
    try:
        await _end_of(running, job.loop)
    except asyncio.CancelledError:
        if on_cancel:
            on_cancel()
        with job.starting:
            if job.waiting_on and interruptible:
                job.waiting_on.cancel()
        await outlast_cancellation(_end_of(running, job.loop))
        raise
    return running.result()


async def outlast_cancellation(future: asyncio.Future[Any], timeout: float | None = None) -> None:
    """Wait for a future while cleaning up after a cancellation, and ignore any further one."""
    import asyncio

    deadline = None if timeout is None else time.monotonic() + timeout
    # anyio cancels a task again at each turn of the loop, so without its shield this would spin.
    anyio = sys.modules.get("anyio")
    with anyio.CancelScope(shield=True) if anyio else contextlib.nullcontext():
        while not future.done() and (deadline is None or time.monotonic() < deadline):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([future], timeout=deadline and deadline - time.monotonic())


def _end_of(running: Future[Any], loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
    """A future for the end of `running`, which can be cancelled without cancelling that."""
    # `asyncio.shield` would do, but it wakes one turn of the loop later.
    ended = loop.create_future()

    def wake() -> None:
        if not ended.done():
            ended.set_result(None)

    def notify(_running: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(wake)

    running.add_done_callback(notify)
    return ended


def in_daemon(function: Callable[[], T]) -> Future[T]:
    """Start a function that may never return, in a thread that does not keep the process alive."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def report(outcome: _Outcome) -> None:
        answer, error = outcome
        future.set_result(answer) if error is None else future.set_exception(error)

    _start_daemon(function, report)
    return future


def _start_daemon(function: Callable[[], object], report: Callable[[_Outcome], None]) -> None:
    idle = _idle.setdefault(os.getpid(), [])
    try:
        tasks = idle.pop()
    except IndexError:
        tasks = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(tasks,), name="toolveto-hook", daemon=True).start()
    context, job = contextvars.copy_context(), getattr(_worker, "job", None)

    def task() -> bool:
        _worker.job = job
        try:
            outcome: _Outcome = context.run(function), None
        except BaseException as error:
            outcome = None, error
        # The thread is offered before the caller wakes, so that the caller's next hook finds it.
        if stays := len(idle) < _MAX_IDLE_DAEMONS:
            idle.append(tasks)
        report(outcome)
        return stays

    tasks.put(task)


def _serve(tasks: queue.SimpleQueue[Callable[[], bool]]) -> None:
    while tasks.get()():
        pass


async def sparing_the_loop(awaitable: Awaitable[T]) -> T:
    """Await plugin code, whose exit would otherwise take the event loop with it."""
    try:
        return await awaitable
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"it raised {type(error).__name__}") from error


@functools.cache
def _background_loop() -> asyncio.AbstractEventLoop:
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_LOOP_THREAD, daemon=True).start()
    return loop


@functools.cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_WORKERS, "toolveto")


def _forget_threads() -> None:
    _background_loop.cache_clear()
    _workers.cache_clear()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
