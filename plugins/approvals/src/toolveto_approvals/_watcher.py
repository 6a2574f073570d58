"""One thread that watches the store for every waiting call."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.05
# A blip should not deny every call that has waited minutes, but an outage should.
_OUTAGE_SECONDS = 2.0


class Watcher:
    def __init__(self, just_closed: Callable[[], frozenset[str]]) -> None:
        self._just_closed = just_closed
        self._lock = threading.Lock()
        self._waiting: dict[asyncio.Future[None], str] = {}
        self._is_running = False
        self._is_closed = False

    def close(self) -> None:
        """Wake every call, now and from now on."""
        self._is_closed = True

    async def until_closed(self, request_id: str, timeout: float) -> None:
        """Return when the request has closed, time has run out, or the store is down."""
        woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        with self._lock:
            self._waiting[woken] = request_id
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._watch, name="toolveto-inbox", daemon=True).start()
        try:
            await asyncio.wait([woken], timeout=timeout)
        finally:
            with self._lock:
                self._waiting.pop(woken, None)

    def _watch(self) -> None:
        last_heard = time.monotonic()
        while True:
            time.sleep(_POLL_SECONDS)
            closed: frozenset[str] = frozenset()
            with contextlib.suppress(Exception):
                closed = self._just_closed()
                last_heard = time.monotonic()
            is_down = self._is_closed or time.monotonic() - last_heard > _OUTAGE_SECONDS
            with self._lock:
                for woken, request_id in list(self._waiting.items()):
                    if is_down or request_id in closed:
                        del self._waiting[woken]
                        with contextlib.suppress(RuntimeError):  # Its loop has closed.
                            woken.get_loop().call_soon_threadsafe(woken.set_result, None)
                if not self._waiting:
                    self._is_running = False
                    return
