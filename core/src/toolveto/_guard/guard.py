"""The guard: the one object that hosts talk to."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar, overload

import attrs

from toolveto._guard import functions
from toolveto._guard.approval import CANCELLED, consult, consult_and_wait
from toolveto._guard.call_state import SHORTEST_WAIT_SECONDS, CallState
from toolveto._guard.explaining import Explanation, explain
from toolveto._guard.fleet import Member, Status, members
from toolveto._guard.functions import InThread
from toolveto._guard.in_force import InForce
from toolveto._guard.lifecycle import Lifecycle
from toolveto._guard.readiness import Outage, outages
from toolveto._guard.reloading import Load, Origin, Reloader
from toolveto._guard.runtime import Approver, DurableApprover, Poll, Runtime, new_id
from toolveto._guard.waiting import in_worker, is_async
from toolveto._kernel.calls import Call, Result, Run
from toolveto._kernel.errors import ToolvetoError
from toolveto._kernel.frozen import SCALARS, FrozenDict, TooBig, require_within
from toolveto._kernel.kinds import Traits
from toolveto._kernel.registry import Function, Stopped
from toolveto._kernel.verdicts import Allow, Decision, Deny, Event
from toolveto._policy.checking import Unavailable
from toolveto._policy.policy import Policy
from toolveto._policy.sources import PACK_PREFIX
from toolveto._state.store import Store, generation
from toolveto._state.transaction import Clock, Shared, namespace

P = ParamSpec("P")
T = TypeVar("T")

_NOT_ADMITTED = "Only the result of this call was judged."
_LONGEST_PROMPT = 4_000_000
# Past these sizes, parsing a command or scanning a result may hold up an event loop.
_QUICK_ARGS_BYTES = 2048
_QUICK_RESULT_BYTES = 16_384


class Guard:
    """A policy in force, which decides what tools may do. Threads and tasks can share it.

    `approver` and `store` replace the policy's own. With `dry_run`, state stays in memory and
    plugins write nothing outside it. Methods that start with `a` are the async forms.
    """

    _parent: "Guard | None" = None

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        approver: Approver | None = None,
        store: Store | None = None,
        clock: Clock = time.time,
        dry_run: bool = False,
    ) -> None:
        self._runtime = Runtime(approver, store, clock, dry_run)
        self._set_up(InForce(self._runtime, "root"), policy or Policy())

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], *, watch: bool = False, **options: Any
    ) -> Self:
        """A guard for a TOML or JSON file, or a pack. Raises PolicyError.

        With `watch`, it reloads whenever one of the policy's files or bundles changes.
        """
        return cls.from_loader(_file_loader(path), watch=watch, **options)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, watch: bool = False, **options: Any) -> Self:
        """A guard for a policy's data. `watch` follows the files that it names."""
        return cls.from_loader(_data_loader(data), watch=watch, **options)

    @classmethod
    def from_loader(cls, load: Load, *, watch: bool = False, **options: Any) -> Self:
        """A guard for what `load` gives, now and at each reload. It reads through its Watch."""
        origin, policy, lack = Origin(load), Policy(), None
        try:
            policy = origin.read(waits=watch)
        except Unavailable as error:
            if not watch:
                raise
            lack = error
        guard = cls(policy, **options)
        guard._reloader.follow(origin, watching=watch, lack=lack)
        return guard

    def _set_up(self, in_force: InForce, policy: Policy) -> None:
        self._in_force, self._current = in_force, in_force.current
        self._reloader = Reloader(in_force, policy)

    @property
    def policies(self) -> tuple[Policy, ...]:
        """The policy of each layer, the lowest first. It is the same tuple until a reload."""
        return self._current().policies

    @property
    def shared(self) -> Shared:
        """The store, as plugins' `ctx.shared` sees it."""
        return self._runtime.shared

    @property
    def approver(self) -> Approver | None:
        """Whoever is asked: the one that was passed in, or else the policy's."""
        return self._current().settings.approver

    @property
    def durable_approver(self) -> DurableApprover | None:
        """The approver, if its requests outlive the call and it knows who answers them."""
        return self._current().settings.durable_approver

    def timeout_for(self, decision: Decision, *, wait: bool = True) -> float:
        """The seconds that a person has to answer an ask, while the call waits or is paused."""
        settings = self._current().settings
        return decision.timeout(settings.wait_timeout if wait else settings.pause_timeout)

    # Before the tool

    @property
    def listens(self) -> bool:
        """Whether any rule uses the user's words. If none does, `hear` does nothing."""
        return self._current().listens

    @property
    def masks(self) -> bool:
        """Whether `mask` may change a value. If not, text can be shown piece by piece."""
        return self._current().runtime.has_masks

    def hear(self, text: str, session: str | None = None, **details: Any) -> None:
        """Tell the guard what a person typed, and nothing else. Takes the fields of Run.

        It is never logged. Raises ToolvetoError if a rule needs it and it cannot be recorded.
        """
        if not isinstance(text, str):
            raise TypeError(f"hear takes what the user typed as text, not a {type(text).__name__}.")
        identity = self._runtime.current_identity() if session is None else {}
        steps, run = self._current(), Run(**{"session": session, **identity, **details})
        if not (text.strip() and steps.listens):
            return
        if not run.session:
            raise ToolvetoError("The user's message belongs to a session. Pass `session`.")
        if len(text) > _LONGEST_PROMPT:
            raise ToolvetoError(f"The user's message is over {_LONGEST_PROMPT:,} characters.")
        steps.hear(text, run)

    async def ahear(self, text: str, session: str | None = None, **details: Any) -> None:
        await self._step(lambda: self.hear(text, session, **details), None, text)

    def check(self, call: Call) -> Decision:
        """Steps 1 to 3: allow, ask or deny. Nobody is asked, and nothing is spent or logged."""
        steps = self._current()
        return steps.judge(CallState(call, None, steps.mask, steps.quote, self._runtime))

    async def acheck(self, call: Call) -> Decision:
        return await self._step(lambda: self.check(call), call)

    def explain(self, call: Call) -> list[Explanation]:
        """What each rule in scope makes of a call, piece by piece. It changes nothing."""
        return list(explain(self._current(), call))

    def admit(
        self,
        call: Call,
        *,
        wait: bool = True,
        delivery_key: str | None = None,
        timeout: float | None = None,
        poll: Poll | None = None,
    ) -> Decision:
        """Steps 1 to 5: allow or deny. Run the tool with `decision.call`, then call `finish`.

        With `wait=False`, an ask comes back with a `request_id` for `resume`. Until `finish`,
        the same `delivery_key` and call get the same decision. `timeout` caps a person's time.

        With `poll`, nobody is waited for. That function gets an ask, masked, and returns its answer
        or else a request's id. The host collects the answer by admitting the call again. It meets a
        rule's groups or count only if its attribute `answers_from` is the durable approver.
        """
        steps = self._current()
        if delivery_key is not None and not steps.closed:
            admit = functools.partial(self.admit, call, wait=wait, timeout=timeout, poll=poll)
            name = self, wait, delivery_key, poll is not None
            return self._runtime.deliveries.once(name, call, admit)
        state = _start(steps, call, wait, timeout, poll)
        try:
            decision = steps.admit(state)
            while decision.verdict == "ask" and not state.can_pause:
                answer = consult_and_wait(steps.settings, decision)
                asker, steps = steps, self._current()
                decision = steps.after_wait(asker, state, call, answer)
            return decision
        except BaseException:
            steps.cancel(state)
            raise

    async def aadmit(
        self,
        call: Call,
        *,
        wait: bool = True,
        delivery_key: str | None = None,
        timeout: float | None = None,
        poll: Poll | None = None,
    ) -> Decision:
        steps = self._current()
        if delivery_key is not None and not steps.closed:
            admit = functools.partial(self.aadmit, call, wait=wait, timeout=timeout, poll=poll)
            key = self, wait, delivery_key, poll is not None
            return await self._runtime.deliveries.aonce(key, call, admit)
        state = _start(steps, call, wait, timeout, poll)
        try:
            decision = await self._step(lambda: steps.admit(state), call, state=state)
            while decision.verdict == "ask" and not state.can_pause:
                answer = await consult(steps.settings, decision)
                asker, steps = steps, self._current()
                conclude = functools.partial(steps.after_wait, asker, state, call, answer)
                decision = await self._step(conclude, call, state=state)
            return decision
        except BaseException:
            await self._clean_up(lambda: steps.cancel(state))
            raise

    def resume(self, request_id: str, answer: Allow | Deny) -> Decision:
        """Answer a paused call, once. If other arguments or rules now ask, it pauses again."""
        steps = self._current()
        return steps.resume(_start(steps, Call(""), False), request_id, answer)

    async def aresume(self, request_id: str, answer: Allow | Deny) -> Decision:
        steps = self._current()
        state = _start(steps, Call(""), False)
        try:
            # The paused call's size is not known until it has been fetched.
            resume = functools.partial(steps.resume, state, request_id, answer)
            return await in_worker(resume, on_cancel=state.cancel)
        except BaseException:
            await self._clean_up(lambda: steps.cancel(state))
            raise

    def withdraw(self, decision: Decision, reason: str = CANCELLED.why) -> Decision:
        """Refund an admitted call that never ran, and log it as denied. Do not `finish` it."""
        return self._current().that_admitted(decision).withdraw(decision, reason)

    async def awithdraw(self, decision: Decision, reason: str = CANCELLED.why) -> Decision:
        return await self._clean_up(lambda: self.withdraw(decision, reason))

    def report_revocation(self, revocation: Decision) -> bool:
        """Tell the observers that a standing answer has ended. False unless they recorded it."""
        return self._current().report_revocation(revocation)

    # After the tool

    def finish(self, decision: Decision, result: Result) -> Result:
        """Step 7: what the model may see. For a call that was not allowed, the refusal."""
        if not isinstance(result, Result):
            raise TypeError("finish takes a Result. Wrap the tool's value as Result(value).")
        return self._current().that_admitted(decision).finish(decision, result)

    async def afinish(self, decision: Decision, result: Result) -> Result:
        finish = functools.partial(self.finish, decision, result)
        if isinstance(result, Result) and result.error and result.error.code == "cancelled":
            return await self._clean_up(finish)
        return await self._step(finish, decision.call, result)

    def screen(self, call: Call, result: Result) -> Result:
        """Step 7 alone, for the result of a call that this guard did not admit."""
        return self.finish(Decision("allow", call, reason=_NOT_ADMITTED), result)

    async def ascreen(self, call: Call, result: Result) -> Result:
        return await self._step(lambda: self.screen(call, result), call, result)

    def redact(self, call: Call, value: Any) -> Any:
        """Pass what a tool says beside its result, such as progress, through the redacting rules.

        Nothing is recorded, cut or logged. Raises Denied if a rule withholds it or fails.
        """
        return self._current().redact(call, value)

    async def aredact(self, call: Call, value: Any) -> Any:
        return await self._step(lambda: self.redact(call, value), call, value)

    def stop(self, session: str | None = None, **details: Any) -> Decision:
        """Whether a run may stop; "deny" means keep working. Takes the fields of Run."""
        identity = self._runtime.current_identity() if session is None else {}
        return self._current().stop(Run(**{"session": session, **identity, **details}))

    async def astop(self, session: str | None = None, **details: Any) -> Decision:
        return await self._step(lambda: self.stop(session, **details), None, details)

    # Around the tool

    def run(self, call: Call, function: Callable[..., Any]) -> Result:
        """Every step, with `function(**args)` as the tool. An exception becomes an error result."""
        if is_async(function):
            raise TypeError("This function is async. Run it with `await guard.arun(...)`.")
        return functions.run(self, call, lambda args: function(**args), reraises=False).result

    async def arun(self, call: Call, function: Callable[..., Any]) -> Result:
        """As `run`. A function that is not async runs in a thread."""
        invoke = (lambda args: function(**args)) if is_async(function) else InThread(function)
        return (await functions.arun(self, call, invoke, reraises=False)).result

    @overload
    def tool(self, function: Callable[P, T], /) -> Callable[P, T]: ...
    @overload
    def tool(self, /, *, name: str) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Guard a function, sync or async. It keeps its signature, and raises Denied."""
        identity = self._runtime.current_identity
        if function is None:
            return lambda function: functions.guarded(self, function, name, identity)
        return functions.guarded(self, function, name, identity)

    @contextlib.contextmanager
    def session(self, session: str, **details: Any) -> Iterator[None]:
        """Say whose calls the guarded functions make. Takes the fields of Run."""
        Run(session, **details)
        identity = self._runtime.identity
        token = identity.set(({"session": session, **details}, generation()))
        try:
            yield
        finally:
            identity.reset(token)

    # Composing

    def add(
        self,
        point: str,
        name: str,
        handler: Function,
        *,
        blocking: bool = False,
        whole_result: bool = False,
    ) -> Callable[[], None]:
        """Add a function at a hook, after the policy's rules. Returns a function that undoes it."""
        traits = Traits(effect="inspect", blocking=blocking, whole_result=whole_result)
        return self._in_force.additions.add(point, name, handler, traits)

    def on_event(self, listener: Callable[[Event], object]) -> Callable[[], None]:
        """Call a quick function with each event that stands, here or in a related guard.

        It is for counting: it can deny nothing, and the event's call and result are not masked.
        Returns a function that undoes this.
        """
        return self._runtime.listen(listener)

    def install_floor(self, covers: Callable[[Call], Any]) -> Callable[[], None]:
        """Deny every call for which `covers` is not True. Returns a function that undoes it."""
        return self._in_force.additions.install_floor(covers)

    def fork(
        self,
        policy: Policy | Mapping[str, Any] | str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
    ) -> Self:
        """A guard that applies all of this one and can only add to it.

        The state of the fork's own rules is kept under `name`, which by default is new each time.
        """
        parent, fork = self._in_force, object.__new__(type(self))
        # The parent is held, so that it goes on watching for as long as a fork is in use.
        fork._runtime, fork._parent = self._runtime, self
        own = InForce(self._runtime, namespace(parent.namespace, "fork", name or new_id()), parent)
        if policy is None or isinstance(policy, Policy):
            fork._set_up(own, policy or Policy())
        else:
            load = _data_loader(policy) if isinstance(policy, Mapping) else _file_loader(policy)
            fork._set_up(own, (origin := Origin(load)).read(waits=False))
            fork._reloader.follow(origin, watching=False)
        return fork

    # Changing the policy

    def reload(self, policy: Policy | None = None) -> bool:
        """Load the policy again, or put the given one in force. Returns whether it has changed.

        Admitted calls finish under the old one. On PolicyError, the old one stays in force.
        """
        return self._reloader.reload(policy)

    async def areload(self, policy: Policy | None = None) -> bool:
        return await in_worker(lambda: self.reload(policy), interruptible=False)

    def on_reload(self, listener: Callable[[], object]) -> Callable[[], None]:
        """Call a function, in any thread, when the policy has changed. Returns an undo function."""
        guard, token = self, object()
        listeners = [guard._reloader.listeners]
        while guard._parent:
            guard = guard._parent
            listeners.append(guard._reloader.listeners)
        for each in listeners:
            each[token] = listener

        def undo() -> None:
            for each in listeners:
                each.pop(token, None)

        return undo

    @property
    def status(self) -> Status:
        """The name, revision and digest of each layer, and why a newer policy is not in force."""
        status = self._reloader.status()
        if self._parent is None:
            return status
        parents = self._parent.status
        return attrs.evolve(parents, layers=status.layers, fault=status.fault or parents.fault)

    def outages(self) -> list[Outage]:
        """Try the policy, the store and each log, and return those that cannot work. It blocks."""
        return list(outages(self._current()))

    def fleet(self) -> list[Member]:
        """The guards that report to this one's store, each with the policy that it is running."""
        return members(self.shared)

    # Everything else

    def advertisable(self, tool: str, *, aliases: tuple[str, ...] = (), wait: bool = True) -> bool:
        """False for a tool that could never run, which a host can hide from the model."""
        steps = self._current()
        state = _start(steps, Call(tool, aliases=aliases), wait)
        state.is_by_name = True
        try:
            return all(layer.could_run(state) for layer in steps.layers)
        except Stopped:
            return False

    def mask(
        self,
        value: Any,
        *,
        session: str | None = None,
        user: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Any:
        """A value as a log or a person may see it. The keywords say whose it is."""
        call = Call("", session=session, user=user, context=context or {})
        steps = self._current()
        try:
            return steps.mask(value, steps.start(call))
        except Stopped as stopped:
            raise ToolvetoError(stopped.opinion.reason) from None

    def forget_session(self, session: str) -> None:
        """Drop all that is remembered of a session, in this guard and those related to it."""
        if session:
            self._runtime.store.forget_session(session)
            self._runtime.deliveries.forget_session(session)

    async def aforget_session(self, session: str) -> None:
        await self._step(lambda: self.forget_session(session))

    def close(self) -> None:
        """Close this guard's plugins. From now on it, and any fork of it, denies every call."""
        self._reloader.close()

    async def aclose(self) -> None:
        await self._clean_up(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    async def _step(
        self,
        work: Callable[[], T],
        call: Call | None = None,
        value: object = None,
        *,
        state: CallState | None = None,
    ) -> T:
        """Do a step on the event loop if it is sure to be quick, and otherwise in a thread."""
        may_block = self._runtime.may_block or (state and state.poll)
        if not may_block and _is_quick(call, value):
            return work()
        return await in_worker(work, on_cancel=state.cancel if state else None)

    async def _clean_up(self, work: Callable[[], T]) -> T:
        """Do a step that a cancellation must not cut short."""
        if self._runtime.may_block:
            return await in_worker(work, interruptible=False)
        return work()


def _file_loader(path: str | os.PathLike[str]) -> Load:
    is_pack = os.fspath(path).startswith(PACK_PREFIX)
    # The process may be in another folder by the time that it reloads.
    anchored = path if is_pack else Path(path).expanduser().absolute()
    return lambda watch: Policy.from_files([anchored], watch=watch)


def _data_loader(data: Mapping[str, Any]) -> Load:
    folder = Path.cwd()
    return lambda watch: Policy.from_dict(data, folder=folder, watch=watch)


def _start(
    steps: Lifecycle, call: Call, wait: bool, timeout: float | None = None, poll: Poll | None = None
) -> CallState:
    state = steps.start(call)
    state.can_pause = not wait
    if poll is not None:
        state.can_pause, state.poll = True, poll
    if timeout is not None:
        state.patience = max(timeout, SHORTEST_WAIT_SECONDS)
    return state


def _is_quick(call: Call | None, value: object) -> bool:
    """Whether a call, and a result or other value, are small enough to judge on an event loop."""
    if type(value) is Result and not (value.error or value.metadata):
        value = value.data
    if call and not all(map(_is_small, filter(None, (call.args, call.context)))):
        return False
    return value is None or _is_small(value, _QUICK_RESULT_BYTES)


def _is_small(value: Any, most: int = _QUICK_ARGS_BYTES) -> bool:
    if type(value) is FrozenDict and SCALARS.issuperset(map(type, value.values())):  # The usual.
        return len(value) + sum([len(v) for v in value.values() if type(v) is str]) < most
    try:  # Measuring stops at the limit, and an object that is not data counts as all of it.
        return require_within(value, most, object_bytes=most) < most
    except TooBig:
        return False
