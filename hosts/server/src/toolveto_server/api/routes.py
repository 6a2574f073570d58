"""The life of a call, one route for each step."""

import asyncio
from collections.abc import Coroutine
from typing import Any

import attrs
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolveto import Allow, Call, Decision, Deny, Guard, Result, ToolError
from toolveto_cli import json_text
from toolveto_cli.masking import masked_args
from toolveto_server.api.description import read_fields, without_nulls
from toolveto_server.api.tickets import Tickets
from toolveto_server.serving.messages import MAX_BODY_BYTES

__all__ = ["CallRoutes"]

# Above the guard's own limits on arguments and results, since JSON's escapes take room.
_MAX_CALL_BYTES = 64 * 1024 * 1024
_MAX_RESULT_BYTES = 512 * 1024 * 1024

_ABANDONED = Result(error=ToolError("abandoned", "The agent never reported this call's result."))


@attrs.frozen
class CallRoutes:
    _guard: Guard
    _tickets: Tickets

    def routes(self) -> list[Route]:
        return [
            Route("/admit", self._admit, methods=["POST"]),
            Route("/resume", self._resume, methods=["POST"]),
            Route("/finish", self._finish, methods=["POST"]),
            Route("/stop", self._stop, methods=["POST"]),
            Route("/end-session", self._end_session, methods=["POST"]),
        ]

    async def _admit(self, request: Request) -> Response:
        fields = await read_fields(request, "Admit", _MAX_CALL_BYTES)
        wait, key = fields.pop("wait", True), fields.pop("delivery_key", None)
        admission = self._guard.aadmit(Call(**fields), wait=wait, delivery_key=key)
        return await self._admitted(await _while_connected(request, admission))

    async def _resume(self, request: Request) -> Response:
        fields = await read_fields(request, "Resume", MAX_BODY_BYTES)
        kind = Allow if fields["answer"] == "allow" else Deny
        answer = kind(fields.get("reason", ""), by=fields.get("by"))
        return await self._admitted(await self._guard.aresume(fields["request_id"], answer))

    async def _finish(self, request: Request) -> Response:
        fields = await read_fields(request, "Finish", _MAX_RESULT_BYTES)
        await self._abandon(self._tickets.drop_stale())
        decision = self._tickets.redeem(fields.pop("ticket"))
        if decision is None:
            raise HTTPException(
                404,
                "the ticket is unknown, used or expired, so the result was not checked. "
                "Keep it from the model.",
            )
        if isinstance(fields.get("error"), dict):
            fields["error"] = without_nulls(fields["error"])
        result = await self._guard.afinish(decision, Result(**fields))
        error = result.error and attrs.asdict(result.error, recurse=False)
        return _reply({"data": result.data, "error": error, "metadata": result.metadata})

    async def _stop(self, request: Request) -> Response:
        fields = await read_fields(request, "Stop", _MAX_CALL_BYTES)
        return _reply(_verdict(await self._guard.astop(**fields)))

    async def _end_session(self, request: Request) -> Response:
        session = (await read_fields(request, "EndSession", MAX_BODY_BYTES))["session"]
        # First, since a later finish would write to the session again.
        await self._abandon(self._tickets.drop_session(session))
        await self._guard.aforget_session(session)
        return _reply({"ended": session})

    async def _admitted(self, decision: Decision) -> Response:
        reply = _verdict(decision) | {"approver": decision.approver}
        if decision.verdict == "allow":
            reply |= {"ticket": self._tickets.issue(decision), "args": decision.call.args}
            await self._abandon(self._tickets.drop_stale())
        elif decision.verdict == "ask":
            shown = await run_in_threadpool(masked_args, self._guard, decision.call)
            reply |= {"request_id": decision.request_id, "masked_args": shown}
        return _reply(reply)

    async def _abandon(self, decisions: list[Decision]) -> None:
        for decision in decisions:
            await self._guard.afinish(decision, _ABANDONED)


async def _while_connected(request: Request, work: Coroutine[Any, Any, Decision]) -> Decision:
    """Cancel `work` if the client leaves, so that nobody approves a call that cannot run."""
    working = asyncio.create_task(work)
    # The body has been read, so the only message still to come is the disconnection.
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        if working.cancel():
            await asyncio.wait([working])
    if working.cancelled():
        raise HTTPException(400, "the connection closed, so the call was cancelled.")
    return working.result()


def _verdict(decision: Decision) -> dict[str, Any]:
    return {
        "verdict": decision.verdict,
        "rule": decision.rule,
        "message": decision.message,
        "failed": decision.failed,
    }


def _reply(fields: dict[str, Any]) -> Response:
    # A plugin may put a value in a result that `json` alone would refuse.
    return Response(json_text.dump(fields), media_type="application/json")
