"""Failures as JSON-RPC errors. Editors show the message, so the cause and the fix go there."""

import contextlib
from collections.abc import Iterator

from acp import RequestError

from toolveto import ToolvetoError
from toolveto_agent import BadAnswer, SessionBusy, UnknownSession

_NOT_FOUND, _INVALID_REQUEST, _INVALID_PARAMS, _INTERNAL = -32002, -32600, -32602, -32603


def invalid(message: str) -> RequestError:
    return RequestError(_INVALID_PARAMS, message)


def unknown_session(message: str) -> RequestError:
    return RequestError(_NOT_FOUND, message, {"code": "unknown_session"})


def busy(message: str) -> RequestError:
    return RequestError(_INVALID_REQUEST, message, {"code": "session_busy"})


def failed(code: str, message: str) -> RequestError:
    return RequestError(_INTERNAL, message, {"code": code})


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except UnknownSession as error:
        raise unknown_session(str(error)) from None
    except SessionBusy as error:
        raise busy(str(error)) from None
    except BadAnswer as error:
        raise RequestError(_INVALID_PARAMS, str(error), {"code": "bad_answer"}) from None
    except (ToolvetoError, OSError) as error:
        raise failed("unavailable", str(error)) from None
