"""What stands in for a hidden env file: its keys, with values that let a program start.

A made-up value depends only on the key and on the kind of the real value, such as a number or a
URL of some scheme.
"""

import io
import re
import zlib
from collections.abc import Iterator, Sequence

HEADER = b"# toolveto hides this file's values in the sandbox. These are placeholders.\n"

_ENV_FILE = re.compile(r"\.env(?:rc)?(?:[._-].*)?|.+\.env|\.dev\.vars(?:\..+)?|\.flaskenv")
_OTHER_FORMAT = re.compile(r"\.(?:json|ya?ml|toml|php|py|[cm]?[jt]s|gpg|age|enc)\Z")
_EXAMPLE_ENDINGS = (
    ".example",
    ".sample",
    ".template",
    ".dist",
    ".defaults",
    "-example",
    "_example",
)

_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_ASSIGNMENT = re.compile(rf"(?:export[ \t]+)?({_KEY.pattern})[ \t]*=[ \t]*(.*)", re.DOTALL)
#: The values that go on over several lines for some loaders, though not for python-dotenv.
_LONG_VALUE = re.compile(
    r"""-----BEGIN .*? (?:-----END|\Z)
    | =[ \t]*`[^`]*`
    | =[ \t]*(?P<triple>\"{3}|'{3}) .*? (?:(?P=triple)|\Z)
    | =[ \t]*(?P<quote>["']?)(?:[{\[]|\$?\()[ \t]*\n .*? (?:[}\])](?P=quote)[ \t]*\n(?![ \t])|\Z)
    | (?:[ \t]|cat)<<-?[ \t]*["']?(?P<end>\w+) .*? (?:\n\s*(?P=end)\b|\Z)
    | (?:\\\n[^\n]*?(?=\\?\n|\Z))+""",
    re.VERBOSE | re.DOTALL,
)
_SHELL_WORD = re.compile(r"""(?:"[^"]*+"|'[^']*+'|[^"'\n])*+(?=\n|\Z)""")
_ENDS_IN_BASE64 = re.compile(r"[\w+/-]{16}")
_WORDS = re.compile(r"[A-Z][A-Z\d]*(?:_+[A-Z\d]+)+|[a-z][a-z\d]*(?:_+[a-z\d]+)+")
_GENERATED = re.compile(r"(?:\d+[A-Za-z]+){3}|[A-Za-z\d]{40}")
#: A made-up value for one of these would break the program that loads it.
_OF_THE_MACHINE = re.compile(
    r"(?i)HOME|SHELL|TMPDIR|LANG|LC_ALL|IFS|(?:PYTHON|NODE_|GO|CLASS|LD_LIBRARY_)?PATH|LD_PRELOAD"
    r"|NODE_OPTIONS|JAVA_\w*(?:HOME|OPTS|OPTIONS)|(?:HTTPS?|ALL|NO)_PROXY"
)

_URL = re.compile(r"((?:jdbc:)?[a-z][a-z\d+]{1,24})://.*|(file|sqlite):.*", re.DOTALL)
#: Each kind of value, by a pattern for the whole of it, and what stands in for it.
_KINDS = [
    (re.compile(pattern, re.DOTALL), stand_in)
    for pattern, stand_in in [
        (r"", ""),
        (r"True|False", "False"),
        (r"(?i)true|false", "false"),
        (r"(?i)yes|no", "no"),
        (r"(?i)on|off", "off"),
        (r"[01]", "1"),
        (r"-?\d{1,20}", "10"),
        (r"-?\d+\.\d+", "1.0"),
        (r"\d+(?:ms|[smhd])", "60s"),
        (r"\{.*", "{}"),
        (r"\[.*", "[]"),
        (r"localhost|\d+(?:\.\d+){3}", "127.0.0.1"),
        (r"(?:localhost|[\w-]+(?:\.[\w-]+)+):\d{2,5}", "localhost:3000"),
        (r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+", "placeholder@example.com"),
        (r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", "00000000-0000-4000-8000-000000000000"),
        # Ciphers refuse a key of another size or encoding.
        (r"(?i)[\da-f]{32}", "0" * 32),
        (r"(?i)[\da-f]{64}", "0" * 64),
        (r"[\w+/-]{43}=", "A" * 43 + "="),
        (r"base64:.*", "base64:" + "A" * 43 + "="),
    ]
]
#: A valid word for each setting that takes only a few, by a pattern for the end of its key.
_SETTINGS = [
    (re.compile(rf"(?:\A|_)(?:{pattern})\Z"), word)
    for pattern, word in [
        (r"ENV|ENVIRONMENT|STAGE", "development"),
        (r"LOG(?:GING)?_?LEVEL|RUST_LOG", "info"),
        (r"HOSTS?|HOSTNAME|DOMAIN", "localhost"),
        (r"TZ|TIME_?ZONE", "UTC"),
        (r"LOCALE|LANGUAGE", "en"),
        (r"REGION", "us-east-1"),
        (r"JWT_ALGORITHM", "HS256"),
        # Libraries refuse a short signing key.
        (r"SECRET|KEY|KEY_BASE|SALT", "placeholder-" * 3 + "placeholder"),
    ]
]
_PORTS = range(20_000, 30_000)
_LOCAL_PORT = re.compile(r"[/@](?:localhost|127\.0\.0\.1):(\d+)(?:/|\Z)")
_NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./-]*", re.ASCII)
_REFERENCE = re.compile(r"\$\{\w+\}")


def example_names(name: str) -> Sequence[str]:
    """The names that an env file's example may have, the likeliest first."""
    if not _is_env_file(name):
        return ()
    names = [stem + ending for stem in (name, ".env") for ending in _EXAMPLE_ENDINGS]
    return [each for each in dict.fromkeys([*names, "example.env", "env.example"]) if each != name]


def placeholder_text(name: str, content: bytes, example: bytes) -> bytes | None:
    """An env file with none of its values or comments. None if the name is not an env file's."""
    if not _is_env_file(name):
        return None
    examples = dict(_settings_in(example))
    lines = []
    for key, value in dict(_settings_in(content)).items():
        if _OF_THE_MACHINE.fullmatch(key):
            continue
        made_up = _made_up(key, value)
        given = examples.get(key, "")
        # An example such as `PORT=<your port>` would not start the program.
        is_usable = given and (_kind_of(value) in (None, "text", _kind_of(given)))
        if not (written := is_usable and _quoted(given)):
            if value.isdecimal() and key.upper().endswith("PORT"):
                made_up = _port_for(value)
            written = _quoted(made_up)
        lines.append(f"{key}={written}\n")
    return HEADER + "".join(lines).encode()


def _is_env_file(name: str) -> bool:
    return bool(_ENV_FILE.fullmatch(name)) and not _OTHER_FORMAT.search(name)


def _settings_in(content: bytes) -> Iterator[tuple[str, str]]:
    """Each key and value, apart from the lines that may be the rest of an earlier value."""
    from dotenv.parser import parse_stream

    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read()
    long_values = _LONG_VALUE.finditer(text)
    long_value = next(long_values, None)
    end = broken_until = 0
    for key, value, (written, _), is_broken in parse_stream(io.StringIO(text)):
        end += len(written)
        start = end - len(written.lstrip())
        while long_value and long_value.end() <= start:
            long_value = next(long_values, None)
        if start < broken_until or (long_value and long_value.start() < start):
            continue
        if is_broken and (assignment := _ASSIGNMENT.match(text, start, end)):
            # A shell reads a value with more quotes in it, up to a line's end that is outside all.
            key, value = assignment[1], assignment[2].strip().strip("\"'")
            if word := _SHELL_WORD.match(text, assignment.start(2)):
                broken_until = word.end()
        if key and value is not None and _is_key(key, value, text[max(0, start - 80) : start]):
            yield key, value.strip("`")  # Node takes backticks as quotes.


def _is_key(key: str, value: str, before: str) -> bool:
    """Whether a name is a key, and not the last line of wrapped base64, which ends in `=`."""
    if not _KEY.fullmatch(key) or _GENERATED.search(key) or (value and not value.strip("=")):
        return False
    return bool(value or _WORDS.fullmatch(key) or not _ENDS_IN_BASE64.match(before.rstrip()[-16:]))


def _kind_of(value: str) -> str | None:
    """The kind of a value, as far as a program may refuse another. None for an empty one."""
    if not value:
        return None
    if _URL.fullmatch(value):
        return "url"
    if re.fullmatch(r"(?i)true|false|yes|no|on|off|-?\d{1,20}(?:\.\d+)?", value):
        return "number or switch"
    return "json" if value[0] in "{[" else "text"


def _made_up(key: str, value: str) -> str:
    if url := _URL.fullmatch(value):
        made_up, local = _made_up_url(key, url[1] or url[2]), _LOCAL_PORT.search(value)
        return (
            made_up.replace("localhost", f"localhost:{_port_for(local[1])}") if local else made_up
        )
    for kind, stand_in in _KINDS:
        if kind.fullmatch(value):
            return stand_in
    word = next((word for ending, word in _SETTINGS if ending.search(key.upper())), "placeholder")
    # Python's logging takes only capitals, and Node's loggers only small letters.
    return word.upper() if word == "info" and value.isupper() else word


def _port_for(real: str) -> str:
    """The same in every file, so that a project's servers do not collide, and find each other."""
    return str(_PORTS[zlib.crc32(real.encode()) % len(_PORTS)])


def _made_up_url(key: str, scheme: str) -> str:
    if scheme.startswith("sqlite"):
        return f"{scheme}:////tmp/placeholder.db"
    if scheme == "file":
        return "file:///tmp/placeholder"
    if scheme in ("http", "https", "ws", "wss"):
        is_dsn = key.upper().endswith("DSN")  # Sentry refuses one with no key or project.
        return f"{scheme}://placeholder@localhost/1" if is_dsn else f"{scheme}://localhost"
    if scheme.startswith(("redis", "valkey")):
        return f"{scheme}://localhost/0"
    if scheme.startswith("jdbc:"):
        return f"{scheme}://localhost/placeholder"
    # A `+srv` address is looked up in DNS, where localhost has no such record.
    return f"{scheme.removesuffix('+srv')}://placeholder:placeholder@localhost/placeholder"


def _quoted(value: str) -> str | None:
    """A value as python-dotenv, Node and a shell all read it. None if there is no such spelling."""
    if _NEEDS_NO_QUOTES.fullmatch(value):
        return value
    if not re.search(r"['\\\0\r]|\$\{", value):
        return f"'{value}'"
    return None if re.search(r'["\\`$\0\r]', _REFERENCE.sub("", value)) else f'"{value}"'
