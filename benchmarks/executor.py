"""What the executor adds to an async tool that does nothing.

Run with `uv run python benchmarks/executor.py`. Exits 1 if the target is missed.
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable

from toolveto import Guard
from toolveto_tools import Executor, Request, Toolbox, tool

ROUNDS = 25
CALLS = 2000
TARGET_MICROSECONDS = 50
RULES = [
    {
        "kind": "denylist",
        "scope": "*",
        "matcher": {"param_path": "path", "op": "equals", "value": f"private-{number}"},
    }
    for number in range(100)
]


async def nothing(path: str, limit: int = 10) -> None:
    return None


async def microseconds(call: Callable[[str], Awaitable[object]]) -> float:
    rounds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        for number in range(CALLS):
            await call(f"file-{number}")
        rounds.append((time.perf_counter() - began) / CALLS * 1e6)
    return statistics.median(rounds)


async def added_by_executor(guard: Guard) -> float:
    box = Toolbox(guard)
    box.register(tool(nothing))
    executor = Executor(box)

    async def execute(path: str) -> None:
        result = await executor.execute(Request("nothing", {"path": path}, session="s"))
        assert result.error is None, result

    return await microseconds(execute) - await microseconds(nothing)


def main() -> int:
    policies = {"an empty policy": Guard(), "100 rules": Guard.from_dict({"rules": RULES})}
    added = {name: asyncio.run(added_by_executor(guard)) for name, guard in policies.items()}
    for name, each in added.items():
        print(f"{each:.1f} µs added under {name}, the guard's own time included")
    return int(max(added.values()) > TARGET_MICROSECONDS)


if __name__ == "__main__":
    sys.exit(main())
