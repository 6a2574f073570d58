"""`contact_human`: a tool with which an agent asks a person through the inbox."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from toolveto import Guard
from toolveto_approvals.inbox import inbox_of
from toolveto_approvals.requests import Request

__all__ = ["contact_human"]

_SORTS = ("approval", "decision", "input", "review")


def contact_human(
    guard: Guard, *, session: str | None = None, user: str | None = None, agent: str | None = None
) -> Callable[..., Awaitable[dict[str, Any]]]:
    """The async tool for one conversation. Who is asking is not the model's to say."""
    inbox = inbox_of(guard)

    async def contact_human(
        question: str,
        kind: Literal["approval", "decision", "input", "review"] = "input",
        options: list[str] | None = None,
    ) -> dict[str, Any]:
        """Ask a person and wait for the answer.

        Use "approval" for a yes or no, "decision" for one of `options`, "input" for an answer in
        words, and "review" to have them look something over.
        """
        if kind not in _SORTS or not question.strip():
            raise ValueError(f"Give a question, and a kind out of: {', '.join(_SORTS)}.")
        if (kind == "decision") != bool(options) or isinstance(options, str):
            raise ValueError('Give a list of options with the kind "decision", and only then.')
        choices = list(dict.fromkeys(map(str, options or ())))
        asked = {"question": question, "options": choices}
        masked = await asyncio.to_thread(guard.mask, asked, session=session)
        labels = _told_apart(choices, list(map(str, masked["options"])))
        now = inbox.ledger.clock()
        request = Request(
            sort=kind,
            session=session,
            user=user,
            agent=agent,
            tool="contact_human",
            args={**masked, "options": labels},
            created=now,
            expires=now + inbox.timeout_seconds,
        )
        closed = await inbox.wait(lambda: request)
        assert closed is not None  # No other call waits for a question.
        result = {"status": closed.status, "answer": closed.comment, "by": closed.answered_by}
        if closed.status != "answered" or labels == choices:
            return result
        # The answer may be masked again on its way to the model, and a number is not.
        picked = choices[labels.index(closed.comment)]
        number = list(map(str, options or ())).index(picked) + 1
        return {**result, "answer": picked, "option_number": number}

    return contact_human


def _told_apart(options: list[str], masked: list[str]) -> list[str]:
    """Masked options. If any are alike, each has its number, and they show where they differ.

    That is one character of what was masked, without which a person could only guess.
    """
    if len(set(masked)) == len(masked):
        return masked
    labels = []
    for number, (option, shown) in enumerate(zip(options, masked, strict=True), 1):
        alike = [each for each, its in zip(options, masked, strict=True) if its == shown]
        hint = option[len(os.path.commonprefix(alike)) :][:1]  # noqa: RUF071
        labels.append(f"{number}. {shown}" + f" ({hint}…)" * bool(hint))
    return labels
