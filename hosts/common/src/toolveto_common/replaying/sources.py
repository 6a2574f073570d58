"""The calls of trace files, one after another, with a progress bar if stderr is a terminal."""

from __future__ import annotations

import contextlib
import io
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.replaying._decoding import open_text
from toolveto_common.replaying._documents import read_values
from toolveto_common.replaying._records import Reader
from toolveto_common.replaying.notes import Notes, Unread
from toolveto_common.replaying.trace import RecordedClock, Step
from toolveto_common.text import counted

if TYPE_CHECKING:
    from rich.progress import Progress


_STDIN = "-"

# A quick replay shows no bar, which would only garble what `| head` or `| jq` prints.
_QUICK_SECONDS = 0.5
_QUICK_BYTES = 1024 * 1024


def read_traces(traces: Sequence[str]) -> Iterator[Step]:
    """Stream the calls of files, or of - for stdin, with progress. Raises InputError."""
    with contextlib.closing(Traces(traces)) as source:
        yield from source.untimed_steps()


class Traces:
    """Trace files in any format. Closing clears the progress bar and says what was not read."""

    def __init__(self, traces: Sequence[str]) -> None:
        self._traces = traces
        self._progress = ProgressBar(_total_size(traces))
        self._notes = Notes()
        #: The guard's clock, which shows the time of the step that was last given out.
        self.clock = RecordedClock(self._notes)
        self._calls = 0

    def steps(self, before_wait: Callable[[], None] = lambda: None) -> Iterator[Step]:
        """The steps, with the clock set to each. `before_wait` runs whenever reading might wait."""
        for step in self.untimed_steps(before_wait):
            # A call that is replayed late has a time that the clock has passed.
            if not (step.logged and step.logged.is_late and self.clock.is_set):
                self.clock.move_to(step.time, step.file, step.line)
            yield step

    def untimed_steps(self, before_wait: Callable[[], None] = lambda: None) -> Iterator[Step]:
        """The steps, without reading their times."""

        def before_read(size: int) -> None:
            self._progress.advance(size, self._calls)
            before_wait()

        reader = Reader(self._notes)
        for trace in self._traces:
            name = "<stdin>" if trace == _STDIN else trace
            calls_before, records_before = self._calls, reader.records
            with (
                click.open_file(trace, "rb") as file,
                open_text(cast(io.BufferedIOBase, file), name, before_read) as text,
            ):
                for step in reader.read(read_values(text, name, self._notes), name):
                    self._calls += 1
                    yield step
            if self._calls == calls_before and reader.records == records_before:
                self._notes.add_unread(name, "holds no tool calls.")
            elif self._calls == calls_before and not reader.has_paused_calls():
                self._notes.add(name, "holds no tool calls.")
        yield from reader.finish()

    def unread(self) -> list[Unread]:
        """What was skipped so far, and may hold calls."""
        return self._notes.unread()

    def write(self, text: str) -> bool:
        """Write to stdout, clear of the progress bar. False if its reader has left."""
        if not text:
            return True
        with self._progress.out_of_the_way():
            return output.write(text)

    def close(self) -> None:
        self._progress.close()
        self._notes.say()


def _total_size(traces: Sequence[str]) -> int | None:
    """The bytes in all traces, or None if one is a pipe. Raises InputError for a wrong path."""
    sizes: list[int | None] = []
    for trace in traces:
        path = Path(trace)
        if trace == _STDIN:
            sizes.append(None)
        elif path.is_dir():
            raise InputError(f"{trace}: is a folder. Name the traces in it.")
        elif not path.exists():
            raise InputError(f"{trace}: does not exist. Check the path, or give - for stdin.")
        else:
            sizes.append(path.stat().st_size if path.is_file() else None)
    return None if None in sizes else sum(filter(None, sizes))


class ProgressBar:
    """A bar of the bytes read out of `total`, which is None for a pipe."""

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
