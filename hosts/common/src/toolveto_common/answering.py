"""The parts of a policy that answer asks: the store, the approver and where the logs are."""

import contextlib
import os
import re
import secrets
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from toolveto import Guard, Policy, PolicyError, Rule, ToolvetoError
from toolveto_common import output
from toolveto_common.options import watched_guard
from toolveto_common.resolution import Choice, Named, Resolution, choose, load

# Stands in for an unset audit key. It is too short to pass as the store's key, in case the policy
# reads both from one variable.
_STAND_IN = secrets.token_hex(8)
#: What starts the digest of a policy that was loaded with the stand-in, and so is not the real one.
PARTIAL = "partial-"
_UNSET = re.compile(r"the environment variable (\S+) is not set")
# The whole policy behind each one that a guard here runs without its rules.
_wholes = weakref.WeakKeyDictionary[Policy, Policy]()


def load_without_keys(named: Named) -> Resolution:
    """The policy in force, for whoever only reads a log. They are spared the key to forge it."""
    choices = choose(named, None, os.environ)
    resolution = load(choices, _sparing_keys(choices))
    for line in resolution.describe():
        output.say(line)
    return resolution


@contextlib.contextmanager
def open_policy(named: Named) -> Iterator[tuple[Guard, list[Rule]]]:
    """A guard with no rules, and the audit rules that can be read back."""
    root = load_without_keys(named).policy
    bare = attrs.evolve(root, rules=(), bases=(), name=root.source, revision=None)
    _wholes[bare] = root
    with Guard(bare) as guard:
        yield guard, _readable_logs(root)


@contextlib.contextmanager
def watched_policy() -> Iterator[tuple[Guard, Callable[[], list[Rule]]]]:
    """As `open_policy`, for a server. The function gives the audit rules that are in force now."""

    def prepare(resolution: Resolution) -> Policy:
        root = resolution.policy
        bare = _without_rules(root, tuple(_without_rules(each, ()) for each in root.bases))
        _wholes[bare] = root
        return bare

    with watched_guard(prepare=prepare, environ_for=_sparing_keys) as guard:
        yield guard, lambda: _readable_logs(_whole_policy(guard))


def written_rules(guard: Guard) -> list[Rule]:
    """All the rules of the policy in force, which a guard that this module opened goes without."""
    return [rule for layer in _whole_policy(guard).layers for rule in layer.rules]


def log_revocations(guard: Guard) -> bool:
    """Write the inbox's revocations to the policy's logs, for a guard that this module opened.

    False if a log needs a key that is not set here, or is not on this machine. The revocations
    then stay in the store, and the agent's own guard logs them before it next asks anyone.
    """
    from toolveto_approvals.inbox import inbox_of

    root = _whole_policy(guard)
    rules = tuple(rule for rule in _audit_rules(root) if rule.plugin.to != "nowhere")
    if not rules or not all(map(_is_writable_here, rules)):
        return False
    logs = attrs.evolve(
        root, rules=rules, bases=(), floors=(), root_settings={}, default_store=None
    )
    try:
        with guard.fork(logs) as writer:
            return inbox_of(guard).report_revocations(writer.report_revocation)
    except ToolvetoError:
        return False


def _is_writable_here(rule: Rule) -> bool:
    log = rule.plugin
    is_here = log.to == "store" or (log.to == "file" and log.path_from(rule.folder).exists())
    return bool(is_here and log.key != _STAND_IN)


def _whole_policy(guard: Guard) -> Policy:
    return _wholes.get(guard.policies[-1], guard.policies[-1])


def _without_rules(layer: Policy, bases: tuple[Policy, ...]) -> Policy:
    """A layer with no rules, which reports the digest of the whole one."""
    bare = attrs.evolve(layer, rules=(), bases=bases)
    is_partial = any(_STAND_IN in each.variables.values() for each in layer.layers)
    object.__setattr__(bare, "digest", PARTIAL * is_partial + layer.digest)
    return bare


def _sparing_keys(choices: Sequence[Choice]) -> dict[str, str]:
    return {**os.environ, **dict.fromkeys(_unset_keys(choices), _STAND_IN)}


def _readable_logs(root: Policy) -> list[Rule]:
    return [rule for rule in _audit_rules(root) if rule.plugin.to in ("file", "store")]


def _unset_keys(choices: Sequence[Choice]) -> list[str]:
    """The variables that are not set, from which the audit rules read their keys."""
    unset: set[str] = set()
    while True:
        try:
            root = load(choices, {**os.environ, **dict.fromkeys(unset, _STAND_IN)}).policy
        except PolicyError as error:
            if not (more := set(_UNSET.findall(str(error))) - unset):
                return []  # The real load will say why.
            unset |= more
        else:
            keys = (rule.table.get("key") for rule in _audit_rules(root))
            return [
                n for key in keys if isinstance(key, Mapping) for n in key.values() if n in unset
            ]


def _audit_rules(root: Policy) -> list[Rule]:
    return [rule for layer in root.layers for rule in layer.rules if rule.kind == "audit"]
