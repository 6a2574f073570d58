"""The first byte picks a real event of a coding agent, and each line after it is an edit.

An edit's first byte says what to do and its second where; the rest is text. So whatever the bytes,
the event is JSON, unless an edit cuts it short.

A policy that denies all never lets a call pass, a refusal can always be made, a bad event is a
BadEvent and no other error, and a result that the host can replace never keeps a secret.
"""

import asyncio
import copy
import json

from support import guard_of, rule
from support.hook_payloads import HOSTS, SHELL, Reply, after, before, mcp_name, shell, stop
from toolveto_coding_agents._agents import sender_of
from toolveto_coding_agents._events import BadEvent
from toolveto_coding_agents._failing import failure
from toolveto_coding_agents.protocol import HookHandler

_SECRET = "hush!42"
_PATCH = "*** Begin Patch\n*** Update File: a\n*** Move to: b\n-c\n+d\n*** End Patch"
_BLOCKS = [{"type": "text", "text": _SECRET}, {"type": "resource", "resource": {"text": _SECRET}}]
_ODD = [None, True, 0, -1, 1.5, 10**400, "", "\0", "\ud800", "{", "[1]", [], {}, [None], [[]], [{}]]
#: Fields that Cursor sends as JSON text. Edits reach inside them.
_AS_TEXT = ("tool_output",)


def _events(host):
    mcp = mcp_name(host, "a", "b")
    yield shell(host, "ls", call_id="1")
    yield shell(host, f"cd a && apply_patch <<E\n{_PATCH}\nE")
    yield before(host, "Grep", {"pattern": "a", "path": "b", "glob": "*.{c,d}"})
    yield before(host, "Edit", {"file_path": "a", "old_string": "b", "new_string": _SECRET})
    yield before(host, "web_fetch", {"prompt": "Read https://a.test."})
    yield before(host, "apply_patch", {"command": _PATCH})
    yield before(host, mcp, {"a": _SECRET})
    yield after(host, SHELL[host], {"command": ["ls"]}, f"{_SECRET}\nExit code: 1", call_id="1")
    yield after(host, "Read", {"path": "a"}, {"type": "text", "file": {"content": _SECRET}})
    yield after(host, "Glob", {}, {"filenames": [_SECRET], "numFiles": 1})
    yield after(host, mcp, {}, _BLOCKS)
    yield after(host, mcp, {}, {"content": _BLOCKS, "structuredContent": {"a": _SECRET}})
    yield stop(host)


def _narrow_events():
    event = {key: value for key, value in shell("cursor", "").items() if "tool" not in key}
    yield event | {"hook_event_name": "beforeShellExecution", "command": "ls"}
    yield event | {"hook_event_name": "beforeReadFile", "file_path": "a", "content": ""}
    yield event | {"hook_event_name": "beforeMCPExecution", "tool_name": "b", "tool_input": "{}"}


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


_EVENTS = [(host, event) for host in HOSTS for event in _events(host)]
_EVENTS += [(host, event) for host in ("cursor", "claude-code") for event in _narrow_events()]

WORDS = (
    b"PreToolUse PostToolUse PostToolUseFailure postToolUseFailure Stop MCP:a mcp_a_b mcp__a__b "
    b"Read Write Edit WebFetch web_fetch Monitor str_replace_editor error cwd workdir file_path "
    b"url ws content exit_code mcp_context server_name type text resource isError patch command "
    b"structuredContent stdout file toolArgs tool_input tool_response timestamp cursor_version "
    b"llmContent interrupted status message paths output result hush!42 \n"
).split(b" ")
SEEDS = [bytes([n]) + edits for n in range(len(_EVENTS)) for edits in (b"", b"\x02\x07a\n\x04\x09")]
# Event 8 is Claude Code's result of a Read.
_PLACE = {key: bytes([number]) for number, (_, key) in enumerate(_places(_EVENTS[8][1]))}
FINDINGS = {
    "a withheld result kept any text under `type`": b"\x08\x01%bhush!42" % _PLACE["type"],
    "a withheld result kept a whole table under `type`": b"\x08\x04%btype"
    % _PLACE["tool_response"],
}

_DENY_ALL = guard_of(default="deny")
_HIDING = [
    guard_of(rule("dlp", patterns=[_SECRET], args="redact", results=results), *more)
    for results, more in [("redact", [rule("truncate", max_bytes=60)]), ("withhold", [])]
]


def check(data):
    host, stdin = _edited(data)
    refusal = Reply.of(*failure([host], stdin, "it broke"))
    try:
        payload = json.loads(stdin)
    except ValueError:
        assert refusal.stderr
        return
    # It would list the folders of this machine.
    if b"read_many_files" not in stdin:
        asyncio.run(_check_answers(sender_of(payload, host), payload, refusal))


async def _check_answers(agent, payload, refusal):
    host, outline = agent.name, agent.outline(payload)
    if outline.phase == "pre":
        assert (refusal.verdict(host), refusal.status) == ("deny", 2)
        answer = await HookHandler(_DENY_ALL, host).answer(payload)
        assert Reply(answer, "", 0).verdict(host) == "deny"
    # The refusal is empty just where the host takes no replacement.
    is_exposed = refusal.json and _SECRET in json.dumps(outline.response)
    assert not (is_exposed and _SECRET in refusal.text)
    for guard in _HIDING:
        try:
            answer, *_ = await HookHandler(guard, host).respond(agent.read(payload), None)
        except BadEvent:
            return
        shown = json.dumps(answer)
        assert not is_exposed or (answer and _SECRET not in shown)


def _edited(data):
    host, event = _EVENTS[sum(data[:1]) % len(_EVENTS)]
    # A deep copy would keep shared parts shared, and each edit could then square the size.
    event = {k: json.loads(v if k in _AS_TEXT else json.dumps(v)) for k, v in event.items()}
    end = None
    for edit in data[1:].split(b"\n")[:8]:
        if len(edit) < 2 or not event:
            continue
        if edit[0] == 255:
            end = edit[1]
        else:
            _apply(event, edit[0], edit[1], edit[2:].decode(errors="surrogateescape"))
    event = {k: json.dumps(v) if k in _AS_TEXT else v for k, v in event.items()}
    return host, json.dumps(event).encode()[:end]


def _apply(event, action, where, text):
    places = list(_places(event))
    holder, key = places[where % len(places)]
    old, (other, other_key) = holder[key], places[action // 8 % len(places)]
    odd = copy.deepcopy(_ODD[action // 8 % len(_ODD)])
    match action % 8:
        case 0:
            del holder[key]
        case 1:
            holder[key] = text
        case 2:
            holder[key] = old + text if isinstance(old, str) else json.dumps(old)
        case 3:
            holder[key] = odd
        case 4:
            holder[key] = {text: old} if text else [old]
        case 5:
            holder[key] = copy.deepcopy(other[other_key])
        case 6 if isinstance(holder, dict):
            holder[text] = holder.pop(key)
        case _ if isinstance(holder, dict):
            holder[text] = copy.deepcopy(other[other_key])
        case _:
            holder.append(text or odd)
