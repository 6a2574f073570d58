"""Which audit log a command means: the files that it names, a rule's, or the hooks'."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from toolveto import Rule
from toolveto_common import default_log, output
from toolveto_common.answering import load_without_keys
from toolveto_common.errors import InputError
from toolveto_common.options import load_policy, named_policy, refuse_policy_option

if TYPE_CHECKING:
    from toolveto_audit import Log

log_option = click.option(
    "--log",
    "rule_id",
    metavar="RULE",
    help="The audit rule's id, if the policy has several, "
    f"or `{default_log.NAME}` for the default log.",
)


@contextlib.contextmanager
def open_log(
    files: Sequence[str], rule_id: str | None, *, needs_key: bool = False
) -> Iterator[Log]:
    """The log in the files that were named, or that of the policy's audit rule, or the hooks'."""
    from toolveto_audit import Log

    if files:
        refuse_policy_option()
        if rule_id:
            raise click.UsageError("--log picks a rule of the policy. Give it or files, not both.")
        yield Log.of_files(*files)
        return
    resolution = load_policy() if needs_key else load_without_keys(named_policy())
    logs = [r for layer in resolution.layers for r in layer.policy.rules if r.kind == "audit"]
    if (rule := _pick_rule(logs, rule_id)) is None:
        yield _hooks_log()
        return
    # A dry run has a store in memory. Only a log in the real one is a reason to connect.
    with resolution.guard(dry_run=rule.plugin.to != "store") as guard:
        yield Log.of_rule(rule, guard.shared)


def _hooks_log() -> Log:
    from toolveto_audit import Log

    path = default_log.path()
    if not path.parent.is_dir():
        raise InputError(
            f"the policy has no audit rule to read, and no hook has written {path}. "
            "Name a log file, or a policy with -p."
        )
    output.say(f"Log: {path} (the hooks', for all projects)")
    return Log.of_recent(path)


def _pick_rule(rules: list[Rule], rule_id: str | None) -> Rule | None:
    """The rule whose log is meant, or None for the hooks' log."""
    chosen = [rule for rule in rules if rule_id in (None, rule.id)]
    if not chosen and rule_id in (None, default_log.NAME):
        return None
    if len(chosen) != 1:
        ids = ", ".join([*(rule.id for rule in rules), default_log.NAME])
        cause = (
            f"no audit rule has the id {rule_id}" if rule_id else "there are several audit rules"
        )
        raise InputError(f"{cause}. Pick one with --log: {ids}.")
    return chosen[0]
