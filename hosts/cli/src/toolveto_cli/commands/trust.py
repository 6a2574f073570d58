"""`toolveto trust`: let a project's policy stand in for the user's."""

from __future__ import annotations

import os
from pathlib import Path

import click

from toolveto_cli import output
from toolveto_cli.errors import InputError
from toolveto_cli.files import config_folder
from toolveto_cli.options import load_policy, refuse_policy_option
from toolveto_cli.resolution import POLICY_NAME, POLICY_VARIABLE, find_project_policy
from toolveto_cli.trust_list import is_trusted, set_trust, trust_file

__all__ = ["explain_trust", "trust"]


@click.command()
@click.argument("project", required=False, type=click.Path(path_type=Path))
@click.option("--revoke", is_flag=True, help="Stop trusting it.")
def trust(project: Path | None, revoke: bool) -> None:
    """Make a project's policy the whole policy there.

    Trusts the toolveto.toml in the folder PROJECT, or else the nearest one. Read it first: it
    can then loosen your rules, read the environment and write files. Trust survives edits.
    """
    refuse_policy_option()
    path = _find(project)
    if not revoke:
        load_policy(str(path))
        set_trust(path, True)
        explain_trust(path)
    elif set_trust(path, False):
        output.say(f"No longer trusting {path}. It can only tighten your policy.")
    else:
        output.say(f"{path} was not trusted, so nothing changed.")


def explain_trust(path: Path) -> None:
    """Say what trusting a file has changed."""
    own = config_folder() / POLICY_NAME
    in_place = f", in place of {own}" if own.exists() else ""
    output.say(f"Trusted {path} (recorded in {trust_file()}).")
    output.say(f"It is the whole policy here{in_place}, even after edits.")
    output.say("Undo with: toolveto trust --revoke")
    if os.environ.get(POLICY_VARIABLE):
        output.say(f"{POLICY_VARIABLE} is set, and overrides it until you unset that.")


def _find(project: Path | None) -> Path:
    if project is not None:
        if project.name != POLICY_NAME and project.is_file():
            raise InputError(
                f"{project}: only a project's {POLICY_NAME} needs trust. Name this file with -p."
            )
        folder = project.parent if project.name == POLICY_NAME else project
        return folder.resolve() / POLICY_NAME
    here = Path.cwd()
    # An entry outlives its file, and must still be open to revoking.
    if is_trusted(here / POLICY_NAME):
        return here / POLICY_NAME
    if path := find_project_policy(here):
        return path
    raise InputError(f"there is no {POLICY_NAME} in or above {here}. `toolveto init` writes one.")
