"""Coding agents' own transcripts: finding them, and gathering their calls in order of time.

Each agent's class, in the entry point group `toolveto.coding_agents`, knows its own format. Its
method `transcript_reader` gives a `Reader` class, or None.
"""

from __future__ import annotations

import functools
import os
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import attrs

from toolveto import Call, Result
from toolveto_common import output, portable
from toolveto_common.errors import InputError
from toolveto_common.replaying._decoding import open_text
from toolveto_common.replaying._documents import END_OF_LIST, Damage, read_values
from toolveto_common.replaying._timeline import Prompt, Reply, Request, Timeline
from toolveto_common.replaying.notes import Notes
from toolveto_common.replaying.trace import Step, seconds_of
from toolveto_common.text import counted

__all__ = ["History", "Prompt", "Reader", "Reply", "Request", "Transcript", "Transcripts"]

Values = Iterable[tuple[int, Any]]

_ODD_RECORD = "is a record of a form that toolveto does not know. It is skipped."
_SQLITE = b"SQLite format 3\0"


class History(NamedTuple):
    """Which of the user's sessions to read. None stands for all."""

    agent: str | None
    project: Path | None


@attrs.define
class Transcript:
    """One file, as its reader sees it."""

    name: str
    #: None for standard input.
    path: Path | None
    #: The project whose sessions are wanted, if `--history` found the file and names one.
    project: Path | None
    #: What readers keep for all the files of one command.
    cache: dict[object, Any]
    _notes: Notes
    #: The line being read.
    line: int = 0

    def skip(self, remark: str, line: int | None = None) -> None:
        """Report something that may be a call, and that cannot be replayed."""
        self._notes.add_unread(f"{self.name}:{line or self.line}", remark)

    def remark(self, remark: str) -> None:
        self._notes.add(self.name, remark)

    def wants(self, root: str | None) -> bool:
        """Whether a session that was started in this folder is to be replayed."""
        return self.project is None or (root is not None and _is_within(root, self.project))


@functools.lru_cache(maxsize=1024)
def _is_within(folder: str, project: Path) -> bool:
    return "\0" not in folder and Path(os.path.realpath(folder)).is_relative_to(project)


class Reader(ABC):
    """The reader of one transcript. The class says where an agent keeps them."""

    #: The name of the agent.
    agent: ClassVar[str]

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript

    @classmethod
    @abstractmethod
    def files(cls) -> Iterable[Path]:
        """All the user's transcripts, each before its copies and its sub-agents' files."""

    @classmethod
    @abstractmethod
    def recognises(cls, record: dict[str, Any]) -> bool:
        """Whether a record is this agent's. Those that follow it go to the same reader."""

    @classmethod
    def stored_records(cls, transcript: Transcript) -> Iterable[dict[str, Any]] | None:
        """The records in a file that is not a plain sequence of them, such as a database.

        None for any other file. A record's number stands for its line.
        """
        return None

    @abstractmethod
    def read(self, record: dict[str, Any]) -> Iterable[Request | Reply | Prompt]:
        """What the next record shows. If it raises, the record is reported as not read."""

    def finish(self) -> Iterable[Request | Reply | Prompt]:
        """What only the end of the file settles."""
        return ()

    def sub_agent_files(self) -> Iterable[Path]:
        """The transcripts of this one's sub-agents, once it has been read."""
        return ()

    @classmethod
    @abstractmethod
    def steps(cls, request: Request, reply: Reply | None, file: str) -> list[Step]:
        """A call as the agent's hook would give it to a guard."""

    @classmethod
    @abstractmethod
    def adopt(cls, step: Step) -> list[Step]:
        """The same for a call in a plain message history. Empty unless the tool is this agent's."""


@attrs.define
class _Reading:
    """One reader at work."""

    reader: Reader
    #: Its file's number in the timeline.
    file: int
    #: The call that each id last stood for.
    calls: dict[str, int] = attrs.Factory(dict)
    seconds: float = 0.0
    is_wanted: bool = True


class Transcripts:
    """The transcripts that one command reads. Their calls are replayed once all are read."""

    def __init__(self, history: History | None, notes: Notes) -> None:
        self._history = history
        self._notes = notes
        self._timeline: Timeline | None = None
        self._files: list[tuple[str, type[Reader]]] = []
        self._read: set[str] = set()
        self._cache: dict[object, Any] = {}
        self._wanted_sessions: set[str] = set()
        self._sessions_with_calls: set[str] = set()
        self._of_sub_agents: deque[tuple[Path, type[Reader]]] = deque()
        self._found = self._find(history) if history else []
        self._sessions: Counter[str] = Counter()
        #: The bytes in the files that `history` stands for.
        self.size = sum(path.stat().st_size for path, _ in self._found)

    @property
    def calls(self) -> int:
        return self._timeline.calls if self._timeline else 0

    def reader_of(self, value: Any) -> type[Reader] | None:
        """The reader that recognises a value. No agent is loaded for toolveto's own formats."""
        if type(value) is not dict or _is_a_traces(value) or "role" in value:
            return None
        return next((each for each in self._readers if each.recognises(value)), None)

    def take_from(self, values: Values, name: str, path: Path | None) -> Iterator[tuple[int, Any]]:
        """Read the agents' records among a named file's values, and give back the others."""
        transcript = Transcript(name, path, None, self._cache, self._notes)
        reading = None
        damage: list[tuple[int, Damage]] = []  # A later record says whose file it is.
        is_other = False
        for line, value in values:
            if type(value) is dict and _is_a_traces(value) and not (reading or damage):
                is_other = True
                yield line, value
                continue
            if reader := self.reader_of(value):
                if not (reading and type(reading.reader) is reader):
                    self._finish(reading, with_sub_agents=True)
                    reading = self._start(reader, transcript)
            elif reading and type(value) is dict and "tool" in value:
                yield line, value
                continue
            if reading:
                for each in (*damage, (line, value)):
                    self._feed(reading, *each)
                damage.clear()
            elif isinstance(value, Damage) and not is_other:
                damage.append((line, value))
            elif not (damage and damage[-1][0] == line):  # That is a piece of the damaged line.
                is_other = True
                yield from (*damage, (line, value))
        yield from damage
        self._finish(reading, with_sub_agents=True)

    def read_storage(self, path: Path) -> bool:
        """Read a named file that is an agent's database. Returns False if it is none."""
        if not path.is_file():
            return False
        with path.open("rb") as file:
            if file.read(len(_SQLITE)) != _SQLITE:
                return False
        transcript = Transcript(str(path), path, None, self._cache, self._notes)
        for reader in self._readers:
            if (records := reader.stored_records(transcript)) is not None:
                self._feed_all(self._start(reader, transcript), enumerate(records, 1))
                return True
        raise InputError(
            f"{path}: is a database of no coding agent's. Name a trace or a transcript."
        )

    def has_read(self, name: str) -> bool:
        return os.path.realpath(name) in self._read

    def read_the_rest(self, before_read: Callable[[int], None]) -> None:
        """Read the sub-agents' files and the history. Raises InputError if that is empty."""
        while self._of_sub_agents:
            reading = self._read_file(*self._of_sub_agents.popleft(), None, before_read)
            self._finish(reading, with_sub_agents=True)
        if self._history is None:
            if not self.calls:
                for name, _ in self._files:
                    self._notes.add(name, "holds no tool calls.")
            return
        for path, reader in self._found:
            self._finish(self._read_file(path, reader, self._history.project, before_read))
        if not self.calls:
            agent, project = self._history
            where = f" in {project}" if project else ""
            fix = "Add --all-projects" if self._found and project else "Name a transcript's file"
            raise InputError(
                f"no session of {agent or 'any coding agent'}{where} has a call. {fix}."
            )

    def steps(self) -> Iterator[Step]:
        """Every call that was read, and the prompts of their sessions, in order of time."""
        roots: dict[tuple[str, str], str | None] = {}
        for file, request, reply in self._timeline or ():
            name, reader = self._files[file]
            if not request.tool:
                if request.session in self._sessions_with_calls:
                    run = Call("", session=request.session)
                    said = Step(request.line or 0, run, Result(), file=name, time=request.time)
                    yield said._replace(prompt=request.input[1])
                continue
            # A session keeps its first root, wherever its sub-agents start.
            key = reader.agent, request.session
            if key not in roots and not request.root:
                self._notes.add(name, "does not name its project, so paths start in this folder.")
            roots[key] = roots.get(key) or request.root
            yield from reader.steps(request._replace(root=roots[key]), reply, name)
        self._sessions.update(agent for agent, _ in roots)

    def adopt(self, step: Step) -> list[Step]:
        """A message history's call, under portable names if its tool is a coding agent's."""
        for reader in () if step.fault else self._readers:
            if steps := reader.adopt(step):
                return steps
        return [step]

    def close(self) -> None:
        if self._timeline:
            self._timeline.close()
        if self._history and self._sessions:
            each = [f"{counted(n, 'session')} of {a}" for a, n in self._sessions.most_common()]
            where = f" in {self._history.project}" if self._history.project else ""
            output.say(f"History{where}: {', '.join(each)}.")

    @functools.cached_property
    def _readers(self) -> list[type[Reader]]:
        readers = []
        for name in portable.agent_names():
            try:
                readers.append(_reader_named(name))
            except InputError as error:
                self._notes.add_unread(name, str(error))
        return [each for each in readers if each]

    def _find(self, history: History) -> list[tuple[Path, type[Reader]]]:
        if not portable.agent_names():
            raise InputError("--history needs the package toolveto-coding-agents. Install it.")
        if history.agent is None:
            readers = self._readers
        elif reader := _reader_named(history.agent):
            readers = [reader]
        else:
            raise InputError(f"toolveto cannot find {history.agent}'s history. Name its files.")
        return [(path, each) for each in readers for path in each.files() if path.is_file()]

    def _read_file(
        self,
        path: Path,
        reader: type[Reader],
        project: Path | None,
        before_read: Callable[[int], None],
    ) -> _Reading | None:
        """Read a file that the user did not name, and so cannot be expected to repair."""
        name = str(path)
        if self.has_read(name):
            return None
        transcript = Transcript(name, path, project, self._cache, self._notes)
        reading = self._start(reader, transcript)
        try:
            if (records := reader.stored_records(transcript)) is not None:
                self._feed_all(reading, enumerate(records, 1))
                return reading
            with path.open("rb") as file, open_text(file, name, before_read) as text:
                self._feed_all(reading, read_values(text, name, self._notes, self.reader_of))
        except OSError as error:
            self._notes.add_damage(name, f"cannot be read ({error.strerror}).", is_loss=True)
        except InputError as error:
            place, _, fault = str(error).removeprefix(name).partition(": ")
            remark = f"{fault.rpartition('. ')[0]}. The rest of the file is skipped."
            self._notes.add_damage(name + place, remark, is_loss=True)
        return reading

    def _start(self, reader: type[Reader], transcript: Transcript) -> _Reading:
        self._read.add(os.path.realpath(transcript.name))
        self._files.append((transcript.name, reader))
        return _Reading(reader(transcript), len(self._files) - 1)

    def _feed_all(self, reading: _Reading, values: Values) -> None:
        for line, value in values:
            self._feed(reading, line, value)
            if not reading.is_wanted:
                return

    def _feed(self, reading: _Reading, line: int, value: Any) -> None:
        transcript = reading.reader.transcript
        transcript.line = line
        if isinstance(value, Damage):
            self._notes.add_damage(f"{transcript.name}:{line}", value.remark, is_loss=value.is_loss)
        elif value is not END_OF_LIST:
            try:
                self._keep(reading, reading.reader.read(value))
            except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
                transcript.skip(_ODD_RECORD)

    def _finish(self, reading: _Reading | None, *, with_sub_agents: bool = False) -> None:
        if reading and reading.is_wanted:
            reader = reading.reader
            self._keep(reading, reader.finish())
            if with_sub_agents and reader.transcript.path:
                self._of_sub_agents += [(each, type(reader)) for each in reader.sub_agent_files()]

    def _keep(self, reading: _Reading, parts: Iterable[Request | Reply | Prompt]) -> None:
        transcript = reading.reader.transcript
        timeline = self._timeline = self._timeline or Timeline()
        for part in parts:
            if isinstance(part, Reply):
                if part.id in reading.calls:
                    timeline.answer(reading.calls[part.id], part)
                else:
                    transcript.skip("has a result of no call. It is skipped.")
            elif isinstance(part, Prompt):
                if type(part.text) is not str:
                    raise TypeError("a prompt is text")
                self._place(reading, part.as_request(), timeline)
            elif not (reading.calls or self._wants(transcript, part)):
                reading.is_wanted = False
                return
            else:
                _require_texts(part)
                self._sessions_with_calls.add(part.session)
                reading.calls[part.id] = self._place(reading, part, timeline)

    def _place(self, reading: _Reading, request: Request, timeline: Timeline) -> int:
        reading.seconds = seconds_of(request.time) or reading.seconds
        line = request.line or reading.reader.transcript.line
        request = request._replace(time=reading.seconds or None, line=line)
        return timeline.add(request, reading.file, reading.seconds)

    def _wants(self, transcript: Transcript, first: Request) -> bool:
        """Whether a file is the project's. A sub-agent's is, wherever it works."""
        if transcript.wants(first.root):
            self._wanted_sessions.add(first.session)
        is_wanted = first.session in self._wanted_sessions
        if first.root is None and not is_wanted:
            transcript.remark("does not name its project. It is left out without --all-projects.")
        return is_wanted


def _is_a_traces(record: dict[str, Any]) -> bool:
    return "tool" in record or ("prompt" in record and "session" in record)


def _require_texts(request: Request) -> None:
    places = (request.cwd, request.root, request.agent)
    if not all(type(each) is str for each in (request.tool, *(p for p in places if p is not None))):
        raise TypeError("a request's tool, folders and agent are text")
    if not request.tool:
        raise ValueError("a request names its tool")


def _reader_named(agent: str) -> type[Reader] | None:
    """An agent's reader, if it has one. Raises InputError."""
    try:
        reader: type[Reader] | None = portable.agent_named(agent).transcript_reader()
    except portable.UnknownAgent as error:
        raise InputError(str(error)) from None
    return reader
