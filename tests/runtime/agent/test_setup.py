import os
import subprocess
import sys

import pytest

from support.scripted_openai import ScriptedOpenAI, calls, say
from toolveto_agent._frontends.config import load_config
from toolveto_agent._frontends.setup import Agents
from toolveto_cli import main

SERVER = """
import os, sys
from mcp.server import MCPServer

server = MCPServer("places")

@server.tool()
def where() -> str:
    print("Asked\\x1b[2J", file=sys.stderr, flush=True)
    print("key ghp_" + "aB3dE6gH9" * 4, file=sys.stderr, flush=True)
    return f"in {os.getcwd()} for {sys.argv[1]}"

server.run()
"""


@pytest.fixture
def server(monkeypatch, tmp_path):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with ScriptedOpenAI() as scripted:
        for name, value in scripted.env.items():
            monkeypatch.setenv(name, value)
        yield scripted


@pytest.fixture
def config(home):
    file = home / ".config" / "toolveto" / "agents.toml"
    file.parent.mkdir(parents=True)
    return file


def offered(request):
    return {each["function"]["name"] for each in request["tools"]}


def last_told(server):
    return server.requests[-1]["messages"][-1]["content"]


def test_a_file_in_the_working_folder_is_not_read(server, tmp_path):
    (tmp_path / "work" / "agents.toml").write_text("[agents.planted]")
    assert Agents(load_config()).names == ("agent",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_read_however_it_was_saved(config, encoding):
    text = 'version = 1\n[agents.b]\ninstructions = """Sé\nbref"""\n[agents.a]\n'
    config.write_text(text, encoding, newline="\r\n")
    assert Agents(load_config()).names == ("b", "a")
    assert load_config().agents["b"].instructions == "Sé\nbref"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "describes no agent"),
        ("[agents", "is not valid TOML"),
        ("version = 2\nnew = 1", "version: is 2"),
        ("version = true\n[agents.a]", "version: cannot be used"),
        ("[agent.a]", "agent: is not a setting. Did you mean agents?"),
        ("[agents]\nmodel = 'm'", "agents.model: is not a table"),
        ("[agents.'a b']", "'a b' cannot be a name"),
        ("[agents.a]\nplaning_lock = true", "Did you mean planning_lock?"),
        ("[agents.a]\nplanning_lock = 'no'", "agents.a.planning_lock: cannot be used. Write true"),
        ("[agents.a]\nmodel_api = 'rest'", 'model_api: cannot be used. Write "responses"'),
        ("[agents.a.model_parameters]\ntools = []", "a.model_parameters: 'tools' cannot be"),
        ("[agents.a.model_parameters]\nseed = 2020-01-01", "'seed' cannot be sent as JSON"),
        ("[agents.a]\nmax_requests = 0", "agents.a.max_requests: cannot be used"),
        ("[agents.a]\ntools = 'read'", "agents.a.tools: cannot be used. Write a list"),
        ("[agents.a]\ntools = ['reed']", "agents.a: no built-in tool is named 'reed'"),
        ("[agents.a]\nsandbox = 'firejail'", "agents.a: The sandbox template"),
        ("[agents.a]\nsandbox = ''", "agents.a.sandbox: cannot be used"),
        ("[agents.a.mcp_servers.s]", 'mcp_servers.s: needs either "command" or "url"'),
        ("[agents.a.mcp_servers.s]\ncommand = 'x'\ntrust = false", "s.trust: is not a setting"),
        ("[agents.a.mcp_servers.s]\ncommand = '${NOT_SET_}'", "NOT_SET_ is not set"),
        ("[agents.a]\nskills = ['absent']", "absent"),
        ("[agents.a.workers.w]", "agents.a.workers.w.description: is missing"),
        ("[agents.a.workers.w]\ndescription = 'd'\nspawns = ['x']", "no worker is named 'x'"),
    ],
)
def test_a_fault_is_reported_with_its_place(server, config, capsys, text, complaint):
    config.write_text(text)
    assert main(["agent", "Go."]) == 2
    said = capsys.readouterr().err
    assert f"{config}: " in said
    assert complaint in said
    assert not server.requests


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "give a prompt"),
        ([" "], "the prompt is empty"),
        (["Go.", "--config", "absent.toml"], "absent.toml: cannot be read"),
        (["Go.", "--agent", "other"], "no agent is named 'other'. Use one of: agent."),
        (["Go.", "--answer", "yes"], "--answer needs a session"),
        (["Go.", "--resume", "s", "--answer", "yes"], "cannot go with a prompt"),
        (["Go.", "--model-param", "low"], "is not KEY=VALUE"),
        (["Go.", "--model-param", "stop=[a]"], "begins like JSON"),
        (["Go.", "--model-param", "stream=false"], "'stream' cannot be a model parameter"),
        (["Go.", "--serve"], "a prompt is not for a server"),
        (["Go.", "--resume", "absent"], "there is no session 'absent'"),
        (["--acp", "--serve"], "are two servers"),
        (["--serve", "--listen"], "--listen is for --acp"),
        (["--acp", "--token-file", "token"], "--token-file is for --serve or --acp --listen"),
    ],
)
def test_a_command_line_that_makes_no_sense_is_refused(server, capsys, words, complaint):
    assert main(["agent", *words]) == 2
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize("frontend", ["Go.", "--acp --listen", "--serve"])
@pytest.mark.parametrize("variable", ["OPENAI_API_KEY", "OPENAI_MODEL"])
def test_a_missing_key_or_model_is_named(server, monkeypatch, capsys, frontend, variable):
    monkeypatch.delenv(variable)
    assert main(["agent", *frontend.split()]) == 2
    assert variable in capsys.readouterr().err


def test_the_command_line_then_the_worker_then_the_agent_set_the_model(server, config, capsys):
    config.write_text(
        "[agents.a]\nmodel = 'filed'\nmodel_api = 'responses'\n"
        "model_parameters = { reasoning_effort = 'high', max_tokens = 50, top_p = 0.5 }\n"
        "[agents.a.workers.same]\ndescription = 'd'\nmodel_parameters.max_output_tokens = 20\n"
        "[agents.a.workers.other]\ndescription = 'd'\nmodel = 'small'\n"
    )
    for worker in ("same", "other"):
        server.add(calls(("spawn_worker", {"worker": worker, "task": "Look."})), say("Seen."))
    server.add(say("Done."))
    words = [
        "--model",
        "typed",
        "--model-param",
        "reasoning.effort=low",
        "--model-param",
        "top_p=null",
    ]
    assert main(["agent", "Go.", *words]) == 0
    assert " ".join(words) in capsys.readouterr().err
    names = ("model", "reasoning", "max_output_tokens", "top_p")
    lead, same, _, other, _ = ([*map(request.get, names)] for request in server.requests)
    assert lead == ["typed", {"effort": "low"}, 50, None]
    assert same == ["typed", {"effort": "low"}, 20, None]
    assert (other, set(server.paths)) == (["small", None, None, None], {"/v1/responses"})


def test_a_server_does_not_start_with_a_wrong_folder_of_skills(server, config, capsys):
    config.write_text("[agents.first]\n[agents.second]\nskills = ['absent']")
    assert main(["agent", "--serve", "--port", "0"]) == 2
    assert "agents.second: " in capsys.readouterr().err


def test_a_faulty_skill_is_reported_once(server, config, capsys, caplog):
    config.write_text("[agents.a]\nskills = ['skills']")
    (config.parent / "skills" / "tidy").mkdir(parents=True)
    (config.parent / "skills" / "tidy" / "SKILL.md").write_text("Sweep.")
    server.add(say("Done."))
    assert main(["agent", "Go."]) == 0
    assert (capsys.readouterr().err + caplog.text).count("skill is left out") == 1


def test_importing_the_command_loads_nothing_heavy():
    code = "import sys, toolveto_agent._command; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"openai", "acp", "mcp", "msgspec", "starlette", "toolveto_tools"}


def test_the_chosen_agent_has_its_own_settings(server, config):
    config.write_text(
        "[agents.first]\n[agents.reader]\ninstructions = 'Be brief.'\nmodel = 'small'\n"
        "tools = ['read']\nskills = ['skills']\nmax_requests = 1"
    )
    (config.parent / "skills" / "tidy").mkdir(parents=True)
    skill = "---\nname: tidy\ndescription: How to tidy up.\n---\nSweep."
    (config.parent / "skills" / "tidy" / "SKILL.md").write_text(skill)
    server.add(calls(("read_skill", {"name": "tidy"})), say("Too late."))
    assert main(["agent", "--agent", "reader", "Go."]) == 1
    [request] = server.requests
    assert request["model"] == "small"
    assert "Be brief." in request["messages"][0]["content"]
    assert "How to tidy up." in request["messages"][0]["content"]
    assert offered(request) & {"read", "read_skill", "bash", "write"} == {"read", "read_skill"}


def test_commands_run_in_the_sandbox(server, config):
    config.write_text("[agents.a]\nsandbox = 'env BOXED=yes bash -c {command}'")
    server.add(calls(("bash", {"command": "printenv BOXED"})), say("Done."))
    assert main(["agent", "Go."]) == 0
    assert last_told(server).strip() == "yes"


def test_a_worker_has_its_own_model_tools_and_policy(server, config, tmp_path):
    config.write_text(
        "[agents.a.workers.scribe]\ndescription = 'Writes.'\nmodel = 'small'\n"
        "tools = ['write']\npolicy = 'scribe.toml'"
    )
    (config.parent / "scribe.toml").write_text(
        "[[rules]]\nkind = 'denylist'\nscope = 'write'\nreason = 'Not that one.'\n"
        "matcher = { param_path = 'path', op = 'contains', value = 'kept' }"
    )
    server.add(
        calls(("spawn_worker", {"worker": "scribe", "task": "Write."})),
        calls(("write", {"path": "kept", "content": "x"})),
        say("I could not."),
        say("Done."),
    )
    assert main(["agent", "Go."]) == 0
    assert [each["model"] for each in server.requests] == ["scripted", "small", "small", "scripted"]
    assert offered(server.requests[1]) & {"write", "bash"} == {"write"}
    assert "Not that one." in server.requests[2]["messages"][-1]["content"]
    assert not (tmp_path / "work" / "kept").exists()


def test_an_mcp_server_starts_beside_the_file_and_is_told_the_root(server, config, tmp_path, capfd):
    (config.parent / "places.py").write_text(SERVER)
    config.write_text(
        f"[agents.a.mcp_servers.places]\ncommand = '{sys.executable}'\n"
        "args = ['places.py', '{root}']"
    )
    server.add(calls(("places__where", {})), say("Done."))
    assert main(["agent", "Go."]) == 0
    assert f"in {config.parent} for {tmp_path / 'work'}" in last_told(server)
    assert (
        "[places] Asked\\x1b[2J\n[places] key [REDACTED:github_token]\n" in capfd.readouterr().err
    )


@pytest.mark.anyio
async def test_each_folder_has_its_own_policy(server, tmp_path):
    rule = "[[rules]]\nkind = 'denylist'\nscope = 'read'\n"
    rule += "matcher = { param_path = 'path', op = 'contains', value = 'note' }"
    errors = []
    for folder, policy in ((tmp_path / "strict", rule), (tmp_path / "free", "rules = []")):
        folder.mkdir()
        (folder / "toolveto.toml").write_text(policy)
        (folder / "note").write_text("Hello.")
        server.add(calls(("read", {"path": "note"})), say("Done."))
        async with Agents().open(cwd=folder) as agent:
            turn = agent.run("Go.", session=folder.name)
            errors += [event.error async for event in turn if event.type == "tool_result"]
    assert errors == ["permission_denied", None]


def test_sessions_are_kept_privately_unless_the_policy_names_a_store(server, home, tmp_path):
    server.add(say("One."), say("Two."))
    (tmp_path / "policy.toml").write_text("rules = []\n[state]\nurl = 'sqlite:///own.db'")
    kept = home / ".local" / "state" / "toolveto" / "agent"
    assert main(["agent", "-p", str(tmp_path / "policy.toml"), "Go."]) == 0
    assert (tmp_path / "own.db").exists()
    assert not kept.exists()
    assert main(["agent", "Go."]) == 0
    [database] = kept.glob("*.db")
    assert os.name == "nt" or not database.stat().st_mode & 0o077
    assert not list((tmp_path / "work").iterdir())


def test_a_log_on_stdout_is_refused_since_the_answer_goes_there(server, tmp_path, capsys):
    policy = tmp_path / "policy.toml"
    policy.write_text('rules = [{ kind = "audit", scope = "*", to = "stdout" }]')
    assert main(["-p", str(policy), "agent", "Hello."]) == 2
    assert "into the output of the agent" in capsys.readouterr().err
