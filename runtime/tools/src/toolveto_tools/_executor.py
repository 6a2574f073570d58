"""The one way to run a tool: resolve, validate, admit, run, finish."""

import asyncio
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from toolveto import ARTIFACT, Allow, Call, Decision, Deny, Guard, Result, ToolError, ToolFailed
from toolveto_common.results import EncodedText
from toolveto_common.serving.workers import off_loop
from toolveto_tools._admission import (
    Admission,
    Ticket,
    call_for,
    decision_in,
    read_again,
    read_arguments,
    resumed,
    strictest_reading,
)
from toolveto_tools._references import References
from toolveto_tools._running import Interceptor, Run
from toolveto_tools._sources import FollowedSelectors, source_of, with_aliases
from toolveto_tools._tool import Invocation, Tool
from toolveto_tools._toolbox import Finder, Provider, Toolbox
from toolveto_tools._values import (
    Attachment,
    ReadLog,
    Request,
    Supplied,
    Suspended,
    ToolResult,
    text_of,
)

_CANCELLED = Result(error=ToolError("cancelled", "The call was cancelled while it ran."))


class Executor:
    """The runner of a toolbox's tools, through its guard.

    A result of more than `inline_chars` is stored by reference; None turns that off.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        *,
        providers: Iterable[Provider] = (),
        interceptors: Iterable[Interceptor] = (),
        cwd: str | os.PathLike[str] | None = None,
        inline_chars: int | None = 50_000,
    ) -> None:
        self.toolbox = toolbox
        self._finder = Finder(toolbox, tuple(providers))
        toolbox.add_rules_of(self._finder.providers)
        self._followed = FollowedSelectors()
        self._interceptors = tuple(interceptors)
        self._cwd = cwd
        self._references = References(toolbox.guard, inline_chars or 0)
        if inline_chars:
            toolbox.register(self._references.reader, replace=True)

    @property
    def guard(self) -> Guard:
        """The guard that judges its calls, which is the toolbox's."""
        return self.toolbox.guard

    async def execute(self, request: Request, *supplies: Supplied) -> ToolResult:
        """Admit and run a request. A fault, timeout or denial is an error result."""
        return await self.run(await self.admit(request), *supplies)

    async def batch(self, requests: Iterable[Request], *supplies: Supplied) -> list[ToolResult]:
        """Run requests in stages, and return the results in the order of the requests."""
        results: list[ToolResult] = []
        for stage in await self.stages(requests):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self.execute(each, *supplies)) for each in stage]
            results += (task.result() for task in tasks)
        return results

    async def stages(self, requests: Iterable[Request]) -> list[list[Request]]:
        """The requests in groups of neighbours that may run together. A serial tool is alone."""
        stages: list[list[Request]] = []
        is_open = False
        for request in requests:
            tool = await self._finder.find(request.name)
            is_serial = tool is not None and tool.serial
            if is_serial or not is_open:
                stages.append([])
            stages[-1].append(request)
            is_open = not is_serial
        return stages

    async def admit(self, request: Request, *, wait: bool = True) -> Admission:
        """Read and judge a request. With `wait=False`, an ask comes back paused."""
        ticket = Ticket(request.name, request.id)
        try:
            tool = ticket.tool = await self._finder.require(request.name)
            args, values = await read_arguments(tool, request, self._references)
        except ToolFailed as failure:
            ticket.error = failure.error
            return Admission(ticket)
        call = await off_loop(args, call_for, tool, request, args, self._cwd)
        call = await strictest_reading(self.guard, tool, call)
        decision = ticket.decision = await self.guard.aadmit(call, wait=wait)
        ticket.values = values if decision.call is call else None
        return Admission(ticket)

    async def resume(self, admission: Admission, answer: Allow | Deny) -> Admission:
        """Answer a paused call. It pauses again if the answer does not cover it."""
        paused = admission.decision
        if not (paused and admission.is_paused and paused.request_id):
            return admission
        return resumed(admission, await self.guard.aresume(paused.request_id, answer))

    async def restore(self, record: Mapping[str, Any]) -> Admission:
        """A paused or suspended call from its `to_record`, perhaps in another process."""
        decision = decision_in(record)
        tool = await self._finder.find(decision.call.tool)
        ticket = Ticket(decision.call.tool, decision.call.id, tool, decision)
        ticket.was_suspended = decision.verdict == "allow"
        return Admission(ticket)

    async def run(self, admission: Admission, *supplies: Supplied) -> ToolResult:
        """Run the tool if it was allowed, and finish the call."""
        ticket = admission._ticket
        decision, tool = ticket.decision, ticket.tool
        if ticket.is_spent:
            raise RuntimeError("this admission has been run. Admit the request again.")
        ticket.is_spent = True
        if decision is None:
            return _result(ticket, Result(error=ticket.error))
        raw, attachments = Result(), tuple[Attachment, ...]()
        run = None
        if decision.verdict == "allow":
            run = self._prepare(ticket, decision.call, supplies)
            if isinstance(run, Run):
                raw, attachments = await self._run_to_end(run, ticket, decision, supplies)
            else:
                raw = Result(error=run)
        if raw.stands_for:
            raw = attrs.evolve(raw, stands_for=with_aliases(raw.stands_for, self.toolbox))
        raw = with_texts(raw, attachments)
        result = await self.guard.afinish(decision, raw)
        if tool and isinstance(run, Run):
            await self._note(supplies, tool, decision.call, raw, result)
        result, attachments = without_texts(result, attachments)
        if result.error and result.error.code == "permission_denied":
            attachments = ()
        if self._references.threshold and tool and not tool.inline and result.data is not None:
            result = await self._by_reference(result, decision.call.session)
        return _result(ticket, result, attachments)

    async def discover(self) -> None:
        """Register every provider's tools, to have them advertised. The first of a name wins."""
        await self._finder.discover()

    def reference_counts(self) -> dict[str, int]:
        """Results `stored` and their `chars`; references `resolved` or `missed`; `pages` read."""
        return self._references.counts()

    def _prepare(self, ticket: Ticket, call: Call, supplies: Sequence[Supplied]) -> Run | ToolError:
        tool, values = ticket.tool, ticket.values
        if tool is None or tool.name != call.tool or not self.toolbox.get(tool.name):
            return ToolError("unknown_tool", f"{call.tool} is no longer here.")
        try:
            if values is None:
                values = read_again(tool, call, self.guard)
        except ToolFailed as failure:
            message = f"After a rewrite or a pause: {failure.error.message}"
            return attrs.evolve(failure.error, message=message, suggestion=None)
        return Run(Invocation(call, tool, self.guard, _read_log_in(supplies)), values, supplies)

    async def _note(
        self, supplies: Sequence[Supplied], tool: Tool, call: Call, *results: Result
    ) -> None:
        """Add a call to its session's read log."""
        if not tool.outside_text or (read_log := _read_log_in(supplies)) is None:
            return
        if selectors := self._followed.around(self.guard, call):
            tested = [call.args, *(each.data for each in results)]
            read_log.add(await off_loop(tested, source_of, call, selectors, results))
        else:
            read_log.add(tool.name)

    async def _run_to_end(
        self, run: Run, ticket: Ticket, decision: Decision, supplies: Sequence[Supplied]
    ) -> tuple[Result, tuple[Attachment, ...]]:
        """The run's outcome. A cancelled call is finished or, if it never began, refunded."""
        try:
            if ticket.tool:  # It is noted first, so that no parallel call slips between.
                await self._note(supplies, ticket.tool, decision.call)
            return await run.outcome(self._interceptors)
        except Suspended:
            ticket.is_spent, ticket.values, ticket.was_suspended = False, None, True
            raise
        except BaseException:
            if run.has_begun or ticket.was_suspended:
                await self.guard.afinish(decision, _CANCELLED)
            else:
                await self.guard.awithdraw(decision)
            raise

    async def _by_reference(self, result: Result, session: str | None) -> Result:
        references, text = self._references, text_of(result.data)
        is_long = len(text) > references.threshold
        # A model that may not read the rest is better off with the whole.
        if not (is_long and self.toolbox._is_advertisable(references.reader)):
            return result
        try:
            reference, preview = await references.keep(session, result.data, text)
        except Exception:
            return result
        return Result(preview, result.error, {**result.metadata, "reference": reference})


def _read_log_in(supplies: Sequence[Supplied]) -> ReadLog | None:
    return next((each for each in supplies if isinstance(each, ReadLog)), None)


def _result(ticket: Ticket, result: Result, attachments: tuple[Attachment, ...] = ()) -> ToolResult:
    name = ticket.tool.name if ticket.tool else ticket.name
    duration = time.perf_counter() - ticket.started
    data, error, metadata = result.data, result.error, result.metadata
    return ToolResult(name, ticket.id, duration, data, error, metadata, attachments)


def with_texts(result: Result, attachments: Sequence[Attachment]) -> Result:
    """The result, with each attachment's name and text added to its artifact, to be redacted."""
    if not attachments:
        return result
    texts = [[each.name, (found := _text_in(each)) and found.text] for each in attachments]
    artifact = [result.metadata.get(ARTIFACT), texts]
    return attrs.evolve(result, metadata={**result.metadata, ARTIFACT: artifact})


def without_texts(
    result: Result, attachments: Sequence[Attachment]
) -> tuple[Result, tuple[Attachment, ...]]:
    """Undo `with_texts` on what the rules gave. Text that they did not give back is dropped."""
    if not attachments:
        return result, ()
    metadata = dict(result.metadata)
    match metadata.pop(ARTIFACT, None):
        case [own, [*texts]] if len(texts) == len(attachments):
            metadata |= {} if own is None else {ARTIFACT: own}
        case _:
            texts = [None] * len(attachments)
    shown = tuple(filter(None, map(_rebuilt, attachments, texts)))
    return attrs.evolve(result, metadata=metadata), shown


def _text_in(attachment: Attachment) -> EncodedText | None:
    return EncodedText.of(bytes(attachment.content), attachment.media_type)


def _rebuilt(attachment: Attachment, texts: Any) -> Attachment | None:
    name, text = texts if isinstance(texts, list | tuple) and len(texts) == 2 else (None, None)
    attachment = attrs.evolve(attachment, name=name if isinstance(name, str) else None)
    if (found := _text_in(attachment)) is None:
        return attachment
    return attrs.evolve(attachment, content=found.encode(text)) if isinstance(text, str) else None
