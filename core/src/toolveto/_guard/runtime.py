"""What a guard shares with all its forks, and what a root policy's settings come to."""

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
from toolveto._kernel.verdicts import GUARD, Allow, Decision, Deny, Event, Opinion
from toolveto._policy.checking import Fault, PolicyError, declared
from toolveto._policy.header import DEFAULT_STOP_VETOES
from toolveto._policy.model import Part
from toolveto._policy.policy import Policy
from toolveto._state.store import MemoryStore, Store, fork_safe_lock, generation
from toolveto._state.transaction import Clock, Shared, Transaction

Approver = Callable[[Decision], Allow | Deny | Awaitable[Allow | Deny]]
#: A function like `DurableApprover.poll`.
Poll = Callable[[Decision], Allow | Deny | str]


class DurableApprover(Protocol):
    """An approver whose requests outlive the call, and which knows who answers them.

    It may have `report_revocations(report)`, which is called before each ask. `report` is as
    `Guard.report_revocation`.
    """

    def poll(self, decision: Decision) -> Allow | Deny | str:
        """Use up the answer to this call if there is one. Otherwise, its pending request's id."""

    def relay(self, request_id: str, answer: Allow | Deny) -> None:
        """Record a host's own answer, if the request is open to one."""


_DEFAULT_WAIT_SECONDS = 300.0
_DEFAULT_PAUSE_SECONDS = 24 * 3600.0
_LONGEST_CALL_SECONDS = 24 * 3600.0
_LISTENERS_LOCK = fork_safe_lock()
_NEEDS_RESTART = (
    "it needs another store than the one in use, and the state would not carry over. "
    "Restart the process to change stores."
)


class Settings:
    """The approver and the limits of one version of a root policy, which its forks use too."""

    def __init__(self, policy: Policy, approver: Approver | None) -> None:
        given = policy.root_settings
        self.max_stop_vetoes: int = given.get("max_stop_vetoes", DEFAULT_STOP_VETOES)
        self.hook_timeout: float = given.get("hook_timeout_seconds", 10.0)
        self.wait_timeout: float = given.get("timeout_seconds", _DEFAULT_WAIT_SECONDS)
        self.pause_timeout: float = given.get("timeout_seconds", _DEFAULT_PAUSE_SECONDS)
        #: The approver that the policy picks, unless one was passed in, and what holds it open.
        self.part: Part | None = None if approver is not None else given.get("approver")
        self.opened: Opened | None = None
        self.use(approver, getattr(approver, "__name__", type(approver).__name__))

    def use(self, approver: Approver | None, name: str) -> None:
        self.approver, self.approver_name = approver, name
        is_durable = all(declared(approver, method) for method in ("poll", "relay"))
        self.durable_approver = cast(DurableApprover, approver) if is_durable else None


class Admitted(weakref.ref[Decision]):
    """What the guard keeps of an unfinished call, for as long as the host holds its decision."""

    __slots__ = ("committed", "id", "steps")

    id: str | None
    #: The Lifecycle that admitted it, under which it must also finish.
    steps: Any
    #: What its admission wrote, for `withdraw`.
    committed: tuple[Transaction, ...]


class Runtime:
    """The store, the clock and the calls in flight. They outlast every reload."""

    def __init__(
        self, approver: Approver | None, store: Store | None, clock: Clock, dry_run: bool
    ) -> None:
        self.clock = clock
        self.dry_run = dry_run
        #: Whose calls are being made, as fields of Run, and how many forks lay behind then.
        self.identity: ContextVar[tuple[dict[str, Any], int]] = ContextVar("session")
        self._approver = approver
        #: Those of the policy that is now in force.
        self.settings = Settings(Policy(), approver)
        self.deliveries = Deliveries(clock)
        #: Those of `on_event`. A change replaces the whole, so that calls need no lock.
        self.listeners: dict[object, Callable[[Event], object]] = {}
        #: By the id of its decision.
        self.admitted: dict[str | None, Admitted] = {}
        #: The InForce of each fork, which must let go of a policy that its parent has replaced.
        self.forks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        #: The stop vetoes that the store could not count, by session and agent.
        self.unstored_vetoes: dict[tuple[str | None, str | None], int] = {}
        #: Whether any layer has had a mask, or a value from the environment, to hide.
        self.has_masks = False
        #: Whether any layer has had a test that reads the user's words, so that they are kept.
        self.keeps_prompts = False
        #: Whether the async API must leave the event loop. Layers set it; it never goes back.
        self.may_block = False
        self.store: Store = MemoryStore() if store is None else store
        self.shared = Shared(self.store, clock)
        self._picks_store = store is None and not dry_run
        self._store_part: Part | None = None
        #: Whether a policy has been in force, so that the store may hold state.
        self._has_run = False
        self._store_plugin = contextlib.ExitStack()
        self._use_store(self.store)
        admitted = self.admitted
        self._forget = lambda gone: admitted.pop(gone.id, None)

    def prepare(self, policy: Policy) -> Settings:
        """Open what a root policy picks, unless it is open already. Raises PolicyError."""
        settings, now = Settings(policy, self._approver), self.settings
        if self._picks_store:
            self._open_store(policy, settings)
        if part := settings.part:
            if now.part and now.part.identity == part.identity:
                settings.opened, approver = now.opened, now.approver
            else:
                settings.opened = Opened(self, policy, settings)
                approver = settings.opened.add(part.plugin, "approvals", part.folder)
            settings.use(approver, part.name)
        return settings

    def adopt(self, settings: Settings) -> None:
        """Put prepared settings in force."""
        is_durable = settings.durable_approver is not None
        self.may_block |= is_durable
        # With a durable approver, a host learns of an answer by delivering the call again.
        self.deliveries.keeps_asks = not is_durable
        self.settings, self._has_run = settings, True

    def listen(self, listener: Callable[[Event], object]) -> Callable[[], None]:
        """Add a listener for events, and return a function that undoes this."""
        token = object()
        with _LISTENERS_LOCK:
            self.listeners = {**self.listeners, token: listener}

        def undo() -> None:
            with _LISTENERS_LOCK:
                self.listeners = {k: each for k, each in self.listeners.items() if k is not token}

        return undo

    def close_store(self) -> None:
        self._store_plugin.close()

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

    def release_abandoned(self) -> None:
        """Let go of the policies of calls that were admitted long ago, and never finished."""
        oldest = self.clock() - _LONGEST_CALL_SECONDS
        for kept in list(self.admitted.values()):
            if (decision := kept()) and (decision.time or 0) < oldest:
                kept.steps = None

    def keep(self, decision: Decision, steps: object, committed: tuple[Transaction, ...]) -> None:
        """Remember how a call was admitted, until it finishes or the host lets its decision go."""
        kept = Admitted(decision, self._forget)
        kept.id, kept.steps, kept.committed = decision.id, steps, committed
        self.admitted[decision.id] = kept

    def _open_store(self, policy: Policy, settings: Settings) -> None:
        """Open the policy's store. State in memory moves there; any other needs a restart."""
        part, used = policy.root_settings.get("state", policy.default_store), self._store_part
        if not part or _serves(used, part):
            return
        if not isinstance(memory := self.store, MemoryStore):
            raise PolicyError([Fault(policy.source, "state", _NEEDS_RESTART)])
        opened = Opened(self, policy, settings)
        store = opened.add(part.plugin, "state", part.folder, is_store=True)
        if self._has_run:
            self.may_block = True
            try:
                memory.hand_over(store, self.clock())
            except Exception as error:
                opened.plugins.close()
                why = policy.hide(f"the state could not be moved there ({describe(error)}).")
                raise PolicyError([Fault(policy.source, "state", why)]) from error
        self._store_part, self._store_plugin = part, opened.plugins
        self._use_store(store)

    def _use_store(self, store: Store) -> None:
        self.store = store
        self._touch: Callable[[str], None] | None = declared(store, "touch")
        self.shared._store = store  # Plugins hold it, and tell their guard by it.
        self.may_block |= bool(declared(store, "blocking", False))


def _serves(used: Part | None, wanted: Part) -> bool:
    """Whether the store in use will do. Any implied store serves a rule that only implies one."""
    return bool(used and (used.identity == wanted.identity or used.is_implied & wanted.is_implied))


class Opened:
    """The plugins that one layer or approver has opened. `plugins.close()` closes them all."""

    def __init__(self, runtime: Runtime, policy: Policy, settings: Settings) -> None:
        self.plugins = contextlib.ExitStack()
        self._runtime = runtime
        self._policy = policy
        self._timeout = settings.hook_timeout
        self._has_approver = settings.approver is not None or settings.part is not None

    def add(self, plugin: Any, name: str, folder: Path, *, is_store: bool = False) -> Any:
        """Open a copy of a plugin, since several guards may be built from one policy."""
        runtime, policy = self._runtime, self._policy
        wait_for = functools.partial(settle, timeout=self._timeout, in_background=True)
        try:
            plugin = attrs.evolve(plugin)
            if hasattr(plugin, "open"):
                ctx = Context(
                    rule_id=name,
                    folder=folder,
                    clock=runtime.clock,
                    dry_run=runtime.dry_run,
                    has_approver=self._has_approver,
                    mask=_too_early,
                    shared=None if is_store else runtime.shared,
                )
                wait_for(plugin.open(ctx))
        except Exception as error:
            self.plugins.close()
            message = policy.hide(f"could not be opened ({describe(error)}).")
            raise PolicyError([Fault(policy.source, name, message)]) from error
        if hasattr(plugin, "close"):
            self.plugins.callback(lambda: wait_for(plugin.close()))
        return plugin


def _too_early(_value: Any) -> Any:
    raise RuntimeError("mask is not ready while plugins open")


def new_id() -> str:
    return os.urandom(8).hex()


def state_failure(error: Exception) -> Stopped:
    """The veto for a store that cannot be used."""
    reason = f"The guard's state could not be used: {describe(error)}"
    return Vetoed(Opinion("deny", GUARD, reason, failed=True))
