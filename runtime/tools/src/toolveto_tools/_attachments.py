"""The text in attachments. It goes through the guard as the result's artifact, to be redacted."""

from collections.abc import Sequence
from typing import Any

import attrs

from toolveto import Result
from toolveto_common.text import encoding_of
from toolveto_tools._values import Attachment

_MEDIA = ("image/", "audio/", "application/pdf")
_ARTIFACT = "artifact"


def is_media(media_type: str) -> bool:
    """Whether it is a picture, a sound or a PDF, which rules cannot read. SVG is text."""
    return media_type.startswith(_MEDIA) and "xml" not in media_type


def with_texts(result: Result, attachments: Sequence[Attachment]) -> Result:
    """The result, with each attachment's name and text after any artifact of its own."""
    if not attachments:
        return result
    texts = [[each.name, _text_in(each)] for each in attachments]
    artifact = [result.metadata.get(_ARTIFACT), texts]
    return attrs.evolve(result, metadata={**result.metadata, _ARTIFACT: artifact})


def without_texts(
    result: Result, attachments: Sequence[Attachment]
) -> tuple[Result, tuple[Attachment, ...]]:
    """Undo `with_texts` on what the rules gave. Text that they did not give back is dropped."""
    if not attachments:
        return result, ()
    metadata = dict(result.metadata)
    match metadata.pop(_ARTIFACT, None):
        case [own, [*texts]] if len(texts) == len(attachments):
            metadata |= {} if own is None else {_ARTIFACT: own}
        case _:
            texts = [None] * len(attachments)
    shown = tuple(filter(None, map(_rebuilt, attachments, texts)))
    return attrs.evolve(result, metadata=metadata), shown


def _text_in(attachment: Attachment) -> str | None:
    """Its text for the rules, or None. Bytes that are not UTF-8 are kept as lone surrogates."""
    content = bytes(attachment.content)
    codec = encoding_of(content)
    if is_media(attachment.media_type) or (codec == "utf-8" and b"\0" in content[:8192]):
        return None
    try:
        return content.decode(codec, "surrogateescape")
    except UnicodeDecodeError:
        return None


def _rebuilt(attachment: Attachment, texts: Any) -> Attachment | None:
    name, text = texts if isinstance(texts, list | tuple) and len(texts) == 2 else (None, None)
    attachment = attrs.evolve(attachment, name=name if isinstance(name, str) else None)
    if _text_in(attachment) in (None, text):
        return attachment
    if not isinstance(text, str):
        return None
    try:
        content = text.encode(encoding_of(bytes(attachment.content)), "surrogateescape")
    except UnicodeEncodeError:
        return None
    return attrs.evolve(attachment, content=content)
