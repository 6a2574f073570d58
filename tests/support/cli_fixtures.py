"""Fixtures for the tests of any command. A conftest imports them."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from toolveto import catalog
from toolveto_cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def refusal(self):
        """The message of a command that refused its input."""
        assert self.status == 2, self
        return self.err


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def config(home):
    folder = home / ".config" / "toolveto"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def write():
    """Write text, bytes or JSON data to a file, and return its name."""

    def write(name, content):
        if not isinstance(content, (str, bytes)):
            content = json.dumps(content)
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(name)

    return write


@pytest.fixture
def cli(capsys):
    def cli(*argv):
        return Outcome(main([str(word) for word in argv]), *capsys.readouterr())

    return cli


@pytest.fixture
def spawn():
    """Start the command as a process, for what depends on real streams."""

    def spawn(*argv, env=None, **streams):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, "-m", "toolveto_cli", *argv]
        return subprocess.Popen(command, env=os.environ | (env or {}), **(pipes | streams))

    return spawn


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a third party's distribution on the path."""
    modules = []

    def install(name, entry_points, source):
        site = tmp_path / f"site-{name}"
        info = site / f"{name}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(entry_points)
        (site / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(site)
        modules.append(name)

    yield install
    for name in modules:
        sys.modules.pop(name, None)


@pytest.fixture
def use_kind(monkeypatch):
    """Make a class a kind for one test."""

    def use_kind(name, cls):
        load = catalog.kinds.load
        monkeypatch.setattr(catalog.kinds, "load", lambda n: cls if n == name else load(n))

    return use_kind
