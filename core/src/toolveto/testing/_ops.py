"""The contract of a matcher op."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from toolveto._kernel.calls import Call
from toolveto._kernel.errors import describe
from toolveto._matching.ops import has_method
from toolveto._matching.paths import Opaque
from toolveto._matching.selector import Selector
from toolveto._matching.subject import Subject
from toolveto._policy.selectors import selector
from toolveto.testing._contract import (
    ODD_VALUES,
    Breach,
    brief,
    listed,
    loading,
    require,
    run_checks,
)


def check_op(
    test: Mapping[str, Any],
    *,
    matches: Iterable[Any],
    misses: Iterable[Any] = (),
    opaque: Iterable[Any] = (),
) -> None:
    """Check the op of a test, given without a path, on values that a restricting rule reads.

    Raises ContractError with every check that fails.
    """
    name = f"the op {test.get('op')!r}"
    groups = {
        "a match": listed("matches", matches),
        "a miss": listed("misses", misses),
        "opaque": listed("opaque", opaque),
    }
    examples = [(value, answer) for answer, values in groups.items() for value in values]
    trial = _Trial({**test, "param_path": "value"}, examples)
    with loading(name):
        trial.selector()
    run_checks(name, _CHECKS, trial)


@attrs.frozen
class _Trial:
    test: Mapping[str, Any]
    examples: list[tuple[Any, str]]

    def selector(self) -> Selector:
        return selector({"scope": "*", "matcher": self.test})

    @property
    def values(self) -> list[Any]:
        return [*(value for value, _ in self.examples), *ODD_VALUES]


def _call(value: Any) -> Call:
    return Call("tool", {"value": value}, cwd="/project")


def _ask(built: Selector, value: Any) -> tuple[str, bool]:
    """What a restricting rule makes of a value, and whether a permitting one covers it."""
    call = _call(value)
    try:
        match, covered = built.match(Subject(call)), built.covers(call)
    except Exception as error:
        raise Breach(
            f"given {brief(value)}: {describe(error)}. Return True, False or Opaque."
        ) from error
    return "a miss" if match is None else "opaque" if match.opaque else "a match", covered


def fits_the_examples(trial: _Trial) -> None:
    require(
        any(wanted == "a match" for _, wanted in trial.examples),
        "no value is meant to match, so little is tested. Add one to matches.",
    )
    built = trial.selector()
    for value, wanted in trial.examples:
        answer, _ = _ask(built, value)
        require(answer == wanted, f"{brief(value)} is {answer}, and should be {wanted}.")


def takes_odd_values(trial: _Trial) -> None:
    built = trial.selector()
    for value in ODD_VALUES:
        _ask(built, value)


def is_repeatable(trial: _Trial) -> None:
    built = trial.selector()
    for value in trial.values * 2:
        require(
            _ask(built, value) == _ask(built, value) == _ask(trial.selector(), value),
            f"its answer about {brief(value)} changes. Keep no state in an op.",
        )


def permits_only_what_it_matches(trial: _Trial) -> None:
    built = trial.selector()
    for value in trial.values:
        require(
            _ask(built, value) != ("a miss", True),
            f"an allowlist would cover {brief(value)}, which a denylist would miss. "
            "Be at least as strict when permitting.",
        )


def shares_its_pieces(trial: _Trial) -> None:
    first, second = (trial.selector().matcher[0].reading.splitter for _ in range(2))
    require(
        first == second,
        "two equal tests have unequal splitters, so `unless` cannot excuse one piece. "
        "Make the splitter a static method or a frozen attrs instance.",
    )


def shortlists_every_match(trial: _Trial) -> None:
    [test] = trial.selector().matcher
    op: Any = test.op
    if not has_method(op, "shortlist"):
        return
    look_up = op.shortlist([op])
    for call in map(_call, trial.values):
        for piece in Subject(call).pieces(test.reading):
            if isinstance(piece, Opaque):
                continue
            if any(op.matches(piece, call, way) is not False for way in (False, True)):
                listed = look_up(piece)
                require(
                    listed is None or 0 in listed,
                    f"its shortlist leaves out {brief(piece)}, so a rule would be skipped. "
                    "Return None when in doubt.",
                )


_CHECKS = (
    fits_the_examples,
    takes_odd_values,
    is_repeatable,
    permits_only_what_it_matches,
    shares_its_pieces,
    shortlists_every_match,
)
