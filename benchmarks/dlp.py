"""How fast a `dlp` rule redacts a result, through `guard.finish`.

Run with `uv run python benchmarks/dlp.py`. Exits 1 if a target is missed.
"""

import argparse
import functools
import json
import marshal
import random
import statistics
import sys
import sysconfig
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import toolveto

KIB = 1024
TARGET_TEXT, TARGET_DATA, TARGET_SCALING, TARGET_TOKENS = 200, 10, 15, 1.5
MODULES = (
    "argparse",
    "http/client",
    "logging/handlers",
    "tarfile",
    "urllib/request",
    "typing",
    "inspect",
    "subprocess",
    "asyncio/base_events",
    "zipapp",
    "smtplib",
    "_pydecimal",
)
TOKEN = "ghp_" + "a1B" * 12

Timer = Callable[[], float]


def with_hits(text: str, size: int) -> str:
    """The text at this size, with a credential and an address in each 64 KiB."""
    text = (text * (size // len(text) + 1))[:size]
    blocks = (text[at : at + 64 * KIB] for at in range(0, size, 64 * KIB))
    hit = f'\n{{"note": "{TOKEN} from pat@example.org"}}\n'
    return "".join(block.replace("\n", hit, 1) for block in blocks).rpartition("\n")[0]


def source_code() -> str:
    root = Path(sysconfig.get_path("stdlib"))
    return "".join((root / f"{name}.py").read_text("utf-8") for name in MODULES)


def log_entries(count: int) -> Iterator[dict[str, Any]]:
    chance = random.Random(1)
    for n in range(count):
        yield {
            "time": f"2026-03-14T09:{n // 60 % 60:02}:{n % 60:02}.{chance.randrange(1000):03}Z",
            "level": chance.choice(["INFO", "INFO", "DEBUG", "WARN"]),
            "request": str(uuid.UUID(int=chance.getrandbits(128))),
            "message": f"GET /api/v2/orders/{chance.randrange(10**6)} finished with 200",
            "ms": round(chance.random() * 300, 2),
            "commit": f"{chance.getrandbits(160):040x}",
        }


def log_text() -> str:
    return "".join(" ".join(map(str, entry.values())) + "\n" for entry in log_entries(2000))


def json_lines() -> str:
    return "".join(json.dumps(entry) + "\n" for entry in log_entries(2000))


def records(count: int) -> list[dict[str, Any]]:
    """Customers, each with an address of its own to be found."""
    chance = random.Random(2)
    return [
        {
            "id": str(uuid.UUID(int=chance.getrandbits(128))),
            "name": f"Customer {n}",
            "email": f"customer{n}@example.org",
            "created": f"2026-03-{n % 28 + 1:02}T09:{n % 60:02}:00Z",
            "active": n % 3 > 0,
            "orders": [{"sku": f"A-{chance.randrange(10**5)}", "price": n % 90 + 0.5, "count": 2}],
            "note": f"Asked about the delivery of order {chance.randrange(10**6)} last week.",
        }
        for n in range(count)
    ]


def guard_for(*detect: str) -> toolveto.Guard:
    return toolveto.Guard.from_dict({"rules": [{"kind": "dlp", "scope": "*", "detect": detect}]})


def finish(guard: toolveto.Guard, data: Any) -> float:
    # A fresh copy, since Python remembers the hash of a string that it has seen.
    result = toolveto.Result(marshal.loads(marshal.dumps(data)))
    decision = guard.admit(toolveto.Call("read", session="s"))
    start = time.perf_counter()
    finished = guard.finish(decision, result)
    seconds = time.perf_counter() - start
    if finished.error:
        raise RuntimeError(finished.error.message)
    return seconds


def medians(timers: dict[Any, Timer], rounds: int) -> dict[Any, float]:
    """Rounds are interleaved, so that a slow spell of the machine falls on all alike."""
    seconds = [{name: timer() for name, timer in timers.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in seconds[1:]) for name in timers}


def repeated(guard: toolveto.Guard, data: Any, times: int) -> Timer:
    return lambda: statistics.median(finish(guard, data) for _ in range(times))


def throughput(rounds: int) -> bool:
    guards = {"secrets": guard_for("secrets"), "both": guard_for("secrets", "pii")}
    texts = {"source code": source_code(), "log": log_text(), "JSON Lines log": json_lines()}
    inputs: dict[str, Any] = {
        f"{name}, {size} KiB": with_hits(text, size * KIB)
        for name, text in texts.items()
        for size in (64, 1024)
    }
    prose = set(inputs)
    inputs["records, a hit in each"] = records(1000)
    inputs["the same as JSON text"] = json.dumps(records(1000))
    timers = {
        (name, key): repeated(guard, data, 5)
        for name, data in inputs.items()
        for key, guard in guards.items()
    }
    seconds, is_met = medians(timers, rounds), True
    print(f"{'MB/s':<28}{'secrets':>9}{'with pii':>10}")
    for name, data in inputs.items():
        size = len((data if isinstance(data, str) else json.dumps(data)).encode()) / 1e6
        secrets, both = (size / seconds[name, key] for key in guards)
        print(f"{name:<28}{secrets:>9.0f}{both:>10.1f}")
        is_met &= secrets >= TARGET_TEXT if name in prose else both >= TARGET_DATA
    return is_met


def scaling(rounds: int) -> bool:
    guard, chance = guard_for("secrets", "pii"), random.Random(3)
    makers: dict[str, Callable[[int], str]] = {
        "all digits": lambda n: "".join(chance.choices("0123456789", k=n * 40)),
        "digits in groups": lambda n: " ".join(
            str(chance.randrange(1000, 10**4)) for _ in range(n * 8)
        ),
        "full of hits": lambda n: " ".join(f"user{i}@example.org {TOKEN}" for i in range(n)),
    }
    timers = {
        (name, count): repeated(guard, make(count), 1)
        for name, make in makers.items()
        for count in (2000, 20000)
    }
    seconds = medians(timers, rounds)
    ratios = {name: seconds[name, 20000] / seconds[name, 2000] for name in makers}
    for name, ratio in ratios.items():
        print(f"ten times the input, {name}: {ratio:.1f} times as long")
    return max(ratios.values()) <= TARGET_SCALING


def short_values(rounds: int) -> None:
    guard = guard_for("secrets", "pii")

    def mask(value: Any) -> float:
        start = time.perf_counter()
        for _ in range(1000):
            guard.mask(value)
        return (time.perf_counter() - start) / 1000

    values = {"a short string": "git status", "small arguments": {"path": "src/a.py", "limit": 20}}
    timers: dict[str, Timer] = {n: functools.partial(mask, value) for n, value in values.items()}
    for name, seconds in medians(timers, rounds).items():
        print(f"guard.mask of {name}: {seconds * 1e6:.1f} µs")


def many_tokens(rounds: int) -> bool:
    rule = {"kind": "dlp", "scope": "crm", "detect": "email", "results": "tokenize"}
    guard = toolveto.Guard.from_dict({"rules": [{**rule, "restore_to": ["mail"]}]})
    # Only a call that is observed is masked.
    guard.add("observe", "log", lambda event: None)

    def unrelated_calls(session: str) -> float:
        start = time.perf_counter()
        for _ in range(100):
            guard.run(toolveto.Call("ls", {"path": "src"}, session=session), lambda path: "a.py")
        return (time.perf_counter() - start) / 100

    for count in (10, 5000):
        found = toolveto.Result([f"user{n}@example.org" for n in range(count)])
        tokens = guard.finish(guard.admit(toolveto.Call("crm", session=str(count))), found).data
        guard.admit(toolveto.Call("mail", {"to": tokens}, session=str(count)))
    timers: dict[str, Timer] = {n: functools.partial(unrelated_calls, n) for n in ("10", "5000")}
    few, many = medians(timers, rounds).values()
    print(f"an unrelated call beside 10 tokens: {few * 1e6:.0f} µs; 5,000: {many * 1e6:.0f} µs")
    return many / few <= TARGET_TOKENS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    is_met = throughput(options.rounds)
    is_met &= scaling(options.rounds)
    is_met &= many_tokens(options.rounds)
    short_values(options.rounds)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
