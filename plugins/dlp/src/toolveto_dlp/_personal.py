"""What a pattern cannot say about personal data: checksums, and what stands around a match."""

import ipaddress
import re

from toolveto_dlp._findings import Span
from toolveto_dlp._nearby import words_before

_FILE_TYPES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".service", ".tgz", ".patch")
_PLAIN_ADDRESS = re.compile(r"[A-Za-z0-9][\w.+-]*@[\w.-]+", re.ASCII)
# Scripts that are written without spaces would join their words to an address.
_LETTERS = r"A-Za-z0-9\xc0-\xd6\xd8-\xf6\xf8-\u052f\u1e00-\u1eff"
_LOCAL_PART_REVERSED = re.compile(rf"(?:[{_LETTERS}_.%+-]|(?<=[A-Za-z])'(?=[OoDd]\b))+")
_DOMAIN = re.compile(rf"(?:[{_LETTERS}-]+\.)+[A-Za-z]{{2,}}")
_URL_USER = re.compile(r"://[^\s/]*\Z")

_ISSUED = re.compile(
    r"""4\d{12}(?:\d{3}){0,2}                                   # Visa
    | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}  # Mastercard
    | (?:3[47]\d\d|1800|2131)\d{11}                             # American Express, early JCB
    | (?:6011|64[4-9]\d|6[25]\d\d|35\d\d|220[0-4])\d{12,15}     # Discover, UnionPay, JCB, Mir
    | 3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?                        # Diners Club
    | (?:5018|5020|5038|5893|6304|6759|676[1-3])\d{8,15}        # Maestro
    """,
    re.VERBOSE,
)
_CARD_WORD = re.compile(r"(?i)(?:\bcard|\bcc|credit|debit|maestro)[^\d\[\]]*\Z")
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_NEARBY = 40
# A decimal point, or a dash to another group of a UUID or serial number. ".0" is a float's tail.
_JOINED_BEFORE = re.compile(r"(?:\d[.-]|\b[0-9a-fA-F]{4,}-)\Z")
_JOINED_AFTER = re.compile(r"\.(?!0\b)\d|-\d|-[0-9a-fA-F]{4,}\b")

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
_AS_DIGITS = {ord("A") + offset: str(10 + offset) for offset in range(26)}

_SSN = re.compile(r"(?!000|666|9)\d{3}([ .-]?)(?!00)\d\d\1(?!0000)\d{4}\Z")
_SSN_WORD = re.compile(r"(?i)(?:(?<![a-z])ssn|social.security)[^\d\[\]]*\Z")
_VERSION_WORD = re.compile(
    r"""(?i)(?:(?:version|release|build|firmware|section|chapter|\bver|\bv|\brev|\boid)s?
    (?:\ is|\ of\ \w+)?[\W_]{0,6} | [=~<>!]=\ ? | [\^~] | [a-z]-|(?<!/)\b[a-z]+/)\Z""",
    re.VERBOSE,
)
_VERSION_TAIL = re.compile(r"\.\d|[+-](?:[a-z]|\d+\b(?!\.))|\.(?:tar|zip|jar|whl|dev|post|nupkg)")
_NETWORK_WORD = re.compile(r"(?i)(?:\bip|_ip|addr|host|server|client|dns|from|ping|://).{0,12}\Z")


def email(text: str, start: int, end: int) -> list[Span]:
    """Not `git@host`, a URL's user, or a file such as `logo@2x.png`."""
    if not _PLAIN_ADDRESS.fullmatch(text, start, end):
        # The pattern lets in quotes, and all characters beyond Latin-1.
        at = text.index("@", start)
        local = _LOCAL_PART_REVERSED.match(text[start:at][::-1])
        domain = _DOMAIN.match(text, at + 1, end)
        if not local or not domain:
            return []
        start, end = at - local.end(), domain.end()
    if start and text[start - 1] in ":/@\\":
        before = text[max(0, start - 200) : start]
        if before[-1] == "\\":
            # With no quotes about, DOMAIN\tom may mean just what it says.
            start += text[start] in "nrt" and text[start + 1] != "@" and bool({*"\"'"} & {*before})
        elif _URL_USER.search(before):
            return []
    address = text[start:end].lower()
    return [] if address.startswith("git@") or address.endswith(_FILE_TYPES) else [(start, end)]


def is_joined(text: str, start: int, end: int) -> bool:
    """Whether these digits are part of a decimal, a UUID or a serial number."""
    if start and text[start - 1] in ".-" and _JOINED_BEFORE.search(text, max(0, start - 16), start):
        return True
    return bool(_JOINED_AFTER.match(text, end, end + 16))


def credit_card(text: str, start: int, end: int) -> list[Span]:
    """A number that passes Luhn's check, from a known issuer or called a card."""
    if is_joined(text, start, end):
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
    return [(start, end)] if _CARD_WORD.search(words_before(text, start, _NEARBY)) else []


def _is_card(written: str) -> bool:
    digits = written.replace(" ", "").replace("-", "")
    return bool(_ISSUED.fullmatch(digits)) and _passes_luhn(digits)


def _passes_luhn(number: str) -> bool:
    digits = number.encode()
    luhn = digits[::-2] + digits[-2::-2].translate(_DOUBLED)
    return (sum(luhn) - len(luhn) * ord("0")) % 10 == 0


def iban(text: str, start: int, end: int) -> list[Span]:
    """As long as its country's are, with valid check digits."""
    length = _IBAN_LENGTHS.get(text[start : start + 2].upper())
    if not length:
        return []
    if text[start + 4] == " ":
        end = min(end, start + length + (length - 1) // 4)
    code = text[start:end].replace(" ", "").upper()
    is_valid = len(code) == length and int((code[4:] + code[:4]).translate(_AS_DIGITS)) % 97 == 1
    return [(start, end)] if is_valid else []


def us_ssn(text: str, start: int, end: int) -> list[Span]:
    """A number that could have been issued, written with dashes or called an SSN."""
    number = _SSN.search(text, max(start, end - 11), end)
    if not number or is_joined(text, *number.span()):
        return []
    is_ssn = number[1] == "-" or _SSN_WORD.search(words_before(text, number.start(), _NEARBY))
    return [number.span()] if is_ssn else []


def ssn_value(key: str, value: str) -> Span | None:
    return (0, len(value)) if _SSN.match(value) else None


def ip_address(text: str, start: int, end: int) -> list[Span]:
    """An address that could be someone's: not a version, a netmask or the machine itself."""
    written = text[start:end]
    if ":" in written:
        return [(start, end)] if _is_ipv6(text, start, end) else []
    if written.startswith(("0.", "127.", "255.")) or _VERSION_TAIL.match(text, end):
        return []
    before = words_before(text, start, 24)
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
