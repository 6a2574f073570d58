"""Finding the log that a command is about, and the plugin that reads it."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from toolveto import Rule
from toolveto_common.errors import InputError
from toolveto_common.options import load_policy, refuse_policy_option

if TYPE_CHECKING:
    from toolveto_audit import Log

__all__ = ["open_log", "require_plugin"]


def require_plugin() -> None:
    """The plugin is optional, so a command imports it only after this."""
    try:
        importlib.import_module("toolveto_audit")
    except ModuleNotFoundError as error:
        if error.name != "toolveto_audit":
            raise
        raise InputError(
            "toolveto audit needs the audit plugin, which is not installed. "
            "Install the package toolveto-audit."
        ) from None


@contextlib.contextmanager
def open_log(files: Sequence[str], rule_id: str | None) -> Iterator[Log]:
    """The files that were named, or else the log of the policy's audit rule."""
    from toolveto_audit import Log

    if files:
        refuse_policy_option()
        if rule_id:
            raise click.UsageError("--log picks a rule of the policy. Give it or files, not both.")
        yield Log.of_files(*files)
        return
    resolution = load_policy()
    rules = [rule for layer in resolution.layers for rule in layer.policy.rules]
    rule = _pick([rule for rule in rules if rule.kind == "audit"], rule_id)
    # A dry run has a store in memory. Only a log in the real one is a reason to connect.
    with resolution.guard(dry_run=rule.plugin.to != "store") as guard:
        yield Log.of_rule(rule, guard.shared)


def _pick(rules: list[Rule], rule_id: str | None) -> Rule:
    if not rules:
        raise InputError("the policy has no audit rule. Name a log file, or a policy with -p.")
    chosen = [rule for rule in rules if rule_id in (None, rule.id)]
    if len(chosen) != 1:
        ids = ", ".join(rule.id for rule in rules)
        cause = (
            f"no audit rule has the id {rule_id}" if rule_id else "there are several audit rules"
        )
        raise InputError(f"{cause}. Pick one with --log: {ids}.")
    return chosen[0]
