import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolveto_common.mcp import headers
from toolveto_common.mcp.framing import EventReader, LineReader, Oversized
from toolveto_common.mcp.messages import Malformed, encode, parse
from toolveto_common.mcp.tools import Tool

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
CALL = '{"jsonrpc":"2.0","id":7,"method":"tools/call","params":%s}'
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["2.0", "tools/call", "é"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("name"), inner),
    max_leaves=4,
)


@pytest.mark.parametrize(
    ("text", "id", "cause"),
    [
        (f"[{CALL % '{}'}]", None, "batch"),
        (CALL % '{"name":"a","name":"b"}', 7, "twice"),
        (CALL % '{"name":"a","Name":"b"}', 7, "letter case"),
        (CALL % '{"name":"a","argument\u017f":{}}', 7, "letter case"),
        ('{"jsonrpc":"2.0","id":7,"method":"ping","METHOD":"tools/call"}', 7, "letter case"),
        ('{"jsonrpc":"2.0","id":7,"method":"Tools/Call "}', 7, "misspells"),
        ('{"jsonrpc":"2.0","method":"tools/call","params":{"name":"a"}}', None, "without an id"),
        ('{"jsonrpc":"2.0","id":null,"method":"tools/call"}', None, "an id that"),
        ('{"jsonrpc":"2.0","id":7,"method":"tools/call","result":{}}', 7, "exactly one"),
        ('{"id":7,"method":"ping"}', 7, "jsonrpc"),
        (CALL % '["a"]', 7, "params"),
        (CALL % '{"name":["a"]}', 7, "name is not text"),
        (CALL % '{"name":"a","arguments":"{}"}', 7, "arguments"),
        (CALL % '{"name":"a","arguments":{"n":NaN}}', 7, "finite"),
        (CALL % '{"name":"a","arguments":{"n":1e999}}', 7, "finite"),
        pytest.param(CALL % ("9" * 5000), 7, "digits", id="long"),
        pytest.param(CALL % ("[" * 100_000), 7, "nested", id="deep"),
        (CALL % '{"name":"\udcff"}', 7, "UTF-8"),
        pytest.param(CALL % ("[" * 200 + "]" * 200), 7, "nested", id="too deep to send on"),
        (CALL[:30], None, "not valid JSON"),
    ],
)
def test_a_message_that_cannot_be_checked(text, id, cause):
    with pytest.raises(Malformed, match=cause) as caught:
        parse(text.encode(errors="surrogateescape"))
    assert caught.value.reply["id"] == id


@given(st.dictionaries(st.sampled_from(["id", "method", "params", "result", "error"]), VALUES))
def test_a_message_is_refused_or_survives_a_round_trip(table):
    [read] = LineReader(10_000).feed(json.dumps({"jsonrpc": "2.0", **table}).encode() + b"\n")
    assert isinstance(read, Malformed) or parse(encode(read)) == read


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_framing_does_not_depend_on_chunks_or_line_ends(size, end):
    def read(reader, *lines):
        data = b"\xef\xbb\xbf" + end.join([*lines, b""])
        found = [m for at in range(0, len(data), size) for m in reader.feed(data[at : at + size])]
        return [type(each) if isinstance(each, Malformed) else each for each in found]

    ping, long = encode(PING), b"x" * 99
    assert read(LineReader(60), ping, b"", long, b"{", ping) == [PING, Oversized, Malformed, PING]
    events = EventReader(60)
    split = [b"data: " + ping[:1], b": comment", b"data:" + ping[1:], b""]
    others = [b"id: 4", b"data:", b"", b"event: other", b"data: 1", b"", b"data: " + long, b""]
    assert read(events, *split, *others, *split) == [PING, Oversized, PING]
    assert events.last_id == b"4"


@pytest.mark.parametrize(
    ("line", "id", "is_response"),
    [
        ('{"jsonrpc":"2.0","id":7,"method":"a","params":{"id":8,"b":"%s"}}', 7, False),
        (
            '{"method":"a","params":{"b":"%s","id":8}, "jsonrpc": "2.0", "id": "x\\"" }\r',
            'x"',
            False,
        ),
        ('{"result":{"b":"%s"},"jsonrpc":"2.0","id":7}', 7, True),
        ('{"method":"a","params":{"b":"%s","id":8}}', None, False),
        ('{"method":"a","b":"%s,\\"id\\":8}"}', None, False),
    ],
)
@pytest.mark.parametrize("size", [5, 100_000])
def test_a_line_past_the_limit_is_known_by_its_own_id(line, id, is_response, size):
    data, reader = (line % ("x" * 9000) + "\n").encode(), LineReader(100)
    [error] = [m for at in range(0, len(data), size) for m in reader.feed(data[at : at + size])]
    assert (type(error), error.id, error.is_response) == (Oversized, id, is_response)


@given(st.text() | st.integers() | st.booleans() | st.just("=?base64?QQ==?="))
def test_any_argument_can_be_repeated_in_a_header(value):
    marks = headers.marks_in({"properties": {"a": {"properties": {"b": {"x-mcp-header": "B"}}}}})
    mirror = headers.mirror_arguments(marks, {"a": {"b": value}})
    sent = headers.to_headers(mirror)
    assert headers.is_header_value(sent["mcp-param-b"])
    assert headers.mismatch(mirror, sent) is None
    assert headers.mismatch(mirror, {})
    assert headers.mismatch(mirror, {"mcp-param-b": sent["mcp-param-b"] + "x"})


def test_a_hint_that_is_not_true_or_false_gets_its_default():
    tool = Tool.described({"name": "t", "annotations": {"readOnlyHint": "true"}})
    assert tool.annotations == Tool("t").annotations


def test_a_schema_that_refers_elsewhere_is_not_followed(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    assert not Tool("t", output_schema={"$ref": (tmp_path / "any.json").as_uri()}).may_return(
        {}, {}
    )
