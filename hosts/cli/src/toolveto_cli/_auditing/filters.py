"""The options that choose records."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import click

from toolveto_common.verdicts import VERDICTS

__all__ = ["filter_options"]

F = TypeVar("F", bound=Callable[..., Any])

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _read_time(_ctx: click.Context, _option: object, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        time = datetime.fromisoformat(text.strip().upper())
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is not a time. Write 2026-01-31, 2026-01-31T09:30+01:00, "
            "or an age such as 15m, 2h or 7d."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _any_of(name: str, help: str, **keys: Any) -> Callable[[Any], Any]:
    return click.option(f"--{name}", f"{name}s", multiple=True, help=help, **keys)


def _time(name: str, help: str) -> Callable[[Any], Any]:
    return click.option(f"--{name}", metavar="TIME", callback=_read_time, help=help)


_OPTIONS = (
    _any_of("session", "Only this session. Repeat a filter to match any of its values."),
    _any_of("tool", "Only this tool, or those that a glob matches."),
    _any_of(
        "verdict",
        "Only this verdict. ask finds answered asks too.",
        type=click.Choice(VERDICTS, case_sensitive=False),
    ),
    _any_of("rule", "Only where this rule decided, asked or spoke as a shadow."),
    _any_of(
        "event",
        "Only this kind of record.",
        type=click.Choice(["decision", "result", "stop"], case_sensitive=False),
    ),
    _time("since", "From this ISO time (UTC unless it has an offset), or an age such as 2h."),
    _time("until", "Before this time."),
)


def filter_options(command: F) -> F:
    """Gives the command the fields of `toolveto_audit.Query` as keywords."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
