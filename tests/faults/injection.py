"""One call that passes every step of its life, with a way to break each step."""

import inspect
import secrets
import signal
import threading

from support import rule, where
from toolveto import Allow, Call, Guard, MemoryStore

TOOL = "fetch"
SESSION = "s"
#: The harmless part of the tool's result.
REPORT = "quarterly report"
PATIENCE = 30


class Trial:
    """A guard under which the call is asked about, counted, logged and has its result tokenized."""

    def __init__(self, folder, *, name="report", patience=PATIENCE, has_approver=True):
        self.folder = folder
        self.args = {"name": name}
        self.secret = "ghp_" + secrets.token_hex(18)
        self.runs = self.strikes = 0
        self.was_cancelled = False
        self.after_the_tool = lambda: None
        #: How the caller gives up. A host with a way of its own replaces it.
        self.cancel = _press_ctrl_c
        self._approve = lambda _: Allow()
        self._store = _PatchableStore()
        self._log = folder / "audit.jsonl"
        scope = f"*{TOOL}"
        rules = [
            rule("denylist", where("name", "equals", "forbidden"), scope=scope),
            rule("ask", scope=scope, timeout_seconds=patience),
            rule("quota", scope=scope, max=1),
            rule("dlp", results="tokenize"),
            rule("audit", path=str(self._log)),
        ]
        self._mends = []
        self.guard = Guard.from_dict(
            {"hook_timeout_seconds": patience, "rules": rules},
            approver=(lambda decision: self._approve(decision)) if has_approver else None,
            store=self._store,
        )

    @property
    def call(self):
        return Call(TOOL, self.args, session=SESSION)

    def tool(self, name: str):
        self.runs += 1
        self.after_the_tool()
        return f"{REPORT}, signed with {self.secret}"

    def break_step(self, step, way):
        """From now on, `way(trial)` stands in for a hook, the approver or a store's method."""

        def broken(*_):
            self.strikes += 1
            return way(self)

        async def broken_async(*_):
            return await broken()

        if step == "log":
            self._log.unlink(missing_ok=True)
            self._log.mkdir()
            self._mends.append(self._log.rmdir)
        elif step == "approver":
            self._approve = broken
        elif step.startswith("store."):
            setattr(self._store, step.removeprefix("store."), broken)
        else:
            handler = broken_async if inspect.iscoroutinefunction(way) else broken
            self._mends.append(self.guard.add(step, "broken", handler))

    def at_the_first_step(self, action):
        self._mends.append(self.guard.add("rewrite", "first-step", lambda _: action()))

    def has_its_quota(self):
        """Whether the call is admitted once everything works again."""
        vars(self._store).clear()
        for mend in self._mends:
            mend()
        paused = self.guard.admit(Call(TOOL, {"name": "report"}, session=SESSION), wait=False)
        return self.guard.resume(paused.request_id, Allow()).verdict == "allow"

    def logged(self):
        return self._log.read_text() if self._log.is_file() else ""


class _PatchableStore(MemoryStore):
    """Unlike its parent, it has no slots."""


def _press_ctrl_c():
    """`asyncio.run` makes a cancellation of it, and sync code gets KeyboardInterrupt."""
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
