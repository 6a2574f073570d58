"""What `read` and `list_dir` do, and showing part of a file without showing part of a secret.

Redaction sees only what a tool returns, and would not know half a token, or a line from the middle
of a key. So each line is first compared with what the guard's masks make of the text around it.
"""

import os
import re
from collections.abc import Iterable
from pathlib import PurePath

from toolveto_common.text import counted, printable
from toolveto_tools import Attachment, Failure, Output
from toolveto_tools.builtin._masks import PLACEHOLDER, Mask
from toolveto_tools.builtin.files._encoding import BLOCK, Block, blocks, requiring_text
from toolveto_tools.builtin.files._places import Place

_LARGEST_ATTACHMENT = 20 << 20
_NOTE_BYTES = 100
_JPEG = ("image/jpeg", b"\xff\xd8\xff")
# Name and content must agree, since attachments are not redacted.
_MEDIA = {
    ".png": ("image/png", b"\x89PNG\r\n\x1a\n"),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".gif": ("image/gif", b"GIF8"),
    ".webp": ("image/webp", b"RIFF"),
    ".pdf": ("application/pdf", b"%PDF-"),
}

LINE_BYTES = 2000
PAGE_BYTES = 1 << 20
#: The last column that can be read: well before an endless line is cut, even in 4-byte characters.
LAST_COLUMN = BLOCK // 8

_HIDDEN = "[line hidden: it holds sensitive data]"
#: What stands in for text that was left out, and so must not be saved in its place.
OMISSION = re.compile(rf"{re.escape(_HIDDEN)}| \[line clipped: read on with column=\d+\]")


def read_file(place: Place, offset: int, limit: int, column: int, mask: Mask) -> str | Output:
    with place.open_parent() as folder, folder.reading(place.name) as (descriptor, status):
        if media_type := _media_type(place.name, descriptor):
            return _attach(place, media_type, descriptor, status.st_size)
        with requiring_text(place.shown):
            return _page(blocks(descriptor, status.st_size), offset, limit, column, mask)


def list_folder(place: Place, offset: int, limit: int) -> str:
    with place.open_folder() as folder:
        entries = folder.entries()
        lines = [_entry(entry) for entry in entries[offset - 1 : offset - 1 + limit]]
    if offset + limit <= len(entries):
        lines.append(f"[Of {len(entries):,} entries. Go on with offset={offset + limit}.]")
    return "\n".join(lines) or "No entries."


def _entry(entry: os.DirEntry[str]) -> str:
    sign = "@" if entry.is_symlink() else "/" if entry.is_dir(follow_symlinks=False) else ""
    return printable(entry.name) + sign


def _media_type(name: str, descriptor: int) -> str | None:
    media_type, signature = _MEDIA.get(PurePath(name).suffix.lower(), (None, b""))
    start = os.read(descriptor, len(signature))
    os.lseek(descriptor, 0, os.SEEK_SET)
    return media_type if start == signature else None


def _attach(place: Place, media_type: str, descriptor: int, size: int) -> Output:
    description = f"{printable(place.shown)} ({media_type}, {counted(size, 'byte')})"
    if size > _LARGEST_ATTACHMENT:
        message = f"{description} is over the limit of {_LARGEST_ATTACHMENT >> 20} MiB."
        raise Failure("too_large", message, "Make a smaller copy, and read that.")
    with os.fdopen(descriptor, "rb", closefd=False) as file:
        attachment = Attachment(media_type, file.read(size), printable(place.name))
    return Output(f"{description} is attached.", attachments=(attachment,))


def _page(text: Iterable[Block], offset: int, limit: int, column: int, mask: Mask) -> str:
    page: list[str] = []
    room, passed = PAGE_BYTES - _NOTE_BYTES, 0
    for block in text:
        is_ended = block.lines.endswith(b"\n") or not block.lines
        count = block.lines.count(b"\n") + (not is_ended)
        skip, passed = max(offset - 1 - passed, 0), passed + count
        if skip >= count:
            continue
        whole = block.lines.decode()
        lines = whole.split("\n", skip + limit + 1)[skip : min(count, skip + limit + 1)]
        is_all = not (block.before or block.after or skip) and count <= limit and column == 1
        if is_all and len(block.lines) <= room and not any(map(is_long, lines)):
            return whole
        excerpts = Excerpts(block, mask)
        for line in lines:
            shown = excerpts.show(line, column=column) + "\n"
            room -= len(shown.encode())
            if room < 0 or len(page) == limit:
                following = offset + len(page)
                note = f"[Lines {offset} to {following - 1}. Go on with offset={following}.]"
                return "".join(page) + note
            page.append(shown)
        if not is_ended:
            return "".join(page)[:-1]
    if not page and offset > 1:
        message = f"offset is {offset}, but the file has {counted(passed, 'line')}."
        raise Failure("invalid_arguments", message, "Use a smaller offset.")
    return "".join(page)


class Excerpts:
    """The lines of one block, as they may be shown apart from the rest."""

    def __init__(self, block: Block, mask: Mask) -> None:
        self._block = block
        self._mask = mask
        text = block.in_context()
        masked = self._mask(text)
        self._safe_lines = None if masked == text else frozenset(masked.split("\n"))

    def masked_lines(self) -> bytes:
        """The block with nothing that is masked, and with each line where it was."""
        if self._safe_lines is None:
            return self._block.lines
        lines = map(self._masked, self._block.lines.decode().split("\n"))
        return "\n".join(_HIDDEN if line is None else line for line in lines).encode()

    def without_marks(self, masked: bytes) -> bytes:
        """What `masked_lines` gave, with a NUL for each thing that stands in for a secret."""
        pairs = zip(
            self._block.lines.decode().split("\n"), masked.decode().split("\n"), strict=False
        )
        return "\n".join(
            line if line == real else PLACEHOLDER.sub("\0", line.replace(_HIDDEN, "\0"))
            for real, line in pairs
        ).encode()

    def show(self, line: str, *, label: str = "", column: int = 1) -> str:
        masked = self._masked(line)
        if masked is None:
            return label + _HIDDEN
        # What redaction will still find is left to it, since it may tokenize or withhold.
        if masked != line and (
            column > 1 or is_long(line) or self._mask(label + line) != label + masked
        ):
            line = masked
        return label + _clip(line, column)

    def _masked(self, line: str) -> str | None:
        """The line with its masks, or None if it is secret because of other lines."""
        if self._safe_lines is None or not line or line in self._safe_lines:
            return line
        masked = self._mask(line)
        return masked if masked in self._safe_lines else None


def is_long(line: str) -> bool:
    return len(line) > LINE_BYTES or len(line.encode()) > LINE_BYTES


def _clip(line: str, column: int) -> str:
    start = column - 1
    part = line[start : start + LINE_BYTES].encode()[:LINE_BYTES].decode(errors="ignore")
    end = start + len(part)
    return part if end >= len(line) else f"{part} [line clipped: read on with column={end + 1}]"
