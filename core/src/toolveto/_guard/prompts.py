"""What the user has said in a session, kept for the tests that read `call_path = "prompt"`."""

from typing import Any

from toolveto._matching.paths import Opaque
from toolveto._matching.subject import Abridged
from toolveto._state.store import Key
from toolveto._state.transaction import Transaction

_VERSION = 1
# Every call under such a test reads all that is kept, so it must not grow with the session.
_MOST_CHARACTERS = 32_768


def remember(transaction: Transaction, session: str, text: str) -> None:
    """Add a message, and drop the oldest past the limit. The newest is always kept whole."""
    before = _stored(transaction, session)
    kept, room = [text], _MOST_CHARACTERS - len(text)
    for earlier in reversed(before["messages"]):
        if earlier != text and (room := room - len(earlier) - 1) >= 0:
            kept.append(earlier)
    is_abridged = before.get("abridged") or not {*kept}.issuperset(before["messages"])
    record = {"version": _VERSION, "messages": kept[::-1], "abridged": is_abridged}
    transaction.put(_key(session), record, secret=True)


def recall(transaction: Transaction, session: str | None) -> str | Opaque | None:
    """The user's messages, each on a line of its own. None if there have been none."""
    if not session:
        return Opaque("the call has no session", fix="Give it one.")
    record = _stored(transaction, session)
    text = "\n".join(record["messages"])
    return Abridged(text) if record.get("abridged") else text or None


def _stored(transaction: Transaction, session: str) -> Any:
    entry = transaction.get(_key(session))
    return entry.value if entry else {"messages": ()}


def _key(session: str) -> Key:
    return (session, "prompt"), "messages"
