"""Chunks make no difference to MCP's framing, and what is passed on reads as what was judged."""

import random
from itertools import pairwise

from toolveto_common.mcp.framing import EventReader, LineReader
from toolveto_common.mcp.headers import is_header_value, mirror_request, to_headers
from toolveto_common.mcp.messages import SUBJECTS, Malformed, encode, parse

_CALL = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"b":1}}}'
_RESULT = b'{"jsonrpc":"2.0","id":"a","result":{"b":[1.5]}}'

SEEDS = [
    b"%s\r\n\n%s\n" % (_CALL, _RESULT),
    b'{"jsonrpc":"2.0","id":null,"error":{"code":1}}\n{"jsonrpc":"2.0","method":"a"}\n[]\n',
    b"\xef\xbb\xbfid: 7\r\nretry: 10\revent: message\ndata: %s\r\n\r\n: a\n\n" % _CALL,
    b'data:{"jsonrpc":"2.0",\r\ndata: "id":1,"result":{}}\n\nevent: a\ndata\n\n',
]
WORDS = [
    *rb"data: id: event: retry: NaN 1e999 null true [] {} \ud800 \u0000".split(),
    *b"Name _meta method params result error id uri resources/read tasks/get taskId".split(),
    *[b"\r", b"\n", b"\r\n", b"\xef\xbb\xbf", b"[" * 130],
]
FINDINGS = {}


def check(data):
    # One way of cutting for each input, since trying them all leaves no time to search.
    chance = random.Random(data)
    limit = chance.choice([60, 10_000, 10_000, 10_000])
    near_ends = [at + chance.randrange(2) for at, byte in enumerate(data) if byte in b"\r\n"]
    cuts = sorted([*chance.choices(range(len(data) + 1), k=3), *near_ends[:8]])
    chunks = [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]
    for reader, ending in ((LineReader, b"\n"), (EventReader, b"\n\n")):
        whole, cut = reader(limit), reader(limit)
        found = whole.feed(data + ending)
        again = [message for chunk in (*chunks, ending) for message in cut.feed(chunk)]
        assert _summary(cut, again) == _summary(whole, found)
        for message in found:
            _check_message(message)


def _check_message(message):
    if isinstance(message, Malformed):
        assert "error" in parse(encode(message.reply))
        return
    line = encode(message)
    assert line.isascii()
    assert b"\n" not in line
    again = parse(line)
    assert encode(again) == line
    if message.get("method") in SUBJECTS:
        assert again["params"] == message["params"]
    if "method" in message:
        assert all(map(is_header_value, to_headers(mirror_request(message)).values()))


def _summary(reader, found):
    return repr(found), getattr(reader, "last_id", None), getattr(reader, "retry_seconds", None)
