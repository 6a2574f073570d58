"""`toolveto audit`: verify and read the audit log."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import click

from toolveto import STRICTNESS, catalog
from toolveto_cli._audit_formats import FORMATS, timeline_lines, write_rules, write_totals
from toolveto_cli._choosing_log import log_option, open_log
from toolveto_common import json_text, output
from toolveto_common.audit_export import Format, render
from toolveto_common.errors import InputError
from toolveto_common.options import policy_option
from toolveto_common.text import counted, printable

if TYPE_CHECKING:
    from toolveto_audit import Entry, Head, Index, Verification


KEY_VARIABLE = "TOOLVETO_AUDIT_KEY"
_PROGRESS_SECONDS = 3.0

_files = click.argument("files", metavar="[FILE]...", nargs=-1)
_layout = click.option(
    "--format",
    "layout",
    type=click.Choice(list(FORMATS)),
    default="table",
    help="A table to read (default), JSON Lines or CSV.",
)
_totals_layout = click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "json"]),
    default="table",
    help="Tables to read (default), or one JSON object.",
)
_newest_first = click.option("--newest-first", is_flag=True, help="Start at the end of the log.")

F = TypeVar("F", bound=Callable[..., Any])


def _read_time(_ctx: click.Context, _option: object, text: str | None) -> datetime | None:
    from toolveto_audit import BadQuery, parse_time

    try:
        return None if text is None else parse_time(text)
    except BadQuery as error:
        raise click.BadParameter(str(error)) from None


def _read_folders(_ctx: click.Context, _option: object, names: Iterable[str]) -> tuple[str, ...]:
    # An agent may name its folder through a link or by its real path.
    forms = (form(name) for name in names for form in (os.path.abspath, os.path.realpath))
    return tuple(dict.fromkeys(forms))


def _value_filter(name: str, help: str, **keys: Any) -> Callable[[Any], Any]:
    return click.option(f"--{name}", f"{name}s", multiple=True, help=help, **keys)


def _time_filter(name: str, help: str) -> Callable[[Any], Any]:
    return click.option(f"--{name}", metavar="TIME", callback=_read_time, help=help)


_FILTERS = (
    _value_filter("session", "Only this session. Repeat a filter to match any of its values."),
    _value_filter("user", "Only this user."),
    _value_filter("host", "Only this coding agent, such as codex."),
    _value_filter(
        "project", "Only projects in or below this folder.", metavar="DIR", callback=_read_folders
    ),
    _value_filter("tool", "Only this tool, or those that a glob matches."),
    _value_filter(
        "verdict",
        "Only this verdict. ask finds answered asks too, and waiting only the others.",
        type=click.Choice([*STRICTNESS, "waiting"], case_sensitive=False),
    ),
    _value_filter("rule", "Only where this rule decided, asked or spoke as a shadow."),
    _value_filter(
        "event",
        "Only this kind of record.",
        type=click.Choice(
            ["decision", "result", "stop", "revocation", "checkpoint"], case_sensitive=False
        ),
    ),
    _time_filter(
        "since", "From this ISO time (UTC unless it has an offset), an age such as 2h, or today."
    ),
    _time_filter("until", "Before this time."),
    click.option(
        "--search",
        "words",
        metavar="WORDS",
        multiple=True,
        callback=lambda _ctx, _option, texts: " ".join(texts),
        help="Only with all these whole words. deploy* is any word that starts so.",
    ),
)


def _filter_options(command: F) -> F:
    """Add the options that reach a command as the fields of `toolveto_audit.Query`."""
    for option in reversed(_FILTERS):
        command = option(command)
    return command


@click.group()
@policy_option
def audit() -> None:
    """Verify and read the audit log.

    Each command reads the FILEs given, oldest first, with - for stdin. With none, it reads all
    that the policy's audit rule has written, in files or in the store. If the policy has no such
    rule, it reads the log that coding agents' hooks keep by default.
    """
    catalog.kinds.load("audit")  # Says what to install, if the plugin is missing.


@audit.command()
@_files
@policy_option
@log_option
@click.option(
    "--head",
    "heads",
    metavar="SEQ:HASH",
    multiple=True,
    help="A head printed earlier, which the log must still hold. This reveals a cut tail.",
)
@click.option(
    "--key-env",
    metavar="NAME",
    help=f"The variable that holds the HMAC key. By default {KEY_VARIABLE}, or the rule's key.",
)
def verify(
    files: tuple[str, ...], rule_id: str | None, heads: tuple[str, ...], key_env: str | None
) -> int:
    """Check that no record was changed, removed, inserted or moved.

    Exits 1 and names the first that was. Otherwise prints the head, to save somewhere else.
    """
    from toolveto_audit import KeyNeeded

    saved, key = list(map(_read_head, heads)), _read_key(key_env)
    with open_log(files, rule_id, needs_key=True) as log:
        try:
            found = log.verify(key=key, heads=saved, on_torn=_report_tear)
        except KeyNeeded as error:
            raise InputError(
                f"{error} Put it in {KEY_VARIABLE}, or name its variable with --key-env."
            ) from None
    if found.broken:
        _report("broken", f"{found.broken.place}: {found.broken.message}")
        return 1
    _report_whole(found)
    return 0


@audit.command()
@click.argument("file", required=False)
@policy_option
@log_option
@click.option("-n", "count", type=click.IntRange(0), default=10, help="How many; 10 by default.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing records as they are written.")
@_filter_options
@_layout
def tail(
    file: str | None, rule_id: str | None, count: int, follow: bool, layout: str, **filters: Any
) -> None:
    """Print the last records."""
    from toolveto_audit import Log, Query

    if follow and file == "-":
        raise click.UsageError("--follow cannot follow stdin. Name the file.")
    if "waiting" in filters["verdicts"]:
        raise click.UsageError(
            "tail cannot tell which asks still wait. Use `toolveto audit calls`."
        )
    select, form = Query(**filters).select, FORMATS[layout]()
    with open_log([file] if file else [], rule_id) as log:
        if file and Path(file).is_file():
            log = Log.with_rotated(file)
        newest = log.newest_records()
        latest = list(itertools.islice(newest, 1))
        if file and file != "-" and not latest:
            _refreshed(Log.of_files(file).index())  # Refuses a file that is not a log.
        shown = list(itertools.islice(select(itertools.chain(latest, newest)), count))
        if _write(reversed(shown), form) and follow:
            for added in log.follow(latest[0] if latest else None):
                if not _write(select(added), form):
                    return


@audit.command()
@_files
@policy_option
@log_option
@_filter_options
@_newest_first
@_layout
def query(
    files: tuple[str, ...], rule_id: str | None, newest_first: bool, layout: str, **filters: Any
) -> None:
    """Print the records that match, oldest first: decisions, results, stops and the rest."""
    from toolveto_audit import Query

    with _open_index(files, rule_id) as index:
        _write_entries(index.every(index.records, Query(**filters), newest_first), layout)


@audit.command()
@_files
@policy_option
@log_option
@_filter_options
@_newest_first
@_layout
def calls(
    files: tuple[str, ...], rule_id: str | None, newest_first: bool, layout: str, **filters: Any
) -> None:
    """Print the calls that match, once each, as stats counts them."""
    from toolveto_audit import Query

    with _open_index(files, rule_id) as index:
        found = index.every(index.calls, Query(**filters), newest_first)
        first = list(itertools.islice(found, 1))
        _write_entries(itertools.chain(first, found), layout)
    if not first:
        output.say("0 calls.")


@audit.command()
@_files
@policy_option
@log_option
@_filter_options
@_layout
def blocked(files: tuple[str, ...], rule_id: str | None, layout: str, **filters: Any) -> None:
    """Print what was denied today, or was asked about and never approved."""
    from toolveto_audit import Query, parse_time

    if not (filters["since"] or filters["until"]):
        filters["since"] = parse_time("today")
    with _open_index(files, rule_id) as index:
        found = list(index.every(index.blocked, Query(**filters)))
    _write_entries(found, layout)
    output.say(f"{len(found):,} blocked.")


@audit.command()
@click.argument("session")
@_files
@policy_option
@log_option
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "jsonl"]),
    default="table",
    help="Lines to read (default), or a JSON object for each step.",
)
def timeline(session: str, files: tuple[str, ...], rule_id: str | None, layout: str) -> None:
    """Print one session: each call with its verdict, reason, answer and result."""
    entry = None
    with _open_index(files, rule_id) as index:
        for entry in index.every(index.timeline, session):
            is_json = layout == "jsonl"
            text = json_text.dump(attrs.asdict(entry)) + "\n" if is_json else timeline_lines(entry)
            if not output.write(text):
                return
    if entry is None:
        raise InputError(
            f"the log has no session {printable(session)}. "
            "Give a whole id, as `toolveto audit tail --format jsonl` shows them."
        )


@audit.command()
@_files
@policy_option
@log_option
@_filter_options
@_totals_layout
def stats(files: tuple[str, ...], rule_id: str | None, layout: str, **filters: Any) -> None:
    """Count calls by how they ended, and by tool, rule and who answered."""
    from toolveto_audit import Query

    with _open_index(files, rule_id) as index:
        totals = index.summary(Query(**filters))
    if layout == "json":
        output.write(json_text.dump(totals) + "\n")
    else:
        write_totals(totals)


@audit.command()
@_files
@policy_option
@log_option
@_filter_options
@_totals_layout
def rules(files: tuple[str, ...], rule_id: str | None, layout: str, **filters: Any) -> None:
    """Count how often each rule fired, and what people said to its asks."""
    from toolveto_audit import Query

    with _open_index(files, rule_id) as index:
        found = index.rules(Query(**filters))
    if layout == "json":
        output.write(json_text.dump({"rules": list(map(attrs.asdict, found))}) + "\n")
    else:
        write_rules(found)


def _read_head(text: str) -> Head:
    from toolveto_audit import Head

    try:
        return Head.parse(text)
    except ValueError as error:
        raise click.UsageError(f"--head: {error}. Copy it as verify printed it.") from None


def _read_key(variable: str | None) -> str | None:
    key = os.environ.get(KEY_VARIABLE if variable is None else variable)
    # Going on without the key would pass a log that was chained again without it.
    if key == "" or (key is None and variable is not None):
        # The name is not repeated, in case it is the key itself.
        name = KEY_VARIABLE if variable is None else "the variable that --key-env names"
        raise InputError(f"{name} is empty or not set. Put the key in it.")
    return key


def _report(label: str, text: str) -> None:
    output.write(f"{label:6}  {printable(text)}\n")


def _report_tear(place: str) -> None:
    _report("torn", f"{place}: part of a record, as a crash or a full disk leaves it")


def _report_whole(found: Verification) -> None:
    keyed = "checked with the key" if found.keyed else "not keyed"
    _report("ok", f"{counted(found.records, 'record')}, {keyed}")
    pruned = found.pruned
    if pruned:
        last = f"{pruned.through.seq}, which was written at {pruned.through_time}"
        _report("pruned", f"by {pruned.why}, up to record {last}")
    for head in found.pruned_heads:
        _report("gone", f"the saved head of record {head.seq} was pruned, and not checked")
    if found.first > (pruned.through.seq if pruned else 0) + 1:
        _report("from", f"record {found.first}; the files before it were not checked")
    _report("head", str(found.head))


@contextlib.contextmanager
def _open_index(files: Sequence[str], rule_id: str | None) -> Iterator[Index]:
    """The log's index, brought up to date."""
    with open_log(files, rule_id) as log:
        index = _refreshed(log.index())
        if until := index.pruned_until():
            output.say(f"Records up to {printable(until)} were pruned, and are not searched.")
        yield index


def _refreshed(index: Index) -> Index:
    """Bring an index up to date, with a word on its progress and on lines that are no records."""
    said = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal said
        if time.monotonic() - said > _PROGRESS_SECONDS:
            said = time.monotonic()
            output.say(f"Indexing the log{f': {done / total:.0%}' if total else '.'}")

    skipped = index.refresh(report)
    if skipped.count and not index.records(limit=1).entries:
        raise InputError(
            f"{skipped.places[0]}: no line is an audit record. Name a log in JSON Lines."
        )
    for place in skipped.places:
        output.say(f"{place}: skipped, as it is torn or not a record.")
    if more := skipped.count - len(skipped.places):
        output.say(f"And {counted(more, 'more line')}.")
    return index


def _write_entries(entries: Iterable[Entry], layout: str) -> None:
    _write((entry.record for entry in entries), FORMATS[layout]())


def _write(records: Iterable[dict[str, Any]], form: Format) -> bool:
    """Write records. Returns False if the pipe's reader has left."""
    return all(map(output.write, render(records, form)))
