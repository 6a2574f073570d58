"""Hits and objects on stdout. Stored text is never obeyed by the terminal."""

import os
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import attrs

from toolveto_common import json_text, output
from toolveto_common.text import clip, counted, printable
from toolveto_knowledge import Hit, KnowledgeBase, Link, Object, Page

_LEAD_IN = 40
_MOST_QUERY_WORDS = 50
_PAGE = 100


def write_json(record: Any) -> None:
    output.write(f"{json_text.dump(record)}\n")


def short_name(name: str | Path) -> str:
    """An id or a path. That of a file under the current folder is relative, as `show` takes it."""
    here = str(Path.cwd()).rstrip(os.sep) + os.sep
    return f".{os.sep}{str(name).removeprefix(here)}" if str(name).startswith(here) else str(name)


def write_hits(kb: KnowledgeBase, page: Page[Hit], query: str, *, as_json: bool) -> None:
    for notice in page.notices:
        output.say(notice)
    if not page:
        name = f"namespace {kb.namespace!r}"
        output.say(
            f"Nothing matches in the {name}." if kb.has("objects") else f"The {name} is empty."
        )
    for hit in page:
        if as_json:
            extra = {"score": hit.score, "mode": page.mode, "part": _record_of(hit.part)}
            write_json(_record_of(hit.object) | extra)
            continue
        # The mark comes before all stored text, which could otherwise push it out of sight.
        mark = "[untrusted] " if hit.object.origin.untrusted else ""
        name = output.paint(printable(short_name(hit.id)), sys.stdout, bold=True)
        excerpt = clip(_excerpt(hit.part.text, query), max(output.line_width() - 4, 20))
        output.write(f"{mark}{name}  {clip(hit.title, 200)}".rstrip() + f"\n    {excerpt}\n")


def _excerpt(text: str, query: str) -> str:
    """A part on one line, from a little before the longest word of the query that it has."""
    text = " ".join(text.split())
    for word in sorted(re.findall(r"\w+", query)[:_MOST_QUERY_WORDS], key=len, reverse=True):
        if found := re.search(re.escape(word), text, re.IGNORECASE):
            if found.start() <= _LEAD_IN:
                break
            start = text.find(" ", found.start() - _LEAD_IN, found.start()) + 1
            return f"...{text[start or found.start() :]}"
    return text


def write_object(kb: KnowledgeBase, found: Object, *, as_json: bool) -> None:
    text, links = kb.text(found.id), _links_of(kb, found.id)
    if as_json:
        write_json(_record_of(found) | {"text": text, "links": list(map(_record_of, links))})
        return
    origin = found.origin
    rows = [
        ("id", found.id),
        ("origin", "untrusted" if origin.untrusted else ""),
        ("session", origin.session or ""),
        ("kind", found.kind),
        ("title", found.title),
        ("at", found.at.isoformat(timespec="seconds")),
        ("parent", found.parent or ""),
        *((key, _spelt(value)) for key, value in found.fields.items()),
        *(("link", _spelt_link(link, found.id)) for link in links),
    ]
    output.write_table(row for row in rows if row[1])
    lines = text.removesuffix("\n").replace("\r\n", "\n").split("\n")
    shown = ("\t".join(map(printable, line.split("\t"))) for line in lines)
    output.write("\n" + "\n".join(shown) + "\n")


def write_summary(kb: KnowledgeBase, *, as_json: bool) -> None:
    schema = kb.schema()
    if as_json:
        counts = {"objects": dict(schema.counts), "links": dict(schema.labels)}
        write_json({"namespace": kb.namespace, "embedder": schema.embedder, **counts})
        return
    objects = ", ".join(f"{number:,} {kind}" for kind, number in schema.counts.items())
    output.write_table(
        [
            ("namespace", kb.namespace),
            ("embedder", schema.embedder or "none"),
            ("objects", objects or "none"),
            *(("links", f"{counted(n, 'link')}: {label}") for label, n in schema.labels.items()),
        ]
    )


def _links_of(kb: KnowledgeBase, id: str) -> list[Link]:
    page = kb.find_links(id, limit=_PAGE)
    links = list(page)
    while page.cursor:
        links += (page := kb.resume(page.cursor))
    return links


def _spelt_link(link: Link, id: str) -> str:
    mark = "[untrusted] " if link.origin.untrusted else ""
    end = f"to {link.target}" if link.source == id else f"from {link.source}"
    return f"{mark}{link.label} {end}" + (f" ({link.note})" if link.note else "")


def _spelt(value: Any) -> str:
    return ", ".join(value) if isinstance(value, list | tuple) else str(value)


def _record_of(value: Any) -> dict[str, Any]:
    def plain(_owner: object, _field: object, item: Any) -> Any:
        return item.isoformat() if isinstance(item, datetime) else item

    return attrs.asdict(value, value_serializer=plain)
