"""`toolveto plugins`: list what is installed, or start a plugin."""

from __future__ import annotations

import contextlib
import json
import sys
from pathlib import Path

import attrs
import click

from toolveto_cli._scaffolding import inventory, package
from toolveto_common import output

__all__ = ["plugins"]


@click.group(invoke_without_command=True)
@click.option("--format", "style", type=click.Choice(["table", "jsonl"]), default="table")
@click.pass_context
def plugins(context: click.Context, style: str) -> None:
    """List the installed plugins, or start a new one.

    Imports each plugin to show its package, hooks and settings, or why it is broken.
    """
    if context.invoked_subcommand:
        return
    with contextlib.redirect_stdout(sys.stderr):  # A plugin may print while it is imported.
        found = inventory.installed()
    if style == "jsonl":
        output.write("".join(f"{json.dumps(attrs.asdict(each))}\n" for each in found))
    else:
        output.write_table(map(_row, found))
    if broken := [f"{each.name} ({each.group})" for each in found if each.problem]:
        output.say(f"Broken: {', '.join(broken)}. What does not use them still works.")


@plugins.command()
@click.argument("name")
@click.option(
    "--dir",
    "parent",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="Where to put the package's folder.",
)
@click.option("--detector", is_flag=True, help="Write a detector for dlp rules, not a rule kind.")
def new(name: str, parent: Path, detector: bool) -> None:
    """Write the package toolveto-NAME, with a rule kind or a detector called NAME."""
    folder = package.create(name, parent, is_detector=detector)
    output.say(f"Wrote {folder}. In that folder, and the environment that has toolveto, run:")
    output.say("  pip install -e '.[test]' && pytest")
    denied = "SEC-1234" if detector else "forbidden"
    output.say(f"  toolveto check -p policy.toml post text={denied}")


def _row(plugin: inventory.Plugin) -> list[output.Cell]:
    parts = {"hooks": plugin.hooks, "settings": plugin.settings}
    details = "; ".join(f"{label}: {', '.join(names)}" for label, names in parts.items() if names)
    return [
        (plugin.group, "bold"),
        plugin.name,
        (f"{plugin.distribution} {plugin.version}", "dim"),
        (f"broken: {plugin.problem}", "red") if plugin.problem else details,
    ]
