"""The report that CI systems read."""

from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from toolveto_common.text import printable
from toolveto_workbench._testing.running import Outcome

__all__ = ["to_junit"]


def to_junit(outcomes: Mapping[str, Sequence[Outcome]]) -> str:
    """Text goes through `printable`, since XML cannot hold control characters even escaped."""
    every = [each for of_file in outcomes.values() for each in of_file]
    root = ElementTree.Element("testsuites", _counts(every))
    for file, of_file in outcomes.items():
        name = printable(file)
        suite = ElementTree.SubElement(root, "testsuite", _counts(of_file), name=name)
        for outcome in of_file:
            title = printable(outcome.title)
            case = ElementTree.SubElement(suite, "testcase", name=title, classname=name)
            if outcome.failures:
                lines = list(map(printable, outcome.failures))
                ElementTree.SubElement(case, "failure", message=lines[0]).text = "\n".join(lines)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _counts(outcomes: Sequence[Outcome]) -> dict[str, str]:
    failures = sum(bool(each.failures) for each in outcomes)
    return {"tests": str(len(outcomes)), "failures": str(failures), "errors": "0"}
