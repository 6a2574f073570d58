"""What `read` and `list_dir` do."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import PurePath

from toolveto_common.text import counted, printable
from toolveto_tools import Attachment, Failure, Output
from toolveto_tools.builtin._masks import Mask
from toolveto_tools.builtin.files._encoding import Block, blocks, requiring_text
from toolveto_tools.builtin.files._excerpts import PAGE_BYTES, Excerpts, is_long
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
