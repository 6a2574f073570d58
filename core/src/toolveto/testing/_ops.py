"""The contract of a matcher op."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import attrs

from toolveto._kernel.calls import Call
from toolveto._kernel.errors import describe
from toolveto._matching.groups import Test
from toolveto._matching.ops import has_method, takes_call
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
    neighbours: Iterable[Mapping[str, Any]] = (),
) -> None:
    """Check the op of a test, given without a path, on values that a restricting rule reads.

    Each of `neighbours` has the keys in which another rule's test differs, such as its `value`.
    Raises ContractError with every check that fails.
    """
    name = f"the op {test.get('op')!r}"
    groups = {
        "a match": listed("matches", matches),
        "a miss": listed("misses", misses),
        "opaque": listed("opaque", opaque),
    }
    examples = [(value, answer) for answer, values in groups.items() for value in values]
    trial = _Trial({**test, "param_path": "value"}, examples, listed("neighbours", neighbours))
    with loading(name):
        for changes in ({}, *trial.neighbours):
            trial.selector(changes)
    run_checks(name, _CHECKS, trial)


@attrs.frozen
class _Trial:
    test: Mapping[str, Any]
    examples: list[tuple[Any, str]]
    neighbours: list[Mapping[str, Any]]

    def selector(self, changes: Mapping[str, Any] | None = None) -> Selector:
        return selector({"scope": "*", "matcher": {**self.test, **(changes or {})}})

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
    """Look the op up alone, and then among its neighbours, first and last."""
    own = trial.selector()
    if not has_method(own.matcher[0].op, "shortlist"):
        return
    others = [trial.selector(test) for test in trial.neighbours] or [own]
    for selectors in ([own], [own, *others], [*others, own]):
        families: dict[tuple[Hashable, type], list[Test]] = {}
        for [test] in (each.matcher for each in selectors):
            families.setdefault((test.reading.key, type(test.op)), []).append(test)
        for tests in families.values():
            _compare_with_a_scan(tests, trial.values)


def _compare_with_a_scan(tests: list[Test], values: list[Any]) -> None:
    ops: list[Any] = [test.op for test in tests]
    look_up = ops[0].shortlist(ops)
    for call in map(_call, values):
        for piece in Subject(call).pieces(tests[0].reading):
            if isinstance(piece, Opaque):
                continue
            found = look_up(piece, call) if takes_call(look_up) else look_up(piece)
            kept = set(range(len(ops)) if found is None else found)
            require(
                kept.issubset(range(len(ops))),
                f"its shortlist gives {brief(kept)} for {len(ops)} ops. Count them from 0.",
            )
            for position, op in enumerate(ops):
                require(
                    position in kept
                    or all(op.matches(piece, call, way) is False for way in (False, True)),
                    f"its shortlist leaves out `{tests[position].text}` for {brief(piece)}, so a "
                    "rule would be skipped. Return None when in doubt.",
                )


_CHECKS = (
    fits_the_examples,
    takes_odd_values,
    is_repeatable,
    permits_only_what_it_matches,
    shares_its_pieces,
    shortlists_every_match,
)
