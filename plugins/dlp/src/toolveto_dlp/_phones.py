"""Phone numbers, which have no checksum: they are known by their form or by nearby words."""

import re

from toolveto_dlp._findings import Span
from toolveto_dlp._nearby import words_before
from toolveto_dlp._personal import is_joined

_NUMBER = re.compile(
    r"(?P<number>\(?\+?\(?\d(?:(?:[ .-]?\(|\)[ ./-]?|[ .-]|/ ?)?\d){6,20})"
    r"(?: ?(?:x|ext\.?) ?\d{1,6})?",
    re.ASCII,
)
_NOT_DIGIT = re.compile(r"\D")
_NORTH_AMERICAN = re.compile(
    r"(?:(?:00)?1[ .-]?)?(?:\(\d{3}\) ?\d{3}[ .-]|\d{3}([.-])\d{3}\1)\d{4}"
)
# A date, a decimal, an IP address or version, a social security number, or a range of years.
_SOMETHING_ELSE = re.compile(
    r"""(?:19|20)\d\d([ ./-])[01]?\d\1[0-3]?\d(?!\d).*
    | [0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d(?:\ .*)?
    | \+?[\d ]+\.\d+ | \d{1,3}(?:\.\d{1,3}){3} | \d+\.\d\.[\d.]+ | \d{3}-\d\d-\d{4}
    | (?:19|20)\d\d-(?:19|20)\d\d | (?:\d\ )+\d""",
    re.VERBOSE,
)
_NEARBY = 60
_NAMED = re.compile(
    r"""(?ix) (?: (?:(?<!\bi)phone|fax|whatsapp|hotline|landline)(?:s|\b|_|n)[^\d\[\]]{0,30}
      | (?:mobile|\b(?:tel|cell|mob|ph|desk|office))(?:[ _]?(?:number|no|is|at|on))*[^\w\[\]]{1,6}
    )\Z"""
)
_CALLING = re.compile(
    r"""(?ix) \b(?:call|dial|ring|text|sms|contact|reach|answer|messag|voicemail
        |(?:my|your|his|her|our|their)\ (?:new\ )?number)
    (?:e|es|s|ed|ing)?\b(?P<between>[a-z' :]{1,40})\Z"""
)
_LEADS_TO_A_NUMBER = frozenset(
    ("me", "us", "him", "her", "them", "my", "at", "on", "to", "from", "via", "is", "number")
)
_TIMESTAMP = re.compile(r"1[4-9]\d{8}|20\d\d[01]\d[0-3]\d+")
_OTHER_NUMBER = re.compile(
    r"(?i)(?<![a-z])(?:id|order|invoice|ticket|account|serial|imei|sku|price|ref|code|version)"
    r"(?:[ _]?(?:number|no|is))*\W*\Z"
)
_LINE_KIND = re.compile(r"(?i)[ (-]{1,3}(?:office|fax|mobile|cell|home|work|phone)\b(?! [a-z]{3})")
_LIST_GAP = re.compile(r"/|[,;] |,? (?:or|and|/) ")
_GOES_ON = re.compile(r"\w|:\d|%")


def phone(text: str, start: int, end: int) -> list[Span]:
    """The number in a match, and any that are listed after it."""
    found = _NUMBER.search(text, start, end + 12)
    if found and "/" in found[0] and not _is_number(text, found):
        # The slash may stand between two numbers.
        found = _NUMBER.match(text, found.start(), text.index("/", found.start()))
    if not found or not _is_number(text, found) or not _is_called_one(text, found):
        return []
    spans = []
    while found and _is_number(text, found):
        first, last = found.span()
        spans.append((first + (text[first] == "(" and ")" not in found[0]), last))
        gap = _LIST_GAP.match(text, last)
        found = _NUMBER.match(text, gap.end()) if gap else None
    return spans


def phone_value(key: str, value: str) -> Span | None:
    if re.search(r"[a-z](?:tel|cell|mobile)s?\Z", key):
        return None
    found = _NUMBER.fullmatch(value)
    return found.span() if found and _is_number(value, found) else None


def _is_number(text: str, found: re.Match[str]) -> bool:
    start, end = found.span()
    number = found["number"]
    if not 7 <= len(_NOT_DIGIT.sub("", number)) <= 16 or _SOMETHING_ELSE.fullmatch(number):
        return False
    ends_word = start and text[start - 1].isalnum() and text[max(0, start - 2)] != "\\"
    return not (ends_word or _GOES_ON.match(text, end) or is_joined(text, start, end))


def _is_called_one(text: str, found: re.Match[str]) -> bool:
    number, start = found["number"], found.start()
    digits = _NOT_DIGIT.sub("", number)
    if number.lstrip("(").startswith("+") and _is_international(number, digits):
        return True
    before = words_before(text, start, _NEARBY)
    if _OTHER_NUMBER.search(before, max(0, len(before) - 24)):
        return False
    if _NORTH_AMERICAN.fullmatch(number) or _NAMED.search(before):
        return True
    if _LINE_KIND.match(text, found.end()):
        return True
    calling = _CALLING.search(before)
    if not calling:
        return False
    words = calling["between"].replace(":", " ").lower().split()
    if not number.isdigit():
        return not words or not _LEADS_TO_A_NUMBER.isdisjoint(words)
    # Bare digits after such a word may be an id or a timestamp.
    is_aimed = not words or words[-1] in _LEADS_TO_A_NUMBER or "my" in words
    return is_aimed and 8 <= len(digits) <= 12 and not _TIMESTAMP.fullmatch(digits)


def _is_international(number: str, digits: str) -> bool:
    if digits[0] in "17":
        return len(digits) == 11 and digits[1] not in "01"
    # Bare digits after a plus may be a sum or a line of a diff.
    return len(digits) >= (11 if number[1:].isdigit() else 9) and not digits.endswith("000000")
