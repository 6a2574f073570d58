"""An ask that the coding agent cannot put to its user, as a request in the user's inbox."""

from __future__ import annotations

import functools
import hashlib
import re
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from toolveto import Allow, Call, Decision, Deny, Guard, Selector, selector, thaw
from toolveto_coding_agents._calls import CallBuilder
from toolveto_coding_agents._events import Event
from toolveto_common import json_text, portable
from toolveto_common.hook_inbox import ID_LENGTH, HookInbox

if TYPE_CHECKING:
    from toolveto_approvals.requests import Origin, Request

_QUOTING = re.compile(r"""\\\n|[\\'"]""")
_CANNOT_BE_SHOWN = (
    "A part of the line that would run looks like a secret, so the user could not be shown it. "
    "Keep the secret in a file, or in quotes."
)


def deny_own_answers(guard: Guard) -> None:
    """Deny the commands with which a model would speak for the user, where that has an effect."""

    def deny(name: str, words: Sequence[str], commands: tuple[str, ...], reason: str) -> None:
        def check(call: Call) -> Deny | None:
            # Most lines are ruled out without being parsed.
            line = _QUOTING.sub("", str(call.args.get("command"))) if call.tool == "bash" else ""
            if any(word in line for word in words) and _running(commands).selects(
                call, surely=True
            ):
                return Deny(reason)
            return None

        guard.add("pre_tool", name, check)

    if guard.approver is None:
        reason = "Only the user may answer toolveto's requests. Ask them to run this."
        answering = "toolveto approvals approve|reject|answer|revoke", "toolveto inbox"
        deny("own-answers", ["approvals", "inbox"], answering, reason)
    if guard.listens:
        reason = "Only the coding agent may run toolveto's hook, which reports what the user said."
        deny("own-prompts", ["toolveto-hook"], ("toolveto-hook",), reason)


@functools.cache
def _running(commands: tuple[str, ...]) -> Selector:
    def test(*values: str) -> dict[str, Any]:
        return {"param_path": "command", "op": "shell", "value": list(values)}

    return selector(
        {"scope": "bash", "matcher": test(*commands), "unless": test("toolveto --help")}
    )


def how_to_approve(decision: Decision) -> str:
    """The denial of a call whose request is waiting."""
    # The message for a call that could not be read has already said how to correct it.
    start = "Otherwise it" if all(ask.opaque for ask in decision.asks) else "It"
    return (
        f"{decision.message}\n{start} needs the user's approval. Ask them to run "
        f"`toolveto approvals approve {decision.request_id}` in another terminal, "
        "and then make the same call again."
    )


@attrs.define(eq=False)
class EventRequest:
    """The one request for all of an event's calls, which lasts while that event is judged.

    With a request for each file of a patch, every retry would spend one approval to reach the next.
    """

    inbox: HookInbox
    builder: CallBuilder
    event: Event
    calls: Sequence[Call]
    #: What the guard makes of each call, if there are several.
    checked: Sequence[Decision]
    _answer: Allow | Deny | str | None = attrs.field(init=False, default=None)

    def poll(self, decision: Decision) -> Allow | Deny | str:
        """The user's answer, which is then used up, or else the id of the request."""
        if any(_mask_hides_a_program(self.builder.guard, call) for call in self.calls):
            return Deny(_CANNOT_BE_SHOWN, how="failed")
        if self._answer is None:
            inbox = self.inbox.open()
            inbox.report_revocations(functools.partial(self._log_if_ours, decision.call))
            self._answer = inbox.collect(self._request(decision))
        return self._answer

    def _log_if_ours(self, asking: Call, revocation: Decision) -> bool:
        """Every project shares the hooks' inbox, and a revocation belongs in its own one's log."""
        revoked = revocation.call
        is_ours = revoked.session == asking.session or revoked.cwd == asking.cwd
        return is_ours and self.builder.guard.report_revocation(revocation)

    def _request(self, decision: Decision) -> Request:
        from toolveto_approvals.requests import Request
        from toolveto_common.origins import origin_of

        guard, event, call = self.builder.guard, self.event, decision.call
        asks = (ask for each in (decision, *self.checked) for ask in each.asks)
        whole = attrs.evolve(decision, asks=tuple(dict.fromkeys(asks)))
        if len(self.calls) > 1 or not event.input.keys() <= self.calls[0].args.keys():
            # One call is only a part of what the user would approve.
            args = guard.mask(event.input, session=event.session)
            whole = attrs.evolve(whole, call=attrs.evolve(call, tool=event.tool, args=args))
        seconds = guard.timeout_for(whole, wait=False)
        request = Request.for_call(whole, guard.shared.clock(), seconds)
        origin = origin_of(event.hook_parent, self.builder.agent.settings.programs)
        return attrs.evolve(
            request,
            id=secrets.token_hex(ID_LENGTH // 2),
            agent=", ".join(filter(None, [self.builder.agent.name, event.agent])),
            fingerprint=self._fingerprint(call, origin),
            origin=origin,
        )

    def _fingerprint(self, rewritten: Call, origin: Origin | None) -> str:
        """A digest of what the event would do, without what changes when a model tries again."""
        event, agent = self.event, self.builder.agent
        # To any other tool, a description may be the very thing that it sends.
        is_known = not event.mcp_names and all(c.tool in portable.ARGUMENTS for c in self.calls)
        ignored = agent.incidental if is_known else frozenset()

        def essence(args: Mapping[str, Any]) -> Any:
            return _in_order({key: thaw(item) for key, item in args.items() if key not in ignored})

        calls = [[c.tool, c.cwd, c.root, essence(c.args)] for c in (*self.calls, rewritten)]
        # A script may answer for a hook that it ran itself, which must not do for the agent's call.
        sender = [agent.name, bool(origin and origin.is_agent)]
        parts = [*sender, event.session, event.tool, essence(event.input), calls]
        return hashlib.sha256(json_text.dump(parts).encode(errors="surrogatepass")).hexdigest()


def _mask_hides_a_program(guard: Guard, call: Call) -> bool:
    """Whether a line runs a program that is missing from it once it is masked."""
    line = call.args.get("command") if call.tool == "bash" else None
    if not line or (shown := guard.mask(line, session=call.session)) == line:
        return False
    from toolveto_shell.analysis import Command, split_commands

    def programs(text: object) -> Counter[str]:
        commands = (each for each in split_commands(text, call) if isinstance(each, Command))
        return Counter(run.written for command in commands for run in command.chain)

    return bool(programs(line) - programs(shown))


def _in_order(value: Any) -> Any:
    """JSON data with its keys sorted. `json_text` keeps a number's digits, but cannot sort."""
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value)}
    return list(map(_in_order, value)) if isinstance(value, list) else value
