"""What a guard shares with all its forks."""

import contextlib
import functools
import os
import weakref
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol, cast

import attrs

from toolveto._guard.context import Context
from toolveto._guard.deliveries import Deliveries
from toolveto._guard.waiting import settle
from toolveto._kernel.errors import describe
from toolveto._kernel.registry import Stopped, Vetoed
from toolveto._kernel.verdicts import GUARD, Allow, Decision, Deny, Opinion
from toolveto._policy.checking import Fault, PolicyError, declared
from toolveto._policy.model import hide
from toolveto._policy.policy import Policy
from toolveto._state.store import MemoryStore, Store, generation
from toolveto._state.transaction import Clock, Shared, Transaction

Approver = Callable[[Decision], Allow | Deny | Awaitable[Allow | Deny]]
#: A function like `DurableApprover.poll`.
Poll = Callable[[Decision], Allow | Deny | str]


class DurableApprover(Protocol):
    """An approver whose requests outlive the call, and which knows who answers them."""

    def poll(self, decision: Decision) -> Allow | Deny | str:
        """Use up the answer to this call if there is one. Otherwise, its pending request's id."""

    def relay(self, request_id: str, answer: Allow | Deny) -> None:
        """Record a host's own answer, if the request is open to one."""


_DEFAULT_WAIT_SECONDS = 300.0
_DEFAULT_PAUSE_SECONDS = 24 * 3600.0


class Runtime:
    """The store, approver, clock and settings of a root guard, which its forks use too."""

    def __init__(
        self,
        policy: Policy,
        approver: Approver | None,
        store: Store | None,
        clock: Clock,
        dry_run: bool,
    ) -> None:
        settings = policy.root_settings
        self.clock = clock
        self.dry_run = dry_run
        self.max_stop_vetoes: int = settings.get("max_stop_vetoes", 3)
        self.hook_timeout: float = settings.get("hook_timeout_seconds", 10.0)
        self.wait_timeout: float = settings.get("timeout_seconds", _DEFAULT_WAIT_SECONDS)
        self.pause_timeout: float = settings.get("timeout_seconds", _DEFAULT_PAUSE_SECONDS)
        #: Whose calls are being made, as fields of Run, and how many forks lay behind then.
        self.identity: ContextVar[tuple[dict[str, Any], int]] = ContextVar("session")
        self.approver = approver
        self.approver_name = getattr(approver, "__name__", type(approver).__name__)
        self.store: Store = MemoryStore() if store is None else store
        self.shared: Shared | None = None
        self.opened = Opened(self, policy)
        if store is None and not dry_run and (part := settings.get("state", policy.default_store)):
            self.store = self.opened.add(part.plugin, "state", part.folder)
        self._touch: Callable[[str], None] | None = declared(self.store, "touch")
        self.shared = Shared(self.store, clock)
        if approver is None and (part := settings.get("approver")):
            self.approver = self.opened.add(part.plugin, "approvals", part.folder)
            self.approver_name = part.name
        is_durable = all(declared(self.approver, name) for name in ("poll", "relay"))
        self.durable_approver = cast(DurableApprover, self.approver) if is_durable else None
        # With a durable approver, a host learns of an answer by delivering the call again.
        self.deliveries = Deliveries(clock, keeps_asks=not is_durable)
        #: What each unfinished call wrote when it was admitted, by its decision's id.
        self.claims: dict[str | None, tuple[Transaction, ...]] = {}
        #: The stop vetoes that the store could not count, by session and agent.
        self.unstored_vetoes: dict[tuple[str | None, str | None], int] = {}
        #: Whether any layer has had a mask, or a value from the environment, to hide.
        self.has_masks = False
        #: Whether the async API must leave the event loop. Layers set it; it never goes back.
        self.may_block: bool = declared(self.store, "blocking", False) or is_durable

    def touch(self, session: str | None) -> None:
        """Tell the store that a session is still in use. Raises Stopped."""
        if self._touch and session:
            try:
                self._touch(session)
            except Exception as error:
                raise state_failure(error) from error

    def current_identity(self) -> dict[str, Any]:
        """The fields that `guard.session()` has given, if any."""
        fields, forks = self.identity.get(({}, 0))
        if fields and forks != generation() and isinstance(self.store, MemoryStore):
            self.store.note_inherited(fields["session"])
        return fields

    def keep_claims(self, decision: Decision, committed: tuple[Transaction, ...]) -> None:
        """Keep what an admission wrote for `withdraw`, as long as the host holds the decision."""
        self.claims[decision.id] = committed
        weakref.finalize(decision, self.claims.pop, decision.id, None).atexit = False


class Opened(contextlib.ExitStack):
    """The plugins that one policy has opened. `close` closes them all, newest first."""

    def __init__(self, runtime: Runtime, policy: Policy) -> None:
        self._runtime = runtime
        self._policy = policy
        super().__init__()

    def add(self, plugin: Any, name: str, folder: Path) -> Any:
        """Open a copy of a plugin, since several guards may be built from one policy."""
        runtime = self._runtime
        wait_for = functools.partial(settle, timeout=runtime.hook_timeout, in_background=True)
        try:
            plugin = attrs.evolve(plugin)
            if hasattr(plugin, "open"):
                ctx = Context(
                    rule_id=name,
                    folder=folder,
                    clock=runtime.clock,
                    dry_run=runtime.dry_run,
                    has_approver=runtime.approver is not None,
                    mask=_too_early,
                    shared=runtime.shared,
                )
                wait_for(plugin.open(ctx))
        except Exception as error:
            self.close()
            message = hide(f"could not be opened ({describe(error)}).", self._policy.secrets)
            raise PolicyError([Fault(self._policy.name, name, message)]) from error
        if hasattr(plugin, "close"):
            self.callback(lambda: wait_for(plugin.close()))
        return plugin


def _too_early(_value: Any) -> Any:
    raise RuntimeError("mask is not ready while plugins open")


def new_id() -> str:
    return os.urandom(8).hex()


def state_failure(error: Exception) -> Stopped:
    """The veto for a store that cannot be used."""
    reason = f"The guard's state could not be used: {describe(error)}"
    return Vetoed(Opinion("deny", GUARD, reason, failed=True))
