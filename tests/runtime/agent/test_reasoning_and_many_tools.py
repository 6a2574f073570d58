"""Whole turns on both APIs: what becomes of reasoning, and of tools beyond a provider's limit."""

import json
import re

import pytest

from support import rule
from support.agent_lab import heard
from support.scripted_openai import calls, chunk, chunks, say
from toolveto_agent import events
from toolveto_tools import tool

pytestmark = pytest.mark.anyio
on_both_apis = pytest.mark.parametrize("api", ["chat", "responses"])

LOOK = ("look", {})
IS_B = {"param_path": "text", "op": "equals", "value": "b"}


def thoughts_in(request):
    return len(re.findall(r'"encrypted_content"|"reasoning_content"', json.dumps(request)))


@on_both_apis
async def test_reasoning_survives_a_pause_and_a_turn(lab, api, tmp_path):
    def guard():
        return lab.guard(rule("ask", scope="change"), state={"url": f"sqlite:///{tmp_path}/s.db"})

    lab.server.add(calls(("change", {}), reasoning="Hm."), say("Done.", reasoning="So."), say("Ok"))
    with guard() as first:
        parked = await heard(lab.agent(first, api=api).run("Do it.", session="s"))
    with guard() as second:
        agent = lab.agent(second, api=api)
        await heard(agent.resume("s", parked.answering(True)))
        assert (await heard(agent.run("Thanks.", session="s"))).outcome == "done"
    assert (list(map(thoughts_in, lab.server.requests)), lab.server.faults) == ([0, 1, 2], [])


@on_both_apis
async def test_a_hand_off_drops_reasoning(lab, api):
    plan = ("create_plan", {"todos": ["Look"]})
    lab.server.add(calls(LOOK, reasoning="Hm."), calls(plan, LOOK, reasoning="So."), say("Done."))
    await heard(lab.agent(api=api).run("Do it.", session="s"))
    assert (list(map(thoughts_in, lab.server.requests))[:3], lab.server.faults) == ([0, 1, 0], [])


@on_both_apis
async def test_a_summary_drops_the_reasoning_of_what_it_replaces(lab, api):
    lab.server.add(calls(("look", {"name": "big"}), reasoning="Hm."))
    lab.server.add(calls(LOOK, reasoning="So.", usage=(1000, 5)), say("Summary."), say("Done."))
    agent = lab.agent(api=api, context_tokens=500)
    assert (await heard(agent.run("Do it.", session="s"))).outcome == "done"
    assert (list(map(thoughts_in, lab.server.requests)), lab.server.faults) == ([0, 1, 0, 1], [])


async def test_a_secret_in_reasoning_is_not_shown_or_kept(lab):
    secret = "ghp_" + "aB3dE6gH9" * 4
    pieces = [chunk(reasoning_content=each) for each in ("Use ", secret[:9], secret[9:], " now.")]
    lab.server.add(chunks(*pieces, chunk("stop", content="Done.")), say("Ok", reasoning="Hm."))
    lab.server.add(chunks(*pieces[:2], chunk("length")))
    agent = lab.agent(lab.guard(rule("dlp", scope="*")))
    turns = [await heard(agent.run("Do it.", session="s")) for _ in range(3)]
    [masked], [plain], cut_off = ([e.text for e in turn.of(events.Reasoning)] for turn in turns)
    assert (masked[:4], masked[-5:], plain, cut_off) == ("Use ", " now.", "Hm.", [])
    assert secret[4:] not in masked + json.dumps(lab.server.requests)
    assert thoughts_in(lab.server.requests[-1]) == 1


@on_both_apis
async def test_tools_beyond_the_limit_are_reachable_and_judged_as_themselves(lab, api):
    def numbered(number):
        @tool(name=f"crm:t{number:03}")
        def each(text: str):
            lab.ran.append(f"{number} {text}")
            return "Done."

        return each

    def relayed(number, arguments):
        return "call_tool", {"name": f"crm__t{number}", "arguments": arguments}

    wanted = relayed(137, {"text": "a"}), relayed(138, {"text": "b"}), relayed(139, '{"text": "c"}')
    lab.server.add(calls(*wanted, reasoning="Hm."), say("Done."))
    guard = lab.guard(rule("denylist", scope="crm:t138", matcher=IS_B))
    turn = await heard(
        lab.agent(guard, *map(numbered, range(140)), api=api).run("Go.", session="s")
    )
    assert (turn.outcome, sorted(lab.ran), lab.server.faults) == ("done", ["137 a", "139 c"], [])
    assert [each.tool for each in turn.of(events.ToolCall)] == ["crm:t137", "crm:t138", "crm:t139"]
    last = lab.server.requests[-1]
    offered = [each.get("function", each)["name"] for each in last["tools"]]
    assert (len(offered), "look" in offered) == (128, True)
    assert len(set(re.findall(r"crm__t\d+", json.dumps(last.pop("tools"))))) == 140
    assert json.dumps(last).count('"name": "call_tool"') == 3
