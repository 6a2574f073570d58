"""The terminal frontend with no person at it, as in a script."""

import io
import re
import shlex

import pytest

from support.scripted_openai import ScriptedOpenAI, calls, refuse, say, status
from toolveto_agent._frontends.terminal.console import answer_to
from toolveto_agent.events import Interrupt, ToolCall
from toolveto_cli import main
from toolveto_common.errors import InputError

POLICY = """
[approvals]
via = "terminal"

[[rules]]
kind = "ask"
scope = "write"
reason = "Writing needs a person."
"""
WRITE = ("write", {"path": "note", "content": "Hello."})


@pytest.fixture
def server(monkeypatch, tmp_path):
    (tmp_path / "my policy.toml").write_text(POLICY)
    monkeypatch.chdir(tmp_path)
    with ScriptedOpenAI() as scripted:
        for name, value in scripted.env.items():
            monkeypatch.setenv(name, value)
        yield scripted


@pytest.fixture
def run(server, capsys, tmp_path):
    def run(*words):
        code = main(["agent", "-p", str(tmp_path / "my policy.toml"), *words])
        return code, *capsys.readouterr()

    return run


def parked(run):
    code, out, err = run("Go.")
    assert (code, out) == (3, "")
    return re.search(r"Session: (\w+)", err)[1], err


def test_only_the_final_text_goes_to_stdout(server, run):
    server.add(
        calls(("create_plan", {"todos": ["Count"]}), text="First, a plan."),
        calls(("bash", {"command": "seq 10"}), reasoning="Hmm."),
        calls(("complete_todo", {"id": 1, "summary": "It is done."})),
        say("There are ", "ten."),
    )
    code, out, err = run("Go.")
    assert (code, out) == (0, "There are ten.\n")
    for shown in ("First, a plan.\n", "[ ] 1. Count", "Hmm.", "> Run seq 10\n  | 1\n", "6 more"):
        assert shown in err
    assert "create_plan" not in err


def test_no_escape_gets_through(server, run, tmp_path):
    nasty = "a\x1b]0;title\x07\x9b2J\r\u202eb"
    (tmp_path / "file").write_text(nasty)
    server.add(
        calls(("create_plan", {"todos": [nasty]}), text=nasty, reasoning=nasty),
        calls(("bash", {"command": "cat file"}), (nasty, {nasty: nasty})),
        calls(("ask_user_choice", {"question": nasty, "options": [nasty, "b"]})),
        calls(("write", {"path": "note", "content": f"{nasty}\nAllow it?\u3164"})),
        say("\x1b", "[2J 👩‍💻\n\tfine"),
    )
    session, first = parked(run)
    _, _, second = run("--resume", session, "--answer", "2")
    code, out, third = run("--resume", session, "--answer", "no")
    assert (code, out) == (0, "\\x1b[2J 👩‍💻\n\tfine\n")
    assert not re.search("[\x1b\x07\x9b\r\u202e]", first + second + third)
    assert "    | Allow it?\\u3164\n" in second


def test_an_ask_parks_and_the_printed_command_answers_it(server, run, tmp_path, capsys):
    server.add(calls(WRITE), say("Written."))
    _, err = parked(run)
    assert "Writing needs a person." in err
    assert 'content = "Hello."' in err
    assert not (tmp_path / "note").exists()
    _, *words = shlex.split(re.search("To answer: (.*)", err)[1].replace("=ANSWER", "=yes"))
    assert main(words) == 0
    assert capsys.readouterr().out == "Written.\n"
    assert (tmp_path / "note").read_text() == "Hello."


def test_a_bad_answer_leaves_it_waiting_and_a_refusal_reaches_the_model(server, run, tmp_path):
    server.add(calls(WRITE), say("Very well."))
    session, _ = parked(run)
    for bad in ("maybe", "", "yes please", "another-id=yes", "nothing"):
        code, _, err = run("--resume", session, "--answer", bad)
        assert (code, "is not yes, always or no" in err) == (2, True)
    assert run("--resume", session)[0] == 3
    assert run("--resume", session, "--answer", "no, use x=1")[0] == 0
    assert "use x=1" in server.requests[-1]["messages"][-1]["content"]
    assert not (tmp_path / "note").exists()


def test_an_answer_to_an_earlier_ask_is_refused_as_that(server, run, tmp_path):
    server.add(calls(WRITE), calls(WRITE))
    session, err = parked(run)
    earlier = re.search(r"Its id is (\S+)\.", err)[1]
    assert run("--resume", session, "--answer", f"{earlier}=no")[0] == 3
    code, _, err = run("--resume", session, "--answer", f"{earlier}=yes")
    assert (code, (tmp_path / "note").exists()) == (2, False)
    assert f"{earlier} is not waiting" in err


@pytest.mark.parametrize("words", [("--answer", "no"), ("Never mind.",)])
def test_a_result_after_resuming_names_its_call(server, run, words):
    server.add(calls(WRITE), say("Very well."))
    session, _ = parked(run)
    assert "< Write note\n" in run("--resume", session, *words)[2]


def test_several_asks_are_answered_by_id(server, run, tmp_path):
    ask = "ask_user_choice"
    server.add(
        calls(*[(ask, {"question": each, "options": ["Red", "Blue"]}) for each in "AB"]),
        say("Done."),
    )
    session, err = parked(run)
    first, second = re.findall(r"Its id is (\S+)\.", err)
    assert "must say what it answers" in run("--resume", session, "--answer", "1")[2]
    assert run("--resume", session, "--answer", f"{second}=blue")[0] == 3
    assert run("--resume", session, "--answer", f"{first}=1")[0] == 0
    red, blue = (each["content"] for each in server.requests[-1]["messages"][-2:])
    assert ("Red" in red, "Blue" in blue) == (True, True)


def test_a_session_goes_on_in_the_folder_where_it_began(server, run, tmp_path, monkeypatch):
    server.add(calls(WRITE), say("Written."), calls(("bash", {"command": "pwd"})), say("Here."))
    session, _ = parked(run)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert run("--resume", session, "--answer", "y")[0] == 0
    assert (tmp_path / "note").exists()
    assert "has finished" in run("--resume", session)[2]
    assert run("--resume", session, "Where?")[:2] == (0, "Here.\n")
    said = [each.get("content") for each in server.requests[-1]["messages"]]
    assert "Written." in said
    assert said[-1].strip() == str(tmp_path)


def test_a_failed_turn_can_be_tried_again(server, run):
    server.add(status(401, "Wrong key."), say("Hello."))
    code, out, err = run("Go.")
    assert (code, out) == (1, "")
    assert run("--resume", re.search(r"To try again: .* (\w+)", err)[1])[:2] == (0, "Hello.\n")


@pytest.mark.parametrize(
    ("step", "cause"), [(refuse("No."), "refused"), (say("Ha", finish="length"), "token limit")]
)
def test_falling_short_is_not_success(server, run, step, cause):
    server.add(step)
    code, _, err = run("Go.")
    assert code == 1
    assert cause in err


def test_the_prompt_may_come_from_stdin(server, run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("Sé\r\nbref".encode("utf-16"))))
    server.add(say("Oui."))
    assert run("-")[0] == 0
    assert server.requests[0]["messages"][-1]["content"] == "Sé\nbref"


def test_options_that_are_numbers_are_never_taken_for_positions():
    call = ToolCall("1", "ask_user_choice", "", {})
    question = Interrupt("1", "question", "How many?", {"enum": ["2", "4", "8"]}, call)
    assert answer_to(question, "2", "kim") == "2"
    with pytest.raises(InputError, match="not one of the options"):
        answer_to(question, "3", "kim")
