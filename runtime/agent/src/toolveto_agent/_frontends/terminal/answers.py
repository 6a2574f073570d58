"""Reading a person's answer to an interrupt, from the keyboard or from --answer."""

import asyncio
import concurrent.futures
import os
import re
import sys
import threading
from collections.abc import Sequence
from typing import Any

from toolveto_agent.events import Interrupt
from toolveto_common import json_text, output
from toolveto_common.errors import InputError

_REFUSAL = re.compile(r"no?(?:[\s,.:;!]+(.*))?", re.IGNORECASE | re.DOTALL)
_ID = re.compile(r"call(-\d+)+")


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
