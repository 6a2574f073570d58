"""The signals on which every door ends in good order."""

import contextlib
import signal
from collections.abc import Callable, Iterator

# By name, since Windows has no SIGHUP.
_ENDING = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextlib.contextmanager
def on_first_signal(react: Callable[[int], object]) -> Iterator[None]:
    """`react` gets its number. A second does what it usually does."""

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle(number: int, _frame: object) -> None:
        restore()
        react(number)

    # One that is ignored, as under nohup, stays so.
    before = {
        each: handler
        for each in _ENDING
        if (handler := signal.getsignal(each)) is not signal.SIG_IGN
    }
    try:
        for each in before:
            signal.signal(each, handle)
        yield
    finally:
        restore()
