"""Keeping slow work off a server's event loop, where it would hold up every other call."""

import asyncio
import contextvars
import functools
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from toolveto_common import json_text

T = TypeVar("T")
Args = TypeVarTuple("Args")

# The loop's own executor has only a few threads, which large calls could fill.
_WORKERS = ThreadPoolExecutor(32, "toolveto-server")
_TURN_SECONDS = 0.0005


async def off_loop(subject: object, function: Callable[[*Args], T], *args: *Args) -> T:
    """Call a function whose time grows with `subject`: in a thread, unless that is small."""
    return function(*args) if json_text.is_light(subject) else await in_thread(function, *args)


async def in_thread(function: Callable[[*Args], T], *args: *Args) -> T:
    work = functools.partial(contextvars.copy_context().run, function, *args)
    return await asyncio.get_running_loop().run_in_executor(_WORKERS, work)


async def unless_left(work: Awaitable[T], leaving: Awaitable[object]) -> T | None:
    """The work's result, or None if its client leaves first, which cancels it."""
    working, left = asyncio.ensure_future(work), asyncio.ensure_future(leaving)
    try:
        await asyncio.wait([working, left], return_when=asyncio.FIRST_COMPLETED)
    finally:
        left.cancel()
        if working.cancel():
            await asyncio.wait([working])
    return None if working.cancelled() else working.result()


def share_the_interpreter() -> None:
    """Shorten threads' turns, in a process that is a server and nothing else.

    After each system call, the loop waits out a busy worker's turn, which is 5 ms by default.
    """
    sys.setswitchinterval(_TURN_SECONDS)
