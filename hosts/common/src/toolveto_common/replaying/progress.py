"""A progress bar on stderr, if that is a terminal."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from toolveto_common.text import counted

if TYPE_CHECKING:
    from rich.progress import Progress

__all__ = ["ProgressBar"]

# A quick replay shows no bar, which would only garble what `| head` or `| jq` prints.
_QUICK_SECONDS = 0.5
_QUICK_BYTES = 1024 * 1024


class ProgressBar:
    """Shows bytes read out of `total`, which is None for a pipe."""

    def __init__(self, total: int | None) -> None:
        self._total = total
        self._done = 0
        self._enabled = sys.stderr.isatty()
        self._shares_screen = sys.stdout.isatty()
        self._started = time.monotonic()
        self._bar: Progress | None = None

    def advance(self, size: int, calls: int) -> None:
        self._done += size
        if self._bar is None and self._enabled and not self._is_quick():
            self._bar = _draw(self._total)
        if self._bar is not None:
            description = f"Read {counted(calls, 'call')}"
            self._bar.update(self._bar.task_ids[0], completed=self._done, description=description)

    @contextlib.contextmanager
    def out_of_the_way(self) -> Iterator[None]:
        """Lift the bar while rows are written to the same screen."""
        if self._bar is None or not self._shares_screen:
            yield
            return
        self._bar.stop()
        yield
        self._bar.start()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _is_quick(self) -> bool:
        is_small = (self._total or self._done) < _QUICK_BYTES
        return is_small and time.monotonic() - self._started < _QUICK_SECONDS


def _draw(total: int | None) -> Progress:
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=5
    )
    bar.add_task("Reading", total=total)
    bar.start()
    return bar
