"""`toolveto test`: run a policy's tests, and say which rules they leave out."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from toolveto import Policy, Rule
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.files import replace_file
from toolveto_common.options import load_policy, policy_option
from toolveto_common.replaying.rows import dry_guard
from toolveto_common.resolution import PACK_PREFIX, Resolution
from toolveto_common.text import counted, printable
from toolveto_workbench._testing.cases import Suite, find_suites, load_suite
from toolveto_workbench._testing.running import Outcome, run_case, to_junit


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
@click.option("--strict", is_flag=True, help="Also fail if a rule is reached by no test.")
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
    # The last layer is the project's, if it has one, and its tests run under all the layers.
    policy = resolution.layers[-1].policy
    suites = list(map(load_suite, files) if files else find_suites(policy))
    if not any(suite.cases for suite in suites):
        raise InputError(
            f"{suites[0].name}: has no tests. Add [[tests]] with tool, args and expect to it."
        )
    outcomes = {suite.name: _run(resolution, suite) for suite in suites if suite.cases}
    if junit:
        replace_file(junit, to_junit(outcomes))
    unreached = _unreached(policy, outcomes)
    has_failed = _report(outcomes, unreached)
    click.get_current_context().exit(int(has_failed or (strict and bool(unreached))))


def _run(resolution: Resolution, suite: Suite) -> list[Outcome]:
    """Run the tests, making each call in the policy's folder wherever this runs."""
    name = resolution.layers[-1].policy.name
    folder = Path("/project").absolute() if name.startswith(PACK_PREFIX) else Path(name).parent
    outcomes = []
    for case in suite.cases:
        with dry_guard(resolution) as guard:
            outcomes.append(run_case(guard, case, folder))
    return outcomes


def _unreached(policy: Policy, outcomes: Mapping[str, Sequence[Outcome]]) -> list[Rule]:
    """The rules that no test reached, apart from those of packs, which have their own tests."""
    reached = {key for of_file in outcomes.values() for each in of_file for key in each.reached}

    def is_packs(rule: Rule) -> bool:
        source = rule.source or ""
        return source.startswith(PACK_PREFIX) and not source.startswith(f"{policy.name}:")

    return [r for r in policy.rules if (r.source, r.id) not in reached and not is_packs(r)]


def _report(outcomes: Mapping[str, Sequence[Outcome]], unreached: Sequence[Rule]) -> bool:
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
    total = sum(map(len, outcomes.values()))
    output.write(f"{counted(total, 'test')}: {total - failed:,} passed, {failed:,} failed.\n")
    return bool(failed)
