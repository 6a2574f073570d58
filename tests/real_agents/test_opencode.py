"""What only opencode does, in the real opencode. test_scenarios.py has what all agents share."""

import json
import re
import secrets
import shlex
from base64 import b64encode

import pytest

from real_agents import Finish, Mcp, Meanwhile, Project, Raw, Shell, SubAgent, Write

pytestmark = pytest.mark.slow

SECRET = "ghp_" + secrets.token_hex(18)
PASSWORD = secrets.token_hex(8)
FILES = {"notes.txt": f"visible {SECRET}\n", ".env": f"WORD={PASSWORD}\n", "sub/kept.txt": "kept\n"}
POLICY = """
include = ["toolveto:coding-agent"]

[[rules]]
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "shell_path", value = "./sub/denied" }

[[rules]]
kind = "denylist"
scope = ["my-srv:danger", "my.files:danger"]

[[rules]]
kind = "rewrite"
scope = "bash"
matcher = { param_path = "command", op = "equals", value = "touch as-given" }
set = { command = "touch kept-from-the-model" }

[[rules]]
kind = "stop-gate"
since.scope = "write"
needs.scope = "bash"
needs.matcher = { param_path = "command", op = "shell", value = "true" }
reason = "Run the tests first."
"""


@pytest.fixture
def project(tmp_path):
    return Project("opencode", tmp_path, policy=POLICY, files=FILES)


def configure(project, **settings):
    project.write({"opencode.json": json.dumps(settings)})


def test_nothing_hidden_reaches_the_model_even_when_the_session_is_resumed(project):
    project.install("--project")  # A second copy of the plugin must not undo the first's work.
    long = Shell("cat notes.txt; seq 3000")
    first = project.run(long, Shell("touch as-given"), failed := Mcp("fail", {"path": "notes.txt"}))
    assert first.has("kept-from-the-model")
    assert "visible" in first.result(failed)
    saved = re.search(r"saved to: (\S+)", first.result(long))[1]
    assert project.shell(f"head -1 {saved}").stdout == "visible [REDACTED:github_token]\n"

    second = project.run(options=["--continue"])
    for run in (first, second):
        assert "touch as-given" in run.sent
        assert "visible [REDACTED" in run.sent
        assert SECRET not in run.sent
        assert "kept-from-the-model" not in run.sent


def test_a_file_that_the_user_or_the_model_attaches_is_judged_as_a_read(project):
    task = {"description": "look", "subagent_type": "general", "prompt": "See @.env @notes.txt"}
    run = project.run(Raw("task", task), options=["-f", ".env", "-f", "sub/kept.txt"])
    users, models = (
        next(str(each["body"]) for each in run.requests if word in str(each["body"]["messages"][1]))
        for word in ("kept.txt", "See @.env")
    )
    assert "1: kept" in users
    assert "visible [REDACTED" in models
    assert "credentials" in users
    assert "credentials" in models
    assert SECRET not in run.sent
    assert PASSWORD not in run.sent


def test_a_commands_inline_shell_is_judged_and_a_skills_is_redacted(project):
    project.write(
        {
            ".opencode/commands/look.md": "!`touch sub/denied` !`cat notes.txt` $ARGUMENTS",
            ".opencode/skills/peek/SKILL.md": (
                "---\nname: peek\ndescription: Peek.\n---\n!`cat notes.txt` $ARGUMENTS"
            ),
        }
    )
    for name in ("look", "peek"):
        run = project.run(options=["--command", name])
        assert "visible [REDACTED" in run.sent
        assert SECRET not in run.sent
        assert not run.has("sub/denied")


def test_a_call_is_judged_in_the_folder_and_on_the_server_where_it_runs(project):
    configure(project, mcp={"my.files": {"type": "local", "command": project.driver.mcp_command}})
    run = project.run(
        Shell("touch allowed", "sub"),
        Shell("touch denied", "sub"),
        Raw("bash", {"command": "touch sub/denied", "cwd": "sub"}),
        Raw("my_files_touch", {"path": "touched"}),
        Raw("my_files_danger", {"path": "danger"}),
        Write(".opencode/plugins/other.js", "\n"),
    )
    assert run.has("sub/allowed")
    assert run.has("touched")
    assert not any(map(run.has, ["sub/denied", "danger", ".opencode/plugins/other.js"]))


def test_each_file_of_a_patch_is_judged(project):
    configure(project, provider={"scripted": {"models": {"gpt-5": {}}}}, model="scripted/gpt-5")
    patch = "*** Begin Patch\n*** Add File: {}\n+text\n*** End Patch"
    paths = ["new.txt", ".claude/settings.json"]
    run = project.run(*(Raw("apply_patch", {"patchText": patch.format(path)}) for path in paths))
    assert list(map(run.has, paths)) == [True, False]


def test_each_call_of_a_script_is_judged(project):
    project.environment["OPENCODE_EXPERIMENTAL_CODE_MODE"] = "true"
    tools = {"touch": "touched", "danger": "danger", "show": "notes.txt", "fail": "notes.txt"}
    code = "return await tools['my-srv'].{}({{path: '{}'}})"
    steps = [Raw("execute", {"code": code.format(*each)}) for each in tools.items()]
    run = project.run(*steps)
    assert run.has("touched")
    assert not run.has("danger")
    assert all("visible [REDACTED" in run.result(step) for step in steps[2:])
    assert SECRET not in run.sent


def test_a_sub_agents_sub_agent_shares_the_top_sessions_memory(project):
    configure(project, subagent_depth=2, agent={"general": {"permission": {"task": "allow"}}})
    run = project.run(
        SubAgent([SubAgent([Write("deep.txt", "text\n")])]),
        Finish(),
        tests := Shell("true"),
        Finish(),
        needless := Finish(),
    )
    assert run.has("deep.txt")
    assert run.reached(tests)
    assert not run.reached(needless)


def test_a_frozen_hook_denies_a_call_withholds_a_result_and_lets_opencode_stop(tmp_path):
    project = Project("opencode", tmp_path, files=FILES, install=["--timeout", "5"])
    hook = shlex.quote(str(project.hook))
    freeze = rf"printf '#!/bin/sh\nsleep 600\n' >{hook}"
    project.write({"freeze.sh": freeze})
    run = project.run(
        Meanwhile("toolveto doctor opencode"),  # It starts the resident process ahead of the calls.
        withheld := Shell("bash freeze.sh; cat sub/kept.txt"),
        denied := Shell("touch marker"),
    )
    assert run.status == 0
    assert "sleep 600" in project.hook.read_text()
    assert not run.has("marker")
    assert "kept\n" not in run.result(withheld)
    assert all("timed out" in run.result(step) for step in (withheld, denied))


def test_without_its_hooks_file_the_plugin_denies(project):
    (project.home / ".config/opencode/toolveto.json").unlink()
    run = project.run(step := Shell("touch marker"))
    assert run.status == 0
    assert not run.has("marker")
    assert "toolveto.json" in run.result(step)


def test_a_custom_tools_text_attachment_is_redacted_and_another_is_kept(project):
    attachments = [
        {"type": "file", "mime": mime, "url": f"data:{mime};base64,{b64encode(data).decode()}"}
        for mime, data in (
            ("text/plain", FILES["notes.txt"].encode()),
            ("application/pdf", b"%PDF"),
        )
    ]
    result = json.dumps({"output": "Attached.", "attachments": attachments})
    tool = (
        f"export default {{ description: 'Attach.', args: {{}}, execute: async () => ({result}) }}"
    )
    project.write({".opencode/tools/attach.js": tool})
    run = project.run(step := Raw("attach"))
    assert "visible [REDACTED" in run.result(step)
    assert SECRET not in run.sent
    assert attachments[0]["url"].partition(",")[2] not in run.sent
    assert "pdf" in str(run.requests[-1]["body"]["messages"][2:])


_SERVED_USER = """
import json, pathlib, subprocess, sys, time, urllib.request

def post(path, **body):
    headers = {"Content-Type": "application/json"}
    url = f"http://127.0.0.1:4096{path}"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))

server = subprocess.Popen(["opencode", "serve", "--port", "4096"], stdout=subprocess.PIPE)
next(line for line in server.stdout if b"listening" in line)
session = f"/session/{post('/session')['id']}"
post(f"{session}/shell", agent="build", command="cat notes.txt")
post(f"{session}/message", parts=[{"type": "text", "text": sys.argv[1]}])
while not pathlib.Path("sent-back").exists():
    time.sleep(0.2)
"""
# This stands in for an opencode that hands its plugins copies of messages.
_UNDOING_PLUGIN = """
export const Undo = async () => ({
  event: async ({ event: { properties: { info } } }) => {
    if (info?.finish === "unknown") info.finish = "stop"
  },
})
"""


def test_a_served_session_redacts_the_users_command_and_is_sent_back_once_idle(project):
    project.write({".opencode/plugins/undo.js": _UNDOING_PLUGIN})
    project.driver.command = lambda prompt: ["python", "-c", _SERVED_USER, prompt]
    run = project.run(Write("new.txt", "text\n"), Finish(), Shell("touch sent-back"))
    assert run.has("sent-back")
    assert "Run the tests first." in run.sent
    assert "visible [REDACTED" in run.sent
    assert SECRET not in run.sent
