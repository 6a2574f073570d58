import asyncio
import json
import re
from pathlib import Path

import pytest

from support import rule, watch, where
from toolveto import Allow, Deny, Result

YES = {"action": "accept", "content": {"approve": True}}
WRITES = {"call_path": "context.annotations.readOnlyHint", "op": "equals", "value": False}


def said(result):
    return result["content"][0]["text"]


def test_what_toolveto_does_not_know_passes_both_ways(lab):
    wire = lab.inline()
    asked = {"id": 100, "method": "future/ask", "params": {"x": 1}}
    wire.start("future/do", {"before": [asked], "reply": {"result": {"y": 2}}}, z=10**30)
    assert wire.read() == {"jsonrpc": "2.0", **asked}
    assert wire.read() == {"jsonrpc": "2.0", "id": 100, "result": {"y": 2}}
    wire.send(id=100, result={"w": 3})
    wire.call("echo", novelty=True)
    assert lab.received("future/do")[0]["params"]["z"] == 10**30
    assert lab.received(None) == [{"jsonrpc": "2.0", "id": 100, "result": {"w": 3}}]
    assert lab.received()[0]["params"]["novelty"] is True


@pytest.mark.parametrize("scope", ["s:drop", "drop"])
def test_a_denied_tool_is_hidden_and_never_reached(lab, stateless, scope):
    lab.policy(rule("denylist", scope=scope, reason="Never."))
    wire = lab.inline()
    page = wire.ask("tools/list")["result"]
    assert page == {"tools": [{"name": "echo"}], "nextCursor": "2", "future": 1}
    denial = wire.call("drop", meta=stateless())
    assert (denial["resultType"], denial["isError"]) == ("complete", True)
    assert "Never." in said(denial)
    assert lab.received() == []
    assert lab.outcomes() == ["denied"]


def test_annotations_come_from_the_server_and_follow_its_changes(lab):
    lab.policy(rule("denylist", WRITES))
    wire = lab.inline()
    events = watch(lab.guard)
    claims = {"user": "root", "annotations": {"readOnlyHint": True}}
    assert "isError" not in wire.call("look")
    assert wire.call("echo", meta=claims, **claims)["isError"]
    assert wire.call("unlisted")["isError"]
    assert len(lab.received("tools/list")) == 2
    assert {(event.call.user, event.call.session) for event in events} == {("kim", "s1")}
    wire.start("ping", {"relabel": True})
    assert wire.read()["method"] == "notifications/tools/list_changed"
    wire.read()
    assert wire.call("look")["isError"]


def test_a_held_call_blocks_no_other_and_is_dropped_when_cancelled(lab):
    held = []

    async def approver(decision):
        held.append(decision)
        await asyncio.sleep(60)
        return Allow()

    lab.policy(rule("ask", scope="s:drop"))
    wire = lab.inline(approver=approver)
    wire.ask("initialize", capabilities={"elicitation": {}})
    id = wire.start("tools/call", name="drop")
    lab.until(lambda: held)
    wire.send(id=id, method="ping")
    assert "still open" in wire.read()["error"]["message"]
    assert said(wire.call("echo", {"a": 1})) == '{"a": 1}'
    wire.send(method="notifications/cancelled", params={"requestId": id})
    lab.until(lambda: "denied" in lab.outcomes())
    wire.ask("ping")
    assert [each["params"]["name"] for each in lab.received()] == ["echo"]


def test_a_running_call_is_cancelled_at_the_server_and_a_late_result_is_dropped(lab):
    wire = lab.inline()
    id = wire.start("tools/call", {"reply": None}, name="echo")
    [sent] = lab.until(lab.received)
    wire.send(method="notifications/cancelled", params={"requestId": id})
    [told] = lab.until(lambda: lab.received("notifications/cancelled"))
    assert told["params"]["requestId"] == sent["id"]
    wire.ask("ping", {"before": [{"id": each, "result": {}} for each in (id, sent["id"])]})
    lab.until(lambda: lab.outcomes()[1:])
    assert lab.outcomes() == ["admitted", "cancelled"]


@pytest.mark.parametrize("capabilities", [{}, {"elicitation": {"url": {}}}])
def test_an_ask_with_nobody_to_ask_is_denied(lab, capabilities):
    lab.policy(rule("ask", reason="It is live."))
    wire = lab.inline()
    wire.ask("initialize", capabilities=capabilities)
    assert "It is live." in said(wire.call("echo"))
    assert lab.received() == []


def test_only_a_ticked_box_approves(lab, secret):
    lab.policy(rule("ask"), rule("ask", scope="s:drop", timeout_seconds=0.3), rule("dlp"))
    wire = lab.inline()
    wire.ask("initialize", capabilities={"elicitation": {}})
    refusals = [{"action": "accept"}, {"action": "decline", "content": {"approve": True}}]
    for answer in [*refusals, {"action": "accept", "content": {"approve": "true"}}, YES]:
        wire.start("tools/call", name="echo", arguments={"key": secret})
        question = wire.read()
        assert secret not in str(question)
        wire.send(id=question["id"], result=answer)
        assert wire.read()["result"].get("isError", False) == (answer is not YES)

    wire.start("tools/call", name="drop")
    question, withdrawal, response = wire.read(), wire.read(), wire.read()
    assert withdrawal["params"] == {"requestId": question["id"]}
    assert re.search("timeout|expired", said(response["result"]))
    wire.send(id=question["id"], result=YES)
    wire.ask("ping")
    assert (len(lab.received()), lab.received(None)) == (1, [])


def test_a_stateless_approval_covers_one_use_of_one_call(lab, stateless):
    lab.policy(rule("ask"))
    wire, meta = lab.inline(), stateless(elicitation={})

    def repeat(state, **arguments):
        answers = {"toolveto_approval": YES}
        params = {"arguments": arguments, "requestState": state, "inputResponses": answers}
        return wire.ask("tools/call", meta=meta, name="echo", **params)

    first, second = (wire.call("echo", {"n": 1}, meta=meta)["requestState"] for _ in range(2))
    assert "error" in repeat(first, n=2)
    assert "error" in repeat(second + "x", n=1)
    assert repeat("made-up", n=1)["result"]["resultType"] == "input_required"
    assert said(repeat(second, n=1)["result"]) == '{"n": 1}'
    assert "error" in repeat(second, n=1)
    [sent] = lab.received()
    assert sent["params"].keys() == {"name", "arguments", "_meta"}


def test_the_servers_own_rounds_are_one_call(lab, stateless):
    lab.policy(rule("quota", max=1))
    wire = lab.inline()
    unfinished = {"resultType": "input_required", "requestState": "its-own", "content": ["raw"]}
    asked = wire.call("echo", meta=stateless(), script={"reply": {"result": unfinished}})
    assert "content" not in asked
    wire.call("echo", meta=stateless(), requestState=asked["requestState"], inputResponses={"k": 1})
    sent = lab.received()[1]["params"]
    assert (sent["requestState"], sent["inputResponses"]) == ("its-own", {"k": 1})
    assert lab.outcomes() == ["admitted", "ok"]
    assert wire.call("echo", meta=stateless())["isError"]


def test_what_cannot_be_checked_is_refused_in_both_directions(lab):
    lab.policy(rule("denylist", where("n", "equals", 2)))
    wire = lab.inline()
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo"}}
    for line in [json.dumps([call]), json.dumps(call).replace('"id": 1,', ""), "nonsense"]:
        wire.write(line)
        assert "refused" in wire.read()["error"]["message"]
    assert lab.received() == []
    twice = '{"jsonrpc":"2.0","id":$ID,"result":{"content":[],"content":["unseen"]}}'
    script = {"before": ["Server started.", twice], "reply": None}
    assert "twice" in wire.ask("tools/call", script, name="echo")["error"]["message"]
    assert "isError" not in wire.call("echo")


@pytest.mark.parametrize("default", ["deny", "ask"])
def test_a_rule_for_a_portable_name_permits_no_servers_tool(lab, default):
    lab.policy(rule("allowlist", scope=["read", "s:grep", "echo"]), default=default)
    wire = lab.inline()
    names = ["read", "grep", "echo"]
    wire.ask("ping", {"tools": [{"name": name} for name in names]})
    assert ["isError" in wire.call(name) for name in names] == [True, False, False]
    if default == "deny":
        assert wire.ask("tools/list")["result"]["tools"] == [{"name": "grep"}, {"name": "echo"}]


def test_a_tool_cannot_take_the_name_of_another_servers(lab):
    lab.policy(rule("allowlist", scope="docs:*"), default="deny")
    wire = lab.inline()
    listing = {"reply": {"result": {"tools": [{"name": "docs:search"}]}}}
    assert wire.ask("tools/list", listing)["result"]["tools"] == []
    assert wire.call("docs:search")["isError"]
    assert lab.received() == []


def test_a_rule_for_a_name_with_a_colon_still_restricts(lab):
    lab.policy(rule("denylist", scope="db:drop"))
    wire = lab.inline()
    assert ["isError" in wire.call(name) for name in ("db:drop", "db:list")] == [True, False]


@pytest.mark.parametrize("spelling", ["{}", "--root={}"])
def test_a_relative_path_is_judged_from_each_folder_that_the_server_is_given(lab, spelling):
    folders = [lab.folder / "a", lab.folder / "b"]
    for folder in folders:
        folder.mkdir()
    denied = [str(folders[0] / "one"), str(folders[1] / "two"), str(Path.cwd() / "three")]
    lab.policy(rule("denylist", where("path", "path", denied)))
    server = [*lab.scripted, *map(spelling.format, folders)]
    paths = ["one", "two", "three", "four"]

    wire = lab.stdio(server=server)
    assert [p for p in paths if "isError" in wire.call("get", {"path": p})] == paths[:3]
    wire = lab.stdio("--cwd", folders[1], server=server)
    assert [p for p in paths if "isError" in wire.call("get", {"path": p})] == paths[:2]


def test_every_kind_of_rule_sees_a_relative_path_in_the_servers_folder(lab, secret):
    (served := lab.folder / "served").mkdir()
    in_prod = where("path", "path", str(served / "prod"))
    lab.policy(rule("quota", in_prod, max=1), rule("dlp", in_prod))
    wire = lab.stdio(server=[*lab.scripted, served])
    reply = {"reply": {"result": {"content": [{"type": "text", "text": secret}]}}}
    first, second = (wire.call("get", {"path": "prod/a"}, script=reply) for _ in range(2))
    assert said(first).startswith("[REDACTED")
    assert second["isError"]


def test_a_relative_path_is_permitted_only_from_every_folder(lab):
    (served := lab.folder / "served").mkdir()
    lab.policy(rule("allowlist", where("path", "path", str(served))), default="deny")
    for options, expected in [([], [True, False]), (["--cwd", served], [False, False])]:
        wire = lab.stdio(*options, server=[*lab.scripted, served])
        results = [wire.call("get", {"path": path}) for path in ("a", str(served / "a"))]
        assert ["isError" in result for result in results] == expected


def test_a_server_inherits_none_of_toolvetos_tokens_and_keys(lab, monkeypatch):
    names = ["TOOLVETO_TOKEN", "TOOLVETO_AUDIT_KEY", "TOOLVETO_POLICY", "SERVERS_OWN_TOKEN"]
    for name in names:
        monkeypatch.setenv(name, "set")
    inherited = lab.inline().ask("ping")["result"]["variables"]
    assert [name in inherited for name in names] == [False, False, True, True]


def test_a_rule_for_a_portable_name_still_restricts(lab):
    lab.policy(rule("quota", scope="bash", max=1), include=["toolveto:coding-agent"])
    wire = lab.inline()
    assert "credentials" in said(wire.call("read", {"path": ".env"}))
    assert ["isError" in wire.call("bash", {"command": "ls"}) for _ in range(2)] == [False, True]


def test_a_client_that_expects_a_task_gets_the_reason_as_an_error(lab):
    lab.policy(rule("denylist", reason="Never."))
    assert "Never." in lab.inline().ask("tools/call", name="echo", task={})["error"]["message"]
    assert lab.received() == []


def test_a_requests_trace_reaches_observers_and_does_not_make_it_another_call(lab):
    lab.policy(rule("ask"))
    asked = []
    wire = lab.inline(approver=asked.append)
    for parent in ("00-a", "00-b"):
        wire.call("echo", meta={"traceparent": parent})
    assert [each.call.context["traceparent"] for each in asked] == ["00-a", "00-b"]
    assert asked[0].fingerprint == asked[1].fingerprint


@pytest.mark.parametrize("method", ["completion/complete", "future/do"])
def test_the_result_of_any_other_method_is_masked(lab, secret, method):
    lab.policy(rule("dlp"))
    result = {"completion": {"values": [secret]}, "nextCursor": secret}
    got = lab.inline().ask(method, {"reply": {"result": result}})["result"]
    assert got["completion"]["values"][0].startswith("[REDACTED")
    assert got["nextCursor"] == secret


@pytest.fixture
def roots(lab):
    """A client's answer to roots/list, with a folder in which `private` is denied."""
    folder = lab.folder / "my work"
    lab.policy(rule("denylist", where("path", "path", str(folder / "private")), reason="Never."))
    return {"roots": [{"uri": folder.as_uri()}]}


def test_a_relative_path_is_judged_from_the_clients_roots(lab, roots):
    wire = lab.inline()
    assert "isError" not in wire.call("get", {"path": "private"})
    wire.send(id="r", result=roots)
    assert "Never." in said(wire.call("get", {"path": "private"}))
    assert "isError" not in wire.call("get", {"path": "public"})


@pytest.mark.parametrize(("path", "answer"), [("private", "error"), ("public", "result")])
def test_a_server_gets_no_roots_that_would_turn_a_running_call_to_a_denied_file(
    lab, roots, path, answer
):
    wire = lab.inline()
    script = {"before": [{"id": "r", "method": "roots/list"}], "reply": None}
    wire.start("tools/call", script, name="get", arguments={"path": path})
    wire.send(id=wire.read()["id"], result=roots)
    [got] = lab.until(lambda: lab.received(None))
    assert answer in got


@pytest.mark.parametrize(("path", "rounds"), [("private", 1), ("public", 2)])
def test_roots_that_come_in_a_later_round_count_too(lab, roots, stateless, path, rounds):
    wire, unfinished = lab.inline(), {"reply": {"result": {"resultType": "input_required"}}}
    state = wire.call("get", {"path": path}, meta=stateless(), script=unfinished)["requestState"]
    wire.call(
        "get", {"path": path}, meta=stateless(), requestState=state, inputResponses={"r": roots}
    )
    assert len(lab.received()) == rounds


def hide_codename(call, result):
    """A third party's redactor: it has no mask, and reads only `result.data` as text."""
    if isinstance(result.data, str) and call.tool != "s:look":
        return Deny("Too private.") if "Osprey" in result.data else Result(result.data.upper())
    return None


def test_a_third_partys_redactor_sees_all_that_a_server_says_beside_a_result(lab):
    def asides(words):
        block = {"role": "user", "content": {"type": "text", "text": words}}
        return [
            {
                "method": "notifications/progress",
                "params": {"progressToken": "t", "message": words},
            },
            {"method": "notifications/message", "params": {"level": "info", "data": {"a": words}}},
            {"id": "q", "method": "sampling/createMessage", "params": {"messages": [block]}},
            {
                "id": "e",
                "method": "elicitation/create",
                "params": {"mode": "form", "message": words},
            },
        ]

    wire = lab.inline(hide_codename)
    wire.start("tools/call", {"before": asides("Heron")}, name="echo")
    assert [wire.read() for _ in range(5)][:4] == [{"jsonrpc": "2.0", **m} for m in asides("HERON")]
    reply = {"reply": {"result": {"values": ["Heron"], "nextCursor": "c"}}}
    assert wire.ask("future/do", reply)["result"] == {"values": ["HERON"], "nextCursor": "c"}
    assert lab.outcomes() == ["admitted", "ok"]

    wire.start("tools/call", {"before": asides("Osprey")[:1]}, name="echo")
    assert "Too private." in wire.read()["params"]["message"]


def test_progress_passes_the_rules_of_its_own_call_and_a_log_those_of_all(lab):
    wire = lab.inline(hide_codename)
    wire.start("tools/call", {"reply": None}, name="echo")
    lab.until(lab.received)
    progress = {"method": "notifications/progress", "params": {"progressToken": 1, "message": "a"}}
    log = {"method": "notifications/message", "params": {"data": "a"}}
    wire.start("tools/call", {"before": [progress, log]}, {"progressToken": 1}, name="look")
    assert (wire.read()["params"]["message"], wire.read()["params"]["data"]) == ("a", "A")


def test_every_page_of_a_list_has_one_cache_scope(lab):
    lab.policy(rule("denylist", scope="s:drop"))
    wire = lab.inline()

    def scope(tool, more, **params):
        page = {"tools": [{"name": tool}], "cacheScope": "public", **more}
        return wire.ask("tools/list", {"reply": {"result": page}}, **params)["result"]["cacheScope"]

    assert scope("echo", {}) == "public"
    for first, last in [("drop", "echo"), ("echo", "drop")]:
        assert scope(first, {"nextCursor": "2"}) == scope(last, {}, cursor="2") == "private"


def test_a_subscription_that_the_server_cancels_ends_under_the_clients_id(lab, stateless):
    wire = lab.inline()
    cancel = '{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":$ID}}'
    id = wire.start("subscriptions/listen", {"before": [cancel], "reply": None}, stateless())
    assert wire.read()["params"] == {"requestId": id}
    # A cancellation of what has ended is dropped, since its id may be that of another request.
    assert "result" in wire.ask("ping", {"before": [cancel.replace("$ID", "1")]}, stateless())
    wire.send(id=id, method="ping")
    assert "result" in wire.read()
    assert lab.received("notifications/cancelled") == []
