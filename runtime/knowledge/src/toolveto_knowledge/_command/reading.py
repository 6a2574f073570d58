"""From folders, files and rows of JSON Lines to drafts. An error's message follows the place."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import attrs
import msgspec

from toolveto_common import json_text
from toolveto_common.errors import InputError
from toolveto_common.folders import Folder
from toolveto_common.text import encoding_of
from toolveto_knowledge._command.screening import nearest_with
from toolveto_knowledge._values import Draft, Kind, Link, Origin
from toolveto_tools.builtin.files import GitIgnores
from toolveto_tools.builtin.web import page_text

#: The tag of each object that stands for a file. Its id is the file's real path.
FILE_TAG = "file"
ROW_SUFFIXES = (".jsonl", ".ndjson")

_MOST_MIB = 8
_SAMPLE_BYTES = 8192
_LONGEST_TITLE = _LONGEST_TAG = 200
_DEEPEST = 200
_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
_HTML_SUFFIXES = (".html", ".htm", ".xhtml")
_DOCUMENT_SUFFIXES = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".pptx", ".xlsx", ".epub")
_FRONT_MATTER = re.compile(r"---\n(.*?\n)---\n", re.DOTALL)
_TITLE_KEY = re.compile(r"^title:[ \t]*(\S.*)", re.MULTILINE)
_HEADING = re.compile(r"^#{1,6}[ \t]+(\S.*)|^(\S.*)\n=+$", re.MULTILINE)
_FENCE = re.compile(r"^(?:```|~~~)", re.MULTILINE)


class Skipped(Exception):
    """A file is left out on purpose. The message says what sort of file it is."""


def files_under(
    root: Path, on_skip: Callable[[Path, str], None], on_error: Callable[[Path, OSError], None]
) -> Iterator[Path]:
    """The files in a folder, in name order, but for links and what is hidden or git-ignored."""

    def walk(path: Path, folder: Folder, rules: GitIgnores) -> Iterator[Path]:
        for entry in folder.entries():
            name, is_folder = entry.name, entry.is_dir(follow_symlinks=False)
            if name.startswith("."):
                on_skip(path / name, "hidden")
            elif rules.ignores(name, is_folder=is_folder):
                on_skip(path / name, "ignored by git")
            elif entry.is_file(follow_symlinks=False):
                yield path / name
            elif not is_folder:
                on_skip(path / name, "a link" if entry.is_symlink() else "not a regular file")
            elif len(path.parts) > _DEEPEST:
                on_skip(path / name, "nested too deep")
            else:
                try:
                    with folder.child(name) as child:
                        yield from walk(path / name, child, rules.within(name, child))
                except OSError as error:
                    on_error(path / name, error)

    top = nearest_with(root, ".git") or root
    with Folder.open(str(root)) as folder:
        yield from walk(root, folder, GitIgnores.at(str(top), root.relative_to(top).parts, folder))


def file_draft(path: Path, source: Path) -> tuple[Draft, str]:
    """The draft for a file in `source`, or `source` itself, and the text as `read` has it.

    Raises Skipped, InputError or OSError.
    """
    suffix = path.suffix.lower()
    if suffix in ROW_SUFFIXES:
        raise Skipped("JSON Lines, whose rows are added only if you name the file")
    if suffix in _DOCUMENT_SUFFIXES:
        raise InputError("is in a format that cannot be read. Export it as text, or as HTML.")
    content, changed_at = _content_of(path, source)
    name = path.relative_to(source.parent).as_posix()
    if suffix in _HTML_SUFFIXES:
        written = page_text(content, "text/plain") or ""  # This heeds the page's <meta charset>.
        title, text = _from_html(written)
    else:
        try:
            written = content.decode(encoding_of(content)).lstrip("\ufeff")
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(f"line {line} is not UTF-8 or UTF-16. Save it as UTF-8.") from None
        text = re.sub(r"\r\n?", "\n", written)
        title = _markdown_title(text) if suffix in _MARKDOWN_SUFFIXES else ""
    if not text.strip():
        raise Skipped("empty")
    title = " ".join(title.split())
    draft = Draft(
        id=str(path),
        # A title that was cut short could hold half a secret, which no mask would know.
        title=title if 0 < len(title) <= _LONGEST_TITLE else name,
        text=text,
        fields={"source": str(source), "tags": [FILE_TAG]},
        at=changed_at,
    )
    return draft, written


def _content_of(path: Path, source: Path) -> tuple[bytes, datetime]:
    above = source.parent
    with (
        Folder.below(str(above), path.relative_to(above).parts[:-1]) as folder,
        folder.reading(path.name) as (descriptor, status),
        os.fdopen(descriptor, "rb", closefd=False) as file,
    ):
        start = file.read(_SAMPLE_BYTES)
        # Only a byte order mark tells UTF-16 from the many binary formats that begin like it.
        if b"\0" in start and encoding_of(start) not in ("utf-16", "utf-32"):
            raise Skipped("binary")
        if status.st_size > _MOST_MIB << 20:
            raise InputError(f"is larger than the limit of {_MOST_MIB} MiB. Split it.")
        return start + file.read(), datetime.fromtimestamp(status.st_mtime, UTC)


def _markdown_title(text: str) -> str:
    if front := _FRONT_MATTER.match(text):
        if title := _TITLE_KEY.search(front[1]):
            return title[1].strip().strip("\"'")
        text = text[front.end() :]
    # In a block of code, a line that begins with # is a comment.
    heading = _HEADING.search(_FENCE.split(text, maxsplit=1)[0])
    return (heading[1] or heading[2]).removesuffix(" #") if heading else ""


def _from_html(html: str) -> tuple[str, str]:
    from bs4 import BeautifulSoup
    from bs4.filter import SoupStrainer

    found = BeautifulSoup(f"<html>{html}", "lxml", parse_only=SoupStrainer(["title", "h1", "svg"]))
    titles = (each.get_text() for each in found.find_all(["title", "h1"], recursive=False))
    title = next(filter(str.strip, titles), "")
    return title, page_text(html.encode(), "text/html", "utf-8") or ""


def lines_of(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. Raises OSError or UnicodeError."""
    with (
        Folder.open(str(path.parent)) as folder,
        folder.reading(path.name) as (descriptor, _),
    ):
        encoding = encoding_of(os.read(descriptor, 4))
        os.lseek(descriptor, 0, os.SEEK_SET)
        with os.fdopen(
            descriptor, encoding=encoding, errors="surrogateescape", closefd=False
        ) as lines:
            for number, line in enumerate(lines, start=1):
                if line := line.lstrip("\ufeff").strip():
                    yield number, line


class _Link(msgspec.Struct, forbid_unknown_fields=True):
    label: str
    target: str | int
    note: str = ""


class _Origin(msgspec.Struct, forbid_unknown_fields=True):
    session: str | None = None
    untrusted: bool = False
    read: tuple[str, ...] = ()


class _Row(msgspec.Struct):
    id: str | int | None = None
    title: str = ""
    text: str = ""
    kind: str = "document"
    fields: dict[str, Any] = {}
    parent: str | int | None = None
    at: str | None = None
    parts: list[str] | None = None
    links: list[_Link] | None = None
    origin: _Origin = msgspec.field(default_factory=_Origin)


@attrs.define
class Rows:
    """A reader of one file's rows, which keeps their other keys as fields or as tags."""

    source: Path
    kinds: Mapping[str, Kind]
    #: The keys that were kept as tags, and those with a value that could not be kept.
    tagged: set[str] = attrs.field(factory=set)
    dropped: set[str] = attrs.field(factory=set)

    def draft_of(self, line: str) -> Draft:
        """Raises InputError."""
        try:
            line.encode()
            given = json_text.parse(line)
            if not isinstance(given, dict):
                raise InputError(f"is {json_text.describe_type(given)}. Put one object on a line.")
            given = {key: value for key, value in given.items() if value is not None}
            if "id" not in given and "_id" in given:  # As BEIR and MongoDB write it.
                given["id"] = given.pop("_id")
            row = msgspec.convert(given, _Row)
        except UnicodeError:
            raise InputError("is not UTF-8 or UTF-16. Save the file as UTF-8.") from None
        except json_text.JsonError as error:
            raise InputError(str(error)) from None
        except msgspec.ValidationError as error:
            raise InputError(f"has a wrong value ({error}). Correct it.") from None
        if not (row.text or row.parts) and (not row.title or given.keys() & {"content", "body"}):
            keys = ", ".join(given) or "none"
            raise InputError(f'has no text. Put it under "text". Its keys are: {keys}.')
        if row.id is None:  # The same row gets the same id, so a second run adds no duplicate.
            row.id = hashlib.sha256(json_text.dump(sorted(given.items())).encode()).hexdigest()[:20]
        links = [Link(label=k.label, target=str(k.target), note=k.note) for k in row.links or ()]
        return Draft(
            id=str(row.id),
            title=row.title,
            text=row.text,
            kind=row.kind,
            fields=self._fields_of(row, given),
            parent=None if row.parent is None else str(row.parent),
            at=row.at,
            parts=row.parts,
            links=None if row.links is None else links,
            origin=Origin(**msgspec.structs.asdict(row.origin)),
        )

    def _fields_of(self, row: _Row, given: Mapping[str, Any]) -> dict[str, Any]:
        declared = self.kinds[row.kind].fields if row.kind in self.kinds else {}
        fields, tags = dict(row.fields), list[str]()
        for key, value in _flattened(given, skipping=_Row.__struct_fields__):
            if key in declared and key not in fields:
                fields[key] = value
            elif declared.get("tags") == "tags" and (more := _tags_of(key, value)) is not None:
                tags += more
                self.tagged.add(key)
            else:
                self.dropped.add(key)
        if tags:
            own = fields.get("tags", [])
            fields["tags"] = [*(own if isinstance(own, list) else [own]), *tags]
        if declared.get("source") == "text":
            fields.setdefault("source", str(self.source))
        return fields


def _flattened(row: Mapping[str, Any], *, skipping: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """A row's other keys. One that holds an object, as `metadata` does, gives `metadata.key`."""
    for key, value in row.items():
        if key in skipping:
            continue
        if isinstance(value, dict):
            yield from ((f"{key}.{k}", v) for k, v in value.items() if v is not None)
        else:
            yield key, value


def _tags_of(key: str, value: Any) -> list[str] | None:
    """A `key=value` tag for a plain value, or for each text in a list. None if it does not fit."""
    values = value if isinstance(value, list) else [json_text.dump_readable(value)]
    values = [value] if isinstance(value, str) else values
    if isinstance(value, dict) or not all(isinstance(each, str) for each in values):
        return None
    tags = [f"{key}={each}" for each in values]
    return tags if all(len(tag) <= _LONGEST_TAG for tag in tags) else None
