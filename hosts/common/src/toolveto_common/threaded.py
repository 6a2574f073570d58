"""Using a context manager that blocks, from an event loop."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator
from typing import TypeVar

T = TypeVar("T")


@contextlib.asynccontextmanager
async def in_thread(manager: contextlib.AbstractContextManager[T]) -> AsyncIterator[T]:
    """Enter and leave it in a thread. It is left even if the task is cancelled at either step."""
    stack, lock = contextlib.ExitStack(), threading.Lock()
    is_over = False

    def enter() -> T:
        with lock:
            if is_over:
                raise asyncio.CancelledError
            return stack.enter_context(manager)

    def leave() -> None:
        nonlocal is_over
        with lock:
            is_over = True
            stack.close()

    try:
        yield await asyncio.to_thread(enter)
    finally:
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, leave))
