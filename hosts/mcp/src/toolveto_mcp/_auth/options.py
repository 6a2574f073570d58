"""The options of `toolveto mcp` that say who is calling."""

from collections.abc import Iterable
from typing import Any

import click

from toolveto_common.errors import InputError
from toolveto_common.options import json_objects

_OWN_KEYS = ("server", "annotations", "other_cwds", "traceparent", "tracestate")


def check_context_keys(option: str, keys: Iterable[str]) -> None:
    for key in keys:
        if key in _OWN_KEYS:
            raise InputError(f"{option}: the proxy sets context.{key} itself. Use another key.")


def _read_context(_ctx: click.Context, _option: object, texts: tuple[str, ...]) -> dict[str, Any]:
    context: dict[str, Any] = {}
    for table in json_objects("--context", texts):
        if repeated := sorted(context.keys() & table.keys()):
            raise InputError(f"--context gives {repeated[0]!r} twice. Give it once.")
        context |= table
    check_context_keys("--context", context)
    return context


context_option = click.option(
    "--context",
    metavar="JSON",
    multiple=True,
    callback=_read_context,
    help="The context of every call, as a JSON object.",
)
