"""Text that can be written as UTF-8."""


def well_formed(text: str) -> str:
    """The text with surrogate pairs joined, and U+FFFD for each lone surrogate."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class StreamedText:
    """Text that comes in pieces, which may part the two halves of a surrogate pair."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._held = ""

    def add(self, piece: str) -> str:
        """Take a piece, and give what can be shown now."""
        self._pieces.append(piece)
        ready, self._held = self._held + piece, ""
        if "\ud800" <= ready[-1:] <= "\udbff":
            ready, self._held = ready[:-1], ready[-1]
        return well_formed(ready)

    def whole(self) -> str:
        return well_formed("".join(self._pieces))
