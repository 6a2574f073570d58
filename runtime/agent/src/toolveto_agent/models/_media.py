"""Which attachments a model is shown."""

from collections.abc import Iterable

from toolveto_agent.models.interface import Prompt
from toolveto_tools import Attachment

PDF_TYPE = "application/pdf"
_IMAGE_TYPES = frozenset({"image/gif", "image/jpeg", "image/png", "image/webp"})
_MAX_REMEMBERED = 4096


class Media:
    """Each setting is True, False, or None to find out from the server."""

    def __init__(self, images: bool | None, pdfs: bool | None) -> None:
        self._takes = {**dict.fromkeys(_IMAGE_TYPES, images), PDF_TYPE: pdfs}
        # Attachments and not their kinds, lest one damaged image blind the model to all others.
        self._refused: set[int] = set()

    def to_show(self, prompt: Prompt) -> set[Attachment]:
        return {
            attachment
            for entry in prompt.entries
            for attachment in entry.attachments
            if self._takes.get(attachment.media_type, False) is not False
            and hash(attachment) not in self._refused
        }

    def most_doubtful(self, shown: Iterable[Attachment]) -> set[Attachment]:
        """What to leave out after a refusal. Fewer servers take PDFs than images."""
        doubtful = {each for each in shown if self._takes[each.media_type] is None}
        return {each for each in doubtful if each.media_type == PDF_TYPE} or doubtful

    def remember_refused(self, attachments: Iterable[Attachment]) -> None:
        if len(self._refused) > _MAX_REMEMBERED:
            self._refused.clear()
        self._refused.update(map(hash, attachments))
