"""Running a contract's checks, and reporting all that fail."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from toolveto._kernel.errors import ToolvetoError, describe

T = TypeVar("T")

#: What a model may send, or a tool return, in place of what was expected.
ODD_VALUES: tuple[Any, ...] = (
    *(None, True, 0, -1.5, 10**30, float("inf")),
    *("", " ", "'\"\\", "a\x00\n", "é\U0001f600", "\ud800", "x" * 5000),
    *([], {}, [None, ["a", 1]], {"a": {"b": [1]}}),
)


class ContractError(ToolvetoError, AssertionError):
    """A plugin does not keep its contract. `failures` has the cause, by the name of the check."""

    def __init__(self, plugin: str, failures: Mapping[str, str]) -> None:
        super().__init__(plugin, failures)
        self.plugin = plugin
        self.failures = dict(failures)

    def __str__(self) -> str:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in self.failures.items())
        return f"{self.plugin} does not keep its contract:{causes}"


class Breach(Exception):
    """One check has failed. Unlike an assert, this survives `python -O`."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Breach(otherwise)


def listed(name: str, values: Iterable[T]) -> list[T]:
    """Refuse one text or table for a list, since its letters or keys would pass by accident."""
    if isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list. Write [{brief(values)}].")
    return list(values)


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:120]}…"


@contextlib.contextmanager
def loading(plugin: str) -> Iterator[None]:
    """The first check of every contract. No other can run if it fails."""
    try:
        yield
    except Exception as error:
        raise ContractError(plugin, {"loads": str(error) or describe(error)}) from error


def run_checks(plugin: str, checks: Iterable[Callable[[T], None]], subject: T) -> None:
    failures = {}
    crash = None
    for check in checks:
        try:
            check(subject)
        except Breach as breach:
            failures[check.__name__] = str(breach)
        except Exception as error:
            failures[check.__name__] = f"it raised {describe(error)}"
            crash = crash or error
    if failures:
        raise ContractError(plugin, failures) from crash
