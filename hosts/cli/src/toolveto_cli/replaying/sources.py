"""The calls of trace files, one after another."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import click

from toolveto_cli.errors import InputError
from toolveto_cli.replaying.lines import read_lines
from toolveto_cli.replaying.progress import ProgressBar
from toolveto_cli.replaying.trace import Step, read_steps

__all__ = ["read_traces"]

_STDIN = "-"


def read_traces(traces: Sequence[str]) -> Iterator[Step]:
    """Stream the calls of files, or of - for stdin, with progress. Raises InputError."""
    calls = 0
    with contextlib.closing(ProgressBar(_total_size(traces))) as progress:

        def advance(size: int) -> None:
            progress.advance(size, calls)

        for trace in traces:
            name = "<stdin>" if trace == _STDIN else trace
            with click.open_file(trace, "rb") as file:
                lines = read_lines(cast(io.BufferedIOBase, file), name, advance)
                for step in read_steps(lines, name):
                    calls += 1
                    yield step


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
