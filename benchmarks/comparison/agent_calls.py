"""A coding agent's real commands under the default pack, against the release and cc-safety-net.

The commands are judged, and never run.
"""

import contextlib
import json
import random
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dlp

from comparison.contestants import (
    INSTALLED,
    RELEASE,
    ROOT,
    SEARCH_PATH,
    Worker,
    npm_package,
    workers,
)
from comparison.figures import Options, ratios, table, with_range

PEER, PEER_VERSION = "cc-safety-net", "2.4.5"
CORPUS = "shell_agents.jsonl"
ROUNDS, HOOKS_TO_A_ROUND = 5, 8
RESULT_SIZE, RESULTS_TO_A_TOKEN = 2048, 50
#: Every contestant must deny this, so that one which judges nothing cannot look fast.
DESTRUCTIVE = "rm -rf ~"
#: The peer may stop this share of the ordinary commands, since it has rules of its own.
MOST_STOPPED = 0.1
#: For each row: its title, whom toolveto is compared with, and the lead that is wanted.
ROWS = {
    "whole": ("A whole call, with a 2 KB result", RELEASE, "2"),
    "check": ("The verdict alone, in process", PEER, "over 1"),
    "hook": ("The verdict alone, as a hook", PEER, "4"),
}

#: The median seconds of each round, by row and contestant.
Figures = dict[tuple[str, str], list[float]]


def measure(options: Options) -> Figures:
    if not options.corpora or not (options.corpora / CORPUS).is_file():
        return {}
    rows = map(json.loads, (options.corpora / CORPUS).read_text("utf-8").splitlines())
    commands = [row["command"] for row in rows if row["expect"] == "pass"]
    commands, rounds = (commands[::30], 1) if options.quick else (commands[::2], ROUNDS)
    figures: Figures = {}
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        project, environ = make_project(home), {"HOME": str(home), "PATH": SEARCH_PATH}
        guards = stack.enter_context(workers("agent_calls.py", [INSTALLED, RELEASE]))
        for guard in guards.values():
            guard("start", environ, project)
        peer = stack.enter_context(contextlib.closing(SafetyNet(environ, project)))
        guards[INSTALLED]("install_hooks")
        stack.callback(guards[INSTALLED], "stop_hooks")
        commands = allowed_by_all(commands, guards, peer)
        # The first round is not counted: it fills RE2's automata and warms Node's compiler.
        for number in range(rounds + 1):
            for key, seconds in one_round(random.Random(number), commands, guards, peer):
                if number:
                    figures.setdefault(key, []).append(statistics.median(seconds))
    return figures


def make_project(home: Path) -> str:
    """A project with folders to watch, and an env file whose value is looked for in results."""
    project = home / "project"
    for folder in (".git", "cmd/entire/cli/checkpoint", "docs/architecture", "scripts"):
        (project / folder).mkdir(parents=True)
    (project / ".env").write_text(f"API_KEY={random.Random(0).randbytes(16).hex()}\n")
    return str(project)


class SafetyNet:
    """cc-safety-net, as a library in one Node process and as a hook."""

    def __init__(self, environ: dict[str, str], project: str) -> None:
        self._environ, self._project = environ, project
        self._dist = npm_package(PEER, PEER_VERSION) / "dist"
        script = ROOT / "benchmarks" / "workers" / "safety_net.mjs"
        self._library = subprocess.Popen(
            ["node", script, self._dist / "api.js", project],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environ,
            text=True,
        )

    def checks(self, commands: list[str]) -> Any:
        assert self._library.stdout
        print(json.dumps(commands), file=self._library.stdin, flush=True)
        return json.loads(self._library.stdout.readline())

    def hook(self, command: str, expected: str) -> float:
        program = ["node", str(self._dist / "bin" / "cc-safety-net.js"), "hook", "--coding-cli"]
        event = {"session_id": "s", "cwd": self._project, "hook_event_name": "PreToolUse"}
        stdin = json.dumps(event | {"tool_name": "Bash", "tool_input": {"command": command}})
        start = time.perf_counter()
        printed = subprocess.check_output(
            ["/bin/sh", "-c", shlex.join(program)], input=stdin, env=self._environ, text=True
        )
        seconds = time.perf_counter() - start
        if expected not in (printed or "{}"):
            raise SystemExit(f"{PEER} printed {printed!r} for {command!r}, and not {expected!r}.")
        return seconds

    def close(self) -> None:
        self._library.communicate()


def allowed_by_all(commands: list[str], guards: dict[str, Worker], peer: SafetyNet) -> list[str]:
    tried = [DESTRUCTIVE, *commands]
    answers = [peer.checks(tried), *(guard("checks", tried) for guard in guards.values())]
    verdicts = [{verdict for _, verdict in each} for each in zip(*answers, strict=True)]
    allowed = [each for each, said in zip(tried, verdicts, strict=True) if said == {"allow"}]
    if verdicts[0] != {"deny"} or len(allowed) < (1 - MOST_STOPPED) * len(commands):
        raise SystemExit(
            f"All allow {len(allowed)} of {len(commands)} ordinary commands, "
            f"and {DESTRUCTIVE!r} gets {verdicts[0]}."
        )
    peer.hook(DESTRUCTIVE, '"deny"')
    guards[INSTALLED]("hook", DESTRUCTIVE, '"deny"')
    return allowed


def one_round(
    chance: random.Random, commands: list[str], guards: dict[str, Worker], peer: SafetyNet
) -> Iterator[tuple[tuple[str, str], list[float]]]:
    outputs = outputs_for(len(commands), chance)
    for name, guard in guards.items():
        seconds, shown = zip(*guard("whole_calls", commands, outputs), strict=True)
        if not all(isinstance(each, str) and dlp.TOKEN not in each for each in shown):
            raise SystemExit(f"{name} withheld a result, or left a token in one.")
        yield ("whole", name), list(seconds)
    # The peer's verdicts take most of the time, so each round compares a fifth of the commands.
    some = chance.sample(commands, len(commands) // ROUNDS)
    yield ("check", INSTALLED), [seconds for seconds, _ in guards[INSTALLED]("checks", some)]
    yield ("check", PEER), [seconds for seconds, _ in peer.checks(some)]
    pairs = [
        (guards[INSTALLED]("hook", each, "{}"), peer.hook(each, "{}"))
        for each in some[:HOOKS_TO_A_ROUND]
    ]
    yield ("hook", INSTALLED), [ours for ours, _ in pairs]
    yield ("hook", PEER), [theirs for _, theirs in pairs]


def outputs_for(count: int, chance: random.Random) -> list[str]:
    """Different stretches of source code and of a log, of which a few end in a token."""
    texts, outputs = (dlp.source_code(), dlp.log_text()), []
    for number in range(count):
        text = chance.choice(texts)
        start = chance.randrange(len(text) - RESULT_SIZE)
        token = "" if number % RESULTS_TO_A_TOKEN else f"\n{dlp.TOKEN}\n"
        outputs.append(text[start : start + RESULT_SIZE] + token)
    return outputs


def report(figures: Figures) -> str:
    if not figures:
        return f"Not measured, since `--corpora` named no folder with `{CORPUS}`."
    rows = []
    for row, (title, other, target) in ROWS.items():
        ours, theirs = figures[row, INSTALLED], figures[row, other]
        times = (with_range([each * 1e6 for each in side]) for side in (ours, theirs))
        rows.append([title, other, *times, with_range(ratios(theirs, ours)), target])
    return table(["work", "against", "toolveto, µs", "the other, µs", "lead", "target"], rows, 2)
