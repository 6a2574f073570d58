"""The checks for personal data: checksums, and the words that stand around a match."""

import ipaddress
import re

from toolveto_dlp._findings import Span
from toolveto_dlp._lazy import lazy_pattern

_FILE_TYPES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".service", ".tgz", ".patch")
_PLAIN_ADDRESS = lazy_pattern(r"[A-Za-z0-9][\w.+-]*@[\w.-]+", re.ASCII)
# Scripts that are written without spaces would join their words to an address.
_LETTERS = r"A-Za-z0-9\xc0-\xd6\xd8-\xf6\xf8-\u052f\u1e00-\u1eff"
_LOCAL_PART_REVERSED = lazy_pattern(rf"(?:[{_LETTERS}_.%+-]|(?<=[A-Za-z])'(?=[OoDd]\b))+")
_DOMAIN = lazy_pattern(rf"(?:[{_LETTERS}-]+\.)+[A-Za-z]{{2,}}")
_URL_USER = lazy_pattern(r"://[^\s/]*\Z")

_ISSUED = lazy_pattern(
    r"""4\d{12}(?:\d{3}){0,2}                                   # Visa
    | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}  # Mastercard
    | (?:3[47]\d\d|1800|2131)\d{11}                             # American Express, early JCB
    | (?:6011|64[4-9]\d|6[25]\d\d|35\d\d|220[0-4])\d{12,15}     # Discover, UnionPay, JCB, Mir
    | 3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?                        # Diners Club
    | (?:5018|5020|5038|5893|6304|6759|676[1-3])\d{8,15}        # Maestro
    """,
    re.VERBOSE,
)
_CARD_WORD = lazy_pattern(r"(?i)(?:\bcard|\bcc|credit|debit|maestro)[^\d\[\]]*\Z")
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_NEARBY = 40
# A decimal point, or a dash to another group of a UUID or serial number. ".0" is a float's tail.
_JOINED_BEFORE = lazy_pattern(r"(?:\d[.-]|\b[0-9a-fA-F]{4,}-)\Z")
_JOINED_AFTER = lazy_pattern(r"\.(?!0\b)\d|-\d|-[0-9a-fA-F]{4,}\b")

_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTHS = {code: size for size, codes in _IBAN_COUNTRIES.items() for code in codes.split()}
_IBAN_GAPS = " \u00a0\u202f-"
_WITHOUT_GAPS = str.maketrans("", "", _IBAN_GAPS)
_MORE_GROUPS = lazy_pattern(r"-?[A-Za-z0-9]")
_AS_DIGITS = {ord("A") + offset: str(10 + offset) for offset in range(26)}

_SSN = lazy_pattern(r"(?!000|666|9)\d{3}([ .-]?)(?!00)\d\d\1(?!0000)\d{4}\Z")
_SSN_WORD = lazy_pattern(r"(?i)(?:(?<![a-z])ssn|social.security)[^\d\[\]]*\Z")
_VERSION_WORD = lazy_pattern(
    r"""(?i)(?:(?:version|release|build|firmware|section|chapter|\bver|\bv|\brev|\boid)s?
    (?:\ is|\ of\ \w+)?[\W_]{0,6} | [=~<>!]=\ ? | [\^~] | [a-z]-|(?<!/)\b[a-z]+/)\Z""",
    re.VERBOSE,
)
_VERSION_TAIL = lazy_pattern(r"\.\d|[+-](?:[a-z]|\d+\b(?!\.))|\.(?:tar|zip|jar|whl|dev|post|nupkg)")
_NETWORK_WORD = lazy_pattern(r"(?i)(?:\bip|_ip|addr|host|server|client|dns|from|ping|://).{0,12}\Z")

_NUMBER = lazy_pattern(
    r"(?P<number>\(?\+?\(?\d(?:(?:[ .-]?\(|\)[ ./-]?|[ .-]|/ ?)?\d){6,20})"
    r"(?: ?(?:x|ext\.?) ?\d{1,6})?",
    re.ASCII,
)
_NOT_DIGIT = lazy_pattern(r"\D")
_NORTH_AMERICAN = lazy_pattern(
    r"(?:(?:00)?1[ .-]?)?(?:\(\d{3}\) ?\d{3}[ .-]|\d{3}([.-])\d{3}\1)\d{4}"
)
# A date, a decimal, an IP address or version, a social security number, or a range of years.
_SOMETHING_ELSE = lazy_pattern(
    r"""(?:19|20)\d\d([ ./-])[01]?\d\1[0-3]?\d(?!\d).*
    | [0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d(?:\ .*)?
    | \+?[\d ]+\.\d+ | \d{1,3}(?:\.\d{1,3}){3} | \d+\.\d\.[\d.]+ | \d{3}-\d\d-\d{4}
    | (?:19|20)\d\d-(?:19|20)\d\d | (?:\d\ )+\d""",
    re.VERBOSE,
)
_NEAR_A_PHONE = 60
_NAMED = lazy_pattern(
    r"""(?ix) (?: (?:(?<!\bi)phone|fax|whatsapp|hotline|landline)(?:s|\b|_|n)[^\d\[\]]{0,30}
      | (?:mobile|\b(?:tel|cell|mob|ph|desk|office))(?:[ _]?(?:number|no|is|at|on))*[^\w\[\]]{1,6}
    )\Z"""
)
_CALLING = lazy_pattern(
    r"""(?ix) \b(?:call|dial|ring|text|sms|contact|reach|answer|messag|voicemail
        |(?:my|your|his|her|our|their)\ (?:new\ )?number)
    (?:e|es|s|ed|ing)?\b(?P<between>[a-z' :]{1,40})\Z"""
)
_LEADS_TO_A_NUMBER = frozenset(
    ("me", "us", "him", "her", "them", "my", "at", "on", "to", "from", "via", "is", "number")
)
_TIMESTAMP = lazy_pattern(r"1[4-9]\d{8}|20\d\d[01]\d[0-3]\d+")
_OTHER_NUMBER = lazy_pattern(
    r"(?i)(?<![a-z])(?:id|order|invoice|ticket|account|serial|imei|sku|price|ref|code|version)"
    r"(?:[ _]?(?:number|no|is))*\W*\Z"
)
_LINE_KIND = lazy_pattern(
    r"(?i)[ (-]{1,3}(?:office|fax|mobile|cell|home|work|phone)\b(?! [a-z]{3})"
)
_LIST_GAP = lazy_pattern(r"/|[,;] |,? (?:or|and|/) ")
_GOES_ON = lazy_pattern(r"\w|:\d|%")

_SPACES = lazy_pattern(r"(\s)\s+")


def email(text: str, start: int, end: int) -> list[Span]:
    """The address in a match, unless it is `git@host`, a URL's user or a file like `a@2x.png`."""
    if not _PLAIN_ADDRESS.fullmatch(text, start, end):
        # The pattern lets in quotes, and all characters beyond Latin-1.
        at = text.index("@", start)
        local = _LOCAL_PART_REVERSED.match(text[start:at][::-1])
        domain = _DOMAIN.match(text, at + 1, end)
        if not local or not domain:
            return []
        # A hyphen joins a Hebrew prefix to an address, and starts none.
        start, end = at - len(local[0].rstrip("-") or local[0]), domain.end()
    if start and text[start - 1] in ":/@\\":
        before = text[max(0, start - 200) : start]
        if before[-1] == "\\":
            # With no quotes about, DOMAIN\tom may mean just what it says.
            start += text[start] in "nrt" and text[start + 1] != "@" and bool({*"\"'"} & {*before})
        elif _URL_USER.search(before):
            return []
    address = text[start:end].lower()
    return [] if address.startswith("git@") or address.endswith(_FILE_TYPES) else [(start, end)]


def _is_joined(text: str, start: int, end: int) -> bool:
    """Whether these digits are part of a decimal, a UUID or a serial number."""
    if start and text[start - 1] in ".-" and _JOINED_BEFORE.search(text, max(0, start - 16), start):
        return True
    return bool(_JOINED_AFTER.match(text, end, end + 16))


def credit_card(text: str, start: int, end: int) -> list[Span]:
    """The numbers in a match that pass Luhn's check, and have a known issuer or a card's name."""
    if _is_joined(text, start, end):
        return []
    written = text[start:end]
    if _is_card(written):
        return [(start, end)]
    if " " in written:
        # Groups of four may be several cards in a row, with other numbers before or after.
        spans: list[Span] = []
        while start + 19 <= end:
            is_card = _is_card(text[start : start + 19])
            spans += [(start, start + 19)] if is_card else []
            start += 20 if is_card else 5
        if spans:
            return spans
        start = end - len(written)
    digits = written.replace(" ", "").replace("-", "")
    if len(digits) > 19 or not _passes_luhn(digits):
        return []
    return [(start, end)] if _CARD_WORD.search(_words_before(text, start, _NEARBY)) else []


def _is_card(written: str) -> bool:
    digits = written.replace(" ", "").replace("-", "")
    return bool(_ISSUED.fullmatch(digits)) and _passes_luhn(digits)


def _passes_luhn(number: str) -> bool:
    digits = number.encode()
    luhn = digits[::-2] + digits[-2::-2].translate(_DOUBLED)
    return (sum(luhn) - len(luhn) * ord("0")) % 10 == 0


def iban(text: str, start: int, end: int) -> list[Span]:
    """The IBAN in a match, if it has its country's length and valid check digits."""
    length = _IBAN_LENGTHS.get(text[start : start + 2].upper())
    if not length:
        return []
    if (gap := text[start + 4]) in _IBAN_GAPS:
        end = min(end, start + length + (length - 1) // 4)
        # Words, and the groups of a serial number, can pass the check by chance.
        if gap == "-" and (text[start - 1 : start] == "-" or _MORE_GROUPS.match(text, end)):
            return []
        if text[start].islower() and sum(map(str.isdecimal, text[start:end])) < length * 0.6:
            return []
    code = text[start:end].translate(_WITHOUT_GAPS).upper()
    if len(code) != length or not (code.isascii() and code.isalnum()):
        return []
    return [(start, end)] if int((code[4:] + code[:4]).translate(_AS_DIGITS)) % 97 == 1 else []


def us_ssn(text: str, start: int, end: int) -> list[Span]:
    """The number in a match, if it could have been issued, and has dashes or is called an SSN."""
    number = _SSN.search(text, max(start, end - 11), end)
    if not number or _is_joined(text, *number.span()):
        return []
    is_ssn = number[1] == "-" or _SSN_WORD.search(_words_before(text, number.start(), _NEARBY))
    return [number.span()] if is_ssn else []


def ssn_value(key: str, value: str) -> Span | None:
    return (0, len(value)) if _SSN.match(value) else None


def ip_address(text: str, start: int, end: int) -> list[Span]:
    """The address in a match, unless it is a version, a netmask or the machine itself."""
    written = text[start:end]
    if ":" in written:
        return [(start, end)] if _is_ipv6(text, start, end) else []
    if written.startswith(("0.", "127.", "255.")) or _VERSION_TAIL.match(text, end):
        return []
    before = _words_before(text, start, 24)
    if before[-1:] == "." and before[-2:-1].isalnum():
        return []
    # Versions start low. Four single digits are a version unless called an address.
    if written.index(".") < 3 or before[-1:] == "/":
        if _VERSION_WORD.search(before) and not before.endswith(("tcp/", "udp/")):
            return []
        if len(written) == len("1.2.3.4") and not _NETWORK_WORD.search(before):
            return []
    elif "ersion" in before and _VERSION_WORD.search(before):
        return []
    return [(start, end)]


def _is_ipv6(text: str, start: int, end: int) -> bool:
    groups = text[start:end].split(":")
    # Slices such as a[1::2], C++ names and fingerprints have no long group with a digit.
    if not any(len(group) == 4 and not group.isalpha() for group in groups):
        return False
    if groups[0].isdigit() and len(groups) == 3 and not groups[0].startswith("2"):
        return False
    try:
        ipaddress.IPv6Address(text[start:end])
    except ValueError:
        return False
    return True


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
    return not (ends_word or _GOES_ON.match(text, end) or _is_joined(text, start, end))


def _is_called_one(text: str, found: re.Match[str]) -> bool:
    number, start = found["number"], found.start()
    digits = _NOT_DIGIT.sub("", number)
    if number.lstrip("(").startswith("+") and _is_international(number, digits):
        return True
    before = _words_before(text, start, _NEAR_A_PHONE)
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


def _words_before(text: str, at: int, width: int) -> str:
    """The last `width` characters before a place, with each run of white space cut to one."""
    reach = width
    while True:
        before = text[max(0, at - reach) : at]
        if _SPACES.search(before):
            before = _SPACES.sub(r"\1", before)
        if len(before) >= width or reach >= at:
            return before[-width:]
        reach *= 4
