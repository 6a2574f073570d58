import gzip
import json
import tracemalloc

import pytest

from support import guard_of, rule
from toolveto import Call, Deny
from toolveto_common.errors import InputError
from toolveto_common.replaying import _documents as documents
from toolveto_common.replaying.sources import read_traces


def calls(*ids, name="get", arguments="{}"):
    function = {"name": name, "arguments": arguments}
    made = [{"id": each, "type": "function", "function": function} for each in ids]
    return {"role": "assistant", "content": None, "tool_calls": made}


def reply(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def jsonl(values):
    return "".join(json.dumps(value) + "\n" for value in values)


HELLO = {"role": "user", "content": 'Héllo 😀 \\ "]}'}
DIALECTS = {
    "chat": [
        HELLO,
        calls("a", arguments='{"n": 1}'),
        calls("b", name="put", arguments=""),
        reply("b", "two"),
        reply("a", [{"type": "text", "text": "one"}]),
    ],
    "functions": [
        {"role": "assistant", "function_call": {"name": "get", "arguments": '{"n": 1}'}},
        {"role": "function", "name": "get", "content": "one"},
        {"role": "assistant", "function_call": {"name": "put", "arguments": "{}"}},
        {"role": "function", "name": "put", "content": "two"},
    ],
    "responses": [
        {"type": "message", **HELLO},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "a", "name": "get", "arguments": '{"n": 1}'},
        {"type": "function_call", "call_id": "b", "name": "put", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "b", "output": "two"},
        {
            "type": "function_call_output",
            "call_id": "a",
            "output": [{"type": "input_text", "text": "one"}],
        },
    ],
    "anthropic": [
        HELLO,
        {
            "role": "assistant",
            "content": [
                {"type": "text", "text": "Looking."},
                {"type": "tool_use", "id": "a", "name": "get", "input": {"n": 1}},
                {"type": "tool_use", "id": "b", "name": "put", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "b", "content": "two"},
                {"type": "tool_result", "tool_use_id": "a", "content": "one"},
            ],
        },
    ],
}
EXPECTED = [("get", {"n": 1}, "one"), ("put", {}, "two")]
# How many conversations each layout holds.
LAYOUTS = {
    "list": (1, json.dumps),
    "indented list": (1, lambda m: json.dumps(m, indent=2)),
    "message a line": (1, jsonl),
    "wrapped message a line": (1, lambda m: jsonl({"type": "x", "message": each} for each in m)),
    "object": (1, lambda m: json.dumps({"model": "m", "messages": m}, indent=2)),
    "input and output": (1, lambda m: json.dumps({"output": m[2:], "input": m[:2]})),
    "list of objects": (2, lambda m: json.dumps([{"messages": m}] * 2, indent=1)),
    "list of lists": (2, lambda m: json.dumps([m, m], indent=1)),
    "object a line": (2, lambda m: jsonl([{"messages": m}] * 2)),
    "list a line": (2, lambda m: jsonl([m, m])),
    "joined documents": (2, lambda m: json.dumps(m, indent=1) * 2),
    "object of objects": (2, lambda m: json.dumps({"data": [{"messages": m}] * 2}, indent=1)),
    "windows": (1, lambda m: json.dumps(m, indent=2).replace("\n", "\r\n").encode("utf-16")),
}


@pytest.fixture
def read(write):
    return lambda content: list(read_traces([write("h.json", content)]))


def gist(steps):
    return [(step.call.tool, step.call.args, step.result.data) for step in steps]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_in_every_layout(read, capsys, dialect, layout):
    count, lay_out = LAYOUTS[layout]
    steps = read(lay_out(DIALECTS[dialect]))
    assert gist(steps) == EXPECTED * count
    assert len({step.call.session for step in steps}) == count
    assert [step.ends_session for step in steps] == [False, True] * count
    assert capsys.readouterr().err == ""


def test_a_real_history_agrees_with_the_trace_made_from_it(corpora):
    raw = list(read_traces([str(corpora / "raw_openai_taubench.json")]))
    sessions = {step.call.session for step in raw}
    trace = read_traces([str(corpora / "traces_taubench.jsonl")])
    same = [step for step in trace if step.call.session in sessions]
    assert len(raw) == 53
    assert len({(step.call.session, step.call.id) for step in raw}) < 53
    assert gist(raw) == gist(same)
    assert [step.call.session for step in raw] == [step.call.session for step in same]


def test_a_reused_id_is_answered_by_the_result_that_follows_it(read):
    history = [calls("x"), HELLO, calls("x", "x"), reply("x", "1"), reply("x", "2")]
    history += [calls("x"), reply("x", "3")]
    assert [step.result.data for step in read(history)] == [None, "1", "2", "3"]


def test_interleaved_sessions_keep_their_own_results(read):
    messages = [("a", calls("x")), ("b", calls("x")), ("b", reply("x", 2)), ("a", reply("x", 1))]
    steps = read(jsonl({"session_id": name, **message} for name, message in messages))
    assert [(step.call.session, step.result.data) for step in steps] == [("a", 1), ("b", 2)]


def test_a_conversation_says_whose_it_is(read):
    [step] = read({"messages": [calls("a")], "session": 7, "user": "kim", "context": {"a": 1}})
    assert (step.call.session, step.call.user, step.call.context) == ("7", "kim", {"a": 1})
    assert not step.ends_session


@pytest.mark.parametrize("chunk", [1, 7, 65536])
def test_a_call_has_the_line_of_its_message_wherever_reads_end(read, monkeypatch, chunk):
    monkeypatch.setattr(documents, "_CHUNK", chunk)
    text = json.dumps([{"n": -1.5e-9, "ok": False, "messages": DIALECTS["chat"]}] * 2, indent=1)
    lines = [at for at, line in enumerate(text.split("\n")) if '"assistant"' in line]
    assert [step.line for step in read(text)] == lines


@pytest.mark.parametrize("arguments", ['{"to": "hunter2', "[1]", '{"a": 1, "a": 2}', 7])
def test_malformed_arguments_deny_that_call_alone(cli, write, arguments):
    history = [calls("a", arguments=arguments), reply("a", "bad"), calls("b"), reply("b", "ok")]
    policy = write("p.toml", "rules = []")
    outcome = cli("replay", write("h.json", history), "-p", policy, "--format=jsonl")
    broken, sound = outcome.records
    assert (broken["verdict"], broken["rule"], sound["result"]) == ("deny", "guard", "ok")
    assert "malformed" in broken["reason"]
    assert "hunter2" not in outcome.out


def test_custom_built_in_and_mcp_tools(read):
    mcp = {"server_label": "git", "name": "push", "arguments": "{}"}
    server_use = {"type": "mcp_tool_use", "id": "f", "server_name": "s", "name": "t", "input": {}}
    failure = {"type": "mcp_tool_result", "tool_use_id": "f", "is_error": True, "content": "no"}
    steps = read(
        [
            {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "select 1"},
            {"type": "custom_tool_call_output", "call_id": "a", "output": "1"},
            {"type": "web_search_call", "id": "b", "action": {"query": "q"}},
            {"type": "mcp_approval_request", "id": "c", **mcp},
            {"type": "mcp_approval_response", "approval_request_id": "c", "approve": False},
            {"type": "mcp_approval_request", "id": "d", **mcp},
            {"type": "mcp_approval_response", "approval_request_id": "d", "approve": True},
            {"type": "mcp_call", "id": "e", "output": "pushed", **mcp},
            {"role": "assistant", "content": [server_use, failure]},
        ]
    )
    assert gist(steps) == [
        ("sql", {"input": "select 1"}, "1"),
        ("web_search", {"query": "q"}, None),
        ("git:push", {}, None),
        ("git:push", {}, "pushed"),
        ("s:t", {}, None),
    ]
    assert [step.denied for step in steps] == [False, False, True, False, False]
    assert steps[-1].result.error.message == "no"


@pytest.mark.parametrize(
    "policy",
    [
        {"default": "deny"},
        {"default": "ask"},
        {"default": "ask", "approver": lambda _: Deny("no")},
        {"floor": [{"scope": "other"}]},
        {"rules": [rule("denylist")]},
    ],
)
def test_the_kernels_own_refusals_are_recognised(read, policy):
    text = guard_of(**policy).run(Call("get"), lambda: "ran").error.message
    steps = read([calls("a", "b"), reply("a", text), reply("b", f"The file says: {text}")])
    assert [step.denied for step in steps] == [True, False]


def test_a_trace_marks_refusals_but_not_failures_or_withheld_results(read):
    withheld = "The tool ran, but its result was withheld. Why."
    marks = [
        {"verdict": "deny"},
        {"error": {"code": "permission_denied"}},
        {"error": "Denied by policy: no."},
        {"verdict": "ask"},
        {"error": "Permission denied"},
        {"error": {"code": "permission_denied", "message": withheld}},
    ]
    steps = read(jsonl({"tool": "t", **mark} for mark in marks))
    assert [step.denied for step in steps] == [True] * 3 + [False] * 3


def test_what_is_skipped_is_said_once(read, capsys):
    assert read([reply("a", ""), reply("b", ""), {"type": "novel\x1b"}]) == []
    assert capsys.readouterr().err.splitlines() == [
        "h.json:1 (and 1 more): has a result of no call. It is skipped.",
        'h.json:1: has the unknown type "novel\\x1b". It is skipped.',
        "h.json: holds no tool calls.",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"role": "user"},\n{"role": ', "h.json:3: is not valid JSON .* file is whole"),
        ('[\n{"role": "user"}\n{}]', "h.json:3: is not valid JSON"),
        ('{"tool": "t",\n{"tool": "t"}', "h.json:2: .* starts on line 1"),
        ('[\n{"role": "user", "role": "tool"}]', "h.json:2: has the key 'role' twice"),
        (b'[\n{"role": "caf\xe9"}]', "h.json:2: is not UTF-8"),
        ('[\n{"role": "assistant", "tool_calls": [1]}]', 'h.json:2: .* no "function"'),
        ([calls("a", name="")], 'h.json:1: .* no "name"'),
        ("tool,args\nbash,ls\n", "h.json:1: is not valid JSON"),
        pytest.param("[" * 100_000, "limit of 100", id="too deep to parse"),
        pytest.param("[" * 20 + "]" * 20, "more than 8 deep", id="too deep for messages"),
        pytest.param(gzip.compress(b"[]" * 99)[:-9], "damaged gzip", id="gzip"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_long_list_on_one_line_is_streamed(write):
    def peak(count):
        name = write("h.json", [{"messages": [calls("a"), reply("a", "x" * 20_000)]}] * count)
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_traces([name])) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(400) < peak(100) + 200_000


def test_an_unanswered_call_holds_back_only_so_many(read):
    answered = [message for n in range(1100) for message in (calls(n), reply(n, n))]
    steps = read(jsonl([calls("lost"), *answered, reply("lost", "too late")]))
    assert [step.result.data for step in steps] == [None, *range(1100)]
