"""The file that describes named agents. It can name programs, so only the user supplies it."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from toolveto import ToolvetoError
from toolveto_agent.models._parameters import checked, merged
from toolveto_common.errors import InputError
from toolveto_common.files import config_folder, is_present, read_text

CONFIG_NAME = "agents.toml"
VERSION = 1

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
_Tokens = Annotated[int, msgspec.Meta(ge=1000)]
_Settings = TypeVar("_Settings", bound=msgspec.Struct)

_EXPECTED = {
    "description": "text that is not blank",
    **dict.fromkeys(["instructions", "command", "cwd", "url"], "text, in quotes"),
    **dict.fromkeys(["env", "headers"], 'a table of text, as in { NAME = "value" }'),
    "model": "a model's name",
    "model_api": '"responses" or "chat"',
    "model_parameters": 'a table, as in { reasoning_effort = "low" }',
    "context_tokens": "a whole number of 1000 or more",
    "max_requests": "a whole number of 1 or more",
    "policy": "the name of a file or a pack",
    "sandbox": '"bubblewrap", or a command line that has {command}',
    **dict.fromkeys(
        ["images", "require_sandbox", "planning", "planning_lock"], "true or false, unquoted"
    ),
    **dict.fromkeys(["tools", "allow_private", "skills", "spawns", "args"], 'a list like ["a"]'),
    **dict.fromkeys(["agents", "mcp_servers", "workers"], "a table with a table for each name"),
    "plugins": "a table with a table of settings for each plugin",
    "namespace": "a name, in which {user} stands for the session's user",
    "version": str(VERSION),
}


class WorkerSettings(msgspec.Struct, frozen=True):
    """One table under `agents.NAME.workers`."""

    description: _Text
    instructions: str = ""
    model: _Text | None = None
    model_api: Literal["responses", "chat"] | None = None
    model_parameters: dict[str, Any] = {}
    context_tokens: _Tokens | None = None
    #: Scope patterns for its tools. None stands for all of its parent's.
    tools: tuple[_Text, ...] | None = None
    policy: _Text | None = None
    spawns: tuple[_Text, ...] = ()


class ServerSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """One table under `agents.NAME.mcp_servers`."""

    command: _Text | None = None
    args: tuple[str, ...] | None = None
    env: dict[str, str] | None = None
    cwd: _Text | None = None
    url: _Text | None = None
    headers: dict[str, str] | None = None


class AgentSettings(msgspec.Struct, frozen=True):
    """One table under `agents`."""

    instructions: str = ""
    model: _Text | None = None
    model_api: Literal["responses", "chat"] | None = None
    model_parameters: dict[str, Any] = {}
    context_tokens: _Tokens | None = None
    images: bool | None = None
    #: Built-in tools. None is all of them.
    tools: tuple[_Text, ...] | None = None
    sandbox: _Text | tuple[str, ...] | None = None
    require_sandbox: bool = False
    allow_private: tuple[_Text, ...] = ()
    mcp_servers: dict[str, Any] = {}
    skills: tuple[_Text, ...] = ()
    #: The settings of each tool plugin, which checks them itself.
    plugins: dict[str, dict[str, Any]] = {}
    namespace: _Text | None = None
    workers: dict[str, Any] = {}
    planning: bool = True
    planning_lock: bool = False
    max_requests: Annotated[int, msgspec.Meta(ge=1)] = 50


class _Top(msgspec.Struct, frozen=True):
    agents: dict[str, Any]
    version: int = VERSION


class Config(msgspec.Struct, frozen=True):
    """Agents in the order written. They hold WorkerSettings and ServerSettings, by name."""

    agents: Mapping[str, AgentSettings] = msgspec.field(
        default_factory=lambda: {"agent": AgentSettings()}
    )
    file: Path | None = None

    @property
    def folder(self) -> Path:
        """What relative paths start from."""
        return self.file.parent if self.file else config_folder()

    def only(self, name: str) -> "Config":
        if name not in self.agents:
            raise InputError(f"no agent is named {name!r}. Use one of: {', '.join(self.agents)}.")
        return Config({name: self.agents[name]}, self.file)

    def with_model(
        self, name: str | None, api: str | None, parameters: Mapping[str, Any]
    ) -> "Config":
        """The same agents, with the command line's choices over their own."""
        agents = {
            key: msgspec.structs.replace(
                agent,
                model=name or agent.model,
                model_api=api or agent.model_api,
                model_parameters=merged(agent.model_parameters, parameters),
            )
            for key, agent in self.agents.items()
        }
        return Config(agents, self.file)


def load_config(named: Path | None = None) -> Config:
    """The named file, or else the user's own, or else one plain agent. Raises InputError."""
    file = (named or config_folder() / CONFIG_NAME).absolute()
    if named is None and not is_present(file):
        return Config()
    text = re.sub(r"\r\n?", "\n", read_text(file, most_mib=1))
    try:
        return Config(dict(_agents(_parse(text))), file)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not valid TOML: {error}. Correct the syntax there.") from None


def _agents(data: dict[str, Any]) -> Iterator[tuple[str, AgentSettings]]:
    # The version is checked first, since another version's keys would be misreported.
    if (version := data.get("version", VERSION)) != VERSION:
        raise InputError(
            f"version: is {version!r}, not {VERSION}. Correct it, or upgrade toolveto."
        )
    tables = _settings({"agents": {}, **data}, _Top, "").agents
    if not tables:
        raise InputError("describes no agent. Add a table such as [agents.coder].")
    for name, agent in _named(tables, AgentSettings, "agents"):
        place = f"agents.{name}.workers"
        workers = dict(_named(agent.workers, WorkerSettings, place))
        for worker_name, worker in workers.items():
            if unknown := set(worker.spawns) - workers.keys():
                raise InputError(
                    f"{place}.{worker_name}.spawns: no worker is named {min(unknown)!r}. "
                    f"Use one of: {', '.join(workers)}."
                )
        servers = dict(_named(agent.mcp_servers, ServerSettings, f"agents.{name}.mcp_servers"))
        yield name, msgspec.structs.replace(agent, workers=workers, mcp_servers=servers)


def _named(
    tables: Mapping[str, Any], cls: type[_Settings], place: str
) -> Iterator[tuple[str, _Settings]]:
    for name, table in tables.items():
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{place}: {name!r} cannot be a name. Use up to 64 letters, digits, - and _."
            )
        if not isinstance(table, dict):
            raise InputError(f"{place}.{name}: is not a table. Put it under [{place}.NAME].")
        yield name, _settings(table, cls, f"{place}.{name}.")


def _settings(table: Mapping[str, Any], cls: type[_Settings], prefix: str) -> _Settings:
    fields = {field.name: field for field in msgspec.structs.fields(cls)}
    values = {}
    for key, value in table.items():
        if key not in fields:
            near = difflib.get_close_matches(key.lower(), fields, 1)
            fix = f"Did you mean {near[0]}?" if near else f"Use one of: {', '.join(fields)}."
            raise InputError(f"{prefix}{key}: is not a setting. {fix}")
        try:
            values[key] = msgspec.convert(value, fields[key].type)
        except msgspec.ValidationError:
            raise InputError(f"{prefix}{key}: cannot be used. Write {_EXPECTED[key]}.") from None
    try:
        checked(values.get("model_parameters", {}))
    except ToolvetoError as error:
        raise InputError(f"{prefix}model_parameters: {error}") from None
    for key, field in fields.items():
        if field.required and key not in values:
            raise InputError(f"{prefix}{key}: is missing. Add it, with {_EXPECTED[key]}.")
    return cls(**values)
