"""Running a Python function as a governed tool, and what its caller gets back."""

import contextlib
import functools
import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from toolveto._guard.waiting import is_async
from toolveto._kernel.calls import ARTIFACT, Call, Result, ToolError, related_exceptions
from toolveto._kernel.errors import ToolvetoError, describe
from toolveto._kernel.frozen import SCALARS, TooBig, record_fields, require_within, thaw
from toolveto._kernel.verdicts import Decision
from toolveto._state.store import is_same_value

PERMISSION_DENIED = "permission_denied"


Args = dict[str, Any]

_CANCELLED = Result(error=ToolError("cancelled", "The call was cancelled while it ran."))


class ToolFailed(ToolvetoError):
    """A guarded function gave no result. `error` is what the policy lets its caller see."""

    def __init__(self, error: ToolError) -> None:
        super().__init__(error)
        self.error = error

    def __str__(self) -> str:
        return self.error.message


class Denied(ToolFailed):
    """The policy denied a call to a guarded function, or withheld its result."""

    @property
    def rule(self) -> str | None:
        """The id of the deciding rule, or None for the policy's default."""
        return self.error.details.get("rule")


def refused(decision: Decision, message: str, *, withheld: bool = False) -> Result:
    """The result of a call that was denied, or whose own result was withheld."""
    details = {"rule": decision.rule, "failed": decision.failed, "withheld": withheld}
    return Result(error=ToolError(PERMISSION_DENIED, message, details=details))


class _Boxed(SimpleNamespace):
    """An attribute that is circular or very deep, so that rules take it as an object, not data."""


class Raised:
    """An exception that a tool raised, as a result for the rules and then an exception again."""

    def __init__(self, exception: BaseException) -> None:
        self._exceptions = related_exceptions(exception)
        self._held = [_held_by(each) for each in self._exceptions]
        #: What to pass to `finish`. Notes and attributes, its causes' too, are the artifact.
        self.result = Result(None, exception, {ARTIFACT: self._held} if any(self._held) else {})

    def cleaned(self, final: Result) -> BaseException | None:
        """The exception, with the notes and attributes that the rules left in the final result.

        None if they changed what cannot be put back, such as its message or a cause's.
        """
        if final.error != self.result.error:
            return None
        held = final.metadata.get(ARTIFACT, [{}] * len(self._held))
        if not (isinstance(held, list) and len(held) == len(self._held)):
            return None
        if not all(map(_differs_only_in_attributes, held, self._held)):
            return None
        for exception, new, old in zip(self._exceptions, held, self._held, strict=True):
            for name, value in new.items():
                if name != "args" and value is not old[name]:
                    unboxed = value.value if isinstance(value, _Boxed) else value
                    object.__setattr__(exception, name, unboxed)
        return self._exceptions[0]


def _held_by(exception: BaseException) -> dict[str, Any]:
    """An exception's attributes, and under `args` those arguments that its message leaves out."""
    held = {**(record_fields(exception) or {}), **vars(exception)}
    given = {id(each): each for each in exception.args}
    with contextlib.suppress(Exception):  # One that is written in C shows its fields only here.
        attributes = set(map(id, held.values()))
        given |= {
            id(each): each for each in exception.__reduce__()[1] if id(each) not in attributes
        }
    message = describe(exception)
    if args := [each for each in given.values() if not _is_shown(each, message)]:
        held["args"] = args
    return {name: _boxed_if_deep(value) for name, value in held.items()}


def _boxed_if_deep(value: Any) -> Any:
    try:
        require_within([[[[value]]]], sys.maxsize)  # A result's metadata adds these levels.
    except TooBig:
        return _Boxed(value=value)
    return value


def _is_shown(arg: object, message: str) -> bool:
    if isinstance(arg, str):
        return arg in message
    # The members of a group are among the related exceptions.
    is_group = isinstance(arg, (list, tuple)) and all(isinstance(e, BaseException) for e in arg)
    return type(arg) in SCALARS or is_group


def _differs_only_in_attributes(new: object, old: Mapping[str, Any]) -> bool:
    if not isinstance(new, Mapping) or new.keys() != old.keys():
        return False
    return is_same_value(new.get("args"), old.get("args"))


class Steps(Protocol):
    """The methods of a guard that running a function needs."""

    def admit(self, call: Call) -> Decision: ...
    def finish(self, decision: Decision, result: Result) -> Result: ...
    async def aadmit(self, call: Call) -> Decision: ...
    async def afinish(self, decision: Decision, result: Result) -> Result: ...
    async def awithdraw(self, decision: Decision) -> Decision: ...


class Ran(NamedTuple):
    """What the caller may see, and what the function really did."""

    result: Result
    value: Any = None
    raised: Raised | None = None

    def unwrap(self) -> Any:
        """Return the value or raise the exception, as the function's caller expects."""
        error = self.result.error
        if error is None or (isinstance(self.value, Result) and error.code != PERMISSION_DENIED):
            return self.result if isinstance(self.value, Result) else self.result.data
        if self.raised and (exception := self.raised.cleaned(self.result)):
            raise exception
        # The policy changed the error, so the original must not travel along as its cause.
        raise (Denied if error.code == PERMISSION_DENIED else ToolFailed)(error) from None


def run(guard: Steps, call: Call, invoke: Callable[[Args], Any], *, reraises: bool) -> Ran:
    """Every step of a call. `reraises` says that the caller will get the function's exception."""
    decision = guard.admit(call)
    value = exception = None
    if decision.verdict == "allow":
        try:
            value = _require_whole(invoke(thaw(decision.call.args)))
        except Exception as error:
            exception = error
        except BaseException:
            guard.finish(decision, _CANCELLED)
            raise
    raised = Raised(exception) if exception is not None and reraises else None
    raw = raised.result if raised else _as_result(value, exception)
    return Ran(guard.finish(decision, raw), value, raised)


async def arun(
    guard: Steps, call: Call, invoke: Callable[[Args], Awaitable[Any]], *, reraises: bool
) -> Ran:
    decision = await guard.aadmit(call)
    value = exception = None
    if decision.verdict == "allow":
        try:
            value = _require_whole(await invoke(thaw(decision.call.args)))
        except Exception as error:
            exception = error
        except BaseException:
            if isinstance(invoke, InThread) and invoke.prevent_start():
                await guard.awithdraw(decision)
            else:
                await guard.afinish(decision, _CANCELLED)
            raise
    raised = Raised(exception) if exception is not None and reraises else None
    raw = raised.result if raised else _as_result(value, exception)
    return Ran(await guard.afinish(decision, raw), value, raised)


class InThread:
    """One run of a plain function in the loop's thread pool, where it may wait for its turn."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._turn: Future[None] = Future()

    async def __call__(self, args: Args) -> Any:
        import asyncio

        value = await asyncio.to_thread(self._start, args)
        return await value if inspect.isawaitable(value) else value

    def prevent_start(self) -> bool:
        """Make sure that the function never starts. False if it already has."""
        return self._turn.cancel()

    def _start(self, args: Args) -> Any:
        return self._function(**args) if self._turn.set_running_or_notify_cancel() else None


def _as_result(value: Any, exception: Exception | None) -> Result:
    return value if isinstance(value, Result) else Result(value, exception)


def _require_whole(value: Any) -> Any:
    """Refuse an iterator or an awaitable, whose data would arrive after `post_tool`."""
    if type(value) not in SCALARS and isinstance(value, (Iterator, AsyncIterator, Awaitable)):
        if inspect.iscoroutine(value):
            value.close()
        raise TypeError(f"The tool ran, but returned a {type(value).__name__}, not a whole result.")
    return value


def guarded(
    guard: Steps,
    function: Callable[..., Any],
    name: str | None,
    identity: Callable[[], Mapping[str, Any]],
) -> Callable[..., Any]:
    """A function with the same signature, whose every call goes through the guard."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("A generator cannot be guarded. Return its items as a list.")
    tool = name or function.__name__
    signature = inspect.signature(function)
    sorts = {parameter.kind for parameter in signature.parameters.values()}
    if sorts == {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}:
        raise TypeError(
            f"Rules could not tell the arguments of {tool} apart. "
            "If another decorator wraps it, make that one use functools.wraps."
        )
    receiver = _receiver(function, signature)

    def prepare(args: tuple[Any, ...], kwargs: Args) -> tuple[Call, Callable[[Args], Any]]:
        bound = signature.bind(*args, **kwargs)
        # Rules judge what the function will see, so defaults count.
        bound.apply_defaults()
        call = Call(tool, _flatten(bound, receiver), **identity())
        return call, lambda admitted: _invoke(function, bound, receiver, admitted)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return run(guard, *prepare(args, kwargs), reraises=True).unwrap()

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        return (await arun(guard, *prepare(args, kwargs), reraises=True)).unwrap()

    return async_wrapper if is_async(function) else wrapper


def _receiver(function: Callable[..., Any], signature: inspect.Signature) -> str | None:
    """The name of a method's `self` or `cls`, which is not the model's to choose."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    is_method = owner and not owner.endswith("<locals>") and not inspect.ismethod(function)
    first = next(iter(signature.parameters), None)
    return first if is_method and first in ("self", "cls") else None


def _flatten(bound: inspect.BoundArguments, receiver: str | None) -> Args:
    """Arguments by name. `**kwargs` are spread out, and a method's receiver is left out."""
    args: Args = {}
    for name, value in bound.arguments.items():
        if bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            if shared := args.keys() & value.keys():
                raise TypeError(f"The argument {shared.pop()!r} is given twice.")
            args |= value
        elif name != receiver:
            args[name] = value
    return args


def _invoke(
    function: Callable[..., Any], original: inspect.BoundArguments, receiver: str | None, args: Args
) -> Any:
    positional: list[Any] = []
    for name, parameter in original.signature.parameters.items():
        if name == receiver:
            positional.append(original.arguments[name])
        elif parameter.kind is parameter.VAR_POSITIONAL:
            positional += args.pop(name, ())
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            positional.append(args.pop(name, parameter.default))
            if positional[-1] is parameter.empty:
                raise TypeError(f"A rewrite removed the required argument {name!r}.")
    return function(*positional, **args)
