"""Chunks make no difference to MCP's framing, and what is passed on reads as what was judged."""

from toolveto_mcp.protocol.framing import EventReader, LineReader
from toolveto_mcp.protocol.headers import is_header_value, mirror_request, to_headers
from toolveto_mcp.protocol.messages import SUBJECTS, Malformed, encode, parse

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
    for reader in (LineReader, EventReader):
        for limit in (60, 10_000):
            whole = _read(reader(limit), [data])
            for size in (1, 2, 7):
                chunks = [data[at : at + size] for at in range(0, len(data), size)]
                assert _read(reader(limit), chunks) == whole
    for message in [*LineReader(10_000).feed(data + b"\n"), *EventReader(10_000).feed(data)]:
        if isinstance(message, Malformed):
            assert "error" in parse(encode(message.reply))
            continue
        line = encode(message)
        assert line.isascii()
        assert b"\n" not in line
        assert encode(parse(line)) == line
        if message.get("method") in SUBJECTS:
            assert parse(line)["params"] == message["params"]
        if "method" in message:
            assert all(map(is_header_value, to_headers(mirror_request(message)).values()))


def _read(reader, chunks):
    found = [repr(message) for chunk in chunks for message in reader.feed(chunk)]
    return found, getattr(reader, "last_id", None), getattr(reader, "retry_seconds", None)
