"""How fast a long audit log answers questions, and what its index costs.

Run with `uv run python benchmarks/audit_search.py [RECORDS [STORE_URL]]`. With a URL, the log is in
that store, which must be empty. Exits 1 if a question takes a second.
"""

import json
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from toolveto import Allow, Call, Deny, Guard, Policy, State
from toolveto_audit import Index, Log, Query

TARGET_SECONDS = 1.0
START = datetime(2026, 1, 1, tzinfo=UTC)
TOOLS = [*(f"tool{number}" for number in range(18)), "wipe", "refund"]


def samples(folder: Path) -> list[list[str]]:
    """The lines that a guard writes for each kind of call, with gaps for what varies."""
    path = folder / "samples.jsonl"
    rules = [
        {"kind": "denylist", "scope": "wipe", "id": "no-wipe"},
        {"kind": "ask", "scope": "refund", "id": "refunds"},
        {"kind": "denylist", "scope": "tool1", "id": "trial", "mode": "shadow"},
        {"kind": "audit", "scope": "*", "path": str(path)},
    ]
    answers = iter([Allow(by="kim"), Deny(by="kim")])
    with Guard.from_dict({"rules": rules}, approver=lambda _: next(answers)) as guard:
        for tool in [*TOOLS, "refund"]:
            args = {"command": "git log --oneline src/module$file.py"}
            guard.run(Call(tool, args, session="run-$run", user="user$user"), lambda command: "")
    calls: dict[str, list[str]] = {}
    for record in Log.of_files(path).records():
        gaps = {name: f"${name}" for name in ("seq", "prev", "time", "hash")}
        line = json.dumps(record | gaps, separators=(",", ":")).replace('"$seq"', "$seq")
        line = line.replace(record["decision_id"], "$id").replace("%", "%%")
        for name in (*gaps, "id", "file", "run", "user"):
            line = line.replace(f"${name}", f"%({name})s")
        calls.setdefault(record["decision_id"], []).append(line)
    return list(calls.values())


def lines(folder: Path, count: int) -> Iterator[str]:
    """A log of 200 calls a session. Its hashes are random, since nothing here verifies it."""
    calls, chance, seq, digest = samples(folder), random.Random(0), 0, "0" * 64
    for number in range(count):
        gaps = {
            "id": chance.randbytes(8).hex(),
            "time": (START + timedelta(seconds=5 * number)).isoformat(),
            "file": chance.randrange(20_000),
            "run": number // 200,
            "user": number // 200 % 50,
        }
        for line in chance.choice(calls):
            seq, before, digest = seq + 1, digest, chance.randbytes(32).hex()
            yield line % {**gaps, "seq": seq, "prev": before, "hash": digest}
            if seq == count:
                return


def fill_store(guard: Guard, rows: list[str]) -> None:
    def put(start: int, state: State) -> None:
        for number, line in enumerate(rows[start : start + 50], start + 1):
            state.set(str(number), line)
        state.set("head", f"{len(rows)}:{'0' * 64}")

    for start in range(0, len(rows), 50):
        guard.shared.transact("audit:audit", partial(put, start))


def questions(index: Index) -> dict[str, Callable[[], object]]:
    queries = {
        "everything": Query(),
        "one session": Query(sessions=("run-7",)),
        "user, tool, time": Query(users=("user3",), tools=("tool1*",), since=START),
        "rule, verdict": Query(rules=("refunds",), verdicts=("deny",)),
        "a rare word": Query(words="module77"),
        "a word in every call": Query(words="git"),
    }
    asks: dict[str, Callable[..., object]] = {
        "page": partial(index.calls, newest_first=True),
        "counts": index.counts,
        "chart": index.chart,
        "rules": index.rules,
        "stats": index.summary,
    }
    return {
        f"{ask}: {name}": partial(method, query)
        for ask, method in asks.items()
        for name, query in queries.items()
    } | {"timeline": partial(index.timeline, "run-7", limit=1000)}


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds that some work takes, by the clock and of this process's processor time."""
    clock, processor = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - processor


def main(count: str = "1000000", url: str | None = None) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rule = {"kind": "audit", "scope": "*", "to": "store" if url else "file"}
        written = {"rules": [rule]} | ({"state": {"url": url, "key": "k" * 32}} if url else {})
        (folder / "policy.json").write_text(json.dumps(written))
        policy = Policy.from_file(folder / "policy.json")
        with Guard(policy) as guard:
            if url:
                fill_store(guard, list(lines(folder, int(count))))
            else:
                with (folder / "audit.jsonl").open("w") as file:
                    file.writelines(f"{line}\n" for line in lines(folder, int(count)))
                print(f"log: {(folder / 'audit.jsonl').stat().st_size >> 20} MiB")
            index = Log.of_rule(policy.rules[0], guard.shared).index()
            print("first build: {:.1f} s, {:.1f} s of processor".format(*timed(index.refresh)))
            print(f"index: {next(folder.rglob('index.sqlite')).stat().st_size >> 20} MiB")
            slowest = 0.0
            for question, ask in questions(index).items():
                clock, processor = timed(ask)
                slowest = max(slowest, clock)
                print(f"{question:32}{clock:6.2f} s{processor:6.2f} s of processor", flush=True)
    return 0 if slowest < TARGET_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
