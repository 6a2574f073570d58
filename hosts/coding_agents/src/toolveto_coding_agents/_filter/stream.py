"""One stream of a command's output, released in pieces that cut no secret in two."""

from toolveto_coding_agents._filter.messages import CHANGED, REDACT, REFUSED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

#: Output is released after this much silence, so that one burst is judged as a whole.
QUIET_SECONDS = 0.1
#: Output that never falls silent is released this often.
LONGEST_SECONDS = 1.0
#: A block such as a private key is given this long to end.
BLOCK_SECONDS = 3.0
MOST_HELD_BYTES = 1 << 20

_CONTEXT_BYTES = 4096
_LONGEST_BLOCK_BYTES = 1 << 16
_LONGEST_PROMPT_WORD = 16
_SHORT_WORD = 3
_LONGEST_PLAIN_WORD = 12
_PROMPT_ENDS = (b":", b"?", b">", b")", b"]", b"...")
_SPACES = b" \t\r\n"


class Stream:
    """The output that is held back, and the end of what was released before it.

    The rules see each piece after that end, so they know the key to a value or the start of a
    block, however long ago it was printed.
    """

    def __init__(self, ask: "Callable[[bytes, bytes, bytes], tuple[bytes, bytes]]") -> None:
        self._ask = ask
        self._held = bytearray()
        self._context = b""
        self._since = 0.0
        self._is_withheld = False
        #: When to call `release`, on the monotonic clock.
        self.due: float | None = None

    def add(self, data: bytes, now: float) -> None:
        if self._is_withheld:
            return
        if self.due is None:
            self._since = now
        self._held += data
        is_full = len(self._held) >= MOST_HELD_BYTES
        self.due = now if is_full else min(now + QUIET_SECONDS, self._since + LONGEST_SECONDS)

    def release(self, now: float) -> bytes:
        """What may be shown now. A word that may go on is kept until it does."""
        held = bytes(self._held)
        end, self.due = _end_of_words(held), None
        if len(held) >= MOST_HELD_BYTES:
            is_one_word = end < len(held) // 2
            return self._take(
                held.rfind(b",", len(held) // 2) + 1 or len(held) if is_one_word else end
            )
        if (block := _open_block(held)) is not None and now < self._since + BLOCK_SECONDS:
            end, self.due = min(end, held.rfind(b"\n", 0, block) + 1), now + QUIET_SECONDS
        return self._take(end)

    def finish(self) -> bytes:
        """All that is held, since the command has ended."""
        self.due = None
        return self._take(len(self._held))

    def _take(self, end: int) -> bytes:
        piece = bytes(self._held[:end])
        del self._held[:end]
        if not piece:
            return b""
        outcome, text = self._ask(REDACT, self._context, piece)
        self._context = _end_of(self._context + piece)
        if outcome == REFUSED:
            self._is_withheld, self.due = True, None
            self._held.clear()
            return text + b"\n"
        return text if outcome == CHANGED else piece


def _end_of_words(held: bytes) -> int:
    """Where the last word starts, if more of it may follow, and otherwise the end."""
    start = max(map(held.rfind, _SPACES)) + 1
    # A terminal's control sequence ends a word too.
    if (escape := held.rfind(b"\x1b[", start)) >= 0:
        ends = (at for at in range(escape + 2, len(held)) if held[at] >= ord("@"))
        start = next(ends, escape - 1) + 1
    word = held[start:]
    if not word.isascii():
        return start
    is_prompt = len(word) <= _LONGEST_PROMPT_WORD and word.endswith(_PROMPT_ENDS)
    is_progress = word.lower() == word.upper() and not any(map(word.__contains__, b"0123456789"))
    is_plain = word.isalpha() and word[1:].islower() and len(word) <= _LONGEST_PLAIN_WORD
    return len(held) if is_prompt or is_progress or is_plain or len(word) <= _SHORT_WORD else start


def _open_block(text: bytes) -> int | None:
    """Where a PEM block starts that has not ended."""
    start = text.rfind(b"-----BEGIN ", -_LONGEST_BLOCK_BYTES)
    footer = text.find(b"-----END ", start)
    has_ended = footer >= 0 and text.find(b"-----", footer + 5) >= 0
    return None if start < 0 or has_ended else start


def _end_of(text: bytes) -> bytes:
    """The part of the released text that the next piece is judged after."""
    start, block = max(len(text) - _CONTEXT_BYTES, 0), _open_block(text)
    return text[start if block is None else min(start, block) :]
