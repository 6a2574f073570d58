"""The contract of a rule kind."""

import asyncio
import contextlib
import copy
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import attrs

from toolveto._guard.guard import Guard
from toolveto._kernel.calls import Call, Result
from toolveto._kernel.frozen import thaw
from toolveto._kernel.verdicts import Allow, Decision
from toolveto._policy.contracts import find_kind
from toolveto._policy.policy import Policy
from toolveto._state.store import MemoryStore, is_same_value
from toolveto.testing._contract import (
    ODD_VALUES,
    Breach,
    brief,
    listed,
    loading,
    require,
    run_checks,
)
from toolveto.testing._doubles import Clock

_SESSION = "contract"
_ROUNDS = 3

#: A call's verdict, and the code of its result's error. Data is left out, since it may be random.
Outcome = tuple[str, str | None]


def check_kind(
    rule: Mapping[str, Any], calls: Iterable[Call], results: Iterable[Any] = ("ok",)
) -> None:
    """Check a rule's kind on calls that it governs, and on results that their tools might give.

    Raises ContractError with every check that fails.
    """
    name = f"the kind {rule.get('kind')!r}"
    with loading(name):
        kind = find_kind(rule.get("name" if rule.get("kind") == "custom" else "kind"))
    scope = {} if kind.traits.own_tool else {"scope": "*"}
    trial = _Trial(
        {**scope, **rule, "mode": "enforce"},  # A shadow rule's failures would go unseen.
        [attrs.evolve(call, session=call.session or _SESSION) for call in listed("calls", calls)],
        [r if isinstance(r, Result) else Result(r) for r in listed("results", results) or ["ok"]],
    )
    with loading(name), trial.guard() as guard:
        if "observe" in guard.policies[0].rules[0].hooks:  # Or its failures might go unseen.
            trial.rule["on_error"] = "deny"
    run_checks(name, _CHECKS, trial)


@attrs.frozen
class _Trial:
    rule: dict[str, Any]
    calls: list[Call]
    results: list[Result]

    @contextlib.contextmanager
    def guard(self, folder: str | None = None, **options: Any) -> Iterator[Guard]:
        """A guard with this one rule, by default in an empty folder, whose approver says yes."""
        with tempfile.TemporaryDirectory() as empty:
            policy = Policy.from_dict({"rules": [self.rule]}, folder=folder or empty)
            with Guard(policy, approver=lambda _: Allow(), clock=Clock(), **options) as guard:
                yield guard

    def steps(self) -> list[tuple[Call, Result]]:
        """Each call with each result, several times over, so that state builds up."""
        return [
            (call, copy.deepcopy(result))
            for _ in range(_ROUNDS)
            for call in self.calls
            for result in self.results
        ]

    def outcomes(self) -> list[Outcome]:
        with self.guard() as guard:
            return [_play(guard, *step) for step in self.steps()]


def _outcome(decision: Decision, result: Result) -> Outcome:
    return decision.verdict, result.error.code if result.error else None


def _play(guard: Guard, call: Call, result: Result) -> Outcome:
    decision = guard.admit(call)
    return _outcome(decision, guard.finish(decision, result))


def _require_sound(decision: Decision, given: str) -> None:
    if decision.failed:
        raise Breach(f"given {given}: {decision.message}")


def _require_answers(trial: _Trial, steps: Iterable[tuple[Call, Result]]) -> None:
    with trial.guard() as guard:
        # Only an observer learns why a result was withheld. With one, masks run too.
        seen: list[Decision] = []
        guard.add("observe", "contract", lambda event: seen.append(event.decision))
        for call, result in steps:
            given = f"{call.tool} with {brief(call.args)}"
            decision = guard.admit(call)
            _require_sound(decision, given)
            # As if allowed, so that a quota that has run out does not shield `post_tool`.
            guard.finish(attrs.evolve(decision, verdict="allow"), result)
            _require_sound(seen[-1], f"{given} and the result {brief(result.error or result.data)}")
            _require_sound(guard.stop(session=call.session), f"a stop after {given}")


def is_reached(trial: _Trial) -> None:
    with trial.guard() as guard:
        selector = guard.policies[0].rules[0].selector
    require(
        any(map(selector.selects, trial.calls)),
        "the rule selects none of the calls, so they test nothing. Add one that it governs.",
    )


def answers(trial: _Trial) -> None:
    _require_answers(trial, trial.steps())


def takes_odd_arguments(trial: _Trial) -> None:
    def variants(call: Call) -> Iterator[Call]:
        yield attrs.evolve(call, session=None)
        for name in call.args:
            others = {key: value for key, value in call.args.items() if key != name}
            yield attrs.evolve(call, args=others)
            yield from (attrs.evolve(call, args={**others, name: odd}) for odd in ODD_VALUES)

    calls = (odd for call in trial.calls for odd in variants(call))
    _require_answers(trial, ((call, copy.deepcopy(trial.results[0])) for call in calls))


def takes_odd_results(trial: _Trial) -> None:
    results = [Result(error="It failed."), *map(Result, ODD_VALUES)]
    _require_answers(trial, ((c, copy.deepcopy(r)) for c in trial.calls for r in results))


def judges_without_side_effects(trial: _Trial) -> None:
    cause = "asking about a call changed a later verdict. Count and spend in claim."
    outcomes = []
    with trial.guard() as guard:
        for call, result in trial.steps():
            require(len({guard.check(call).verdict for _ in range(_ROUNDS)}) == 1, cause)
            outcomes.append(_play(guard, call, result))
    require(outcomes == trial.outcomes(), cause)


def keeps_state_in_the_store(trial: _Trial) -> None:
    store = MemoryStore()
    outcomes = []
    for step in trial.steps():
        with trial.guard(store=store) as guard:
            outcomes.append(_play(guard, *step))
    require(
        outcomes == trial.outcomes(),
        "guards that share a store decide unlike one guard, so it would forget between "
        "processes. Keep state in ctx.state, not on the instance or in the module.",
    )


def leaves_its_input_alone(trial: _Trial) -> None:
    with trial.guard() as guard:
        for call, result in trial.steps():
            before = copy.deepcopy(result)
            guard.finish(Decision("allow", call), result)
            require(
                is_same_value([result.data, result.metadata], [before.data, before.metadata]),
                "post_tool changed the tool's own result. Return a new Result.",
            )
            for value in (thaw(call.args), result.data):
                original = copy.deepcopy(value)
                guard.mask(value)
                require(is_same_value(value, original), "mask changed its value. Return a copy.")


def writes_nothing_in_a_dry_run(trial: _Trial) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with trial.guard(folder, dry_run=True) as guard:
            for step in trial.steps():
                _play(guard, *step)
            guard.stop(session=_SESSION)
        written = ", ".join(sorted(path.name for path in Path(folder).iterdir()))
    require(not written, f"it wrote {written}. Write nothing when ctx.dry_run is true.")


def works_under_the_async_api(trial: _Trial) -> None:
    async def play_all(guard: Guard) -> list[Outcome]:
        outcomes = []
        for call, result in trial.steps():
            decision = await guard.aadmit(call)
            outcomes.append(_outcome(decision, await guard.afinish(decision, result)))
        return outcomes

    # In a thread, since the caller may be running a loop already.
    with trial.guard() as guard, ThreadPoolExecutor(1) as pool:
        outcomes = pool.submit(asyncio.run, play_all(guard)).result()
    require(
        outcomes == trial.outcomes(),
        "it decides differently under aadmit. Start no event loop in a hook, and keep "
        "nothing that belongs to one thread.",
    )


_CHECKS = (
    is_reached,
    answers,
    takes_odd_arguments,
    takes_odd_results,
    judges_without_side_effects,
    keeps_state_in_the_store,
    leaves_its_input_alone,
    writes_nothing_in_a_dry_run,
    works_under_the_async_api,
)
