"""`toolveto fleet`: the processes on a store, and which policy each is running."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import click

from toolveto import Guard, Member, Policy, PolicyError, Revision
from toolveto_common import json_text, output
from toolveto_common.answering import PARTIAL, open_policy
from toolveto_common.errors import InputError
from toolveto_common.options import named_policy, not_blank, policy_option, refuse_policy_option
from toolveto_common.text import counted, printable

_DIGEST_SHOWN = 12
_NOT_SHARED = (
    "this policy keeps its state in each process's memory, so processes cannot see one another. "
    'Give it a store that they share, as in [state] url = "sqlite:///state.db".'
)
_NOBODY = (
    "No process has reported to this store in the last minute. A guard reports if it watches its "
    "policy, or if the policy has a name or a revision."
)


@click.command()
@policy_option
@click.option("--store", metavar="URL", callback=not_blank, help="In place of the policy's store.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def fleet(store: str | None, as_json: bool) -> int:
    """List the processes on the policy's store, and the revision that each runs.

    Exits 1 if they disagree, if one could not load a newer policy, or if there are none.
    """
    with contextlib.ExitStack() as opened:
        guard = _open_store(opened, store)
        members, now = guard.fleet(), guard.shared.clock()
    # A process may have several guards, such as an agent's for each folder.
    distinct = {(m.host, m.pid, m.status.layers, m.status.fault): m for m in members}
    members = list(distinct.values())
    versions = _versions(members)
    usual = Counter(versions).most_common(1)[0][0] if members else None
    differs = [each != usual for each in versions]
    if as_json:
        listed = [_fields(*pair, now) for pair in zip(members, differs, strict=True)]
        output.write(json_text.dump({"agree": not any(differs), "processes": listed}) + "\n")
    elif members:
        _write_table(members, differs, now)
        output.write(f"\n{_summary(members, set(versions))}\n")
    else:
        output.say(_NOBODY)
    return int(not members or any(differs) or any(each.status.fault for each in members))


def _open_store(opened: contextlib.ExitStack, url: str | None) -> Guard:
    """A guard that has no name and does not watch, and so does not report itself."""
    if url:
        refuse_policy_option()
        guard = opened.enter_context(
            Guard(Policy.from_dict({"state": {"url": url}}, name="--store"))
        )
    else:
        try:
            guard, _ = opened.enter_context(open_policy(named_policy()))
        except PolicyError:
            output.say("To list processes while the policy does not load, give --store URL.")
            raise
    policy = guard.policies[-1]
    store = policy.root_settings.get("state", policy.default_store)
    if store is None or store.name == "memory":
        raise InputError(_NOT_SHARED)
    return guard


def _versions(members: Sequence[Member]) -> list[object]:
    """For each member, a value that is equal for those that run the same policy."""
    tops = [each.status.layers[-1] for each in members]
    # An inbox that was spared a key cannot work out the digest, so its revision must do.
    whole = Counter(top for top in tops if not top.digest.startswith(PARTIAL))
    usual = {top.revision: top.digest for top, _ in reversed(whole.most_common())}
    return [top.digest if top in whole else usual.get(top.revision, top.revision) for top in tops]


def _fields(member: Member, differs: bool, now: float) -> dict[str, Any]:
    *bases, top = [layer._asdict() for layer in member.status.layers]
    return {
        "host": member.host,
        "pid": member.pid,
        "program": member.program,
        "policy": top,
        "bases": bases,
        "differs": differs,
        "watching": member.status.watching,
        "fault": member.status.fault or None,
        "loaded_at": member.status.loaded_at,
        "seen_seconds_ago": round(max(0.0, now - member.seen_at), 1),
    }


def _write_table(members: Sequence[Member], differs: Sequence[bool], now: float) -> None:
    header = ("host", "pid", "program", "policy", "revision", "digest", "seen", "")
    rows: list[Sequence[output.Cell]] = [[(name, "dim") for name in header]]
    for member, is_odd in zip(members, differs, strict=True):
        status = member.status
        *bases, top = status.layers
        notes = ["DIFFERS"] * is_odd + ["RELOAD FAILED"] * bool(status.fault)
        note = ", ".join(notes + ["not watching"] * (not status.watching))
        seen = f"{max(0.0, now - member.seen_at):.0f}s ago"
        process = member.host, str(member.pid), member.program
        rows.append([*process, *_cells(top), seen, (note, "bold red" if notes else "dim")])
        for base in reversed(bases):
            rows.append([(text, "dim") for text in ("", "", "extends", *_cells(base))])
    output.write_table(rows)


def _cells(layer: Revision) -> tuple[str, str, str]:
    digest = "unknown" if layer.digest.startswith(PARTIAL) else layer.digest[:_DIGEST_SHOWN]
    return layer.name, layer.revision or "-", digest


def _summary(members: Sequence[Member], versions: set[object]) -> str:
    if len(versions) == 1:
        lines = ["They all run the same policy."]
    else:
        lines = [f"They disagree: {len(versions)} versions are in force."]
        if len({tuple(layer[:2] for layer in each.status.layers) for each in members}) == 1:
            lines.append("The revisions are equal, so the files or their variables differ.")
    for fault, count in Counter(each.status.fault for each in members).items():
        if fault:
            lines.append(f"{counted(count, 'guard')} could not load a newer policy:")
            lines += [f"  {printable(line)}" for line in fault.split("\n")]
    return "\n".join(lines)
