"""What a `[[tests]]` entry says, and where to find the entries for a policy."""

import difflib
import typing
from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any, Literal, TypeVar

import attrs

from toolveto import Policy, catalog, thaw
from toolveto_common.errors import InputError
from toolveto_common.json_text import describe_type
from toolveto_common.resolution import PACK_PREFIX
from toolveto_common.text import fold, iso_seconds

T = TypeVar("T")


@attrs.frozen(kw_only=True)
class Earlier:
    """A call, a prompt or a time that comes first. It has the test's details unless it says."""

    #: The tool's name.
    tool: str = ""
    #: The call's arguments.
    args: dict[str, Any] = attrs.Factory(dict)
    #: What the tool returns.
    result: Any = None
    #: The tool's error, if it fails.
    error: str | None = None
    session: str | None = None
    user: str | None = None
    agent: str | None = None
    cwd: str | None = None
    context: dict[str, Any] | None = None
    #: What the clock shows, as a date-time or ISO text. It is in UTC unless it has an offset.
    time: Any = None
    #: What the user types. A test's own prompt is heard before its earlier calls.
    prompt: str | None = None

    def __attrs_post_init__(self) -> None:
        has_call = self.args or self.result is not None or self.error is not None
        if not self.tool.strip() and (has_call or (self.time is None and self.prompt is None)):
            raise ValueError("tool is missing. Add it, or give only a prompt or a time.")


@attrs.frozen(kw_only=True)
class Case(Earlier):
    """One call, or one stop, and what the policy should make of it."""

    name: str | None = None
    #: Test whether the run may stop, and not a call.
    stop: bool = False
    #: The verdict. For a stop, "deny" means keep working.
    expect: Literal["allow", "ask", "deny"]
    #: The id of the rule that should decide, or of one of those that ask; or "default", "floor"
    #: or "unreadable".
    rule: str | None = None
    #: Calls that are made first, in order.
    before: tuple[Earlier, ...] = ()
    #: The arguments after rewrites.
    expect_args: dict[str, Any] | None = None
    #: The result as the model sees it.
    expect_result: Any = None
    #: The tool runs, but its result is withheld.
    expect_withheld: bool = False

    def __attrs_post_init__(self) -> None:
        if self.stop == bool(self.tool.strip()):
            raise ValueError("give it either a tool or stop = true.")
        if self.rule is not None and not self.rule.strip():
            raise ValueError("rule is empty, so it checks nothing. Name a rule, or remove the key.")
        if self.stop and (self.args or self.result is not None or self.error is not None):
            raise ValueError("a stop has no args, result or error. Put that call in before.")
        expects_more = self.expect_result is not None or self.expect_withheld
        if (self.stop or self.expect == "deny") and (expects_more or self.expect_args is not None):
            raise ValueError("no tool runs here, so remove what it expects of the tool.")


@attrs.frozen
class Suite:
    """The tests of one file."""

    name: str
    cases: tuple[Case, ...]


def find_suites(policy: Policy) -> Iterator[Suite]:
    """The tests in the policy, and those in NAME.tests.toml or .json beside it."""
    yield _read_suite(policy)
    name = policy.source.removeprefix(PACK_PREFIX)
    path = Path(policy.source if name == policy.source else catalog.packs.load(name))
    for suffix in (".tests.toml", ".tests.json"):
        if path.with_suffix(suffix).exists():
            yield load_suite(path.with_suffix(suffix))


def load_suite(path: Path) -> Suite:
    """The tests in a file, which is read as a policy is."""
    file = Policy.from_file(path, trusted=False)
    if others := [key for key, v in file.document.items() if v and key not in ("tests", "version")]:
        raise InputError(
            f"{path}: holds {others[0]}, which would be ignored. Keep only tests here."
        )
    return _read_suite(file)


def _read_suite(file: Policy) -> Suite:
    """The tests in a document. Raises InputError with the fault of every test that has one."""
    cases, faults = [], []
    for number, table in enumerate(thaw(file.document.get("tests", [])), 1):
        try:
            cases.append(_build(Case, table))
        except ValueError as error:
            faults.append(f"{file.source}: test {number}: {error}")
    if faults:
        raise InputError(" ".join(faults))
    return Suite(file.source, tuple(cases))


def _build(cls: type[T], table: object) -> T:
    if not isinstance(table, Mapping):
        raise ValueError(f"must be a table, not {describe_type(table)}.")
    fields = attrs.fields_dict(typing.cast(type[attrs.AttrsInstance], cls))
    by_spelling = {fold(name): name for name in fields}
    values = {}
    for key, value in table.items():
        name = by_spelling.get(fold(key))
        if name is None:
            near = "".join(
                f"Did you mean {n!r}? " for n in difflib.get_close_matches(key, fields, 1)
            )
            raise ValueError(f"unknown key {key!r}. {near}Known: {', '.join(fields)}.")
        if name in values:
            raise ValueError(f"{name} is given twice. Keep one.")
        if value is not None:
            values[name] = _checked(name, value, fields[name].type)
    for name, field in fields.items():
        if field.default is attrs.NOTHING and name not in values:
            raise ValueError(f"{name} is missing. Add it.")
    return cls(**values)


def _checked(name: str, value: Any, wanted: Any) -> Any:
    if name == "before":
        try:
            return tuple(_build(Earlier, v) for v in (value if type(value) is list else [value]))
        except ValueError as error:
            raise ValueError(f"before: {error}") from None
    if name == "time":
        if not isinstance(value, str | date) or (seconds := iso_seconds(str(value))) is None:
            raise ValueError("time is not a date and time. Write it as 2027-01-04T09:30:00Z.")
        return seconds
    if typing.get_origin(wanted) is Literal:
        if value not in typing.get_args(wanted):
            raise ValueError(f"{name} must be one of: {', '.join(typing.get_args(wanted))}.")
    elif wanted is not Any:
        first = typing.get_args(wanted)[0] if type(None) in typing.get_args(wanted) else wanted
        cls = typing.get_origin(first) or first
        if not isinstance(value, cls):
            words = {str: "text in quotes", dict: "a table", bool: "true or false"}
            raise ValueError(f"{name} must be {words[cls]}, not {describe_type(value)}.")
    return value
