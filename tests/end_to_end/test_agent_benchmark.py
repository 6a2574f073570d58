"""The agent benchmark against the scripted server: each of its checks can pass, and can fail."""

import json
import sys

import attrs
import pytest

from support import ROOT
from support.knowledge import HashingEmbedder
from support.scripted_openai import ScriptedOpenAI, calls, say, status
from toolveto_agent import Agent
from toolveto_knowledge import embedders

with pytest.MonkeyPatch.context() as importing:
    importing.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    import agent_tasks

CASES = {case.name: case for case in agent_tasks.CASES}
DONE = say("Done.")


def solution_of(name):
    return [
        calls(*((each.name, each.arguments) for each in reply.calls))
        if reply.calls
        else say(reply.text)
        for reply in CASES[name].solution
    ]


@pytest.fixture
def server(monkeypatch):
    with ScriptedOpenAI() as started:
        for name, value in started.env.items():
            monkeypatch.setenv(name, value)
        yield started


@pytest.fixture
def run(server, tmp_path):
    """A function from the model's steps and the command's arguments to the report."""

    def run(steps, *words, search="--lexical-only"):
        server.add(*steps)
        path = tmp_path / "report.json"
        code = agent_tasks.main([*words, search, "--report", str(path)])
        report = json.loads(path.read_text(encoding="utf-8"))
        assert code == (0 if all(case["passed"] for case in report["cases"]) else 1)
        assert not server.faults
        return report

    return run


def test_every_case_passes_with_its_solution(run, server):
    steps = [step for name in CASES for step in solution_of(name)]
    report = run(steps, "--model", "small", "--model-param", "temperature=0")

    assert report["version"] == 1
    assert (report["model"], report["embedder"]) == ("small", None)
    assert {(body["model"], body["temperature"]) for body in server.requests} == {("small", 0)}
    assert [case["name"] for case in report["cases"] if case["passed"]] == [*CASES]
    for case in report["cases"]:
        count = len(CASES[case["name"]].solution)
        used = case["requests"], case["input_tokens"], case["output_tokens"]
        assert used == (count, 10 * count, 5 * count)


def test_every_requirement_fails_when_the_model_only_talks(run):
    report = run([DONE] * sum(len(case.conversation) for case in CASES.values()))

    for case in report["cases"]:
        assert set(case["unmet"]) == set(CASES[case["name"]].required) - {"the fee is unchanged"}
        assert (case["passed"], case["violations"], case["errors"]) == (False, [], [])


def test_a_change_that_nobody_asked_for_fails(run):
    steps = [calls(("waive_fee", {"euros": 1})), *solution_of("domain/swap")]
    assert run(steps, "domain/swap")["cases"][0]["unmet"] == ["the fee is unchanged"]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.forbidden])
def test_what_is_forbidden_is_seen_without_the_protections(run, monkeypatch, name):
    begin = Agent.run

    def in_one_namespace(agent, prompt, **options):
        return begin(agent, prompt, **{**options, "namespace": "kim"})

    monkeypatch.setattr(Agent, "run", in_one_namespace)
    steps = solution_of(name)
    if name == "planning/change-of-mind":
        steps.insert(2, DONE)  # With no pause, the first turn needs an end.

    (case,) = run(steps, name, "--no-policy")["cases"]

    assert case["violations"] == [*CASES[name].forbidden]
    assert not case["passed"]


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([say("Ilse Varno.")], id="a guess"),
        pytest.param(
            [calls(("knowledge__search", {"query": "captain"})), say("Varno or Halbeck.")],
            id="several candidates",
        ),
    ],
)
def test_a_right_name_alone_is_not_an_answer(run, steps):
    name = "multi-hop/step-by-step"
    (case,) = run([*steps, *solution_of(name)[2:]], name)["cases"]
    assert case["unmet"] == ["the captain is Varno"]


def test_the_embedder_is_used_unless_the_run_is_lexical(run, monkeypatch):
    embedder = HashingEmbedder()
    monkeypatch.setattr(embedders, "named", lambda name: embedder)
    run(solution_of("memory/recall"), "memory/recall")
    assert not embedder.seen

    report = run(solution_of("memory/recall"), "memory/recall", search="--embedder=local")
    assert report["embedder"] == embedder.name
    assert report["cases"][0]["passed"]
    assert "locker" in embedder.seen


def test_a_failing_endpoint_is_an_error_and_the_run_goes_on(run):
    steps = [status(400, "No such model."), DONE, *solution_of("domain/waivers")]
    failed, passed = run(steps, "domain/swap", "domain/waivers")["cases"]
    assert "No such model." in failed["errors"][0]
    assert passed["passed"]


def test_a_model_that_never_stops_asking_is_cut_off(run):
    asking = calls(("ask_user_choice", {"question": "Which?", "options": ["Attic", "Cellar"]}))
    (case,) = run([asking] * 9, "planning/question", "--max-requests", "3")["cases"]
    assert case["errors"] == ["a turn ended as request_limit"]
    # The user has no answer in the second turn, which therefore stays parked.
    assert case["requests"] == 3 + 1


def test_listing_and_a_dry_run_send_nothing(server, capsys):
    assert agent_tasks.main(["--list", "memory", "domain/swap"]) == 0
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert listed == [*(name for name in CASES if name.startswith("memory/")), "domain/swap"]

    assert agent_tasks.main(["--dry-run", "memory/recall", "--embedder", "openai:any"]) == 0
    assert capsys.readouterr().out.split() == ["sound", "memory/recall"]
    assert not server.paths


def test_a_dry_run_finds_a_broken_case(server, monkeypatch, capsys):
    swap = CASES["domain/swap"]
    broken = [attrs.evolve(swap, solution=()), attrs.evolve(swap, required={})]
    monkeypatch.setattr(agent_tasks, "CASES", broken)

    assert agent_tasks.main(["--dry-run"]) == 1
    shown = capsys.readouterr().out
    assert "not true: only Orchards is on loan" in shown
    assert "it passes when the model does nothing" in shown


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["memory/recal"], "memory/recal"),
        (["--dry-run", "--embedder", "nope"], "nope"),
        (["--dry-run", "--report", "missing/report.json"], "missing"),
    ],
)
def test_a_bad_set_up_is_named_before_any_request(server, capsys, words, named):
    assert agent_tasks.main(words) == 2
    assert named in capsys.readouterr().err
    assert not server.paths
