"""`toolveto approvals`: see and answer what waits in the inbox."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from toolveto import Guard, ToolvetoError, catalog
from toolveto_common import output
from toolveto_common.answering import log_revocations, open_policy
from toolveto_common.errors import InputError
from toolveto_common.hook_inbox import HookInbox
from toolveto_common.options import named_policy, policy_option
from toolveto_common.text import clip, counted, printable

if TYPE_CHECKING:
    from toolveto_approvals.inbox import Inbox
    from toolveto_approvals.requests import Person, Request, Status

TOKEN_VARIABLE = "TOOLVETO_TOKEN"

_WATCH_SECONDS = 0.25
_RETRY_SECONDS = 5.0
_ARGUMENTS_WIDTH = 80
_PAGE = 100

_request_id = click.argument("request_id", metavar="ID")
_format = click.option("--format", "form", type=click.Choice(["table", "jsonl"]), default="table")
_comment = click.option("-m", "--comment", default="", help="Why. A rejection's reaches the model.")
_always = click.option("--always", is_flag=True, help="Also for this exact call, all this session.")


@click.group()
@policy_option
def approvals() -> None:
    """See and answer requests in the inbox.

    These commands also find the calls that a coding agent could not ask about, from any folder.
    Answers are recorded under your user name, or that of the token in TOOLVETO_TOKEN.
    """
    catalog.approvers.load("inbox")  # Says what to install, if its plugin is missing.


@approvals.command("list")
@policy_option
@_format
@click.option("--history", "which", flag_value="history", help="Closed requests instead.")
@click.option("--always", "which", flag_value="standing", help='"Always" answers instead.')
@click.option("--search", default="", metavar="WORDS", help="Closed requests with all these words.")
@click.option("--before", metavar="PLACE", help="The next page of closed requests.")
def list_(form: str, which: str | None, search: str, before: str | None) -> None:
    """List pending requests, the most urgent first."""
    if (search or before) and which != "history":
        raise InputError("--search and --before are for closed requests. Add --history.")
    with contextlib.ExitStack() as opened:
        ledgers = (inbox.ledger for inbox in _inboxes(opened))
        if which == "history":
            pages = (each.history(_PAGE + 1, search=search, before=before) for each in ledgers)
            _write_page([request for page in pages for request in page], form)
            return
        count = 0
        for ledger in ledgers:
            requests = ledger.standing() if which else ledger.pending()
            _write(requests, form)
            count += len(requests)
    output.say(f"{counted(count, 'request')}.")


def _write_page(closed: list[Request], form: str) -> None:
    page = sorted(closed, key=lambda each: each.cursor, reverse=True)[:_PAGE]
    _write(page, form)
    more = f" For older ones, add --before {page[-1].cursor}" if len(closed) > _PAGE else ""
    output.say(f"{counted(len(page), 'request')}.{more}")


@approvals.command()
@policy_option
@_request_id
@_format
def show(request_id: str, form: str) -> None:
    """Show one request in full."""
    with _inbox_with(request_id) as (inbox, _):
        request = inbox.ledger.get(request_id)
    if form == "jsonl":
        _write([request], form)
    else:
        _write_in_full(request)


def _write_in_full(request: Request) -> None:
    who = {
        "session": request.session,
        "user": request.user,
        "agent": request.agent,
        "in": request.cwd,
    }
    rows = [("request", request.id), ("status", _status(request)), ("tool", request.tool)]
    rows += [(label, str(value)) for label, value in who.items() if value]
    for ask in request.asks:
        groups = f" (for {' or '.join(ask.approvers)})" if ask.approvers else ""
        rows.append(("because", f"{ask.message}{groups}"))
    for each in request.approvals if request.approvals_needed > 1 else ():
        said = f"{each.by}, {_when(each.at)}{', always' * each.always}"
        rows.append(("approved by", f"{said}: {each.comment}" if each.comment else said))
    rows += [("comment", request.comment)] * bool(request.comment)
    times = {"closed": request.closed_at, "used": request.used_at, "revoked": request.revoked_at}
    rows += [(label, _when(at)) for label, at in times.items() if at]
    if request.last_used_at:
        later = counted(request.standing_uses, "later call")
        rows.append(("decided", f"{later}, the last at {_when(request.last_used_at)}"))
    output.write_table(list(dict.fromkeys(rows)))
    lines = json.dumps(request.args, indent=2, ensure_ascii=False).split("\n")
    output.write("".join(f"{printable(line)}\n" for line in lines))


@approvals.command()
@policy_option
@_request_id
@_comment
@_always
def approve(request_id: str, comment: str, always: bool) -> None:
    """Let the call run, once."""
    _answer(request_id, "approved", comment, always)


@approvals.command()
@policy_option
@_request_id
@_comment
@_always
def reject(request_id: str, comment: str, always: bool) -> None:
    """Deny the call."""
    _answer(request_id, "rejected", comment, always)


@approvals.command()
@policy_option
@_request_id
@click.argument("text")
def answer(request_id: str, text: str) -> None:
    """Answer an agent's question."""
    _answer(request_id, "answered", text, False)


@approvals.command()
@policy_option
@_request_id
def revoke(request_id: str) -> None:
    """End an "always" answer."""
    with _inbox_with(request_id) as (inbox, guard):
        inbox.ledger.revoke(request_id, _person(inbox, request_id, is_hooks=guard is None))
        is_logged = guard is not None and log_revocations(guard)
    later = "" if is_logged else " The agent's log gets this when the agent next asks for approval."
    output.say(f"Revoked {request_id}.{later}")


@approvals.command()
@policy_option
@_format
def watch(form: str) -> None:
    """Print pending requests as they come, until interrupted."""
    seen: set[str] = set()
    with contextlib.ExitStack() as opened:
        hooks = opened.enter_context(contextlib.closing(HookInbox()))
        of_policy = _inbox_of_policy(opened)
        while True:
            try:
                inboxes = filter(None, [_if_written(hooks), of_policy])
                pending = [each for inbox in inboxes for each in inbox.ledger.pending()]
            except ToolvetoError as error:
                output.complain(f"{error}. Trying again.")
                time.sleep(_RETRY_SECONDS)
                continue
            if not _write([each for each in pending if each.id not in seen], form):
                return
            seen = {each.id for each in pending}
            time.sleep(_WATCH_SECONDS)


@approvals.command()
@click.argument("name")
@click.option("--group", "groups", multiple=True, help="A group that the approver is in.")
def token(name: str, groups: tuple[str, ...]) -> None:
    """Make an approver's token, and print the lines for the policy."""
    from toolveto_approvals.identity import new_token, token_digest

    if not all(text.isprintable() and text.strip() for text in (name, *groups)):
        raise InputError("a name or a group is empty or has a control character. Use plain text.")
    secret = new_token()
    quoted, listed = (json.dumps(each, ensure_ascii=False) for each in (name, groups))
    output.write(
        f'[approvals.tokens.{quoted}]\nsha256 = "{token_digest(secret)}"\ngroups = {listed}\n'
    )
    output.say(f"Give this token to {name}. It is not kept anywhere: {secret}")


def _if_written(hooks: HookInbox) -> Inbox | None:
    return hooks.open() if hooks.path.exists() else None


def _hooks_inbox(opened: contextlib.ExitStack) -> Inbox | None:
    return _if_written(opened.enter_context(contextlib.closing(HookInbox())))


def _inbox_of_policy(opened: contextlib.ExitStack) -> Inbox | None:
    guard, _ = opened.enter_context(open_policy(named_policy()))
    return _inbox_in(guard)


def _inbox_in(guard: Guard) -> Inbox | None:
    from toolveto_approvals.inbox import Inbox

    if isinstance(inbox := guard.durable_approver, Inbox):
        return inbox
    output.say("That policy has no inbox, so only coding agents' requests are looked for.")
    return None


def _inboxes(opened: contextlib.ExitStack) -> Iterator[Inbox]:
    """The hooks' inbox comes first, so that a policy that does not load cannot hide it."""
    return filter(None, (find(opened) for find in (_hooks_inbox, _inbox_of_policy)))


@contextlib.contextmanager
def _inbox_with(request_id: str) -> Iterator[tuple[Inbox, Guard | None]]:
    """The inbox that has a request, and its policy's guard. The hooks' inbox needs no policy."""
    with contextlib.ExitStack() as opened:
        if (inbox := _hooks_inbox(opened)) and inbox.ledger.has(request_id):
            yield inbox, None
            return
        guard, _ = opened.enter_context(open_policy(named_policy()))
        if not (inbox := _inbox_in(guard)):
            raise InputError(f"no request has the id {request_id!r}. List the pending ones.")
        yield inbox, guard


def _person(inbox: Inbox, request_id: str, is_hooks: bool) -> Person:
    """Whoever is answering a request. Raises InputError for a coding agent."""
    from toolveto_approvals.identity import account_name
    from toolveto_approvals.requests import Person

    origin = inbox.ledger.get(request_id).origin
    if is_hooks or origin:  # A policy may name the hooks' database as its own store.
        from toolveto_common.origins import sign_of_agent

        if sign := sign_of_agent(origin):
            raise InputError(
                f"only the user may answer request {request_id}, and this command is inside a "
                f"coding agent: {sign}. The user must run it in a terminal of their own."
            )
    given = None if is_hooks else os.environ.get(TOKEN_VARIABLE)  # Only a policy has tokens.
    person = inbox.identify(given) if given else Person(account_name(), is_proven=False)
    if person is None:
        raise InputError(f"{TOKEN_VARIABLE} holds no token of this policy. Correct or unset it.")
    return person


def _answer(request_id: str, status: Status, comment: str, always: bool) -> None:
    with _inbox_with(request_id) as (inbox, guard):
        is_hooks = guard is None
        person = _person(inbox, request_id, is_hooks)
        request = inbox.ledger.answer(request_id, status, person, comment, always=always)
    if is_hooks:  # The id came from the agent, so the person must see what it stood for.
        _write_in_full(request)
    retry = " Tell the agent to try again." if is_hooks and status == "approved" else ""
    if request.status == "pending":
        others = counted(request.approvals_needed - len(request.approvals), "more approval")
        output.say(f"{request.id}: {request.tool} needs {others}: {_status(request)}.")
    else:
        output.say(f"{request.id}: {request.tool} was {_status(request)}.{retry}")


def _write(requests: Iterable[Request], form: str) -> bool:
    return output.write("".join(f"{_line(request, form)}\n" for request in requests))


def _line(request: Request, form: str) -> str:
    if form == "jsonl":
        return json.dumps(request.shown())
    arguments = clip(json.dumps(request.args, ensure_ascii=False), _ARGUMENTS_WIDTH)
    blamed = ("unreadable" if ask.unreadable else ask.rule or "default" for ask in request.asks)
    rules = ", ".join(dict.fromkeys(blamed)) or request.sort
    return printable(f"{request.id}  {_status(request)}  {request.tool} {arguments} [{rules}]")


def _status(request: Request) -> str:
    approved = " and ".join(each.by for each in request.approvals)
    if request.status == "pending":
        seconds = max(request.expires - time.time(), 0)
        notes = [f"{seconds / 3600:.0f} h left" if seconds > 7200 else f"{seconds:.0f} s left"]
        if request.approvals_needed > 1:
            so_far = f"{len(request.approvals)} of {request.approvals_needed} approvals"
            notes.append(f"{so_far} ({approved})" if approved else so_far)
        return ", ".join(notes + ["nobody is waiting"] * (request.caller == "gone"))
    if request.status == "expired":
        return "timed out"
    people = approved if request.status == "approved" else request.answered_by
    notes = [f"{request.status}{' always' * request.always}{f' by {people}' if people else ''}"]
    if request.revoked_by:
        notes.append(f"revoked by {request.revoked_by}")
    if request.status == "approved" and request.caller == "gone":
        notes.append("but nobody is waiting, so nothing ran")
    return ", ".join(notes)


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))
