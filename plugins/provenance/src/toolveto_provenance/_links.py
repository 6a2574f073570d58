"""The links in a text. One that is missed goes unjudged, so a doubtful one counts."""

import html
import re
from collections.abc import Iterator

from toolveto_provenance._values import ADDRESS, FILE_ENDINGS, without_punctuation

_TARGET = re.compile(
    r"""(?<![?&])\b(?:href|src|srcset|action|formaction|poster|background)\s*+=\s*+
        (?:"([^"]*+)"|'([^']*+)'|(?<==)([^\s>]++))
      | \]\(\s*+(?:<([^<>]*+)>|((?:[^\s()]|\([^\s()]*+\))++)(?=[\s)]))""",
    re.VERBOSE | re.IGNORECASE,
)
_BARE_WORD = re.compile(r"#?[\w-]*+")
_AFTER_ATTRIBUTE = re.compile(r"\s|/?>|\Z")
_AFTER_MARKDOWN = re.compile(r"""\s|\)[.,;:!?*_|)"'\u3002]{0,4}+(?:[\s<]|\]\(|\Z)""")
_LONGEST_LABEL = 300
_BRACKETED = re.compile(r"<([^\s<>]*+)>")
# What a sentence leaves after a link. More marks could carry data, and `?` starts a query.
_SENTENCE_END = re.compile(r"""[^?]{0,4}|[^?]{0,2}\?(?:[)"'\u201d]|\*\*)?""")
_INVISIBLE = r"\u00ad\u0300-\u036f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
_LETTER = rf"[\w{_INVISIBLE}-]"
_DOT = r"(?:\.|(?<=[a-z0-9])[\u3002\uff0e\uff61](?=[a-z]{2}))"
_IN_TEXT = re.compile(
    rf"""(?:https?: | (?<![a-z])(?:[a-z]++://|(?:mailto|javascript|tel|sms):|data:(?=\w++/))
           | (?<![\w/:])//(?=[\w\[%]++[.:/@]) | (?<![\w.@-])www\.)[^\s<]++
      | (?<![\w.+'=-])(?P<address>{ADDRESS.pattern})(?![/?\#:]\w|{_LETTER}|{_DOT}{_LETTER})
      | (?<!{_LETTER})(?P<host>{_LETTER}++(?:{_DOT}{_LETTER}++)++)(?P<rest>[/?\#:@%\\][^\s<]*+)?""",
    re.VERBOSE | re.IGNORECASE,
)
_REFERENCE = r"&#?\w++;?"
_IP_ADDRESS = re.compile(r"(?:[0-9]{1,3}\.){3}[0-9]{1,3}")
_ENDING = re.compile(r"[^\W\d_]{2,}(?:[_-].*)?|xn--.+")


def links(text: str) -> Iterator[str]:
    """Whatever a mail or chat program might show as a link, or fetch."""
    targets = []

    def take(match: re.Match[str]) -> str:
        target = re.sub(_REFERENCE, _character, match[match.lastindex or 0])
        # A bare word leads to no other host.
        if not (is_bare := bool(_BARE_WORD.fullmatch(target))):
            targets.append(target)
        return " " if _stands_alone(match, is_bare) else match[0]

    if "=" in text or "](" in text:
        text = _TARGET.sub(take, text)
    text = re.sub(r"\\(?=[.:/])", "", text)
    yield from targets
    text = re.sub(_REFERENCE, _character, text)
    for word in _BRACKETED.sub(r" \1 ", text).replace("<", " ").split():
        if not word.rstrip(".,;:!?").isalnum():
            found = (match for match in _IN_TEXT.finditer(word) if _is_link(match))
            yield from (_without_sentence_end(match[0]) for match in found)


def _stands_alone(target: re.Match[str], is_bare: bool) -> bool:
    """Whether a target is no part of a longer link, even where the markup is shown as text."""
    text, (start, end) = target.string, target.span()
    if not target[0].startswith("]"):
        return not text[start - 1 : start].strip() and bool(_AFTER_ATTRIBUTE.match(text, end))
    before = text[max(0, start - _LONGEST_LABEL) : start]
    word = f"{before}]".rsplit(maxsplit=1)[-1]
    may_be_link = len(word) > _LONGEST_LABEL or re.search("[.:/&]", word)
    if may_be_link and (is_bare or "[" not in before):
        return False
    return bool(_AFTER_MARKDOWN.match(text, end))


def _without_sentence_end(link: str) -> str:
    bare = without_punctuation(link)
    return bare if _SENTENCE_END.fullmatch(link, len(bare)) else link


def _character(reference: re.Match[str]) -> str:
    """What an HTML reference stands for. Without its semicolon, `&copy` is part of a query."""
    text = reference[0]
    is_meant = text[1] == "#" or text[-1] == ";"
    # Python refuses a number of thousands of digits. One that is padded with zeros is still short.
    short = re.sub("(?<=[#xX])0+(?=[0-9])", "", text) if text[1] == "#" else text
    character = html.unescape(short) if is_meant and len(short) < 256 else text
    # A space that is written this way does not end a link.
    return text if character.isspace() or character in "<>" else character


def _is_link(match: re.Match[str]) -> bool:
    if not match["host"]:
        return not match["address"] or match[0].lower().startswith("www.")
    host = re.sub(f"[{_INVISIBLE}]", "", match["host"].lower())
    *_, ending = labels = re.split(r"[.\u3002\uff0e\uff61]", host)
    if labels[0] == "www" or _IP_ADDRESS.fullmatch(host):
        return True
    # A client may link part of `evil.test.1` or of `a.txt/evil.test`.
    rest = match["rest"] or ""
    inside = "//" in rest or any(map(_is_link, _IN_TEXT.finditer(re.sub("[/?#:@]", " ", rest))))
    endings = labels[1:] if not _ENDING.fullmatch(ending) else [ending]
    return inside or any(_ENDING.fullmatch(each) and each not in FILE_ENDINGS for each in endings)
