"""Finding out, with no call, whether a guard's policy, store and plugins can work now."""

import functools
from collections.abc import Callable, Iterator
from typing import Literal

import attrs

from toolveto._guard.lifecycle import Lifecycle
from toolveto._guard.runtime import new_id
from toolveto._guard.waiting import settle
from toolveto._kernel.errors import describe
from toolveto._policy.checking import declared
from toolveto._state.store import MemoryStore
from toolveto._state.transaction import Shared

_STATE = "ready"
_ENTRY_SECONDS = 60.0
_ENTRY_NAME = new_id()

Part = Literal["policy", "store", "log", "rule"]


@attrs.frozen
class Outage:
    """A part of a guard that cannot work now, so that the calls which need it are denied."""

    #: A "log" is a rule that observes.
    part: Part
    #: It may name a path or a host, but has none of the policy's secrets.
    cause: str
    #: The rule's id, for a log or another rule.
    rule: str | None = None


def outages(steps: Lifecycle) -> Iterator[Outage]:
    if closed := next(filter(None, (layer.closed for layer in steps.layers)), None):
        yield Outage("policy", closed.reason)
        return
    for part, rule, check in _checks(steps):
        try:
            settle(check(), steps.settings.hook_timeout, in_background=True)
        except Exception as error:
            cause = describe(error)
            for policy in steps.policies:
                cause = policy.hide(cause)
            yield Outage(part, cause, rule)


def _checks(steps: Lifecycle) -> Iterator[tuple[Part, str | None, Callable[[], object]]]:
    if not isinstance(steps.runtime.store, MemoryStore):
        yield "store", None, functools.partial(_check_store, steps)
    for bound in (each for layer in steps.layers for each in layer.bound_rules()):
        rule, check = bound.rule, declared(bound.plugin, "check_ready")
        # A rule whose failure denies nothing leaves the guard able to work.
        if check and rule.on_error == "deny" and not rule.shadow:
            yield "log" if "observe" in rule.hooks else "rule", rule.id, check


def _check_store(steps: Lifecycle) -> object:
    if steps.settings.durable_approver:  # Its requests need the store's key.
        steps.runtime.shared.keyed(_ENTRY_NAME)
    if check := declared(steps.runtime.store, "check_ready"):
        return check()
    _write(steps.runtime.shared)
    return None


def _write(shared: Shared) -> None:
    """Change an entry, since a store that is read-only, full or locked can still be read."""
    shared.transact(_STATE, lambda state: state.set(_ENTRY_NAME, new_id(), _ENTRY_SECONDS))
