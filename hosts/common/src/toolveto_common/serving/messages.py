"""JSON in and out."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from toolveto_common import json_text
from toolveto_common.serving.limits import Limit
from toolveto_common.serving.workers import off_loop

T = TypeVar("T")

BODY_LIMIT = Limit(64 * 1024)


class TooLarge(HTTPException):
    """The refusal of a body that is past its limit. `start` is as much as had been read."""

    def __init__(self, limit: int, start: bytes | bytearray = b"") -> None:
        super().__init__(413, f"the body is over the limit of {limit:,} bytes. Shorten it.")
        self.start = start


def json_response(
    value: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json_text.dump(value), status, headers, "application/json")


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_response({"error": message}, status, headers)


async def read_object(
    request: Request,
    convert: Callable[[dict[str, Any]], T],
    limit: Limit = BODY_LIMIT,
    *,
    exact: bool = False,
) -> T:
    """What `convert` makes of the body, which must be a JSON object with one meaning.

    No form on a site can send one. A large body is parsed and converted in a thread.
    """
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise HTTPException(415, "the body is not JSON. Send Content-Type: application/json.")
    try:
        body = await read_body(request, limit.sent)
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short. Send it again.") from None
    return await off_loop(body, lambda: convert(_parse(body, limit, exact)))


async def read_body(request: Request, most_bytes: int) -> bytearray:
    """A request's body. Raises TooLarge, at once if the request states its length."""
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise TooLarge(most_bytes)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise TooLarge(most_bytes, body)
    return body


def _parse(body: bytearray, limit: Limit, exact: bool) -> dict[str, Any]:
    if limit.is_exceeded_by(body):
        raise TooLarge(limit.content)
    try:
        value = json_text.parse(body.decode("utf-8-sig"), exact=exact)
        if not json_text.is_finite(value):
            problem = "has NaN or an infinite number, which JSON lacks. Send it as text."
        elif not isinstance(value, dict):
            problem = "is not a JSON object. Send one, even if it is {}."
        else:
            return value
    except json_text.JsonError as error:
        problem = str(error)
    except UnicodeError:
        problem = "is not valid UTF-8. Encode it as that."
    except RecursionError:
        problem = "is nested too deeply. Flatten it."
    raise HTTPException(400, f"the body {problem}")
