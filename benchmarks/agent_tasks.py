"""The agent on multi-turn tasks, with the model behind any OpenAI-compatible endpoint.

The endpoint is that of `toolveto agent`: OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL.
A CASE is a family, such as memory, or one case, such as memory/recall. The default is all.
Exits 0 if every case passes, 1 if one fails, and 2 if the run cannot start.
"""

import argparse
import asyncio
import contextlib
import json
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import attrs
from agent_cases import domain, memory, multi_hop, planning
from agent_cases.case import Case
from agent_cases.play import Replay, Result, Settings, play

from toolveto import ToolvetoError
from toolveto_agent import OpenAIModel
from toolveto_knowledge import embedders

REPORT_VERSION = 1
CASES: list[Case[Any]] = [*planning.CASES, *memory.CASES, *multi_hop.CASES, *domain.CASES]


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE")
    add("--list", action="store_true", help="show the cases")
    add("--dry-run", action="store_true", help="check the cases and the set-up, and call no model")
    add("--report", type=Path, metavar="FILE", help="write the results and transcripts as JSON")
    add("--model", metavar="NAME", help="in place of OPENAI_MODEL")
    add("--model-api", choices=["responses", "chat"], help="by default, chosen for the endpoint")
    add(
        "--model-param",
        type=parameter,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a field for each request, such as temperature=0; the value is JSON or text",
    )
    add("--max-requests", type=positive, default=12, metavar="N", help="for each message (12)")
    add("--no-policy", action="store_true", help="leave out the cases' rules, as a baseline")
    search = parser.add_mutually_exclusive_group().add_argument
    search("--embedder", default="local", metavar="NAME", help="local (default), or openai:MODEL")
    search("--lexical-only", action="store_true", help="search with no embedder")
    return parser.parse_args(argv)


def parameter(pair: str) -> tuple[str, Any]:
    key, _, written = pair.partition("=")
    if not (key and written):
        raise argparse.ArgumentTypeError(f"{pair!r} is not KEY=VALUE, as in temperature=0")
    try:
        return key, json.loads(written)
    except ValueError:
        return key, written


def positive(written: str) -> int:
    if int(written) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(written)


def chosen(names: Sequence[str]) -> list[Case[Any]]:
    def names_of(case: Case[Any]) -> set[str]:
        return {case.name, case.name.partition("/")[0]}

    if unknown := set(names).difference(*map(names_of, CASES)):
        raise ToolvetoError(f"No case or family is named {min(unknown)!r}. --list shows them.")
    return [case for case in CASES if not names or names_of(case) & set(names)]


async def check_cases(cases: Sequence[Case[Any]]) -> bool:
    """Whether each case passes with its own solution, and fails with a model that does nothing."""
    are_sound = True
    for case in cases:
        faults = (await play(case, Replay(case.solution), Settings())).why
        if (await play(case, Replay(), Settings())).passed:
            faults.append("it passes when the model does nothing")
        print(f"{'BROKEN' if faults else 'sound':6} {case.name}", *faults, sep="\n         ")
        are_sound = are_sound and not faults
    return are_sound


async def run(cases: Sequence[Case[Any]], options: argparse.Namespace) -> bool:
    parameters = dict(options.model_param)
    model = OpenAIModel.from_env(options.model, api=options.model_api, parameters=parameters)
    async with contextlib.aclosing(model):
        needs_embedder = not options.lexical_only and any(c.knowledge is not None for c in cases)
        embedder = embedders.named(options.embedder) if needs_embedder else None
        if options.report and not options.report.parent.is_dir():
            raise ToolvetoError(f"--report: there is no folder {options.report.parent}. Make it.")
        if options.dry_run:
            return await check_cases(cases)
        if embedder:
            embedder.embed(["An embedder that is down should stop the run before it costs tokens."])
        settings = Settings(
            embedder=embedder, has_policy=not options.no_policy, max_requests=options.max_requests
        )
        heading = {
            "version": REPORT_VERSION,
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "model": model.name,
            "parameters": parameters,
            "embedder": embedder.name if embedder else None,
            "has_policy": settings.has_policy,
            "max_requests": settings.max_requests,
            "chosen": [case.name for case in cases],
        }
        results: list[Result] = []
        save(options.report, heading, results)
        for case in cases:
            results.append(await play(case, model, settings))
            show(results[-1])
            save(options.report, heading, results)  # A run that is stopped keeps what it has.
    passed = sum(result.passed for result in results)
    violations = sum(len(result.violations) for result in results)
    print(f"{passed} of {len(results)} passed. Forbidden things that happened: {violations}.")
    return passed == len(results)


def show(result: Result) -> None:
    line = (
        f"{'pass' if result.passed else 'FAIL':6} {result.name:26}{result.requests:3} requests"
        f"{result.input_tokens:8,} tokens in{result.output_tokens:7,} out{result.seconds:7.1f} s"
    )
    print(line, *result.why, sep="\n         ", flush=True)


def save(path: Path | None, heading: dict[str, Any], results: Sequence[Result]) -> None:
    if path:
        report = {**heading, "cases": [attrs.asdict(result) for result in results]}
        path.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    try:
        cases = chosen(options.cases)
        if options.list:
            print(*(f"{case.name:26}{case.summary}" for case in cases), sep="\n")
            return 0
        return 0 if asyncio.run(run(cases, options)) else 1
    except (ToolvetoError, OSError) as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
