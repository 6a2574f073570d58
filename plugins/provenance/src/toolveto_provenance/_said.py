"""The values that a person said. Each is then trusted, so a doubtful one does not count."""

import re
from collections.abc import Iterator

from toolveto_provenance._values import (
    ADDRESS,
    CLOSERS,
    IBAN_GAP,
    IBAN_LENGTHS,
    PHONE,
    Value,
    iban,
    read,
    spell_number,
    without_punctuation,
)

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
_WEEKDAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tues?|wed|thu|thurs|fri|sat|sun)\b"
# White space, and any emphasis or bracket beside it.
_SPACE = r"[\s*_`(\[]"
_DAYS = rf"{_DAY}(?:{_SPACE}*+(?:[-,\u2013&]|to|and|or){_SPACE}*+{_DAY}){{0,30}}"
# The numbers in a sum of money, a date, a time or a count are nobody's id.
_MEASURE = re.compile(
    rf"""(?<![^\s(\[{{<"'`*_\u201c\u2018\u2014])(?:
        {_CURRENCY}\s?(?P<after>{_FIGURE}) | (?P<before>{_FIGURE})\s?{_CURRENCY}
      | (?:(?:{_WEEKDAY}[.,]?{_SPACE}++(?:the{_SPACE}++)?)?{_DAYS}{_SPACE}++(?:of\s++)?{_MONTH}
           | (?:{_MONTH}|{_WEEKDAY})[.,]?{_SPACE}++(?:the{_SPACE}++)?{_DAYS}
           | {_MONTH}(?={_SPACE}++[0-9]{{4}})) (?:,?{_SPACE}++[0-9]{{4}})?
      | (?:at|by|until|first|last|next|top){_SPACE}++[0-9]{{1,2}}
      | {_FIGURE}{_SPACE}++(?:[ap]\.?m|o'clock|%|percent|people|times
           |(?:second|minute|hour|day|night|week|month|year)s?)
    )(?=[{CLOSERS})\]}}_]*+(?:[\s\u2014]|\Z))""",
    re.VERBOSE | re.IGNORECASE,
)
# Chinese and Japanese put no space around an address, and Markdown none inside a link.
_CHINESE = r"\u3001-\u30ff\u4e00-\u9fff\uff01\uff08\uff09\uff0c\uff1a\uff1f"
_UNSPACED = re.compile(rf"(?<![.@{_CHINESE}])[{_CHINESE}]++|\]\(")
# Greek and Cyrillic are left out, since their letters pass for Latin ones inside an address.
_SCRIPT = rf"\u05d0-\u06ff\u0900-\u0eff\uac00-\ud7a3{_CHINESE}"
# What ends an address or a link: another script, emoji, dashes, quotes, arrows and an ellipsis.
_BOUNDARY = re.compile(
    rf"(?<![.@{_SCRIPT}])[{_SCRIPT}]++(?:(?<=[\u05d0-\u05ea])-)?(?![_+])|\.{{3,}}"
    r"|[\u00a1\u00ab\u00bb\u00bf\u2013\u2014\u201c-\u201e\u2022\u2026\u2190-\u21ff\u2600-\u27bf"
    r"\U0001f000-\U0001faff]\ufe0f?"
)
_DIRECTION_MARKS = "\u200e\u200f\u202a\u202b\u202c\u2066\u2067\u2068\u2069"
_SEPARATOR = re.compile(r"[(),;<>\[\]]")
_SLACK_LINK = re.compile(r"<((?:mailto:|https?://)[^\s|<>]++)\|")
_WEB_LINK = re.compile(r"(?:[^/?#]*[(\[<>,;:])?(https?://.+)")
_ADDRESS_LABEL = re.compile(r"\A(?:(?:e-?)?mail[:=]|(?:to|b?cc):)", re.IGNORECASE)
_IBAN_START = re.compile(rf"(?<![A-Za-z0-9_./@+-])([A-Za-z]{{2}})[0-9]{{2}}({IBAN_GAP}?)")
_GOES_ON = re.compile(r"[-_./@]?[A-Za-z0-9]")
_LABEL = re.compile(r"[A-Za-z_]++(?::(?!/)|=(?![^@]*+@))")
_TAG = re.compile(r"[#@][^.]++")
_OPENERS = "([{<\"'`*\u201c\u2018"
_JOINERS = frozenset(("of", "de", "du", "la", "le", "van", "von", "der", "&"))
#: Takes the place of text that has been dealt with, and keeps its neighbours apart.
_GAP = " \0 "


def said(text: str) -> set[Value]:
    """The whole values in a person's message."""
    # A number on a line of its own may end a date, so it is judged as a word.
    phrases = {line.strip() for line in _LINE.findall(text) if not line.strip().isdecimal()}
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

    text = _QUOTED.sub(quoted, text)
    for account in set(_ibans(text)):
        phrases.add(account)
        text = text if account.isalnum() else text.replace(account, _GAP)
    for word in text.split():
        if "." in word and '"@' not in word:
            values = (value for part in _parts(word) for value in read(part))
            found.update(each for each in values if each.type in ("address", "link"))
    text = _MEASURE.sub(measure, _SPACED.sub(spaced, text))
    text = _UNSPACED.sub(lambda match: " " if match[0] == "](" else f" {match[0]} ", text)
    for line in text.splitlines():
        phrases.update(_words_and_names(line.split()))
    for phrase in phrases:
        found.update(read(phrase), [Value("value", phrase)])
        if _TAG.fullmatch(phrase):
            # `#general` names general, but `#hunter2` is not the password hunter2.
            untagged = (each for each in read(phrase[1:]) if each.type != "value")
            found.update(untagged, [Value("name", phrase[1:])])
        if re.fullmatch(_FIGURE, phrase) and (amount := spell_number(phrase.replace(",", ""))):
            found.add(Value("number" if "." in amount else "amount", amount))
    # The page that a fragment is on was named too.
    pages = [each.text.partition("#")[0] for each in found if each.type == "link"]
    return found.union(*(read(f"https://{page}") for page in pages))


def _ibans(text: str) -> Iterator[str]:
    """Each IBAN as it was typed. It ends at its country's length, whatever follows."""
    for match in _IBAN_START.finditer(text):
        length = IBAN_LENGTHS.get(match[1].upper(), 0)
        end = match.start() + length + ((length - 1) // 4 if match[2] else 0)
        if iban(typed := text[match.start() : end]) and not _GOES_ON.match(text, end):
            yield typed


def _parts(word: str) -> Iterator[str]:
    """The parts of a word that may be a whole address or link. None is from inside a link."""
    if slack := _SLACK_LINK.search(word):
        word = word[: slack.end(1)]
    for stretch in _BOUNDARY.split(word.lstrip("-")):
        if link := _WEB_LINK.match(stretch := stretch.strip(_DIRECTION_MARKS)):
            yield without_punctuation(without_punctuation(link[1]).rstrip(_DIRECTION_MARKS))
            return
        for part in _SEPARATOR.split(stretch):
            bare = without_punctuation(part.lstrip(_OPENERS)).strip(_DIRECTION_MARKS)
            listed = re.split("[/&]", bare := _ADDRESS_LABEL.sub("", bare))
            if all(map(ADDRESS.fullmatch, listed)):
                yield from listed
            elif re.search("[/?#]", part):
                if stretch.endswith(part):
                    yield bare
                return
            else:
                yield bare


def _words_and_names(words: list[str]) -> Iterator[str]:
    """Each word, but for a run of capitalised words, only the whole run."""
    name: list[str] = []
    starts_sentence = is_first = True
    for word in (*words, "\0"):
        bare = without_punctuation(word.lstrip(_OPENERS))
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
