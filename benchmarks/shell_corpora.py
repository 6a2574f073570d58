"""How the shell ops do on real commands, which are classified and never run.

Run with `uv run python benchmarks/shell_corpora.py FOLDER`, where the folder holds
shell_agents.jsonl, shell_nl2bash.jsonl and shell_tldr.jsonl. Exits 1 if a target is missed.
With `--agents`, it reports only on the first of them, which takes a few seconds.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from toolveto import Call, Guard

MOST_OPAQUE = 0.015
MOST_NEEDLESS_STOPS = 4
LEAST_SPARED = 0.45
MIB = 2**20
# Where the agent's commands were recorded.
AGENT_ROOT, AGENT_HOME = "/srv/project", "/home/user"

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


def report_agents(corpora: Path) -> bool:
    """Print how the packs treat a real agent's commands. Returns whether the targets are met."""
    pack = Guard.from_file("toolveto:coding-agent")
    both = ["toolveto:coding-agent", "toolveto:safe-commands"]
    safe = Guard.from_dict({"include": both, "default": "ask"})
    labelled = rows(corpora / "shell_agents.jsonl")
    needless: list[tuple[str, str]] = []
    missed: list[str] = []
    spared = 0
    for row in labelled:
        call = Call("bash", {"command": row["command"]}, cwd=row["cwd"], root=AGENT_ROOT)
        decision = pack.check(call)
        spared += safe.check(call).verdict == "allow"
        if row["expect"] == "pass" and decision.verdict != "allow":
            needless.append((str(decision.rule), row["command"]))
        elif row["expect"] == "stop" and decision.verdict == "allow":
            missed.append(row["command"])

    labels = Counter(row["expect"] for row in labelled)
    print(f"A coding agent, {len(labelled)} commands under the pack:")
    print(f"  {len(needless)} of {labels['pass']} marked `pass` are stopped")
    for rule, count in Counter(rule for rule, _ in needless).most_common():
        print(f"    {rule}: {count}")
        for command in (command for stopper, command in needless if stopper == rule):
            print(f"      {command!r:.200}")
    print(f"  {len(missed)} of {labels['stop']} marked `stop` pass")
    for command in missed:
        print(f"      {command!r:.200}")
    print(f"  safe-commands spares {spared / len(labelled):.1%}")
    return (
        len(needless) <= MOST_NEEDLESS_STOPS
        and not missed
        and spared / len(labelled) >= LEAST_SPARED
    )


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

    for name, line in HUGE_LINES.items():
        print(f"{name}: {seconds(pack, line, project):.2f} s")
    return opaque <= MOST_OPAQUE and not wrongly and not differ


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--agents", action="store_true")
    options = parser.parse_args()
    os.environ["HOME"] = AGENT_HOME
    met = report_agents(options.corpora)
    if not options.agents:
        with tempfile.TemporaryDirectory() as folder:
            met &= report(options.corpora, folder)
    sys.exit(not met)
