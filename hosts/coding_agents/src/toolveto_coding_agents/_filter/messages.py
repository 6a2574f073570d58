"""The filter's questions and the policy's answers, in the form that they have on a pipe."""

VERSION = 1

#: The questions, and what the context and the text of each hold.
CLAIM = b"c"  # Nothing, and the line that the filter is about to run.
JUDGE = b"j"  # Nothing. It is about that line, which no hook has judged.
TYPED = b"t"  # The lines typed into a shell so far, each ended by a NUL, and the next ones.
REDACT = b"r"  # The output just before a piece, and the piece.
END = b"e"  # Nothing, and the exit status.
RESULT = b"m"  # An MCP call's name and arguments, and the server's reply.
#: The answers: the text may pass, it is replaced by the answer's, or it is refused for that reason.
SAME, CHANGED, REFUSED = b"=", b"+", b"-"

#: The ends of the names of a call's two pipes.
QUESTIONS, ANSWERS = ".in", ".out"
#: A message starts with the version, its kind, and the lengths of its context and its text.
HEADER_BYTES = 10
#: The longest wait for an answer, which a person may have to give.
PATIENCE_SECONDS = 50.0


def pack(kind: bytes, context: bytes, text: bytes) -> bytes:
    lengths = len(context).to_bytes(4) + len(text).to_bytes(4)
    return VERSION.to_bytes() + kind + lengths + context + text


def unpack_header(header: bytes) -> tuple[bytes, int, int]:
    """A message's kind and its two lengths. Raises ValueError."""
    require_version(header[0], VERSION, "message")
    return header[1:2], int.from_bytes(header[2:6]), int.from_bytes(header[6:10])


def require_version(found: object, known: int, what: str) -> None:
    if found != known:
        raise ValueError(
            f"the filter's {what} has version {found}, and only {known} is known. "
            "Run `toolveto install` again, and start a new session."
        )
