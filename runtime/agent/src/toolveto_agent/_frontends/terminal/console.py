"""Showing a turn, and reading a person's answers from the keyboard or from --answer.

What a model or a tool wrote is shown as text, and never steers the terminal.
"""

import asyncio
import concurrent.futures
import os
import re
import sys
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from toolveto_agent import events
from toolveto_agent.events import Interrupt
from toolveto_common import json_text, output
from toolveto_common.errors import InputError
from toolveto_common.text import clip, counted, printable

_WIDTH = 160
_RESULT_LINES = 4
# The plan is shown after each of these, so they are worth a line only when they fail.
_PLANNING = frozenset({"create_plan", "edit_plan", "complete_todo"})
# Controls and the marks that reorder text. Joiners and the like stay, since prose needs them.
_STEERING = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
_DRAWS_NOTHING = re.compile("VARIATION SELECTOR|FILLER|PATTERN BLANK|GRAPHEME JOINER")

_REFUSAL = re.compile(r"no?(?:[\s,.:;!]+(.*))?", re.IGNORECASE | re.DOTALL)
_ID = re.compile(r"call(-\d+)+")


class Display:
    """A turn's output: the final text on stdout, and the rest on stderr."""

    def __init__(self, waiting: Iterable[events.Interrupt] = ()) -> None:
        """Start with the calls that an earlier run left `waiting`, whose results come first."""
        #: The kind and the worker of the text that is streaming, and that text so far.
        self._speaker: tuple[str, str | None] | None = None
        self._streamed: list[str] = []
        self._open_calls = {each.call.id: each.call for each in waiting}
        self._last_call: str | None = None

    def show(self, event: events.Event) -> None:
        match event:
            case events.Message() | events.Reasoning():
                self._stream(event)
            case events.ToolCall():
                self._show_call(event)
            case events.ToolResult():
                self._show_result(event)
            case events.Progress():
                self.line(f"  {_label(event)}{clip(event.text, 2 * _WIDTH)}", dim=True)
            case events.Plan():
                self.line(f"{_label(event)}Plan:", bold=True)
                for todo in event.todos:
                    mark = "x" if todo.is_done else " "
                    self.line(f"  [{mark}] {todo.id}. {clip(todo.text, _WIDTH)}", dim=todo.is_done)

    def show_interrupt(self, interrupt: events.Interrupt) -> None:
        """Show an interrupt with nothing clipped, since a person decides by it."""
        is_approval = interrupt.kind == "approval"
        heading = "Approval needed" if is_approval else "Question"
        self.line(f"{_label(interrupt)}{heading}: {interrupt.call.tool}", fg="yellow", bold=True)
        lines = [f"  | {line}" for line in interrupt.message.split("\n")]
        if is_approval:
            lines += _arguments(interrupt.call.args)
        elif options := interrupt.schema.get("enum"):
            with_numbers = [f"  {number}. {each}" for number, each in numbered(options).items()]
            lines += with_numbers or [f"  - {each}" for each in options]
        else:
            lines.append(f"  The answer must fit: {json_text.dump_readable(interrupt.schema)}")
        for line in lines:
            self.line(_visible(line))

    def show_final(self, text: str) -> None:
        was_streamed = self._speaker == ("message", None) and "".join(self._streamed) == text
        self.end_line()
        if text and not (was_streamed and _is_one_destination()):
            output.write(_prose(text).removesuffix("\n") + "\n")

    def line(self, text: str, **style: Any) -> None:
        self.end_line()
        _write(printable(text), **style)
        _write("\n")

    def end_line(self) -> None:
        if self._streamed and not self._streamed[-1].endswith("\n"):
            _write("\n")
        self._speaker, self._streamed, self._last_call = None, [], None

    def _stream(self, event: events.Message | events.Reasoning) -> None:
        if not event.text:
            return
        if self._speaker != (event.type, event.worker):
            self.end_line()
            self._speaker = event.type, event.worker
            _write(printable(_label(event)))
        self._streamed.append(event.text)
        _write(_prose(event.text), dim=self._speaker != ("message", None))

    def _show_call(self, call: events.ToolCall) -> None:
        self._open_calls[call.id] = call
        if call.tool not in _PLANNING:
            self.line(f"> {_title(call)}", fg="cyan")
            self._last_call = call.id

    def _show_result(self, result: events.ToolResult) -> None:
        call = self._open_calls.pop(result.id, None)
        if call and call.tool in _PLANNING and not result.error:
            return
        if call and self._last_call != result.id:
            self.line(f"< {_title(call)}", fg="cyan")
        if result.error:
            self.line(f"  {clip(result.error, _WIDTH)}", fg="red")
        lines = result.text.strip("\n").splitlines()
        for line in lines[:_RESULT_LINES]:
            self.line(f"  | {clip(line[: _WIDTH * 2].expandtabs(4), _WIDTH * 2)}", dim=True)
        if len(lines) > _RESULT_LINES:
            self.line(f"  ({counted(len(lines) - _RESULT_LINES, 'more line')})", dim=True)


def _write(text: str, **style: Any) -> None:
    is_styled = text and any(style.values())
    output.write(output.paint(text, sys.stderr, **style) if is_styled else text, sys.stderr)


def _is_one_destination() -> bool:
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except (OSError, ValueError):
        return False


def _label(event: events.Event) -> str:
    return f"[{event.worker}] " if event.worker else ""


def _title(call: events.ToolCall) -> str:
    title = call.title or call.tool
    if title == call.tool and call.args:
        title += f" {json_text.dump_readable(call.args)}"
    return _label(call) + clip(title, _WIDTH)


def _arguments(args: Mapping[str, Any] | str) -> Iterator[str]:
    for name, value in ({"arguments": args} if isinstance(args, str) else args).items():
        if isinstance(value, str) and "\n" in value:
            # The margin keeps a line of the call from passing for a line of the prompt.
            yield f"  {name} ="
            yield from (f"    | {line}" for line in value.split("\n"))
        elif isinstance(value, str):
            yield f'  {name} = "{value}"'
        else:
            yield f"  {name} = {json_text.dump_readable(value)}"


def _prose(text: str) -> str:
    return _STEERING.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def _visible(text: str) -> str:
    """Spell out the characters that count as printable, and yet could hide in a call."""
    if text.isascii():
        return text
    return "".join(
        ascii(char)[1:-1] if _DRAWS_NOTHING.search(unicodedata.name(char, "")) else char
        for char in text
    )


def question_for(interrupt: Interrupt) -> str:
    if interrupt.kind == "approval":
        return "Allow it? [yes, always, or no and a comment for the model] "
    return "Which one? " if interrupt.schema.get("enum") else "Your answer: "


def answer_to(interrupt: Interrupt, typed: str, user: str) -> Any:
    """The answer that a typed text gives to an interrupt. Raises InputError."""
    typed = typed.strip()
    if interrupt.kind == "approval":
        return {**_approval(typed), "by": user}
    if options := interrupt.schema.get("enum"):
        return _choice(typed, options)
    if not typed:
        raise InputError("the answer is empty. Give one.")
    if interrupt.schema.get("type") == "string":
        return typed
    try:
        return json_text.parse(typed)
    except json_text.JsonError as error:
        raise InputError(f"the answer {error} Write JSON that fits the schema.") from None


def answers_to(pending: Sequence[Interrupt], given: Sequence[str], user: str) -> dict[str, Any]:
    """Answers by interrupt id, from texts like `ID=yes`. A lone interrupt needs no id."""
    by_id = {each.id: each for each in pending}
    answers: dict[str, Any] = {}
    for text in given:
        key, equals, typed = text.partition("=")
        if not (equals and key in by_id):
            if not pending:
                raise InputError("the session waits for no answer. Leave --answer out.")
            ids = ", ".join(by_id)
            if equals and _ID.fullmatch(key):
                raise InputError(
                    f"--answer: {key} is not waiting. Leave --answer out to see what is ({ids})."
                )
            if len(pending) > 1:
                raise InputError(f"--answer must say what it answers. Write ID=ANSWER, for {ids}.")
            key, typed = pending[0].id, text
        if key in answers:
            raise InputError(f"--answer: {key} is answered twice. Keep one.")
        try:
            answers[key] = answer_to(by_id[key], typed, user)
        except InputError as error:
            raise InputError(f"--answer for {key}: {error}") from None
    return answers


def _approval(typed: str) -> dict[str, Any]:
    if typed.lower() in ("y", "yes", "always"):
        return {"approve": True, "always": typed.lower() == "always"}
    if refusal := _REFUSAL.fullmatch(typed):
        return {"approve": False, "reason": refusal[1] or ""}
    raise InputError("that is not yes, always or no. Give one of those.")


def numbered(options: Sequence[Any]) -> dict[str, Any]:
    """Options by their numbers, or nothing if a number could be taken for another option."""
    by_number = {str(number): option for number, option in enumerate(options, 1)}
    return {} if any(str(option) in by_number for option in options) else by_number


def _choice(typed: str, options: Sequence[Any]) -> Any:
    folded = {str(option).casefold(): option for option in options}
    exact = {str(option): option for option in options}
    for table, key in ((exact, typed), (folded, typed.casefold()), (numbered(options), typed)):
        if key in table:
            return table[key]
    raise InputError("that is not one of the options. Give one as it is listed.")


def is_attended() -> bool:
    """Whether a person would see a question and could answer it."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    if sys.platform != "win32":
        try:  # A background job that reads the terminal is stopped.
            return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
        except OSError:
            return False
    return True


async def read_line(question: str) -> str | None:
    """A line typed after the question was shown, or None at the end of input."""
    _discard_input()
    output.write(question, sys.stderr)
    line: concurrent.futures.Future[bytes] = concurrent.futures.Future()
    line.set_running_or_notify_cancel()
    # The thread is a daemon, since a read cannot be cancelled and must not hold up the exit.
    threading.Thread(target=lambda: line.set_result(_read()), daemon=True).start()
    typed = b""
    try:
        typed = await asyncio.wrap_future(line)
    finally:
        if not typed:
            output.write("\n", sys.stderr)
    encoding = os.device_encoding(sys.stdin.fileno()) or "utf-8"
    return typed.decode(encoding, "replace") if typed else None


def _read() -> bytes:
    line = b""
    while not line.endswith(b"\n"):
        try:
            more = os.read(sys.stdin.fileno(), 4096)
        except OSError:  # The terminal has hung up.
            return b""
        if not more:
            return b""
        line += more
    return line


def _discard_input() -> None:
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin.fileno(), termios.TCIFLUSH)
