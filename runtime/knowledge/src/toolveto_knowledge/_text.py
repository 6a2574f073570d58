"""Text as a knowledge base keeps it: split into parts, and into the terms that are indexed."""

import math
import re
import threading
import unicodedata
from typing import Any

import regex
import Stemmer

from toolveto_knowledge._values import KnowledgeError

LONGEST_PART = 2_000
_LONGEST_NAME = 500
_LONGEST_TERM = 64

# PostgreSQL cannot store the first, and UTF-8 cannot spell the others.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_CONTROL = re.compile("[\0-\x1f\x7f\ud800-\udfff]")
#: Where a part may end, best first, and how far into the mark the cut falls.
_BREAKS = (("\n#", 1), ("\n\n", 2), ("\n\r\n", 3), (". ", 2), ("。", 1), ("\n", 1), (" ", 1))

_ASCII_WORD = re.compile("[a-z0-9]+")
_UNSPACED = (
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]--\p{P}]"
)
_WORD = regex.compile(rf"({_UNSPACED}+)|([[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]+)", regex.V1)
#: Accents, the vowel marks of Arabic and Hebrew, and what is invisible inside a word.
_IGNORED = regex.compile(
    r"[\u0300-\u036f\u064b-\u065f\u0670\u0640[\p{Hebrew}&&\p{Mn}]\u00ad\u200c-\u200f\u2060]",
    regex.V1,
)

_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a about an and are as at be been but by can could did do does for from had has have he "
        "her his how i if in into is it its me my of on or our s she should so t than that the "
        "their them then there these they this those to was we were what when where which who "
        "whom whose why will with would you your",
    )
)


class _Stemmers(threading.local):
    """A stemmer for each thread, since one cannot be shared."""

    def __init__(self) -> None:
        self.english = Stemmer.Stemmer("english")


_stemmers = _Stemmers()


def storable(text: Any, what: str) -> str:
    """The text, with U+FFFD for each character that a database cannot hold."""
    if not isinstance(text, str):
        raise KnowledgeError(f"{what} is {type(text).__name__}. Give text.")
    return _UNSTORABLE.sub("\ufffd", text)


def checked_name(name: Any, what: str) -> str:
    """An id, a label or the like. It is refused rather than mended, since two could become one."""
    if not isinstance(name, str):
        raise KnowledgeError(f"{what} is {type(name).__name__}. Give text.")
    if not 0 < len(name) <= _LONGEST_NAME or _CONTROL.search(name):
        raise KnowledgeError(
            f"{what} cannot be {name[:60]!r}. "
            f"Give 1 to {_LONGEST_NAME} characters, with no control character."
        )
    return name


def split(text: str) -> list[str]:
    """Parts of similar size that join to give the text. Empty text has one empty part."""
    parts, start = [], 0
    while (left := len(text) - start) > LONGEST_PART:
        fair = left // math.ceil(left / LONGEST_PART)
        end = _cut(text, start + fair * 2 // 3, start + min(LONGEST_PART, fair * 5 // 4))
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]


def _cut(text: str, earliest: int, latest: int) -> int:
    for mark, into in _BREAKS:
        if (at := text.rfind(mark, earliest, latest)) >= 0:
            return at + into
    return latest


def passage(title: str, part: str) -> str:
    """A part as it is indexed. Its object's title tells what it is about."""
    return f"{title}\n{part}" if title else part


def terms_of(text: str) -> list[str]:
    """The terms under which a text is indexed. A change to these needs a migration."""
    stems: list[str] = _stemmers.english.stemWords(_words(text, is_query=False))
    return stems


def terms_of_query(query: str) -> list[str]:
    """The distinct terms to look for. Common words count only if there are no others."""
    words = _words(query, is_query=True)
    telling = [each for each in words if each not in _COMMON]
    return list(dict.fromkeys(_stemmers.english.stemWords(telling or words)))


def _words(text: str, *, is_query: bool) -> list[str]:
    """Words without case or accents. A script with no spaces gives its letters and their pairs."""
    if text.isascii():
        return [each[:_LONGEST_TERM] for each in _ASCII_WORD.findall(text.lower())]
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    words = []
    for run, word in _WORD.findall(unicodedata.normalize("NFC", bare)):
        if word:
            words.append(word[:_LONGEST_TERM])
        else:
            pairs = [run[at : at + 2] for at in range(len(run) - 1)]
            words += pairs if is_query and pairs else [*run, *pairs]
    return words
