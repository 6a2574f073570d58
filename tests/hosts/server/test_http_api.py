"""A real server on loopback. Every reply is held to the OpenAPI description."""

import asyncio
import contextlib
import http.client
import json
import secrets
import threading
import time

import jsonschema
import pytest
import uvicorn

from support import Clock, guard_of, in_threads, rule, watch, where
from toolveto import Deny
from toolveto_approvals.inbox import inbox_of
from toolveto_approvals.requests import Person
from toolveto_common import json_text
from toolveto_common.serving import probes
from toolveto_common.serving.listener import listen
from toolveto_server._api import app as routes
from toolveto_server._api.app import DESCRIPTION, Tickets, api_app

TOKEN = secrets.token_hex()
MIB = 1024 * 1024
POSTS = [path for path, methods in DESCRIPTION["paths"].items() if "post" in methods]
RULES = [
    rule("denylist", where("command", "contains", "rm -rf"), id="no-wipe", reason="Name it."),
    rule("ask", scope="deploy", id="deploys"),
    rule("dlp", scope=["read", "deploy"], detect=["pii"]),
]


def closed(schema):
    """A copy that refuses a field which the description leaves out."""
    if not isinstance(schema, dict):
        return schema
    copy = {key: closed(value) for key, value in schema.items()}
    return copy | {"additionalProperties": False} if "properties" in copy else copy


def followed(node):
    if "$ref" not in node:
        return node
    *_, section, name = node["$ref"].split("/")
    return DESCRIPTION["components"][section][name]


def eventually(find):
    deadline = time.monotonic() + 20
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


class Api:
    def __init__(self, guard, port, app):
        self.guard, self.port, self.app, self.events = guard, port, app, watch(guard)

    def begin(self, path, body=None, headers=None):
        link = http.client.HTTPConnection("127.0.0.1", self.port, 30)
        sent = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"}
        data = json.dumps(body) if isinstance(body, dict) else body
        link.request("GET" if body is None else "POST", path, data, sent | (headers or {}))
        return link

    def send(self, path, body=None, headers=None):
        with contextlib.closing(self.begin(path, body, headers)) as link:
            response = link.getresponse()
            reply = json.loads(response.read())
        operation = DESCRIPTION["paths"][path]["get" if body is None else "post"]
        content = followed(operation["responses"][str(response.status)])["content"]
        schema = followed(content[response.getheader("Content-Type")]["schema"])
        jsonschema.Draft202012Validator(closed(schema)).validate(reply)
        return response.status, reply

    def post(self, step, **fields):
        status, reply = self.send(f"/v1/{step}", fields)
        assert status == 200, reply
        return reply

    def ticket(self, tool="read", **fields):
        return self.post("admit", tool=tool, **fields)["ticket"]

    def finishes(self, ticket):
        return {200: True, 404: False}[self.send("/v1/finish", {"ticket": ticket})[0]]

    @property
    def outcomes(self):
        return [event.outcome for event in self.events]


@contextlib.contextmanager
def serving(*rules, tickets=None, **top_level):
    with guard_of(*rules, **top_level) as guard, listen("127.0.0.1", 0) as socket:
        app = api_app(guard, {TOKEN: "agent"}.get, frozenset(["127.0.0.1"]), tickets)
        config = uvicorn.Config(app, log_config=None, lifespan="off", ws="none")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([socket],))
        api = Api(guard, socket.getsockname()[1], app)
        thread.start()
        try:
            yield api
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@pytest.fixture(scope="module")
def running_api():
    with serving(*RULES) as api:
        yield api


@pytest.fixture
def api(running_api):
    running_api.events.clear()
    return running_api


@pytest.fixture
def inbox_api(tmp_path):
    state = {"url": f"sqlite:///{tmp_path / 'state.db'}"}
    groups = rule("ask", scope="refund", approvers=["finance"])
    with serving(*RULES, groups, approvals={"via": "inbox"}, state=state) as api:
        api.ledger = inbox_of(api.guard).ledger
        yield api


def test_the_description_has_exactly_the_real_routes(api):
    mount, *public = api.app.app.routes
    real = {(mount.path + route.path, *route.methods, True) for route in mount.routes}
    real |= {(route.path, *route.methods - {"HEAD"}, False) for route in public}
    real |= {(path, "GET", path == "/metrics") for path in probes.PATHS}
    status, served = api.send("/openapi.json", headers={"Authorization": ""})
    assert status == 200
    assert real == {
        (path, method.upper(), operation.get("security") != [])
        for path, methods in served["paths"].items()
        for method, operation in methods.items()
    }


def test_a_denied_call_gets_a_reason_and_no_ticket(api):
    reply = api.post("admit", tool="bash", args={"command": "rm -rf /"})
    assert (reply["verdict"], reply["rule"], reply["failed"]) == ("deny", "no-wipe", False)
    assert "Name it." in reply["message"]
    assert not {"ticket", "args"} & reply.keys()


def test_every_field_reaches_the_call(api):
    texts = {name: name for name in ("tool", "session", "user", "agent", "id", "cwd", "root")}
    api.post("admit", **texts, args={"n": 2**70}, context={"role": "a"}, aliases=["Bash"])
    call = api.events[0].call
    assert {name: getattr(call, name) for name in texts} == texts
    assert (call.args, call.context, call.aliases) == ({"n": 2**70}, {"role": "a"}, ("Bash",))


def test_null_means_left_out(api):
    nulls = dict.fromkeys(DESCRIPTION["components"]["schemas"]["Admit"]["properties"])
    ticket = api.ticket(**nulls | {"tool": "read"})
    error = {"code": None, "message": "Gone.", "details": None}
    reply = api.post("finish", ticket=ticket, error=error, metadata=None)
    assert (reply["error"]["code"], reply["error"]["details"]) == ("tool_error", {})


def test_the_reply_has_the_rewritten_arguments(api):
    undo = api.guard.add("rewrite", "cap", lambda call: {**call.args, "limit": 5})
    reply = api.post("admit", tool="query", args={"q": "\ud800"})
    undo()
    assert reply["args"] == {"q": "\ud800", "limit": 5}


@pytest.mark.parametrize("field", ["data", "error"])
def test_a_result_is_redacted(api, field):
    reply = api.post("finish", ticket=api.ticket(), **{field: "Write to kim@acme-corp.io"})
    assert "Write to" in str(reply[field])
    assert "kim@" not in str(reply)


def test_a_ticket_cannot_be_forged_or_replayed(api):
    ticket = api.ticket()
    assert not api.finishes(api.events[0].decision.id)
    assert not api.finishes(ticket[:-1])
    assert api.send("/v1/finish", {"ticket": ticket, "tool": "other"})[0] == 400
    assert sum(in_threads(8, lambda _: api.finishes(ticket))) == 1
    assert api.outcomes == ["admitted", "ok"]


def test_a_second_delivery_gets_the_same_ticket_until_finish(api):
    (ticket,) = set(in_threads(8, lambda _: api.ticket(delivery_key="k")))
    assert api.outcomes == ["admitted"]
    assert api.finishes(ticket)
    assert api.ticket(delivery_key="k") != ticket


def test_a_delivery_that_overlaps_finish_does_not_revive_the_ticket(api):
    api.ticket()
    tickets, decision = Tickets(), api.events[0].decision
    assert tickets.pop(asyncio.run(tickets.issue(api.guard, decision)))[0].decision is decision
    assert tickets.pop(asyncio.run(tickets.issue(api.guard, decision))) is None


def test_an_ask_with_nobody_to_ask_is_denied(api):
    assert "no approver" in api.post("admit", tool="deploy")["message"]


@pytest.mark.parametrize("answer", ["allow", "deny"])
def test_a_paused_call_is_answered_once(api, answer):
    paused = api.post("admit", tool="deploy", args={"to": "kim@acme-corp.io"}, wait=False)
    assert (paused["verdict"], list(paused["masked_args"])) == ("ask", ["to"])
    assert "kim@" not in str(paused)
    assert not api.finishes(paused["request_id"])
    reply = api.post("resume", request_id=paused["request_id"], answer=answer, by="lee")
    assert (reply["verdict"], reply["approver"]) == (answer, "lee")
    assert api.finishes(reply.get("ticket", "none")) == (answer == "allow")
    assert api.post("resume", request_id=paused["request_id"], answer="allow")["verdict"] == "deny"


def test_a_waiting_call_blocks_no_other_and_gets_the_answer(inbox_api):
    with contextlib.closing(inbox_api.begin("/v1/admit", {"tool": "deploy"})) as link:
        (request,) = eventually(inbox_api.ledger.pending)
        assert inbox_api.finishes(inbox_api.ticket())
        inbox_api.ledger.answer(request.id, "approved", Person("kim"), "")
        reply = json.load(link.getresponse())
    assert (reply["verdict"], reply["approver"]) == ("allow", "kim")


@pytest.mark.parametrize("key", [None, "k"])
def test_leaving_while_a_person_is_asked_cancels_the_call(inbox_api, key):
    with contextlib.closing(inbox_api.begin("/v1/admit", {"tool": "deploy", "delivery_key": key})):
        eventually(inbox_api.ledger.pending)
    (event,) = eventually(lambda: inbox_api.events)
    assert event.outcome == "denied"
    assert "cancelled" in event.decision.reason
    assert not inbox_api.ledger.pending()


def test_the_caller_cannot_answer_for_a_group(inbox_api):
    paused = inbox_api.post("admit", tool="refund", session="s", wait=False)
    reply = inbox_api.post("resume", request_id=paused["request_id"], answer="allow", by="finance")
    assert reply["verdict"] != "allow"


def test_stop_can_send_a_run_back(api):
    undo = api.guard.add("stop", "tests", lambda run: Deny(f"Test first, {run.user}."))
    reply = api.post("stop", session="stopping", user="kim")
    undo()
    assert (reply["verdict"], reply["message"]) == ("deny", "Test first, kim. (rule tests)")
    assert api.post("stop")["verdict"] == "allow"


def test_ending_a_session_drops_its_calls_and_no_others(api):
    own, other = api.ticket(session="a"), api.ticket(session="b")
    paused = api.post("admit", tool="deploy", session="a", wait=False)
    assert api.post("end-session", session="a") == {"ended": "a"}
    assert (api.finishes(own), api.finishes(other)) == (False, True)
    assert api.post("resume", request_id=paused["request_id"], answer="allow")["verdict"] == "deny"


def test_unfinished_calls_are_bounded_by_count_size_and_age():
    clock = Clock()
    with serving(tickets=Tickets(3, 10_000, 60, clock)) as api:
        tickets = [api.ticket() for _ in range(5)]
        assert [api.finishes(each) for each in tickets] == [False, False, True, True, True]
        tickets = [api.ticket(args={"text": "x" * 6000}) for _ in range(2)]
        assert [api.finishes(each) for each in tickets] == [False, True]
        late = api.ticket()
        clock.now += 61
        assert not api.finishes(late)
    errors = [each.result.error.code for each in api.events if each.outcome == "error"]
    assert errors == ["abandoned"] * 4


def test_rules_hear_what_the_user_typed(api):
    assert api.post("hear", text="Hello.", session="s") == {"listens": False}
    asked_for = {"call_path": "prompt", "op": "contains", "value": "heron"}
    with serving(rule("denylist", unless=asked_for)) as own:
        assert own.post("hear", text="The heron.", session="s", user="kim") == {"listens": True}
        verdicts = [own.post("admit", tool="t", session=each)["verdict"] for each in "st"]
        assert verdicts == ["allow", "deny"]
        own.guard.add("prompt", "broken", lambda text: int(text))
        refusals = [
            own.send("/v1/hear", {"text": "heron"} | more)
            for more in ({}, {"session": None}, {"session": "s"})
        ]
        assert [status for status, _ in refusals] == [400, 400, 503]
        assert "heron" not in repr([refusals, own.events])


@pytest.mark.parametrize("path", POSTS)
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": ""}, 401),
        ({"Authorization": f"Bearer {TOKEN}0"}, 401),
        ({"Origin": "https://other.example"}, 403),
        ({"Content-Length": str(513 * MIB)}, 413),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "other.example"}, 421),
    ],
    ids=["no token", "wrong token", "origin", "size", "type", "host"],
)
def test_a_request_is_refused_by_its_headers(api, path, headers, status):
    assert api.send(path, {}, headers)[0] == status
    assert not api.events


@pytest.mark.parametrize(
    ("step", "body", "words"),
    [
        ("admit", b"", "not valid JSON"),
        ("admit", b"[]", "not a JSON object"),
        ("admit", b'{"tool": 1.00000000000000000000001}', "type"),
        ("admit", b'{"tool": "a", "\\ud800": 1}', "field"),
        ("admit", b'{"tool": "\xff"}', "UTF-8"),
        ("admit", b'{"tool": "a", "args": {"x": 1, "x": "private"}}', "'x' twice"),
        ("admit", b'{"tool": "a", "args": {"x": NaN}}', "NaN"),
        ("admit", b'{"tool": "a", "args": {"x": 1e999}}', "infinite"),
        pytest.param("admit", b"[" * 100_000, "nested", id="deep"),
        ("admit", {"tool": "a", "arguments": "private"}, "unknown field 'arguments'"),
        ("admit", {"tool": "a", "excess": None}, "unknown field 'excess'"),
        ("admit", {}, "lacks the field 'tool'"),
        ("admit", {"tool": ""}, "tool is empty"),
        ("admit", {"tool": "private" * 1000}, "tool breaks its maxLength of 4096"),
        ("admit", {"tool": "a", "args": "private"}, "args is text"),
        ("admit", {"tool": "a", "wait": 0}, "wait is a number"),
        ("admit", {"tool": "a", "aliases": [1]}, "aliases.0 is a number"),
        ("resume", {"request_id": "a", "answer": "private"}, "one of: allow, deny"),
        ("finish", {"ticket": "a", "error": {"text": "private"}}, "error has the unknown field"),
        ("stop", {"vetoes": 3}, "unknown field 'vetoes'"),
        ("end-session", {"session": ""}, "session is empty"),
    ],
)
def test_a_bad_body_is_explained_without_quoting_a_value(api, step, body, words):
    status, reply = api.send(f"/v1/{step}", body)
    assert status == 400
    assert words in reply["error"]
    assert "private" not in reply["error"]
    assert not api.events


def test_a_body_is_utf8_and_may_have_a_byte_order_mark(api):
    body = '{"tool": "a",\r\n"args": {"q": "é"}}'
    assert api.send("/v1/admit", body.encode("utf-8-sig"))[1]["args"] == {"q": "é"}
    assert "not valid UTF-8" in api.send("/v1/admit", body.encode("utf-16"))[1]["error"]


def test_a_body_of_no_stated_length_is_limited_too(api):
    assert api.send("/v1/resume", iter([b" " * 70_000]))[0] == 413


def test_the_guards_limits_are_verdicts(api):
    deep = json.loads("[" * 101 + "]" * 101)
    for value in ("x" * (16 * MIB + 1), deep):
        reply = api.post("admit", tool="a", args={"value": value})
        assert (reply["verdict"], reply["rule"]) == ("deny", "limit")
    reply = api.post("finish", ticket=api.ticket(), data=deep)
    assert (reply["data"], reply["error"]["details"]["withheld"]) == (None, True)


@pytest.mark.parametrize("mib", [18, 60])
def test_too_many_numbers_are_refused_unparsed(api, monkeypatch, mib):
    monkeypatch.setattr(json_text, "parse", None)
    body = b'{"tool": "a", "args": {"n": [%s0]}}' % (b"1," * (mib * MIB // 2))
    status, reply = api.send("/v1/admit", body)
    assert (status, "over the limit" in reply["error"]) == (413, True)


def test_escapes_do_not_count_against_arguments(api):
    assert api.post("admit", tool="a", args={"text": "é" * (3 * MIB)})["verdict"] == "allow"


@pytest.mark.parametrize(
    "large", ["x" * 50_000, [1] * 20_000, [{}] * 20_000], ids=["text", "1", "{}"]
)
def test_only_a_large_call_is_read_and_written_off_the_loop(api, monkeypatch, large):
    threads = []

    def spy(owner, name):
        real = getattr(owner, name)

        def noting(*args, **options):
            threads.append(threading.current_thread())
            return real(*args, **options)

        monkeypatch.setattr(owner, name, noting)

    def threads_for(value):
        threads.clear()
        ticket = api.ticket("a", args={"value": value})
        assert api.post("finish", ticket=ticket, data=value)["data"] == value
        assert len(threads) == 5
        return set(threads)

    for owner, name in [(json_text, "parse"), (routes, "Call"), (json_text, "dump")]:
        spy(owner, name)
    [loop] = threads_for("small")
    assert loop not in threads_for(large)


def test_a_five_megabyte_call_holds_up_no_other_client(api, monkeypatch):
    is_parsing, release, parse = threading.Event(), threading.Event(), json_text.parse

    def stalling(text, **how):
        if len(text) > 5 * MIB:
            is_parsing.set()
            assert release.wait(60)
        return parse(text, **how)

    monkeypatch.setattr(json_text, "parse", stalling)
    large = {"tool": "a", "args": {"text": "x" * (5 * MIB)}}
    with contextlib.closing(api.begin("/v1/admit", large)) as first:
        try:
            assert is_parsing.wait(30)
            assert api.finishes(api.ticket())
        finally:
            release.set()
        assert json.loads(first.getresponse().read())["verdict"] == "allow"


def test_a_decimal_keeps_its_digits_for_rules_tools_and_models():
    def exchange(step, body):
        with contextlib.closing(api.begin(f"/v1/{step}", body)) as link:
            return json.loads(link.getresponse().read(), parse_float=str)

    over, under = "100.000000000000000001", "99.999999999999999999"
    with serving(rule("denylist", where("n", "gt", 100)), rule("dlp")) as api:
        assert exchange("admit", f'{{"tool": "a", "args": {{"n": {over}}}}}')["verdict"] == "deny"
        reply = exchange("admit", f'{{"tool": "a", "args": {{"n": {under}}}}}')
        assert reply["args"] == {"n": under}
        data = f'[{under}, 1e-400, 0.50, "ghp_{secrets.token_hex(18)}"]'
        reply = exchange("finish", f'{{"ticket": "{reply["ticket"]}", "data": {data}}}')
    assert reply["data"][:3] == [under, "1e-400", "0.5"]
    assert "REDACTED" in reply["data"][3]


def test_a_paused_decimal_keeps_its_digits_in_a_sql_store(tmp_path):
    def exchange(step, body):
        with contextlib.closing(api.begin(f"/v1/{step}", body)) as link:
            return json.loads(link.getresponse().read(), parse_float=str)

    def pause(digits):
        args = f'{{"a": 0.5, "n": [{digits}], "z": 2.5}}'
        return exchange("admit", f'{{"tool": "a", "args": {args}, "wait": false}}')["request_id"]

    one, other = "12345678901234567890.25", "12345678901234567891.25"
    state = {"url": f"sqlite:///{tmp_path}/state.db"}
    with serving(rule("ask"), state=state, approvals={"via": "inbox"}) as api:
        first = pause(one)
        assert first == pause(one) != pause(other)
        assert inbox_of(api.guard).ledger.get(first).args["n"] == [one]
        reply = exchange("resume", f'{{"request_id": "{first}", "answer": "allow"}}')
    assert reply["args"] == {"a": "0.5", "n": [one], "z": "2.5"}


def test_unfinished_calls_are_weighed_as_memory_and_not_as_text():
    with serving(tickets=Tickets(most_bytes=100_000)) as api:
        tickets = [api.ticket(args={"rows": [{}] * 2000}) for _ in range(2)]
        assert [api.finishes(each) for each in tickets] == [False, True]


def test_paused_calls_are_bounded_by_size():
    with serving(rule("ask"), tickets=Tickets(most_bytes=30_000)) as api:
        paused = [api.post("admit", tool="a", args={"b": "x" * 10_000}, wait=False) for _ in "abc"]
        assert api.outcomes == ["paused", "paused", "paused", "denied"]
        answers = [api.post("resume", request_id=p["request_id"], answer="allow") for p in paused]
    assert [each["verdict"] for each in answers] == ["deny", "allow", "allow"]
