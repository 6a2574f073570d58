"""`toolveto init` and `trust`: start a project's policy, and let it stand in for the user's."""

from __future__ import annotations

import difflib
import os
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from toolveto import Policy, PolicyError, PolicyText, catalog
from toolveto.watching import Watch, when_still
from toolveto_common import output, trust_list
from toolveto_common.errors import InputError
from toolveto_common.files import config_folder, create_file, is_present, system_folder
from toolveto_common.options import refuse_policy_option
from toolveto_common.resolution import (
    DEFAULT_PACK,
    PACK_PREFIX,
    POLICY_NAME,
    POLICY_VARIABLE,
    USER_PACK,
    Choice,
    Resolution,
    find_project_policy,
    load_watched,
    system_choices,
)
from toolveto_common.text import printable
from toolveto_common.trust_list import grant, is_listed

_HEADING = """\
# What an AI agent's tools may do in this project.
#   toolveto show                          lists the rules in force
#   toolveto check bash command="ls -l"    judges one call
version = 1
"""
_INCLUDING_THE_PACK = f"""\
include = ["{DEFAULT_PACK}"]
default = "allow"  # allow | ask | deny, when no rule decides
disable = []  # ids of included rules to leave out; run `toolveto trust` afterwards
"""
_EXTENDING_THE_USERS = f"""\
# Each person's own policy, or {DEFAULT_PACK} for someone who has none.
# This file can only tighten it.
extends = ["{USER_PACK}"]
"""
_EXAMPLE = """
# Add rules of your own, like this one. With kind = "denylist" it would refuse, not ask.
#
# [[rules]]
# id = "migrations"
# kind = "ask"
# scope = "bash"
# matcher = { param_path = "command", op = "shell", value = "alembic upgrade" }
# reason = "A migration is hard to take back."
"""
_STARTER_WITHOUT_PACK = """\
# What an AI agent's tools may do in this project.
version = 1
default = "allow"  # allow | ask | deny, when no rule decides

# Add rules, like this one.
#
# [[rules]]
# kind = "denylist"
# scope = "refund"
# matcher = { param_path = "amount", op = "gt", value = 100 }
"""

_COLOURS = {"+": "green", "-": "red"}


@click.command()
@click.option("--force", is_flag=True, help=f"Replace an existing {POLICY_NAME}.")
def init(force: bool) -> None:
    """Write a starter toolveto.toml here, and trust it."""
    refuse_policy_option()
    path = Path.cwd().resolve() / POLICY_NAME
    is_listed(path)  # A damaged trust list stops the command before it has written anything.
    has_pack = DEFAULT_PACK.removeprefix(PACK_PREFIX) in catalog.packs.names()
    own = config_folder() / POLICY_NAME
    is_a_projects = path.parent not in (own.parent.resolve(), system_folder().resolve())
    extends_own = is_a_projects and is_present(own)
    if extends_own:
        starter, contents = _HEADING + _EXTENDING_THE_USERS + _EXAMPLE, f"extends {own}"
    elif has_pack:
        starter, contents = _HEADING + _INCLUDING_THE_PACK + _EXAMPLE, f"includes {DEFAULT_PACK}"
    else:
        starter, contents = _STARTER_WITHOUT_PACK, "allows every call until you add rules"
    try:
        Policy.from_file(own) if extends_own else Policy.from_dict(tomllib.loads(starter))
    except PolicyError as error:
        causes = " ".join(dict.fromkeys(str(f) if extends_own else f.message for f in error.faults))
        raise InputError(f"Nothing was written, since the starter cannot load: {causes}") from error
    create_file(path, starter, force=force)
    output.say(f"Wrote {path}, which {contents}.")
    if is_a_projects:  # The user's own policy needs no trust, and nor does the system's.
        grant(path, {path: PolicyText(starter, path)})
        _explain_trust(path, extends_own)
    if has_pack:
        output.say('Try: toolveto check bash command="git push --force"')
    elif not extends_own:
        output.say(f"To start from {DEFAULT_PACK} instead, install toolveto-packs.")


@click.command()
@click.argument("project", required=False, type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Only show what has changed since it was trusted.")
@click.option("--revoke", is_flag=True, help="Stop trusting it.")
def trust(project: Path | None, dry_run: bool, revoke: bool) -> None:
    """Make a project's policy, as it is now, the whole policy there.

    Trusts the toolveto.toml in the folder PROJECT, or else the nearest one, and the files that it
    includes or extends. Read it first: it can then loosen your rules, read the environment and
    write files. A later edit can only tighten it, until you run this again, which shows what
    changed.
    """
    refuse_policy_option()
    if dry_run and revoke:
        raise click.UsageError("--dry-run shows what would be trusted. Leave it out to revoke.")
    path = _find(project)
    if not revoke:
        _trust(path, dry_run)
    elif trust_list.revoke(path):
        held = _trust_of(path)
        base = f"what is trusted in {held.granted_to}" if held else "your policy"
        output.say(f"No longer trusting {path}. It can only tighten {base}.")
    elif held := _trust_of(path):
        raise InputError(
            f"{path}: is in a git worktree, and has the trust of {held.granted_to}. "
            "Run `toolveto trust --revoke` beside that file."
        )
    else:
        output.say(f"{path} was not trusted, so nothing changed.")


def _trust_of(path: Path) -> trust_list.Trust | None:
    """The trust that holds for this very file, and not for one above it."""
    held = trust_list.nearest_trust(path.parents)
    return held if held and held.path == path else None


def _trust(path: Path, dry_run: bool) -> None:
    """Check a policy, show what has changed, and record the very texts that were shown."""
    held = _trust_of(path)
    if held and not held.is_inherited and not is_present(path):
        raise InputError(f"{path}: has been deleted. Restore it, or run `toolveto trust --revoke`.")

    def load(watch: Watch) -> tuple[Resolution, dict[Path, PolicyText]]:
        texts: dict[Path, PolicyText] = {}  # Not the user's own files or the system's.

        def read(file: Path) -> PolicyText:
            return texts.setdefault(file, watch.read(held.on_disk(file) if held else file))

        return load_watched([*system_choices(), Choice(path, read=read)], os.environ, watch), texts

    resolution, texts = when_still(load)
    before = dict(held.texts if held else ())
    for file, original in ((each, held.in_main_checkout(each)) for each in [*before] if held):
        if original != file and original not in texts:  # The worktree uses its own copy.
            before.pop(original, None)
    for line in resolution.describe():
        output.say(line)
    if texts == before:
        output.say("Nothing has changed since it was trusted.")
    elif before or dry_run:
        for line in _changes(before, texts):
            shown = printable(line.expandtabs())
            output.write(output.paint(shown, sys.stdout, fg=_COLOURS.get(line[0])) + "\n")
    if dry_run:
        output.say("The list of trusted policies is as it was.")
    else:
        trust_list.grant(path, texts)
        own = str(config_folder() / POLICY_NAME)
        _explain_trust(path, any(base.source == own for base in resolution.policy.bases))


def _changes(before: Mapping[Path, PolicyText], after: Mapping[Path, PolicyText]) -> Iterator[str]:
    """The lines of a unified diff."""
    for path in {**before, **after}:
        old, new = before.get(path), after.get(path)
        if old and new and old.real_path != new.real_path:
            yield f"{path} now leads to {new.real_path}, and led to {old.real_path}."
        yield from difflib.unified_diff(
            _lines(old),
            _lines(new),
            f"{path} ({'as trusted' if old else 'not trusted'})",
            f"{path} ({'now' if new else 'no longer used'})",
            lineterm="",
        )


def _lines(file: PolicyText | None) -> list[str]:
    # `splitlines` would also break at characters that end no line, and no comment, in TOML.
    return file.text.removesuffix("\n").split("\n") if file else []


def _explain_trust(path: Path, extends_own: bool) -> None:
    """Say what trusting a file has changed."""
    own = config_folder() / POLICY_NAME
    output.say(f"Trusted {path} (recorded in {trust_list.trust_file()}).")
    in_place = f", in place of {own}" if own.exists() else ""
    if extends_own:
        output.say(f"It can only tighten {own}, which needs no trust when you edit it.")
    elif system := system_choices():
        output.say(f"It is the policy here{in_place}, over {system[0].reference}.")
    else:
        output.say(f"It is the whole policy here{in_place}.")
    output.say("An edit tightens it at once, but loosens it only after `toolveto trust`.")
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
    here = Path.cwd().resolve()
    # An entry outlives its file, and must still be open to revoking.
    if trust_list.is_listed(here / POLICY_NAME):
        return here / POLICY_NAME
    if path := find_project_policy(here):
        return path
    raise InputError(f"there is no {POLICY_NAME} in or above {here}. `toolveto init` writes one.")
