"""The detector `person_name`. Its model, and the libraries that run it, load at first use."""

import hashlib
import threading
from collections import OrderedDict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolveto_names._tagger import Span, Tagger

__all__ = ["person_name"]

_MOST_REMEMBERED = 4096


class _PersonName:
    """A function from a text to where the names of people are in it."""

    #: More text would hold its call up for too long, so the `dlp` rule withholds it.
    max_characters = 32_768

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tagger: Tagger | None = None
        #: The spans of recent texts, by digest. One call shows a rule the same text several times.
        self._recent: OrderedDict[bytes, list[Span]] = OrderedDict()

    def __call__(self, text: str) -> "list[Span]":
        if not any(map(str.isalpha, text)):
            return []
        digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
        if (spans := self._recent.get(digest)) is None:
            spans = self._recent[digest] = self.load().names_in(text)
            if len(self._recent) > _MOST_REMEMBERED:
                self._recent.popitem(last=False)
        return list(spans)

    def load(self) -> "Tagger":
        """The model, which is fetched and converted if this machine does not have it yet."""
        with self._lock:
            if self._tagger is None:
                from toolveto_names._tagger import Tagger

                self._tagger = Tagger.load()
            return self._tagger


person_name = _PersonName()
