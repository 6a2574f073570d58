"""What every knowledge tool needs: a namespace, an origin, masks, handles, a span and errors."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import attrs

from toolveto import Call, Result, Scope, ToolFailed, ToolvetoError
from toolveto_knowledge._base import KnowledgeBase
from toolveto_knowledge._opening import masked
from toolveto_knowledge._values import (
    EmbedderChanged,
    EmbedderUnavailable,
    KnowledgeError,
    NotFound,
    Origin,
)
from toolveto_otel import tracer_for
from toolveto_store.databases import StoreUnavailable
from toolveto_tools import Failure, Invocation, ReadLog

T = TypeVar("T")

NAME = "knowledge"
#: Among the sources that a session has read, this stands for those that are not known.
UNKNOWN = "*"

_HANDLES = "knowledge-handles/1"
_HANDLE_SECONDS = 24 * 3600.0
_TELL_THE_USER = "Go on without it, and tell the user."

_log = logging.getLogger("toolveto.knowledge")


@attrs.frozen
class Retrieved:
    """A tool's data, and the origin of all the stored text in it."""

    data: dict[str, Any]
    origins: tuple[Origin, ...] = ()


@attrs.frozen
class SessionView:
    """One call's view of the knowledge base. Its methods block."""

    kb: KnowledgeBase
    invocation: Invocation
    #: The origin of whatever the call saves.
    origin: Origin

    def masked(self, value: T) -> T:
        """The value without credentials, or what any rule hides, whichever tools it governs."""
        call, guards = self.invocation.call, [self.invocation.guard]
        try:
            return masked(value, guards, session=call.session, user=call.user, context=call.context)
        except ToolvetoError:
            message = "The text could not be checked for sensitive data, so it was not used."
            raise Failure("unavailable", message, _TELL_THE_USER) from None

    def handle_for(self, place: dict[str, Any]) -> str:
        """A short name for where some results go on, good only in this session and namespace."""
        handle = secrets.token_hex(4)
        key = f"{handle}/{self.kb.namespace}"
        self._transact(lambda state: state.set(key, place, _HANDLE_SECONDS, secret=True))
        return handle

    def place_of(self, handle: str) -> dict[str, Any]:
        key = f"{handle}/{self.kb.namespace}"
        place: dict[str, Any] | None = None
        if handle.isascii() and handle.isalnum():
            place = self._transact(lambda state: state.get(key))
        if place is None:
            message = "This session has no such handle, or no longer keeps it."
            raise Failure("unknown_handle", message, "Give a result's `next`, or search again.")
        return place

    def _transact(self, work: Callable[[Any], T]) -> T:
        session = self.invocation.call.session
        return self.invocation.guard.shared.transact(_HANDLES, work, session=session)


@attrs.frozen
class CallRunner:
    """The one way in which a tool's call reaches a knowledge base."""

    in_namespace: Callable[[str], KnowledgeBase]
    trusted: Scope

    async def retrieve(
        self, invocation: Invocation, work: Callable[[SessionView], Retrieved]
    ) -> Result:
        """Do some reading. The session then counts as having read what its authors had."""
        with _retrieval_span(invocation) as record:
            answer = await self.run(invocation, work)
            record(answer.data)
        sources: dict[str, None] = {}
        for origin in answer.origins:
            sources |= dict.fromkeys(origin.read or ([UNKNOWN] if origin.untrusted else []))
        is_untrusted = any(origin.untrusted for origin in answer.origins)
        if invocation.read_log is not None:
            invocation.read_log.add(*sources, *([invocation.tool.name] if is_untrusted else []))
        return Result({"untrusted": is_untrusted, **answer.data}, stands_for=tuple(sources))

    async def run(self, invocation: Invocation, work: Callable[[SessionView], T]) -> T:
        """Do some work in the session's namespace, off the event loop. Raises Failure."""
        namespace, session = invocation.namespace, invocation.call.session
        if not (namespace and session):
            message = "The knowledge tools need a session with a namespace, and this call has none."
            raise Failure("no_namespace", message, _TELL_THE_USER)
        read = (UNKNOWN,) if invocation.read_log is None else tuple(invocation.read_log.sources)
        origin = Origin(session, not all(map(self._is_trusted, read)), read)
        with _as_failure():
            return await asyncio.to_thread(
                lambda: work(SessionView(self.in_namespace(namespace), invocation, origin))
            )

    def _is_trusted(self, source: str) -> bool:
        # A knowledge tool is logged only when it shows untrusted text, which no scope can excuse.
        is_excusable = source != UNKNOWN and not source.startswith(f"{NAME}:")
        return is_excusable and self.trusted.includes(Call(ReadLog.name_in(source)))


@contextlib.contextmanager
def _as_failure() -> Iterator[None]:
    """Put a fault in words for a model. Those that may name an address go only to the log."""
    try:
        yield
    except ToolFailed:
        raise
    except NotFound as error:
        raise Failure("not_found", str(error), "Use an id from a result.") from None
    except (EmbedderUnavailable, StoreUnavailable) as error:
        _log.warning("A knowledge tool failed: %s", error)
        message = "The knowledge base cannot do that just now."
        raise Failure("unavailable", message, "Try once more, or tell the user.", True) from None
    except EmbedderChanged as error:
        _log.warning("A knowledge tool failed: %s", error)
        message = "The knowledge base is set up with another embedder than made its vectors."
        raise Failure("unavailable", message, _TELL_THE_USER) from None
    except KnowledgeError as error:
        raise Failure("invalid_arguments", str(error)) from None
    except Exception as error:
        _log.warning("A knowledge tool failed.", exc_info=error)
        message = f"The knowledge base failed ({type(error).__name__})."
        raise Failure("unavailable", message, _TELL_THE_USER) from None


@contextlib.contextmanager
def _retrieval_span(invocation: Invocation) -> Iterator[Callable[[dict[str, Any]], None]]:
    """A GenAI `retrieval` span, if the guard has an `otel` rule. It has no query, id or text."""
    tracer = tracer_for(invocation.guard)
    if tracer is None:
        yield lambda _data: None
        return
    from opentelemetry.trace import StatusCode

    attributes = {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.data_source.id": NAME,
        "gen_ai.tool.name": invocation.tool.name,
    }
    if limit := invocation.call.args.get("limit"):
        attributes["gen_ai.retrieval.top_k"] = limit
    # An exception's message could hold content, so neither option may attach it.
    with tracer.start_as_current_span(
        "retrieval", attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as span:

        def record(data: dict[str, Any]) -> None:
            span.set_attribute("toolveto.retrieval.count", len(data.get("items", ())))

        try:
            yield record
        except ToolFailed as failure:
            span.set_attribute("error.type", failure.error.code)
            span.set_status(StatusCode.ERROR)
            raise
