"""The checks for credentials that have no format, and are known by their name or place."""

import re
from collections.abc import Iterator

from toolveto_dlp._findings import STAND_IN, Span, has_stand_in
from toolveto_dlp._lazy import lazy_pattern
from toolveto_dlp._names import Wanted, csv_cells, snake_case
from toolveto_dlp._randomness import is_generated

_NEARBY = 80
_USUAL_NAME = 64
_NAME = lazy_pattern(r"[\w.-]*")
_SHORTEST = 4
_SHORTEST_LABELLED = 12
_MENTION = lazy_pattern(r"(?i:pass|pwd|secret|token|key|cred|auth)")
_BARE = r"""(?:(?!\\[nr"])[^\s\x00"'`])"""
# A bare value is judged by its text up to a little past the next name of a secret, which is judged
# in its turn. Otherwise a long run of names would be read again for each.
_JUDGED = rf"{_BARE}{{1,200}}+(?:(?!{_MENTION.pattern}){_BARE})*+{_BARE}{{0,50}}+"
_ASSIGNMENT = lazy_pattern(
    rf"""(?:(?P<label>(?i:[a-z]++[ ]key))|[\w.-]*+)
    (?P<closed>\\*["']\]?)?(?P<sign>[ \t\xa0]*(?:=>|:=|[=:>])[ \t\xa0]*|[ ])
    (?: [bru]?(?P<quote>\\*["'`])(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n\\]))++)
        (?=(?P=quote))
      | [|>][+-]?\r?\n(?P<indent>[ \t]+)(?P<block>\S++(?:\r?\n(?P=indent)\S++)*+)(?=\r?\n|\Z)
      | (?P<bare>{_JUDGED}) )""",
    re.VERBOSE,
)
_MARKED_LABEL = lazy_pattern(
    rf"""(?:(?i:[a-z]++[ ]key)|[\w.-]*+)(?P<sign>(?:\*\*|\]):|:(?:\*\*|\]))[ \t\xa0]++
    [`"']?(?P<value>{_BARE}++)""",
    re.VERBOSE,
)
_LINE_START = lazy_pattern(r"(?:\A|[\r\n\0\ufeff]|\\n)[ \t\d:>+→-]*\Z")
_LINE_END = lazy_pattern(r"[ \t]*(?:[\r\n\0]|\\[rn]|\Z)|[ \t]+#")
_NEXT_SETTING = lazy_pattern(r"[&;,](?=[\w .-]{1,40}=|\w+:)|[&;,]\Z|</")
# Masks decide what an approver sees, so a value must not take in the command after it.
_NEXT_COMMAND = lazy_pattern(r"(?:;|&&|\|\|?|&(?=[\w./~-]+ ))[a-z./~][a-z./~_-]+\d?(?![^\s;&|<>])")
_END_OF_VARIABLE = lazy_pattern(rf"(?!{_BARE})|{_NEXT_COMMAND.pattern}")
_END_OF_SETTING = lazy_pattern(rf"{_END_OF_VARIABLE.pattern}|{_NEXT_SETTING.pattern}")
_SHELL_SYNTAX = lazy_pattern(r"[;|&`<>\n]")
# In `docker run --name mysql -p3306:3306`, the program is only a name.
_FLAG_OR_PORTS = lazy_pattern(r"-|[\d.]+(?::\d+)+\Z")
_QUOTED_WORD = lazy_pattern(r"""(\\*+["'])(.*)\1""")
_QUOTED_USER = lazy_pattern(r"""(["'])[^"':]*\1:""")
_REST_OF_PHRASE = lazy_pattern(r"(?: [a-z0-9]{3,}+){2,}+(?=\r?\n|\Z)")
_REST_OF_SETTING = lazy_pattern(r"[\w ]++(?=;[\w ]+=)")

# Names that end like a secret's and are not one.
HARMLESS_NAME = lazy_pattern(
    r"""(?:page|next|prev|previous|continuation|pagination|cursor|sync|cancel|cancellation|resume
        |idempotency|max|min|num|total|input|output|prompt|completion|eos|bos|pad|unk|sep|cls|mask
        |start|end|stop|special|public|public_key|publishable)_?(?:tokens?|api_?key)\Z
    | (?:\A|_)(?:is|has|use|show|hide|require|requires|allow|no|existing)_[a-z]+\Z
    | [a-z]pass(?:e?s)?\Z(?<!dbpass)(?<!sshpass)(?<!storepass)(?<!keypass) | \A(?:old)?pwd\Z""",
    re.VERBOSE,
)
# Names that are as often something else, so that the value has to look random.
_VAGUE_NAME = lazy_pattern(r"(?:\A|_)pass\Z|(?:token|auth|credential|s)\Z")
_CLEAR_NAME = lazy_pattern(r"(?:(?:access|auth|api|refresh|bearer|secret|bot)_?token|_pass)\Z")
_REFERENCE = lazy_pattern(
    r"""\$[{(] | \{\{ | \{[\w.\[\]'"]*\} | %\(\w+\)s | \#\{ | <% | `.*`
    | \A(?: \$(?:[A-Z_][A-Z0-9_]*|[a-z_][A-Za-z_]*|env:\w+|\d)\Z | %\w+%\Z | (?:%[sr]\W?)+\Z
          | <.*>\Z | \[.*\]\Z | [*&!][A-Za-z_-]+\Z | [A-Z]+(?:_[A-Z]+\d?)+\Z
          | (?:~|\.\.?)/ | /[a-z_.-]+/[\w./-]*\Z | [a-z][a-z0-9+]*://
          | (?:arn|env|file|vault|ref): | ENC[\[(] )""",
    re.VERBOSE,
)
_PLACEHOLDER = lazy_pattern(
    r"""(?:[a-z]{1,8}[_-])*(?:x{3,}|\*{3,}|\.{3}|…|•+) | \W+ | (.)\1+ | .*\.\.\.
    | (?:your|enter|insert|replace|example|placeholder|dummy|sample)[a-z _-]* | [a-z_-]+[_-]here
    | change[_-]?(?:me|this|it) | (?:my|the|some|a)[_-](?:api[_-]?)?(?:password|secret|token|key)
    | pass(?:word|wd)? | pwd | secret | token | api[_-]?key | todo | tbd
    | redacted | hidden | masked
    | none | null | nil | undefined | true | false | yes | off | empty | unset | not[_\ ]set | n/a
    | required | optional | default | enabled | disabled | unknown | include | same-origin | omit
    | str(?:ing)? | bytes | bool(?:ean)? | number | text | object | read | write | inherit | latest
    | [~^>=<v]*\d+(?:\.[\dx*]+){1,3}(?:[+-][\w.]+)? | (?:workspace|npm):.* | \d{4}-\d\d-\d\d.*""",
    re.VERBOSE | re.IGNORECASE,
)
_CODE = lazy_pattern(r"[*&!@-]*[A-Za-z_][\w.?:>-]*+(?:[(\[<].*)?[)\]},;:.]*")
_BIT_FLAG = lazy_pattern(r"0x0*[1248]0*")
_CALL = lazy_pattern(r"[A-Za-z_][\w.:]*(?:\(.*[(),;]|\[.*[\[\],;]|[(\[][a-z_.]*\)?)")
_DOTTED = lazy_pattern(r"[A-Za-z_]\w*(?:(?:\??\.|->|::)[A-Za-z_]\w*)+[)\]},;:]*")
# Minified code has no spaces, so that an expression and all that follows it look like one value.
_MINIFIED = lazy_pattern(
    r"""=?=[=!]? (?:[a-z]{1,2}|null|void)\b | ![01](?=[,;)}&|:])
    | function[(*] | (?:async)?[\w$]{0,2}=>
    | !{0,2}(?:this|null|void|[A-Za-z_$][\w$]?(?=\??\.[A-Za-z_$#]))(?:\??\.\#?[A-Za-z_$][\w$]*+)*+
      (?:\|\||&&|[!=]=|[?,;)}(\[+])
    | this\.\#\w | !{0,2}[A-Za-z_$][\w$]?(?:\|\||&&|\?\?|[!=]==|[,;]this\.|\)[{;,)]|\}[,;)}])""",
    re.VERBOSE,
)
_SHORT_NAME = lazy_pattern(
    r"[A-Za-z_$][\w$]{0,2}(?:\.[A-Za-z_]++)*+(?:[,;)}]|\?[.?]?[A-Za-z_]|=[\w$]+[,;.(])"
)
_WORDS = lazy_pattern(r"[A-Za-z]+(?:[ _.-][A-Za-z]+)+[ .:!?]*")
_SENTENCE = lazy_pattern(r"[A-Z][a-z]* [a-z]+(?: [a-z]+|\Z)|.*\b(?:the|is|be|to|of|not|for) ")
_FILE_OR_CIPHER = lazy_pattern(r"\.(?:pem|key|pub|crt|der|p8|p12|pfx|json)\Z|\A(?:RSA|AES|ECDSA)-")
_ROUTE = lazy_pattern(r"(?=.*(?:pass|secret|token|auth|login|reset|forgot))(?:/:?[a-z_-]++)++/?")
_ACTION_TYPE = lazy_pattern(r"(?:@*+[A-Za-z_-]++/)++([A-Za-z_]++)")
_TLS_SECRETS_NAME = lazy_pattern(r"(?:[a-z]++-)+(?:tls|certs?|certificate|credentials)")
# "Password" as other languages' forms label it, with a word or two such as "new" around it.
_TRANSLATION = lazy_pattern(
    r"""(?=[^a-z])(?:[^\W\d]++[ ]){0,2}(?i:passwort|kennwort|contraseña|mot[ ]de[ ]passe|senha
        |palavra-passe|wachtwoord|lösenord|adgangskode|passord|salasana|hasło|heslo|jelszó|şifre
        |parola|пароль|kata[ ]sandi|mật[ ]khẩu|密码|密碼
        |パスワード|비밀번호)(?:[ ][^\W\d]++){0,2}""",
    re.VERBOSE,
)
_PASSWORD_VARIABLE = lazy_pattern(r"(?:[a-z]++_)+(?:pw|hash)\d?|hashed_[a-z_]++\d?")
_LETTER, _DIGIT = re.compile(r"[A-Za-z]"), re.compile(r"\d")
_CASE_CHANGE = lazy_pattern(r"[a-z][A-Z]")

_PRINTED_ITEM = lazy_pattern(
    r"""\s*(?:["']?\d+["']?: ?)?(?:(["'])((?:(?!\1)[^\\\n]|\\.)*+)\1|None|null|nan)"""
    r"(?:,|(?=[\]}]))"
)
_INPUT = lazy_pattern(r"input_value=(.{1,200}?), input_type=")
# The line above a pydantic error has the field's path, then any positions and types of a union.
_ERROR_PLACE = lazy_pattern(
    r"\b(\w++)(?:\.(?:\d+|str|int|bytes)\b)*+(?:\.[\w-]++\[.*+)?\n  .*\[type=(\w+), \Z"
)
# pydantic prints a long input as its first 25 bytes, three dots and its last 24.
_ELIDED = lazy_pattern(r"(?P<head>[^'\"].{5,24})\.\.\.(?P<tail>.{6,24})")
_CUT_VALUE = lazy_pattern(r"""(\w+)(?:': |=)['"]([^'"]+)\Z""")
_CUT_NAME = lazy_pattern(r"""(?:(\w*)(?:'?: |=)| ?)['"]([^'"]+)['"]|([^'"\s]{4,})['"](?!:)""")
_PLAIN_WORD = lazy_pattern(r"[A-Z]?[a-z]{1,12}|[\w-]*(?:[./][a-z_-]+)+/?")
_SECRET_NAMES = ("password", "passwd", "passphrase", "secret", "api_key", "secret_key", "api_token")
_SECRET_NAME = lazy_pattern(
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|(?:api|secret|private)_?key)s?\Z"
)

_HEADER = lazy_pattern(r"""(?i)(?:authorization\W+?(?=[\w$<{]))?""")
_SCHEME = lazy_pattern(r"\s*(?:(?P<scheme>[A-Za-z][\w-]++) +)?(?P<value>[\w+/=.~:-]{6,})")
_SCHEMES = frozenset({"bearer", "basic", "token", "bot", "apikey", "api-key", "negotiate", "ntlm"})


def secret_value(key: str, value: str) -> Span | None:
    """The span of a whole value, unless it is a reference, a placeholder or prose."""
    if HARMLESS_NAME.search(key) or not _is_literal(value) or _is_about_a_secret(key, value):
        return None
    if _VAGUE_NAME.search(key) and not _CLEAR_NAME.search(key):
        is_secret = looks_random(value) and " " not in value
    elif " " in value:
        is_prose = _MENTION.search(value) or _SENTENCE.match(value) or value.endswith((".", ":"))
        is_secret = "pass" in key and not is_prose and not _SHELL_SYNTAX.search(value)
    elif _WORDS.fullmatch(value) and snake_case(value).endswith(key.rpartition("_")[2]):
        # The value names the secret, as in {"token": "access_token"}. A password may too.
        is_secret = "pass" in key and "-" in value
    else:
        is_secret = True
    return (0, len(value)) if is_secret else None


def _is_about_a_secret(key: str, value: str) -> bool:
    """Whether a value is a route, an action type, a translation or the name of a TLS secret."""
    if action := _ACTION_TYPE.fullmatch(value):
        return key.endswith(snake_case(action[1])) and bool(_MENTION.search(action[1]))
    is_name = key == "secret" and _TLS_SECRETS_NAME.fullmatch(value)
    is_text = is_name or _ROUTE.fullmatch(value) or _TRANSLATION.fullmatch(value)
    return bool(is_text) and not is_generated(value)


def assigned_secret(text: str, start: int, end: int) -> list[Span]:
    """The value in `name = value`, `name: value` and the like, if it is data and not code."""
    is_element = text[start] == "<"
    start += is_element
    if marked := _MARKED_LABEL.match(text, start):
        return _after_a_marked_label(text[name_start(text, start) : marked.start("sign")], marked)
    found = _ASSIGNMENT.match(text, start)
    if not found:
        return []
    start = name_start(text, start)
    before = text[max(0, start - _NEARBY) : start]
    key = text[start : found.start("closed" if found["closed"] else "sign")]
    if before.endswith("\\") and key[0] in "nrt":
        before, key = before + key[0], key[1:]
    kind = found.lastgroup or "bare"
    first, last = found.span(kind)
    if key == "PASS" and found["sign"] != "=":  # PASS is also a test's outcome.
        return []
    if kind == "quoted" and _closes_a_string(before, found):
        return []
    is_variable = key.isupper() and found["sign"] == "="
    ending = _END_OF_VARIABLE
    if kind == "bare":
        starts_line = bool(_LINE_START.search(before))
        if not (is_variable and starts_line and not text.endswith(";", first, last)):
            ending = _END_OF_SETTING
            cut = _NEXT_SETTING.search(text, first, last)
            last = cut.start() if cut else last
        if command := _NEXT_COMMAND.search(text, first, found.end() + 1):
            last = min(last, command.start())
        is_setting = is_variable or is_element or before.endswith(("?", "&", ";")) or key[0] == "-"
        if not is_setting and _is_code(found, key, text[first:last], before):
            return []
        if _CALL.fullmatch(found["bare"]) or text[first] in "([{":
            return []
        if not is_variable and _is_minified(text, first, before, key):
            return []
        if found["sign"] == " " and not looks_random(text[first:last]):
            return []
        last = _end_of_words(text, last, key, before, found["sign"])
    name_of_key = snake_case(key).lstrip("_")
    if is_variable and name_of_key.endswith("_token") and not HARMLESS_NAME.search(name_of_key):
        name_of_key = "api_token"
    elif name_of_key == "pwd" and before.endswith(";"):
        name_of_key = "password"
    value = text[first:last].partition("\n")[0].rstrip("\r")
    if not secret_value(name_of_key, value):
        return []
    if found["label"] and not _is_key_and_not_its_name(value):
        return []
    rest = ending.search(text, last) if last == found.end("bare") else None
    return [(first, rest.start() if rest else last)]


def printed_items(text: str, start: int, end: int) -> list[Span]:
    """The strings in a printed list or column, as in `'password': {0: 'a', 1: 'b'}`."""
    name_end = start + len(re.split("[\"']", text[start:end])[0])
    key, spans = snake_case(text[name_start(text, start) : name_end]), []
    while item := _PRINTED_ITEM.match(text, end):
        end = item.end()
        if item[2] and secret_value(key, item[2]) and not _SHELL_SYNTAX.search(item[2]):
            spans.append(item.span(2))
    return spans


def secret_cells(text: str, is_secret_name: Wanted) -> Iterator[Span]:
    """The secrets in CSV text, in the columns that are named like one."""
    for name, start, end in csv_cells(text, is_secret_name):
        if text[start - 1] != '"' and (command := _NEXT_COMMAND.search(text, start, end)):
            end = command.start()
        if secret_value(name, text[start:end]):
            yield start, end


def rejected_input(text: str, start: int, end: int) -> list[Span]:
    """The secrets in an `input_value` of pydantic's message, whose names are apart or cut off."""
    found = _INPUT.match(text, start)
    if not found:
        return []
    place = _ERROR_PLACE.search(text, max(0, start - 400), start)
    # For a missing field, the input is the whole record.
    if place and place[2] != "missing" and _SECRET_NAME.search(key := snake_case(place[1])):
        value = found[1].strip("[]()'\"")
        is_secret = not value.startswith("{") and secret_value(key, value.replace("...", ""))
        if is_secret and not (" " in value and _SHELL_SYNTAX.search(value)):
            return [(first := text.index(value, found.start(1)), first + len(value))]
    elided = _ELIDED.fullmatch(text, *found.span(1))
    if not elided:
        return []
    spans = []
    head = _CUT_VALUE.search(text, *elided.span("head"))
    if head and _SECRET_NAME.search(snake_case(head[1])) and secret_value("password", head[2]):
        spans.append(head.span(2))
    if tail := _CUT_NAME.match(text, *elided.span("tail")):
        # With no name left, only a space shows that the value is no secret.
        ending, value = snake_case(tail[1] or ""), tail.lastindex or 0
        may_be_secret = any(name.endswith(ending) for name in _SECRET_NAMES)
        is_word = " " not in tail[value] and (
            len(ending) > 2 or not _PLAIN_WORD.fullmatch(tail[value])
        )
        if may_be_secret and is_word and _is_literal(tail[value]):
            spans.append(tail.span(value))
    return spans


def _after_a_marked_label(label: str, found: re.Match[str]) -> list[Span]:
    """The value after a label in bold or brackets, if it looks random and not like a manual's."""
    value = found["value"]
    is_code = _CALL.fullmatch(value) or _DOTTED.fullmatch(value) or value[0] in "([{"
    is_name = _FILE_OR_CIPHER.search(value) or ("_" in value and _MENTION.search(value))
    if is_code or is_name or _SHELL_SYNTAX.search(value):
        return []
    is_secret = looks_random(value) and secret_value(snake_case(label), value)
    return [found.span("value")] if is_secret else []


def _is_key_and_not_its_name(value: str) -> bool:
    """Whether what follows a label such as "Private key:" is a key, not a word, file or cipher."""
    is_name = _FILE_OR_CIPHER.search(value)
    return len(value) >= _SHORTEST_LABELLED and looks_random(value) and not is_name


def _end_of_words(text: str, at: int, key: str, before: str, sign: str) -> int:
    """Where an unquoted value ends, in the places where it may hold spaces."""
    rest = None
    if before.endswith(";"):
        rest = _REST_OF_SETTING.match(text, at)
    elif "pass" in key.lower() and (sign != "=" or key.upper().endswith("PHRASE")):
        # After NAME=value, more words would be a command.
        rest = _REST_OF_PHRASE.match(text, at)
    return rest.end() if rest else at


def _closes_a_string(before: str, found: re.Match[str]) -> bool:
    """Whether the quote after a name closes a string, as in input("Password: ")."""
    return not found["closed"] and found["quoted"][0] in ",)+;]" and found["quote"] in before


def _is_minified(text: str, at: int, before: str, key: str) -> bool:
    """Whether an unquoted value is an expression in minified code."""
    is_in_code = before.endswith((",", "{", "(", "?", ":")) or key.startswith("this.")
    return bool(_MINIFIED.match(text, at) or (is_in_code and _SHORT_NAME.match(text, at)))


def _is_code(found: re.Match[str], key: str, value: str, before: str) -> bool:
    """Whether an unquoted value is an expression, a type or the start of a sentence."""
    written, sign = found["bare"], found["sign"]
    digits = len(_DIGIT.findall(value))
    if _BIT_FLAG.fullmatch(value):
        return True
    if found["closed"]:
        return len(value) < 24 or not looks_random(value)
    if _DOTTED.fullmatch(written):
        return digits < 3 or bool(_MENTION.search(value))
    if not _CODE.fullmatch(written):
        return False
    if written[-1] in ")]}:" or "(" in written or "[" in written:
        return True
    is_attribute = key.startswith(("self.", "this.", "cls.")) and not is_generated(value)
    if sign == " = " and (is_attribute or _PASSWORD_VARIABLE.fullmatch(value)):
        return True
    if digits > 1 or (not digits and looks_random(value)):
        return False
    is_password = "pass" in key.lower()
    if digits:
        is_name = _MENTION.search(value) and ("_" in value or not is_password)
        return bool(is_name) or (value != written and not looks_random(value))
    if value != written or "_" in value or "<" in value or _CASE_CHANGE.search(value):
        return True
    if key.lower().endswith(value.lower()) or (value[0].isupper() and not is_password):
        return True
    if sign == "=":
        return found.string.startswith((" if ", " or ", " and "), found.end())
    # Code is mostly indented, and the settings of an INI file are not.
    is_flush = not before or before.endswith(("\n", "\\n"))
    if sign.rstrip() != ":" and not (sign == " = " and is_flush):
        return True
    end = _end_of_words(found.string, found.end(), key, before, sign)
    return not (_LINE_START.search(before) and _LINE_END.match(found.string, end))


def literal(text: str, start: int, end: int) -> list[Span]:
    return [(start, end)] if _is_literal(text[start:end]) else []


def password_word(text: str, start: int, end: int) -> list[Span]:
    """The password that is one word of a command line."""
    return _password(text, *_unquoted(text, start, end))


def password_after_user(text: str, start: int, end: int) -> list[Span]:
    """The password in a command line's `user:password`."""
    if not _QUOTED_USER.match(text, start, end):
        start, end = _unquoted(text, start, end)
    stand_in = STAND_IN.match(text, start, end)
    colon = text.find(":", stand_in.end() if stand_in else start, end)
    if colon == end - 1 and is_generated(
        text[start:colon]
    ):  # Some services take a key as the user.
        return _password(text, start, colon)
    return _password(text, *_unquoted(text, colon + 1, end)) if colon >= 0 else []


def _unquoted(text: str, start: int, end: int) -> Span:
    quoted = _QUOTED_WORD.fullmatch(text, start, end)
    return quoted.span(2) if quoted else (start, end)


def _password(text: str, start: int, end: int) -> list[Span]:
    value = text[start:end]
    # The first quote may close a string, and then what follows it is run.
    may_run = _NEXT_COMMAND.search(value) or (" " in value and _SHELL_SYNTAX.search(value))
    return [] if may_run or _FLAG_OR_PORTS.match(value) else literal(text, start, end)


def url_password(text: str, start: int, end: int) -> list[Span]:
    first, last = text.index(":", start + 3) + 1, end - 2
    password = text[first:last]
    # In host:8080?to=a@b the colon starts a port.
    is_port = re.match(r"\d+[?#,]", password)
    return [(first, last)] if not is_port and _is_literal(password, shortest=1) else []


def netloc_value(_key: str, value: str) -> Span | None:
    """The password in the `user:password@host` of a parsed URL."""
    first, last = value.find(":") + 1, value.rfind("@")
    return (first, last) if 0 < first < last and _is_literal(value[first:last], 1) else None


def authorization(text: str, start: int, end: int) -> list[Span]:
    first = header.end() if (header := _HEADER.match(text, start, end)) else start
    if text.startswith(("(", "[", " ["), end) and " " not in text[first:end]:
        return []
    span = authorization_value("", text[first:end].rstrip(".:"))
    return [(first + span[0], first + span[1])] if span else []


def authorization_value(_key: str, value: str) -> Span | None:
    """The span of the credentials in a header's value, without the scheme."""
    found = _SCHEME.match(value)
    if not found or has_stand_in(value) or not _is_literal(credentials := found["value"]):
        return None
    if (found["scheme"] or "").lower() in _SCHEMES:
        is_word = credentials.isalpha() and credentials[1:].islower() and len(credentials) < 16
        is_secret = not is_word and not (_WORDS.fullmatch(credentials) and "_" in credentials)
    else:
        is_secret = len(credentials) >= 16 and looks_random(credentials)
    return found.span("value") if is_secret else None


def name_start(text: str, at: int) -> int:
    """The start of the name that runs through this position."""
    while (name := _NAME.match(text[max(0, at - _USUAL_NAME) : at][::-1])) and name.end():
        at -= name.end()
    return at


def _is_literal(value: str, shortest: int = _SHORTEST) -> bool:
    if len(value) < shortest or has_stand_in(value):
        return False
    return not (is_placeholder(value) or _REFERENCE.search(value))


def is_placeholder(value: str) -> bool:
    # A long value that only ends like a placeholder, say in dots, shows too much of a secret.
    return bool(_PLACEHOLDER.fullmatch(value[:200]) and _PLACEHOLDER.fullmatch(value))


def looks_random(value: str) -> bool:
    if len(value) >= 8 and _DIGIT.search(value) and _LETTER.search(value):
        return True
    if len(value) < 16:
        return False
    is_mixed = len(_CASE_CHANGE.findall(value)) * 5 > len(value)
    return is_mixed or value.isdecimal() or (value.isalpha() and is_generated(value))
