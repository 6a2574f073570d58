"""What common words in the names of fields, folders and subcommands usually mean."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_RUN_TOGETHER = re.compile(
    r"(api|access|auth|secret|private|client|session|refresh|db|admin|user|account|customer|zip)"
    r"(key|token|secret|pass|password|id|code)"
)


def words_in(name: str) -> list[str]:
    """The words of `snake_case`, `camelCase` or any other text, in lower case."""
    words = (word.lower() for word in _WORD.findall(name))
    return [part for word in words for part in _parts(word)]


def _parts(word: str) -> tuple[str, ...]:
    joined = _RUN_TOGETHER.fullmatch(word)
    return joined.groups() if joined else (word,)


def mentions(name: str, vocabulary: frozenset[str]) -> bool:
    """Whether a name has one of these words, or its plural."""
    return any(w in vocabulary or w.removesuffix("s") in vocabulary for w in words_in(name))


def ends_with(name: str, vocabulary: frozenset[str]) -> bool:
    """Whether a name's last word is one of these: `file_path` is a path, `file_text` is not."""
    return mentions("".join(words_in(name)[-1:]), vocabulary)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


COMMAND = _words("command cmd cmdline argv shell bash")
PATH = _words("path file filename filepath dir directory folder cwd workdir")
QUERY = _words("query queries statement stmt")
SQL = _words("sql")
URL = _words("url uri href link endpoint host hostname domain")
MONEY = _words(
    "salary amount price cost total fee payment refund credit budget charge cent usd eur"
    " sum subtotal balance deposit withdrawal payout gbp jpy inr"
)
#: Fields that choose among a few options.
CHOICE = _words("type kind mode status method action format level env environment currency role")
#: Fields that are choices unless their name has an identifying word, like `customer_tier`.
GRADE = _words(
    "tier class cabin category priority severity size unit language direction sort operation op"
    " visibility stage"
)

#: Fields and folders that hold people.
PERSON = _words(
    "user username login nickname surname firstname lastname fullname owner author assignee"
    " reviewer approver requester recipient sender customer client patient employee member"
    " passenger guest contact person people payee payer beneficiary manager student tenant"
    " account handle who to from cc bcc by dm doctor physician nurse teacher driver rider"
    " buyer seller candidate applicant attendee organizer holder signer caller operator"
    " technician lawyer guardian spouse friend colleague staff"
)
NAME_PARTS = _words("first last middle full given family display")
#: Fields that are private even as a choice, such as `blood_type`.
CONFIDENTIAL = _words(
    "secret password passwd pwd passphrase passcode credential gender sex race ethnicity religion"
    " nationality marital disability pregnancy diagnosis disease symptom allergy blood hiv"
    " medication drug treatment"
)
#: Fields whose values single something out, however often they repeat.
IDENTIFYING = (PERSON | CONFIDENTIAL) | _words(
    "id uid uuid guid key token pass auth pin otp cvv cvc code ref reference number num no serial"
    " sku name email mail phone mobile tel ssn iban card zip postcode address street city town"
    " country location lat latitude lon lng longitude dob birth birthday age condition salary"
    " order invoice ticket booking session org organization company workspace mrn npi routing"
    " acct passport license licence plate"
)
#: Numbers that say where or when, so that a larger one is no greater risk.
POSITION = _words(
    "line lineno column col row offset index idx position pos page start end range cursor x y z"
    " coordinate year month day date time timestamp ts at since until version port pid seed"
    " issue pr"
)

#: Programs whose first operand says what they do, besides those that the shell plugin describes.
MULTI_COMMAND = _words(
    "apk apt apt-get brew bundle composer deno dnf flutter glab gradle gradlew hg just make mix"
    " mvn podman rails rake ruff rustup svn swift systemctl yum"
)
VERBS = _words(
    "add apply audit bench branch build check checkout checks ci clean clone close comment commit"
    " compile config cp create delete deploy describe destroy dev diff doctor down download drop"
    " edit exec export fetch fmt format freeze generate get help import info init inspect install"
    " lint list lock log login logs ls merge migrate mv outdated pop plan ps publish pull push"
    " release remove reset restart rm run search serve set show start status stop sync test tidy"
    " typecheck uninstall up update upgrade upload validate verify version view watch"
)
#: Options that give nothing away, whatever their field is called.
COMMON_OPTIONS = VERBS | _words(
    "yes no true false on off none all any auto default low medium high small large asc desc read"
    " write append closed open enabled disabled public private one two way round trip"
)
#: What accounts and mailboxes are often called. None of them is a person.
ORDINARY = VERBS | _words(
    "admin agent all api app bin bot code com data default doc docs example git home lib local"
    " mail main net new node none org private project public root service src support system"
    " runner team tests the tmp ubuntu user users usr var web work workspace www"
)
