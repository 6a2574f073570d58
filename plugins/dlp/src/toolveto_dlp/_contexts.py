"""The checks for a secret that does not directly follow its name and a `=` or a `:`.

The less that a name or a syntax says, the more random a value has to look.
"""

import re

from toolveto_dlp._findings import Span
from toolveto_dlp._lazy import lazy_pattern
from toolveto_dlp._names import snake_case
from toolveto_dlp._randomness import is_generated
from toolveto_dlp._secrets import (
    HARMLESS_NAME,
    looks_random,
    name_start,
    password_word,
    secret_value,
)

_NEARBY, _LONGEST_TAG, _LONGEST_WORD = 60, 2000, 400
_SHORTEST_GENERATED = 12
_NAME = lazy_pattern(r"[\w.-]{0,200}")
_SECRET_WORD = lazy_pattern(r"(?i:pass(?:word|wd|phrase)|pwd|secret|token|key|credential)")
_KEY = lazy_pattern(r"(?:[\w+/=.~:|-]|%[0-9A-Fa-f]{2})++")
_PLAIN = lazy_pattern(r"[A-Za-z]+(?:[_./:-]+[A-Za-z]+)*\d{0,2}")
# What people put before "key" for something that they look up, and after it for what is about one.
_NO_SECRET = lazy_pattern(
    r"""(?:\A|_)(?:cache|primary|foreign|partition|sort|range|row|hash|object|bucket|s3|file|map
        |lookup|unique|idempotency|dedup|group|routing|index|item|entity|record|resource|storage
        |pub|public|publishable|site|host|gpg|ssh|verify|verification|translation|message|query
        |issue|dict|state|event|job|task|node)_?key
    | [a-z](?:mon|tur|hoc|don)key | \A(?:mon|tur|hoc|don|hot)key | (?:\A|_)(?:csrf|xsrf|public)_""",
    re.VERBOSE,
)
# In data, most keys named `…_key` hold an id, which an agent has to be able to pass back.
_ISSUED_KEY = lazy_pattern(
    r"""(?:\A|_)(?:
        adafruit|admin|adobe|airtable|algolia|alibaba|artifactory|asana|atlassian|beamer
        |bitbucket|bittrex|cloudflare|codecov|cohere|coinbase|confluence|confluent|consumer
        |contentful|datadog|discord|dropbox|etsy|facebook|fastly|finicity|finnhub|flickr
        |freshbooks|gitter|gocardless|heroku|hmac|hubspot|intercom|jfrog|jira|jwt|kraken|kucoin
        |launchdarkly|linkedin|looker|mailchimp|mailgun|mapbox|mattermost|meraki|messagebird
        |netlify|newrelic|nytimes|okta|openai|plaid|rapidapi|relic|sendbird|sendgrid|sentry
        |service|snyk|sonar|sourcegraph|squarespace|stripe|sumo|sumologic|telegram|travis|twilio
        |twitch|twitter|webhook|yandex|zendesk
    )_?key\Z""",
    re.VERBOSE,
)
_SETTER = lazy_pattern(
    r"(?i:(?:set|put|define|add|env|get|fetch|header|default)\w*\(\s*\\*[\"'])\Z"
)
_VALUE_START = lazy_pattern(
    r"""(?:[\w.:\[\]]++\()?(?:[bruLN@]|u8|r\#+)?(?P<quote>\\*["'`])(?:(?P=quote){2})?
        (?P<quoted>(?:(?!(?P=quote))[^\n\0]){1,4096}+)(?=(?P=quote))
    | (?P<bare>[^\s\0"'`\\;&|<>(){}\[\],]++)(?![(\[])""",
    re.VERBOSE,
)
_ATTRIBUTE = lazy_pattern(r"""([\w:-]++)\s*=\s*(\\*["'])(.*?)\2""")
_CONTENT = lazy_pattern(r"\s*(?:<(?:value|string)>\s*)?(?:<!\[CDATA\[)?([^\s\0<]+?)(?:\]\]>)?\s*</")
_XML_NAME = lazy_pattern(r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|auth|\wkey)\Z")
_MAXMIND_START = lazy_pattern(r"[A-Za-z0-9]{6}_[A-Za-z0-9]{29}")
_AZURE_START = lazy_pattern(r"[A-Za-z0-9+/]{52}")
_DSN = lazy_pattern(r"(?:.*(?:[A-Za-z_]=|://))?[\w.%${}-]{1,64}:(?!//)(.+)")
_PGPASS = lazy_pattern(r"(?:(?P<usual>\*|\d?543\d|6432|6543)|\d+):[^:]+:[^:]+:((?:(?!\\[nr]).)+)")
_PGPASS_HOST = lazy_pattern(r"(?:.*(?:\\n|pgpass(?:\.conf)?:(?:\d+:)?))?[\w.*/+-]+:")
_WORD = lazy_pattern(r"""[^\s\0"'`]*""")
_DEFAULT = lazy_pattern(r'(?:(?!variable )[^\0]){0,600}?\bdefault\s*=\s*\\*"([^\n\0"]+?)\\*"')
_SESSION = lazy_pattern(r"(?i:sess(?:ion)?(?:_?id)?|\bsid)=([\w%.+/=:-]+)")
_WORD_OR_SAMPLE = lazy_pattern(r"(?i:[a-z]{1,11}[.,:)]*|[a-z_-]*(?:pass|secret|key|token)[a-z_-]*)")


def declared_secret(text: str, start: int, end: int) -> list[Span]:
    """The value after a type or an operator such as `?=`. The match ends where it starts."""
    name, value = _name_before(text, start, end), _value_at(text, end)
    if not value or not secret_value(name, written := text[slice(*value)]):
        return []
    is_quoted = text[value[0] - 1] in "\"'`"
    if is_quoted and "pass" in name and not _SECRET_WORD.search(written):
        return [value]
    is_secret = _is_key(written) or (looks_random(written) and not _PLAIN.fullmatch(written))
    return [value] if is_secret else []


def paired_secret(text: str, start: int, end: int) -> list[Span]:
    """The second of two arguments, of which the first is named like a secret."""
    first = name_start(text, start)
    if _SETTER.search(text, max(0, first - _NEARBY), first):
        return declared_secret(text, start, end)
    return generated_secret(text, start, end)


def generated_secret(text: str, start: int, end: int) -> list[Span]:
    """The value after a name or a sign that only hints at a secret, if it looks like a key."""
    value = _value_at(text, end)
    return [value] if value and generated_value(_name_at(text, start), text[slice(*value)]) else []


def generated_value(name: str, value: str) -> Span | None:
    if HARMLESS_NAME.search(name) or _NO_SECRET.search(name) or not _is_key(value):
        return None
    if name.strip("0123456789_") == "key" and not re.search(
        "[g-z].*[A-Z]|[A-Z].*[g-z]", value[:100]
    ):
        return None  # Under this name alone, a hash or a UUID is most often an id.
    return secret_value("secret", value)


def hinted_value(name: str, value: str) -> Span | None:
    """The span of a value in data whose key only hints at a secret, if it looks like a key."""
    is_id = name.endswith("key") and not _ISSUED_KEY.search(name)
    return None if is_id else generated_value(name, value)


def xml_secret(text: str, start: int, end: int) -> list[Span]:
    """The value of an element whose tag, or whose `key` or `name`, is named like a secret."""
    opening = text.rfind("<", max(0, start - _LONGEST_TAG), start)
    if opening < 0 or text[opening + 1] == "/":
        return []
    is_in_key = text.startswith("<key>", opening)  # A property list names a value in this way.
    start, end = opening, text.index(">", start) + 1
    attributes = {each[1].lower(): each for each in _ATTRIBUTE.finditer(text, start, end)}
    names = [attributes[each][3] for each in ("key", "name") if each in attributes]
    name = snake_case(names[0]) if names else _name_at(text, start + (5 if is_in_key else 1))
    if not _XML_NAME.search(name):
        return []
    if "value" in attributes:
        first, last = attributes["value"].span(3)
    elif text[end - 2] != "/" and (content := _CONTENT.match(text, end)):
        first, last = content.span(1)
    else:
        return []
    value = text[first:last]
    # A translation has a name such as "password" too, and a word or a sentence as its value.
    is_label = "value" not in attributes and names and not looks_random(value)
    return [(first, last)] if not is_label and secret_value(name, value) else []


def positional_secret(text: str, start: int, end: int) -> list[Span]:
    """An argument in a password's place, unless it is a word, as in a test or a sentence."""
    value = text[start:end]
    is_word = _WORD_OR_SAMPLE.fullmatch(value) and not _is_key(value)
    return [(start, end)] if not is_word and secret_value("password", value) else []


def dsn_password(text: str, start: int, _end: int) -> list[Span]:
    """The password in the `user:password` before the `@` of a Go driver's data source name."""
    found = _DSN.search(text, _word_start(text, start), start)
    return password_word(text, *found.span(1)) if found else []


def pgpass_password(text: str, start: int, end: int) -> list[Span]:
    """The end of `port:database:user:password`. After an unusual port, it must look like a key."""
    found = _PGPASS.match(text, start, end)
    has_host = _PGPASS_HOST.fullmatch(text, _word_start(text, start), start)
    is_secret = has_host and found and (found["usual"] or _is_key(found[2]))
    return password_word(text, *found.span(2)) if found and is_secret else []


def terraform_default(text: str, start: int, end: int) -> list[Span]:
    """The default of the variable whose name is the match."""
    name, found = snake_case(text[start:end]), _DEFAULT.match(text, end)
    judge = generated_value if name.endswith("key") else secret_value
    return [found.span(1)] if found and judge(name, found[1]) else []


def session_cookies(text: str, start: int, end: int) -> list[Span]:
    return [each.span(1) for each in _SESSION.finditer(text, start, end) if _is_key(each[1])]


def azure_key(text: str, start: int, end: int) -> list[Span]:
    """A key whose signature is at `start`. A pattern for what precedes it would slow all others."""
    first = start - 52
    return [(first, end)] if first >= 0 and _AZURE_START.fullmatch(text, first, start) else []


def maxmind_key(text: str, start: int, end: int) -> list[Span]:
    first = start - 36
    return [(first, end)] if first >= 0 and _MAXMIND_START.fullmatch(text, first, start) else []


def twitter_token(text: str, start: int, end: int) -> list[Span]:
    """A bearer token, unless its run of A's is a stretch of zeros in other base64."""
    is_data = "AAAA" in text[start + 48 : end] or text.endswith(("+", "/"), 0, start)
    return [] if is_data or text.startswith(("+", "/"), end) else [(start, end)]


def generated(text: str, start: int, end: int) -> list[Span]:
    """A match of a format whose prefix is so short that a name in code could have it."""
    return [(start, end)] if is_generated(text[start:end]) else []


def _word_start(text: str, at: int) -> int:
    """The start of the word that ends here. A pattern that matched it would slow all others."""
    word = _WORD.match(text[max(0, at - _LONGEST_WORD) : at][::-1])
    return at - (word.end() if word else 0)


def _is_key(value: str) -> bool:
    is_long = len(value) >= _SHORTEST_GENERATED
    return is_long and bool(_KEY.fullmatch(value)) and is_generated(value)


def _name_before(text: str, start: int, end: int) -> str:
    """The secret's name in a match, which may start with a keyword such as `#define`."""
    word = _SECRET_WORD.search(text, start, end)
    return _name_at(text, word.start() if word else start)


def _name_at(text: str, at: int) -> str:
    name = _NAME.match(text, max(name_start(text, at), at - 100))
    return snake_case(name[0] if name else "").strip("_")


def _value_at(text: str, end: int) -> Span | None:
    """The value that starts here, within any quotes and any call such as `SecretStr(…)`."""
    found = _VALUE_START.match(text, end)
    return found.span(found.lastgroup or 0) if found else None
