"""Whatever else a patch holds, it cannot touch a forbidden file, as a tool or in a command."""

import asyncio
from pathlib import Path

from fuzz.judging import text_of

from support import guard_of, rule, where
from support.hook_payloads import Reply, before, shell
from toolveto_coding_agents.protocol import HookHandler

SEEDS = [
    b"*** Add File: a\n+b\n",
    b"*** Update File: a/../b\r\n*** Move to: c\r\n@@ d\n-e\n+f\n*** End of File",
    b"  *** Delete File: ~/a\n*** End Patch\nEOF\ncd 'b' && apply_patch <<EOF\n*** Begin Patch",
]
WORDS = [b"*** ", b"Add File:", b"Move to:", b"\r", b"\0", b"\xe2\x80\xa8", b"cd ", b" && ", b".."]
FINDINGS = {}

_GUARD = guard_of(
    rule("denylist", where("path", "path", ".env"), scope=["write", "edit"], reason="Not .env."),
    on_opaque="ignore",
)


def check(data):
    text = text_of(data)
    patch = f"*** Begin Patch\n{text}\n*** Update File: .env\n{text}\n*** End Patch"
    events = [
        before("codex", "apply_patch", {"command": patch}, cwd=Path.home()),
        shell("codex", f"apply_patch <<'EOF'\n{patch}\nEOF", cwd=Path.home()),
    ]
    for event in events:
        reply = Reply(asyncio.run(HookHandler(_GUARD, "codex").answer(event)), "", 0)
        assert reply.verdict("codex") == "deny"
        assert "Not .env." in reply.text or "changes folder too often" in reply.text
