"""The values in a Kubernetes Secret, which are secret whatever their keys are called."""

import re
from collections.abc import Iterator

import attrs

from toolveto_dlp._findings import Span, has_stand_in
from toolveto_dlp._lazy import lazy_pattern
from toolveto_dlp._names import SECRET_DATA_KEYS, SECRET_KINDS, json_objects, kubernetes_cells
from toolveto_dlp._secrets import is_placeholder

# A margin is a line number, as from `cat -n` or `grep -n`, or the sign of a line in a diff.
_LINE = lazy_pattern(
    r"""(?m)^(?:[ ]*\d+[\t→]|(?:[\w./-]+[:-])?\d+[:-]|\+|-(?=\w|[ ]{2}))?\ufeff?
    (?P<indent>[ ]*+)(?P<dash>(?:-[ ]+)*+)
    (?:["']?(?P<key>[\w./-]++)["']?:(?:[ \t]++|(?=\r?$)))?(?P<value>[^\r\n]*+)""",
    re.VERBOSE,
)
_SCALAR = lazy_pattern(r"""(["'])(.*)\1|(\S*+(?:[ \t]++[^\s#]\S*+)*+)""")
_FLOW_VALUE = lazy_pattern(r""": +["']?([^\s"',{}]+)""")
_BLOCK_START = lazy_pattern(r"[|>][+\d-]*")
_REFERENCE = lazy_pattern(r"\{\{|\$[{(]|\A(?:<.*>|\$[A-Z_]+|ENC\[.*)\Z")


@attrs.define
class _Mapping:
    """A YAML mapping that is being read. Its `kind` may come after its `data`."""

    column: int
    key: str = ""
    kind: str = ""
    values: list[Span] = attrs.Factory(list)
    #: The values of the items in it that have no kind of their own, as in a SecretList.
    inner: list[Span] = attrs.Factory(list)


def kubernetes_value(_key: str, value: str) -> Span | None:
    is_sample = has_stand_in(value) or is_placeholder(value) or _REFERENCE.search(value)
    return (0, len(value)) if value and not is_sample else None


def kubernetes_secrets(text: str, _start: int, _end: int) -> list[Span]:
    """The values of every Secret in a text. The empty span says that all of it has been read."""
    spans = [span for span in _in_yaml(text) if kubernetes_value("", text[slice(*span)])]
    if '"kind"' in text:
        for table in json_objects(text):
            for cell in kubernetes_cells(table):
                if kubernetes_value("", cell.value) and text[cell.value.span[0]] == '"':
                    spans.append((cell.value.span[0] + 1, cell.value.span[1] - 1))
    return [*spans, (len(text), len(text))]


def _in_yaml(text: str) -> Iterator[Span]:
    """A parser would refuse a manifest that is cut short, numbered or a template."""
    around: list[_Mapping] = []
    block_column = None
    for line in _LINE.finditer(text):
        key, value = line["key"], line["value"]
        if not key and (not value or value.startswith(("#", "{{"))):
            continue
        indent = len(line["indent"])
        column = indent + len(line["dash"])
        if not key and not indent and value.strip("-") == "":
            yield from _close(around, -1)
            continue
        if around and around[-1].key in SECRET_DATA_KEYS and indent > around[-1].column:
            if block_column is not None and indent > block_column:
                around[-1].values.append((line.end("indent"), line.end()))
            elif key:
                block_column = indent
                if not _BLOCK_START.fullmatch(value.rstrip()):
                    around[-1].values.append(_scalar(text, line))
            continue
        block_column = None
        # A dash starts a new mapping, even in the column of the one before.
        yield from _close(around, indent if line["dash"] else column)
        if not key:
            continue
        if not around or around[-1].column < column:
            around.append(_Mapping(column))
        around[-1].key = key
        if key == "kind":
            around[-1].kind = text[slice(*_scalar(text, line))]
        elif key in SECRET_DATA_KEYS and value.startswith("{"):
            around[-1].values += (
                v.span(1) for v in _FLOW_VALUE.finditer(text, *line.span("value"))
            )
    yield from _close(around, -1)


def _close(around: list[_Mapping], column: int) -> Iterator[Span]:
    """End the mappings to the right of a column, and give the values of those that are Secrets."""
    while around and around[-1].column > column:
        mapping = around.pop()
        if mapping.kind in SECRET_KINDS:
            yield from (*mapping.values, *mapping.inner)
        elif around and not mapping.kind and around[-1].key == "items":
            around[-1].inner += mapping.values


def _scalar(text: str, line: re.Match[str]) -> Span:
    found = _SCALAR.match(text, *line.span("value"))
    return found.span(found.lastindex or 0) if found else line.span("value")
