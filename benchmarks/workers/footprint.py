"""toolveto's own memory, in a process that has done nothing else."""

import time

from serving import resident_mb, serve

from toolveto import Call, Guard

CALLS_IN_A_SESSION = 10
STATEFUL_RULES = [
    {"kind": "quota", "scope": "*", "max": CALLS_IN_A_SESSION},
    {"kind": "loop", "scope": "edit"},
]


class Footprint:
    def __init__(self) -> None:
        self._guard = Guard.from_dict({"rules": STATEFUL_RULES})

    def load(self, file: str, tool: str, denied_path: str) -> tuple[float, float]:
        """The seconds and megabytes that it takes to reach a first decision."""
        before, start = resident_mb(), time.perf_counter()
        guard = Guard.from_file(file)
        decision = guard.check(Call(tool, {"path": denied_path}))
        seconds = time.perf_counter() - start
        if decision.verdict != "deny" or decision.failed:
            raise RuntimeError(f"Expected a rule to deny the call, but got {decision}.")
        return seconds, resident_mb() - before

    def run_sessions(self, numbers: range, end: bool) -> float:
        """Resident megabytes afterwards."""
        for number in numbers:
            session = f"session{number}"
            for serial in range(CALLS_IN_A_SESSION):
                tool = "read" if serial else "edit"
                call = Call(tool, {"path": f"src/{number}/{serial}.py"}, session=session)
                if error := self._guard.run(call, lambda path: path).error:
                    raise RuntimeError(error.message)
            if end:
                self._guard.forget_session(session)
        return resident_mb()


if __name__ == "__main__":
    serve(Footprint())
