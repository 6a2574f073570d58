"""Times a coding agent's calls under the default pack. The commands are judged, and never run."""

import importlib
import itertools
import os
import sys
import time
from pathlib import Path

from serving import serve

from toolveto import Call, Guard, Result


class AgentCalls:
    """One guard, or one installation of the hooks, for a project in an empty home."""

    def start(self, environ: dict[str, str], project: str) -> None:
        os.environ.clear()
        os.environ.update(environ)
        self._guard, self._project = Guard.from_file("toolveto:coding-agent"), project

    def check(self, command: str) -> tuple[float, str]:
        start = time.perf_counter()
        verdict = self._guard.check(self._call(command)).verdict
        return time.perf_counter() - start, verdict

    def checks(self, commands: list[str]) -> list[tuple[float, str]]:
        return list(map(self.check, commands))

    def whole_calls(self, commands: list[str], outputs: list[str]) -> list[tuple[float, str]]:
        """The seconds of each call, and its output as the model would get it."""
        timed = []
        for command, output in zip(commands, outputs, strict=True):
            start = time.perf_counter()
            result = self._guard.finish(self._guard.admit(self._call(command)), Result(output))
            timed.append((time.perf_counter() - start, result.data))
        return timed

    def install_hooks(self) -> None:
        sys.path.append(str(Path(__file__).parents[1]))
        self._hooks = importlib.import_module("hook")
        self._agent = self._hooks.Installation(Path(os.environ["HOME"]))
        self._numbers = itertools.count()

    def hook(self, command: str, expected: str) -> float:
        number = next(self._numbers)
        seconds: float = self._agent.hook(
            "PreToolUse", command, number, expected, cwd=self._project
        )
        return seconds

    def stop_hooks(self) -> None:
        self._hooks.stop_resident()

    def _call(self, command: str) -> Call:
        return Call("bash", {"command": command}, cwd=self._project, root=self._project)


if __name__ == "__main__":
    serve(AgentCalls())
