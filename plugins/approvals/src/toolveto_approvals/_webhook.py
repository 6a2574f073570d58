"""Announcing each new request, signed as Standard Webhooks says."""

import base64
import binascii
import codecs
import datetime
import email.utils
import heapq
import hmac
import json
import logging
import threading
import time
import urllib.error
import urllib.request
from http import HTTPStatus
from typing import Any, Literal

import attrs
from attrs.validators import ge, gt

from toolveto_approvals.requests import Request

_SEND_SECONDS = 5.0
_LONGEST_SLACK_TEXT = 2800
# By default, a request has timed out after this long.
_LONGEST_RETRY_AFTER_SECONDS = 300.0

_log = logging.getLogger("toolveto")

# The first post would import this codec in its own thread. A child that was forked meanwhile would
# find it half imported, and could announce nothing.
codecs.lookup("idna")


@attrs.frozen
class Webhook:
    """The settings of `[approvals.webhook]`, and one attempt to post a request."""

    url: str = attrs.field(repr=False)
    secret: str | None = attrs.field(default=None, repr=False)
    format: Literal["json", "slack"] = "json"
    retries: int = attrs.field(default=6, validator=ge(0))
    #: The pause before the first retry. Each later one is twice as long.
    retry_seconds: float = attrs.field(default=1.0, validator=gt(0))
    _key: bytes | None = attrs.field(init=False, repr=False)

    @_key.default
    def _decode_secret(self) -> bytes | None:
        if not self.url.startswith(("https://", "http://")):
            raise ValueError("its url must start with https:// or http://.")
        if self.secret is None and self.format == "slack":
            return None
        try:
            key = base64.b64decode((self.secret or "").removeprefix("whsec_"), validate=True)
        except (binascii.Error, ValueError):
            key = b""
        if len(key) < 16:
            raise ValueError(
                "its secret must be whsec_ and then at least 16 random bytes in base64."
            )
        return key

    def send(self, request: Request) -> None:
        body = json.dumps(
            _for_slack(request) if self.format == "slack" else _event(request)
        ).encode()
        headers = {"content-type": "application/json"}
        if self._key:
            name, now = f"msg_{request.id}", str(int(time.time()))
            signature = hmac.digest(self._key, f"{name}.{now}.".encode() + body, "sha256")
            headers |= {"webhook-id": name, "webhook-timestamp": now}
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        post = urllib.request.Request(self.url, body, headers)
        urllib.request.build_opener(_NoRedirects).open(post, timeout=_SEND_SECONDS).close()


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A handler that follows no redirect, which would turn the POST into a GET that succeeds."""

    def redirect_request(self, *_details: Any) -> None:
        return None


class Announcer:
    """The queue of posts. It has its own thread, so a slow receiver never touches a verdict."""

    def __init__(self, webhook: Webhook) -> None:
        self._webhook = webhook
        self._changed = threading.Condition()
        #: For each request, when it is due and how many tries it has had.
        self._queue: list[tuple[float, int, str, Request]] = []
        self._untried = 0
        self._is_running = False
        #: No post is sent before this time, which the receiver has asked for.
        self._quiet_until = 0.0
        #: The receiver has answered 410, and wants no more posts.
        self._is_gone = False

    def announce(self, request: Request) -> None:
        with self._changed:
            if self._is_gone:
                return
            heapq.heappush(self._queue, (time.monotonic(), 0, request.id, request))
            self._untried += 1
            self._changed.notify_all()
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._work, name="toolveto-webhook", daemon=True).start()
            if self._untried == 1:
                # This thread is no daemon, so a process that never closes its guard waits for it.
                threading.Thread(target=self._wait_for_first_tries, daemon=False).start()

    def close(self) -> None:
        """Give each request its first try, since the process may be about to end."""
        self._wait_for_first_tries()
        with self._changed:
            self._queue.clear()
            self._changed.notify_all()

    def _wait_for_first_tries(self) -> None:
        deadline = time.monotonic() + _SEND_SECONDS
        with self._changed:
            self._changed.wait_for(
                lambda: not self._untried or self._quiet_until > deadline, _SEND_SECONDS
            )

    def _work(self) -> None:
        while due := self._next():
            tries, request = due
            delivered = self._try(request)
            with self._changed:
                self._untried -= not tries
                if self._is_gone:
                    self._queue.clear()
                    self._untried = 0
                elif not delivered and tries < self._webhook.retries:
                    later = time.monotonic() + self._webhook.retry_seconds * 2**tries
                    heapq.heappush(self._queue, (later, tries + 1, request.id, request))
                self._changed.notify_all()

    def _next(self) -> tuple[int, Request] | None:
        with self._changed:
            while self._queue:
                wait = max(self._queue[0][0], self._quiet_until) - time.monotonic()
                if wait <= 0:
                    _, tries, _, request = heapq.heappop(self._queue)
                    return tries, request
                self._changed.wait(wait)
            self._is_running = False
            return None

    def _try(self, request: Request) -> bool:
        try:
            self._webhook.send(request)
        except Exception as error:
            # The error's message is left out, since it may quote a URL that is a secret.
            cause = getattr(error, "code", type(getattr(error, "reason", error)).__name__)
            _log.warning("The webhook failed for request %s: %s", request.id, cause)
            if isinstance(error, urllib.error.HTTPError):
                self._heed(error)
            return False
        return True

    def _heed(self, refusal: urllib.error.HTTPError) -> None:
        with refusal, self._changed:
            pause = _seconds_to_wait(refusal.headers.get("retry-after", ""))
            self._quiet_until = time.monotonic() + pause
            if refusal.code == HTTPStatus.GONE:
                self._is_gone = True
                _log.warning(
                    "The webhook's receiver is gone, so this process posts no more to it. "
                    "Change the url under [approvals.webhook]."
                )


def _seconds_to_wait(retry_after: str) -> float:
    """The bounded wait in a Retry-After header, as seconds or a date. 0 if it cannot be read."""
    try:
        if (text := retry_after.strip()).isdecimal():
            seconds = float(text)
        else:
            date = email.utils.parsedate_to_datetime(text)
            seconds = date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), _LONGEST_RETRY_AFTER_SECONDS)


def _event(request: Request) -> dict[str, Any]:
    created = datetime.datetime.fromtimestamp(request.created, datetime.UTC)
    return {"type": "approval.requested", "timestamp": created.isoformat(), "data": request.shown()}


def _for_slack(request: Request) -> dict[str, Any]:
    """A request as a Slack message. A call's text is plain_text, where mentions do nothing."""
    title = f"toolveto: request {request.id} needs an answer"
    reasons = "\n".join(dict.fromkeys(ask.message for ask in request.asks))
    texts = [title, reasons, f"{request.tool} {json.dumps(request.args)}"]
    blocks = [
        {"type": "section", "text": {"type": "plain_text", "text": _fit(text), "emoji": False}}
        for text in texts
        if text
    ]
    return {"text": title, "blocks": blocks}


def _fit(text: str) -> str:
    if len(text) <= _LONGEST_SLACK_TEXT:
        return text
    return f"{text[:_LONGEST_SLACK_TEXT]}… (cut here; read the whole request before you answer)"
