"""`contact_human`: a tool with which an agent asks a person through the inbox."""

import asyncio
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
        asked = {"question": question, "options": list(map(str, options or ()))}
        args = await asyncio.to_thread(guard.mask, asked, session=session)
        now = inbox.ledger.clock()
        request = Request(
            sort=kind,
            session=session,
            user=user,
            agent=agent,
            tool="contact_human",
            args=args,
            created=now,
            expires=now + inbox.timeout_seconds,
        )
        closed = await inbox.wait(lambda: inbox.submit(request))
        assert closed is not None  # No other call waits for a question.
        return {"status": closed.status, "answer": closed.comment, "by": closed.answered_by}

    return contact_human
