"""What a hook gets when it takes `ctx`."""

import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from toolveto._kernel import catalog
from toolveto._kernel.calls import Result
from toolveto._matching.selector import Selector
from toolveto._matching.subject import EVERY_TOOL, Scope
from toolveto._state.store import GLOBAL, Entry, MemoryStore
from toolveto._state.transaction import Clock, Shared, State, Transaction, namespace

SESSION_HINT = (
    "and this call has no session. Give it one, with `session` or inside `guard.session()`. A "
    "thread pool does not carry that along, so there use `asyncio.to_thread` or "
    "`contextvars.copy_context().run`."
)
_SPLIT_BY_FORK = (
    "keeps its state in memory, and after a fork each process would keep its own. "
    'Name a store that they share, such as url = "sqlite:///state.db" under [state].'
)


class NoState(Exception):
    """A rule cannot have its state. It is raised with the cause, and whether that is a fault."""


@attrs.define
class StatePlace:
    """Where in the store one rule keeps its state."""

    namespace: str
    kind: str
    rule_id: str
    #: The name of the rule's own corner. It is the rule's id, unless that came from its content.
    name: str
    #: If it did: the rule's lineage, and the adjustable values of each rule that has it, by id.
    kin: tuple[str, dict[str, list[str]]] | None = None
    #: The namespace of what it shares with other rules of its kind, if that is another.
    of_kind: str | None = None

    def of_rule(self, transaction: Transaction) -> str:
        """The namespace of the rule's own state."""
        kin, name = self.kin, self.name
        if kin:
            key = (GLOBAL, namespace(self.namespace, "lineage")), kin[0]
            known = entry.value["rules"] if (entry := transaction.get(key)) else {}
            rules = _inheriting(known, kin[1], lambda id_: transaction.get((key[0], id_)))
            name = rules[self.rule_id][0]
            if rules == known:
                self.name, self.kin = name, None
            elif transaction.writable:
                transaction.put_permanent(key, {"version": 1, "rules": rules})
                for id_, (own, _) in rules.items():
                    transaction.put_permanent((key[0], id_), own)
        return namespace(self.namespace, "rule", name)


def _inheriting(
    known: dict[str, Any], now: dict[str, list[str]], elsewhere: Callable[[str], Entry | None]
) -> dict[str, Any]:
    """Each rule's corner and values. An edit gives a rule a new id, so it takes a gone one's.

    Rules are paired by their equal values, of which a later one counts for more. `elsewhere` gives
    the corner that an id has under another path, such as another worktree's.
    """
    rules = {id_: known[id_] for id_ in now if id_ in known}
    pairs = [(new, old) for new in now if new not in known for old in known if old not in now]
    pairs.sort(key=lambda pair: [*map(operator.ne, now[pair[0]], known[pair[1]][1])][::-1])
    offers = [(new, known[old][0]) for new, old in pairs]
    offers += [(id_, entry.value) for id_ in now if id_ not in known and (entry := elsewhere(id_))]
    for id_, name in (*offers, *((id_, id_ + "+" * n) for id_ in now for n in range(len(now)))):
        if id_ not in rules and all(name != taken for taken, _ in rules.values()):
            rules[id_] = [name, now[id_]]
    return rules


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
    #: For a kind that `reads_results`: the rule's tests of the result, which it applies itself.
    on_result: Selector | None = None
    #: For a kind that `rereads`, in its second turn: the result as the tool gave it.
    unfiltered: Result | None = None
    session: str | None = None
    #: Applies every rule's `mask` to a value.
    mask: Callable[[Any], Any] = attrs.field(repr=False)
    #: Not yet there when a store opens.
    _shared: Shared | None = attrs.field(repr=False)
    #: These two are None in `open`.
    _place: StatePlace | None = attrs.field(default=None, repr=False)
    _transaction: Transaction | None = attrs.field(default=None, repr=False)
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
        return self._own_state(self._require_session())

    @property
    def global_state(self) -> State:
        """This rule's state across all sessions."""
        return self._own_state(GLOBAL)

    def shared_state(self, name: str) -> State:
        """Session state that rules of this kind in this policy share by name."""
        session = self._require_session()
        transaction, place = self._access(session)
        space = namespace(place.of_kind or place.namespace, "kind", place.kind, name)
        return State(transaction, session, space)

    def remember(self, name: str, value: Any) -> None:
        """Set a value in `state`, and keep it even if the call is denied or its result withheld."""
        session = self._require_session()
        transaction, place = self._access(session)
        space = place.of_rule(transaction)
        if transaction.writable:
            transaction.put_permanent(((session, space), name), value)
        elif not self._is_hypothetical:
            self.shared._transact_in(session, space, lambda state: state.set(name, value))

    def _own_state(self, session: str) -> State:
        transaction, place = self._access(session)
        return State(transaction, session, place.of_rule(transaction))

    def _require_session(self) -> str:
        if not self.session:
            raise NoState(f"keeps state per session, {SESSION_HINT}", False)
        return self.session

    def _access(self, session: str) -> tuple[Transaction, StatePlace]:
        if self._transaction is None or self._place is None:
            raise RuntimeError(
                "state can be used during a hook, but not in open or after a timeout"
            )
        store = self._transaction.store
        if isinstance(store, MemoryStore) and store.is_copy_of_parents(session):
            raise NoState(_SPLIT_BY_FORK, True)
        return self._transaction, self._place
