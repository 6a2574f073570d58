"""A team's audit log, written in bulk, together with what each of its calls truly was."""

import functools
import itertools
import json
import random
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from toolveto_audit._chain import FIRST, START, Sealer
from toolveto_audit._sources import rotated_path

BEGINNING = datetime(2026, 3, 1, tzinfo=UTC)
SESSIONS = [f"run-{number}" for number in range(1, 13)]
USERS = ["ann", "anna", "bob"]
_BATCH = 500

RULES = """
[[rules]]
id = "deploys"
kind = "ask"
scope = "deploy"

[[rules]]
id = "refunds"
kind = "ask"
scope = "refund"

[[rules]]
id = "refunds-large"
kind = "denylist"
scope = "refund_all"

[[rules]]
id = "trial"
kind = "denylist"
scope = "fetch"
mode = "shadow"

[[rules]]
id = "idle"
kind = "denylist"
scope = "format_disk"
"""


class Story(NamedTuple):
    """One way in which a call can go."""

    weight: int
    tool: str
    rule: str | None
    ending: str
    answer: str | None = None
    #: How many times it was paused, and so logged, before its end.
    pauses: int = 0

    @property
    def asked(self):
        return bool(self.answer or self.pauses)


STORIES = [
    Story(40, "read", None, "allowed"),
    Story(15, "read_file", None, "allowed"),
    Story(8, "fetch", "trial", "allowed"),
    Story(6, "refund_all", "refunds-large", "denied"),
    Story(9, "deploy", "deploys", "allowed", "person"),
    Story(3, "deploy", "deploys", "allowed", "standing"),
    Story(4, "refund", "refunds", "allowed", "person"),
    Story(3, "refund", "refunds", "allowed", "person", pauses=2),
    Story(4, "refund", "refunds", "denied", "person"),
    Story(2, "refund", "refunds", "denied", "timeout"),
    Story(1, "refund", "refunds", "waiting", pauses=2),
]


class TrueCall(NamedTuple):
    number: int
    time: datetime
    session: str
    user: str
    city: str
    story: Story


def generate(count):
    """Exactly `count` sealed lines, and their calls. Sessions overlap, and the first end early."""
    chance, records, calls = random.Random(23), [], []
    while len(records) < count:
        (story,) = chance.choices(STORIES, [each.weight for each in STORIES])
        is_near_the_end = count - len(records) < 4
        call = TrueCall(
            number=len(calls),
            time=BEGINNING + timedelta(days=10) * len(records) / count,
            session=SESSIONS[len(records) * 10 // count + chance.randrange(3)],
            user=chance.choice(USERS),
            city=chance.choice(["Oslo", "Lima", "Zürich"]),
            story=STORIES[3] if is_near_the_end else story,
        )
        calls.append(call)
        records += _records(call)
    lines, head, sealer = [], START, Sealer(None)
    for index, record in enumerate(records):
        fields = json.dumps(record, separators=(",", ":"))[1:-1].encode()
        line, head = sealer.seal(head, FIRST * (index == 0) + fields)
        lines.append(line)
    return lines, head, calls


def _records(call):
    story = call.story
    caller = {
        "version": 2,
        "time": call.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "call_id": f"c{call.number}",
        "decision_id": f"d{call.number}",
        "session": call.session,
        "user": call.user,
        "agent": "support",
        "tool": story.tool,
    }
    opinion = {"rule": story.rule, "reason": f"{story.tool} needs care."}
    decision = caller | {
        "event": "decision",
        "request_id": f"r{call.number}" if story.pauses else None,
        "args": {"n": call.number, "city": call.city},
        "asks": [opinion | {"verdict": "ask"}] * story.asked,
        "shadow": [opinion | {"verdict": "deny"}] * (story.rule == "trial"),
        "duration_ms": 20_000.0 if story.answer in ("person", "timeout") else 0.1,
    }
    for pause in range(story.pauses):
        paused = {"decision_id": f"d{call.number}-{pause}", "verdict": "ask", "outcome": "paused"}
        yield decision | opinion | paused
    approver = "kim" if story.answer in ("person", "standing") else None
    decision |= {"answer": story.answer, "approver": approver}
    if story.ending == "denied":
        yield decision | opinion | {"verdict": "deny", "outcome": "denied"}
    elif story.ending == "allowed":
        allowed = {"verdict": "allow", "rule": story.rule if story.asked else None}
        yield decision | allowed | {"outcome": "admitted"}
        yield caller | allowed | {"event": "result", "outcome": "ok", "duration_ms": 12.0}


def write_files(path, lines, files=4):
    """The newest lines at `path`, and the others in rotated files."""
    ends = [len(lines) * part // files for part in range(files + 1)]
    for start, end in itertools.pairwise(ends):
        file = path if end == len(lines) else rotated_path(path, end)
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(b"\n".join(lines[start:end]) + b"\n")


def write_store(shared, lines, head):
    """The lines as the store's log, in transactions that end well within the store's timeout."""

    def write(rows, state):
        for name, text in rows:
            state.set(name, text)

    rows = [(str(number), line.decode()) for number, line in enumerate(lines, 1)]
    rows.append(("head", str(head)))
    for start in range(0, len(rows), _BATCH):
        shared.transact("audit:audit", functools.partial(write, rows[start : start + _BATCH]))


def copy_to_postgres(url, shared, lines, head):
    """The same rows as `write_store` leaves, loaded with one COPY."""
    import psycopg

    write_store(shared, [], head)  # This makes the tables.
    columns = "toolveto_entries (session, space, name, content, secret)"
    with psycopg.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT session, space FROM toolveto_entries WHERE name = 'head'")
        (space,) = cursor.fetchall()
        with cursor.copy(f"COPY {columns} FROM STDIN") as copy:
            for name, line in zip(map(str, itertools.count(1)), lines, strict=False):
                copy.write_row((*space, name, json.dumps([name, line.decode()]), False))
        cursor.execute("ANALYZE")
