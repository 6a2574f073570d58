import asyncio
import base64
import json
import os
import random
import socket
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import pytest

from support.unprivileged import hand_over, require_bubblewrap, unprivileged
from toolveto import Guard, Policy
from toolveto_tools import Executor, Request, Toolbox
from toolveto_tools.builtin.shell import BUBBLEWRAP, bash_tool
from toolveto_tools.builtin.shell._process import MAX_OUTPUT_BYTES, Capture

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests read /proc")

DLP = {"kind": "dlp", "scope": "*"}


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "a {cwd} project"
    folder.mkdir()
    return folder


def executor_for(root, rules=(), **options):
    toolbox = Toolbox(Guard.from_dict({"rules": list(rules)}))
    toolbox.register(bash_tool(root, **options))
    return Executor(toolbox, inline_chars=None)


def run(root, command, timeout=20, cwd=None, **options):
    request = Request("bash", {"command": command, "timeout": timeout}, cwd=cwd)
    return asyncio.run(executor_for(root, **options).execute(request))


def working_in(folder):
    """The live processes whose working folder this is."""
    found = []
    for link in Path("/proc").glob("[0-9]*"):
        try:
            if (link / "cwd").readlink() == folder:
                found.append(int(link.name))
        except OSError:
            continue
    return found


def assert_none_left(folder):
    deadline = time.monotonic() + 5
    while working_in(folder) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not working_in(folder)


def test_both_streams_come_back_in_order(root):
    result = run(root, r"pwd; echo b >&2; cat; printf '\xff'")
    assert (result.data, result.error) == (f"{root}\nb\n\ufffd", None)


def test_it_runs_where_the_policy_judged_it(root):
    (root / "sub").mkdir()
    assert run(root, "pwd", cwd=root / "sub").data == f"{root}/sub\n"


@pytest.mark.parametrize(("ending", "code"), [("exit 3", 3), ("kill -TERM $$", 143)])
def test_a_failure_keeps_its_output(root, ending, code):
    result = run(root, f"echo so far; {ending}")
    assert (result.data, result.error.code) == ("so far\n", "command_failed")
    assert result.error.details["exit_code"] == code


def test_only_a_few_variables_are_inherited(root, monkeypatch):
    monkeypatch.setenv("PRIVATE", "x")
    monkeypatch.setenv("LANG", "C")
    assert run(root, "echo $PRIVATE,$LANG").data == ",C\n"
    assert run(root, "echo $GIVEN,$LANG", env={"GIVEN": "y"}).data == "y,\n"


@pytest.mark.parametrize("timeout", [0, 601])
def test_the_timeout_has_bounds(root, timeout):
    assert "timeout" in run(root, "touch ran", timeout).error.message
    assert not (root / "ran").exists()


@pytest.mark.parametrize("command", ["echo \0", ": " + "x" * 3_000_000], ids=["nul", "long"])
def test_a_command_that_cannot_start_is_explained(root, command):
    assert run(root, command).error.code == "not_started"


def test_a_child_that_holds_the_pipe_ends_with_the_call(root):
    result = run(root, "sleep 60 & echo done")
    assert (result.data, result.error) == ("done\n", None)
    assert_none_left(root)


def test_a_child_that_escapes_does_not_hang_the_call(root):
    result = run(root, "setsid sh -c 'echo $$; exec sleep 60' & sleep 0.1")
    escaped = int(result.data)
    assert working_in(root) == [escaped]
    os.kill(escaped, 9)


def test_a_forking_flood_leaves_nothing_and_uses_little_memory(root):
    executor = executor_for(root)
    command = "trap '' TERM; for i in 1 2 3; do (yes & sleep 60) & done; timeout 60 sleep 60; wait"
    tracemalloc.start()
    try:
        result = asyncio.run(executor.execute(Request("bash", {"command": command, "timeout": 1})))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    produced = int(result.data.split("middle of ")[1].split()[0].replace(",", ""))
    assert result.error.code == "timeout"
    assert peak < 5_000_000 < produced
    assert_none_left(root)


@pytest.mark.parametrize("once_running", [True, False])
def test_cancelling_kills_everything(root, once_running):
    async def cancel():
        request = Request("bash", {"command": "sleep 60 & touch started; wait"})
        task = asyncio.create_task(executor_for(root).execute(request))
        while not ((root / "started").exists() if once_running else working_in(root)):
            assert not task.done()
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    assert_none_left(root)


def test_long_output_keeps_whole_lines_from_both_ends(root):
    result = run(root, "seq 200000")
    start, end = result.data.split("\n[truncated: the middle of 1,288,895 bytes is left out]\n")
    first, last = list(map(int, start.split())), list(map(int, end.split()))
    assert first == list(range(1, len(first) + 1))
    assert last == list(range(200_001 - len(last), 200_001))
    assert MAX_OUTPUT_BYTES - 200 < len(result.data) <= MAX_OUTPUT_BYTES
    assert result.metadata["truncated"]


@pytest.mark.parametrize("padding", range(3))
def test_a_cut_splits_no_character(padding):
    capture = Capture()
    capture.add(b"x" * padding + "€".encode() * 200_000 + b"x" * padding)
    text = capture.text(str)
    assert "\ufffd" not in text
    assert MAX_OUTPUT_BYTES - 200 < len(text.encode()) <= MAX_OUTPUT_BYTES


def private_key():
    body = base64.encodebytes(random.Random(0).randbytes(1200)).decode()
    return "-----BEGIN {0}-----\n{1}-----END {0}-----\n".format("PRIVATE KEY", body), body


@pytest.mark.parametrize(
    ("secret", "hidden", "rule"),
    [
        (*private_key(), DLP),
        ("pin one two six ", "one two six", {**DLP, "patterns": ["pin one two six"]}),
    ],
    ids=["lines", "words"],
)
def test_no_part_of_a_secret_is_left_at_a_cut(root, secret, hidden, rule):
    text = "".join(f"{secret}{'.' * 900} " for _ in range(500))
    if "\n" not in secret:  # Each cut's nearest space is inside a secret.
        text = secret * 3 + "." * 131_000 + f" {secret * 3}" + "." * 300_000
        text += f" {secret * 3}" + "." * 131_001
    (root / "log").write_text(text)
    result = run(root, "cat log", rules=[rule])
    assert len(result.data) > 70_000
    assert not [word for word in hidden.split() if word in result.data]
    assert "pin " not in result.data


def test_a_template_gets_the_command_as_one_argument(root):
    command = "a 'b' $(c) {root} {command}"
    result = run(root, command, sandbox="printf '[%s]' dir={root} {command}")
    assert result.data == f"[dir={root}][{command}]"


@pytest.mark.parametrize("template", ["", "jail", "{command}", ["sh", "-c", "jail {command}"]])
def test_a_template_that_would_paste_or_drop_the_command_is_refused(root, template):
    with pytest.raises(ValueError, match="argument of its own"):
        bash_tool(root, sandbox=template)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"require_sandbox": True}, "sandbox_required"),
        ({"sandbox": "no-such-sandbox {command}"}, "not_installed"),
    ],
)
def test_nothing_runs_without_the_sandbox_that_was_asked_for(root, options, code):
    assert run(root, "touch ran", **options).error.code == code
    assert not (root / "ran").exists()


@pytest.fixture(params=["bubblewrap", BUBBLEWRAP], ids=["built-in", "template"])
def bubblewrap(request):
    require_bubblewrap()
    return {"sandbox": request.param, "require_sandbox": True}


def test_bubblewrap_shows_the_root_and_nothing_beside_it(root, home, bubblewrap):
    (root.parent / "outside").write_text("private")
    (home / "notes").write_text("private")
    (root / "link").symlink_to(root.parent / "outside")
    command = f"echo in > made; cat link {home}/notes; echo x > ../outside; test -w /usr"
    result = run(root, command, **bubblewrap)
    assert (root / "made").read_text() == "in\n"
    assert result.data.count("No such file") == 2
    assert result.error.details["exit_code"] == 1
    assert (root.parent / "outside").read_text() == "private"


_UNDER_THE_PACK = """
import asyncio, sys
from toolveto import Guard
from toolveto_tools import Executor, Request, Toolbox
from toolveto_tools.builtin.shell import bash_tool

for sandbox in ("bubblewrap", None):
    toolbox = Toolbox(Guard.from_file("toolveto:coding-agent"))
    env = {"PATH": "/usr/bin:/bin", "MY_TOKEN": "given"}
    toolbox.register(bash_tool(".", sandbox=sandbox, env=env))
    result = asyncio.run(Executor(toolbox).execute(Request("bash", {"command": "sh job"})))
    print(result.text, "---")
"""


def test_the_policy_holds_for_a_script_in_the_built_in_sandbox(root, home):
    require_bubblewrap()
    main = root.parent / "main"
    git = ["git", "-c", "user.name=Kim", "-c", "user.email=kim@example.com", "-C", main]
    main.mkdir()
    for words in (
        ["init"],
        ["commit", "--allow-empty", "-m", "Begin"],
        ["worktree", "add", "-d", root],
    ):
        subprocess.run([*git, *words], check=True, capture_output=True)
    (root / ".env").write_text("PORT=81\n")
    (root / "job").write_text(
        ". ./.env; echo port $PORT $MY_TOKEN\n"
        "echo x > toolveto.toml && echo wrote the policy\n"
        f"test -e {main}/.git && echo saw the repository\n"
        "echo x > made && echo made a file\n"
    )
    hand_over(root.parent, home)
    command = unprivileged([sys.executable, "-c", _UNDER_THE_PACK], root.parent, home)
    inside, outside, _ = subprocess.check_output(command, cwd=root, text=True).split("---")
    assert "port 26590 given" in inside
    assert "made a file" in inside
    for text in ("port 81", "wrote the policy", "saw the repository"):
        assert text in outside
        assert text not in inside


def test_each_call_s_sandbox_follows_the_files_and_the_policy(root):
    require_bubblewrap()

    def hiding(name):
        test = {"param_path": "path", "op": "path", "value": name}
        return {"rules": [{"kind": "denylist", "scope": "read", "matcher": test}]}

    toolbox = Toolbox(guard := Guard.from_dict(hiding("a")))
    toolbox.register(bash_tool(root, sandbox="bubblewrap"))

    def read():
        return asyncio.run(Executor(toolbox).execute(Request("bash", {"command": "cat a b"}))).data

    (root / "b").write_text("B")
    assert "B" in read()
    (root / "a").write_text("A")
    assert read() == "B"
    guard.reload(Policy.from_dict(hiding("b")))
    assert read() == "A"


def test_a_cancelled_call_leaves_nothing_of_its_sandbox(root):
    require_bubblewrap()
    executor = executor_for(root, sandbox="bubblewrap")

    async def cancel_after(steps):
        call = asyncio.ensure_future(executor.execute(Request("bash", {"command": "sleep 60"})))
        await asyncio.sleep(steps / 100)
        call.cancel()
        await asyncio.wait([call])

    for steps in (0, 1, 3, 10, 30):
        asyncio.run(cancel_after(steps))
        assert not list(root.iterdir())
    assert_none_left(root)


def test_bubblewrap_has_no_network(root, bubblewrap):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert run(root, command).error is None
        assert run(root, command, **bubblewrap).error.code == "command_failed"


@pytest.mark.parametrize("ending", ["true", "sleep 60"])
def test_bubblewrap_ends_even_a_daemon(root, bubblewrap, ending):
    command = f"setsid sh -c 'touch up; sleep 60' & until test -e up; do :; done; {ending}"
    run(root, command, timeout=1, **bubblewrap)
    assert (root / "up").exists()
    assert_none_left(root)


@pytest.mark.parametrize("layout", ["compact", "indented", "lines"])
@pytest.mark.parametrize("born", [range(20_000), [0], [19_999]], ids=["all", "first", "last"])
def test_fields_are_masked_in_json_that_is_cut(root, layout, born):
    people = [{"name": f"person {n}"} for n in range(20_000)]
    for n in born:
        people[n]["dob"] = "1984-02-29"
    text = {
        "compact": json.dumps({"people": people}),
        "indented": json.dumps(people, indent=2),
        "lines": "\n".join(map(json.dumps, people)),
    }[layout]
    (root / "people").write_text(text)
    shown = run(root, "cat people", rules=[DLP | {"fields": ["**.dob"]}]).data
    assert ("1984" in shown.replace("person 1984", ""), "person 2000" in shown) == (False, True)
    assert "[truncated: " in shown


def test_a_rule_for_fields_keeps_the_end_of_other_output(root):
    command = "for n in $(seq 30000); do echo [$n/30000] building; done"
    shown = run(root, command, rules=[DLP | {"fields": ["dob"]}]).data
    assert shown.endswith("[30000/30000] building\n")
