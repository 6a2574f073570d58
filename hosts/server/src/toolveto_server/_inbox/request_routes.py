"""The inbox's routes for requests: those that wait, those that closed, and answering."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar

import attrs
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.routing import Route

from toolveto import Guard
from toolveto_approvals.requests import CannotAnswer, Person, Status
from toolveto_common.answering import log_revocations
from toolveto_common.hook_inbox import is_from_hook
from toolveto_common.serving.messages import json_response, read_object
from toolveto_server._inbox.fields import fields_of
from toolveto_server._inbox.ledgers import Held, Ledgers

T = TypeVar("T")

_HISTORY_LIMIT = 200


@attrs.frozen
class RequestRoutes:
    """The routes for the requests that a person may see."""

    _guard: Guard
    _ledgers: Ledgers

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
        pending = self._ledgers.pending(http.user)
        # Nothing else in a pending request changes, so a page that has these needs nothing again.
        changing = [
            (
                each.request.id,
                len(each.request.approvals),
                each.request.caller,
                self._rights(each, http.user),
            )
            for each in pending
        ]
        version = hashlib.sha256(json.dumps(changing).encode()).hexdigest()
        is_known = http.query_params.get("version") == version
        requests = None if is_known else [self._shown(each, http.user) for each in pending]
        return json_response(
            {"now": self._guard.shared.clock(), "version": version, "requests": requests}
        )

    def _history(self, http: HttpRequest) -> Response:
        query, person = http.query_params, http.user
        limit = _limit_in(query.get("limit"))
        try:
            closed, following = self._ledgers.history(
                person, limit, query.get("q", ""), query.get("before") or None
            )
        except CannotAnswer as error:
            raise HTTPException(400, str(error)) from None
        return json_response(
            {
                "standing": [self._shown(each, person) for each in self._ledgers.standing(person)],
                "requests": [self._shown(each, person) for each in closed],
                "limit": limit,
                "next": following,
            }
        )

    async def _one(self, http: HttpRequest) -> Response:
        return json_response(self._shown(await self._find(http), http.user))

    async def _answer(self, http: HttpRequest) -> Response:
        status, comment, always = await read_object(http, _answer_in)
        request, ledger = held = await self._find_to_change(http)
        is_barred = request.status == "pending" and self._ledgers.why_not(held, http.user, status)
        answered = await _off_loop(
            lambda: ledger.answer(request.id, status, http.user, comment, always=always),
            refused=403 if is_barred else 409,
        )
        return json_response(self._shown(Held(answered, ledger), http.user))

    async def _revoke(self, http: HttpRequest) -> Response:
        await read_object(http, dict)
        request, ledger = await self._find_to_change(http)
        revoked = await _off_loop(
            lambda: ledger.revoke(request.id, http.user),
            refused=409 if request.is_open_to(http.user) else 403,
        )
        if not is_from_hook(request):  # The next hook logs that one, in its own log.
            await run_in_threadpool(log_revocations, self._guard)
        shown = self._shown(Held(revoked, ledger), http.user)
        return json_response({"revoked": request.id, "request": shown})

    async def _find(self, http: HttpRequest) -> Held:
        request_id = http.path_params["id"]
        if not (request_id.isascii() and request_id.isalnum()):
            raise HTTPException(404, f"{request_id!r} is not an id. List the pending requests.")
        return await _off_loop(lambda: self._ledgers.find(http.user, request_id), refused=404)

    async def _find_to_change(self, http: HttpRequest) -> Held:
        held = await self._find(http)
        if why := self._ledgers.why_nobody(held.request):
            raise HTTPException(403, why)
        return held

    def _shown(self, held: Held, person: Person) -> dict[str, Any]:
        shown = held.request.shown()
        fields = fields_of(shown.pop("args"))
        return shown | {"fields": fields} | self._rights(held, person)

    def _rights(self, held: Held, person: Person) -> dict[str, Any]:
        why_not = self._ledgers.why_not(held, person, "approved")
        is_barred = self._ledgers.why_nobody(held.request)
        return {
            "why_not": why_not,
            "may_answer": why_not is None,
            "may_reject": self._ledgers.why_not(held, person, "rejected") is None,
            "may_revoke": held.request.is_open_to(person) and not is_barred,
        }


async def _off_loop(work: Callable[[], T], *, refused: int) -> T:
    try:
        return await run_in_threadpool(work)
    except CannotAnswer as error:
        raise HTTPException(refused, str(error)) from None


def _limit_in(given: str | None) -> int:
    if given is None:
        return _HISTORY_LIMIT
    if given not in map(str, range(1, _HISTORY_LIMIT + 1)):
        raise HTTPException(400, f"limit must be a whole number from 1 to {_HISTORY_LIMIT}.")
    return int(given)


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
