"""The text in attachments. It goes through the guard as the result's artifact, to be redacted."""

from collections.abc import Sequence
from typing import Any

import attrs

from toolveto import ARTIFACT, Result
from toolveto_common.results import EncodedText
from toolveto_tools._values import Attachment


def with_texts(result: Result, attachments: Sequence[Attachment]) -> Result:
    """The result, with each attachment's name and text after any artifact of its own."""
    if not attachments:
        return result
    texts = [[each.name, (found := _text_in(each)) and found.text] for each in attachments]
    artifact = [result.metadata.get(ARTIFACT), texts]
    return attrs.evolve(result, metadata={**result.metadata, ARTIFACT: artifact})


def without_texts(
    result: Result, attachments: Sequence[Attachment]
) -> tuple[Result, tuple[Attachment, ...]]:
    """Undo `with_texts` on what the rules gave. Text that they did not give back is dropped."""
    if not attachments:
        return result, ()
    metadata = dict(result.metadata)
    match metadata.pop(ARTIFACT, None):
        case [own, [*texts]] if len(texts) == len(attachments):
            metadata |= {} if own is None else {ARTIFACT: own}
        case _:
            texts = [None] * len(attachments)
    shown = tuple(filter(None, map(_rebuilt, attachments, texts)))
    return attrs.evolve(result, metadata=metadata), shown


def _text_in(attachment: Attachment) -> EncodedText | None:
    return EncodedText.of(bytes(attachment.content), attachment.media_type)


def _rebuilt(attachment: Attachment, texts: Any) -> Attachment | None:
    name, text = texts if isinstance(texts, list | tuple) and len(texts) == 2 else (None, None)
    attachment = attrs.evolve(attachment, name=name if isinstance(name, str) else None)
    if (found := _text_in(attachment)) is None:
        return attachment
    return attrs.evolve(attachment, content=found.encode(text)) if isinstance(text, str) else None
