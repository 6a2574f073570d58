"""The file tools: `read`, `write`, `edit`, `list_dir`, `grep` and `glob`, confined to a root."""

import os
from typing import Annotated

import attrs
from msgspec import Meta

from toolveto_tools import Failure, Invocation, Output, Tool, tool
from toolveto_tools.builtin._masks import mask_of
from toolveto_tools.builtin.files._changing import edit_file, write_file
from toolveto_tools.builtin.files._patterns import Pattern
from toolveto_tools.builtin.files._places import READ_TITLE, visiting
from toolveto_tools.builtin.files._reading import LAST_COLUMN, list_folder, read_file
from toolveto_tools.builtin.files._searching import Report, Search, page
from toolveto_tools.builtin.files._walking import GitIgnores, glob_matcher

__all__ = ["GitIgnores", "file_tools"]

Offset = Annotated[int, Meta(ge=1, le=10**12)]
Limit = Annotated[int, Meta(ge=1, le=2000)]
PatternText = Annotated[str, Meta(min_length=1, max_length=4096)]


def file_tools(root: str | os.PathLike[str]) -> list[Tool]:
    """The six tools, which reach nothing outside `root`."""
    folder = os.path.abspath(root)  # noqa: PTH100 (`resolve` would follow links)
    files = _Handlers(folder)
    return [
        tool(files.read, access="read", title=READ_TITLE, folder=folder, inline=True),
        tool(files.write, access="write", title="Write {path}", folder=folder, serial=True),
        tool(files.edit, access="write", title="Edit {path}", folder=folder, serial=True),
        tool(files.list_dir, access="read", title="List {path}", folder=folder, inline=True),
        tool(files.grep, access="read", title="Search for {pattern}", folder=folder, inline=True),
        tool(files.glob, access="read", title="Find {pattern}", folder=folder, inline=True),
    ]


@attrs.frozen
class _Handlers:
    """The file tools as a model sees them. Each docstring is a tool's description."""

    root: str

    def read(
        self,
        path: str,
        offset: Offset = 1,
        limit: Limit = 2000,
        column: Annotated[int, Meta(ge=1, le=LAST_COLUMN)] = 1,
        *,
        invocation: Invocation,
    ) -> str | Output:
        """Read a text file, an image or a PDF. A note in brackets says if there is more.

        Args:
            path: The file.
            offset: The first line to show, counting from 1.
            limit: The most lines to show.
            column: The first character to show of each line, for a line that was clipped.
        """
        with visiting(self.root, path, invocation) as place:
            return read_file(place, offset, limit, column, mask_of(invocation))

    def write(self, path: str, content: str, *, invocation: Invocation) -> str:
        """Create a file and its folders, or replace a file. To change part of one, use edit.

        Args:
            path: The file.
            content: All of its text. An existing file keeps its encoding and line endings.
        """
        with visiting(self.root, path, invocation) as place:
            if path.endswith("/"):
                message = "The path ends in /, so it names a folder."
                raise Failure("not_a_file", message, "Name a file. Its folders are made with it.")
            return write_file(place, content)

    def edit(
        self,
        path: str,
        old_string: Annotated[str, Meta(min_length=1)],
        new_string: str,
        replace_all: bool = False,
        *,
        invocation: Invocation,
    ) -> str:
        """Replace text in a file.

        Args:
            path: The file.
            old_string: The exact text, as read shows it. It must be there only once.
            new_string: What to put in its place.
            replace_all: Replace it wherever it is, however often.
        """
        with visiting(self.root, path, invocation) as place:
            return edit_file(place, old_string, new_string, replace_all, mask_of(invocation))

    def list_dir(
        self, path: str = ".", offset: Offset = 1, limit: Limit = 500, *, invocation: Invocation
    ) -> str:
        """List a folder. A folder's name ends in / and a link's in @.

        Args:
            path: The folder.
            offset: The first entry to show, counting from 1.
            limit: The most entries to show.
        """
        with visiting(self.root, path, invocation) as place:
            return list_folder(place, offset, limit)

    def grep(
        self,
        pattern: PatternText,
        path: str = ".",
        glob: PatternText | None = None,
        ignore_case: bool = False,
        literal: bool = False,
        context: Annotated[int, Meta(ge=0, le=50)] = 0,
        output: Report = "lines",
        offset: Offset = 1,
        limit: Limit = 200,
        *,
        invocation: Invocation,
    ) -> str:
        """Find lines in text files, as path:number:text. What git ignores is left out.

        Args:
            pattern: An RE2 regular expression, matched within each line.
            path: The folder or file to search.
            glob: Search only such files, as in *.py or src/**/*.{js,ts}. A leading ! skips them.
            ignore_case: Match either letter case.
            literal: Take the pattern as plain text.
            context: How many lines to show before and after each match.
            output: Show the lines, only the files, or each file's count of lines.
            offset: The first result to show, counting from 1.
            limit: The most results to show.
        """
        regex = Pattern(pattern, literal=literal, ignore_case=ignore_case)
        wanted = glob_matcher(glob, at_any_depth=True) if glob else None
        with visiting(self.root, path, invocation) as place:
            findings = Search(place, wanted, invocation).matches(regex, output, context)
            return page(findings, offset, limit)

    def glob(
        self,
        pattern: PatternText,
        path: str = ".",
        offset: Offset = 1,
        limit: Limit = 500,
        *,
        invocation: Invocation,
    ) -> str:
        """Find files by their path. What git ignores is left out.

        Args:
            pattern: A glob such as **/*.{js,ts}. Only ** goes into folders.
            path: The folder that the pattern starts from.
            offset: The first file to show, counting from 1.
            limit: The most files to show.
        """
        wanted = glob_matcher(pattern)
        with visiting(self.root, path, invocation) as place:
            return page(Search(place, wanted, invocation).names(), offset, limit)
