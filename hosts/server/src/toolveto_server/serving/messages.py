"""JSON in and out."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from toolveto_cli import json_text

__all__ = ["MAX_BODY_BYTES", "json_response", "read_object", "refusal"]

MAX_BODY_BYTES = 64 * 1024


def json_response(
    value: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    # ASCII, since an argument may hold a lone surrogate, which UTF-8 cannot.
    return Response(json.dumps(value), status, headers, "application/json")


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_response({"error": message}, status, headers)


async def read_object(request: Request, limit: int = MAX_BODY_BYTES) -> dict[str, Any]:
    """The body, which must be a JSON object with one meaning. No form on a site can send one."""
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise HTTPException(415, "the body is not JSON. Send Content-Type: application/json.")
    value = _parse(await _read(request, limit))
    if not isinstance(value, dict):
        raise HTTPException(400, "the body is not a JSON object. Send one, even if it is {}.")
    return value


async def _read(request: Request, limit: int) -> bytearray:
    too_big = HTTPException(413, f"the body is over the limit of {limit:,} bytes. Shorten it.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_big
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_big
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short. Send it again.") from None
    return body


def _parse(body: bytearray) -> Any:
    try:
        value = json_text.parse(body.decode(json.detect_encoding(body)))
        json.dumps(value, allow_nan=False)
    except json_text.JsonError as error:
        problem = str(error)
    except UnicodeError:
        problem = "is not valid UTF-8. Encode it as that."
    except RecursionError:
        problem = "is nested too deeply. Flatten it."
    except ValueError:
        problem = "has NaN or an infinite number, which JSON lacks. Send it as text."
    else:
        return value
    raise HTTPException(400, f"the body {problem}")
