"""The `https` and `http` sources: a base that is a signed bundle on a server."""

import base64
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote_to_bytes, urlsplit

import attrs
from attrs.validators import ge, gt, lt, min_len

from toolveto import PolicyError, PolicyText
from toolveto_bundles._feed import Feed
from toolveto_bundles._format import Bundle, Signed, checked_public_key
from toolveto_bundles._kept import Kept, folder_for

T = TypeVar("T")
Build = Callable[[Path, Callable[[Path], PolicyText]], T]

_SANE = lt(1e6)

#: A source is built anew at each load, so what it has fetched is found again by its settings.
_feeds: dict[object, Feed] = {}


@attrs.define(eq=False)
class BundleSource:
    """A policy that `toolveto bundle` signed, fetched from a URL and then polled."""

    url: str = attrs.field(repr=False)
    #: Any one of these may have signed it.
    public_key: tuple[str, ...] = attrs.field(repr=False, validator=min_len(1))
    #: The bundle's name. Without it, the name of the first good bundle is the only one taken.
    name: str | None = None
    headers: dict[str, str] = attrs.field(factory=dict, repr=False)
    poll_seconds: float = attrs.field(default=30.0, validator=[gt(0), _SANE])
    #: The deadline for a whole fetch.
    timeout_seconds: float = attrs.field(default=10.0, validator=[gt(0), _SANE])
    #: How long a load waits for the server when it has a good bundle to fall back on.
    wait_seconds: float = attrs.field(default=2.0, validator=[ge(0), _SANE])

    _feed: Feed = attrs.field(init=False, repr=False)
    _kept: Kept = attrs.field(init=False, repr=False)
    #: What the server had given when this loaded, and why that was not used, if it was not.
    _seen: Signed | None = attrs.field(init=False, default=None, repr=False)
    _refusal: str = attrs.field(init=False, default="", repr=False)
    _has_fetched: bool = attrs.field(init=False, default=False, repr=False)
    _given: Signed | None = attrs.field(init=False, default=None, repr=False)

    def __attrs_post_init__(self) -> None:
        url, headers = _without_credentials(self.url)
        headers |= self.headers
        if not all(re.fullmatch(r"[\w-]+: [ -~]*", f"{k}: {v}", re.A) for k, v in headers.items()):
            raise ValueError("a header has a character that HTTP forbids, such as a line end.")
        keys = tuple(map(checked_public_key, self.public_key))
        timing = self.poll_seconds, self.timeout_seconds
        self._kept = Kept(folder_for(url), keys, self.name)
        settings = self._kept.folder, tuple(headers.items()), keys, timing
        self._feed = _feeds.setdefault(settings, Feed(url, headers, keys, *timing))

    @property
    def files(self) -> tuple[Path, ...]:
        return (self._kept.folder,)

    @property
    def fault(self) -> str:
        return self._feed.failure or self._refusal

    def is_outdated(self) -> bool:
        self._feed.poll()
        if self._feed.served is self._seen:
            return False
        self._feed.has_news = True
        return True

    def load(self, build: Build[T]) -> T:
        """The policy in the server's bundle if that is good, or else in the last good one."""
        feed, kept = self._feed, self._kept.newest_first()
        if not (feed.has_news or self._has_fetched):
            feed.fetch(self.wait_seconds if kept else self.timeout_seconds)
        feed.has_news, self._has_fetched = False, True
        self._seen = served = feed.served
        self._refusal = self._objection(served.bundle, kept) if served else ""
        if served and not self._refusal:
            kept = [served, *(each for each in kept if each != served)]
        for signed in kept:
            bundle, folder = signed.bundle, self._kept.folder / "policy"
            try:
                policy = build(folder / bundle.entry, functools.partial(bundle.read, folder))
            except PolicyError as error:
                self._refusal = self._refusal or f"serial {bundle.serial} does not load: {error}"
            else:
                self._given = signed
                return policy
        causes = filter(None, [feed.failure, self._refusal])
        raise ValueError(f"no good bundle is kept here, and {' Also, '.join(causes)}")

    def confirm(self) -> None:
        """Keep the bundle that `load` gave, now that the whole policy has loaded with it."""
        if self._given:
            self._kept.keep(self._given)

    def _objection(self, served: Bundle, kept: list[Signed]) -> str:
        """Why a well-signed bundle may not follow the last good one, or ""."""
        last = kept[0].bundle if kept else None
        name = self.name or (last and last.name)
        if name and served.name != name:
            return (
                f"the bundle is of the policy {served.name!r}, not {name!r}. Publish the right "
                "one. If the change is meant, give the new `name` beside the url."
            )
        if not last or served == last or served.serial > last.serial:
            return ""
        if served.serial == last.serial:
            return (
                f"the bundle has serial {served.serial} like the last good one, but other "
                "content. Build it again with a higher serial."
            )
        return (
            f"the bundle's serial {served.serial} is older than {last.serial}, the last good "
            "one's. To roll back, build the old content again with `toolveto bundle`."
        )


def _without_credentials(url: str) -> tuple[str, dict[str, str]]:
    """A URL without its user and password, and the header that carries them instead."""
    try:
        parts = urlsplit(url)
        if not (parts.hostname and parts.port != 0 and re.fullmatch(r"[!-~]+", url)):
            raise ValueError
    except ValueError:  # Its message may quote the password.
        raise ValueError(
            "its url is not valid. Write it as https://host/path, and percent-encode spaces, "
            "letters outside ASCII, and any / ? or # in a password."
        ) from None
    login, _, host = parts.netloc.rpartition("@")
    user, _, password = login.partition(":")
    basic = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
    headers = {"Authorization": f"Basic {basic}"} if login else {}
    return parts._replace(netloc=host, fragment="").geturl(), headers
