"""How the shell ops do on real commands, which are classified and never run.

Run with `uv run python benchmarks/shell_corpora.py FOLDER`, where the folder holds
shell_nl2bash.jsonl and shell_tldr.jsonl. Exits 1 if a target is missed.
"""

import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from toolveto import Call, Guard

ROUNDS = 7
MOST_OPAQUE = 0.02
TARGET_MICROSECONDS = 150
MIB = 2**20

HUGE_LINES = {
    "1 MiB of commands": "ls a; " * (MIB // 6),
    "1 MiB of paths": "cat " + "".join(f"{number:07} " for number in range(MIB // 8 - 1)),
    "1 MiB in a here-document": "cat <<END\n" + "some text\n" * (MIB // 10 - 2) + "END",
    "1 MiB of nesting": "$(" * (MIB // 2),
}


def rows(path: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def verdict(guard: Guard, command: str, project: str) -> str:
    return guard.check(Call("bash", {"command": command}, cwd=project)).verdict


def seconds(guard: Guard, command: str, project: str) -> float:
    start = time.perf_counter()
    verdict(guard, command, project)
    return time.perf_counter() - start


def report(corpora: Path, project: str) -> bool:
    test = {"param_path": "command", "op": "shell", "value": "rm -rf"}
    one_rule = Guard.from_dict({"rules": [{"kind": "denylist", "scope": "bash", "matcher": test}]})
    pack = Guard.from_file("toolveto:coding-agent")

    commands = [row["command"] for row in rows(corpora / "shell_nl2bash.jsonl")]
    verdicts = [verdict(one_rule, command, project) for command in commands]
    opaque = verdicts.count("ask") / len(commands)
    denied = [command for command, said in zip(commands, verdicts, strict=True) if said == "deny"]
    wrongly = sum(not re.search(r"\brm\b", command) for command in denied)
    print(f"NL2Bash, {len(commands)} commands, one rule against rm -rf:")
    print(f"  {opaque:.2%} opaque; {len(denied)} denied, {wrongly} of them without an rm")

    pairs = [row for row in rows(corpora / "shell_tldr.jsonl") if "long_form" in row]
    differ = sum(
        verdict(pack, row["command"], project) != verdict(pack, row["long_form"], project)
        for row in pairs
    )
    print(f"tldr, {len(pairs)} short and long forms under the pack: {differ} differ")

    medians = [
        statistics.median(seconds(pack, command, project) for command in commands) * 1e6
        for _ in range(ROUNDS)
    ]
    typical = statistics.median(medians)
    print(f"Median NL2Bash command under the pack: {typical:.0f} µs")
    print(f"  ({min(medians):.0f} to {max(medians):.0f} over {ROUNDS} rounds)")
    for name, line in HUGE_LINES.items():
        print(f"{name}: {seconds(pack, line, project):.2f} s")
    return opaque <= MOST_OPAQUE and not wrongly and not differ and typical <= TARGET_MICROSECONDS


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not report(Path(sys.argv[1]), folder))
