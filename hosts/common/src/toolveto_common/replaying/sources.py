"""The calls of trace files, one after another."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import cast

import click

from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.replaying.clock import RecordedClock
from toolveto_common.replaying.decoding import open_text
from toolveto_common.replaying.notes import Notes, Unread
from toolveto_common.replaying.progress import ProgressBar
from toolveto_common.replaying.records import Reader
from toolveto_common.replaying.trace import Step
from toolveto_common.replaying.values import read_values

__all__ = ["Traces", "read_traces"]

_STDIN = "-"


def read_traces(traces: Sequence[str]) -> Iterator[Step]:
    """Stream the calls of files, or of - for stdin, with progress. Raises InputError."""
    with contextlib.closing(Traces(traces)) as source:
        yield from source.untimed_steps()


class Traces:
    """Files in any format. Closing it clears the progress bar and says what was not read."""

    def __init__(self, traces: Sequence[str]) -> None:
        self._traces = traces
        self._progress = ProgressBar(_total_size(traces))
        self._notes = Notes()
        #: For the guard. It shows the time of the step that was last given out.
        self.clock = RecordedClock(self._notes)
        self._calls = 0

    def steps(self, before_wait: Callable[[], None] = lambda: None) -> Iterator[Step]:
        """`before_wait` runs whenever reading might wait, which is the time to write output."""
        for step in self.untimed_steps(before_wait):
            # A call that is replayed late has a time that the clock has passed.
            if not (step.logged and step.logged.is_late and self.clock.is_set):
                self.clock.move_to(step.time, step.file, step.line)
            yield step

    def untimed_steps(self, before_wait: Callable[[], None] = lambda: None) -> Iterator[Step]:
        """As `steps`, but their times are not read."""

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
    """None if a trace is a pipe. Also finds a wrong path before any call is replayed."""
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
