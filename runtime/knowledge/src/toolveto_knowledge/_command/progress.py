"""The count that a long command shows."""

import sys
import time

from toolveto_common import output

_TERMINAL_SECONDS, _LOG_SECONDS = 0.1, 5


class Progress:
    """A count on stderr: one line that changes on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._shown_at, self._width = float("-inf"), 0

    def show(self, verb: str, done: int, total: int) -> None:
        pause = _TERMINAL_SECONDS if self._is_terminal else _LOG_SECONDS
        if time.monotonic() - self._shown_at < pause:
            return
        self._shown_at, line = time.monotonic(), f"{verb} {done:,} of {total:,}"
        if self._is_terminal:
            output.write(f"\r{line:{self._width}}", sys.stderr)
            self._width = len(line)
        else:
            output.say(line)

    def clear(self) -> None:
        """Make way for a message."""
        if self._width:
            output.write(f"\r{'':{self._width}}\r", sys.stderr)
            self._width = 0
