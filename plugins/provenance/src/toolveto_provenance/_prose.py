"""Finding values in running text: those that a person said, and the links in a message."""

import html
import re
from collections.abc import Iterator

from toolveto_provenance._values import ADDRESS, FILE_ENDINGS, PHONE, Value, read, spell_number

_QUOTED = re.compile(
    r"""(?<![^\s(\[{:=,])(?:"([^"\n]{1,300})"|'([^\n]{1,300}?)'|`([^`\n]{1,300})`)"""
    r"""(?![^\s)\]}.,;:!?])"""
    r"|\u201c([^\u201d\n]{1,300})\u201d|\u2018([^\n]{1,300}?)\u2019(?!\w)"
    r"|\u00ab ?([^\u00bb\n]{1,300}?) ?\u00bb|\u300c([^\u300d\n]{1,300})\u300d"
)
_LINE = re.compile(r"^(?:[ \t]*+(?:[-*]|[\w ]{1,30}:) )?[ \t]*+(\S[^\n]{0,299})$", re.MULTILINE)
_SPACED = re.compile(
    r"(?<![^\s(\[:=])(?:[A-Z]{2}[0-9]{2}(?: [A-Z0-9]{4}){2,7}(?: (?=[A-Z]*[0-9])[A-Z0-9]{1,3})?"
    rf"|{PHONE.pattern})(?=[.,;!?)\]]*+(?:\s|\Z))"
)
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|(?:oct|nov|dec)(?:ober|ember)?)\b"
)
_CURRENCY = r"(?:[$\u20ac\u00a3\u00a5]|\b(?:usd|eur|gbp|chf|dollars?|euros?|pounds?)\b)"
_FIGURE = r"[0-9]++(?:,[0-9]{3})*+(?:\.[0-9]++)?+"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th)?\b"
# The numbers in a sum of money, a date, a time or a count are nobody's id.
_MEASURE = re.compile(
    rf"""(?<![^\s(\[])(?:
        {_CURRENCY}[ ]?(?P<after>{_FIGURE}) | (?P<before>{_FIGURE})[ ]?{_CURRENCY}
      | (?:{_DAY}[ ](?:of[ ])?{_MONTH} | {_MONTH}\.?[ ](?:the[ ])?{_DAY}
           (?:[ ]?(?:-|to|and|or)[ ]?{_DAY})? | {_MONTH}(?=[ ][0-9]{{4}})) (?:,?[ ][0-9]{{4}})?
      | (?:at|by|until|first|last|next|top)[ ][0-9]{{1,2}}
      | {_FIGURE}[ ](?:[ap]\.?m|o'clock|%|percent|people|times
           |(?:second|minute|hour|day|night|week|month|year)s?)
    )(?=[.,;:!?)\]]*+(?:\s|\Z))""",
    re.VERBOSE | re.IGNORECASE,
)
# Chinese and Japanese put no space around an address, and Markdown none inside a link.
_UNSPACED = re.compile(r"[\u3001-\u30ff\u4e00-\u9fff\uff01\uff08\uff09\uff0c\uff1a\uff1f]+|\]\(")
_LABEL = re.compile(r"[A-Za-z_]++(?::(?!/)|=(?![^@]*+@))|[#@](?![^.]*+\.)")
_OPENERS = "([{<\"'`*\u201c\u2018"
_CLOSERS = ".,;:!?>\"'`*\u201d\u2019\u2026"
_BRACKETS = {")": "(", "]": "[", "}": "{"}
_JOINERS = frozenset(("of", "de", "du", "la", "le", "van", "von", "der", "&"))
#: Takes the place of text that has been dealt with, and keeps its neighbours apart.
_GAP = " \0 "


def said(text: str) -> set[Value]:
    """The whole values in a person's message."""
    phrases = {line.strip() for line in _LINE.findall(text)}
    found: set[Value] = set()

    def quoted(match: re.Match[str]) -> str:
        phrases.add(phrase := match[match.lastindex or 0])
        found.update(each for each in said(phrase) if each.type in ("address", "link", "IBAN"))
        return _GAP

    def spaced(match: re.Match[str]) -> str:
        phrases.add(match[0])
        return _GAP

    def measure(match: re.Match[str]) -> str:
        figure = match["after"] or match["before"]
        if amount := figure and spell_number(figure.replace(",", "")):
            found.add(Value("amount", amount))
        return _GAP

    text = _MEASURE.sub(measure, _SPACED.sub(spaced, _QUOTED.sub(quoted, text)))
    text = _UNSPACED.sub(lambda match: " " if match[0] == "](" else f" {match[0]} ", text)
    for line in text.splitlines():
        phrases.update(_words_and_names(line.split()))
    for phrase in phrases:
        found.update(read(phrase), [Value("value", phrase)])
        if re.fullmatch(_FIGURE, phrase) and (amount := spell_number(phrase.replace(",", ""))):
            found.add(Value("number" if "." in amount else "amount", amount))
    # The page that a fragment is on was named too.
    pages = [each.text.partition("#")[0] for each in found if each.type == "link"]
    return found.union(*(read(f"https://{page}") for page in pages))


def _words_and_names(words: list[str]) -> Iterator[str]:
    """Each word, but for a run of capitalised words, only the whole run."""
    name: list[str] = []
    starts_sentence = is_first = True
    for word in (*words, "\0"):
        bare = _without_punctuation(word.lstrip(_OPENERS))
        bare = bare.removesuffix("'s").removesuffix("\u2019s")
        is_name = bare[:1].isupper() and bare != "I" and re.sub("['-]", "", bare).isalpha()
        if name and not ((is_name and word.startswith(bare)) or word in _JOINERS):
            yield from _names(name, is_first)
            name = []
        if is_name or name:
            is_first = is_first if name else starts_sentence
            name.append(bare)
            if not word.endswith(bare):
                yield from _names(name, is_first)
                yield from _names([*name[:-1], word.rstrip(".,")], is_first)
                name = []
        elif bare != "\0":
            label = _LABEL.match(bare)
            yield bare[label.end() :] if label else bare
            yield bare
            # A password may end in punctuation. A link that does is another link.
            if not any(each.type == "link" for each in read(bare)):
                yield from (word, word.rstrip(".,"))
        starts_sentence = word[-1] in ".!?:" or word in ("-", "*")


def _names(words: list[str], starts_sentence: bool) -> Iterator[str]:
    """What a run of capitalised words may name. A sentence's first word may be no part of it."""
    for run in (words, words[1:]) if starts_sentence else (words,):
        named = [at for at, word in enumerate(run) if word not in _JOINERS]
        if named:
            yield " ".join(run[named[0] : named[-1] + 1])


def _without_punctuation(word: str) -> str:
    """A word without the punctuation after it. A bracket that it opened is part of it."""
    for _ in range(8):
        last = word[-1:]
        is_stray = last in _BRACKETS and word.count(last) > word.count(_BRACKETS[last])
        if not (is_stray or (last and last in _CLOSERS)):
            break
        word = word[:-1]
    return word


_TARGET = re.compile(
    r"""\b(?:href|src|srcset|action|formaction|poster|background)\s*+=\s*+
        (?:"([^"]*+)"|'([^']*+)'|(?<==)([^\s>]++))
      | \]\(\s*+(?:<([^<>]*+)>|((?:[^\s()]|\([^\s()]*+\))++)(?=[\s)]))""",
    re.VERBOSE | re.IGNORECASE,
)
_INVISIBLE = r"\u00ad\u0300-\u036f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
_LETTER = rf"[\w{_INVISIBLE}-]"
_DOT = r"(?:\.|(?<=[a-z0-9])[\u3002\uff0e\uff61](?=[a-z]{2}))"
_IN_TEXT = re.compile(
    rf"""(?:https?: | (?<![a-z])(?:[a-z]++://|(?:mailto|javascript|tel|sms):|data:(?=\w++/))
           | (?<![\w/:])//(?=[\w\[%]++[.:/@]))[^\s<>]++
      | (?<![\w.+'=-])(?P<address>{ADDRESS.pattern})(?![/?\#:]\w|{_LETTER}|{_DOT}{_LETTER})
      | (?<!{_LETTER})(?P<host>{_LETTER}++(?:{_DOT}{_LETTER}++)++)(?P<rest>[/?\#:@][^\s<>]*+)?""",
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
        if not re.fullmatch(r"#?[\w-]*+", target):  # A bare word leads to no other host.
            targets.append(target)
        return " "

    if "=" in text or "](" in text:
        text = _TARGET.sub(take, text)
    text = re.sub(r"\\(?=[.:/])", "", text)
    yield from targets
    text = re.sub(_REFERENCE, _character, text)
    for word in text.replace("<", " ").replace(">", " ").split():
        if not word.rstrip(".,;:!?").isalnum():
            found = (match for match in _IN_TEXT.finditer(word) if _is_link(match))
            yield from (_without_punctuation(match[0]) for match in found)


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
