"""The policy's side of the filter: it issues tickets, and answers what filters ask."""

import asyncio
import contextlib
import functools
import json
import marshal
import os
import re
import secrets
import stat
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import attrs

from toolveto import Denied
from toolveto_coding_agents._client import FILTER, Reply, Request
from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._events import UNHOOKED, UNKNOWN_SERVER, Event, Json, Streamed, parse
from toolveto_coding_agents._filter import link
from toolveto_coding_agents._filter.link import CHANGED, END, JUDGE, REDACT, REFUSED, RESULT, SAME
from toolveto_coding_agents._filter.tickets import Ticket, ticket_path, tickets_folder
from toolveto_coding_agents.agent import CodingAgent, FilterKey
from toolveto_coding_agents.protocol import HookHandler, cause_of
from toolveto_common.pending import BoundedTable
from toolveto_common.resolution import POLICY_VARIABLE

Answer = tuple[bytes, str]
#: Something to do with a request's event, while its policy is loaded.
Action = Callable[[HookHandler, Event], Awaitable[Reply]]

# Each open ticket holds two descriptors, and macOS gives a process 256.
_MOST_OPEN = 48
_TICKET_SECONDS = 24 * 3600
_MOST_KEPT_CHARACTERS = 8 << 20
_MOST_QUESTION_BYTES = 256 << 20
_MARGIN_SECONDS = 2.0
_POLL_SECONDS = 0.01
#: A shell that is given options at most, and so runs what is typed into it.
_BARE_SHELL = re.compile(
    r"""(?:^|[\s;&|(/"'])(?:\$\{?SHELL\}?|(?:ba|da|fi|[akz])?sh)["']?"""
    r"""(?:[ \t]++(?:--?[\w-]++|\d?>\S++))*+[ \t]*+(?:$|[;&|)\n#"'])"""
)


@attrs.define(eq=False)
class _OpenTicket:
    """A call that has been announced, and what its filter has reported."""

    ticket: Ticket
    key: FilterKey
    request: Request
    session: str | None
    agent: str | None
    serving: asyncio.Task[None] | None = None
    descriptors: list[int] = attrs.Factory(list)
    #: Each piece of output as it was printed and as it was shown. None once there is too much.
    pieces: list[tuple[str, str]] | None = attrs.Factory(list)
    characters: int = 0
    status: int | None = None
    #: The hook has had the call's result.
    is_reported: bool = False

    def note(self, printed: str, shown: str) -> None:
        self.characters += len(printed)
        if self.characters > _MOST_KEPT_CHARACTERS:
            self.pieces = None
        elif self.pieces is not None:
            self.pieces.append((printed, shown))

    def streamed(self) -> Streamed | None:
        """The whole output, if the command has ended and the filter changed any of it."""
        if self.status is None or all(printed == shown for printed, shown in self.pieces or ()):
            return None
        return Streamed(*map("".join, zip(*self.pieces or (), strict=True)))

    def is_in_use(self) -> bool:
        """Whether a filter has the pipes, for which it locks the ticket."""
        import fcntl

        try:
            with Path(self.ticket.path).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close_pipes(self) -> None:
        if self.serving:
            self.serving.cancel()
        while self.descriptors:
            descriptor = self.descriptors.pop()
            if self.serving and not (loop := self.serving.get_loop()).is_closed():
                loop.remove_reader(descriptor)
                loop.remove_writer(descriptor)
            os.close(descriptor)
        for end in (link.QUESTIONS, link.ANSWERS):
            _remove(self.ticket.pipes + end)


class Filters:
    """The tickets that one process has issued. `act` does something under a request's policy."""

    def __init__(
        self, act: Callable[[Request, Action], Awaitable[Reply]], folder: str = ""
    ) -> None:
        self._act = act
        self._folder = folder or tickets_folder()
        self._open = BoundedTable[_OpenTicket](_MOST_OPEN)
        self._swept = 0.0

    def announce(self, handler: HookHandler, event: Event, answer: Json, request: Request) -> None:
        """Issue the ticket for a call that may run, if its output will pass the filter."""
        argv, folder, environ, stdin, _ = request
        agent = handler.finisher.builder.agent
        event = event._replace(input=agent.input_in(answer) or event.input)
        key = agent.filter_key(event, environ) if os.name == "posix" else None
        if key is None:
            return
        path = self._path_of(key, event, argv)
        self._close(path)
        # Seatbelt lets a command write to pipes only in the temporary folder.
        home = tempfile.gettempdir() if sys.platform == "darwin" else self._folder
        ticket = Ticket(
            argv=argv,
            folder=folder,
            place={n: environ[n] for n in (agent.root_variable, POLICY_VARIABLE) if n in environ},
            path=path,
            group=key.group,
            mark=key.mark,
            payload=stdin,
            pipes=str(Path(home, f"toolveto-{secrets.token_hex(8)}")),
            variables={name: environ[name] for name in key.displaced if name in environ},
            redacts=key.judges or handler.finisher.redacts(event),
            judges=key.judges,
            judges_input=bool(_BARE_SHELL.search(str(event.input.get("command", "")))),
        )
        opened = _OpenTicket(ticket, key, request, event.session, event.agent)
        try:
            self._issue(opened, event.input)
        except OSError:
            opened.close_pipes()
            if key.judges:  # With no ticket, a filter still redacts, but judges nothing.
                raise

    async def informed(
        self, agent: CodingAgent, event: Event, payload: Json, request: Request
    ) -> Event:
        """An event after a call, with what the filter and the agent's records know of that call."""
        argv, _, environ, _, _ = request
        if event.phase == "stop":  # A call that the user refused has no other end.
            for path, each in self._open.items():
                if each.key.judges and (each.session, each.agent) == (event.session, event.agent):
                    self._close(str(path))
        if event.phase != "post":
            return event
        status = None
        if key := agent.filter_key(event, environ):
            path = self._path_of(key, event, argv)
            if opened := self._open.get(path):
                opened.is_reported, status = True, None if key.judges else opened.status
                event = event._replace(streamed=None if key.judges else opened.streamed())
            is_running = opened and not key.judges and opened.is_in_use()
            if status is not None or not (key.outlives_call or is_running):
                self._close(path)
        if status is None and event.is_unconfirmed:
            status = await asyncio.to_thread(agent.recorded_status, event, payload)
        is_news = event.is_unconfirmed and status is not None
        return event._replace(exit_status=status) if is_news else event

    async def answer(self, request: Request) -> Reply:
        """The reply to a filter that has no pipes. Its stderr holds the answer's kind."""
        argv, folder, environ, question, deadline = request
        payload, session, line, kind, context, text = marshal.loads(question)
        argv = [word for word in argv if word != FILTER]
        hook = argv, folder, environ, payload, deadline
        outcome, words = await self._answer(hook, kind, context, text, session=session, line=line)
        return words, outcome.decode(), 0

    def is_in_use(self) -> bool:
        """Whether a command is running whose filter, in a sandbox, has no other way here."""
        return any(opened.is_in_use() for _, opened in self._open.items())

    def close(self) -> None:
        """Close the pipes. The tickets stay, since a call may be waiting at the agent's prompt."""
        for opened in self._open.drop_all():
            opened.close_pipes()

    def _path_of(self, key: FilterKey, event: Event, argv: list[str]) -> str:
        policy = HookCommand.from_arguments(argv).whole_policy
        return ticket_path(self._folder, key.group, f"{event.call_id}\0{policy}")

    def _issue(self, opened: _OpenTicket, given: Json) -> None:
        ticket, folder = opened.ticket, Path(self._folder)
        if not folder.is_dir():
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
        if (now := time.time()) > self._swept + _TICKET_SECONDS / 24:
            self._swept = now
            for file in folder.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if file.lstat().st_mtime < now - _TICKET_SECONDS and not file.is_socket():
                        file.unlink()
        for name in (ticket.pipes + link.QUESTIONS, ticket.pipes + link.ANSWERS):
            os.mkfifo(name, 0o600)
            opened.descriptors.append(os.open(name, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW))
            if not stat.S_ISFIFO(os.fstat(opened.descriptors[-1]).st_mode):
                raise PermissionError(f"{name} was replaced")
        with open(ticket.path, "wb", opener=functools.partial(os.open, mode=0o600)) as stream:
            stream.write(ticket.to_bytes())
        opened.serving = asyncio.create_task(self._serve(opened, given))
        self._open.put(ticket.path, opened)
        for oldest in self._open.drop_stale():
            oldest.close_pipes()

    def _close(self, path: str) -> None:
        if opened := self._open.pop(path):
            opened.close_pipes()
        _remove(path)

    async def _serve(self, opened: _OpenTicket, given: Json) -> None:
        """Answer over a call's pipes. What comes in may be from any command in the sandbox."""
        (questions, answers), line = opened.descriptors, ""
        while True:
            header = await _read(questions, link.HEADER_BYTES)
            kind, number, *lengths = link.unpack_header(header)
            if sum(lengths) > _MOST_QUESTION_BYTES or kind not in (REDACT, JUDGE, END, RESULT):
                return opened.close_pipes()
            context, text = [await _read(questions, length) for length in lengths]
            outcome, words = SAME, ""
            if kind == END:
                opened.status = int(text) if re.fullmatch(rb"-?\d{1,3}", text) else None
            else:
                line = os.fsdecode(text) if kind == JUDGE and opened.key.judges else line
                hook = *opened.request[:4], time.monotonic() + link.PATIENCE_SECONDS
                outcome, words = await self._answer(hook, kind, context, text, given, line=line)
            if kind == REDACT and not opened.key.judges:
                printed = text.decode(errors="replace")
                opened.note(printed, printed if outcome == SAME else words)
            await _write(answers, link.pack(outcome, number, b"", words.encode(errors="replace")))
            if kind == RESULT or (kind == END and opened.is_reported):
                return self._close(opened.ticket.path)

    async def _answer(
        self,
        hook: Request,
        kind: bytes,
        context: bytes,
        text: bytes,
        given: Json | None = None,
        *,
        session: str = "",
        line: str = "",
    ) -> Answer:
        """The answer about the call in a hook's request, or about `line` if that has no payload."""
        argv, folder, environ, payload, deadline = hook
        before, piece = context.decode(errors="replace"), text.decode(errors="replace")

        async def action(handler: HookHandler, event: Event) -> Reply:
            agent = handler.finisher.builder.agent
            event = handler.sessions.rejoined(event)._replace(input=given or event.input)
            if kind == RESULT:
                outcome, words = await _judge_result(handler, event, before, piece, bool(payload))
            elif kind == JUDGE:
                event = _command(agent, event, agent.command_in(piece))
                outcome, words = await _judge_command(handler, event, deadline - _MARGIN_SECONDS)
            else:
                if line and (not payload or agent.uses(event)[0].tool != "bash"):
                    event = _command(agent, event, agent.command_in(line))
                outcome, words = await _redact(handler, event, before, piece)
            return words, outcome.decode(), 0

        try:
            stdin = payload or _stand_in(argv, session, folder)
            words, outcome, _ = await self._act((argv, folder, environ, stdin, deadline), action)
        except Denied as denied:
            return REFUSED, denied.error.message
        except Exception as error:
            return REFUSED, f"toolveto could not check this: {cause_of(error)}"
        return outcome.encode(), words


def answerer_in_this_process() -> Callable[[Request], Reply]:
    """A function that answers a filter's questions, for which the policy stays loaded."""
    from toolveto_coding_agents._service import Service

    runner, service = asyncio.Runner(), Service()

    async def answer(request: Request) -> Reply:
        answering = asyncio.ensure_future(service.answer(request))
        # A thread wakes the event loop through a socket, which a sandbox may forbid.
        while not answering.done():
            await asyncio.wait([answering], timeout=_POLL_SECONDS)
        return answering.result()

    return lambda request: runner.run(answer(request))


def _stand_in(argv: list[str], session: str, folder: str) -> bytes:
    """A payload that selects the policy for something that no hook has announced."""
    from toolveto_coding_agents._agents import agent_named

    agent = agent_named(HookCommand.from_arguments(argv).host)
    return json.dumps(agent.sample(next(iter(agent.phases)), session, folder)).encode()


def _command(agent: CodingAgent, event: Event, command: str) -> Event:
    """The event for a command that runs in the course of another call, or of none."""
    shell = next(own for own, name in agent.tools.items() if name == "bash")
    given = {"command": command}
    return event._replace(name=UNHOOKED, call_id=None, tool=shell, mcp_names=(), input=given)


async def _redact(handler: HookHandler, event: Event, context: str, piece: str) -> Answer:
    """What is to be shown of a piece of output, given the output just before it."""
    whole = await handler.finisher.redact_text(event, context + piece)
    if whole == context + piece:
        return SAME, ""
    shown = await handler.finisher.redact_text(event, context) if context else ""
    new = whole[len(os.path.commonprefix([shown, whole])) :]  # noqa: RUF071 (texts, not paths)
    return (SAME, "") if new == piece else (CHANGED, new)


async def _judge_command(handler: HookHandler, event: Event, deadline: float) -> Answer:
    _, denial = await handler.respond(event, deadline)
    if denial:
        return REFUSED, denial
    await handler.finisher.finish(event._replace(phase="post", response="", is_unconfirmed=True))
    return SAME, ""


async def _judge_result(
    handler: HookHandler, event: Event, call: str, line: str, is_announced: bool
) -> Answer:
    """The line that takes the place of an MCP server's reply."""
    reply = parse(line, "the server's reply")
    part = "error" if reply.get("error") is not None else "result"
    value: Any = reply.get(part)
    if not is_announced:
        name, given = json.loads(call)
        event = event._replace(tool=name, mcp_names=(f"{UNKNOWN_SERVER}:{name}",), input=given)
        new = await handler.finisher.redact(event, value)
    elif part == "error":
        failed = event._replace(phase="post", response=value.get("data"))
        changed = await handler.finisher.finish_early(failed._replace(error=str(value["message"])))
        new = {"code": value["code"], "message": changed.text} if changed else value
    elif value.get("resultType", "complete") != "complete" or "task" in value:
        new = value  # The result is still to come.
    else:
        changed = await handler.finisher.finish_early(event._replace(phase="post", response=value))
        kept = {name: value[name] for name in ("resultType",) if name in value}
        new = {**changed.response, **kept} if changed else value
    return (SAME, "") if new == value else (CHANGED, json.dumps({**reply, part: new}, default=str))


async def _read(descriptor: int, length: int) -> bytes:
    loop, data = asyncio.get_running_loop(), bytearray()
    while len(data) < length:
        try:
            data += os.read(descriptor, min(length - len(data), 1 << 16))
        except BlockingIOError:
            ready = asyncio.Event()
            loop.add_reader(descriptor, ready.set)
            await ready.wait()
            loop.remove_reader(descriptor)
    return bytes(data)


async def _write(descriptor: int, data: bytes) -> None:
    loop, rest = asyncio.get_running_loop(), memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            ready = asyncio.Event()
            loop.add_writer(descriptor, ready.set)
            await ready.wait()
            loop.remove_writer(descriptor)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        Path(path).unlink()
