"""The calls of trace files, one after another, with a progress bar if stderr is a terminal."""

from __future__ import annotations

import contextlib
import functools
import io
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from toolveto import ToolvetoError
from toolveto_common import default_log, output
from toolveto_common.errors import InputError
from toolveto_common.replaying._decoding import open_text
from toolveto_common.replaying._documents import read_values
from toolveto_common.replaying._records import Reader
from toolveto_common.replaying.notes import Notes, Unread
from toolveto_common.replaying.trace import RecordedClock, Step
from toolveto_common.replaying.transcripts import History, Transcripts
from toolveto_common.text import counted

if TYPE_CHECKING:
    from rich.progress import Progress


F = TypeVar("F", bound=Callable[..., Any])

_STDIN = "-"
_EVERY_AGENT = "all"

# A quick replay shows no bar, which would only garble what `| head` or `| jq` prints.
_QUICK_SECONDS = 0.5
_QUICK_BYTES = 1024 * 1024
_STEPS_AT_A_TIME = 200


def traces_argument(command: F) -> F:
    """A decorator for TRACE..., --history and --log. The command gets `traces` and `history`."""

    @click.argument("traces", metavar="[TRACE]...", nargs=-1)
    @click.option(
        "--history",
        "agent",
        metavar="[AGENT]",
        is_flag=False,
        flag_value=_EVERY_AGENT,
        help="Read this project's sessions of every coding agent, or of one.",
    )
    @click.option("--all-projects", is_flag=True, help="With --history, read every project's.")
    @click.option("--log", is_flag=True, help="Read the log that hooks keep, of every project.")
    @functools.wraps(command)
    def run(
        traces: tuple[str, ...], agent: str | None, all_projects: bool, log: bool, **others: Any
    ) -> Any:
        if log and agent is not None:
            raise click.UsageError("--log and --history hold the same calls. Give one of them.")
        traces += _files_of_default_log() if log else ()
        if agent is None and not traces:
            raise click.UsageError("Missing argument 'TRACE...'. Name a file, or give --history.")
        if agent is None and all_projects:
            raise click.UsageError("--all-projects is for --history. Add that, or leave it out.")
        history = None
        if agent is not None:
            project = None if all_projects else _project_here()
            history = History(None if agent == _EVERY_AGENT else agent, project)
        return command(traces=traces, history=history, **others)

    return cast(F, run)


def _files_of_default_log() -> tuple[str, ...]:
    newest = default_log.path()
    if not newest.exists():
        raise InputError(f"{newest}: no hook has logged a call yet. Use --history.")
    older = newest.with_name(f"{newest.name}.old").glob("*.jsonl")
    return tuple(map(str, [*sorted(older), newest]))


def _project_here() -> Path:
    """The git repository that holds the current folder, or else that folder."""
    here = Path.cwd()
    return next((each for each in (here, *here.parents) if (each / ".git").exists()), here)


def read_traces(traces: Sequence[str], history: History | None = None) -> Iterator[Step]:
    """Stream the calls of files, or of - for stdin, with progress. Raises InputError."""
    with contextlib.closing(Traces(traces, history)) as source:
        yield from (step for step in source.untimed_steps() if step.prompt is None)


class Traces:
    """Trace files in any format. Closing clears the progress bar and says what was not read."""

    def __init__(self, traces: Sequence[str], history: History | None = None) -> None:
        self._traces = traces
        self._notes = Notes()
        size = _total_size(traces)
        self._transcripts = Transcripts(history, self._notes)
        self._progress = ProgressBar(None if size is None else size + self._transcripts.size)
        #: The guard's clock, which shows the time of the step that was last given out.
        self.clock = RecordedClock(self._notes)
        self._calls = 0

    def steps(
        self,
        before_wait: Callable[[], None] = lambda: None,
        hear: Callable[[Step], None] | None = None,
    ) -> Iterator[Step]:
        """The calls, with the clock set to each. The prompts between them go to `hear`.

        `before_wait` runs whenever reading might wait.
        """
        for step in self.untimed_steps(before_wait):
            if step.prompt is not None:
                if hear:
                    self._pass_on(step, hear)
                continue
            # A call that is replayed late has a time that the clock has passed.
            if not (step.logged and step.logged.is_late and self.clock.is_set):
                self.clock.move_to(step.time, step.file, step.line)
            yield step

    def _pass_on(self, step: Step, hear: Callable[[Step], None]) -> None:
        self.clock.peek(step.time)
        try:
            hear(step)
        except ToolvetoError as error:
            why = error if step.call.session else "Give it its session."
            self._notes.add_unread(f"{step.file}:{step.line}", f"has an unheard prompt. {why}")

    def untimed_steps(self, before_wait: Callable[[], None] = lambda: None) -> Iterator[Step]:
        """The calls and the prompts, without reading their times."""

        transcripts = self._transcripts

        def before_read(size: int) -> None:
            self._progress.advance(size, self._calls + transcripts.calls)
            before_wait()

        reader = Reader(self._notes)
        for trace in self._traces:
            name = name_of(trace)
            path = None if trace == _STDIN else Path(trace)
            if path and transcripts.read_storage(path):
                continue
            calls_before, records_before = self._calls, reader.records
            with (
                click.open_file(trace, "rb") as file,
                open_text(cast(io.BufferedIOBase, file), name, before_read) as text,
            ):
                values = read_values(text, name, self._notes, transcripts.reader_of)
                for found in reader.read(transcripts.take_from(values, name, path), name):
                    for step in transcripts.adopt(found) if found.source else (found,):
                        self._calls += step.prompt is None
                        yield step
            if transcripts.has_read(name):
                continue
            if self._calls == calls_before and reader.records == records_before:
                self._notes.add_unread(name, "holds no tool calls.")
            elif self._calls == calls_before and not reader.has_paused_calls():
                self._notes.add(name, "holds no tool calls.")
        yield from reader.finish()
        transcripts.read_the_rest(before_read)
        for count, step in enumerate(transcripts.steps()):
            if count % _STEPS_AT_A_TIME == 0:
                self._progress.count_off(count, transcripts.calls)
                before_wait()
            yield step

    def add_note(self, step: Step, remark: str) -> None:
        self._notes.add(f"{step.file}:{step.line}", remark)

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
        self._transcripts.close()
        self._notes.say()


def name_of(trace: str) -> str:
    """What messages call a trace."""
    return "<stdin>" if trace == _STDIN else trace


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
        self._show(f"Read {counted(calls, 'call')}", self._done, self._total)

    def count_off(self, calls: int, total: int) -> None:
        """Show how many calls are replayed, of those that had to be read first."""
        self._show(f"Replayed {counted(calls, 'call')}", calls, total)

    def _show(self, description: str, done: int, total: int | None) -> None:
        if self._bar is None and self._enabled and not self._is_quick():
            self._bar = _draw(total)
        if self._bar is not None:
            task = self._bar.task_ids[0]
            self._bar.update(task, completed=done, total=total, description=description)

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
