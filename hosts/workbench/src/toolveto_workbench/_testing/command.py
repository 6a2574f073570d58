"""`toolveto test`: run each of a policy's tests on a new guard, and report to a person or to CI."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import attrs
import click

from toolveto import Call, Decision, Guard, Policy, Result, Rule, ToolvetoError, thaw
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.files import replace_file
from toolveto_common.json_text import dump_readable
from toolveto_common.masking import masked_args, spell_args
from toolveto_common.options import load_policy, policy_option
from toolveto_common.replaying.rows import Row, dry_guard, replay_step, run_of
from toolveto_common.replaying.trace import Step
from toolveto_common.resolution import PACK_PREFIX, Resolution
from toolveto_common.text import clip, counted, printable
from toolveto_workbench._sources import Sources
from toolveto_workbench._testing.cases import Case, Earlier, Suite, find_suites, load_suite

_SESSION = "test"
_USUAL_TIME = 1_736_942_400.0  # Wednesday 15 January 2025, at noon UTC.
_LONGEST_TITLE = 100
_LONGEST_VALUE = 500


@click.command()
@click.argument("file", required=False)
@policy_option
@click.option(
    "--tests",
    "files",
    metavar="FILE",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Run this file's tests instead of the policy's own. May be repeated.",
)
@click.option(
    "--junit", metavar="FILE", type=click.Path(path_type=Path), help="Also write JUnit XML."
)
@click.option("--strict", is_flag=True, help="Also fail if no test reaches a rule or a source.")
def test(file: str | None, files: tuple[Path, ...], junit: Path | None, strict: bool) -> None:
    """Run a policy's tests.

    Tests FILE, or else the policy in force here. The tests are the [[tests]] in it and in
    NAME.tests.toml beside it. No tool runs and nobody is asked. Exits 1 if one fails.

    \b
      [[tests]]
      tool = "bash"
      args = { command = "git push --force" }
      expect = "ask"
    """
    resolution = load_policy(file)
    # Only the top layer's tests run, since it may tighten what its bases' tests expect.
    policy = resolution.policy
    suites = list(map(load_suite, files) if files else find_suites(policy))
    if not any(suite.cases for suite in suites):
        raise InputError(
            f"{suites[0].name}: has no tests. Add [[tests]] with tool, args and expect to it."
        )
    sources = Sources(_own_rules(policy))
    outcomes = {suite.name: _run(resolution, suite, sources) for suite in suites if suite.cases}
    if junit:
        replace_file(junit, to_junit(outcomes))
    unreached = _unreached(policy, outcomes)
    has_failed = _report(outcomes, unreached, sources, policy.hide)
    click.get_current_context().exit(
        int(has_failed or (strict and bool(unreached or sources.unmatched)))
    )


def _run(resolution: Resolution, suite: Suite, sources: Sources) -> list[Outcome]:
    """Run the tests, making each call in the policy's folder wherever this runs."""
    name = resolution.policy.source
    folder = Path("/project").absolute() if name.startswith(PACK_PREFIX) else Path(name).parent
    outcomes = []
    layers = (layer.policy for layer in resolution.layers)
    # Any other policy is tested at the present, so that an exception's expiry shows.
    usual = _USUAL_TIME if any("time" in each.surroundings for each in layers) else time.time()
    for case in suite.cases:
        times = (each.time for each in (*case.before, case) if each.time is not None)
        clock = _Clock(next(times, usual))
        with dry_guard(resolution, clock) as guard:
            outcomes.append(run_case(guard, clock, case, folder, sources))
    return outcomes


def _unreached(policy: Policy, outcomes: Mapping[str, Sequence[Outcome]]) -> list[Rule]:
    reached = {key for of_file in outcomes.values() for each in of_file for key in each.reached}
    return [rule for rule in _own_rules(policy) if (rule.source, rule.id) not in reached]


def _own_rules(policy: Policy) -> list[Rule]:
    """A policy's rules, apart from those of packs, which have their own tests."""

    def is_packs(rule: Rule) -> bool:
        source = rule.source or ""
        return source.startswith(PACK_PREFIX) and not source.startswith(f"{policy.source}:")

    return [rule for rule in policy.rules if not is_packs(rule)]


def _report(
    outcomes: Mapping[str, Sequence[Outcome]],
    unreached: Sequence[Rule],
    sources: Sources,
    hide: Callable[[str], str],
) -> bool:
    failed = 0
    for file, of_file in outcomes.items():
        for number, outcome in enumerate(of_file, 1):
            if outcome.failures:
                failed += 1
                label = output.paint("FAIL", sys.stdout, fg="red", bold=True)
                output.write(f"{label} {printable(f'{file}: test {number}: {outcome.title}')}\n")
                output.write("".join(f"     {printable(line)}\n" for line in outcome.failures))
    if unreached:
        output.write(f"No test reached {counted(len(unreached), 'rule')}:\n")
        output.write_table(["", rule.id, (rule.source or "", "dim")] for rule in unreached)
    if unmatched := sources.unmatched:
        output.write(f"No test's result matched {counted(len(unmatched), 'source')}:\n")
        output.write_table(
            ["", each.rule.id, hide(str(each)), (each.rule.source or "", "dim")]
            for each in unmatched
        )
    total = sum(map(len, outcomes.values()))
    output.write(f"{counted(total, 'test')}: {total - failed:,} passed, {failed:,} failed.\n")
    return bool(failed)


@attrs.frozen
class Outcome:
    """How one test went."""

    title: str
    failures: tuple[str, ...]
    #: The source and id of each rule that the test reached.
    reached: frozenset[tuple[str | None, str]]


@attrs.define
class _Clock:
    """A guard's clock, which stands still until a test moves it."""

    now: float

    def __call__(self) -> float:
        return self.now

    def move_to(self, said: Earlier) -> None:
        self.now = self.now if said.time is None else said.time


def run_case(guard: Guard, clock: _Clock, case: Case, folder: Path, sources: Sources) -> Outcome:
    def replay(step: Step) -> Row:
        row = replay_step(guard, step)
        if row.result:
            sources.try_on(row.decision.call, step.result)
        return row

    failures, reached = _hear(guard, _step(case, case, folder)), set()
    for number, earlier in enumerate(case.before, 1):
        step = _step(earlier, case, folder)
        clock.move_to(earlier)
        failures += _hear(guard, step)
        if not earlier.tool.strip():
            continue
        reached |= _reached_by(guard, step.call)
        row = replay(step)
        if row.verdict == "deny":
            failures.append(f"earlier call {number} was denied: {row.decision.reason}")
    step = _step(case, case, folder)
    call = step.call
    clock.move_to(case)
    if case.stop:
        decision = guard.stop(**run_of(call))
        rules = (rule for policy in guard.policies for rule in policy.rules)
        reached |= {(rule.source, rule.id) for rule in rules if "stop" in rule.hooks}
        failures += _of_verdict(guard, case, decision.verdict, decision)
        title = "stop"
    else:
        reached |= _reached_by(guard, call)
        row = replay(step)
        failures += _of_verdict(guard, case, row.verdict, row.decision) or _of_tool(
            guard, case, row
        )
        title = f"{call.tool} {spell_args(masked_args(guard, call))}".rstrip()
    title = _masked(guard, case.name) if case.name else title
    for policy in guard.policies:  # A tool's name may come from the environment.
        title, failures = policy.hide(title), list(map(policy.hide, failures))
    return Outcome(
        title if case.name else clip(title, _LONGEST_TITLE), tuple(failures), frozenset(reached)
    )


def _hear(guard: Guard, step: Step) -> list[str]:
    """Give the guard a step's prompt. Returns the failure, if there is one."""
    try:
        guard.hear(step.prompt or "", **run_of(step.call))
    except ToolvetoError as error:
        return [f"the prompt was not heard: {error}"]
    return []


def _masked(guard: Guard, text: str) -> str:
    try:
        return str(guard.mask(text))
    except ToolvetoError:
        return "(not shown, because a mask failed)"


def _step(said: Earlier, case: Case, folder: Path) -> Step:
    def field(name: str) -> Any:
        own = getattr(said, name)
        return getattr(case, name) if own is None else own

    session = field("session")
    call = Call(
        said.tool,
        said.args,
        session=_SESSION if session is None else session or None,
        user=field("user"),
        agent=field("agent"),
        cwd=folder / (field("cwd") or ""),
        context=field("context"),
    )
    return Step(0, call, Result(said.result, said.error), prompt=said.prompt)


def _reached_by(guard: Guard, call: Call) -> set[tuple[str | None, str]]:
    """The rules that a call put to the test. Doubting it, or acting only at a stop, is not that."""
    return {
        (part.source, part.rule)
        for part in guard.explain(call)
        if part.applies and "stop" not in part.hooks and not (part.opinion and part.opinion.opaque)
    }


def _of_verdict(guard: Guard, case: Case, verdict: str, decision: Decision) -> list[str]:
    decider = decision.rule or "default"
    base = _base_behind(guard, decision.source)
    got = f"got {verdict} from {decider}{f' in the base {base}' * bool(base)}: {decision.reason}"
    if verdict != case.expect:
        return [f"expected {case.expect}, but {got}"]
    if decision.failed:
        return [f"something broke, and that is not a verdict. It {got}"]
    askers = {ask.rule or "default" for ask in decision.asks} if verdict == "ask" else set()
    if case.rule and case.rule not in {decider, *askers}:
        return [f"expected the rule {case.rule}, but {got}"]
    return []


def _base_behind(guard: Guard, source: str | None) -> str:
    """The name of the lowest base that has the rule, the floor or the default at a source."""
    for base in guard.policies[:-1]:
        if source in (
            base.source,
            *(r.source for r in base.rules),
            *(f.source for f in base.floors),
        ):
            return base.name
    return ""


def _of_tool(guard: Guard, case: Case, row: Row) -> Iterator[str]:
    def differs(what: str, expected: Any, got: Any) -> Iterator[str]:
        if expected is not None and not _is_same(expected, thaw(got)):
            shown = [dump_readable(guard.mask(each))[:_LONGEST_VALUE] for each in (expected, got)]
            note = ". They differ in a part that is masked or cut" if shown[0] == shown[1] else ""
            yield f"expected the {what} {shown[0]}, but got {shown[1]}{note}"

    yield from differs("arguments", case.expect_args, row.decision.call.args)
    if row.withheld and not case.expect_withheld:
        yield f"expected a result. {row.withheld.message}"
    elif case.expect_withheld and not row.withheld:
        yield "expected the result to be withheld, but it was not"
    elif row.result:
        error = row.result.error
        seen = error.message if error and row.result.data is None else row.result.data
        yield from differs("result", case.expect_result, seen)


def _is_same(one: Any, other: Any) -> bool:
    """Whether two values are equal, where true is not 1 and false is not 0."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def to_junit(outcomes: Mapping[str, Sequence[Outcome]]) -> str:
    """The report for CI. Its text is made printable, since XML cannot hold control characters."""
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
