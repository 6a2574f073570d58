"""Whole values: their types, their usual spelling, and the patterns of `known`.

A value that does not strictly fit a type is plain text, which equals only itself.
"""

import fnmatch
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

import attrs

import toolveto

Type = Literal["address", "link", "IBAN", "number", "amount", "path", "word", "name", "value"]

LONGEST_VALUE = 8192

#: File endings that are no top-level domain.
FILE_ENDINGS = frozenset(
    """bak bat bin bmp c cfg conf cpp cs css csv dat db doc docx eml env exe gif go gz h htm html
    ics ini ipynb jar jpeg jpg js json jsonl jsx key lock log odt pdf pem php png ppt pptx rb rst
    rtf sql svg tar tex tgz tmp toml ts tsv tsx txt wav webp xls xlsx xml yaml yml""".split()  # noqa: SIM905
)
# These are both. Someone who names the file report.zip has not named the site.
_FILE_OR_DOMAIN = frozenset(("java", "md", "mov", "py", "rs", "sh", "so", "tf", "zip"))

_HOST = r"[A-Za-z0-9_-]++(?:\.[A-Za-z0-9_-]++)*+"
# `%` and `!` are left out, since a mail server may route by them.
ADDRESS = re.compile(rf"([A-Za-z0-9_][A-Za-z0-9_.+'=-]*+)@({_HOST})")
_RECIPIENT = re.compile(
    rf"""[ ]*+(?:
        (?P<name> "[^"\\]*+"[ ]*+ | [^"\\<>,;:()]*+ ) <(?P<inner>{ADDRESS.pattern})>
      | (?:mailto:)? (?P<bare>{ADDRESS.pattern})
    )(?:[ ]*+[,;][ ]*+|[ ]++|\Z)""",
    re.VERBOSE,
)
_LINK = re.compile(
    rf"(?P<scheme>(?i:https?)://)?(?P<host>{_HOST})(?P<port>:[0-9]{{1,5}})?(?P<rest>[/?#][^\s\\]*+)?"
)
_DOMAIN = re.compile(r".+\.(?:[a-z]{2,}|xn--.+)|(?:[0-9]{1,3}\.){3}[0-9]{1,3}")
_DEFAULT_PORTS = (("http://", ":80"), ("https://", ":443"))
_IBAN = re.compile(r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}")
_IBAN_SIZES = """NO15 BE16 DK18 FI18 FK18 FO18 GL18 NL18 SD18 MK19 SI19 AT20 BA20 EE20 KZ20 LT20
    LU20 MN20 XK20 CH21 HR21 LI21 LV21 BG22 BH22 CR22 DE22 GB22 GE22 IE22 ME22 RS22 VA22 AE23 GI23
    IL23 IQ23 OM23 SO23 TL23 AD24 CZ24 ES24 MD24 PK24 RO24 SA24 SE24 SK24 TN24 VG24 LY25 PT25 ST25
    IS26 TR26 BI27 DJ27 FR27 GR27 IT27 MC27 MR27 SM27 AL28 AZ28 BY28 CY28 DO28 GT28 HN28 HU28 LB28
    NI28 PL28 SV28 BR29 EG29 PS29 QA29 UA29 JO30 KW30 MU30 YE30 MT31 SC31 LC32 RU33"""
IBAN_LENGTHS = {each[:2]: int(each[2:]) for each in _IBAN_SIZES.split()}
IBAN_GAP = r"[ \u00a0\u202f-]"
_TYPED_IBAN = re.compile(rf"[A-Za-z]{{2}}[0-9]{{2}}(?:{IBAN_GAP}?[A-Za-z0-9]){{11,29}}")
# A browser would take a display name with one of these for a link.
_LINK_IN_NAME = re.compile(r"[/?#]|[\w-]\.[^\W\d_]{2}")
CLOSERS = ".,;:!?>\"'`*\u201d\u2019\u2026\u3002"
_BRACKETS = {")": "(", "]": "[", "}": "{"}
PHONE = re.compile(
    r"\+[0-9](?:[ .()-]{0,2}[0-9]){6,14}"
    r"|(?:\([0-9]{2,5}\) ?|[0-9]{3}[ -])[0-9]{3,4}[ -][0-9]{4}"
    r"|(?=(?:[ -]?[0-9]){9})0[0-9]{1,4}(?:[ -][0-9]{2,8}){1,4}"
)
_PATH = re.compile(r"[\w.~/ -]*/[\w.~/ -]*")
_PLAIN = re.compile(r"[#@+]?[A-Za-z0-9_./~-]*")
_CLIMBS = re.compile(r"(?:\.|%2e){2}|%2f|%5c|%25", re.IGNORECASE)
_SECRET_NAME = re.compile(
    r"pass(?:word|wd|phrase|code)|secret|(?<![a-z])(?:pass|pwd|pin)(?![a-z])|token$|api_?key", re.I
)
_WORD = re.compile(r"[^\W_]+|[^\t\n\r -~\u2013\u2014\u2019]")
_WILD_HOST = re.compile(rf"\*|(?:\*\.)?{_HOST}")


class Value(NamedTuple):
    """A value in the one spelling that all its equals share."""

    type: Type
    text: str


def read(piece: Any) -> list[Value]:
    """The values in one piece: several for a list of addresses, and none if it cannot be read."""
    text = toolveto.as_text(piece)
    if text is None or len(text) > LONGEST_VALUE:
        return []
    if not isinstance(piece, str) and (number := spell_number(piece)):
        return [Value("number", number)]
    if account := iban(text):
        return [account]
    if not text.isprintable():
        return [Value("value", text)]
    return ("@" in text and _addresses(text)) or [link(text) or _other(text)]


def read_link(text: str) -> list[Value]:
    """The values in what a program may follow as a link. Only `mailto:` leads to an address."""
    values = read(text)
    if values and values[0].type == "address" and not text.startswith("mailto:"):
        return [Value("value", text)]
    return values


def iban(text: str) -> Value | None:
    """An IBAN in any case or grouping, if it has its country's length and valid check digits."""
    if not _TYPED_IBAN.fullmatch(text):
        return None
    code = re.sub(IBAN_GAP, "", text).upper()
    number = int("".join(str(int(each, 36)) for each in code[4:] + code[:4]))
    is_valid = len(code) == IBAN_LENGTHS.get(code[:2]) and number % 97 == 1
    return Value("IBAN", code) if is_valid else None


def without_punctuation(word: str) -> str:
    """A word without the punctuation after it. A bracket that it opened is part of it."""
    for _ in range(8):
        last = word[-1:]
        is_stray = last in _BRACKETS and word.count(last) > word.count(_BRACKETS[last])
        if not (is_stray or (last and last in CLOSERS)):
            break
        word = word[:-1]
    return word


def words(text: str) -> list[Value]:
    """A text's words, without their case. A symbol beyond ASCII can hide data, so is a word."""
    return [Value("word", each) for each in _WORD.findall(text.casefold())]


def is_secret(name: str) -> bool:
    """Whether an argument's name says that it holds a password or the like."""
    return _SECRET_NAME.search(name) is not None


def spell_number(piece: Any) -> str | None:
    """A number without an exponent or trailing zeros."""
    number = toolveto.as_number(piece)
    if number is None or not number.is_finite() or abs(number.adjusted()) > 100:
        return None
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _addresses(text: str) -> list[Value]:
    found, at = [], 0
    while at < len(text):
        if not (match := _RECIPIENT.match(text, at)):
            return []
        # Mail programs disagree about a display name that holds an address, so that counts too.
        name = match["name"] or ""
        named = [word.strip("\"'<>(),;") for word in name.split() if "@" in word]
        is_own = name.strip('" ').lower() in (match["inner"] or "").lower().split("@")
        if not is_own and _LINK_IN_NAME.search(ADDRESS.sub("", name)):
            return []
        for each in (*named, match["inner"] or match["bare"]):
            if not (parts := ADDRESS.fullmatch(each)):
                return []
            found.append(Value("address", f"{parts[1]}@{parts[2].lower()}"))
        at = match.end()
    return found


def link(text: str) -> Value | None:
    """A web link without its scheme. None for one with a user, a backslash or an odd host."""
    if not (text.isprintable() and (match := _LINK.fullmatch(text))):
        return None
    scheme, host, port, rest = (part or "" for part in match.groups())
    scheme, host = scheme.lower(), host.lower()
    if not scheme:
        ending = host.rpartition(".")[2]
        is_file = ending in FILE_ENDINGS or (ending in _FILE_OR_DOMAIN and not rest)
        if not _DOMAIN.fullmatch(host) or (is_file and not host.startswith("www.")):
            return None
    port = "" if (scheme, port) in _DEFAULT_PORTS else port
    if "?" not in rest and "#" not in rest:
        rest = rest.removesuffix("/")
    return Value("link", f"{host}{port}/{rest.removeprefix('/')}")


def _other(text: str) -> Value:
    if _IBAN.fullmatch(text):
        return Value("IBAN", text.replace(" ", ""))
    if (text.isascii() and text.isdecimal()) or PHONE.fullmatch(text):
        return Value("number", re.sub(r"[^0-9+]", "", text))
    if _PATH.fullmatch(text) and ".." not in text and not text.startswith(("//", "./~")):
        path = str(PurePosixPath(text))
        return Value("path" if "/" in path else "value", path)
    return Value("value", text)


def texts_in(data: Any) -> Iterator[str | None]:
    """Each key, text and number in some data, lazily. None stands for an object with no text."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, (list, tuple, set, frozenset)):
        for item in data:
            yield from texts_in(item)
    elif isinstance(data, (int, float)):
        yield str(data)
    elif data is not None:
        table = data if isinstance(data, Mapping) else toolveto.record_fields(data)
        if table is None:
            yield from map(toolveto.as_text, _ITEMS.pieces([data]))
        for pair in (table or {}).items():
            yield from texts_in(pair)


_ITEMS = toolveto.ValuePath("*")


@attrs.frozen
class Known:
    """The values that a policy vouches for. A pattern is matched against one value of its type."""

    exact: frozenset[Value]
    patterns: tuple[tuple[Type, str, str], ...]

    @staticmethod
    def listed(entries: tuple[str | int, ...]) -> "Known":
        plain = [each for each in entries if "*" not in str(each)]
        exact = {value for each in plain for value in (*read(each), Value("value", str(each)))}
        exact.update(word for each in plain for word in words(str(each)))
        wild = (str(each) for each in entries if "*" in str(each))
        return Known(frozenset(exact), tuple(map(_pattern, wild)))

    def __contains__(self, value: Value) -> bool:
        if value in self.exact:
            return True
        if value.type == "word":
            return False
        type_, host, rest = _parts(value)
        if _CLIMBS.search(re.split("[?#]", rest)[0]):
            return False
        if type_ == "value" and not _PLAIN.fullmatch(rest):
            return False
        return any(
            type_ == wanted
            and _fits(host, hosts)
            and _fits(rest, rests)
            # Only a pattern with a query or a fragment lets a link carry one.
            and all(mark in rests for mark in "?#" if type_ == "link" and mark in rest)
            and (type_ != "value" or rest[:1] not in "/~" or rest[:1] == rests[:1])
            for wanted, hosts, rests in self.patterns
        )


def _parts(value: Value) -> tuple[Type, str, str]:
    """The sort of pattern that a value may fit, its host, and the rest of it."""
    if value.type == "address":
        local, _, domain = value.text.partition("@")
        return "address", domain, local
    if value.type == "link":
        host, _, rest = value.text.partition("/")
        return "link", host, rest
    return "value", "", value.text


def _pattern(text: str) -> tuple[Type, str, str]:
    # A stand-in for each wildcard shows what type of value the pattern is for.
    (example, *others) = read(text.replace("*", "wildcard")) or [Value("value", text)]
    type_, *parts = _parts(example)
    host, rest = (part.replace("wildcard", "*") for part in parts)
    if others or "wildcard" in text.lower() or not (host or _PLAIN.fullmatch(example.text)):
        raise ValueError(
            f"known has {text!r}, which is not one address, link, path or name. "
            "Give each pattern on its own, as in *@example.org or example.org/docs/*."
        )
    if host and not _WILD_HOST.fullmatch(re.sub(r":[0-9]+\Z", "", host)):
        raise ValueError(
            f"known has {text!r}, whose host a stranger could register. "
            "In a host, * can only come first, as in *.example.org."
        )
    return type_, host, rest


def _fits(text: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", pattern))
