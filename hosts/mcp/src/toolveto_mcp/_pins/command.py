"""`toolveto pins`: review the changes to MCP servers' tools, accept them, and share the pins."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.options import refuse_policy_option
from toolveto_common.text import counted, printable

if TYPE_CHECKING:
    from toolveto_mcp._pins.store import Pins

_cwd_option = click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The folder in which the proxy runs, if it is not this one.",
)
_names_argument = click.argument("names", metavar="[SERVER[:TOOL]]...", nargs=-1)
_committed_option = click.option(
    "--committed", is_flag=True, help="Take the changes from toolveto.pins.json."
)


class _Entry(NamedTuple):
    """One tool, with its pinned form and the one that waits to be accepted."""

    server: str
    tool: str
    pinned: dict[str, Any] | None
    pending: dict[str, Any] | None
    warnings: Sequence[str]


@click.group()
def pins() -> None:
    """Review and accept changes to MCP servers' tools."""


@pins.command("list")
@_cwd_option
@_committed_option
@_names_argument
def list_pins(cwd: Path, committed: bool, names: Sequence[str]) -> None:
    """Show the pinned tools, and how any has changed."""
    _show(_entries(_pins_in(cwd), names, committed))


@pins.command()
@_cwd_option
@_committed_option
@_names_argument
def accept(cwd: Path, committed: bool, names: Sequence[str]) -> None:
    """Pin the new form of the tools that have changed, or of those named."""
    store = _pins_in(cwd)
    changed = [each for each in _entries(store, names, committed) if each.pending is not None]
    _show(changed)
    if changed and sys.stdin.isatty():
        click.confirm("Accept these?", abort=True, err=True)
    for server, tool, _, form, _ in changed:
        store.accept(server, tool, form or {})
    output.say(f"Accepted {counted(len(changed), 'change')}.")


@pins.command()
@_cwd_option
def export(cwd: Path) -> None:
    """Write the pins to toolveto.pins.json, for a team to commit."""
    store = _pins_in(cwd)
    if not store.read():
        raise InputError(_no_pins(store))
    output.say(f"Wrote {counted(store.export(), 'tool')} to {store.committed_file}.")


def _pins_in(folder: Path) -> Pins:
    from toolveto_mcp._pins.store import Pins  # `toolveto --help` loads every command.

    refuse_policy_option()
    return Pins.around(folder)


def _no_pins(store: Pins) -> str:
    from toolveto_mcp._pins.store import projects_with_pins

    others = ", ".join(each for each in projects_with_pins() if each != str(store.project))
    return (
        f"{store.project} has no pins. Have a client list a server's tools through "
        "`toolveto mcp`, or give that proxy's folder with --cwd."
        + (f" These have pins: {printable(others)}." if others else "")
    )


def _entries(store: Pins, names: Sequence[str], committed: bool) -> list[_Entry]:
    from toolveto_common.mcp.gateway_names import prefix_for, shown_name
    from toolveto_mcp._pins.forms import digest

    servers = store.read()
    pinned = {(s, t): form for s, each in servers.items() for t, form in each.tools.items()}
    if committed:
        if not (team := store.committed()):
            raise InputError(f"{store.committed_file}: has no pins. Run `toolveto pins export`.")
        offered = {(s, t): form for s, each in team.items() for t, form in each.tools.items()}
    else:
        offered = {(s, t): form for s, each in servers.items() for t, form in each.pending.items()}
    pending = {k: form for k, form in offered.items() if digest(form) != digest(pinned.get(k))}
    warnings = {
        (s, t): lines
        for s, each in servers.items()
        for t, lines in each.warnings.items()
        if digest(each.pending.get(t)) == digest(pending.get((s, t)))
    }
    entries = [
        _Entry(*key, pinned.get(key), pending.get(key), warnings.get(key, ()))
        for key in sorted(pinned | pending)
    ]
    if not entries:
        output.say(_no_pins(store))
    known = [{each.server, f"{each.server}:{each.tool}"} for each in entries]
    for name in names:
        if not any(name in each for each in known):
            meant = [f"{s}:{t}" for s, t, *_ in entries if shown_name(prefix_for(s), t) == name]
            fix = f"Write {printable(meant[0])}." if meant else "See `toolveto pins list`."
            raise InputError(f"{name} is no pinned server or tool. {fix}")
    return [each for each, own in zip(entries, known, strict=True) if not names or own & {*names}]


def _show(entries: Sequence[_Entry]) -> None:
    from toolveto_common.masking import mask_secrets
    from toolveto_mcp._pins.forms import describe

    for server, tool, pinned, pending, warnings in entries:
        status = "pinned" if pending is None else "new" if pinned is None else "changed"
        output.write(f"{status:8} {printable(f'{server}:{tool}')}\n")
        for line in describe(pinned, pending) if pending is not None else ():
            output.write(f"    {mask_secrets(line)}\n")
        for line in warnings:
            output.write(f"    warning: {printable(line)}\n")
