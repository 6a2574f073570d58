"""Deciding which words of a trace may be written into a policy."""

import functools
import re
import zlib
from pathlib import Path

from toolveto import Call, Guard
from toolveto_workbench._learning.vocabulary import (
    CONFIDENTIAL,
    NAME_PARTS,
    ORDINARY,
    PERSON,
    ends_with,
    mentions,
    words_in,
)

_DETECTORS = {"rules": [{"kind": "dlp", "scope": "*", "detect": ["secrets", "pii"]}]}
_FILTER_BYTES = 4 * 1024 * 1024
_LONGEST_NAME = 80
_LONGEST_TOOL = 128
_TEXT_TO_SEARCH = 4096

_PLAIN = re.compile(r"[\w.+-]{1,48}")
_HOST = re.compile(r"([a-z0-9_-]+\.)*[a-z][a-z0-9_-]*")
_ADDRESS = re.compile(r"::1|((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(\.(?!$)|$)){4}")
_ID = re.compile(
    r"(?<!sha)(?<!\d)\d{3}"  # 12345, but not sha256sum
    r"|\d[a-zA-Z]+\d+[a-zA-Z]|[a-zA-Z]\d+[a-zA-Z]+\d"  # a1b2
    r"|[a-z]{2}\d\d[a-z]{2}|[b-df-hj-np-tv-xz]{7}"  # ab12cd, and letters that spell nothing
    r"|^(?=.*\d)[A-Z\d]{5,}$|^[a-fA-F\d]{8,}$|[^\W_]{25}"
    r"|(?:[A-Z][a-z]?){4}[A-Z][a-z]"  # letters in random case
)
_ID_IN_TOOL = re.compile(r"\d{5}|(?=[a-f]*\d)[a-f\d]{8}")
_NAMES_SOMEONE = re.compile(
    r"(?:[/\\](?:home|Users)[/\\]+|(?<![\w/])~)([\w.-]+)|([\w.+-]{1,64})@[\w.-]+\.[a-z]"
)


class Privacy:
    """The people and confidential words in a trace, and the shapes of secrets and ids."""

    def __init__(self, detectors: Guard) -> None:
        # A bit for each hash keeps memory fixed. A collision only hides a harmless word.
        self._noted = bytearray(_FILTER_BYTES)
        self._is_sensitive = functools.lru_cache(4096)(lambda text: detectors.mask(text) != text)
        self._note(Path.home().name)

    @staticmethod
    def open_detectors() -> Guard:
        return Guard.from_dict(_DETECTORS, dry_run=True)

    def note_caller(self, call: Call) -> None:
        self._note((call.user or "").partition("@")[0])
        self.note_text("", call.cwd or "")

    def note_text(self, field: str, text: str) -> None:
        """Remember a value that is private by its field, a home folder or an address."""
        if len(text) <= _LONGEST_NAME and "/" not in text and _is_private(field):
            self._note(text.partition("@")[0])
        if any(clue in text for clue in ("@", "~", "home", "Users")):
            for home, mailbox in _NAMES_SOMEONE.findall(text[:_TEXT_TO_SEARCH]):
                self._note(home or mailbox)

    def allows(self, word: str) -> bool:
        """Whether a word is free of wildcards and quotes, and is no secret, id or person."""
        if not _PLAIN.fullmatch(word) or _ID.search(word):
            return False
        return not (self._is_noted(word) or self._is_sensitive(word))

    def allows_host(self, host: str) -> bool:
        if host == "::1" or host.replace(".", "").isdecimal():
            return bool(_ADDRESS.fullmatch(host)) and not self._is_sensitive(f"host {host}")
        labels = host.split(".")
        # A registered name may well have digits, as in office365.com.
        is_public = not any(map(self._is_noted, labels[-2:]))
        return is_public and bool(_HOST.fullmatch(host)) and all(map(self.allows, labels[:-2]))

    def allows_tool(self, name: str) -> bool:
        """Whether a scope can name this tool and no other, and give nothing away."""
        is_literal = name.isprintable() and name == name.strip() and set(name).isdisjoint("*|,")
        is_short = len(name) <= _LONGEST_TOOL
        return (
            is_literal and is_short and not (_ID_IN_TOOL.search(name) or self._is_sensitive(name))
        )

    def _note(self, name: str) -> None:
        words = words_in(name[:_LONGEST_NAME])
        for word in (*words, "".join(words), name.lower()):
            if len(word) > 2 and word not in ORDINARY:
                byte, bit = _place(word)
                self._noted[byte] |= bit

    def _is_noted(self, word: str) -> bool:
        places = map(_place, (*words_in(word), word.lower()))
        return any(self._noted[byte] & bit for byte, bit in places)


@functools.lru_cache(1024)
def _is_private(field: str) -> bool:
    if ends_with(field, CONFIDENTIAL):
        return True
    *before, last = words_in(field) or [""]
    if last in ("name", "names", "id", "ids"):
        return mentions(" ".join(before), PERSON | NAME_PARTS)
    # `from` and `to` hold currencies, states and places as often as people.
    return last not in ("from", "to", "by") and ends_with(field, PERSON)


def _place(word: str) -> tuple[int, int]:
    byte, bit = divmod(zlib.crc32(word.encode(errors="replace")), 8)
    return byte % _FILTER_BYTES, 1 << bit
