"""Writing a replay's rows as they come."""

from __future__ import annotations

from collections.abc import Callable

from toolveto_common.replaying.formats import JsonLines, Table
from toolveto_common.replaying.rows import Row
from toolveto_common.replaying.totals import Totals

__all__ = ["ReaderLeft", "Report"]


class ReaderLeft(Exception):
    """Stdout was closed, as by `head`, so there is no reason to go on."""


class Report:
    """Holds rows only until the next read from the trace, so memory stays flat."""

    def __init__(self, layout: JsonLines | Table, write: Callable[[str], bool]) -> None:
        self.totals = Totals()
        self._layout = layout
        self._write = write
        self._file: str | None = None
        self._title = ""
        self._rows: list[Row] = []

    def add(self, file: str, row: Row) -> None:
        if file != self._file:
            self.flush()
            self._file, self._title = file, self._layout.start_file(file)
        self._rows.append(row)
        self.totals.add(row)

    def flush(self) -> None:
        """Write the rows that are waiting. Raises ReaderLeft."""
        text = self._title + self._layout.render(self._rows)
        self._title, self._rows = "", []
        if not self._write(text):
            raise ReaderLeft
