"""JSON in and out."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

__all__ = ["json_response", "read_object", "refusal"]

MAX_BODY_BYTES = 64 * 1024


def json_response(
    value: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    # ASCII, since an argument may hold a lone surrogate, which UTF-8 cannot.
    return Response(json.dumps(value), status, headers, "application/json")


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_response({"error": message}, status, headers)


async def read_object(request: Request) -> dict[str, Any]:
    """The body, which must be a small JSON object. No form on another site can send one."""
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise HTTPException(415, "the body is not JSON. Send Content-Type: application/json.")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"the body is over {MAX_BODY_BYTES} bytes. Shorten it.")
        value = json.loads(body)
    except (ValueError, RecursionError, ClientDisconnect):
        value = None
    if not isinstance(value, dict):
        raise HTTPException(400, "the body is not a JSON object. Send one, even if it is {}.")
    return value
