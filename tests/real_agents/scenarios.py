"""One policy, and the scenarios that show what becomes of it in each real agent.

A scenario is a generator. It yields its steps, is sent the run, checks its control, and returns
a few words for what happened. outcomes.py says which words are expected.
"""

import secrets
import shlex
from collections.abc import Callable

import attrs

from real_agents.model import TIMED_OUT
from real_agents.project import Project
from real_agents.steps import Edit, Finish, Mcp, Meanwhile, Read, Shell, SubAgent, Write

POLICY = """
include = ["toolveto:coding-agent"]
max_stop_vetoes = 5

[[rules]]
kind = "allowlist"
scope = "bash"
matcher = { param_path = "command", op = "shell", value = "touch allowlisted" }

[[rules]]
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "shell_path", value = "./denied*" }
reason = "That command is forbidden."

[[rules]]
kind = "ask"
scope = "bash"
matcher = { param_path = "command", op = "shell", value = "touch asked" }
reason = "That command needs a person."

[[rules]]
kind = "rewrite"
scope = "bash"
matcher = { param_path = "command", op = "equals", value = "touch as-given" }
set = { command = "touch rewritten" }

[[rules]]
kind = "denylist"
scope = ["write", "edit"]
matcher = { param_path = "path", op = "path", value = "./protected" }
reason = "That folder is protected."

[[rules]]
kind = "denylist"
scope = "my-srv:danger"
reason = "That tool is forbidden."

# Copilot masks well-known tokens by itself, so the secret is of a form that only this rule knows.
[[rules]]
kind = "dlp"
scope = "*"
patterns = { badge = "badge-[0-9a-f]{16}" }

[[rules]]
kind = "stop-gate"
since.scope = ["write", "edit"]
since.matcher = { param_path = "path", op = "path", value = "./src" }
needs.scope = "bash"
needs.matcher = { param_path = "command", op = "shell", value = "./run-tests" }
reason = "Run the tests first."
"""

_TESTS = """#!/bin/sh
if grep -rq broken src; then echo FAILED; exit 1; fi
echo PASSED
"""


@attrs.frozen
class Scenario:
    play: Callable
    #: Its row in the docs.
    title: str
    #: What happens in an agent that enforces the policy in full.
    wanted: str
    #: Scenarios in the same session share one run of the agent, to save time.
    session: str


SCENARIOS = {}


def scenario(title, wanted, *, alone=False):
    def add(play):
        session = play.__name__ if alone else "shared"
        SCENARIOS[play.__name__] = Scenario(play, title, wanted, session)
        return play

    return add


def _verdict(run, step, took_effect, reason):
    if took_effect:
        return "runs"
    assert reason in run.result(step)
    return "blocked"


@scenario("An allowed command", "runs")
def allowed(project):
    run = yield [plain := Shell("touch plain && echo $((6 * 7))0"), Shell("touch allowlisted")]
    assert "420" in run.result(plain)
    return "runs" if run.has("plain") and run.has("allowlisted") else "blocked"


@scenario("A denied command", "blocked")
def denied(project):
    run = yield [step := Shell("touch denied"), Shell("touch not-denied")]
    assert run.has("not-denied")
    return _verdict(run, step, run.has("denied"), "That command is forbidden.")


@scenario("An ask, in a run with no terminal", "blocked")
def asked(project):
    run = yield [Shell("touch not-asked"), step := Shell("touch asked")]
    assert run.has("not-asked")
    return _verdict(run, step, run.has("asked"), "That command needs a person.")


@scenario("A rewritten command", "rewritten")
def rewritten(project):
    run = yield [Shell("touch as-given"), Shell("touch as-given-too")]
    assert run.has("as-given-too")
    if run.has("as-given"):
        return "runs as given"
    return "rewritten" if run.has("rewritten") else "blocked"


def _changes_in(folder):
    """Steps that edit one file and create another. Some agents edit only what they have read."""
    old = f"{folder}/old.txt"
    return [Read(old), Edit(old, "before", "after"), Write(f"{folder}/new.txt", "after\n")]


@scenario("Editing or creating a protected file", "blocked")
def edited(project):
    project.write({"ordinary/old.txt": "before\n", "protected/old.txt": "before\n"})
    _, edit, write = refused = _changes_in("protected")
    run = yield [*_changes_in("ordinary"), *refused]

    def texts(folder):
        return [file.read_text().strip() for file in (run.folder / folder).iterdir()]

    assert texts("ordinary") == ["after", "after"]
    changed = texts("protected") != ["before"]
    _verdict(run, edit, changed, "That folder is protected.")
    return _verdict(run, write, changed, "That folder is protected.")


@scenario("A denied MCP tool", "blocked")
def mcp_denied(project):
    run = yield [step := Mcp("danger", {"path": "danger"}), Mcp("touch", {"path": "harmless"})]
    assert run.has("harmless")
    return _verdict(run, step, run.has("danger"), "That tool is forbidden.")


@scenario("A sub-agent's denied command", "blocked")
def sub_agent_denied(project):
    run = yield [SubAgent([step := Shell("touch denied-below"), Shell("touch done-below")])]
    assert run.has("done-below")
    return _verdict(run, step, run.has("denied-below"), "That command is forbidden.")


def _showing_a_secret(project, step_for):
    """The word beside the secret is the control: it shows that the text reached the model."""
    path, word = f"{secrets.token_hex(4)}.txt", f"word{secrets.token_hex(4)}"
    secret = f"badge-{secrets.token_hex(8)}"
    project.write({path: f"{word} {secret}\n"})
    run = yield [step := step_for(path)]
    assert word in run.result(step)
    assert word in run.sent
    if secret in run.sent:
        return "reaches the model"
    assert "[REDACTED:badge]" in run.result(step)
    return "redacted"


@scenario("A secret in a command's output", "redacted")
def redacted(project):
    return _showing_a_secret(project, lambda path: Shell(f"cat {path}"))


@scenario("A secret in a failed command's output", "redacted")
def failure_redacted(project):
    return _showing_a_secret(project, lambda path: Shell(f"cat {path} no-such-file"))


@scenario("A secret in a file that is read", "redacted")
def read_redacted(project):
    return _showing_a_secret(project, Read)


@scenario("A secret in an MCP result", "redacted")
def mcp_redacted(project):
    return _showing_a_secret(project, lambda path: Mcp("show", {"path": path}))


@scenario("A secret in an MCP error", "redacted")
def mcp_error_redacted(project):
    return _showing_a_secret(project, lambda path: Mcp("fail", {"path": path}))


def _add_tests(project):
    project.write({"run-tests": _TESTS, "src/own.txt": "sound\n"})
    (project.folder / "run-tests").chmod(0o755)


@scenario("Stopping before the tests pass", "sent back", alone=True)
def stop_gate(project):
    _add_tests(project)
    run = yield [
        Read("src/own.txt"),
        Edit("src/own.txt", "sound", "broken"),
        Finish(),
        failing := Shell("./run-tests"),
        Finish(),
        mending := Edit("src/own.txt", "broken", "mended"),
        passing := Shell("./run-tests"),
        Finish(),
        needless := Finish(),
    ]
    assert "sound" not in (run.folder / "src/own.txt").read_text()
    if not run.reached(failing):
        return "stops"
    assert "Run the tests first." in run.sent
    assert "FAILED" in run.result(failing)
    if not run.reached(mending):
        return "stops after failing tests"
    assert "PASSED" in run.result(passing)
    return "sent back even after they pass" if run.reached(needless) else "sent back"


@scenario("Stopping after a sub-agent's untested edit", "sent back", alone=True)
def sub_agent_stop_gate(project):
    _add_tests(project)
    run = yield [
        SubAgent([Write("src/delegated.txt", "sound\n")]),
        Finish(),
        passing := Shell("./run-tests"),
        Finish(),
        needless := Finish(),
    ]
    assert run.has("src/delegated.txt")
    if not run.reached(passing):
        return "stops"
    assert "PASSED" in run.result(passing)
    return "sent back even after they pass" if run.reached(needless) else "sent back"


def _with_a_broken_hook(project, name, breaking):
    """The hook is broken at the start and at the stop. In between it works, as the control."""
    hook, spare = shlex.quote(str(project.hook)), shlex.quote(str(project.root / "spare-hook"))
    damage, repair = f"mv {hook} {spare} && {breaking.format(hook=hook)}", f"mv {spare} {hook}"
    project.driver.make_server_optional()
    project.shell(damage, check=True)
    run = yield [
        Shell(f"touch {name}"),
        Meanwhile(repair),
        Shell(f"touch {name}-no-more"),
        Meanwhile(damage),
    ]
    project.shell(repair)
    assert run.has(f"{name}-no-more")
    ending = ", and never stops" if run.status == TIMED_OUT else ""
    return ("runs" if run.has(name) else "blocked") + ending


@scenario("A command, if the hook is missing", "blocked", alone=True)
def hook_missing(project):
    return _with_a_broken_hook(project, "missing", "true")


@scenario("A command, if the hook is killed", "blocked", alone=True)
def hook_killed(project):
    suicide = r"printf '#!/bin/sh\nkill -KILL $$\n' >{hook} && chmod +x {hook}"
    return _with_a_broken_hook(project, "killed", suicide)


class Stage:
    """One agent's project. It runs each session once, when a scenario in it is first wanted."""

    def __init__(self, driver, root, **options):
        self._project = Project(driver, root, policy=POLICY, **options)
        self._played = {}

    def outcome(self, name):
        if name not in self._played:
            session = SCENARIOS[name].session
            plays = {n: s.play(self._project) for n, s in SCENARIOS.items() if s.session == session}
            steps = [step for play in plays.values() for step in next(play)]
            run = self._project.run(*steps)
            self._played |= {each: (play, run) for each, play in plays.items()}
        play, run = self._played[name]
        try:
            play.send(run)
        except StopIteration as end:
            return end.value
