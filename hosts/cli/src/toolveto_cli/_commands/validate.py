"""`toolveto validate`: report everything that is wrong with a policy."""

from __future__ import annotations

import click

from toolveto_common import output
from toolveto_common.options import load_policy, policy_option
from toolveto_common.text import counted, printable

__all__ = ["validate"]


@click.command()
@click.argument("file", required=False)
@policy_option
def validate(file: str | None) -> None:
    """Check a policy and list every fault.

    Checks FILE, or else the policy in force here. Opens no log, store or connection.
    """
    for layer in load_policy(file).layers:
        policy = layer.policy
        parts = [counted(len(policy.rules), "rule")]
        if policy.floors:
            parts.append(counted(len(policy.floors), "floor"))
        parts.append(f"default {layer.policy.hide(policy.default)}")
        output.write(f"{printable(policy.name)} is valid: {', '.join(parts)}.\n")
