"""The guard: the one object that hosts talk to."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, Self, TypeVar, overload

from toolveto._calls import Call, Result, Run
from toolveto._errors import Fault, PolicyError, ToolvetoError
from toolveto._forks import generation
from toolveto._frozen import is_small
from toolveto._guard import admission, results, stopping, tools
from toolveto._guard.approval import CANCELLED, consult, consult_and_wait
from toolveto._guard.explaining import Explanation, explain
from toolveto._guard.layer import Layer
from toolveto._guard.runtime import Approver, Identity, Runtime, new_id
from toolveto._guard.stack import Stack
from toolveto._guard.trip import Trip, Veto
from toolveto._kinds import Traits
from toolveto._policy.policy import Policy
from toolveto._registry import Handler
from toolveto._state.store import Store
from toolveto._state.transaction import Clock
from toolveto._state.view import Shared, namespace
from toolveto._verdicts import Allow, Decision, Deny
from toolveto._waiting import in_worker

P = ParamSpec("P")
T = TypeVar("T")

# A timeout of zero would read as "not set".
_SHORTEST_WAIT_SECONDS = 0.001
# Past these sizes, parsing a command or scanning a result may hold up an event loop.
_QUICK_ARGS_BYTES = 2048
_QUICK_RESULT_BYTES = 16_384


class Guard:
    """Decides what tools may do under a policy. Safe to share between threads and tasks.

    `approver` and `store` replace the policy's own. With `dry_run`, state stays in memory and
    plugins write nothing outside it. Methods that start with `a` are the async forms.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        approver: Approver | None = None,
        store: Store | None = None,
        clock: Clock = time.time,
        dry_run: bool = False,
    ) -> None:
        policy = policy or Policy()
        runtime = Runtime(policy, approver, store, clock, dry_run)
        try:
            self._stack = Stack((Layer(policy, runtime, "root"),), runtime)
        except PolicyError:
            runtime.opened.close()
            raise

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        """A guard for a TOML or JSON file, or a pack. Raises PolicyError."""
        return cls(Policy.from_file(path), **options)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], **options: Any) -> Self:
        """A guard for a policy's data. Raises PolicyError."""
        return cls(Policy.from_dict(data), **options)

    @property
    def policies(self) -> tuple[Policy, ...]:
        """The policy of each layer, the root's first."""
        return tuple(layer.policy for layer in self._stack.layers)

    @property
    def shared(self) -> Shared:
        """The store, as plugins' `ctx.shared` sees it."""
        assert self._stack.runtime.shared is not None
        return self._stack.runtime.shared

    @property
    def approver(self) -> Approver | None:
        """Whoever is asked: the one that was passed in, or else the policy's."""
        return self._stack.runtime.approver

    # Before the tool

    def check(self, call: Call) -> Decision:
        """Steps 1 to 3: allow, ask or deny. Nobody is asked, and nothing is spent or logged."""
        stack = self._stack
        return admission.judge(stack, Trip(call, None, stack.reporter.mask))

    async def acheck(self, call: Call) -> Decision:
        return await self._step(lambda: self.check(call), call)

    def explain(self, call: Call) -> list[Explanation]:
        """What each rule in scope makes of a call, piece by piece. It changes nothing."""
        return list(explain(self._stack, call))

    def admit(
        self,
        call: Call,
        *,
        wait: bool = True,
        delivery_key: str | None = None,
        timeout: float | None = None,
    ) -> Decision:
        """Steps 1 to 5: allow or deny. Run the tool with `decision.call`, then call `finish`.

        With `wait=False`, an ask comes back with a `request_id` for `resume`. Until `finish`,
        the same `delivery_key` and call get the same decision. `timeout` caps a person's time.
        """
        if delivery_key is not None and not self._stack.closed:
            deliveries = self._stack.runtime.deliveries
            return deliveries.once(
                (self, wait),
                delivery_key,
                call,
                lambda: self.admit(call, wait=wait, timeout=timeout),
            )
        stack, trip = self._stack, self._start(call, wait, timeout)
        try:
            decision = admission.begin(stack, trip)
            if decision.verdict != "ask" or not wait:
                return decision
            answer = consult_and_wait(stack.runtime, decision)
            return admission.apply_answer(stack, trip, answer, stack.runtime.approver_name)
        except BaseException:
            admission.cancel(stack, trip)
            raise

    async def aadmit(
        self,
        call: Call,
        *,
        wait: bool = True,
        delivery_key: str | None = None,
        timeout: float | None = None,
    ) -> Decision:
        if delivery_key is not None and not self._stack.closed:
            once = self._stack.runtime.deliveries.aonce
            return await once(
                (self, wait),
                delivery_key,
                call,
                lambda: self.aadmit(call, wait=wait, timeout=timeout),
            )
        stack, trip = self._stack, self._start(call, wait, timeout)
        try:
            decision = await self._step(lambda: admission.begin(stack, trip), call, trip=trip)
            if decision.verdict != "ask" or not wait:
                return decision
            answer = await consult(stack.runtime, decision)
            name = stack.runtime.approver_name
            conclude = functools.partial(admission.apply_answer, stack, trip, answer, name)
            return await self._step(conclude, call, trip=trip)
        except BaseException:
            await self._clean_up(lambda: admission.cancel(stack, trip))
            raise

    def resume(self, request_id: str, answer: Allow | Deny) -> Decision:
        """Answer a paused call, once. If other arguments or rules now ask, it pauses again."""
        return admission.resume(self._stack, self._start(Call(""), False), request_id, answer)

    async def aresume(self, request_id: str, answer: Allow | Deny) -> Decision:
        stack, trip = self._stack, self._start(Call(""), False)
        try:
            # The paused call's size is not known until it has been fetched.
            resume = functools.partial(admission.resume, stack, trip, request_id, answer)
            return await in_worker(resume, on_cancel=trip.cancel)
        except BaseException:
            await self._clean_up(lambda: admission.cancel(stack, trip))
            raise

    def withdraw(self, decision: Decision, reason: str = CANCELLED.why) -> Decision:
        """Refund an admitted call that never ran, and log it as denied. Do not `finish` it."""
        return admission.withdraw(self._stack, decision, reason)

    async def awithdraw(self, decision: Decision, reason: str = CANCELLED.why) -> Decision:
        return await self._clean_up(lambda: self.withdraw(decision, reason))

    # After the tool

    def finish(self, decision: Decision, result: Result) -> Result:
        """Step 7: what the model may see. For a call that was not allowed, the refusal."""
        if not isinstance(result, Result):
            raise TypeError("finish takes a Result. Wrap the tool's value as Result(value).")
        return results.finish(self._stack, decision, result)

    async def afinish(self, decision: Decision, result: Result) -> Result:
        finish = functools.partial(self.finish, decision, result)
        if isinstance(result, Result) and result.error and result.error.code == "cancelled":
            return await self._clean_up(finish)
        return await self._step(finish, decision.call, result)

    def redact(self, call: Call, value: Any) -> Any:
        """Pass what a tool says beside its result, such as progress, through the redacting rules.

        Nothing is recorded, cut or logged. Raises Denied if a rule withholds it or fails.
        """
        return results.redact(self._stack, call, value)

    async def aredact(self, call: Call, value: Any) -> Any:
        return await self._step(lambda: self.redact(call, value), call, value)

    def stop(self, session: str | None = None, **details: Any) -> Decision:
        """Whether a run may stop; "deny" means keep working. Takes the fields of Run."""
        identity = self._stack.runtime.current_identity() if session is None else {}
        return stopping.stop(self._stack, Run(**{"session": session, **identity, **details}))

    async def astop(self, session: str | None = None, **details: Any) -> Decision:
        return await self._step(lambda: self.stop(session, **details), None, details)

    # Around the tool

    def run(self, call: Call, function: Callable[..., Any]) -> Result:
        """Every step, with `function(**args)` as the tool. An exception becomes an error result."""
        tools.require_sync(function)
        return tools.run(self, call, lambda args: function(**args), reraises=False).result

    async def arun(self, call: Call, function: Callable[..., Any]) -> Result:
        """As `run`. A function that is not async runs in a thread."""
        return (await tools.arun(self, call, tools.as_async(function), reraises=False)).result

    @overload
    def tool(self, function: Callable[P, T], /) -> Callable[P, T]: ...
    @overload
    def tool(self, /, *, name: str) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Guard a function, sync or async. It keeps its signature, and raises Denied."""
        identity = self._stack.runtime.current_identity
        if function is None:
            return lambda function: tools.guarded(self, function, name, identity)
        return tools.guarded(self, function, name, identity)

    @contextlib.contextmanager
    def session(self, session: str, **details: Any) -> Iterator[None]:
        """Say whose calls the guarded functions make. Takes the fields of Run."""
        Run(session, **details)
        identity = self._stack.runtime.identity
        token = identity.set(Identity({"session": session, **details}, generation()))
        try:
            yield
        finally:
            identity.reset(token)

    # Composing

    def add(
        self,
        point: str,
        name: str,
        handler: Handler,
        *,
        blocking: bool = False,
        whole_result: bool = False,
    ) -> Callable[[], None]:
        """Add a function at a hook, after the policy's rules. Returns a function that undoes it."""
        traits = Traits(blocking=blocking, whole_result=whole_result)
        return self._stack.layers[-1].add(point, name, handler, traits)

    def install_floor(self, covers: Callable[[Call], Any]) -> Callable[[], None]:
        """Deny every call for which `covers` is not True. Returns a function that undoes it."""
        return self._stack.layers[-1].install_floor(covers)

    def fork(
        self,
        policy: Policy | Mapping[str, Any] | str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
    ) -> Self:
        """A guard that applies all of this one and can only add to it.

        The state of the fork's own rules is kept under `name`, which by default is new each time.
        """
        if isinstance(policy, Mapping):
            policy = Policy.from_dict(policy)
        elif not isinstance(policy, Policy):
            policy = Policy() if policy is None else Policy.from_file(policy)
        if policy.root_settings:
            keys = ", ".join(policy.root_settings)
            message = f"a fork uses the root's settings, so it cannot set {keys}. Move them there."
            raise PolicyError([Fault(policy.name, "", message)])
        layers, runtime = self._stack.layers, self._stack.runtime
        layer = Layer(policy, runtime, namespace(layers[-1].namespace, "fork", name or new_id()))
        fork = object.__new__(type(self))
        fork._stack = Stack((*layers, layer), runtime)
        return fork

    # Everything else

    def advertisable(self, tool: str, *, aliases: tuple[str, ...] = (), wait: bool = True) -> bool:
        """False for a tool that could never run, which a host can hide from the model."""
        trip = self._start(Call(tool, aliases=aliases), wait)
        try:
            return all(layer.could_run(trip) for layer in self._stack.layers)
        except Veto:
            return False

    def mask(self, value: Any, *, session: str | None = None) -> Any:
        """A value as a log or a person may see it."""
        try:
            return self._stack.reporter.mask(value, self._stack.trip(Call("", session=session)))
        except Veto as veto:
            raise ToolvetoError(veto.opinion.reason) from None

    def forget_session(self, session: str) -> None:
        """Drop all that is remembered of a session, in this guard and those related to it."""
        if session:
            self._stack.runtime.store.forget_session(session)
            self._stack.runtime.deliveries.forget_session(session)

    async def aforget_session(self, session: str) -> None:
        await self._step(lambda: self.forget_session(session))

    def close(self) -> None:
        """Close this layer's plugins. From now on it, and any fork of it, denies every call."""
        try:
            self._stack.layers[-1].close()
        finally:
            if len(self._stack.layers) == 1:
                self._stack.runtime.opened.close()

    async def aclose(self) -> None:
        await self._clean_up(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _start(self, call: Call, wait: bool, timeout: float | None = None) -> Trip:
        trip = self._stack.trip(call)
        trip.can_pause = not wait
        if timeout is not None:
            trip.patience = max(timeout, _SHORTEST_WAIT_SECONDS)
        return trip

    async def _step(
        self,
        work: Callable[[], T],
        call: Call | None = None,
        value: object = None,
        *,
        trip: Trip | None = None,
    ) -> T:
        """Do a step on the event loop if it is sure to be quick, and otherwise in a thread."""
        if not self._stack.runtime.may_block and _is_quick(call, value):
            return work()
        return await in_worker(work, on_cancel=trip.cancel if trip else None)

    async def _clean_up(self, work: Callable[[], T]) -> T:
        """Do a step that a cancellation must not cut short."""
        if self._stack.runtime.may_block:
            return await in_worker(work, interruptible=False)
        return work()


def _is_quick(call: Call | None, value: object) -> bool:
    """Whether a call, and a result or other value, are small enough to judge on an event loop."""
    if call and not is_small(call.args, _QUICK_ARGS_BYTES):
        return False
    if call and call.context and not is_small(call.context, _QUICK_ARGS_BYTES):
        return False
    if type(value) is Result and not (value.error or value.metadata):
        value = value.data
    return value is None or is_small(value, _QUICK_RESULT_BYTES)
