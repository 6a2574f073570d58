"""The JSON values of a file: one a line, or else laid out in any way."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, TextIO

from toolveto_common import json_text
from toolveto_common.errors import InputError
from toolveto_common.replaying.decoding import BAD_BYTE, MAX_VALUE, NOT_TEXT, TOO_LONG
from toolveto_common.replaying.documents import read_document
from toolveto_common.replaying.notes import Notes

__all__ = ["read_values"]

# A longer first line may be a whole file's list, which is better read an item at a time.
_LONGEST_FIRST_LINE = 1024 * 1024
_AUDIT_OPENING = '{"seq":'


def read_values(text: TextIO, name: str, notes: Notes) -> Iterator[tuple[int, Any]]:
    """Each value with the line that it starts on. Raises InputError."""
    number = 1
    while (first := text.readline(_LONGEST_FIRST_LINE)) and not _trim(first):
        number += first.endswith("\n")
    if not _stands_alone(first):
        return read_document(first, text, name, number)
    lines = itertools.chain([first], iter(lambda: text.readline(MAX_VALUE), ""))
    return _one_a_line(enumerate(lines, number), name, notes)


def _stands_alone(line: str) -> bool:
    if len(line) == _LONGEST_FIRST_LINE:
        return False
    try:
        json_text.parse(_trim(line))
    except json_text.JsonError:
        return line.startswith(_AUDIT_OPENING)
    return True


def _one_a_line(
    lines: Iterator[tuple[int, str]], name: str, notes: Notes
) -> Iterator[tuple[int, Any]]:
    in_audit_log = False
    for number, line in lines:
        if len(line) == MAX_VALUE:
            raise InputError(f"{name}:{number}: {TOO_LONG}")
        if BAD_BYTE in line:
            raise InputError(f"{name}:{number}: {NOT_TEXT}")
        if not (line := _trim(line)):
            continue
        in_audit_log = in_audit_log or line.startswith(_AUDIT_OPENING)
        try:
            value = json_text.parse(line)
        except json_text.NotJson as error:
            if not (in_audit_log and _is_torn(line)):
                raise InputError(
                    f"{name}:{number}: {error} Write one whole object a line."
                ) from None
            remark = "is an audit record that was cut short. It is skipped."
            notes.add_unread(f"{name}:{number}", remark)
        except json_text.JsonError as error:
            raise InputError(f"{name}:{number}: {error}") from None
        else:
            yield number, value


def _is_torn(line: str) -> bool:
    """Whether a line could be what a crash left of an audit record."""
    return _AUDIT_OPENING.startswith(line) or (
        line.startswith(_AUDIT_OPENING)
        and ',"prev":"'.startswith(line.lstrip('{"seq:0123456789')[:9])
    )


def _trim(line: str) -> str:
    # Files that were joined with cat have byte-order marks in the middle.
    return line.lstrip("\ufeff").rstrip()
