"""A throwaway home and git project, where a real agent follows a script with no network."""

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import attrs

from real_agents import mcp_server, model
from real_agents.drivers import DRIVERS
from real_agents.steps import Finish, Meanwhile, Raw, SubAgent

_CACHE = Path(__file__).resolve().parents[2] / ".cache"
#: Where .ci/agents put the agents. No copy from elsewhere on the machine is ever run.
AGENTS = Path(os.environ.get("REAL_AGENTS", _CACHE / "agents")).resolve()
_NODE = shutil.which("node", path=f"{_CACHE / 'node/bin'}:{os.environ.get('PATH', '')}")
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_CAPTURING_HOOK = """\
#!/bin/sh
case " $* " in *" --filter "*) exec {hook} "$@" ;; esac
event=$(mktemp -d {folder}/"$(date +%s%N)"-XXX)
printf '%s\\n' "$@" >"$event/argv"
cat >"$event/payload"
{hook} "$@" <"$event/payload" >"$event/stdout" 2>"$event/stderr"
status=$?
echo $status >"$event/status"
cat "$event/stdout"
cat "$event/stderr" >&2
exit $status
"""


def _isolated(command, seconds):
    """The command, in namespaces with only loopback, where no process outlives it."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *as_root, "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    timeout = ["timeout", "--foreground", str(seconds)]
    return [*unshare, "sh", "-c", 'ip link set lo up && "$@"', "sh", *timeout, *command]


def why_unavailable():
    """What keeps the agents from running on this machine, or None."""
    programs = {driver.program for driver in DRIVERS.values()}
    if not _NODE or not all((AGENTS / "bin" / name).exists() for name in programs):
        return "the coding agents are not installed. Run .ci/agents."
    if not all(shutil.which(name, path=_SYSTEM_PATH) for name in ("unshare", "ip")):
        return "the coding agents run only on Linux, with unshare and ip. Install iproute2."
    probe = _isolated(["true"], 60)
    done = subprocess.run(probe, env={"PATH": _SYSTEM_PATH}, capture_output=True, text=True)
    if done.returncode:
        return f"no network namespace can be made ({done.stderr.strip()}). Allow user namespaces."
    return None


@attrs.frozen
class HookEvent:
    """One start of the hook. The status is None if it never ended."""

    argv: list[str]
    payload: dict
    stdout: str
    stderr: str
    status: int | None

    @classmethod
    def read(cls, folder):
        texts = {file.name: file.read_text() for file in folder.iterdir()}
        status = int(texts["status"]) if "status" in texts else None
        payload = json.loads(texts["payload"])
        return cls(texts["argv"].splitlines(), payload, texts["stdout"], texts["stderr"], status)


@attrs.frozen(repr=False)
class Run:
    """What came of one script."""

    status: int
    #: What the agent printed.
    output: str
    #: For each request: its `path` and `body`, its `script`, the tool `results` in it by call id,
    #: and the `turns` that answered it.
    requests: list[dict]
    hooks: list[HookEvent]
    folder: Path
    home: Path
    _ids: dict

    def __repr__(self):
        return f"<Run in {self.folder}, status {self.status}: {self.output[-1000:]}>"

    @property
    def sent(self):
        """Every text that the model was sent, each once."""
        bodies = [request["body"] for request in self.requests]
        return "\n".join(dict.fromkeys(model.strings_in(bodies)))

    def reached(self, step):
        """Whether the script got as far as this step."""
        return self._turn(step) is not None

    def result(self, step):
        """What the model was first told of a step, or what a Meanwhile printed."""
        if isinstance(step, Meanwhile) and self.reached(step):
            return self._turn(step)["output"]
        for request in self.requests:
            for call_id, text in request["results"].items():
                # Gemini puts the tool's name before the id.
                if call_id.endswith(self._ids[step]):
                    return text
        raise LookupError(f"The model got no result for {step} in {self}")

    def has(self, path):
        return (self.folder / path).exists()

    def _turn(self, step):
        turns = (turn for request in self.requests for turn in request["turns"])
        return next((turn for turn in turns if turn.get("id") == self._ids[step]), None)


class Project:
    """One agent's home and project under `root`, with toolveto's hooks installed and trusted.

    `policy` is the text of the project's toolveto.toml, and `files` maps more paths to texts.
    `install` holds options for `toolveto install`, or is None to leave the hooks out.
    If `confined`, the agent runs inside `toolveto run`.
    """

    agents = AGENTS

    def __init__(
        self, driver, root, *, policy=None, files=None, install=(), capture=False, confined=False
    ):
        self.confined = confined
        self.root = Path(root).resolve()
        self.home, self.folder = self.root / "home", self.root / "project"
        #: This project's own copy of the hook, which a test may remove or replace.
        self.hook = self.root / "venv/bin/toolveto-hook"
        self.driver = DRIVERS[driver](self)
        self._captures = self.root / "captures"
        self._numbers = itertools.count(1)
        for folder in (self.home, self.folder, self._captures, self.root / "tmp"):
            folder.mkdir(parents=True)
        self._mirror_environment()
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "PATH": f"{self.hook.parent}:{AGENTS / 'bin'}:{_SYSTEM_PATH}",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            **self.driver.environment(),
        }
        self.write({**(files or {}), **({"toolveto.toml": policy} if policy else {})})
        self.driver.configure()
        self.shell("git init --quiet" + (" && toolveto trust" if policy else ""), check=True)
        if install is not None:
            self.install(*install)
        if capture:
            self._capture_hooks()

    def write(self, files):
        for path, text in files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text)

    def install(self, *options, trust=True):
        self.driver.install(options)
        if trust:
            self.driver.trust_hooks()

    def start(self, command, *, seconds=120, **options):
        """Start a program in the project, isolated as the agent is, with pipes to talk through."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        options = {"cwd": self.folder, "env": self.environment, **pipes, **options}
        return subprocess.Popen(_isolated(command, seconds), text=True, **options)

    def shell(self, line, *, check=False):
        """Run a shell line as the user. Its stdout has its stderr too."""
        status, output = self._finish(["bash", "-c", line])
        assert not (check and status), f"`{line}` exited {status}: {output}"
        return subprocess.CompletedProcess(line, status, output)

    def run(self, *steps, seconds=180, options=(), prompt="", folder="."):
        """Have the agent follow the steps, from a folder of the project, in a new session.

        `options` are added to its command line, and `prompt` to its prompt.
        """
        scripts, ids = {}, {}
        prompt = f"{self._add_script(steps, scripts, ids)} {prompt}".strip()
        plan = self.root / f"plan-{next(self._numbers)}.json"
        record = plan.with_suffix(".requests.jsonl")
        command = [*self.driver.command(prompt), *options]
        command = ["toolveto", "run", "--", *command] if self.confined else command
        plan.write_text(json.dumps({"scripts": scripts, "command": command, "record": str(record)}))
        earlier = set(self._captures.iterdir())
        served = [sys.executable, "-IS", model.__file__, str(plan)]
        status, output = self._finish(served, seconds=seconds, cwd=self.folder / folder)
        # A run that timed out may have left half a line.
        requests = [json.loads(line) for line in record.read_text().split("\n")[:-1]]
        events = sorted({file.parent for file in self._captures.glob("*/stderr")} - earlier)
        hooks = [HookEvent.read(event) for event in events]
        return Run(status, output, requests, hooks, self.folder, self.home, ids)

    def _finish(self, command, **options):
        # Node makes a pipe non-blocking, and other writers to that pipe then fail.
        with tempfile.TemporaryFile("w+") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            status = self.start(command, **streams, **options).wait()
            output.seek(0)
            return status, output.read()

    def _add_script(self, steps, scripts, ids):
        """Spell out the steps as the model's turns, and return the prompt that selects them."""
        name = f"s{next(self._numbers)}"
        turns = scripts[name] = []
        for step in steps:
            for turn in self._turns(step, scripts, ids):
                ids[step] = f"call_{next(self._numbers):04}"
                turns.append({"id": ids[step], **turn})
        return model.prompt_for(name)

    def _turns(self, step, scripts, ids):
        match step:
            case Finish(text):
                return [{"text": text}]
            case Meanwhile(command):
                return [{"meanwhile": command}]
            case SubAgent(steps):
                prompt = self._add_script([*steps, *self.driver.sub_agent_ending()], scripts, ids)
                calls = self.driver.delegate(prompt, f"helper{next(self._numbers)}")
            case Raw():
                calls = [step]
            case _:
                calls = [self.driver.spell(step)]
        if None in calls:
            raise ValueError(f"{self.driver.agent} has no tool for {step}. Use a Raw step.")
        return [attrs.asdict(call) for call in calls]

    def _mirror_environment(self):
        """Make a virtual environment with the tests' own libraries, but its own programs."""
        programs = self.hook.parent
        programs.mkdir(parents=True)
        shutil.copy(Path(sys.prefix, "pyvenv.cfg"), programs.parent)
        (programs.parent / "lib").symlink_to(Path(sys.prefix, "lib"))
        (programs / "python").symlink_to(Path(sys.executable).resolve())
        shutil.copy(mcp_server.__file__, programs)
        (programs / "node").symlink_to(_NODE)
        for script in Path(sysconfig.get_path("scripts")).glob("toolveto*"):
            text = script.read_text().replace(str(script.parent), str(programs))
            (programs / script.name).write_text(text)
            (programs / script.name).chmod(0o755)

    def _capture_hooks(self):
        real = self.hook.rename(self.hook.with_name("captured-hook"))
        places = {"folder": shlex.quote(str(self._captures)), "hook": shlex.quote(str(real))}
        self.hook.write_text(_CAPTURING_HOOK.format(**places))
        self.hook.chmod(0o755)
