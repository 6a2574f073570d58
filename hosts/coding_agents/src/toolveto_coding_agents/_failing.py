"""The hook's command line, and its reply when no decision was reached.

Both need only the standard library, so that they work when the kernel cannot be imported.
"""

import contextlib
import json
import re
from typing import Any, NamedTuple

from toolveto_coding_agents._client import Reply, status_of_failure
from toolveto_coding_agents._dialects import DIALECTS, dialect_for
from toolveto_coding_agents._events import Dialect, Event
from toolveto_coding_agents._shapes import withheld

#: With this set, the hook loads its policy, records nothing, and refuses with `ALL_IS_WELL`.
PROBE_VARIABLE = "TOOLVETO_HOOK_PROBE"
ALL_IS_WELL = "toolveto answers:"

_EVENT_NAME = re.compile(rb'"hook_event_name"\s*:\s*"(\w+)"')


class Options(NamedTuple):
    """The arguments of `toolveto-hook`."""

    host: str = ""
    #: The host's name for the event, for payloads that do not say or cannot be read.
    event: str | None = None
    policy: str | None = None
    #: The host's narrower events are hooked too, and will put an ask to the user.
    defers_asks: bool = False
    #: What is wrong with the line. The rest is still read, to fail in the host's own form.
    fault: str | None = None


def read_options(argv: list[str]) -> Options:
    options = Options()
    words = iter(argv)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in ("-p", "--policy"):
            options = options._replace(policy=value if equals else next(words, ""))
        elif flag == "--timeout":  # The client has read it.
            if not equals:
                next(words, None)
        elif word == "--defer-asks":
            options = options._replace(defers_asks=True)
        elif word.startswith("-") or options.event:
            options = options._replace(fault=f"the argument {word!r} is unknown. See --help.")
        elif options.host:
            options = options._replace(event=word)
        else:
            options = options._replace(host=word)
    return options


def failure(argv: list[str], stdin: bytes, cause: str) -> Reply:
    return refusal(argv, stdin, f"toolveto could not check this: {cause}")


def refusal(argv: list[str], stdin: bytes, message: str) -> Reply:
    """The host's form of deny, for as much of the event as can be made out."""
    options = read_options(argv)
    if options.host not in DIALECTS:
        return "", f"{message}\n", status_of_failure(argv)
    payload = _salvage(stdin)
    dialect = dialect_for(options.host, payload)
    event = dialect.outline(payload, options.event)
    answer = refuse(dialect, event, message)
    return json.dumps(answer) + "\n", f"{message}\n", 2 if event.phase == "pre" else 0


def refuse(dialect: Dialect, event: Event, message: str) -> dict[str, Any]:
    if event.phase == "pre":
        return dialect.deny(event, message)
    if event.phase == "post":
        return dialect.replace(event, withheld(event, message))
    return {}  # Sending the agent back to work would repair nothing, and never end.


def _salvage(stdin: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        payload = json.loads(stdin.decode("utf-8-sig", "replace"))
        if isinstance(payload, dict):
            return payload
    found = _EVENT_NAME.search(stdin)
    return {"hook_event_name": found[1].decode()} if found else {}
