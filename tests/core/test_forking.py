"""State in memory, in a process that has been forked."""

import json
import subprocess
import sys

import pytest

from toolveto import Call, Guard, MemoryStore

SCRIPT = """
import json, os, sys, threading
from toolveto import Call, Denied, Guard

guard = Guard.from_dict({"rules": [{"kind": "flow", "scope": "send", "after": "read"}]})
read = guard.tool(name="read")(lambda: "ran")
guard.run(Call("read", session="old"), lambda: None)

def in_child(work):
    if os.fork() == 0:
        os.write(1, (json.dumps(work()) + "\\n").encode())
        os._exit(0)
    os.wait()

def guarded_read():
    try:
        return read()
    except Denied as denial:
        return str(denial)

def keep_the_store_busy():
    while True:
        guard.run(Call("read", session="busy"), lambda: None)
        guard.forget_session("busy")

def in_a_new_session():
    with guard.session("new"):
        return [read(), guard.admit(Call("send", session="new"), delivery_key="k").rule]

in_child(lambda: guard.check(Call("send", session="old")).reason)
with guard.session("open"):
    in_child(guarded_read)
threading.Thread(target=keep_the_store_busy, daemon=True).start()
for _ in range(20):
    in_child(in_a_new_session)
"""


def test_a_child_has_its_own_sessions_but_not_its_parents():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True, timeout=120)
    stored, still_open, *new = map(json.loads, output.splitlines())
    assert "after a fork" in stored
    assert "after a fork" in still_open
    assert [(text, rule.partition("-")[0]) for text, rule in new] == [("ran", "flow")] * 20


@pytest.mark.parametrize(
    "use",
    [
        lambda ctx: ctx.state.set("n", 1),
        lambda ctx: ctx.shared_state("a").set("n", 1),
        lambda ctx: ctx.remember("n", 1),
    ],
    ids=["state", "shared_state", "remember"],
)
def test_no_way_to_state_reaches_a_copy_of_the_parents_session(monkeypatch, use):
    guard = Guard()
    guard.add("claim", "use", use)
    monkeypatch.setattr(MemoryStore, "is_copy_of_parents", lambda _, session: session == "old")
    old, new = (guard.admit(Call("tool", session=session)) for session in ("old", "new"))
    assert (old.verdict, old.failed, new.verdict) == ("deny", True, "allow")
    assert "after a fork" in old.reason
