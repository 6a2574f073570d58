"""Keeping a window short: hand-offs, and where to cut it for a summary."""

import itertools
from collections.abc import Iterable, Sequence

from toolveto_agent._turn.session import Session
from toolveto_agent._turn.state import HandOff, OpenCall, Thread
from toolveto_agent.events import Todo
from toolveto_agent.models.interface import Entry

_CHARS_A_TOKEN = 3.5
_TOKENS_AN_ATTACHMENT = 1000
_MOST_HAND_OFFS = 30
_LONGEST_NOTE = 1000
_MOST_FACTS = 10
_MOST_GOAL_MESSAGES = 8


def tokens_in(entries: Iterable[Entry], other_chars: int = 0) -> int:
    """An estimate of the tokens in messages that the provider has not counted yet."""
    chars, attachments = other_chars, 0
    for entry in entries:
        chars += len(entry.text) + sum(len(call.arguments) for call in entry.calls)
        attachments += len(entry.attachments)
    return round(chars / _CHARS_A_TOKEN) + attachments * _TOKENS_AN_ATTACHMENT


def chars_for(tokens: float) -> int:
    return int(tokens * _CHARS_A_TOKEN)


def hand_off(session: Session, thread: Thread, calls: Sequence[OpenCall]) -> None:
    """Replace the history, once for the whole batch. Results that the model has not seen stay."""
    window = session.window(thread)
    if any(call.begins_plan for call in calls):
        thread.hand_offs, window = [], _latest_turn(window)
    said = [_clipped(each) for call in calls for each in call.hand_offs if each != HandOff()]
    thread.hand_offs = [*thread.hand_offs, *said][-_MOST_HAND_OFFS:]
    unseen = [call for call in calls if not call.is_planning]
    entries = [*goal_in(window), briefing(session, thread)]
    if unseen:
        entries.append(Entry("assistant", calls=tuple(call.asked for call in unseen)))
        entries += filter(None, (call.result for call in unseen))
    session.replace_window(thread, entries)


def goal_in(window: Sequence[Entry]) -> list[Entry]:
    """The user's own words: the first of them, and the latest."""
    said = [entry for entry in window if entry.role == "user" and not entry.is_note]
    return said[:1] + said[1:][-_MOST_GOAL_MESSAGES:]


def briefing(session: Session, thread: Thread, summary: str = "") -> Entry:
    """The note that stands for the history. It is the model's own account, and says so."""
    parts = [
        "[Your earlier messages were replaced by these notes of your own. Carry on from them.]"
    ]
    if thread.worker is None and session.state.plan:
        parts.append(spell_plan(session.state.goal, session.state.plan))
    if done := [f"- {each.summary}" for each in thread.hand_offs if each.summary]:
        parts.append("\n".join(["Done so far:", *done]))
    if facts := dict.fromkeys(f"- {fact}" for each in thread.hand_offs for fact in each.remember):
        parts.append("\n".join(["To remember:", *facts]))
    if summary:
        parts.append(f"Summary:\n{summary}")
    return Entry("user", "\n\n".join(parts), is_note=True)


def spell_plan(goal: str, todos: Sequence[Todo]) -> str:
    lines = [f"{todo.id}. [{'x' if todo.is_done else ' '}] {todo.text}" for todo in todos]
    return "\n".join([f"Plan: {goal}".rstrip(), *lines])


def cut_for_summary(window: Sequence[Entry], tokens_to_keep: float) -> int:
    """Where the newest part starts. That is never at a result, which would lose its call."""
    cut, kept = len(window), 0
    for position in reversed(range(len(window))):
        kept += tokens_in(window[position : position + 1])
        if kept > tokens_to_keep:
            break
        if window[position].role != "tool":
            cut = position
    return cut


def _latest_turn(window: Sequence[Entry]) -> list[Entry]:
    def is_unanswered(entry: Entry) -> bool:
        return entry.role != "assistant" or bool(entry.calls)

    turn = list(itertools.takewhile(is_unanswered, reversed(window)))[::-1]
    # A stop that was vetoed looks like the end of a turn, but no prompt follows it.
    return turn if goal_in(turn) else goal_in(window)[-1:]


def _clipped(hand_off: HandOff) -> HandOff:
    facts = tuple(fact[:_LONGEST_NOTE] for fact in hand_off.remember[:_MOST_FACTS])
    return HandOff(hand_off.summary[:_LONGEST_NOTE], facts)
