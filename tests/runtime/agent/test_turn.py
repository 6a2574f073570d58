import asyncio
import dataclasses
import json

import pytest

from support import rule, watch, where
from support.agent_lab import heard
from support.scripted_openai import calls, chunk, chunks, drop, refuse, say, status
from toolveto_agent import HandOff, Runtime, events
from toolveto_tools import tool

pytestmark = pytest.mark.anyio
LOOK, CHANGE = ("look", {}), ("change", {})
PLAN = ("create_plan", {"todos": ["one", "two"]})


async def run(agent, prompt="Do it.", **options):
    return await heard(agent.run(prompt, session="s", **options))


async def test_a_turn_is_a_stream_of_events(lab):
    @tool(title="Mail {to}")
    def mail(to: str, runtime: Runtime):
        runtime.progress(f"writing to {to}")
        return f"sent to {to}"

    lab.server.add(
        calls(("mail", {"to": "pat@example.org"}), reasoning="Hm.", split=7), say("All ", "done.")
    )
    stream = await run(lab.agent(lab.guard(rule("dlp", detect=["email"])), mail))
    kinds = ["reasoning", "tool_call", "progress", "tool_result", "message", "message", "complete"]
    assert [each.type for each in stream] == kinds
    assert (stream[1].title, lab.results) == ("Mail [REDACTED:email]", ["sent to [REDACTED:email]"])
    assert "pat@" not in json.dumps([each.to_json() for each in stream])
    last = stream[-1]
    assert (last.outcome, last.text, last.usage.input_tokens) == ("done", "All done.", 20)


async def test_bad_calls_get_results_and_reused_ids_are_told_apart(lab):
    def with_one_id(*wanted):
        made = [
            {"index": n, "id": "same", "type": "function", "function": {"name": t, "arguments": a}}
            for n, (t, a) in enumerate(wanted)
        ]
        return chunks(chunk(tool_calls=made), chunk("tool_calls"))

    lab.server.add(
        with_one_id(("look", '{"name": '), ("nothing", "{}"), ("change", "{}")),
        status(429, headers={"retry-after-ms": "1"}),
        with_one_id(("look", "")),
        drop(say("Half", " of it")),
        say("Done."),
    )
    stream = await run(lab.agent(lab.guard(rule("denylist", scope="change"))))
    errors = [each.error for each in stream.of(events.ToolResult)]
    assert sorted(map(str, errors)) == [
        "None",
        "invalid_arguments",
        "permission_denied",
        "unknown_tool",
    ]
    assert len({each["tool_call_id"] for each in lab.window if each["role"] == "tool"}) == 4
    assert (lab.ran, stream[-1].text) == (["look"], "Done.")


@pytest.mark.parametrize(
    ("script", "outcome", "ran"),
    [
        (lambda: [refuse("No.")], "refusal", []),
        (lambda: [calls(LOOK, finish="length")], "token_limit", []),
        (lambda: [calls(LOOK), calls(LOOK)], "request_limit", ["look", "look"]),
        (lambda: [status(400)], "model_failed", []),
        (lambda: [calls(LOOK), status(400)], "model_failed_after_tools", ["look"]),
    ],
)
async def test_each_way_to_end_is_distinct_and_can_be_resumed(lab, script, outcome, ran):
    lab.server.add(*script(), say("Done."))
    agent = lab.agent(max_requests=2)
    assert (await run(agent)).outcome == outcome
    assert (await heard(agent.resume("s"))).outcome == "done"
    assert lab.ran == ran


async def test_a_vetoed_stop_goes_back_to_the_model_within_the_cap(lab):
    agent = lab.agent(lab.guard({"kind": "stop-gate", "needs": "look"}))
    lab.server.add(*(say("Done.") for _ in range(4)))
    stream = await run(agent)
    assert (stream.outcome, len(stream.of(events.Progress))) == ("done", 3)
    assert "successful call to look" in lab.window[-1]["content"]
    lab.server.add(say("Done."), calls(LOOK), say("Really."))
    assert (await run(agent))[-1].text == "Really."


@dataclasses.dataclass
class Verdict:
    score: int


async def test_structured_output(lab):
    lab.server.add(say('{"score": "high"}'), say('```json\n{"score": 3}\n```'))
    agent = lab.agent()
    assert (await run(agent, output=Verdict))[-1].output == Verdict(3)
    assert "score" in lab.window[-1]["content"]
    lab.server.add(say("a"), say("b"), say("c"))
    assert (await run(agent, output=Verdict)).outcome == "invalid_output"


@pytest.mark.parametrize("how", ["cancel", "task"])
async def test_cancelling_pairs_every_open_call(lab, how):
    guard = lab.guard(rule("ask", where("name", "equals", "asked")))
    log, agent = watch(guard), lab.agent(guard)
    lab.server.add(calls(LOOK, ("look", {"name": "asked"}), ("hang", {}), CHANGE), say("Next."))
    turn = agent.run("Do it.", session="s")
    reading = asyncio.create_task(heard(turn))
    await lab.is_hanging.wait()
    await asyncio.sleep(0.05)
    (turn if how == "cancel" else reading).cancel()
    [ended] = await asyncio.gather(reading, return_exceptions=True)
    assert ended.outcome == "cancelled" if how == "cancel" else reading.cancelled()
    assert (await run(agent, "Something else.")).outcome == "done"
    assert ["cancelled" in each for each in lab.results] == [False, True, True, True]
    assert sorted(lab.ran) == ["hang", "look"]
    assert {"denied", "cancelled"} <= {each.outcome for each in log}


async def test_the_planning_lock_is_a_rule(lab):
    guard = lab.guard()
    log = watch(guard)
    lab.server.add(calls(CHANGE, LOOK), calls(PLAN, CHANGE), say("Done."))
    await run(lab.agent(guard, planning_lock=True))
    assert (log[0].outcome, log[0].decision.rule) == ("denied", "planning-lock")
    assert lab.ran == ["look", "change"]


async def test_a_plan_and_its_hand_offs_replace_the_history(lab):
    agent = lab.agent()
    lab.server.add(say("Hello."), calls(("look", {"name": "early"})), calls(PLAN), say("Paused."))
    await run(agent, "Hi.")
    stream = await run(agent, "Fix the bug.")
    goal, note = (each["content"] for each in lab.window)
    assert (goal, "1. [ ] one\n2. [ ] two" in note) == ("Fix the bug.", True)
    assert [todo.text for todo in stream.of(events.Plan)[0].todos] == ["one", "two"]

    done = ("complete_todo", {"id": 1, "summary": "Found it.", "remember": ["It is in a.py"]})
    lab.server.add(
        calls(("look", {"name": "old"})), calls(done, ("look", {"name": "new"})), say(".")
    )
    await run(agent, "Go on.")
    text = json.dumps(lab.window)
    assert all(each in text for each in ("Fix the bug.", "1. [x] one", "Found it.", "in a.py"))
    assert (lab.results, "seen old" in text) == (["seen new"], False)
    assert len((await agent.load("s")).transcript) == 16


async def test_a_plan_made_after_a_change_says_that_the_change_was_made(lab):
    lab.server.add(calls(CHANGE, LOOK), calls(PLAN), say("."))
    await run(lab.agent())
    assert lab.window[-1]["content"].endswith("Done so far:\n- Before the plan: change {}")


async def test_only_a_real_edit_of_the_plan_hands_off(lab):
    def edit(*todos):
        return calls(("edit_plan", {"todos": todos}))

    wrong = calls(("complete_todo", {"id": 9, "summary": ""}))
    lab.server.add(
        calls(PLAN), calls(LOOK), edit("one", "two"), wrong, edit("two", "three"), say(".")
    )
    await run(lab.agent())
    before_the_edit = lab.server.requests[-2]["messages"]
    assert sum(each["role"] == "tool" for each in before_the_edit) == 3
    assert (lab.results, "2. [ ] two\n3. [ ] three" in lab.window[-1]["content"]) == ([], True)


async def test_an_applications_tools_hand_off_once_at_the_end_of_a_batch(lab):
    def hook(result):
        return HandOff(f"Handled {result.id}.") if result.tool == "change" else None

    lab.server.add(calls(("look", {"name": "old"})), calls(CHANGE, CHANGE), say("."))
    await run(lab.agent(result_hooks=[hook]))
    assert [each["role"] for each in lab.window] == ["user", "user", "assistant", "tool", "tool"]
    assert lab.window[1]["content"].count("Handled") == 2


async def test_a_full_window_is_summarised_without_parting_a_call_from_its_result(lab):
    def step(name, tokens):
        return calls(("look", {"name": f"big {name}"}), LOOK, usage=(tokens, 5))

    lab.server.add(step("a", 100), step("b", 400), step("c", 700), say("It was a."), say("Done."))
    stream = await run(lab.agent(context_tokens=1000))
    summarising = lab.server.requests[-2]
    assert ("tools" in summarising, "seen big a" in json.dumps(summarising)) == (False, True)
    assert [each["role"] for each in lab.window] == ["user", "user", "assistant", "tool", "tool"]
    assert (lab.window[0]["content"], lab.results[0][:10]) == ("Do it.", "seen big c")
    assert "It was a." in lab.window[1]["content"]
    assert [each.text for each in stream.of(events.Message)] == ["Done."]


async def test_a_prompt_is_kept_however_early_its_turn_is_cancelled(lab):
    agent = lab.agent()
    turn = agent.run("Do it.", session="s")
    turn.cancel()
    assert (await heard(turn)).outcome == "cancelled"
    lab.server.add(say("Done."))
    assert (await heard(agent.resume("s")))[-1].text == "Done."
    assert lab.window[0]["content"] == "Do it."


async def test_a_session_is_free_straight_after_a_break(lab):
    lab.server.add(calls(("hang", {})), say("Next."))
    agent = lab.agent()
    async for _ in agent.run("Do it.", session="s"):
        await lab.is_hanging.wait()
        break
    assert (await run(agent, "Something else.")).outcome == "done"
    assert "may have taken effect" in lab.results[0]


async def test_closing_an_agent_ends_its_turns(lab):
    lab.server.add(calls(("hang", {})))
    async with lab.agent() as agent:
        turn = agent.run("Do it.", session="s")
        await turn.start()
        await lab.is_hanging.wait()
    for _ in range(2):  # A second reader gets the end too.
        assert (await asyncio.wait_for(heard(turn), 5)).outcome == "cancelled"


async def test_a_turn_ends_whatever_a_tool_raises(lab):
    class Abort(BaseException):
        pass

    @tool
    async def abort():
        raise Abort

    lab.server.add(calls(("abort", {}), LOOK), say("Done."))
    agent = lab.agent(None, abort)
    assert (await asyncio.wait_for(run(agent), 5)).outcome == "turn_failed"
    assert (await heard(agent.resume("s"))).outcome == "done"


async def test_a_bad_result_hook_spoils_no_checkpoint(lab):
    lab.server.add(calls(CHANGE, LOOK), say("Done."))
    agent = lab.agent(result_hooks=[lambda result: result.tool == "change"])
    assert "Return a HandOff or None" in (await run(agent))[-1].message
    assert (await heard(agent.resume("s"))).outcome == "done"
    assert lab.ran == ["change", "look"]
    assert HandOff(remember="One fact.").remember == ("One fact.",)


async def test_a_provider_that_fails_in_its_own_way_takes_only_its_own_tools(lab):
    class Down:
        async def tools(self):
            raise ConnectionError("no route")

    lab.server.add(say("Done."))
    stream = await run(lab.agent(providers=[Down()]))
    assert (stream.outcome, "no route" in stream.of(events.Progress)[0].text) == ("done", True)


async def test_a_resumed_conversation_does_not_end_with_the_models_own_message(lab):
    lab.server.add(say("Half", finish="length"), say("the rest."))
    agent = lab.agent()
    await run(agent)
    await heard(agent.resume("s"))
    assert [each["role"] for each in lab.window] == ["user", "assistant", "user"]


async def test_no_event_repeats_a_secret_from_a_calls_arguments(lab):
    first, second = ("ghp_" + part * 9 for part in ("aB3x", "Zq7k"))
    guard = lab.guard({"kind": "dlp", "scope": "mail", "detect": ["secrets"]})
    choice = ("ask_user_choice", {"question": "Which?", "options": [first, second]})
    plan = ("create_plan", {"todos": [f"Revoke {first}"]})
    lab.server.add(calls(plan), calls(choice), say("Done."))
    agent = lab.agent(guard)
    parked = await run(agent)
    [question] = parked.of(events.Interrupt)
    done = await heard(agent.resume("s", {question.id: question.schema["enum"][1]}))
    assert lab.results == [f"The user chose: {second}"]
    shown = str([each.to_json() for each in (*parked, *done, *(await agent.load("s")).transcript)])
    assert (first in shown, second in shown) == (False, False)


async def test_the_paging_tool_is_offered_once_there_is_a_reference(lab):
    lab.server.add(calls(("dump", {})), say("Done."))
    await run(lab.agent(None, tool(lambda: "x" * 60_000, name="dump")))
    offered = ["read_result" in json.dumps(each["tools"]) for each in lab.server.requests]
    assert offered == [False, True]
