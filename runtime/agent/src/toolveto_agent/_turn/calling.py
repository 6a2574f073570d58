"""One tool call, from its checkpoint to its result or its next interrupt, and answers to those."""

import asyncio
import functools
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import attrs

from toolveto import Allow, Decision, Deny, Result, ToolError, ToolvetoError
from toolveto_agent import events
from toolveto_agent._turn.context import OWN_BACKEND, CallContext, Runtime
from toolveto_agent._turn.state import HandOff, SessionState
from toolveto_agent.models.interface import Entry
from toolveto_tools import Admission, Request, Shape, Suspended, ToolResult

_UNANSWERED = ToolError("cancelled", "The user did not answer this question.")
_CANCELLED = ToolError("cancelled", "The call was cancelled before it ran.")
_CUT_SHORT = ToolError(
    "cancelled",
    "The call was cancelled while it ran.",
    suggestion="It may have taken effect, so check before you repeat it.",
)
_UNKNOWN = ToolError(
    "unknown",
    "The process ended while this call was running, so it may or may not have taken effect.",
    suggestion="Check before you repeat it.",
)

APPROVAL = "approval"
APPROVAL_SCHEMA = {
    "type": ["boolean", "object"],
    "properties": {
        "approve": {"type": "boolean"},
        "always": {"type": "boolean"},
        "reason": {"type": "string"},
        "by": {"type": "string"},
    },
    "required": ["approve"],
    "additionalProperties": False,
}


def request_for(context: CallContext) -> Request:
    call, state = context.call, context.session.state
    return Request(
        call.asked.name,
        call.asked.arguments,
        id=call.view.id,
        session=context.session.id,
        user=state.user,
        agent=context.agent.name,
        cwd=state.cwd,
        namespace=state.namespace,
    )


async def advance(context: CallContext) -> None:
    """Take a call on until it has a result, or it or one of its workers waits for an answer."""
    call = context.call
    if call.status == "running" and call.worker is None:  # A worker has checkpoints of its own.
        return await abandon(context)
    is_in_inbox = call.status == "paused" and context.agent.guard.durable_approver is not None
    if call.interrupt and not is_in_inbox and call.ask_digest not in context.session.state.standing:
        return None
    admission = await _admit(context)
    if admission.is_paused:
        return _pause(context, admission)
    call.interrupt, call.ask_digest = None, ""
    if admission.decision is None or admission.decision.verdict != "allow":
        return _conclude(context, await context.agent.executor.run(admission))
    return await _run(context, admission)


async def abandon(context: CallContext) -> None:
    """Give a call that will not be run its result, and close it in the guard's log too."""
    call, agent = context.call, context.agent
    if call.worker and call.worker.worker and agent.can_spawn(call.worker.worker):
        with agent.worker(call.worker.worker) as worker:
            for each in call.worker.calls:
                if each.result is None:
                    await abandon(CallContext(context.session, worker, call.worker, each))
    error = {"running": _UNKNOWN, "suspended": _CUT_SHORT}.get(call.status, _CANCELLED)
    if call.status == "suspended" and call.view.tool == "ask_user_choice":
        error = _UNANSWERED
    if call.admission:
        admission = await agent.executor.restore(call.admission)
        if admission.is_paused:
            await agent.executor.resume(admission, Deny("The turn was cancelled.", how="cancelled"))
        elif admission.decision and call.status == "new":
            await agent.guard.awithdraw(admission.decision)
        elif admission.decision:
            await agent.guard.afinish(admission.decision, Result(error=error))
    _conclude(context, ToolResult(call.view.tool, call.view.id, 0.0, error=error))


async def _admit(context: CallContext) -> Admission:
    call, executor, state = context.call, context.agent.executor, context.session.state
    is_fresh = call.approval is not None
    approval, call.approval = call.approval or state.standing.get(call.ask_digest), None
    if call.status == "suspended" and call.admission and _is_outdated(call.admission, context):
        if decision := (await executor.restore(call.admission)).decision:
            await context.agent.guard.awithdraw(
                decision, "The policy changed while the call waited."
            )
        call.admission = None
    # With an inbox, admitting a paused call again collects the answer from there.
    if call.admission and (approval or call.status != "paused"):
        admission = await executor.restore(call.admission)
    else:
        admission = await executor.admit(request_for(context), wait=not context.agent.parks_on_asks)
        if admission.is_paused and admission.decision:
            approval, is_fresh = state.standing.get(digest_of(admission.decision)), False
    if approval:
        answer = verdict_of(approval, state.user)
        return await executor.resume(
            admission, answer if is_fresh else attrs.evolve(answer, how="standing")
        )
    return admission


def _digests(context: CallContext) -> list[str]:
    return [policy.digest for policy in context.agent.guard.policies]


def _is_outdated(admission: Mapping[str, Any], context: CallContext) -> bool:
    """Whether a saved call was admitted under other policies than those now in force."""
    return list(admission.get("policies", ())) != _digests(context)


def _pause(context: CallContext, admission: Admission) -> None:
    call, decision = context.call, admission.decision
    assert decision is not None
    if not (call.interrupt and (call.admission or {}).get("request_id") == decision.request_id):
        # The person sees what would run: after rewrites, and with references resolved.
        args = context.agent.masked(decision.call.args, context.session.id)
        title = admission.tool.title_for(args) if admission.tool and isinstance(args, dict) else ""
        call.view = attrs.evolve(call.view, args=args, title=title or call.view.title)
        _interrupt(context, APPROVAL, decision.message, APPROVAL_SCHEMA)
    call.status, call.admission = "paused", admission.to_record()
    call.ask_digest = digest_of(decision)


async def _run(context: CallContext, admission: Admission) -> None:
    call, session, agent = context.call, context.session, context.agent
    assert admission.decision is not None
    has_begun = call.status in ("running", "suspended")
    call.status, call.admission = "running", admission.to_record() | {"policies": _digests(context)}
    session.state.have_tools_run = True
    is_own = admission.tool is not None and admission.tool.backend == OWN_BACKEND
    supplies = (_runtime(context, admission.decision.call.tool), *([context] if is_own else []))
    is_handed_over = False
    try:
        await session.save()  # Saving comes first, so that a crash cannot run the tool twice.
        is_handed_over = True
        result = await agent.executor.run(admission, session.state.read_log, *supplies)
    except Suspended:
        call.status = "suspended"
    except BaseException:
        call.status = "suspended" if has_begun or is_handed_over else "new"
        if is_handed_over:  # The executor has closed it in the guard's log.
            call.admission = None
        await abandon(context)
        raise
    else:
        _conclude(context, result)
        call.hand_offs += _hand_offs_for(result, context)


def _hand_offs_for(result: ToolResult, context: CallContext) -> list[HandOff]:
    wanted = [each for hook in context.agent.settings.result_hooks if (each := hook(result))]
    for each in wanted:
        if not isinstance(each, HandOff):  # Another type would spoil the checkpoint.
            kind = type(each).__name__
            raise ToolvetoError(f"A result hook returned a {kind}. Return a HandOff or None.")
    return wanted


def _runtime(context: CallContext, tool: str) -> Runtime:
    loop, call = asyncio.get_running_loop(), context.call

    def report(text: str) -> None:
        shown = context.agent.masked(text, context.session.id)
        event = events.Progress(shown, call.view.id, worker=call.view.worker)
        loop.call_soon_threadsafe(lambda: call.result or context.session.emit(event))

    state = context.session.state.tool_state.setdefault(tool, {})
    return Runtime(state, call.answers, report, functools.partial(_interrupt, context))


def _interrupt(context: CallContext, kind: str, message: str, schema: Mapping[str, Any]) -> None:
    call = context.call
    call.interrupts_made += 1
    name = f"{call.view.id}-{call.interrupts_made}"
    shown = context.agent.masked(message, context.session.id)
    call.interrupt = events.Interrupt(name, kind, shown, schema, call.view, worker=call.view.worker)


def _conclude(context: CallContext, result: ToolResult) -> None:
    call, text = context.call, result.text
    call.error_code = result.error.code if result.error else None
    call.result = Entry(
        "tool",
        text,
        call_id=call.asked.id,
        attachments=result.attachments,
        is_error=bool(result.error),
    )
    call.admission = call.interrupt = call.worker = None
    if result.error:
        call.hand_offs, call.is_planning, call.begins_plan = [], False, False
    view, shown = call.view, context.agent.masked(text, context.session.id)
    context.session.emit(
        events.ToolResult(view.id, shown, call.error_code, result.duration, worker=view.worker)
    )


class BadAnswer(ToolvetoError):
    """An answer does not fit its interrupt, which is still pending."""


def accept(state: SessionState, answers: Mapping[str, Any]) -> None:
    """Give all the answers to their calls, or raise BadAnswer and give none."""
    waiting = {each.interrupt.id: each for each in state.thread.open_calls() if each.interrupt}
    checked = []
    for name, answer in answers.items():
        call = waiting.get(name)
        if call is None or call.interrupt is None:
            pending = ", ".join(waiting) or "none"
            raise BadAnswer(f"No interrupt {name!r} is pending. Pending: {pending}.")
        try:
            checked.append((call, call.interrupt.kind, Shape(call.interrupt.schema).read(answer)))
        except ValueError as error:
            raise BadAnswer(f"The answer to {name} does not fit: {error}. Answer again.") from None
    for call, kind, answer in checked:
        call.interrupt = None
        if kind != APPROVAL:
            call.answers.append(answer)
            continue
        call.approval = answer if isinstance(answer, dict) else {"approve": answer}
        if call.approval.get("always"):
            state.standing[call.ask_digest] = call.approval


def verdict_of(approval: Mapping[str, Any], user: str | None) -> Allow | Deny:
    answer = Allow if approval["approve"] else Deny
    return answer(approval.get("reason", ""), by=approval.get("by") or user or "user")


def digest_of(decision: Decision) -> str:
    """What an "always" answer covers: this exact call under these rules, as in the inbox."""
    call, rules = decision.call, [ask.rule for ask in decision.asks]
    text = json.dumps([call.tool, call.args, call.cwd, rules], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()
