"""How long calls take to be denied when PostgreSQL stops, and to work again when it goes on.

Run with `uv run python benchmarks/stalls.py`. It starts a cluster of its own, as the tests do.
"""

import asyncio
import runpy
import sys
import time
from pathlib import Path
from typing import Any

from toolveto import Call, Guard

TIMEOUT_SECONDS = 3.0
QUOTA = {"kind": "quota", "scope": "tool", "max": 10**9}
STORED_LOG = {"kind": "audit", "scope": "*", "to": "store"}
INBOX = {"default": "ask", "approvals": {"via": "inbox"}}

#: The policy, the tool, and how many calls are made at once.
CASES: dict[str, tuple[dict[str, Any], str, int]] = {
    "A quota": ({"rules": [QUOTA]}, "tool", 1),
    "A quota, 500 calls at once": ({"rules": [QUOTA]}, "tool", 500),
    "A quota and a log in the store": ({"rules": [QUOTA, STORED_LOG]}, "tool", 1),
    "The inbox and a log in the store, 50 calls": ({**INBOX, "rules": [STORED_LOG]}, "tool", 50),
    "A call that needs no state": ({"rules": [QUOTA]}, "other", 1),
}


async def admit_all(guard: Guard, tool: str, count: int) -> set[str]:
    calls = (Call(tool, session=f"stalled-{number}") for number in range(count))
    return {each.verdict for each in await asyncio.gather(*map(guard.aadmit, calls))}


def works(guard: Guard) -> bool:
    return not guard.admit(Call("tool", session="before"), wait=False).failed


def main() -> int:
    helpers = runpy.run_path(str(Path(__file__).parent.parent / "tests/support/postgres.py"))
    print("| case | verdict | seconds to answer | to close | to resume |\n|---|---|--:|--:|--:|")
    slowest = 0.0
    with helpers["throwaway_cluster"]() as cluster:
        for name, (rules, tool, count) in CASES.items():
            state = {"url": cluster.new_database(), "idle_seconds": 600}
            policy = {**rules, "state": {**state, "timeout_seconds": TIMEOUT_SECONDS}}
            with Guard.from_dict(policy) as guard, Guard.from_dict(policy) as ending:
                assert works(guard)
                assert works(ending)
                with cluster.stalled():
                    start = time.monotonic()
                    [verdict] = asyncio.run(admit_all(guard, tool, count))
                    answered = time.monotonic()
                    ending.admit(Call("other", session="last"), wait=False)
                    closing = time.monotonic()
                    ending.close()
                    closed = time.monotonic()
                while not works(guard):
                    time.sleep(0.001)
                times = answered - start, closed - closing, time.monotonic() - closed
            slowest = max(slowest, *times)
            print(f"| {name} | {verdict} |", " | ".join(f"{each:.2f}" for each in times), "|")
    return slowest > TIMEOUT_SECONDS


if __name__ == "__main__":
    sys.exit(main())
