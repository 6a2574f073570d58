"""What a person typed, told apart from the other texts that reach an agent's prompt hook."""

import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from toolveto import Guard
from toolveto_coding_agents._events import Event, HookProcess
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common.pending import StoredCalls

_ECHOES = "coding-agent-echoes-v1"
_KEPT_SECONDS = 30 * 24 * 3600.0
#: An agent may clip a text, or put a few lines of its own before it.
_OPENING_LENGTH, _LEADING_LINES = 100, 8
_WORD = re.compile(r"""[^\s"\\]+""")
_MENTION = re.compile(r"(?<!\S)@\S*")
#: What an editor puts before a prompt. It runs to the last ending, since a file may hold one.
_EDITOR_CONTEXT = re.compile(
    r"\A(?:<ide_\w+>.*</ide_\w+>|# (?:Context from my IDE|Files mentioned).*\n## My request.*?:)",
    re.S,
)
_TAGGED = re.compile(r"^[ \t]*<[a-z][\w-]*[\s>]", re.M)


class Echoes:
    """Texts that will come back as prompts: refused stops, and prompts that a model schedules.

    They are kept for all sessions, since a scheduled prompt may outlive its own.
    """

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._stored = StoredCalls(guard, _ECHOES, None)

    def expect(self, texts: Iterable[str]) -> None:
        for text in texts:
            if self._guard.listens and (key := next(_keys(own_words(text)), None)):
                self._stored.put(key, "expected", _KEPT_SECONDS)

    def include(self, prompt: str) -> bool:
        return any(map(self._stored.get, itertools.islice(_keys(prompt), _LEADING_LINES)))


def _keys(text: str) -> Iterator[str]:
    for line in text.splitlines():
        if letters := re.sub(r"\W", "", line)[:_OPENING_LENGTH]:
            yield hashlib.sha256(letters.encode()).hexdigest()


def own_words(prompt: str | None) -> str:
    """A prompt up to its first line that opens with a tag, as all that agents inject does."""
    return _TAGGED.split(_EDITOR_CONTEXT.sub("", prompt or ""), maxsplit=1)[0].strip()


def typed_at(agent: CodingAgent, event: Event, process: HookProcess) -> str:
    """An event's prompt, if the agent itself sent it and no model started that agent."""
    from toolveto_common.origins import users_agent

    if not event.prompt or not agent.is_hooks(process.environ):
        return ""
    argv = users_agent(process.parent_id, agent.settings.programs, agent.is_hooks)
    if argv is None:
        return ""
    history = agent.input_history(event, process.environ)
    if history is None:
        return _without_piped(event.prompt, argv) or ("" if _prints(agent, argv) else event.prompt)
    given = [word.removeprefix("--prompt=") for word in argv[1:]]
    words = _words(event.prompt)
    # Gemini puts piped input before its argument.
    found = (t for t in history + given if _words(t) == words or event.prompt.endswith(f"\n\n{t}"))
    return next(found, "")


def _words(prompt: str) -> list[str]:
    """A prompt's words, apart from the paths after @, which an agent may complete."""
    return _MENTION.sub("@", prompt).split()


def _without_piped(prompt: str, argv: Sequence[str]) -> str:
    """A prompt that starts with the agent's arguments, without the input that was piped in."""
    given = set(_WORD.findall(" ".join(argv)))
    lines = itertools.takewhile(lambda line: {*_WORD.findall(line)} <= given, prompt.split("\n"))
    return "\n".join(lines).strip()


def _prints(agent: CodingAgent, argv: Sequence[str]) -> bool:
    """Whether a prompt that is not on the command line can only have been piped in."""
    # An editor, or an SDK, sends what a person typed as a stream of messages.
    is_driven = "--input-format stream-json" in " ".join(argv).replace("=", " ")
    return not is_driven and any(word in agent.print_mode for word in argv[1:])
