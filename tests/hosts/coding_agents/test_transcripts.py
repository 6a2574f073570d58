"""The files in transcripts/ are the real agents', with neutral paths and without prompts.

The records that are composed here follow older versions, and other people's accounts of them.
"""

import contextlib
import gzip
import hashlib
import json
import shutil
import sqlite3
import tomllib
import tracemalloc
from pathlib import Path

import pytest

from support.cli_fixtures import cli, install, project, write  # noqa: F401
from toolveto import Call, Guard
from toolveto_coding_agents._agents.codex.script import Site, sites_in
from toolveto_common import default_log, portable
from toolveto_common.replaying.sources import read_traces
from toolveto_common.replaying.transcripts import History

# ruff: noqa: F811 (the fixtures are imported)

STORED = Path(__file__).with_name("transcripts")
FOLDERS = {
    "claude-code": ".claude",
    "codex": ".codex",
    "codex-direct": ".codex",
    "gemini": ".gemini",
    "copilot": ".copilot",
}
RESET = "git reset --hard"
PATCH = "*** Begin Patch\n*** Add File: a.txt\n+a\n*** Add File: .env\n+b\n*** End Patch"
AFTER_TESTS = """
[[rules]]
kind = "requires"
scope = "bash"
matcher = { param_path = "command", op = "shell", value = "git push" }
first.scope = "bash"
first.matcher = { param_path = "command", op = "shell", value = "pytest" }
"""


@pytest.fixture
def stored(home):
    """Put an agent's stored history in the home folder, and return its main file."""

    def stored(name):
        shutil.copytree(STORED / name, home / FOLDERS[name], dirs_exist_ok=True)
        return min((home / FOLDERS[name]).rglob("*.jsonl"), key=lambda p: (len(p.parts), p.name))

    return stored


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def at(second):
    return f"2026-01-31T09:00:{second:02}Z"


def gist(outcome):
    assert outcome.status == 0, outcome
    return [
        (each["tool"], each["args"].get("command"), each["verdict"]) for each in outcome.records
    ]


def commands(outcome):
    return [command for _, command, _ in gist(outcome)]


@pytest.fixture
def replay(cli, write):
    def replay(content, *options):
        return cli("replay", write("t.jsonl", content), "--format", "jsonl", *options)

    return replay


@pytest.mark.parametrize("name", FOLDERS)
def test_a_real_transcript_is_read_with_its_sub_agents(stored, name, capsys):
    main = stored(name)
    steps = list(read_traces([str(main)]))
    assert capsys.readouterr().err == ""
    shell = [step for step in steps if step.call.tool == "bash"]
    stopped = "cat .env" if name == "gemini" else RESET
    assert [
        (step.call.args["command"], bool(step.result.error), step.denied)
        for step in shell
        if step.call.args["command"] != "cat a.txt"
    ] == [
        ("touch m; echo hi", False, False),
        ("echo oops; exit 3", True, False),
        (stopped, True, True),
        ("touch sub; echo insub", False, False),
        ("ls", False, False),
    ]
    changes = [step.call for step in steps if step.call.tool in ("edit", "write")]
    assert [(call.tool, Path(call.args["path"]).name) for call in changes] == [
        ("edit", "a.txt"),
        ("write", "b.txt"),
        ("write", "subw.txt"),
    ]
    from_mcp = [step for step in steps if "server" in step.call.context]
    assert [bool(step.result.error) for step in from_mcp] == [False, True]
    assert len({step.call.session for step in steps}) == 1
    assert {(step.call.cwd, step.call.root) for step in steps} == {("/srv/project",) * 2}

    found = list(read_traces([], History(None, Path("/srv/project"))))
    assert [step.call for step in found] == [step.call for step in steps]


def test_the_history_is_one_command_and_changes_nothing(cli, stored, home):
    for name in FOLDERS:
        stored(name)
    before = {path: path.lstat().st_mtime_ns for path in home.rglob("*")}
    outcome = cli("replay", "--history", "--all-projects")
    assert outcome.status == 0
    denied, asked = outcome.out.split("\n\n")[:2]
    assert denied.startswith("deny  credential-files-in-shell  1 call\n")
    assert "gemini  ~/.gemini/tmp/project/chats/session-" in denied
    assert asked.startswith("ask  discard-git-work  4 calls\n")
    assert f'4  bash command="{RESET}"' in asked
    assert "2 sessions of codex" in outcome.err
    assert {path: path.lstat().st_mtime_ns for path in home.rglob("*")} == before

    one = cli("replay", "--history", "gemini", "--all-projects", "--format", "jsonl")
    assert all(".gemini" in each["file"] for each in one.records)
    assert "Add --all-projects" in cli("replay", "--history").refusal
    assert "Name one of" in cli("replay", "--history", "claud").refusal
    assert "Name its files" in cli("replay", "--history", "cursor").refusal
    assert "--history" in cli("replay").refusal


def test_learn_and_diff_read_the_history(cli, stored, write):
    stored("claude-code")
    learned = cli("learn", "--history", "--all-projects")
    assert "Skipped 1 denied call" in learned.err
    assert "file_path" not in learned.out
    assert tomllib.loads(learned.out)["include"] == ["toolveto:coding-agent"]
    scopes = str([rule["scope"] for rule in tomllib.loads(learned.out)["rules"]])
    assert "'bash'" in scopes
    assert "Bash" not in scopes
    empty = write("empty.toml", "rules = []")
    changes = cli("diff", empty, "toolveto:coding-agent", "--history", "--all-projects")
    assert changes.status == 1
    assert "12 calls: 0 loosened, 1 tightened, 11 unchanged" in changes.out


# Claude Code


def turn(kind, block, second, **fields):
    message = {"role": kind, "content": [block]}
    about = {"sessionId": "s", "cwd": "/srv/project", "timestamp": at(second)}
    return {"type": kind, "message": message, **about, **fields}


def asks(command, call_id, second=0, **fields):
    block = {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command}}
    return turn("assistant", block, second, **fields)


def gets(call_id, text="ok", is_error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}
    return turn("user", block, 0, **fields)


def progress(inner, *earlier):
    data = {"type": "agent_progress", "message": inner, "normalizedMessages": list(earlier)}
    return {"type": "progress", "sessionId": "s", "parentToolUseID": "task", "data": data}


def test_progress_records_and_a_line_with_two_objects_are_judged_as_bash(replay):
    inner = asks(RESET, "b", 2)
    content = (
        jsonl({"type": "summary", "summary": "Tidy", "leafUuid": "x"}, asks("ls", "a", 1))
        + jsonl(progress(inner), progress(gets("b"), inner))
        + json.dumps(gets("a"))
        + jsonl(asks("cat .env", "c", 3), asks("pwd", "d", 4, isSidechain=True))
    )
    outcome = replay(content)
    assert gist(outcome) == [
        ("bash", "ls", "allow"),
        ("bash", RESET, "ask"),
        ("bash", "cat .env", "deny"),
        ("bash", "pwd", "allow"),
    ]
    assert "t.jsonl:5: holds 2 records" in outcome.err
    assert "not read" not in outcome.err


WHOLE = json.dumps(asks("cat café", "x", 1), ensure_ascii=False).encode()


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("line", "kept", "is_loss"),
    [
        (WHOLE[:90], [], True),
        (WHOLE[90:], [], True),
        (WHOLE[:90] + WHOLE, ["cat café"], True),
        (WHOLE + WHOLE[:90], ["cat café"], True),
        (WHOLE.replace("é".encode(), b"\xff"), ["cat caf\ufffd"], False),
        (b"\0" * 50 + WHOLE, ["cat café"], False),
        (b'{"type": "user", "type": "user"}', [], True),
        (b'{"a":' * 100_000, [], True),
    ],
    ids=["end", "start", "then whole", "after whole", "bytes", "zeros", "key", "deep"],
)
def test_a_damaged_line_is_named_and_the_rest_is_read(replay, line, kept, is_loss, is_first):
    before = b"" if is_first else jsonl({"type": "queue-operation", "sessionId": "s"}).encode()
    outcome = replay(before + line + b"\n" + jsonl(asks(RESET, "y", 2)).encode())
    assert commands(outcome) == [*kept, RESET]
    assert f"t.jsonl:{1 if is_first else 2}: " in outcome.err
    assert ("not read" in outcome.err) == is_loss


@pytest.mark.parametrize(
    "odd", [[1], "text", {"type": "user", "message": 7}, asks("ls", "z", cwd=7)]
)
def test_an_odd_record_is_named_and_fails_a_diff(replay, cli, write, odd):
    outcome = replay(jsonl(asks("ls", "a"), odd))
    assert commands(outcome) == ["ls"]
    assert "t.jsonl:2: is a record of a form" in outcome.err
    assert (
        cli("diff", write("p.toml", "rules = []"), "toolveto:coding-agent", "t.jsonl").status == 1
    )


def test_a_call_that_the_hook_could_not_read_is_denied(replay):
    [record] = replay(jsonl(asks(None, "a"))).records
    assert (record["verdict"], record["rule"]) == ("deny", "guard")


def test_a_copied_call_counts_once_and_a_reused_id_does_not(cli, write, home, project):
    folder, here = home / ".claude/projects/p", {"cwd": str(project)}
    unique = "toolu_01AbCdEfGhIjKlMnOpQrStUv"
    first, inner = asks("echo 1", unique, 1, **here), asks("echo 2", "b", 2, **here)
    again = [asks("echo 3", "c", second, **here) for second in (3, 4)]
    write(folder / "s.jsonl", jsonl(first, progress(inner), *again))
    # This sub-agent works in a folder outside the project.
    elsewhere = {"cwd": "/srv/worktree", "timestamp": at(5)}
    write(folder / "s/subagents/agent-1.jsonl", jsonl(inner | elsewhere, asks("echo 4", "d", 6)))
    resumed = [first | {"timestamp": at(7)}, asks("echo 3", "c", 8, **here)]
    write(folder / "t.jsonl", jsonl(*(each | {"sessionId": "t"} for each in resumed)))
    write(folder / "other.jsonl", jsonl(asks("echo 5", "e", sessionId="other")))
    write(folder / "broken.jsonl", '{"type": "user", "mess')
    outcome = cli("replay", "--history", "--format", "jsonl")
    assert commands(outcome) == ["echo 1", "echo 2", "echo 3", "echo 3", "echo 4", "echo 3"]
    assert "broken.jsonl:1: is not valid JSON" in outcome.err


@pytest.mark.parametrize(
    ("result", "verdict"),
    [([gets("b")], "allow"), ([gets("b", "Exit code 1", is_error=True)], "deny"), ([], "deny")],
)
def test_only_a_sub_agents_success_opens_its_parents_gate(replay, write, result, verdict):
    write("t/subagents/agent-1.jsonl", jsonl(asks("pytest", "b", 2), *result))
    content = jsonl(asks("git push", "a", 1), asks("git push", "c", 3))
    outcome = replay(content, "-p", write("p.toml", AFTER_TESTS))
    assert [each for _, _, each in gist(outcome)] == ["deny", "allow", verdict]


def test_a_large_history_is_read_in_flat_memory(write):
    def peak(count):
        pairs = [(asks("ls", f"c{n}", 1), gets(f"c{n}", "x" * 1_200_000)) for n in range(count)]
        name = write("t.gz", gzip.compress(jsonl(*(r for pair in pairs for r in pair)).encode(), 1))
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_traces([name])) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(16) < peak(4) + 1_000_000


# Codex


def rollout(*payloads, **meta):
    header = {"type": "session_meta", "payload": {"id": "s", "cwd": "/srv/project", **meta}}
    is_event = ("item_completed", "patch_apply_end", "mcp_tool_call_end")
    kinds = ["event_msg" if each["type"] in is_event else "response_item" for each in payloads]
    return jsonl(header, *({"type": k, "payload": p} for k, p in zip(kinds, payloads, strict=True)))


def function(name, call_id="a", **arguments):
    fields = {"name": name, "call_id": call_id, "arguments": json.dumps(arguments)}
    return {"type": "function_call", **fields}


def returns(output, call_id="a"):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def script(source):
    return {"type": "custom_tool_call", "name": "exec", "call_id": "a", "input": source}


def ran(command, status=0):
    item = {"type": "CommandExecution", "id": f"exec-{command}", "exit_code": status}
    words = {"command": ["/bin/bash", "-lc", command], "cwd": "file:///srv/project/my%20app"}
    return {"type": "item_completed", "item": item | words}


@pytest.mark.parametrize(
    ("source", "sites"),
    [
        ("await tools.a({cmd: 'x\\n\\u00e9', n: 1_000,})", [Site("a", {"cmd": "x\né", "n": 1000})]),
        ('const cmd = "l" + `s`; tools["a"]({cmd})', [Site("a", {"cmd": "ls"})]),
        ("tools.a(['x', 'y'].join('\\n')); tools.b()", [Site("a", "x\ny"), Site("b", {})]),
        ("tools.a(String.raw`\\d`)", [Site("a", "\\d")]),
        ("// tools.a(1)\ntext('tools.a(1)'.replace(/'/g, '')); x.tools.a(1)", []),
        ("tools.a({cmd: `rm ${x}`})", [Site("a")]),
        ("tools.a({cmd: 'ls' + x}); tools.a({...x})", [Site("a"), Site("a")]),
        ("const c = 'ls'.repeat(2); tools.a(c)", [Site("a")]),
        ("let c = 'ls'; c = x; tools.a(c)", [Site("a")]),
        ("const c = 'ls'; all.map((c) => tools.a(c))", [Site("a")]),
        ("const t = tools; tools[name](1); `${tools.a(1)}`", [Site(None)] * 3),
    ],
)
def test_a_script_is_read_without_guessing(source, sites):
    assert sites_in(source) == sites


def test_computed_calls_come_from_codexs_own_records(write, capsys):
    loop = script("for (const cmd of all) await tools.exec_command({cmd})")
    name = write("t", rollout(loop, ran("ls"), ran(RESET, 1), returns("Script completed")))
    assert [
        (s.call.args["command"], s.call.cwd, bool(s.result.error)) for s in read_traces([name])
    ] == [
        ("ls", "/srv/project/my app", False),
        (RESET, "/srv/project/my app", True),
    ]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "after",
    [
        [returns("Script completed")],
        [
            ran("ls"),
            returns("Script failed\nScript error:\nCommand blocked by PreToolUse hook: No"),
        ],
        [],
    ],
)
def test_a_computed_call_with_no_record_is_reported(replay, after):
    outcome = replay(rollout(script("await tools.exec_command({cmd: pick()})"), *after))
    assert "t.jsonl:2: has a script that computes a call" in outcome.err
    assert "1 place not read" in outcome.err


def test_a_slow_or_rewritten_command_counts_once(replay):
    source = "await tools.exec_command({cmd: 'make'}); await tools.exec_command({cmd: 'pytest'})"
    outcome = replay(
        rollout(script(source), ran("make -j1"), returns("Script completed"), ran("pytest", 1))
    )
    assert commands(outcome) == ["make", "pytest"]
    assert ["error" in each["result"] for each in outcome.records] == [False, True]


@pytest.mark.parametrize(("program", "judged"), [("bash -i", [RESET]), ("python", [])])
def test_what_is_typed_into_a_shell_is_judged(replay, program, judged):
    typed = {"session_id": 7, "chars": f"{RESET}\n"}
    direct = [
        function("exec_command", cmd=program),
        returns("Chunk ID: a\nProcess running with session ID 7\nOutput:\n"),
        function("write_stdin", "b", **typed),
    ]
    scripted = [
        script(f"text(await tools.exec_command({{cmd: '{program}'}}))"),
        returns('Script completed\n{"session_id":7}'),
        script(f"await tools.write_stdin({json.dumps(typed)})") | {"call_id": "b"},
    ]
    for items in direct, scripted:
        outcome = replay(rollout(*items))
        assert commands(outcome) == [program, *judged]
        assert ("types into a running program" in outcome.err) == (not judged)


def test_older_rollouts_are_read(replay, write):
    old_output = json.dumps({"output": "FAILED", "metadata": {"exit_code": 1}})
    running = "Chunk ID: a\nProcess running with session ID 7\nOutput:\n"
    changes = {"/srv/project/.env": {"type": "add", "content": "a"}}
    items = [
        function("shell", command=["bash", "-lc", "pytest"]),
        returns(old_output),
        function("shell_command", "b", command="git push"),
        function("exec_command", "c", cmd="pytest"),
        returns(running, "c"),
        function("write_stdin", "d", session_id=7, chars=""),
        returns("Chunk ID: b\nProcess exited with code 0\nOutput:\n", "d"),
        {"type": "local_shell_call", "call_id": "e", "action": {"command": ["git", "push"]}},
        function("shell", "f", command=["apply_patch", PATCH]),
    ]
    policy = write("p.toml", 'include = ["toolveto:coding-agent"]' + AFTER_TESTS)
    expected = [
        ("bash", "pytest", "allow"),
        ("bash", "git push", "deny"),
        ("bash", "pytest", "allow"),
        ("bash", "git push", "allow"),
        ("write", None, "allow"),
        ("write", None, "deny"),
    ]
    header = {"id": "s", "timestamp": at(0), "instructions": None}
    for content in rollout(*items), jsonl(header, *items), {"session": header, "items": items}:
        assert gist(replay(content, "-p", policy)) == expected
    patched = {"type": "patch_apply_end", "call_id": "x", "success": True, "changes": changes}
    assert gist(replay(rollout(script("tools.apply_patch(p)"), patched))) == [expected[-1]]


def test_no_file_of_a_denied_patch_is_remembered(replay, write):
    quota = '[[rules]]\nkind = "quota"\nscope = "write"\nmax = 1'
    policy = write("p.toml", f'include = ["toolveto:coding-agent"]\n{quota}')
    alone = PATCH.replace("*** Add File: .env\n+b\n", "")
    patches = [
        function("apply_patch", str(n), input=p) for n, p in enumerate([PATCH, alone, alone])
    ]
    verdicts = [each for _, _, each in gist(replay(rollout(*patches), "-p", policy))]
    assert verdicts == ["allow", "deny", "allow", "deny"]


def test_an_older_sub_agent_has_the_session_of_its_first_ancestor(cli, write):
    for own, parent in ("a", None), ("b", "a"), ("c", "b"):
        source = {"subagent": {"thread_spawn": {"parent_thread_id": parent}}}
        call = function("exec_command", cmd=f"echo {own}")
        write(f"2026/01/0{ord(own) - 96}/rollout-{own}.jsonl", rollout(call, id=own, source=source))
    records = cli("replay", "2026/01/01/rollout-a.jsonl", "--format", "jsonl").records
    assert [each["session"] for each in records] == ["a"] * 3


# Others


def test_an_older_gemini_chat_is_one_object_that_has_a_hash_of_its_project(
    cli, write, home, project
):
    call = {"id": "a", "name": "run_shell_command", "args": {"command": RESET}, "status": "success"}
    digest = hashlib.sha256(bytes(project)).hexdigest()
    chat = {"sessionId": "s", "projectHash": digest}
    chat["messages"] = [{"id": "m", "type": "gemini", "toolCalls": [call]}]
    write(home / f".gemini/tmp/{digest}/chats/session-1.json", json.dumps(chat, indent=2))
    assert gist(cli("replay", "--history", "--format", "jsonl")) == [("bash", RESET, "ask")]


@pytest.fixture
def database(home):
    path = home / ".local/share/opencode/opencode.db"
    path.parent.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript((STORED / "opencode.sql").read_text())
        connection.execute("PRAGMA journal_mode = WAL")
    return path


def test_opencodes_database_is_read_and_left_as_it_is(cli, database):
    before = database.read_bytes()
    found = cli("replay", "--history", "--all-projects", "--format", "jsonl")
    assert found.records == cli("replay", database, "--format", "jsonl").records
    assert [tool for tool, _, _ in gist(found)] == [
        *("bash", "bash", "bash", "read", "edit", "write", "my-srv:show", "my-srv:fail"),
        *("agent", "bash", "write", "bash"),
    ]
    assert gist(found)[2] == ("bash", RESET, "ask")
    assert "status 3" in found.records[1]["result"]["error"]["message"]
    assert "1 session of opencode" in found.err
    assert (list(database.parent.iterdir()), database.read_bytes()) == ([database], before)


def test_opencodes_exports_and_older_files_hold_the_same(cli, write, database):
    expected = gist(cli("replay", database, "--format", "jsonl"))
    storage, exports = database.parent / "storage", []
    with contextlib.closing(sqlite3.connect(database)) as connection:

        def rows(table, key, value):
            query = f"SELECT id, data FROM {table} WHERE {key} = ?"
            return [(id, json.loads(data)) for id, data in connection.execute(query, (value,))]

        for id, parent in connection.execute("SELECT id, parent_id FROM session").fetchall():
            info, messages = {"id": id, "parentID": parent, "directory": "/srv/project"}, []
            write(storage / f"session/global/{id}.json", info)
            for message, about in rows("message", "session_id", id):
                parts = rows("part", "message_id", message)
                messages.append({"info": about, "parts": [part for _, part in parts]})
                write(storage / f"message/{id}/{message}.json", about)
                for name, part in parts:
                    write(storage / f"part/{message}/{name}.json", part)
            exports.append(write(id, json.dumps({"info": info, "messages": messages}, indent=2)))
    history = ("replay", "--history", "--all-projects", "--format", "jsonl")
    assert gist(cli("replay", *exports, "--format", "jsonl")) == expected
    assert gist(cli(*history)) == expected  # An upgrade leaves the files beside the database.
    database.write_bytes(database.read_bytes()[:200])
    assert gist(damaged := cli(*history)) == expected
    assert "opencode.db" in damaged.err


def test_a_plain_history_with_an_agents_tools_gets_portable_names(replay):
    def history(name, given):
        block = {"type": "tool_use", "id": "a", "name": name, "input": given}
        return {"messages": [{"role": "assistant", "content": [block]}]}

    assert gist(replay(history("Bash", {"command": RESET}))) == [("bash", RESET, "ask")]
    assert gist(replay(history("exec_command", {"cmd": RESET}))) == [("bash", RESET, "ask")]
    assert gist(replay(history("Read", {"isbn": "1"}))) == [("Read", None, "allow")]
    # Any program may have a tool of this name, and its guard would not rename it.
    outcome = replay(history("read_file", {"path": ".env"}))
    assert "calls read_file, which the rules for read do not cover" in outcome.err
    assert "calls Bash, which" in replay(jsonl({"tool": "Bash", "args": {"command": RESET}})).err


THIRD_PARTY = """
from toolveto_coding_agents._agents.claude_code import ClaudeCode
from toolveto_coding_agents.transcripts import Request, TranscriptReader

class AcmeReader(TranscriptReader):
    agent = "acme"

    @classmethod
    def files(cls):
        return cls.home().glob("*.acme")

    @classmethod
    def recognises(cls, record):
        return "acme" in record

    def read(self, record):
        yield Request("1", "run", {"cmd": record["acme"]}, "s", root="/srv/project")

class Acme(ClaudeCode):
    name = "acme"
    tools = {"run": "bash"}

    def transcript_reader(self):
        return AcmeReader
"""


def test_a_third_partys_agent_joins_in(cli, replay, write, install, home, request):
    install("acme_agent", "[toolveto.coding_agents]\nacme = acme_agent:Acme", THIRD_PARTY)
    for cached in filter(lambda each: hasattr(each, "cache_clear"), vars(portable).values()):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    assert gist(replay(jsonl({"acme": RESET}))) == [("bash", RESET, "ask")]
    write(home / ".claude/1.acme", jsonl({"acme": RESET}))
    assert "1 session of acme" in cli("replay", "--history", "acme", "--all-projects").err


def test_the_hooks_own_log_is_one_command(cli, write):
    assert "no hook has logged" in cli("replay", "--log").refusal
    rules = [{"kind": "ask", "scope": "bash"}]
    with Guard.from_dict({"rules": rules}) as guard, default_log.kept_for(guard):
        fields = {"session": "s", "context": {"host": "codex"}}
        guard.admit(Call("write", {"path": "a", "content": "wipe"}, **fields))
        guard.admit(Call("bash", {"command": RESET, "description": "One"}, **fields), wait=False)
    *_, paused = map(json.loads, default_log.path().read_text().splitlines())
    retry = {
        "outcome": "admitted",
        "call_id": "new",
        "args": {"command": RESET, "description": "2"},
    }
    with default_log.path().open("a") as log:
        log.write(jsonl(paused | retry))
    replayed = cli("replay", "--log", "--format", "jsonl")
    assert gist(replayed) == [("write", None, "allow"), ("bash", RESET, "ask")]
    assert {s.call.context["host"] for s in read_traces([str(default_log.path())])} == {"codex"}

    def policy(name, argument):
        matcher = {"param_path": argument, "op": "contains", "value": "wipe"}
        return write(name, {"rules": [{"kind": "denylist", "scope": "write", "matcher": matcher}]})

    none = write("none.json", {"rules": []})
    assert "1 not judged" in cli("diff", none, policy("content.json", "content"), "--log").out
    assert cli("diff", none, policy("path.json", "path"), "--log").status == 0
