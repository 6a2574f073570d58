"""Rules across calls, when a tool runs in a thread that has lost the session."""

import asyncio

import pytest

from support import guard_of, rule
from toolveto import Call, Denied

TESTED = {"scope": "read", "matcher": {"result_path": "ok", "op": "equals", "value": True}}
RECORDERS = {
    "flow": rule("flow", scope="send", after="read"),
    "stop-gate": {"kind": "stop-gate", "since": "read", "needs": "test"},
    "requires": rule("requires", scope="send", first=TESTED),
}


@pytest.mark.parametrize("kind", RECORDERS)
def test_a_call_that_must_be_recorded_does_not_run_in_a_bare_thread_pool(kind):
    guard, ran = guard_of(RECORDERS[kind]), []
    read = guard.tool(name="read")(lambda: ran.append("read"))

    async def main():
        with guard.session("s"):
            with pytest.raises(Denied, match=r"no session.*asyncio\.to_thread"):
                await asyncio.get_running_loop().run_in_executor(None, read)
            assert not ran
            await asyncio.to_thread(read)

    asyncio.run(main())
    later = guard.stop("s") if kind == "stop-gate" else guard.check(Call("send", session="s"))
    assert (ran, later.verdict) == (["read"], "deny")


@pytest.mark.parametrize(
    "table",
    [
        rule("requires", scope="send", first="read"),
        rule("gated-allowlist", scope="send", stmt_param="id", source_tool="read"),
        rule("loop", scope="send"),
        {"kind": "stop-gate", "needs": "read"},
    ],
    ids=lambda table: table["kind"],
)
def test_a_call_whose_record_could_only_permit_needs_no_session(table):
    assert guard_of(table).run(Call("read"), lambda: "text").data == "text"
