"""`toolveto validate` and `toolveto show`: check the policy, and print the rules in force."""

import sys
import time
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

import click

from toolveto import Policy
from toolveto_common import json_text, output
from toolveto_common.options import load_policy, policy_option
from toolveto_common.resolution import PACK_PREFIX, Layer
from toolveto_common.text import counted, printable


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
        output.write(f"{printable(policy.source)} is valid: {', '.join(parts)}.\n")
        label = ", ".join(f"{key} {text}" for key, text in _label(policy).items())
        output.write(f"  {printable(label)}\n")


@click.command()
@policy_option
def show() -> None:
    """Print the rules in force, and where each was written.

    Each layer starts with what it has disabled, excepted or set. Includes are merged.
    A value read from the environment is shown only by its name.
    """
    layers = load_policy().layers
    blocks = [block for n, layer in enumerate(layers, 1) for block in _blocks(n, layer)]
    output.write("\n".join(blocks))


def _blocks(number: int, layer: Layer) -> Iterator[str]:
    policy, hide = layer.policy, layer.policy.hide
    settings = {"default": policy.default, **policy.root_settings}
    # A store or an approver is shown by its name alone: its settings may hold a password.
    names = {key: str(getattr(value, "name", value)) for key, value in settings.items()}
    named = {key: hide(name.removesuffix(".0")) for key, name in names.items()}
    note = ", ".join(filter(None, [layer.role, counted(len(policy.rules), "rule")]))
    yield _block(
        f"Layer {number}: {policy.source}", f"({note})", _label(policy) | named, underline=True
    )
    yield from _changes(policy)
    for rule in policy.rules:
        table = {key: _spell(value) for key, value in rule.table.items() if key != "id"}
        yield _block(hide(rule.id), hide(rule.source or ""), table)
    for floor in policy.floors:
        entries = {f"entry {n}": _spell(table) for n, table in enumerate(floor.tables, 1)}
        yield _block("floor", hide(floor.source), entries)


def _label(policy: Policy) -> dict[str, str]:
    """A layer's name and revision, if it has them, and its digest."""
    name = policy.name if policy.name != policy.source else None
    label = {"name": name, "revision": policy.revision, "digest": policy.digest}
    return {key: policy.hide(text) for key, text in label.items() if text}


def _changes(policy: Policy) -> Iterator[str]:
    """A block for each rule that a layer has disabled or excepted, and each value that it sets."""
    for rule_id, source in policy.disabled.items():
        yield _block(f"disabled {policy.hide(rule_id)}", policy.hide(source), {})
    for rule in policy.rules:
        for each in rule.selector.exceptions:
            table = {key: _spell(value) for key, value in each.table.items() if key != "rule"}
            note = policy.hide(each.source) + " (expired)" * (each.expires <= time.time())
            yield _block(f"excepted from {policy.hide(rule.id)}", note, table)
    for name, value in policy.values.items():
        if not value.source.startswith(PACK_PREFIX):  # A pack's are written out in its rules.
            replaced = {"replaces": policy.hide(value.replaces.source)} if value.replaces else {}
            table = {"value": _spell(value.written), **replaced}
            yield _block(f"set {name}", policy.hide(value.source), table)


def _block(title: str, note: str, table: Mapping[str, str], **style: bool) -> str:
    title = output.paint(printable(title), sys.stdout, bold=True, **style)
    lines = [f"{title}  {output.paint(printable(note), sys.stdout, dim=True)}"]
    width = max(map(len, table), default=0)
    lines += [printable(f"  {key:{width}}  {value}") for key, value in table.items()]
    return "\n".join(lines) + "\n"


def _spell(value: Any) -> str:
    """A value as TOML would have it."""
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{key} = {_spell(item)}' for key, item in value.items())} }}"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"  # A regex reads best without doubled backslashes.
    return json_text.dump_readable(value)
