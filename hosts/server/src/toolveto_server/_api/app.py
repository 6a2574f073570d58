"""The HTTP API: a route for each step of a call, checked against the OpenAPI description."""

import functools
import hmac
import math
import operator
import secrets
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

import attrs
import yaml
from jsonschema_rs import Draft202012Validator, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from toolveto import Allow, Call, Decision, Deny, Guard, Result
from toolveto_common import json_text
from toolveto_common.masking import masked_args
from toolveto_common.pending import (
    ABANDONED,
    MOST_BYTES,
    BoundedTable,
    PendingCall,
    PendingCalls,
    weigh,
)
from toolveto_common.serving.app import Identify, behind_token, create_app
from toolveto_common.serving.limits import CALL_LIMIT, RESULT_LIMIT, Limit
from toolveto_common.serving.messages import BODY_LIMIT, json_response, read_object
from toolveto_common.serving.workers import in_thread, off_loop, unless_left

# A store that has stalled must not keep the server from stopping.
_CLOSING_SECONDS = 5.0

T = TypeVar("T")

DESCRIPTION: dict[str, Any] = yaml.safe_load(Path(__file__).with_name("openapi.yaml").read_bytes())

_SCHEMAS = DESCRIPTION["components"]["schemas"]
_VALIDATORS = {name: Draft202012Validator(schema) for name, schema in _SCHEMAS.items()}
_NAME_SHOWN = 80


class Tickets(PendingCalls[None]):
    """Admitted calls by their tickets. `pop` redeems a ticket, which works once."""

    def __init__(
        self,
        most_calls: int = 10_000,
        most_bytes: int = MOST_BYTES,
        lifetime_seconds: float = 24 * 3600,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(most_calls, most_bytes, lifetime_seconds, clock)
        self._key = secrets.token_bytes()
        # A second delivery can overlap the first one's finish, and must not revive its ticket.
        self._spent = BoundedTable[bool](most_calls)

    async def issue(self, guard: Guard, decision: Decision) -> str:
        """A decision's ticket. It is always the same, and the id in a log does not give it away."""
        ticket = hmac.digest(self._key, str(decision.id).encode(), "sha256").hex()
        size = await weigh(vars(decision.call))
        if not (self.get(ticket) or self._spent.get(ticket)):
            self.put(ticket, (PendingCall.of(guard, decision), None), size)
        await self.abandon_stale()
        return ticket

    def pop(self, key: Hashable) -> tuple[PendingCall, None] | None:
        if held := super().pop(key):
            self._spent.put(key, True)
            self._spent.drop_stale()
        return held

    async def abandon_session(self, session: str) -> None:
        own = [self.pop(key) for key, (each, _) in self.items() if each.call.session == session]
        await self._abandon(filter(None, own))

    def close(self) -> None:
        """Give each call its result record, once the server and its event loop have stopped."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        for pending, _ in self.drop_all():
            if pending.decision and time.monotonic() < deadline:
                pending.guard.finish(pending.decision, ABANDONED)


def api_app(
    guard: Guard, identify: Identify, names: frozenset[str], tickets: Tickets | None = None
) -> ASGIApp:
    calls = behind_token("/v1", CallRoutes(guard, tickets or Tickets()).routes(), identify)
    return create_app([calls, Route("/openapi.json", _describe)], names)


async def _describe(_request: Request) -> Response:
    return json_response(DESCRIPTION)


class CallRoutes:
    """The routes under /v1."""

    def __init__(self, guard: Guard, tickets: Tickets) -> None:
        self._guard = guard
        self._tickets = tickets
        self._paused = PendingCalls[None](math.inf, tickets.most_bytes)

    def routes(self) -> list[Route]:
        return [
            Route("/hear", self._hear, methods=["POST"]),
            Route("/admit", self._admit, methods=["POST"]),
            Route("/resume", self._resume, methods=["POST"]),
            Route("/finish", self._finish, methods=["POST"]),
            Route("/stop", self._stop, methods=["POST"]),
            Route("/end-session", self._end_session, methods=["POST"]),
        ]

    async def _hear(self, request: Request) -> Response:
        fields = await read_fields(request, "Hear", dict[str, Any], CALL_LIMIT)
        await self._guard.ahear(**fields)
        return await _reply({"listens": self._guard.listens})

    async def _admit(self, request: Request) -> Response:
        call, wait, key = await read_fields(request, "Admit", _call_in, CALL_LIMIT)
        admission = self._guard.aadmit(call, wait=wait, delivery_key=key)
        # The body has been read, so the only message still to come is the disconnection.
        decision = await unless_left(admission, request.receive())
        if decision is None:  # Nobody should approve a call in vain.
            raise HTTPException(400, "the connection closed, so the call was cancelled.")
        return await self._admitted(decision)

    async def _resume(self, request: Request) -> Response:
        fields = await read_fields(request, "Resume", dict[str, Any])
        self._paused.pop(fields["request_id"])
        kind = Allow if fields["answer"] == "allow" else Deny
        answer = kind(fields.get("reason", ""), by=fields.get("by"))
        return await self._admitted(await self._guard.aresume(fields["request_id"], answer))

    async def _finish(self, request: Request) -> Response:
        fields = await read_fields(request, "Finish", dict[str, Any], RESULT_LIMIT)
        await self._tickets.abandon_stale()
        pending, _ = self._tickets.pop(fields.pop("ticket")) or (None, None)
        if pending is None:
            raise HTTPException(
                404,
                "the ticket is unknown, used or expired, so the result was not checked. "
                "Keep it from the model.",
            )
        if isinstance(fields.get("error"), dict):
            fields["error"] = without_nulls(fields["error"])
        result = await pending.finish(Result(**fields))
        error = result.error and attrs.asdict(result.error, recurse=False)
        return await _reply({"data": result.data, "error": error, "metadata": result.metadata})

    async def _stop(self, request: Request) -> Response:
        fields = await read_fields(request, "Stop", dict[str, Any], CALL_LIMIT)
        return await _reply(_verdict(await self._guard.astop(**fields)))

    async def _end_session(self, request: Request) -> Response:
        session = (await read_fields(request, "EndSession", dict[str, Any]))["session"]
        # Open calls end first, since a later finish would write to the session again.
        await self._tickets.abandon_session(session)
        await self._guard.aforget_session(session)
        return await _reply({"ended": session})

    async def _admitted(self, decision: Decision) -> Response:
        reply = _verdict(decision) | {"approver": decision.approver}
        if decision.verdict == "allow":
            ticket = await self._tickets.issue(self._guard, decision)
            reply |= {"ticket": ticket, "args": decision.call.args}
        elif decision.verdict == "ask":
            pending = PendingCall.of(self._guard, decision)
            seconds = self._guard.timeout_for(decision, wait=False)
            await self._paused.add(decision.request_id, pending, None, seconds=seconds)
            self._paused.drop_expired()  # The store has dropped these by itself.
            await self._paused.abandon_stale()
            shown = await in_thread(masked_args, self._guard, decision.call)
            reply |= {"request_id": decision.request_id, "masked_args": shown}
        return await _reply(reply)


def _call_in(
    *, wait: bool = True, delivery_key: str | None = None, **fields: Any
) -> tuple[Call, bool, str | None]:
    return Call(**fields), wait, delivery_key


def _verdict(decision: Decision) -> dict[str, Any]:
    return {
        "verdict": decision.verdict,
        "rule": decision.rule,
        "message": decision.message,
        "failed": decision.failed,
    }


async def _reply(fields: dict[str, Any]) -> Response:
    return await off_loop(fields, json_response, fields)


async def read_fields(
    request: Request, schema: str, build: Callable[..., T], limit: Limit = BODY_LIMIT
) -> T:
    """What `build` makes of the body's fields, which must fit the named schema.

    A null counts as left out.
    """

    def convert(body: dict[str, Any]) -> T:
        try:
            for error in _VALIDATORS[schema].iter_errors(body):
                raise HTTPException(400, _explain(error, _SCHEMAS[schema]))
        except ValueError:  # The validator cannot describe a lone surrogate or a long decimal.
            raise HTTPException(
                400, "a field has the wrong name or type. See /openapi.json."
            ) from None
        return build(**without_nulls(body))

    return await read_object(request, convert, limit, exact=True)


def without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _explain(error: ValidationError, schema: Any) -> str:
    """A fault in words. The library's own message quotes the value, which nothing has masked."""
    place = ".".join(map(str, error.instance_path)) or "the body"
    *steps, keyword = error.schema_path
    schema = functools.reduce(operator.getitem, steps, schema)
    wanted = schema[keyword]
    given: Any = error.instance
    match keyword:
        case "additionalProperties":
            known = schema["properties"]
            unknown = min(given.keys() - known.keys())[:_NAME_SHOWN]
            return f"{place} has the unknown field {unknown!r}. Use only: {', '.join(known)}."
        case "required":
            return f"{place} lacks the field {min(set(wanted) - given.keys())!r}. Add it."
        case "type":
            types = wanted if isinstance(wanted, str) else " or ".join(wanted)
            return f"{place} is {json_text.describe_type(given)}. Give the type {types}."
        case "enum":
            return f"{place} is not a known word. Give one of: {', '.join(wanted)}."
        case "minLength":
            return f"{place} is empty. Give a value."
        case _:
            return f"{place} breaks its {keyword} of {wanted}. See /openapi.json."
