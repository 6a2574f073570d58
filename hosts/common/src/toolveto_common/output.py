"""Writing data to stdout and messages to stderr, whatever is at the other end."""

import io
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import click

from toolveto_common.text import printable

#: Text, alone or with a rich style.
Cell = str | tuple[str, str]

VERDICT_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}

_NEVER_WRAPS = 1_000_000
_PIPED_WIDTH = 200


def tolerate_any_encoding() -> None:
    """Spell out what the streams' encoding cannot hold, rather than crash on it."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def write(text: str, stream: TextIO | None = None) -> bool:
    """Write text that is already printable. Returns False if the pipe's reader has left.

    A closed pipe is not an error, so that it never changes a command's exit status.
    """
    stream = stream or sys.stdout
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        # Python would fail again on what is left in the buffer when it exits.
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())
        if isinstance(error, BrokenPipeError):
            return False
        raise
    return True


def say(message: str) -> None:
    """Tell the user something, on stderr."""
    write(paint(printable(message), sys.stderr, dim=True) + "\n", sys.stderr)


def complain(message: str) -> None:
    """Report an error, on stderr."""
    write(f"{paint('error:', sys.stderr, fg='red', bold=True)} {printable(message)}\n", sys.stderr)


def _wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(text: str, stream: TextIO, **style: Any) -> str:
    """Text in a click style, if the stream shows colour."""
    return click.style(text, **style) if _wants_colour(stream) else text


def line_width() -> int:
    """The width at which to cut a line that shows a call on stdout."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH


def verdict_column() -> dict[str, str]:
    """Each verdict, padded and painted for a table on stdout."""
    return {
        verdict: paint(f"{verdict:7}", sys.stdout, fg=colour, bold=verdict != "allow")
        for verdict, colour in VERDICT_COLOURS.items()
    }


def write_table(rows: Iterable[Sequence[Cell]], stream: TextIO | None = None) -> None:
    """Write aligned columns. The last wraps, but only on a terminal, so that grep finds it."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    stream = stream or sys.stdout
    table = Table.grid(padding=(0, 2))
    for row in rows:
        cells = [(cell, "") if isinstance(cell, str) else cell for cell in row]
        # Text objects, unlike strings, are never read as markup.
        table.add_row(*(Text(printable(text), style) for text, style in cells))
    for column in table.columns:
        column.overflow = "fold"
    drawn = io.StringIO()
    width = shutil.get_terminal_size().columns if stream.isatty() else _NEVER_WRAPS
    Console(file=drawn, width=width, height=1, force_terminal=_wants_colour(stream)).print(table)
    write("".join(f"{line.rstrip()}\n" for line in drawn.getvalue().splitlines()), stream)
