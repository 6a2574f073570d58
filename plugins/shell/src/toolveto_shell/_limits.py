"""The limits on reading a line or a path. Nothing is skipped at one: the call is denied."""

import attrs

from toolveto import Opaque


class PastLimit(Exception):
    """Raised when judging in full would take too long. The message names the limit."""

    def opaque(self, text: str = "") -> Opaque:
        return Opaque(str(self), text, past_limit=True)


@attrs.define
class Budget:
    """Work that one line may still cause."""

    left: int
    #: The message for when it runs out, which names the limit.
    why: str

    def spend(self, work: int) -> None:
        self.left -= work
        if self.left < 0:
            raise PastLimit(self.why)
