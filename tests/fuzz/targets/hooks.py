"""The first byte picks a coding agent, and the rest is its event.

A policy that denies all never lets a call pass, a refusal can always be made, and a bad event is
a BadEvent and no other error.
"""

import asyncio
import contextlib
import json

from hook_payloads import HOSTS, SHELL, Reply, after, before, shell, stop
from support import guard_of, rule
from toolveto_coding_agents.dialects import DIALECTS, BadEvent, dialect_for
from toolveto_coding_agents.failing import failure
from toolveto_coding_agents.gatekeeper import Gatekeeper

_PATCH = "*** Begin Patch\n*** Update File: a\n*** Move to: b\n-c\n+d\n*** End Patch"


def _events(host):
    yield shell(host, "ls", call_id="1")
    yield before(host, "Grep", {"pattern": "a", "path": "b", "glob": "*.{c,d}"})
    yield before(host, "apply_patch", {"command": _PATCH})
    yield after(host, SHELL[host], {"command": ["ls"]}, "kim@corp.io", call_id="1")
    yield after(host, "mcp__a__b", {}, {"content": [{"type": "text", "text": "kim@corp.io"}]})
    yield stop(host)


SEEDS = [
    bytes([number]) + json.dumps(event, separators=(",", ":")).encode()
    for number, host in enumerate(HOSTS)
    for event in _events(host)
]
WORDS = (
    b"beforeShellExecution beforeMCPExecution beforeReadFile PostToolUseFailure MCP:a mcp_a_b "
    b"Read Write Edit WebFetch web_fetch Monitor str_replace_editor error cwd workdir file_path "
    b"url ws content exit_code mcp_context server_name type text resource isError patch command "
    b"structuredContent stdout file toolArgs tool_input tool_response timestamp kim@corp.io"
).split()
FINDINGS = {}

_DENY_ALL = guard_of(default="deny")
_REDACT = guard_of(rule("dlp", detect=["email"], args="redact"))


def check(data):
    host, stdin = HOSTS[sum(data[:1]) % len(HOSTS)], data[1:]
    refusal = Reply.of(*failure([host], stdin, "it broke"))
    try:
        payload = json.loads(stdin)
    except (ValueError, RecursionError):
        return
    if not isinstance(payload, dict):
        assert refusal.verdict(host) == "deny"
        return
    host = dialect_for(host, payload).name
    answer = asyncio.run(_answer(host, payload))
    if DIALECTS[host].outline(payload).phase == "pre":
        assert (refusal.verdict(host), refusal.status) == ("deny", 2)
        assert Reply(answer, "", 0).verdict(host) == "deny"


async def _answer(host, payload):
    with contextlib.suppress(BadEvent):
        reply, _ = await Gatekeeper(_REDACT, host).respond(DIALECTS[host].read(payload), None)
        json.dumps(reply)
    return await Gatekeeper(_DENY_ALL, host).answer(payload)
