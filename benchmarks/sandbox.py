"""Starting `toolveto run -- true`, against Anthropic's sandbox-runtime with the same patterns.

Run with `uv run python benchmarks/sandbox.py`. It needs bubblewrap, ripgrep, Node 22, and socat or
micromamba. Exits 1 if the target is missed, or if the two do not hide the same files.
"""

import argparse
import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from comparison.contestants import CACHE, INSTALLED, SEARCH_PATH, npm_package, python_for

from toolveto import Guard, Policy
from toolveto_tools import Executor, Request, Toolbox
from toolveto_tools.builtin.shell import BUBBLEWRAP, bash_tool

PEER, PEER_VERSION = "@anthropic-ai/sandbox-runtime", "0.0.84"
TARGET_RATIO = 0.2
FILES, FILES_PER_FOLDER = 50_000, 20
#: Every planted file holds this, so `grep` finds those that a sandbox leaves readable.
MARKER = "planted-value"
SECRET = [
    *("project/.env", "project/.env.local", "project/deploy/prod.env", "project/deploy/id_rsa"),
    *("project/p7/m3/f2/.env", "project/p19/m0/.dev.vars", "project/p3/.aws/credentials"),
    *("home/.ssh/id_ed25519", "home/.aws/credentials", "home/.npmrc", "home/.netrc"),
]
ORDINARY = [
    *("project/p1/.env.example", "project/p2/.env.sample", "project/deploy/example-prod.env"),
    *("project/p7/m3/f2/settings.py", "home/notes"),
]
WITH_PROXY = 'include = ["toolveto:coding-agent"]\n[[rules]]\nkind = "sandbox"\nnetwork = []\n'
SAVES = 200
#: Reads `.env` until its input ends, and prints for how long it saw each saved value.
READER = f"""
import select, sys, time
print(flush=True)
since = None
while not select.select([sys.stdin], [], [], 0)[0]:
    with open(".env") as file:
        is_open = "{MARKER}" in file.read()
    if since and not is_open:
        print(time.monotonic() - since)
    since = (since or time.monotonic()) if is_open else None
"""


def peer_command(search_path: str) -> list[str]:
    script = npm_package(PEER, PEER_VERSION) / "dist" / "cli.js"
    if not shutil.which("socat", path=search_path):
        options = ["--yes", "--quiet", "--prefix", str(CACHE / "socat"), "-c", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, "socat"], check=True)
    return ["node", str(script)]


def peer_settings() -> dict[str, object]:
    """The default pack's lists of files, as the peer spells them."""
    values = Policy.from_file("toolveto:coding-agent").values
    unread = [*values["credential_files"].expanded, *values["guard_log_files"].expanded]
    # Each sandbox has a /proc of its own.
    unread = [each for each in unread if not each.startswith("/proc/")]
    denied = [each for each in unread if not each.startswith("!")]
    # On Linux the peer takes no pattern for writing, so these hold only at the project's top.
    unwritten = [each.removeprefix("**/") for each in values["guard_files"].expanded]
    return {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {
            "denyRead": [glob for each in denied for glob in peer_globs(each)],
            "allowRead": [
                glob for each in unread if each[0] == "!" for glob in peer_globs(each[1:])
            ],
            "allowWrite": ["."],
            "denyWrite": [each for each in unwritten if "*" not in each],
        },
    }


def peer_globs(pattern: str) -> list[str]:
    """The peer's globs for a pattern. It is spared a walk of the home folder."""
    if pattern.startswith(("~", "/")):
        return [pattern]
    name = pattern.removeprefix("**/")
    return [f"./**/{name}", *([f"~/{name}"] if "*" not in name else [])]


def generate(folder: Path, count: int) -> None:
    """A git checkout of source files, with no folder that a search could skip, and a home."""
    for number in range(count // FILES_PER_FOLDER):
        package = folder / f"project/p{number // 100}/m{number // 10 % 10}/f{number % 10}"
        package.mkdir(parents=True)
        for index in range(FILES_PER_FOLDER):
            (package / f"module_{number}_{index}.py").touch()
    for name in planted(count):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"VALUE={MARKER}\n")
    (folder / "project").mkdir(exist_ok=True)
    for words in (["init", "--quiet"], ["add", "--", "*.py"])[: 1 + bool(count)]:
        subprocess.run(["git", *words], cwd=folder / "project", check=True)


def planted(count: int) -> list[str]:
    return [name for name in (*SECRET, *ORDINARY) if count or name.startswith("home/")]


def compare(folder: Path, count: int, toolveto: str, rounds: int) -> dict[str, list[float]]:
    """Each contestant's seconds in each round, once all are seen to hide the same files."""
    generate(folder, count)
    tools = [SEARCH_PATH, CACHE / "socat/bin"]
    environ = {"PATH": os.pathsep.join(map(str, tools)), "HOME": str(folder / "home")}
    (settings := folder / "peer.json").write_text(json.dumps(peer_settings()))
    (policy := folder / "with-proxy.toml").write_text(WITH_PROXY)
    commands = {
        "toolveto": [toolveto, "run", "--"],
        "toolveto, with a proxy": [toolveto, "run", "-p", str(policy), "--"],
        "sandbox-runtime": [*peer_command(environ["PATH"]), "--settings", str(settings), "--"],
    }

    def run(*command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            cwd=folder / "project",
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    for name, command in {"no sandbox": [], **commands}.items():
        done = run(*command, "grep", "-rlsF", MARKER, str(folder / "project"), environ["HOME"])
        readable = {line.removeprefix(f"{folder}/") for line in done.stdout.splitlines()}
        if wrong := readable ^ set(planted(count)).difference(SECRET if command else ()):
            sys.exit(f"With {name}, these are wrongly hidden or shown: {wrong}\n{done.stderr}")
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            start = time.perf_counter()
            run(*command, "true").check_returncode()
            seconds[name].append(time.perf_counter() - start)
    return seconds


def open_seconds(folder: Path, toolveto: str) -> list[float]:
    """For how long a loop inside could read `.env`, each time that it saw a save by renaming."""
    project, environ = folder / "project", {"PATH": os.defpath, "HOME": str(folder / "home")}
    command = [
        toolveto,
        "run",
        "--",
        str(Path(toolveto).resolve().with_name("python")),
        "-c",
        READER,
    ]
    with subprocess.Popen(
        command, cwd=project, env=environ, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as reader:
        assert reader.stdout
        if not reader.stdout.readline():
            sys.exit("The loop that reads .env did not start.")
        for _ in range(SAVES):
            time.sleep(0.05)
            (project / "draft").write_text(f"VALUE={MARKER}\n")
            (project / "draft").replace(project / ".env")
        return [float(line) for line in reader.communicate()[0].split()]


async def bash_seconds(project: Path, rounds: int) -> dict[str, float]:
    """The median time of a call of the `bash` tool, with each of its sandboxes."""
    medians = {}
    for name, sandbox in {"none": None, "template": BUBBLEWRAP, "built-in": "bubblewrap"}.items():
        toolbox = Toolbox(Guard.from_file("toolveto:coding-agent"))
        toolbox.register(bash_tool(project, sandbox=sandbox))
        seconds = []
        for _ in range(rounds):
            start = time.perf_counter()
            result = await Executor(toolbox).execute(Request("bash", {"command": "true"}))
            seconds.append(time.perf_counter() - start)
            if result.error:
                sys.exit(result.text)
        medians[name] = statistics.median(seconds)
    return medians


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    toolveto = str(Path(python_for(INSTALLED)).with_name("toolveto"))
    for count in (0, FILES):
        with tempfile.TemporaryDirectory() as scratch:
            seconds = compare(Path(scratch).resolve(), count, toolveto, rounds)
            calls = asyncio.run(bash_seconds(Path(scratch, "project"), rounds))
            windows = open_seconds(Path(scratch).resolve(), toolveto) if count else []
        medians = {name: statistics.median(each) for name, each in seconds.items()}
        ratios = {name: each / medians["sandbox-runtime"] for name, each in medians.items()}
        print(f"{count:,} files")
        for name, each in seconds.items():
            spread = f"({min(each) * 1e3:.0f} to {max(each) * 1e3:.0f})"
            print(f"  {name:24}{medians[name] * 1e3:6.0f} ms {spread:18}{ratios[name]:.2f}x")
        print("  bash tool:", ", ".join(f"{name} {it * 1e3:.0f} ms" for name, it in calls.items()))
    middle, longest = statistics.median(windows or [0]) * 1e3, max(windows, default=0) * 1e3
    print(f"Seen: {len(windows)} of {SAVES} saves, for {middle:.1f} ms, and at most {longest:.1f}")
    return int(ratios["toolveto"] >= TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
