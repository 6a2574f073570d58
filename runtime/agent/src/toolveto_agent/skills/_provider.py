"""The catalogue for the prompt, and the tool `read_skill`."""

import asyncio
import difflib
import logging
import re

import attrs

from toolveto_agent.skills._loaders import (
    MAX_FILE_BYTES,
    MAX_LISTED,
    FolderLoader,
    SkillError,
    SkillLoader,
    Source,
    is_visible,
    loader_for,
    place_of,
)
from toolveto_agent.skills._manifest import MANIFEST, Unusable, decoded, parse
from toolveto_common.text import printable
from toolveto_tools import Failure, Tool

_INTRODUCTION = (
    "Skills are instructions for particular tasks. "
    "Before you start a task that fits one, read it with read_skill."
)
_DESCRIPTIONS_CHARS = 16_000
_SHORTEST_DESCRIPTION = 80
_LOADS_AT_ONCE = 8
# A backslash or a colon leaves the folder on Windows.
_NOT_IN_A_PATH = re.compile(r"[\\:\x00-\x1f\ud800-\udfff]")


@attrs.frozen
class _Skill:
    loader: SkillLoader
    description: str


@attrs.frozen
class _Index:
    skills: dict[str, _Skill] = attrs.field(factory=dict)
    faults: list[str] = attrs.field(factory=list)


class Skills:
    """A provider of `read_skill`, for folders, fsspec URLs and loaders. The first of a name wins.

    The sources are listed once, when first needed. One that cannot be listed raises SkillError.
    """

    def __init__(self, *sources: Source) -> None:
        self._loaders = [loader_for(source) for source in sources]
        self._index: _Index | None = None
        self._indexing = asyncio.Lock()
        self._tool = Tool(self._read, name="read_skill", access="read", title="Read skill {name}")

    async def tools(self) -> list[Tool]:
        return [self._tool] if (await self._indexed()).skills else []

    async def catalogue(self) -> str:
        """A line for each skill, for the prompt. Empty if there are none."""
        skills = sorted((await self._indexed()).skills.items())
        room = _room_for_each([len(skill.description) for _, skill in skills])
        lines = [f"- {name}: {_cut(skill.description, room)}" for name, skill in skills]
        return "\n".join([_INTRODUCTION, *lines]) if lines else ""

    async def faults(self) -> list[str]:
        """For each skill that was left out: its place, the cause and the fix."""
        return list((await self._indexed()).faults)

    async def _read(self, name: str, file: str | None = None) -> str:
        """Read a skill's instructions, or another of its files.

        Args:
            name: The skill's name.
            file: A path within the skill, such as references/api.md. Leave it out at first.
        """
        skills = (await self._indexed()).skills
        if name not in skills:
            near = difflib.get_close_matches(name[:100], skills, 3)
            fix = f"Did you mean {' or '.join(near)}?" if near else "Use a listed one."
            raise Failure("unknown_skill", f"There is no skill named {name[:100]!r}.", fix)
        loader, path = skills[name].loader, (file or MANIFEST).removeprefix("./")
        if not _is_within(path):
            message = f"{path[:200]!r} is outside the skill, or hidden."
            raise Failure("outside_skill", message, "Give a path such as references/api.md.")
        try:
            data = await _fetch(loader, name, path)
            if path != MANIFEST:
                return decoded(data)
            instructions = parse(data, name).instructions
        except Unusable as error:
            code = "not_found" if isinstance(error, _Missing) else "unreadable"
            hint = "The skill's instructions end with a list of its files." if file else None
            raise Failure(code, printable(f"{name}/{path[:200]}: {error}"), hint) from None
        return "\n\n".join(filter(None, [instructions, await _contents(loader, name)]))

    async def _indexed(self) -> _Index:
        async with self._indexing:
            if self._index is None:
                index = _Index()
                for loader in self._loaders:
                    await _add(index, loader)
                for fault in index.faults:
                    logging.getLogger("toolveto.agent").warning("A skill is left out. %s", fault)
                self._index = index
            return self._index


class _Missing(Unusable):
    """No file has that path."""


async def _add(index: _Index, loader: SkillLoader) -> None:
    slots = asyncio.Semaphore(_LOADS_AT_ONCE)

    async def add(name: str) -> None:
        try:
            async with slots:
                manifest = parse(await _fetch(loader, name, MANIFEST), name)
        except Unusable as error:
            line = f":{error.line}" if error.line else ""
            faults.append(printable(f"{place_of(loader, name)}/{MANIFEST}{line}: {error}"))
        else:
            if manifest.is_offered:
                index.skills[name] = _Skill(loader, manifest.description)

    try:
        names = set(await loader.skills())
    except SkillError:
        raise
    except Exception as error:
        raise SkillError(
            f"{printable(place_of(loader))}: its skills cannot be listed ({_cause(error)}). "
            f"Give a folder that can be read, whose folders each have a {MANIFEST}."
        ) from error
    faults: list[str] = []
    await asyncio.gather(*map(add, names - index.skills.keys()))
    index.faults.extend(sorted(faults))


async def _fetch(loader: SkillLoader, skill: str, path: str) -> bytes:
    try:
        data = await loader.read(skill, path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise _Missing("there is no such file. Check its name, and the case of it.") from None
    except Exception as error:
        raise Unusable(f"cannot be read ({_cause(error)}). Check the file.") from None
    if not isinstance(data, bytes):
        raise Unusable(f"its loader gave a {type(data).__name__}. Have read() return bytes.")
    if len(data) > MAX_FILE_BYTES:
        raise Unusable(f"is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it.")
    return data


async def _contents(loader: SkillLoader, skill: str) -> str:
    try:
        paths = [path for path in await loader.files(skill) if _is_within(path)]
    except Exception as error:
        return f"[Its other files cannot be listed ({_cause(error)}).]"
    paths = [path for path in paths if path != MANIFEST]
    if not paths:
        return ""
    # A command can run a skill's script only if it knows where that is.
    place = f" in {printable(place_of(loader, skill))}" if isinstance(loader, FolderLoader) else ""
    more = ["…"] if len(paths) > MAX_LISTED else []
    heading = f"[Its other files{place}, which read_skill takes as `file`:]"
    return "\n".join([heading, *map(printable, paths[:MAX_LISTED]), *more])


def _is_within(path: str) -> bool:
    return is_visible(path.split("/")) and not _NOT_IN_A_PATH.search(path)


def _cause(error: Exception) -> str:
    """An error's cause without its message, in which a client library may quote a signed URL."""
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__


def _room_for_each(lengths: list[int]) -> int:
    """The length to cut descriptions to. What short ones do not use goes to the others."""
    left = _DESCRIPTIONS_CHARS
    for done, length in enumerate(sorted(lengths)):
        if length > (share := left // (len(lengths) - done)):
            return max(share, _SHORTEST_DESCRIPTION)
        left -= length
    return _DESCRIPTIONS_CHARS


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[: room - 1]}…"
