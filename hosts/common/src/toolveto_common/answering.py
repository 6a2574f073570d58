"""The parts of a policy that answer asks: the store, the approver and where the logs are."""

import contextlib
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from toolveto import Guard, Policy, PolicyError, Rule
from toolveto_common import output
from toolveto_common.resolution import Choice, Named, choose, load

# Stands in for an unset audit key. It is too short to pass as the store's key, in case the policy
# reads both from one variable.
_STAND_IN = secrets.token_hex(8)


class _NothingUnset(dict[str, str]):
    """An environment in which every variable that is not set has the stand-in value."""

    def get(self, name: str, _default: Any = None, /) -> str:
        return super().get(name) or _STAND_IN


@contextlib.contextmanager
def open_policy(named: Named) -> Iterator[tuple[Guard, list[Rule]]]:
    """A guard with no rules, and the audit rules that can be read back.

    Whoever answers neither writes nor verifies a log, so is spared the key that could forge it.
    """
    choices = choose(named, None, os.environ)
    unset = [name for name in _key_variables(choices) if not os.environ.get(name)]
    resolution = load(choices, {**os.environ, **dict.fromkeys(unset, _STAND_IN)})
    for line in resolution.describe():
        output.say(line)
    root = resolution.policy
    with Guard(attrs.evolve(root, rules=(), bases=(), name=root.source, revision=None)) as guard:
        yield guard, [rule for rule in _audit_rules(root) if rule.plugin.to in ("file", "store")]


def _key_variables(choices: Sequence[Choice]) -> list[str]:
    """The names of the variables from which the audit rules read their keys."""
    try:
        root = load(choices, _NothingUnset(os.environ)).policy
    except PolicyError:  # The real load will say why.
        return []
    keys = (rule.table.get("key") for rule in _audit_rules(root))
    return [name for key in keys if isinstance(key, Mapping) for name in key.values()]


def _audit_rules(root: Policy) -> list[Rule]:
    return [rule for layer in root.layers for rule in layer.rules if rule.kind == "audit"]
