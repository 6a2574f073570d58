"""Writing a replay's rows as they come."""

from __future__ import annotations

from toolveto_cli import output
from toolveto_cli.replaying.formats import JsonLines, Table
from toolveto_cli.replaying.progress import ProgressBar
from toolveto_cli.replaying.rows import Row
from toolveto_cli.replaying.totals import Totals

__all__ = ["ReaderLeft", "Report"]


class ReaderLeft(Exception):
    """Stdout was closed, as by `head`, so there is no reason to go on."""


class Report:
    """Holds rows only until the next read from the trace, so memory stays flat."""

    def __init__(self, layout: JsonLines | Table, progress: ProgressBar) -> None:
        self.totals = Totals()
        self._layout = layout
        self._progress = progress
        self._rows: list[Row] = []

    def start_file(self, name: str) -> None:
        self._write(self._layout.start_file(name))

    def add(self, row: Row) -> None:
        self._rows.append(row)
        self.totals.add(row)

    def flush(self, bytes_read: int = 0) -> None:
        """Write the rows that are waiting. Raises ReaderLeft."""
        self._progress.advance(bytes_read, self.totals.calls)
        rows, self._rows = self._rows, []
        self._write(self._layout.render(rows))

    def _write(self, text: str) -> None:
        if text:
            with self._progress.out_of_the_way():
                if not output.write(text):
                    raise ReaderLeft
