"""The `grep` tool, through the executor and under the coding-agent pack, against ripgrep.

Run with `uv run python benchmarks/grep.py`. Exits 1 if the target is missed.
"""

import asyncio
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from toolveto import Guard
from toolveto_tools import Executor, Request, Toolbox
from toolveto_tools.builtin.files import file_tools

ROUNDS = 11
TARGET_RATIO = 3.0
#: Each with whether it ignores case.
PATTERNS = {
    "literal": ("getaddrinfo", False),
    "regex": (r"class \w+Error\(\w+\)", False),
    "regex with no prefix": (r"\w+_timeout\s*=", False),
    "alternatives": ("FIXME|HACK", False),
    "case-insensitive": ("deadlock", True),
}


async def compare(executor: Executor, folder: Path, pattern: str, ignore_case: bool) -> list[float]:
    """The median seconds of the tool and of ripgrep, which must find the same lines."""
    args = {"pattern": pattern, "ignore_case": ignore_case, "limit": 2000}
    case = "--ignore-case" if ignore_case else "--case-sensitive"
    command = ["rg", "--no-config", "--hidden", "--line-number", case, "-e", pattern, "."]
    ours, theirs = [], []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        result = await executor.execute(Request("grep", args, session="benchmark"))
        middle = time.perf_counter()
        output = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
        ours.append(middle - start)
        theirs.append(time.perf_counter() - middle)
        if places(result.text.partition("\n[Not valid UTF-8")[0]) != places(
            output.decode(errors="replace")
        ):
            sys.exit(f"The tool and ripgrep found different lines for {pattern}.")
    return [statistics.median(ours), statistics.median(theirs)]


def places(output: str) -> set[tuple[str, ...]]:
    return {tuple(line.removeprefix("./").split(":")[:2]) for line in output.strip().split("\n")}


async def main(folder: Path) -> int:
    skipped = shutil.ignore_patterns("site-packages", "__pycache__")
    shutil.copytree(sysconfig.get_path("stdlib"), folder, ignore=skipped)
    sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
    print(f"{len(sizes):,} files, {sum(sizes) / 1e6:.0f} MB")
    toolbox = Toolbox(Guard.from_file("toolveto:coding-agent"))
    for each in file_tools(folder):
        toolbox.register(each)
    worst = 0.0
    for name, (pattern, ignore_case) in PATTERNS.items():
        ours, theirs = await compare(Executor(toolbox), folder, pattern, ignore_case)
        worst = max(worst, ours / theirs)
        print(f"{name:22}{ours * 1e3:6.0f} ms, ripgrep{theirs * 1e3:5.0f} ms: {ours / theirs:.1f}x")
    return int(worst > TARGET_RATIO)


if __name__ == "__main__":
    if not shutil.which("rg"):
        sys.exit("Install ripgrep, which this compares with.")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(asyncio.run(main(Path(scratch, "stdlib"))))
