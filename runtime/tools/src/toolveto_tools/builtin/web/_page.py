"""From a response's bytes to text that a model can read."""

import re
import time
from typing import Any

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter
from w3lib.encoding import html_to_unicode

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_HTML_START = re.compile(r"\s*<(?:!doctype html|html)", re.IGNORECASE)
_UNSEEN = ("script", "style", "template", "svg", "iframe")
#: Markdownify would join the words of these elements to their neighbours'.
_BLOCKS = frozenset(
    (
        *(
            "address",
            "aside",
            "details",
            "dialog",
            "fieldset",
            "figure",
            "footer",
            "form",
            "header",
        ),
        *("legend", "main", "nav", "summary"),
    )
)
_CONTROLS = frozenset(("button", "label", "option", "textarea"))
_CONVERSION_SECONDS = 5
_MAX_MARKDOWN = 2 * 1024 * 1024


def readable(body: bytes, media_type: str, charset: str | None) -> str | None:
    """The body as text, and HTML as Markdown. None if it is not text."""
    # JSON is UTF-8, even if one of its strings holds a <meta charset> tag.
    charset = charset or ("utf-8" if media_type.endswith("json") else "")
    _, text = html_to_unicode(f"{media_type}; charset={charset}", body)
    if media_type in _HTML_TYPES or (not media_type and _HTML_START.match(text)):
        return _markdown(text)
    return None if "\0" in text[:1024] and not media_type.startswith("text/") else text


class _TooCostly(Exception):
    """A page takes too long to convert, or grows too large."""


class _Converter(MarkdownConverter):
    """A Markdown converter that gives up on markup built to take for ever or to grow."""

    def __init__(self) -> None:
        # With its underscores escaped, a secret would not be recognised.
        super().__init__(heading_style="atx", escape_underscores=False, escape_asterisks=False)
        self._deadline = time.monotonic() + _CONVERSION_SECONDS

    def process_tag(self, node: Any, parent_tags: Any = None) -> str:
        text: str = super().process_tag(node, parent_tags)  # type: ignore[misc]
        if len(text) > _MAX_MARKDOWN or time.monotonic() > self._deadline:
            raise _TooCostly
        return text


def _markdown(html: str) -> str:
    # The leading tag keeps Beautiful Soup from warning about XML, or text that looks like a URL.
    soup = BeautifulSoup(f"<html>{html}", "lxml")
    for tag in soup.find_all(_UNSEEN):
        tag.extract()
    for tag in soup.find_all(True):
        tag.attrs.pop("colspan", None)
        if str(tag.get("src")).startswith("data:"):
            del tag["src"]
        if tag.name in _BLOCKS:
            tag.name = "div"
        elif tag.name in _CONTROLS:
            tag.insert(0, " ")
            tag.append(" ")
    if soup.title:
        soup.title.name = "p"
    try:
        return str(_Converter().convert_soup(soup)).strip()
    except (_TooCostly, RecursionError, ValueError):
        return soup.get_text(" ", strip=True)
