"""What `toolveto:operations` adds to `toolveto:coding-agent`, on commands that are never run.

Run with `uv run python benchmarks/operations_pack.py FOLDER`, where the folder holds
shell_agents.jsonl and shell_tldr.jsonl. Add `--list` to see each command that it adds.
"""

import json
import statistics
import sys
import time
from pathlib import Path

from toolveto import Call, Guard

ROOT = "/srv/project"
PACKS = ("toolveto:coding-agent", "toolveto:operations")


def calls_in(path: Path) -> list[Call]:
    rows = map(json.loads, path.read_text("utf-8").splitlines())
    return [
        Call("bash", {"command": row["command"]}, cwd=row.get("cwd", ROOT), root=ROOT)
        for row in rows
    ]


def stopped_by(pack: str, calls: list[Call]) -> set[int]:
    """The positions of the calls that the pack stops. Prints what loading and judging cost."""
    start = time.process_time()
    guard = Guard.from_file(pack)
    loading = time.process_time() - start
    stopped, seconds = set(), []
    for position, call in enumerate(calls):
        start = time.perf_counter()
        if guard.check(call).verdict != "allow":
            stopped.add(position)
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds) * 1e6
    print(f"  {pack}: stops {len(stopped)}; loads in {loading:.2f} s; median {median:.0f} µs")
    return stopped


def report(corpora: Path, *, lists: bool) -> None:
    Guard.from_file(PACKS[0])  # Imports the plugins, which is no cost of either pack.
    for name in ("shell_agents.jsonl", "shell_tldr.jsonl"):
        calls = calls_in(corpora / name)
        print(f"{name}, {len(calls)} commands:")
        before, after = (stopped_by(pack, calls) for pack in PACKS)
        print(f"  {len(after - before)} more are stopped, and {len(before - after)} fewer")
        for position in sorted(after - before) if lists else ():
            print(f"    {calls[position].args['command']!r:.200}")


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--list"]):
        sys.exit(__doc__)
    report(Path(sys.argv[1]), lists="--list" in sys.argv)
