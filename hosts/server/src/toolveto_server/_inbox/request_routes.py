"""The inbox's routes for requests: those that wait, those that closed, and answering."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

import attrs
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.routing import Route

from toolveto import Guard
from toolveto_approvals.inbox import inbox_of
from toolveto_approvals.ledger import Ledger
from toolveto_approvals.requests import CannotAnswer, Person, Request, Status
from toolveto_common.serving.messages import json_response, read_object
from toolveto_server._inbox.fields import fields_of

T = TypeVar("T")

_HISTORY_LIMIT = 200


@attrs.frozen
class RequestRoutes:
    """The routes for the requests in an inbox's ledger. It blocks, so it is used off the loop."""

    _guard: Guard

    @property
    def _ledger(self) -> Ledger:
        return inbox_of(self._guard).ledger

    def routes(self) -> list[Route]:
        return [
            Route("/me", self._me),
            Route("/pending", self._pending),
            Route("/history", self._history),
            Route("/requests/{id}", self._one),
            Route("/requests/{id}/answer", self._answer, methods=["POST"]),
            Route("/requests/{id}/revoke", self._revoke, methods=["POST"]),
        ]

    def _me(self, http: HttpRequest) -> Response:
        return json_response({"name": http.user.name, "groups": http.user.groups})

    def _pending(self, http: HttpRequest) -> Response:
        pending = self._ledger.pending()
        # A pending request never changes, so a page that has these ids needs nothing again.
        version = hashlib.sha256(" ".join(each.id for each in pending).encode()).hexdigest()
        is_known = http.query_params.get("version") == version
        requests = None if is_known else [_shown(each, http.user) for each in pending]
        return json_response(
            {"now": self._ledger.clock(), "version": version, "requests": requests}
        )

    def _history(self, http: HttpRequest) -> Response:
        standing, closed = self._ledger.standing(), self._ledger.history(_HISTORY_LIMIT)
        return json_response(
            {
                "standing": [_shown(each, http.user) for each in standing],
                "requests": [_shown(each, http.user) for each in closed],
                "limit": _HISTORY_LIMIT,
            }
        )

    async def _one(self, http: HttpRequest) -> Response:
        return json_response(_shown(await self._find(http), http.user))

    async def _answer(self, http: HttpRequest) -> Response:
        status, comment, always = await read_object(http, _answer_in)
        request = await self._find(http)
        answered = await _off_loop(
            lambda: self._ledger.answer(request.id, status, http.user, comment, always=always),
            refused=_refusal_status(request, http.user),
        )
        return json_response(_shown(answered, http.user))

    async def _revoke(self, http: HttpRequest) -> Response:
        await read_object(http, dict)
        request = await self._find(http)
        await _off_loop(
            lambda: self._ledger.revoke(request.id, http.user),
            refused=_refusal_status(request, http.user),
        )
        return json_response({"revoked": request.id})

    async def _find(self, http: HttpRequest) -> Request:
        request_id = http.path_params["id"]
        if not (request_id.isascii() and request_id.isalnum()):
            raise HTTPException(404, f"{request_id!r} is not an id. List the pending requests.")
        return await _off_loop(lambda: self._ledger.get(request_id), refused=404)


async def _off_loop(work: Callable[[], T], *, refused: int) -> T:
    try:
        return await run_in_threadpool(work)
    except CannotAnswer as error:
        raise HTTPException(refused, str(error)) from None


def _refusal_status(request: Request, person: Person) -> int:
    return 409 if request.is_open_to(person) else 403


def _shown(request: Request, person: Person) -> dict[str, Any]:
    shown = request.shown()
    fields = fields_of(shown.pop("args"))
    return shown | {"fields": fields, "may_answer": request.is_open_to(person)}


def _answer_in(body: dict[str, Any]) -> tuple[Status, str, bool]:
    status: Any = body.get("status")
    comment, always = body.get("comment", ""), body.get("always", False)
    if unknown := sorted(body.keys() - {"status", "comment", "always"}):
        raise HTTPException(400, f"{unknown[0]!r} is unknown. Use status, comment and always.")
    if status not in ("approved", "rejected", "answered"):
        raise HTTPException(400, 'status must be "approved", "rejected" or "answered".')
    if not isinstance(comment, str) or not isinstance(always, bool):
        raise HTTPException(400, "comment must be a string, and always true or false.")
    # A lone surrogate would break whoever prints the comment.
    return status, comment.encode(errors="replace").decode(), always
