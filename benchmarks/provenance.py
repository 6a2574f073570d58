"""What a provenance rule adds to a message, a result and a call, early and late in a session.

Run with `uv run python benchmarks/provenance.py`.
"""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

from toolveto import Call, Guard, Result

RULE = {
    "kind": "provenance",
    "scope": "send",
    "params": "to",
    "links_in": "body",
    "trusted": {"scope": "crm", "result_path": "*.email"},
}
fresh = itertools.count()


def prose(characters: int) -> str:
    """Text in which no word repeats, which is the most work."""
    return " ".join(f"w{next(fresh):06}" for _ in range(characters // 8))


def contacts(count: int) -> list[dict[str, str]]:
    return [{"email": f"u{next(fresh)}@example.org"} for _ in range(count)]


def milliseconds(
    work: Callable[[Any], object], make: Callable[[], object] = lambda: None, times: int = 40
) -> float:
    taken = []
    for _ in range(times):
        given, start = make(), time.perf_counter()
        work(given)
        taken.append(time.perf_counter() - start)
    return 1000 * statistics.median(taken)


def measure(url: str) -> dict[str, float]:
    with Guard.from_dict({"state": {"url": url}, "rules": [RULE]}) as guard:

        def hear(text: str) -> None:
            guard.hear(text, session="s")

        def result_of(tool: str) -> Callable[[Any], object]:
            return lambda data: guard.finish(guard.admit(Call(tool, session="s")), Result(data))

        def check(verdict: str, **args: str) -> float:
            call = Call("send", args, session="s")
            assert guard.check(call).verdict == verdict
            return milliseconds(lambda _: guard.check(call))

        hear("Mail pat@example.org")
        found = {"A call that passes, in a new session": check("allow", to="pat@example.org")}
        found["A message of 400 characters"] = milliseconds(hear, lambda: prose(400))
        found["A message at the limit"] = milliseconds(hear, lambda: prose(65_536), 3)
        found["A trusted result of 20 values"] = milliseconds(
            result_of("crm"), lambda: contacts(20)
        )
        found["A trusted result at the limit"] = milliseconds(
            result_of("crm"), lambda: contacts(5000), 5
        )
        found["Any other result, 1 KB"] = milliseconds(result_of("web"), lambda: prose(1000))
        found["Any other result, 1 MB"] = milliseconds(
            result_of("web"), lambda: prose(33_000).ljust(10**6)
        )
        found["A call that passes, after all that"] = check("allow", to="pat@example.org")
        found["A call that asks"] = check("ask", to="eve@evil.test")
        found["A call with a 10 KB body"] = check("allow", body="Hello, and thanks. " * 530)
        return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        memory, sqlite = measure("memory://"), measure(f"sqlite:///{folder}/state.db")
    print("| milliseconds for | memory | SQLite |\n|---|--:|--:|")
    for name in memory:
        print(f"| {name} | {memory[name]:.2f} | {sqlite[name]:.2f} |")
