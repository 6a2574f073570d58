"""`toolveto except`: excuse one logged call from the rule that stopped it."""

import contextlib
import os
import shlex
import stat
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import attrs
import click

from toolveto import Call, Explanation, Guard, Policy, PolicyText, Rule, catalog
from toolveto.watching import Watch
from toolveto_cli._choosing_log import log_option, open_log
from toolveto_cli._narrowest import Narrowest, as_toml, with_entries
from toolveto_common import output, trust_list
from toolveto_common.errors import InputError
from toolveto_common.files import config_folder, replace_file
from toolveto_common.options import named_policy, not_blank, policy_option
from toolveto_common.resolution import (
    DEFAULT_PACK,
    POLICY_NAME,
    POLICY_VARIABLE,
    USER_PACK,
    Choice,
    Resolution,
    choose,
    load,
    load_watched,
    source_of,
    system_choices,
)
from toolveto_common.text import encoding_of, iso_seconds

Record = Mapping[str, Any]

_SHORTEST_PREFIX = 4
_STARTER = f"""\
# Your own policy. It applies wherever no project's policy is trusted.
version = 1
include = ["{DEFAULT_PACK}"]
"""
_NOT_A_RULE = {
    None: "the policy's default decided, and no rule. Add an allowlist rule for the call.",
    "floor": "a floor does not cover the call. Whoever keeps that floor can add an entry to it.",
    "unreadable": "the rules cannot read the call, so it might do anything. Write it plainly.",
    "limit": "the call is past one of toolveto's own limits. Make it smaller.",
    "guard": "toolveto itself stopped the call, and no rule. The log gives the reason.",
}


def _read_until(_ctx: click.Context, _option: object, text: str | None) -> date | None:
    if text is None:
        return None
    now = datetime.now(UTC)
    try:
        until = date.fromisoformat(text)
        is_past = until < now.date()
    except ValueError:
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            raise click.BadParameter("write it as 2027-03-31 or 2027-03-31T18:00+01:00.") from None
        until = time = time.replace(tzinfo=time.tzinfo or UTC)
        is_past = time <= now
    if is_past:
        raise click.BadParameter("that has passed (in UTC). Give a later one.")
    return until


@click.command("except")
@click.argument("wanted", metavar="ID", callback=not_blank)
@policy_option
@log_option
@click.option("--reason", callback=not_blank, help="Why the call is excused.")
@click.option(
    "--until", metavar="DATE", callback=_read_until, help="Its last day, or the time when it ends."
)
@click.option("--dry-run", is_flag=True, help="Only print the exception.")
def except_(
    wanted: str, rule_id: str | None, reason: str | None, until: date | None, dry_run: bool
) -> None:
    """Excuse a logged call from the rule that stopped it.

    Adds the narrowest exception to your policy. ID is the number under `seq` in what
    `toolveto audit blocked` prints, or the start of a record's decision_id or request_id.
    """
    catalog.kinds.load("audit")  # Says what to install, if the plugin is missing.
    with open_log([], rule_id) as log:
        record = _find(wanted.strip(), log.newest_records())
    call = _call_in(record)
    # A hook's call was judged by its project's policy, wherever this command runs.
    folder = Path(call.root) if call.root and "host" in call.context else None
    choices = choose(named_policy(), folder, os.environ)
    with contextlib.redirect_stdout(sys.stderr):
        resolution = load(choices, os.environ)
    stoppers = _stoppers(record)
    resolution = _turned_to_the_users_own(resolution, stoppers)
    terms = {"reason": reason or f"Excused on {datetime.now(UTC):%Y-%m-%d}."}
    clock = _clock_for(record, resolution)
    with resolution.guard(dry_run=True, clock=clock) as guard:
        found = _exceptions(record, stoppers, call, resolution, guard)
    if not found:
        return
    entries = [
        {"rule": rule, "scope": call.tool, **terms}
        | ({"until": until} if until else {})
        | ({"matcher": narrowest.tests} if narrowest.tests else {})
        for rule, narrowest in found.items()
    ]
    edit = _Edit(choices, resolution.chosen.policy, entries)
    with (
        contextlib.redirect_stdout(sys.stderr),
        edit.loaded().guard(dry_run=True, clock=clock) as guard,
    ):
        parts = guard.explain(call)
        if failed := found.keys() - {part.rule for part in parts if part.excused_by}:
            raise InputError(
                f"an exception for this very call would not excuse it from {min(failed)}, so "
                "nothing was written. `toolveto check --explain` shows what the rule finds."
            )
        decision = guard.check(call)
    output.write("\n".join(map(as_toml, entries)))
    if any_value := sorted({name for each in found.values() for name in each.open}):
        output.say(f"It holds whatever the value of: {', '.join(any_value)}.")
    if dry_run:
        output.say(f"Nothing was written. It would go in {edit.path}.")
    else:
        edit.save()
    if decision.verdict != "allow":
        verb = "asks about" if decision.verdict == "ask" else "denies"
        output.say(f"The policy still {verb} the call: {decision.message}")
    if record.get("policies") != [layer.digest for layer in resolution.policy.layers]:
        output.say("Note: the policy has changed since that call, or another one judged it.")


def _find(wanted: str, newest_first: Iterable[Record]) -> Record:
    """The record with this number, or else the newest decision whose id starts in this way."""
    by_call: dict[str, Record] = {}
    records = iter(newest_first)
    for record in records:
        if str(record.get("seq")) == wanted:
            return _with_call(record, records)
        for known in (str(record.get(key) or "") for key in ("decision_id", "request_id")):
            if len(wanted) >= _SHORTEST_PREFIX and known.startswith(wanted):
                by_call[known] = _with_call(by_call.get(known, record), [record])
                break
    # A number that has left the log must not pass for the start of another call's id.
    if wanted in by_call or (len(by_call) == 1 and not wanted.isdecimal()):
        return by_call.get(wanted) or by_call.popitem()[1]
    cause = "several ids start with" if len(by_call) > 1 else "the log has no decision"
    raise InputError(f"{cause} {wanted}. Give the `seq` that `toolveto audit blocked` shows.")


def _with_call(record: Record, earlier: Iterable[Record]) -> Record:
    """A record, with what a result leaves to the record of its decision."""
    if record.get("event") == "result" and "args" not in record:
        for each in earlier:
            if each.get("decision_id") == record.get("decision_id") and "args" in each:
                return {**each, **record}
    return record


def _call_in(record: Record) -> Call:
    if not (isinstance(record.get("tool"), str) and isinstance(record.get("args"), dict)):
        raise InputError("that record holds no call. `toolveto audit blocked` lists those that do.")
    return Call(
        record["tool"],
        record["args"],
        **{key: record.get(key) for key in ("session", "user", "agent", "cwd", "root")},
        context={key: record[key] for key in ("host", "other_cwds") if record.get(key)},
        aliases=record.get("aliases") or (),
    )


def _clock_for(record: Record, resolution: Resolution) -> Callable[[], float]:
    """A clock that shows when the call was made, if a rule may have stopped it for that."""
    reads_time = any("time" in layer.policy.surroundings for layer in resolution.layers)
    logged = iso_seconds(str(record.get("time"))) if reads_time else None
    return time.time if logged is None else lambda: logged


def _stoppers(record: Record) -> list[str | None]:
    """The ids of the rules that denied or asked. None stands for the default."""
    stoppers = [ask.get("rule") for ask in record.get("asks") or ()]
    if record.get("verdict") != "allow" and (record.get("rule") or not stoppers):
        stoppers.insert(0, record.get("rule"))
    if not stoppers:
        raise InputError(
            "that call was allowed. `toolveto audit blocked` lists those that were not."
        )
    return list(dict.fromkeys(stoppers))


def _turned_to_the_users_own(resolution: Resolution, stoppers: Sequence[str | None]) -> Resolution:
    """With the user's own policy chosen, if the rules are in that base alone."""
    has_none = any(layer.policy.source == USER_PACK for layer in resolution.layers)
    own = DEFAULT_PACK if has_none else str(config_folder() / POLICY_NAME)
    yours = (layer for layer in resolution.layers if layer.policy.source == own)
    for layer in (resolution.chosen, *yours):
        if any(rule.id in stoppers for rule in layer.policy.rules):
            return attrs.evolve(resolution, chosen=layer)
    return resolution


def _exceptions(
    record: Record, stoppers: Sequence[str | None], call: Call, resolution: Resolution, guard: Guard
) -> dict[str, Narrowest]:
    """An exception for each rule that stopped the call and needs one. Raises if none can be had."""
    parts = guard.explain(call)
    found, refusals = {}, []
    for name in stoppers:
        try:
            if rule := _rule_to_except(name, record.get("seq"), parts, resolution):
                found[rule.id] = Narrowest(call, rule, guard, is_abridged="abridged" in record)
            else:
                output.say(f"The call is already excused from {name}.")
        except InputError as error:
            refusals.append(error)
    if refusals and not found:
        raise refusals[0]
    for refusal in refusals:
        output.say(f"Not excused: {refusal}")
    return found


def _rule_to_except(
    name: str | None, seq: object, parts: Sequence[Explanation], resolution: Resolution
) -> Rule | None:
    """The included rule that stops the call, or None if it is excused already."""
    if name in _NOT_A_RULE:
        raise InputError(_NOT_A_RULE[name])
    parts = [part for part in parts if part.rule == name]
    applying = [part for part in parts if part.applies]
    if not applying:
        if any(part.excused_by for part in parts):
            return None
        if any("prompt" in resolution.layers[part.layer].policy.surroundings for part in parts):
            raise InputError(
                f"the rule {name} may depend on what the user typed, which the log does not keep. "
                "Write the exception by hand."
            )
        raise InputError(
            f"{resolution.chosen.policy.source} has no rule {name} that applies to the call as it "
            "was logged. If another policy judged it, name that with -p."
        )
    for part in applying:
        layer = resolution.layers[part.layer]
        if layer is not resolution.chosen:
            source = layer.policy.source
            command = f"`toolveto except {seq} -p {shlex.quote(source)}`"
            raise InputError(
                f"the rule {name} belongs to {source} ({layer.role or 'another layer'}), and no "
                "other layer can loosen it. Whoever keeps that policy can change it"
                + (f", as with {command}." if Path(source).is_file() else ".")
            )
    policy = resolution.chosen.policy
    # An edit that waits for trust has the rule a second time, with its exceptions.
    if any(
        part.excused_by and resolution.layers[part.layer] is resolution.chosen for part in parts
    ):
        raise InputError(
            f"{policy.source} already excuses the call from {name}. "
            f"That waits for `{resolution.trust_command()}`."
        )
    rule = next(rule for rule in policy.rules if rule.id == name)
    is_own = f"{rule.source}:".startswith(f"{policy.source}:")
    if is_own and Path(policy.source).is_absolute():
        raise InputError(
            f"{rule.source}: the rule {name} is in the policy's own file, and exceptions are for "
            "included rules. Give it an `unless` there."
        )
    return rule


class _Edit:
    """The chosen policy's file with more exceptions, before and after it is saved."""

    def __init__(
        self, choices: Sequence[Choice], chosen: Policy, entries: Sequence[Mapping[str, Any]]
    ) -> None:
        if all(source_of(each.reference) != chosen.source for each in choices):
            choices = *system_choices(), Choice(chosen.source)  # The user's own, as a base.
        at = [source_of(each.reference) for each in choices].index(chosen.source)
        self.path, self._choices, self._before = Path(chosen.source), [*choices], None
        self._trust = choices[at].trust
        if self.path.is_absolute():
            self._before = self._read()
        elif chosen.source in (named_policy() or [os.environ.get(POLICY_VARIABLE)]):
            raise InputError(f"{chosen.source} is a pack. Name a file that includes it instead.")
        else:
            self.path = config_folder() / POLICY_NAME
            self._choices[at] = Choice(self.path, "yours")
        before = _STARTER.encode() if self._before is None else self._before
        text = with_entries(before.decode(encoding_of(before)), entries)
        self._after = text.encode(encoding_of(before))
        self._text = PolicyText(_as_loaded(self._after), self.path.resolve())
        #: What was trusted, with the exceptions and with no other edit.
        self._texts = dict(self._trust.texts if self._trust else ())
        self._renews = False
        if self._trust:
            old = self._trust.read(self.path)
            self._texts[self.path] = PolicyText(with_entries(old.text, entries), old.real_path)
            self._choices[at] = choices[at]._replace(
                trust=self._trust._replace(texts=(*self._texts.items(),))
            )
            is_unedited = not chosen.edit and self._texts[self.path] == self._text
            self._renews = is_unedited and not self._trust.is_inherited

    def loaded(self) -> Resolution:
        """The policy as it will be once the exceptions are saved and trusted."""
        watch = Watch(waits=False)
        watch.texts[self.path] = self._text
        return load_watched(self._choices, os.environ, watch)

    def save(self) -> None:
        real, mode = self._text.real_path, 0o600
        if self._before is None:
            real.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        elif os.access(real, os.W_OK):
            mode = stat.S_IMODE(real.stat().st_mode)
        else:
            raise InputError(f"{self.path}: is read-only. Give the entry to whoever keeps it.")
        if (self._read() if real.exists() else None) != self._before:
            raise InputError(f"{self.path}: has just changed, so it was left alone. Try again.")
        replace_file(real, self._after, mode=mode)
        real.chmod(mode)  # The umask may have taken some of it away.
        started = f", a new policy that includes {DEFAULT_PACK}" if self._before is None else ""
        output.say(f"Added to {self.path}{started}.")
        if self._renews:
            trust_list.grant(self.path, self._texts)
            output.say("The file is trusted with this change, so it is in force.")
        elif self._trust:
            command = shlex.join(["toolveto", "trust", str(self.path.parent)])
            why = "is a worktree's copy" if self._trust.is_inherited else "has other edits"
            output.say(f"The policy {why}, so this waits for `{command}`.")

    def _read(self) -> bytes:
        if not self.path.is_file():
            raise InputError(f"{self.path}: is missing, or is not a regular file. Restore it.")
        return self.path.read_bytes()


def _as_loaded(content: bytes) -> str:
    """A file's text as the loader reads it, and as the trust list keeps it."""
    return content.decode(encoding_of(content)).replace("\r\n", "\n").replace("\r", "\n")
