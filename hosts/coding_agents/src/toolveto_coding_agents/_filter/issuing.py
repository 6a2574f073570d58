"""The tickets that a process issues as it answers hooks, and what their filters report back."""

import asyncio
import contextlib
import functools
import os
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import attrs

from toolveto import Denied
from toolveto_coding_agents._agents import agent_named
from toolveto_coding_agents._client import (
    FILTER,
    SUPERVISOR_FOLDER,
    Reply,
    Request,
    socket_path,
    unpack,
    unpack_texts,
)
from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._events import Event, HookProcess, Outcome, Pass, Streamed
from toolveto_coding_agents._filter import messages
from toolveto_coding_agents._filter.judging import judge
from toolveto_coding_agents._filter.messages import CLAIM, END, JUDGE, REDACT, RESULT, TYPED
from toolveto_coding_agents._filter.pipes import Answer, Connection, Pipes, Question
from toolveto_coding_agents._filter.settings import LocalSetUp
from toolveto_coding_agents._filter.tickets import Ticket, ticket_path, tickets_folder, trace_of
from toolveto_coding_agents.agent import FilterKey, OutputFilter
from toolveto_coding_agents.protocol import HookHandler, cause_of
from toolveto_common.pending import BoundedTable
from toolveto_common.resolution import POLICY_VARIABLE

# A command that has not started holds two descriptors, and macOS gives a process 256.
_MOST_WAITING = 64
_MOST_OPEN = 1024
_TICKET_SECONDS = 24 * 3600
#: Calls that a model makes together reach the hook within this time.
_BATCH_SECONDS = 2.0
_MOST_KEPT_CHARACTERS = 8 << 20
_MARGIN_SECONDS = 2.0
_CALL_FIELDS = ("session", "parent_session", "call_id", "agent", "cwd", "root", "tool", "mcp_names")
_POLICY_VARIABLES = (POLICY_VARIABLE, "XDG_CONFIG_HOME")


class Origin(NamedTuple):
    """The hook that sent an event, from which the policy is chosen."""

    command: HookCommand
    folder: str
    environ: Mapping[str, str]


#: Gives the handler for an event, and keeps its policy loaded meanwhile.
Using = Callable[[Origin, Event], contextlib.AbstractAsyncContextManager[HookHandler]]


@attrs.define(eq=False)
class _Call:
    """A call that has a ticket, and what its filter has reported."""

    ticket: Ticket
    origin: Origin
    event: Event
    is_paused: bool = False
    issued: float = attrs.Factory(time.monotonic)
    #: Each piece of output as it was printed and as it was shown. None once there is too much.
    pieces: list[tuple[str, str]] | None = attrs.Factory(list)
    characters: int = 0
    status: int | None = None
    #: The hook has had the call's result.
    is_reported: bool = False

    def note(self, printed: str, answer: Answer) -> None:
        self.characters += len(printed)
        if self.characters > _MOST_KEPT_CHARACTERS:
            self.pieces = None
        elif self.pieces is not None:
            self.pieces.append((printed, printed if answer.kind == messages.SAME else answer.text))

    def streamed(self) -> Streamed | None:
        """The whole output, if the command has ended and the filter changed any of it."""
        if self.status is None or all(printed == shown for printed, shown in self.pieces or ()):
            return None
        return Streamed(*map("".join, zip(*self.pieces or (), strict=True)))


class Filters:
    """One process's dealings with filters, which find its tickets in `folder`.

    `confined_to` is the project, if they are inside `toolveto run`. Nothing that they say of a
    ticket is then believed, and no settings are written for them.
    """

    def __init__(
        self, using: Using, folder: str = "", socket: str = "", confined_to: str = ""
    ) -> None:
        self._using, self._confined_to = using, confined_to
        self._folder, self._socket = folder or tickets_folder(), socket
        self._calls = BoundedTable[_Call](_MOST_OPEN)
        self._waiting = BoundedTable[Pipes](_MOST_WAITING)
        self._serving: set[asyncio.Task[None]] = set()
        self._local = LocalSetUp()
        self._swept = 0.0

    async def respond(
        self,
        handler: HookHandler,
        event: Event,
        origin: Origin,
        deadline: float | None,
        defers_asks: bool = False,
    ) -> Outcome:
        """The handler's answer to a hook's event, in step with the call's filter."""
        own = handler.finisher.builder.agent.output_filter() if os.name == "posix" else None
        if own is None or event.phase == "prompt" or event.is_hearsay:
            return await handler.respond(event, deadline, defers_asks)
        key = own.key(event, origin.environ) if event.phase != "stop" else None
        if event.phase == "stop":  # A call that the user refused has no other end.
            self._close_all(event, lambda call: JUDGE in call.ticket.questions)
        elif event.phase == "post":
            event = await self._with_filter_report(own, key, event, origin)
        elif key and origin.command.in_project and not self._confined_to:
            await self._local.ensure(own, Path(origin.folder, event.root or ""), origin.environ)
        outcome = await handler.respond(event, deadline, defers_asks)
        if outcome.passing and (origin.command.in_project or own.is_set_up(origin.environ)):
            event = event._replace(input=outcome.passing.input or event.input)
            if key := own.key(event, origin.environ):
                self._issue_ticket(handler, event, origin, key, outcome.passing)
        return outcome

    async def answer(self, request: Request) -> Reply:
        """The reply to a filter that has no pipes: the answer's kind, and then its text."""
        argv, folder, environ, body, _ = request
        try:
            messages.require_version(body[0], messages.VERSION, "question")
            summary, line, *question = unpack(body[1:])
            command = HookCommand.from_arguments([word for word in argv if word != FILTER])
            call = self._call_for(summary, Origin(command, folder, environ))
            running = line.decode(errors="surrogatepass")
            answer = await self._answer(call, running, Question.of(*question))
        except Exception as error:
            answer = _failure(error)
        return answer.kind.decode() + answer.text, "", 0

    def is_in_use(self) -> bool:
        """Whether a command is running whose filter, in a sandbox, has no other way here."""
        return bool(self._serving)

    def close(self) -> None:
        """Close the pipes. The tickets stay, since a call may be waiting at the agent's prompt."""
        for pipes in self._waiting.drop_all():
            pipes.close()
        for task in self._serving:
            task.cancel()

    def _call_for(self, summary: bytes, origin: Origin) -> _Call:
        """The call of a ticket that a filter holds, which another process may have issued."""
        name, questions, finishes_call, *fields = unpack(summary)
        if call := self._calls.get(str(Path(self._folder, name.decode()))):
            return call
        ticket = Ticket([], origin.folder, {})
        for field, *values in map(unpack_texts, fields):
            if field in (("session",) if self._confined_to else _CALL_FIELDS):
                ticket.call[field] = tuple(values) if field == "mcp_names" else values[0]
        agent = agent_named(origin.command.host)
        event = agent.outline({})._replace(**ticket.call)
        if not event.cwd:
            event = agent.with_process(event, HookProcess(origin.folder, origin.environ))
        if self._confined_to:
            return _Call(ticket, origin, event._replace(root=self._confined_to))
        ticket.questions, ticket.finishes_call = questions, bool(finishes_call)
        return _Call(ticket, origin, event)

    def _issue_ticket(
        self, handler: HookHandler, event: Event, origin: Origin, key: FilterKey, passing: Pass
    ) -> None:
        questions, is_paused = _questions_for(handler, event, key), passing.verdict == "ask"
        # Seatbelt lets a command write to pipes only in the temporary folder.
        home = tempfile.gettempdir() if sys.platform == "darwin" else self._folder
        home = SUPERVISOR_FOLDER if self._confined_to else home
        has_pipes = questions and RESULT not in questions  # No sandbox holds an MCP server.
        ticket = Ticket(
            origin.command._replace(launcher=()).words(),
            origin.folder,
            {name: getattr(event, name) for name in _CALL_FIELDS},
            questions,
            line_contains=trace_of(key.line_contains),
            pipes=str(Path(home, f"toolveto-{secrets.token_hex(8)}")) if has_pipes else "",
            socket=self._socket or socket_path(),
            policy_variables=_among(origin.environ, _POLICY_VARIABLES),
            displaced=_among(origin.environ, key.displaced),
            # Only the agent can say that the user approved a call.
            finishes_call=not is_paused,
        )
        ticket.path = self._path_of(key, event, origin)
        self._close(ticket.path)
        if key.judges_commands:  # The ticket of a call that the user refused must not admit them.
            earlier = time.monotonic() - _BATCH_SECONDS
            self._close_all(event, lambda call: call.is_paused and call.issued < earlier)
        call = _Call(ticket, origin, event, is_paused)
        try:
            self._prepare_folder()
            _write(ticket)
            self._calls.put(ticket.path, call)
            self._calls.drop_stale()
            self._offer_pipes(call)
        except OSError:
            if JUDGE in questions or TYPED in questions:  # With no ticket, a filter only redacts.
                raise

    async def _with_filter_report(
        self, own: OutputFilter, key: FilterKey | None, event: Event, origin: Origin
    ) -> Event:
        """An event after a call, with what the filter and the agent's records know of that call."""
        status = None
        if key:
            path = self._path_of(key, event, origin)
            if call := self._calls.get(path):
                call.is_reported, status = True, call.status
                event = event._replace(streamed=call.streamed())
            has_started = call and call.ticket.pipes and not self._waiting.get(path)
            if has_started or not key.outlives_call:
                self._close(path)
        if not event.is_unconfirmed:
            return event
        if status is None:
            status = await asyncio.to_thread(own.recorded_status, event)
        return event if status is None else event._replace(exit_status=status)

    def _path_of(self, key: FilterKey, event: Event, origin: Origin) -> str:
        call = f"{event.call_id}\0{origin.command.whole_policy}"
        return ticket_path(self._folder, key.group, call)

    def _prepare_folder(self) -> None:
        folder = Path(self._folder)
        if not folder.is_dir():
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
        if (now := time.time()) > self._swept + _TICKET_SECONDS / 24:
            self._swept = now
            for file in folder.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if file.lstat().st_mtime < now - _TICKET_SECONDS and not file.is_socket():
                        file.unlink()

    def _close(self, path: str) -> None:
        """Withdraw a ticket. A filter that has claimed its pipes is still answered."""
        self._calls.pop(path)
        if pipes := self._waiting.pop(path):
            pipes.close()
        with contextlib.suppress(OSError):
            Path(path).unlink()

    def _close_all(self, event: Event, is_meant: Callable[[_Call], bool]) -> None:
        """Withdraw some tickets of the agent that sent an event."""
        for _, call in self._calls.items():
            is_its_own = (call.event.session, call.event.agent) == (event.session, event.agent)
            if is_its_own and is_meant(call):
                self._close(call.ticket.path)

    def _offer_pipes(self, call: _Call) -> None:
        if start := call.ticket.pipes:
            start = str(Path(self._folder, Path(start).name)) if self._confined_to else start
            self._waiting.put(call.ticket.path, Pipes(start, functools.partial(self._claim, call)))
            for oldest in self._waiting.drop_stale():
                oldest.close()

    def _claim(self, call: _Call, connection: Connection) -> None:
        self._serving.add(task := asyncio.create_task(self._serve(call, connection)))
        task.add_done_callback(self._serving.discard)
        self._waiting.pop(call.ticket.path)
        if JUDGE in call.ticket.questions:  # More commands may follow.
            self._offer_pipes(call)
        elif call.is_reported:
            self._close(call.ticket.path)

    async def _serve(self, call: _Call, connection: Connection) -> None:
        line, is_one_command = None, JUDGE not in call.ticket.questions

        async def answer(question: Question) -> Answer:
            nonlocal line
            if line is None and question.kind == CLAIM:
                line = question.text
                return Answer()
            if line is None or question.kind not in call.ticket.questions:
                raise ValueError("the question does not suit this call")
            if question.kind == END:
                if call.status is not None or not re.fullmatch(r"-?\d{1,3}", question.text):
                    raise ValueError("the command has ended already")
                call.status = int(question.text)
                return Answer()
            given = await self._answer(call, line, question)
            if question.kind == REDACT and is_one_command:
                call.note(question.text, given)
            return given

        try:
            await connection.serve(answer)
        except ValueError:  # That was no filter, so nothing that it said is believed.
            call.status = None

    async def _answer(self, call: _Call, line: str, question: Question) -> Answer:
        until = time.monotonic() + messages.PATIENCE_SECONDS - _MARGIN_SECONDS
        try:
            async with self._using(call.origin, call.event) as handler:
                return await judge(handler, call.event, call.ticket, line, question, until)
        except Exception as error:
            return _failure(error)
        finally:
            is_answered = question.kind == call.ticket.questions == RESULT
            if is_answered and self._calls.get(call.ticket.path):  # An error may fire no hook.
                self._close(call.ticket.path)


def _questions_for(handler: HookHandler, event: Event, key: FilterKey) -> bytes:
    """The kinds of question that a call's filter is to ask."""
    if event.mcp_names:
        return RESULT
    if key.judges_commands:
        return JUDGE + REDACT
    questions = REDACT + END if handler.finisher.redacts(event) else END * key.needs_status
    if key.judges_typed_lines:
        from toolveto_shell.analysis import takes_typed_lines

        uses = handler.finisher.builder.agent.uses(event)
        if any(takes_typed_lines(use.args.get("command")) for use in uses):
            questions += TYPED
    return questions


def _write(ticket: Ticket) -> None:
    """Write a ticket in one step, since a filter that finds half of one runs nothing."""
    descriptor, draft = tempfile.mkstemp(dir=Path(ticket.path).parent)
    with os.fdopen(descriptor, "wb") as file:
        file.write(ticket.to_bytes())
    Path(draft).replace(ticket.path)


def _among(environ: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: environ[name] for name in names if name in environ}


def _failure(error: Exception) -> Answer:
    if isinstance(error, Denied):
        return Answer(messages.REFUSED, error.error.message)
    return Answer(messages.REFUSED, f"toolveto could not check this: {cause_of(error)}")
