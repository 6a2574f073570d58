"""A turn as its client sees it: a stream of events that always ends, and leaves a valid session."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable

import anyio
import attrs

from toolveto import ToolvetoError
from toolveto_agent._turn.context import ActiveAgent
from toolveto_agent._turn.loop import Batch, InvalidOutput
from toolveto_agent._turn.session import Session, SessionBusy
from toolveto_agent.events import Complete, Error, Event
from toolveto_agent.models.interface import ModelError

_log = logging.getLogger("toolveto.agent")


@attrs.frozen
class Job:
    """What a turn is to do."""

    session: str
    take: Callable[[], Awaitable[Session]]
    work: Callable[[Session], Awaitable[Complete]]
    #: A step before the work. Cancelling does not stop it, so that no prompt is lost.
    begin: Callable[[Session], Awaitable[None]] | None = None


class Turn:
    """The events of one `Agent.run` or `resume`. Iterate once; leaving early cancels the turn."""

    def __init__(self, _agent: ActiveAgent, _job: Job, _running: dict[str, "Turn"]) -> None:
        """Make a turn, which is in `_running` under its session's id while it has the session."""
        self._agent, self._job, self._running = _agent, _job, _running
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self._cancelled = asyncio.Event()
        self._started: asyncio.Future[None] | None = None
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Take the session and set to work. Raises SessionBusy, UnknownSession or BadAnswer."""
        if self._started is None:
            self._started = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._supervise(self._started))
        try:
            await asyncio.shield(self._started)
        except asyncio.CancelledError:
            await self.aclose()
            raise

    def cancel(self) -> None:
        self._cancelled.set()

    async def aclose(self) -> None:
        """Cancel it if it is still running, and wait until the session is free."""
        self.cancel()
        if self._task and self._task.get_loop() is asyncio.get_running_loop():
            # anyio cancels at every wait, and the caller may close the guard as soon as this ends.
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._task])

    async def __aiter__(self) -> AsyncGenerator[Event, None]:
        await self.start()
        try:
            while not isinstance(event := await self._events.get(), (Complete, Error)):
                yield event
            self._events.put_nowait(event)  # A second reader needs the last event too.
        finally:
            await self.aclose()
        yield event

    async def _supervise(self, started: asyncio.Future[None]) -> None:
        try:
            session = await self._take()
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(None)
        self._running[session.id] = self
        session.emit = self._events.put_nowait
        final: Complete | Error
        try:
            final = await self._outcome(session)
            await session.save(lease=0)
        except Exception as error:
            final = self._failure(session, error)
            await session.release()
        finally:
            if self._running.get(session.id) is self:
                del self._running[session.id]
        # Interrupts wait until the session is free, so that a client can answer at once.
        if isinstance(final, Complete) and final.outcome == "interrupted":
            for interrupt in session.state.thread.interrupts():
                session.emit(interrupt)
        session.emit(attrs.evolve(final, usage=session.usage))

    async def _take(self) -> Session:
        holder = self._running.get(self._job.session)
        try:
            return await self._job.take()
        except SessionBusy:
            # After a `break`, its client has no way to wait while a turn tidies up.
            if holder is None or not holder._cancelled.is_set():
                raise
        await holder.aclose()
        return await self._job.take()

    async def _outcome(self, session: Session) -> Complete | Error:
        if self._job.begin:
            await self._job.begin(session)
        work = asyncio.ensure_future(self._job.work(session))
        lease = asyncio.create_task(session.hold())
        stopping = asyncio.create_task(self._cancelled.wait())
        try:
            if not self._cancelled.is_set():
                await asyncio.wait([work, lease, stopping], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:  # The event loop is closing. There is time to tidy up.
            self.cancel()
        for task in (work, stopping, lease):  # The lease is last, since a tool may be slow to end.
            task.cancel()
            await asyncio.wait([task])
        if not lease.cancelled():
            lease.result()
        if not work.cancelled():
            if error := work.exception():
                return self._failure(session, error)
            if not (self._cancelled.is_set() and session.state.thread.calls):
                return work.result()
        await Batch(session, self._agent, session.state.thread).abandon()
        return Complete("cancelled")

    def _failure(self, session: Session, error: BaseException) -> Error:
        message = self._agent.masked(str(error), session.id)
        if isinstance(error, ModelError) and session.state.have_tools_run:
            message += " Tools have run, so resume the session rather than ask again."
            return Error("model_failed_after_tools", message)
        if isinstance(error, ModelError):
            return Error("model_failed", message)
        if isinstance(error, InvalidOutput):
            return Error("invalid_output", message)
        if not isinstance(error, ToolvetoError):
            _log.debug("The turn failed.", exc_info=error)
            message = f"{type(error).__name__}: {message}"
        return Error("turn_failed", message)
