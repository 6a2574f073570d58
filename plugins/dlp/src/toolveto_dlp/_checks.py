"""What a pattern cannot say: checksums, and what stands around a match."""

import re
from collections.abc import Callable

Span = tuple[int, int]
#: Takes a text and the start and end of a match. Returns the parts that are hits, often none.
Check = Callable[[bytes, int, int], list[Span]]

_FILE_TYPES = (b".png", b".jpg", b".jpeg", b".gif", b".svg", b".webp", b".service")

_ISSUED = re.compile(
    rb"""4\d{12}(?:\d{3}){0,2}                                  # Visa
    | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}  # Mastercard
    | 3[47]\d{13}                                               # American Express
    | (?:6011|64[4-9]\d|6[25]\d\d|35\d\d|220[0-4])\d{12,15}     # Discover, UnionPay, JCB, Mir
    | 3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?                        # Diners Club
    | (?:5018|5020|5038|5893|6304|6759|676[1-3])\d{8,15}        # Maestro
    """,
    re.VERBOSE,
)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_CONTEXT = 16
# A decimal point, or a dash to another group of a UUID or serial number. ".0" is a float's tail.
_JOINED_BEFORE = re.compile(rb"(?:\d[.-]|\b[0-9a-fA-F]{4,}-)\Z")
_JOINED_AFTER = re.compile(rb"\.(?!0\b)\d|-\d|-[0-9a-fA-F]{4,}\b")

_PEM_HEADER = re.compile(rb"Proc-Type: 4,ENCRYPTED|DEK-Info: [\w-]{1,32},[0-9A-Fa-f]+")
_PEM_BODY = re.compile(rb"\s*(?:[A-Za-z0-9+/=]{16,}\s+)*[A-Za-z0-9+/=]{4,}(?:\s+=[\w+/]{4})?\s*")
_PEM_LINES = re.compile(rb"[A-Za-z0-9+/=]{40,}(?:\s+[A-Za-z0-9+/=]{16,})*(?:\s+[A-Za-z0-9+/=]+\Z)?")
_BASE64 = re.compile(rb"[A-Za-z0-9+/=]{4,}")
_PEM_LONGEST_GAP = 200


def email(text: bytes, start: int, end: int) -> list[Span]:
    """Not `git@host`, and not a file such as `logo@2x.png`."""
    address = text[start:end].lower()
    return [] if address.startswith(b"git@") or address.endswith(_FILE_TYPES) else [(start, end)]


def credit_card(text: bytes, start: int, end: int) -> list[Span]:
    """A number that an issuer could have given out, standing by itself."""
    before = text[max(0, start - _CONTEXT) : start]
    if _JOINED_BEFORE.search(before) or _JOINED_AFTER.match(text[end : end + _CONTEXT]):
        return []
    written = text[start:end]
    if _is_card(written):
        return [(start, end)]
    # Groups of four may be several cards in a row, or be followed by a security code.
    groups = written.removesuffix(written[-4:] if written[-4:-3] in b" -" else b"").split(b" ")
    cards = [b" ".join(groups[at : at + 4]) for at in range(0, len(groups), 4)]
    if not all(map(_is_card, cards)):
        return []
    return [(start + 20 * n, start + 20 * n + len(card)) for n, card in enumerate(cards)]


def _is_card(written: bytes) -> bool:
    digits = written.translate(None, b" -")
    if not _ISSUED.fullmatch(digits):
        return False
    luhn = digits[::-2] + digits[-2::-2].translate(_DOUBLED)
    return (sum(luhn) - len(luhn) * ord("0")) % 10 == 0


def private_key(text: bytes, start: int, end: int) -> list[Span]:
    """The whole block if it holds only a key, and otherwise the key's lines.

    Masks decide what an approver sees, so a pair of markers must not hide a command.
    """
    body_start = text.index(b"-----", start + 5) + 5
    footer = text.rfind(b"-----END ", body_start, end)
    if footer >= 0 and _PEM_BODY.fullmatch(_PEM_HEADER.sub(b"", text[body_start:footer])):
        return [(start, end)]
    spans: list[Span] = []
    at = body_start
    for lines in _PEM_LINES.finditer(text, body_start, end if footer < 0 else footer):
        if lines.start() - at > _PEM_LONGEST_GAP:
            return spans
        spans.append(lines.span())
        at = lines.end()
    if spans and footer >= 0:
        # The last line is short. It ends the line above the footer, after any prefix.
        words = _BASE64.finditer(text, at, max(at, text.rfind(b"\n", at, footer)))
        spans += [word.span() for word in words][-1:]
    return spans


CHECKS: dict[str, Check] = {check.__name__: check for check in (email, credit_card, private_key)}
