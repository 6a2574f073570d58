"""A connection as a call: admitted once for each host, and checked again for each connection."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable
from typing import Any

import attrs

from toolveto import (
    Allow,
    Call,
    Decision,
    Deny,
    Guard,
    Policy,
    Result,
    Rule,
    Scope,
    Selector,
    ToolvetoError,
)
from toolveto_sandbox._network.hosts import TOOL, Destination, HostList

Poll = Callable[[Decision], Allow | Deny | str]
#: A rule's id and source.
RuleKey = tuple[str | None, str | None]

#: For this long a refusal is repeated without a new record, and without a new request.
_REFUSAL_SECONDS = 60.0
#: The longest wait for an approver whose requests do not outlive the call.
_WAIT_SECONDS = 30.0
_MOST_REQUESTS = 100
_MOST_REMEMBERED = 10_000
_WEBFETCH = Call("webfetch")
_NOBODY = Deny("It needs approval, and there is no approver to ask.", how="failed")
_TOO_MANY = Deny(f"{_MOST_REQUESTS} other hosts are waiting for an answer.", how="failed")


class Refused(Exception):
    """A connection that is not made, with the text for whoever wanted it."""

    def __init__(self, destination: Destination, why: str) -> None:
        super().__init__(f"toolveto refused {destination.authority}. {why}")


def is_about_hosts(rule: Rule) -> bool:
    """Whether a rule denies, or asks about, fetching from hosts that its matcher names."""
    profile, scope = rule.declared.profile, rule.selector.scope
    tests = (leaf for test in rule.selector.matcher for leaf in test.leaves)
    return (
        profile.unconditional
        and "allow" not in profile.verdicts
        and (scope.includes(_WEBFETCH) or scope.includes(Call(TOOL)))
        and any(t.op_name == "host" and t.reading.path.text in ("url", "args.url") for t in tests)
    )


def names_the_tool(rule: Rule) -> bool:
    """Whether a rule was written for connections, and does not only catch them with a pattern."""
    return TOOL in rule.selector.scope.patterns


@attrs.frozen
class _Admitted:
    #: The rules that asked, and were answered.
    approved: frozenset[RuleKey] = frozenset()


@attrs.frozen
class _Denied:
    why: str
    until: float


@attrs.frozen
class _Waiting:
    why: str
    request_id: str
    #: The ask as the approver was given it.
    question: Decision
    until: float


class Judge:
    """The verdicts on one sandbox's connections. It is used on one event loop."""

    def __init__(
        self, guard: Guard, template: Call, needed: HostList, ask: Poll | None, only_needed: bool
    ) -> None:
        self._base = self._guard = guard
        self._template, self._needed = template, needed
        self._ask, self._only_needed = ask, only_needed
        self._policies: tuple[Policy, ...] = ()
        self._rules: dict[RuleKey, Rule] = {}
        self._known: dict[tuple[Destination, str], _Admitted | _Denied | _Waiting] = {}
        self._turns = weakref.WeakValueDictionary[object, asyncio.Lock]()

    def close(self) -> None:
        if self._guard is not self._base:
            self._guard.close()

    async def admit(self, destination: Destination) -> None:
        """Judge a destination as the program named it. Raises Refused."""
        self._follow_policy()
        if destination in self._needed:
            await self._admit_needed(destination)
        elif self._only_needed:
            raise Refused(destination, "No trusted sandbox rule sets `network`.")
        else:
            await self._admit(destination, self._call(destination))

    async def admit_address(self, named: Destination, address: str) -> None:
        """Judge what an admitted name resolves to, by the rules on addresses. Raises Refused."""
        resolved = named._replace(host=address)
        needed = {"needed": True} if named in self._needed else {}
        call = self._call(resolved, name=named.host, **needed)
        settled = await self._objections(self._call(named))
        for rule, verdict in (await self._objections(call)).items():
            is_new = verdict == "deny" or not (needed or rule in settled)
            if is_new and (rule.kind == "sandbox" or is_about_hosts(rule)):
                await self._admit(resolved, call)
                return

    async def _admit_needed(self, destination: Destination) -> None:
        """No default, floor, quota or ask may cut a program off from what it cannot do without."""
        call = self._call(destination, needed=True)
        for rule, verdict in (await self._objections(call)).items():
            is_plain = rule.declared.profile.unconditional and names_the_tool(rule)
            if verdict == "deny" and (is_plain or is_about_hosts(rule)):
                await self._admit(destination, call)
                return
        if not isinstance(self._known.get((destination, "")), _Admitted):
            self._remember((destination, ""), _Admitted())
            await self._guard.ascreen(call, Result())

    async def _admit(self, destination: Destination, call: Call) -> None:
        key = destination, call.args.get("name", "")
        async with self._turns.setdefault(key, asyncio.Lock()):
            known, answer = self._known.get(key), None
            if isinstance(known, _Admitted) and await self._still_allows(call, known):
                return
            if isinstance(known, _Denied) and time.monotonic() < known.until:
                if (await self._guard.acheck(call)).verdict != "allow":
                    raise Refused(destination, known.why)
            elif isinstance(known, _Waiting) and (poll := self._poll()):
                with contextlib.suppress(ToolvetoError):  # The guard polls again, and says why.
                    answer = await asyncio.to_thread(poll, known.question)
                if answer == known.request_id:
                    raise Refused(destination, known.why)
            collected = (known.question, answer) if isinstance(known, _Waiting) and answer else None
            self._remember(key, outcome := await self._decide(call, collected))
            if not isinstance(outcome, _Admitted):
                raise Refused(destination, outcome.why)

    async def _decide(
        self, call: Call, collected: tuple[Decision, Allow | Deny | str] | None
    ) -> _Admitted | _Denied | _Waiting:
        """Put a call through the guard. `collected` is an earlier ask, with what it has got."""
        guard, approver, now = self._guard, self._poll(), time.monotonic()
        waiting = sum(isinstance(e, _Waiting) and now < e.until for e in self._known.values())
        questions: list[Decision] = []

        def poll(question: Decision) -> Allow | Deny | str:
            questions.append(question)
            if collected and _demands(question) <= _demands(collected[0]):
                return collected[1]
            assert approver is not None
            return _TOO_MANY if waiting >= _MOST_REQUESTS else approver(question)

        # Each Allow of `poll` is the approver's, so it can meet a rule's groups and count.
        poll.answers_from = guard.durable_approver  # type: ignore[attr-defined]
        if approver:
            decision = await guard.aadmit(call, poll=poll)
        else:
            decision = await guard.aadmit(call, timeout=_WAIT_SECONDS)
        if decision.verdict == "allow" and decision.call.args.get("url") != call.args["url"]:
            decision = await guard.awithdraw(decision, "A rule rewrote the host.")
        if decision.verdict == "ask":
            why = (
                f"{decision.message} It needs the user's approval. Ask them to run `toolveto "
                f"approvals approve {decision.request_id}` in another terminal, and then try again."
            )
            until = now + guard.timeout_for(decision)
            return _Waiting(why, str(decision.request_id), questions[-1], until)
        why = decision.message
        if decision.verdict == "allow":
            if (error := (await guard.afinish(decision, Result())).error) is None:
                return _Admitted(_askers(decision))
            why = error.message
        elif decision.rule in (None, "floor"):
            why += f" To allow it, {decision.source} must cover the tool {TOOL}."
        return _Denied(why, time.monotonic() + _REFUSAL_SECONDS)

    async def _still_allows(self, call: Call, admitted: _Admitted) -> bool:
        """Whether no rule has come to object since, as a flow rule or a rule on the time may."""
        decision = await self._guard.acheck(call)
        if decision.verdict == "allow":
            return True
        if decision.verdict == "deny" and (decision.rule, decision.source) not in self._rules:
            return False
        return all(
            # A quota has counted this host already.
            rule.kind == "quota" or (verdict == "ask" and _key(rule) in admitted.approved)
            for rule, verdict in (await self._objections(call)).items()
        )

    async def _objections(self, call: Call) -> dict[Rule, str]:
        """Each rule that would deny a call or ask about it. Nothing is logged."""
        return {
            rule: each.opinion.verdict
            for each in await asyncio.to_thread(self._guard.explain, call)
            if each.opinion and each.opinion.verdict in ("ask", "deny") and not each.shadow
            if (rule := self._rules.get((each.rule, each.source)))
        }

    def _poll(self) -> Poll | None:
        """Who gets a request that outlives the connection. None to wait for the approver."""
        guard = self._guard
        if guard.durable_approver:
            return guard.durable_approver.poll
        parts = (layer.root_settings.get("approver") for layer in guard.policies)
        # The terminal belongs to the program.
        if guard.approver is None or any(part and part.name == "terminal" for part in parts):
            return self._ask or (lambda _: _NOBODY)
        return None

    def _call(self, destination: Destination, **more: Any) -> Call:
        args = {"url": destination.url, "port": destination.port, **more}
        return attrs.evolve(self._template, args=args)

    def _remember(
        self, key: tuple[Destination, str], outcome: _Admitted | _Denied | _Waiting
    ) -> None:
        if len(self._known) >= _MOST_REMEMBERED:
            self._known = {k: v for k, v in self._known.items() if not isinstance(v, _Denied)}
        self._known[key] = outcome

    def _follow_policy(self) -> None:
        """Put webfetch's rules on hosts in force for connections, and again after a reload."""
        if self._policies is self._base.policies:
            return
        self.close()
        self._policies = self._base.policies
        rules = [rule for layer in self._policies for rule in layer.rules]
        self._rules = {_key(rule): rule for rule in rules}
        carried = tuple(
            attrs.evolve(rule, selector=_for_connections(rule.selector))
            for rule in rules
            if is_about_hosts(rule) and not rule.selector.scope.includes(self._template)
        )
        surroundings = frozenset().union(*(layer.surroundings for layer in self._policies))
        policy = Policy(rules=carried, surroundings=surroundings)
        self._guard = self._base.fork(policy) if carried else self._base


def _for_connections(selector: Selector) -> Selector:
    exceptions = tuple(
        attrs.evolve(each, selector=_for_connections(each.selector))
        for each in selector.exceptions
        if each.selector.scope.includes(_WEBFETCH)
    )
    return attrs.evolve(selector, scope=Scope(TOOL), exceptions=exceptions)


def _key(rule: Rule) -> RuleKey:
    return rule.id, rule.source


def _demands(decision: Decision) -> set[object]:
    """Each rule that asks, with whom it wants to answer, which a reload may change."""
    return {
        (ask.rule, ask.source, ask.terms.approvers, ask.terms.approvals_needed)
        for ask in decision.asks
    }


def _askers(decision: Decision) -> frozenset[RuleKey]:
    return frozenset((ask.rule, ask.source) for ask in decision.asks)
