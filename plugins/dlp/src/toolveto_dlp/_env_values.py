"""Which values in an env file are secrets, and which are ordinary settings."""

import io
import re
from collections.abc import Collection, Iterator
from urllib.parse import unquote

from toolveto_dlp._known import DISTINCTIVE
from toolveto_dlp._lazy import lazy_pattern
from toolveto_dlp._names import snake_case
from toolveto_dlp._randomness import is_generated
from toolveto_dlp._secrets import is_placeholder, looks_random

#: A value with no telling name must be this long, and a part of a value longer still.
_SHORTEST_UNNAMED, _SHORTEST_PART = 12, 16
_SECRET_NAME = lazy_pattern(
    r"(?:(?<!by)pass(?:word|wd|phrase|code)?|pwd?|secret(?:_key(?:_base)?)?|salt|pepper|_pin)"
    r"(?:_?\d+)?\Z"
)
_KEY_NAME = lazy_pattern(r"(?:key|token|auth|credential|cred)s?(?:_?\d+)?\Z")
# Bundlers send the variables with these prefixes to the browser.
_PUBLIC_NAME = lazy_pattern(
    r"""\A(?:(?:next|nuxt|expo)_public|public|vite|react_app|vue_app|gatsby|storybook)_
    | (?:public|publishable|pub|site)_?key
    | (?:\A|_)(?:sha|commit|revision|version|release|digest|checksum|model|region|bucket|image|tag
        |host|hostname|domain|arn)\Z""",
    re.VERBOSE,
)
_ORDINARY = lazy_pattern(
    r"""(?:~|\.\.?|/[a-z_.-]+|\$\{?\w+\}?)/[\w./ @-]* | [A-Za-z]:[\\/].* | [\w./-]+/[\w.-]+\.\w{1,5}
    | (?:[\w.+-]+@)?(?:[a-z\d-]+\.)+[a-z]{2,12}(?::\d+)? | [\d.:]+\.[\d.:]+
    | \$\w+ | \$\{[^}]*\} | \$\(.*\) | (?:ssh-\w+|ecdsa-[\w-]+)[ ].*
    | -----BEGIN[ ](?:CERTIFICATE|[A-Z ]*PUBLIC[ ]KEY)(?!(?s:.*)PRIVATE)(?s:.*)""",
    re.VERBOSE,
)
# A password may look like a host or an address, so under its name only these are ordinary.
_POINTER = lazy_pattern(r"[/~]|\.\.?/|[A-Za-z]:[\\/]|\$(?:[{(]|[A-Z_][A-Z\d_]*\b|[a-z]+_[a-z_]+\b)")
# A URL with no scheme, as Go's database drivers take: `user:password@tcp(host)/name`.
_DSN = lazy_pattern(r"[\w.-]++:(?!//)\S+@(?:\w++\([^\s()]*+\)|[\w.:-]*+)/\S*")
_URL = lazy_pattern(
    r"(?:[a-z][\w+.:-]*://(?:(?P<user>[^\s:/@]*+)(?::(?P<password>\S+))?@)?[^\s/?;@]*+(?![^/?;])"
    r"|[a-z][\w+.:-]*://)(?P<rest>\S*)"
)
_SETTING = lazy_pattern(r"""(?<![\w.-])([\w.-]++)["']?[ \t]*[=:][ \t]*["']?([^\s"';&,]+)""")
_PART = lazy_pattern(rf"[\w+/-]{{{_SHORTEST_PART},}}=*")
_SEGMENT = lazy_pattern(rf"[\w-]{{{_SHORTEST_PART},}}")
_WORDS = lazy_pattern(r"[A-Za-z]+(?:[_.-][A-Za-z]+)*")
# A mask decides what an approver sees, so a value that reads as a command line is never one secret.
# A number after `&` is no program.
_PHRASE = lazy_pattern(r"\w(?:[^\s;|&`<>]|&\d+(?= ))*(?: \w[^\s;|&`<>/]*)+")


def variables_in(text: str) -> Iterator[tuple[str, str]]:
    """Each name and value, also those in comments and broken lines, which `grep` shows as well."""
    # `dotenv_values` would drop a repeated name, and log a broken line.
    from dotenv.parser import parse_stream

    for name, value, (written, _), _ in parse_stream(io.StringIO(text, newline=None)):
        if name and value:
            yield name, value.strip("`")  # Node's dotenv takes backticks as quotes.
            continue
        for setting in _SETTING.finditer(written):
            yield setting[1], setting[2]


def secrets_in(text: str, examples: Collection[str]) -> Iterator[str]:
    """The secret values of an env file, and their secret parts. `examples` are never secret."""
    for name, value in variables_in(text):
        if value not in examples:
            found = _secrets_of(snake_case(name), value.strip())
            yield from (each for each in found if len(each) >= DISTINCTIVE and each not in examples)


def _secrets_of(name: str, value: str) -> Iterator[str]:
    if _PUBLIC_NAME.search(name) and not _SECRET_NAME.search(name) and "@" not in value:
        return
    if url := _URL.fullmatch(value):
        yield from _secrets_of_url(name, url)
        return
    if _DSN.fullmatch(value) and (url := _URL.fullmatch(f"dsn://{value}")):
        yield from _secrets_of_url(name, url)
    is_named = _SECRET_NAME.search(name)
    may_be_password = is_named and (is_generated(value) or not _POINTER.match(value))
    if _ORDINARY.fullmatch(value) and not may_be_password:
        return
    if _is_secret(name, value):
        yield value
    elif is_named:
        words = filter(looks_random, value.split())
        yield from (word for word in words if _is_secret(name, word) and not _POINTER.match(word))
    # A value may be a list, JSON or a connection string, or be printed a line at a time.
    yield from filter(is_generated, _PART.findall(value))
    yield from _secret_settings(value)


def _secrets_of_url(name: str, url: re.Match[str]) -> Iterator[str]:
    """The credentials in a URL. They are hidden alone, so that its host stays readable."""
    password = url["password"] or ""
    if _is_secret("password", password):
        yield from (password, unquote(password))
    elif len(password) < DISTINCTIVE and re.search(r"\D\d|\d\D", password):
        yield f"{url['user']}:{password}@"  # Too short to be looked for alone.
    if _is_secret("", url["user"] or ""):
        yield url["user"]
    yield from _secret_settings(url["rest"])
    if re.search("hook|rpc|secret|private", f"{name} {url[0]}"):
        yield from filter(is_generated, _SEGMENT.findall(url["rest"]))


def _secret_settings(value: str) -> Iterator[str]:
    for name, setting in _SETTING.findall(value):
        name = snake_case(name)
        if (_SECRET_NAME.search(name) or _KEY_NAME.search(name)) and _is_secret(name, setting):
            yield from (setting, unquote(setting))


def _is_secret(name: str, value: str) -> bool:
    if len(value) < DISTINCTIVE or is_placeholder(value) or re.search(r"\$\{\w", value):
        return False
    is_named = bool(_SECRET_NAME.search(name))
    if any(map(str.isspace, value)):
        return is_named and bool(_PHRASE.fullmatch(value))
    if _WORDS.fullmatch(value) and not is_generated(value):
        # A short word, such as `postgres`, is all over a project.
        return is_named and len(value) >= _SHORTEST_UNNAMED
    if is_named or (_KEY_NAME.search(name) and not re.fullmatch(r"[a-z_:.-]+\d{0,2}", value)):
        return True
    return len(value) >= _SHORTEST_UNNAMED and is_generated(value)
