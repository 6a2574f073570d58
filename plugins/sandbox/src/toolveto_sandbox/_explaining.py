"""A sandbox in words, for `toolveto run --explain`."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from toolveto import Rule
from toolveto_sandbox._files.contents import TRACKED
from toolveto_sandbox._files.plan import Plan
from toolveto_sandbox._files.survey import KEEPER, PIN
from toolveto_sandbox._grants import Grants
from toolveto_sandbox._kind import SandboxRule
from toolveto_sandbox._placeholders import HEADER
from toolveto_sandbox._view import Access, Mark, holds

_TITLES: dict[Access, str] = {"hidden": "Hidden", "read-only": "Read-only", "writable": "Writable"}


class Section(NamedTuple):
    """A title, and under it each thing with its reason."""

    title: str
    rows: list[tuple[str, str]]


def path_sections(plan: Plan) -> list[Section]:
    private = Mark("writable", "private to this run")
    marks = {"$TMPDIR": private} | {
        path: private if mark.access == "hidden" else mark
        for path, mark in plan.layout.binds.items()
        if path == "/" or mark.access != "read-only" or plan.layout.is_bare
    }
    marks |= {path: mark for path, mark in plan.survey.marks.items() if mark not in (PIN, KEEPER)}
    sections = {access: Section(title, []) for access, title in _TITLES.items()}
    absent = Section("Absent, and cannot be created", [])
    for path, (access, why) in sorted(marks.items()):
        if text := plan.contents.texts.get(path):
            why += "; shows placeholders" if text.startswith(HEADER) else "; shows what git has"
        elif why == TRACKED:
            why = f"{plan.survey.rule_for(path)}; {why}"
        (absent if path in plan.survey.absent else sections[access]).rows.append(
            (_short(path, plan.layout.root, plan.layout.home), why)
        )
    return [*sections.values(), absent]


def revealed_section(grants: Grants) -> Section:
    items = grants.revealed | grants.revealed_variables
    return Section("Revealed", [(item, f"rule {rule}") for item, rule in items.items()])


def variables_section(dropped: Mapping[str, str]) -> Section:
    return Section("Variables that are dropped", sorted(dropped.items()))


def hook_only_section(rules: Iterable[Rule], is_enforced: Callable[[Rule], bool]) -> Section:
    left = (it for it in rules if not (isinstance(it.plugin, SandboxRule) or is_enforced(it)))
    rows = {rule.id: f"{rule.kind}, on {rule.selector.scope}" for rule in left}
    return Section("Rules that only the hook can enforce", list(rows.items()))


def _short(path: str, root: str, home: str) -> str:
    for folder, sign in ((root, "."), (home, "~")):
        if folder != "/" and holds(folder, path) and (path != root or folder == home):
            return sign + path[len(folder) :]
    return path
