"""A scratch home and git project, where an unprivileged user works inside a sandbox or outside."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from support import ROOT
from support.unprivileged import hand_over, require_bubblewrap, unprivileged

BIN = Path(sys.executable).parent
_END = "-- status"


class Shell:
    """One running bash, which is given a line at a time."""

    def __init__(self, process):
        self.process = process

    def run(self, line):
        """The line's status and output."""
        self.process.stdin.write(f"({line}\n) 2>&1 </dev/null; printf '\\n%s %s\\n' '{_END}' $?\n")
        self.process.stdin.flush()
        lines = []
        while not (read := self.process.stdout.readline()).startswith(_END):
            assert read, f"the shell ended: {''.join(lines)}"
            lines.append(read)
        return int(read.split()[-1]), "".join(lines).strip()

    def output(self, line):
        status, output = self.run(line)
        assert status == 0, f"`{line}`: {output}"
        return output

    def succeeding(self, lines):
        return [line for line in lines if self.run(line)[0] == 0]

    def until(self, line):
        """Wait for a line to succeed."""
        deadline = time.monotonic() + 30
        while (done := self.run(line))[0]:
            assert time.monotonic() < deadline, f"`{line}` never succeeded: {done[1]}"
            time.sleep(0.02)


class Site:
    """`files` maps paths to texts. A path is from the project, or starts with `~/`."""

    def __init__(self, folder, files=None):
        require_bubblewrap()
        self.folder = folder.resolve()
        self.home, self.project = self.folder / "home", self.folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        self.environ = {
            "HOME": str(self.home),
            "PATH": f"{BIN}:{ROOT / '.cache/node/bin'}:{os.defpath}:/usr/local/bin",
            "LANG": "C.UTF-8",
        }
        self.write({"~/.gitconfig": "[user]\nname = A\nemail = a@example.org\n", **(files or {})})
        self.do("git init -q")

    def write(self, files):
        for name, text in files.items():
            path = self.home / name[2:] if name.startswith("~/") else self.project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        hand_over(self.folder)

    def start(self, *argv, cwd=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            unprivileged(argv, self.folder),
            cwd=cwd or self.project,
            env=self.environ,
            text=True,
            **{**pipes, **options},
        )

    def attempt(self, line, cwd=None):
        """The status and output of a line that is run outside."""
        process = self.start("bash", "-c", line, cwd=cwd)
        output = process.communicate(timeout=300)[0]
        return process.returncode, output.strip()

    def do(self, line, cwd=None):
        status, output = self.attempt(line, cwd)
        assert status == 0, f"`{line}`: {output}"
        return output

    @contextlib.contextmanager
    def shell(self, *before, cwd=None):
        with self.start(*before, "bash", cwd=cwd) as process:
            try:
                yield Shell(process)
                process.communicate(timeout=60)
            finally:
                process.kill()

    def outside(self):
        return self.shell()

    @contextlib.contextmanager
    def inside(self, *options, cwd=None):
        with self.shell("toolveto", "run", *options, "--", cwd=cwd) as shell:
            #: What `run` said before the shell's first line.
            shell.greeting = shell.output("true")
            yield shell

    def explained(self, *options):
        return self.do(shlex.join(["toolveto", "run", *options, "--explain"]))

    def listing(self):
        """Every path in the project but git's own, with its mode."""
        paths = (path for path in self.project.rglob("*") if ".git" not in path.parts)
        return {str(path.relative_to(self.project)): path.lstat().st_mode for path in paths}


def rule(**keys):
    """A rule as TOML."""

    def spelt(value):
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{key} = {spelt(it)}" for key, it in value.items()) + " }"
        return json.dumps(value)

    return "[[rules]]\n" + "".join(f"{key} = {spelt(value)}\n" for key, value in keys.items())


def denying(scope, value, *, op="path", under="matcher", **keys):
    test = {"param_path": "path", "op": op, "value": value}
    return rule(kind="denylist", scope=scope, **{under: test}, **keys)
