"""What a server's metrics, and its report of failed calls, add to a call and its result.

Run with `uv run python benchmarks/metrics.py`.
"""

import time

from toolveto import Call, Guard, Result
from toolveto_common.monitoring import FailedCalls, Readiness
from toolveto_common.serving.metrics import Metrics

POLICY = {"rules": [{"kind": "denylist", "scope": "other"}]}
CALLS, ROUNDS = 1000, 15


def microseconds(guard: Guard) -> float:
    call, result = Call("tool", {"n": 1}), Result("ok")
    started = time.thread_time()
    for _ in range(CALLS):
        guard.finish(guard.admit(call), result)
    return (time.thread_time() - started) / CALLS * 1e6


def main() -> None:
    bare, counted = Guard.from_dict(POLICY), Guard.from_dict(POLICY)
    counted.on_event(Metrics(counted, Readiness(counted)).hear)
    counted.on_event(FailedCalls().hear)
    rounds = [(microseconds(bare), microseconds(counted)) for _ in range(ROUNDS)]
    without, with_metrics = map(min, zip(*rounds, strict=True))
    print(f"{without:.1f} µs of CPU without metrics, {with_metrics:.1f} µs with them")


if __name__ == "__main__":
    main()
