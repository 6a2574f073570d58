"""`toolveto plugins`: list what is installed."""

from __future__ import annotations

from collections.abc import Iterator

import click

import toolveto
from toolveto import catalog
from toolveto_cli import output
from toolveto_cli.app import commands

__all__ = ["plugins"]

_CATALOGS = (catalog.kinds, catalog.ops, catalog.stores, catalog.approvers, catalog.packs, commands)


@click.command()
def plugins() -> None:
    """List what is installed, and the package that each comes from.

    Lists rule kinds, matcher ops, stores, approvers, packs and commands. Imports none of them.
    """
    output.write_table(row for each in _CATALOGS for row in _rows(each))


def _rows(found: catalog.Catalog) -> Iterator[list[output.Cell]]:
    group = (found.group.removeprefix("toolveto."), "bold")
    if not found.names():
        yield [group, ("(none)", "dim"), ""]
    for name in found.names():
        # What no entry point claims, the kernel registered itself.
        owners = found.distributions(name) or [f"toolveto-core {toolveto.__version__}"]
        if len(owners) > 1:
            yield [group, name, (f"{' and '.join(owners)}: uninstall all but one", "red")]
        else:
            yield [group, name, (owners[0], "dim")]
