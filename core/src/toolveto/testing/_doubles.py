"""Stand-ins for the time, a tool and a person."""

import threading
from typing import Any

from toolveto._kernel.frozen import thaw
from toolveto._kernel.verdicts import Allow, Decision, Deny


class Clock:
    """A clock that moves only when told to. Pass it to a guard as `clock`."""

    def __init__(self, now: float = 1_000_000.0) -> None:
        self.now = now

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float) -> None:
        self.now += seconds


class MockTool:
    """A tool that gives its results in turn, and then the last again. An exception is raised."""

    def __init__(self, *results: Any) -> None:
        #: A copy of the arguments of each call that reached the tool.
        self.calls: list[dict[str, Any]] = []
        self._results = results or ("ok",)
        self._lock = threading.Lock()

    def __call__(self, /, **args: Any) -> Any:
        with self._lock:
            result = self._results[min(len(self.calls), len(self._results) - 1)]
            self.calls.append(thaw(args))
        if isinstance(result, BaseException):
            raise result
        return result


class ScriptedApprover:
    """An approver that gives its answers in turn, and then denies. An exception is raised."""

    def __init__(self, *answers: Allow | Deny | BaseException) -> None:
        for answer in answers:
            # A guard would read it as a refusal, and a test of a refusal would pass by accident.
            if not isinstance(answer, (Allow, Deny, BaseException)):
                raise TypeError(f"{answer!r} is no answer. Give Allow(), Deny() or an exception.")
        #: Each decision that it was asked about, masked as a person would see it.
        self.asked: list[Decision] = []
        self._answers = iter(answers)
        self._lock = threading.Lock()

    def __call__(self, decision: Decision) -> Allow | Deny:
        with self._lock:
            self.asked.append(decision)
            answer = next(self._answers, Deny("The approver's script has no answer left."))
        if isinstance(answer, BaseException):
            raise answer
        return answer
