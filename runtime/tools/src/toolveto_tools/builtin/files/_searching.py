"""What `grep` and `glob` do. The policy is asked only about files that would be reported.

`grep` matches masked text, or whether a line matches would give a secret away piece by piece.
"""

import functools
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import attrs

from toolveto_common.folders import Folder
from toolveto_common.text import printable
from toolveto_tools import Invocation
from toolveto_tools.builtin._masks import mask_of
from toolveto_tools.builtin.files._encoding import Binary, Block, blocks
from toolveto_tools.builtin.files._patterns import Pattern
from toolveto_tools.builtin.files._places import Place, may_read
from toolveto_tools.builtin.files._reading import LAST_COLUMN, LINE_BYTES, PAGE_BYTES, Excerpts
from toolveto_tools.builtin.files._walking import walk

Report = Literal["lines", "files", "count"]
#: One result, which is made into text only if it is on the page.
Finding = Callable[[], str]

_SECONDS = 50
_MOST_NAMED = 5
# This message is the same whether or not anything was left out, so that it reveals nothing.
_NOTHING = "No matches. Ignored files, files that you may not read and masked values are left out."


class _OutOfTime(Exception):
    """The search's deadline has passed. A thread cannot be cancelled, so it stops itself."""


@attrs.define
class Search:
    """One call's walk through the files."""

    place: Place
    wanted: Callable[[str], bool] | None
    invocation: Invocation
    _deadline: float = attrs.field(init=False, factory=lambda: time.monotonic() + _SECONDS)
    #: A note for each place that a limit kept it from searching. They follow the results.
    _notes: dict[str, Finding] = attrs.field(init=False, factory=dict)

    def names(self) -> Iterator[Finding]:
        for _, _, path in self._files():
            if may_read(self.invocation, path):
                yield _fixed(printable(path))
        yield from self._notes.values()

    def matches(self, pattern: Pattern, report: Report, context: int) -> Iterator[Finding]:
        undecodable: list[str] = []
        for folder, name, path in self._files():
            try:
                descriptor, status = folder.open_file(name)
            except OSError:
                continue
            try:
                if text := blocks(descriptor, status.st_size, pattern.may_match):
                    yield from self._in_file(text, path, pattern, report, context)
            except (Binary, OSError):
                continue
            except UnicodeDecodeError:
                if may_read(self.invocation, path):
                    undecodable.append(printable(path))
            finally:
                os.close(descriptor)
        if undecodable:
            names = ", ".join(undecodable[:_MOST_NAMED])
            if more := undecodable[_MOST_NAMED:]:
                names += f" and {len(more):,} more"
            yield _fixed(f"[Not valid UTF-8, so not searched: {names}. Convert with iconv.]")
        yield from self._notes.values()

    def _files(self) -> Iterator[tuple[Folder, str, str]]:
        try:
            for file in walk(self.place, self.wanted):
                self._check_time()
                if file[2].endswith("/"):
                    self._note(file[2], "is nested too deep, and was not searched")
                else:
                    yield file
        except OSError:
            # An error would tell whether a forbidden file exists.
            if may_read(self.invocation, self.place.shown):
                raise

    def _in_file(
        self, text: Iterable[Block], path: str, pattern: Pattern, report: Report, context: int
    ) -> Iterator[Finding]:
        count, first_line = 0, 1
        for block in text:
            if block.is_cut:
                self._note(path, "has a very long line, of which only the start was searched")
            for finding in self._in_block(block, first_line, path, pattern, context):
                if not count and not may_read(self.invocation, path):
                    return
                count += 1
                if report == "files":
                    yield _fixed(printable(path))
                    return
                if report == "lines":
                    yield finding
            if block.after:
                first_line += block.lines.count(b"\n")
                self._check_time()
        if count and report == "count":
            yield _fixed(f"{printable(path)}:{count}")

    def _in_block(
        self, block: Block, first_line: int, path: str, pattern: Pattern, context: int
    ) -> Iterator[Finding]:
        # Masking every file would be slow, so the real text rules most of them out.
        if not (possible := pattern.possible_in(block.lines)):
            return
        excerpts = Excerpts(block, mask_of(self.invocation))
        text = excerpts.masked_lines()
        # Without this test, `guess|REDACTED` would find a placeholder only if the guess was right.
        is_masked = text is not block.lines
        if is_masked and possible.isdisjoint(pattern.possible_in(excerpts.without_marks(text))):
            return
        listing = _Listing(block, text, excerpts, first_line, path, pattern, context)
        yield from itertools.starmap(listing.finding, pattern.lines(text))

    def _note(self, path: str, gap: str) -> None:
        if may_read(self.invocation, path):
            self._notes[path] = _fixed(f"[{printable(path)} {gap}.]")

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise _OutOfTime


@attrs.define
class _Listing:
    """The matches of one block, shown in order and with no line twice."""

    block: Block
    #: The block as it was searched, to which all positions refer.
    masked: bytes
    excerpts: Excerpts
    first_line: int
    path: str
    pattern: Pattern
    context: int
    #: How many lines come before the position `_counted`.
    _passed: int = 0
    _counted: int = 0
    _shown: int = 0

    def finding(self, start: int, match: int) -> Finding:
        return lambda: "\n".join(self._lines(start, match))

    def _lines(self, start: int, match: int) -> Iterator[str]:
        text = self.masked
        self._passed += text.count(b"\n", self._counted, start)
        self._counted = at = start
        number = found = self.first_line + self._passed
        while at > self._shown and number > found - self.context:
            at, number = text.rfind(b"\n", 0, at - 1) + 1, number - 1
        while at < len(text) and number <= found + self.context:
            end = text.find(b"\n", at) + 1 or len(text)
            if at > start and any(self.pattern.lines(text[at:end])):
                break  # That line belongs to the next finding.
            sign = ":" if at == start else "-"
            label, column = f"{printable(self.path)}{sign}{number}{sign}", 1
            if at == start and match - start > LINE_BYTES * 0.9:
                column = min(len(text[start:match].decode(errors="ignore")) - 200, LAST_COLUMN)
                label += f"[from column {column}] "
            line = (
                text[at:end] if text is self.block.lines else self._real[number - self.first_line]
            )
            yield self.excerpts.show(line.decode().removesuffix("\n"), label=label, column=column)
            at, number = end, number + 1
        self._shown = at

    @functools.cached_property
    def _real(self) -> list[bytes]:
        return self.block.lines.split(b"\n")


def page(findings: Iterator[Finding], offset: int, limit: int) -> str:
    shown: list[str] = []
    room = PAGE_BYTES
    try:
        for finding in itertools.islice(findings, offset - 1, None):
            if len(shown) == limit or (room := room - len((text := finding()).encode()) - 1) < 0:
                shown.append(f"[There are more. Go on with offset={offset + len(shown)}.]")
                break
            shown.append(text)
    except _OutOfTime:
        shown.append(f"[Stopped after {_SECONDS} s. Search a smaller folder.]")
    if not shown and offset > 1:
        return f"There are fewer than {offset} results. Use a smaller offset."
    return "\n".join(shown) or _NOTHING


def _fixed(text: str) -> Finding:
    return lambda: text
