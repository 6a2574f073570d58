"""How much JSON a server reads. What the guard would refuse for its size is not worth parsing."""

import attrs

from toolveto import MAX_ARGS_BYTES, MAX_RESULT_BYTES

_MIB = 1024 * 1024
# Room for the fields around the arguments or the result.
_ENVELOPE_BYTES = _MIB
# Spacing, and an escape's backslash.
_FILLER = b" \t\r\n\\"


@attrs.frozen
class Limit:
    """Two caps on one message."""

    #: On its bytes as they are sent. A message is dropped as soon as it passes this.
    sent: int
    #: On its bytes without spacing, and with each escape counted as one.
    content: int = attrs.field(default=attrs.Factory(lambda self: self.sent, takes_self=True))

    def is_exceeded_by(self, raw: bytes | bytearray) -> bool:
        """Whether a message has too much content, which takes no parsing to tell."""
        if len(raw) <= self.content:
            return False
        parts = (raw[at : at + _MIB] for at in range(0, len(raw), _MIB))
        sizes = (len(part.translate(None, _FILLER)) - 4 * part.count(b"\\u") for part in parts)
        return sum(sizes) > self.content


# Escaping makes text in any language up to three times as long: "é" is sent as \u00e9.
CALL_LIMIT = Limit(3 * MAX_ARGS_BYTES + _ENVELOPE_BYTES, MAX_ARGS_BYTES + _ENVELOPE_BYTES)
RESULT_LIMIT = Limit(2 * MAX_RESULT_BYTES, MAX_RESULT_BYTES + _ENVELOPE_BYTES)
