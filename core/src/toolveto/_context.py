"""What a hook gets when it takes `ctx`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from toolveto import catalog
from toolveto._matching.scope import EVERY_TOOL, Scope
from toolveto._state.store import GLOBAL, MemoryStore
from toolveto._state.transaction import Clock, Transaction
from toolveto._state.view import Shared, State, namespace


class NoSession(Exception):
    """A rule wants a session's state, and the call has no session."""


class SplitByFork(Exception):
    """A rule wants state of which this process has only a copy."""


@attrs.frozen(slots=False, kw_only=True, eq=False)
class Context:
    """A rule's view of its guard during one hook. Do not keep it afterwards."""

    rule_id: str
    #: The folder of the file that holds the rule.
    folder: Path
    #: Seconds since the epoch.
    clock: Clock
    #: True in a replay: write nothing outside memory.
    dry_run: bool
    #: Whether anyone could answer an Ask.
    has_approver: bool
    #: In `claim`: whether this rule asked, and a person said yes.
    approved: bool = False
    #: "ask", "deny" or "ignore", for kinds that judge opaque input themselves.
    on_opaque: str = "ask"
    #: The tools that the rule governs.
    scope: Scope = EVERY_TOOL
    session: str | None = None
    #: Applies every rule's `mask` to a value.
    mask: Callable[[Any], Any] = attrs.field(repr=False)
    #: Not yet there when a store opens.
    _shared: Shared | None = attrs.field(repr=False)
    _kind: str = attrs.field(repr=False)
    _namespace: str = attrs.field(repr=False)
    _transaction: Transaction | None = attrs.field(repr=False)
    _is_hypothetical: bool = attrs.field(default=True, repr=False)

    @property
    def ops(self) -> catalog.Catalog:
        """The installed matcher ops."""
        return catalog.ops

    @property
    def shared(self) -> Shared:
        """The store, for work that is not part of a call's transaction."""
        if self._shared is None:
            raise RuntimeError("the store is not open yet")
        return self._shared

    @property
    def state(self) -> State:
        """This rule's state in this session. If there is no session, the call is denied."""
        return self._in_session("rule", self.rule_id)

    @property
    def global_state(self) -> State:
        """This rule's state across all sessions."""
        return self._view(GLOBAL, "rule", self.rule_id)

    def shared_state(self, name: str) -> State:
        """Session state that rules of this kind in this policy share by name."""
        return self._in_session("kind", self._kind, name)

    def remember(self, name: str, value: Any) -> None:
        """Set a value in `state`, and keep it even if the call is denied or its result withheld."""
        session, space = self._require_session(), namespace(self._namespace, "rule", self.rule_id)
        transaction = self._transaction_for(session)
        if transaction.writable:
            transaction.put_lasting(((session, space), name), value)
        elif not self._is_hypothetical:
            self.shared._transact_in(session, space, lambda state: state.set(name, value))

    def _in_session(self, *names: str) -> State:
        return self._view(self._require_session(), *names)

    def _view(self, session: str, *names: str) -> State:
        return State(self._transaction_for(session), session, namespace(self._namespace, *names))

    def _require_session(self) -> str:
        if not self.session:
            raise NoSession
        return self.session

    def _transaction_for(self, session: str) -> Transaction:
        if self._transaction is None:
            raise RuntimeError("state can be used in hooks, but not in open")
        store = self._transaction.store
        if isinstance(store, MemoryStore) and store.is_copy_of_parents(session):
            raise SplitByFork
        return self._transaction
