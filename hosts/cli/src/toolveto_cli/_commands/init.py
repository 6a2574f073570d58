"""`toolveto init`: write a starter policy."""

from __future__ import annotations

import tomllib
from pathlib import Path

import click

from toolveto import Policy, PolicyError, PolicyText, catalog
from toolveto_cli._commands.trust import explain_trust
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.files import config_folder, create_file
from toolveto_common.options import refuse_policy_option
from toolveto_common.resolution import DEFAULT_PACK, PACK_PREFIX, POLICY_NAME
from toolveto_common.trust_list import grant, is_listed

__all__ = ["init"]

_STARTER = f"""\
# What an AI agent's tools may do in this project.
#   toolveto show                          lists the rules in force
#   toolveto check bash command="ls -l"    judges one call
version = 1
include = ["{DEFAULT_PACK}"]
default = "allow"  # allow | ask | deny, when no rule decides
disable = []  # ids of included rules to leave out; run `toolveto trust` afterwards

# Add rules of your own, like this one. With kind = "denylist" it would refuse, not ask.
#
# [[rules]]
# id = "migrations"
# kind = "ask"
# scope = "bash"
# matcher = {{ param_path = "command", op = "shell", value = "alembic upgrade" }}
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


@click.command()
@click.option("--force", is_flag=True, help=f"Replace an existing {POLICY_NAME}.")
def init(force: bool) -> None:
    """Write a starter toolveto.toml here, and trust it."""
    refuse_policy_option()
    path = Path.cwd().resolve() / POLICY_NAME
    is_listed(path)  # A damaged trust list stops the command before it has written anything.
    has_pack = DEFAULT_PACK.removeprefix(PACK_PREFIX) in catalog.packs.names()
    starter = _STARTER if has_pack else _STARTER_WITHOUT_PACK
    try:
        Policy.from_dict(tomllib.loads(starter))
    except PolicyError as error:
        causes = " ".join(dict.fromkeys(fault.message for fault in error.faults))
        raise InputError(f"Nothing was written, since the starter cannot load: {causes}") from error
    create_file(path, starter, force=force)
    contents = f"includes {DEFAULT_PACK}" if has_pack else "allows every call until you add rules"
    output.say(f"Wrote {path}, which {contents}.")
    if path.parent != config_folder().resolve():  # The user's own policy needs no trust.
        grant(path, {path: PolicyText(starter, path)})
        explain_trust(path)
    if has_pack:
        output.say('Try: toolveto check bash command="git push --force"')
    else:
        output.say(f"To start from {DEFAULT_PACK} instead, install toolveto-packs.")
