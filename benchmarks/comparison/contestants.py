"""Starts each contestant in a process of its own, and a peer in an environment of its own."""

import contextlib
import functools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache" / "benchmarks"
PEERS = {
    "toolkit": "agent-governance-toolkit-core==5.0.0",
    "pycasbin": "pycasbin==2.8.0",
    "cedarpy": "cedarpy==4.12.2",
    "cpex": "cpex==0.1.4",
    "Presidio": "presidio-analyzer==2.2.366",
    "detect-secrets": "detect-secrets==1.5.0",
}
#: The checkout as a user installs it, where Python starts faster than among editable packages.
INSTALLED = "toolveto, installed"
#: The last release, installed in the same way from its commit.
RELEASE = "toolveto, 0.1.0"
_RELEASE_COMMIT = "a4d6a5d"
#: Where programs are looked for. `.ci/node.sh` puts a recent Node in the first folder.
SEARCH_PATH = os.pathsep.join([str(ROOT / ".cache" / "node" / "bin"), os.environ["PATH"]])

#: Calls a worker's method, given its name and arguments.
Worker = Callable[..., Any]


def install(folder: Path, *requirements: str) -> None:
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "-p", sys.executable, folder], check=True)
    options = ["--no-sources", "--compile-bytecode", "-p", str(folder)]
    subprocess.run([*uv, "pip", "install", *options, *requirements], check=True)


@functools.cache
def python_for(contestant: str) -> str:
    """What follows a comma in a contestant's name is a way to run the same package."""
    package = contestant.partition(",")[0]
    if contestant == INSTALLED:
        # Each checkout has its own, since git worktrees may share the cache.
        folder = CACHE / f"toolveto-{zlib.crc32(bytes(ROOT)):08x}"
        install(folder, "--reinstall", f"{ROOT}[postgresql]")
    elif package == "toolveto" and contestant != RELEASE:
        return sys.executable
    else:
        name = f"toolveto=={_RELEASE_COMMIT}" if contestant == RELEASE else PEERS[package]
        folder = CACHE / f"{name}-{sys.implementation.cache_tag}".replace("==", "-")
        if not (folder / "installed").exists():
            _install_release(folder) if contestant == RELEASE else install(folder, name)
            (folder / "installed").touch()
    return str(folder / "bin" / "python")


def _install_release(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "release.zip")
        subprocess.run(["git", "archive", "-o", archive, _RELEASE_COMMIT], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, scratch)
        install(folder, f"{scratch}[postgresql]")


def npm_package(name: str, version: str) -> Path:
    """The folder of a peer from npm, which is installed at first use."""
    prefix = CACHE / f"{name.rpartition('/')[2]}-{version}"
    folder = prefix / "node_modules" / name
    if not folder.exists():
        options = ["--prefix", str(prefix), "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options, f"{name}@{version}"], check=True)
    return folder


@contextlib.contextmanager
def worker(script: str, contestant: str) -> Iterator[Worker]:
    file = ROOT / "benchmarks" / "workers" / script
    command = [python_for(contestant), "-W", "ignore", str(file), contestant]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(method: str, *args: Any) -> Any:
            assert process.stdin
            assert process.stdout
            try:
                pickle.dump((method, args), process.stdin)
                process.stdin.flush()
                return pickle.load(process.stdout)
            except (EOFError, BrokenPipeError):
                raise SystemExit(f"{contestant} stopped in {method}; its error is above.") from None

        yield ask


@contextlib.contextmanager
def workers(script: str, contestants: Iterable[str]) -> Iterator[dict[str, Worker]]:
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(worker(script, name)) for name in contestants}
