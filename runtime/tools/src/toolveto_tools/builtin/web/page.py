"""From a response's bytes to text that a model can read."""

import re
import time
from typing import Any

import webencodings  # type: ignore[import-untyped]
from bs4 import BeautifulSoup
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_HTML_START = re.compile(r"\s*<(?:!doctype html|html)", re.IGNORECASE)
_UNSEEN = ("script", "style", "template", "svg", "iframe")
_CONVERSION_SECONDS = 5
_MAX_MARKDOWN = 2 * 1024 * 1024


def readable(body: bytes, media_type: str, charset: str | None) -> str | None:
    """The body as text, and HTML as Markdown. None if it is not text."""
    text = _decode(body, media_type, charset)
    if media_type in _HTML_TYPES or (not media_type and _HTML_START.match(text)):
        return _markdown(text)
    return None if "\0" in text[:1024] and not media_type.startswith("text/") else text


def _decode(body: bytes, media_type: str, charset: str | None) -> str:
    """As a browser does: by the byte order mark, the header, and then the document's own word."""
    encoding = webencodings.lookup(charset or "")
    if encoding is None:
        is_html = media_type in ("", *_HTML_TYPES)
        declared = EncodingDetector.find_declared_encoding(body[:4096], is_html) or ""
        # What could be read as ASCII is not UTF-16, whatever it says.
        encoding = None if declared.startswith("utf-16") else webencodings.lookup(declared)
    text: str = webencodings.decode(body, encoding or _guess(body))[0]
    return text


def _guess(body: bytes) -> str:
    try:
        body.decode("utf-8")
    except UnicodeDecodeError as error:
        if error.reason != "unexpected end of data":
            return "windows-1252"
    return "utf-8"


class _TooCostly(Exception):
    pass


class _Converter(MarkdownConverter):
    """Gives up on markup that is built to take for ever, or to grow without bound."""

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
    if soup.title:
        soup.title.name = "p"
    try:
        return str(_Converter().convert_soup(soup)).strip()
    except (_TooCostly, RecursionError, ValueError):
        return soup.get_text(" ", strip=True)
