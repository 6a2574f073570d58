"""Writing data to stdout and messages to stderr, whatever is at the other end."""

import io
import itertools
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import click

from toolveto_common.text import printable

#: Text, alone or with a style: "bold", "dim" or a colour, or several with spaces between.
Cell = str | tuple[str, str]

VERDICT_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}

_GAP = 2
_NARROWEST_WRAPPED = 10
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
    stream = stream or sys.stdout
    styled = ([(each, "") if isinstance(each, str) else each for each in row] for row in rows)
    table = [[(printable(text), style) for text, style in row] for row in styled]
    columns = list(itertools.zip_longest(*table, fillvalue=("", "")))
    widths = [max(_width(text) for text, _ in column) + _GAP for column in columns[:-1]]
    indent = sum(widths)
    room = shutil.get_terminal_size().columns - indent if stream.isatty() else 0
    lines = []
    for *cells, (last, style) in zip(*columns, strict=True):
        start = "".join(
            _in_style(text, each, stream) + " " * (width - _width(text))
            for (text, each), width in zip(cells, widths, strict=True)
        )
        is_long = _NARROWEST_WRAPPED <= room < len(last)
        parts = textwrap.wrap(last, room, break_on_hyphens=False) if is_long else [last]
        end = ("\n" + " " * indent).join(_in_style(part, style, stream) for part in parts)
        lines.append(f"{start}{end}".rstrip() + "\n")
    write("".join(lines), stream)


def _width(text: str) -> int:
    """How many of a terminal's columns a printable text fills."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _in_style(text: str, style: str, stream: TextIO) -> str:
    options: dict[str, Any] = {}
    for word in style.split():
        options |= {word: True} if word in ("bold", "dim") else {"fg": word}
    return paint(text, stream, **options) if text and options else text
