"""All that `toolveto run` settles before the command starts, and that nothing inside can change."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import attrs

from toolveto.watching import when_still
from toolveto_coding_agents._agents import agent_named
from toolveto_coding_agents._choosing import Choices, session_choices, with_committed_policy
from toolveto_coding_agents._client import SUPERVISOR_FOLDER
from toolveto_coding_agents._command_line import RELAY_FOLDER, HookCommand
from toolveto_coding_agents._entries import find_entries
from toolveto_coding_agents._events import BadEvent, Event
from toolveto_coding_agents._policies import LoadedPolicy
from toolveto_coding_agents._running.recognising import agent_in
from toolveto_coding_agents._settings_file import SettingsFile
from toolveto_coding_agents.agent import Addition, CodingAgent, SandboxNeeds
from toolveto_common import portable
from toolveto_common.errors import InputError
from toolveto_common.files import is_present, replace_file
from toolveto_common.resolution import (
    ABSENCE_SECONDS,
    POLICY_NAME,
    SYSTEM_ROLE,
    find_project_policy,
)
from toolveto_common.trust_list import nearest_trust
from toolveto_sandbox import Needs
from toolveto_sandbox.confinement import project_of

_PORTS = {"http": 80, "https": 443}


@attrs.frozen(slots=False)
class Plan:
    """One run's command, project and policy."""

    given: Sequence[str]
    #: The coding agent that the command starts, and the index of its word there, if it has one.
    agent: CodingAgent | None
    agent_at: int | None
    #: The agent's hooks that are installed, the administrator's first.
    hooks: Sequence[HookCommand]
    folder: Path
    root: Path
    loaded: LoadedPolicy

    @classmethod
    def of(cls, command: Sequence[str], agent_name: str | None, named: Sequence[str]) -> Self:
        """The plan for the current folder. Raises InputError or PolicyError."""
        folder = Path.cwd()
        root = _root_for(folder)
        agent, at = agent_in(command) or (None, None)
        try:
            if agent_name is not None and (agent is None or agent.name != agent_name):
                agent, at = agent_named(agent_name), None
            hooks = _installed_hooks(agent, folder) if agent else []
            is_found = not named and not (hooks and all(each.whole_policy for each in hooks))
            own = _choices(named, folder) if named or is_found else ()
            choices = _with_hooks_policies(own, hooks, folder)
        except BadEvent as error:
            raise InputError(str(error)) from None
        loaded = when_still(lambda _watch: LoadedPolicy(choices, dict(os.environ)))
        return cls(command, agent, at, hooks, folder, root, loaded)

    @property
    def command(self) -> list[str]:
        """The command, with any options that its agent needs in a sandbox."""
        at = len(self.given) if self.agent_at is None else self.agent_at + 1
        options = () if self.agent_at is None else self._wanted.options
        return [*self.given[:at], *options, *self.given[at:]]

    def notes(self, *, with_policy: bool) -> Iterator[str]:
        """Lines for stderr. The policy's files are among them only if they are asked for."""
        for line in self.loaded.description.splitlines():
            if with_policy or not line.startswith("Policy: "):
                yield line
        if self.agent and not self.hooks:
            yield (
                f"toolveto's hooks are not installed in {self.agent.name}, so only the sandbox "
                f"holds it, and no rule judges its calls. Run `toolveto install {self.agent.name}`."
            )
        yield from self._wanted.notes

    def prepare(self) -> None:
        """Write the files that the agent needs, and that could not be made from inside."""
        for path, text in self._wanted.state_files.items():
            if not is_present(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                replace_file(path, text, mode=0o600)
        if additions := self._local_additions:
            from toolveto_coding_agents._filter.settings import write_additions

            for path in (each.path for each in additions):
                # An earlier run may have left a link, to have this one write where it could not.
                if path.is_relative_to(self.root) and not path.resolve().is_relative_to(self.root):
                    raise InputError(f"{path}: leads out of the project. Remove the link.")
            write_additions(additions)

    def needs(self, supervisors_folder: Path) -> Needs:
        """What the sandbox must add to the policy's, for the hooks and for the agent."""
        wanted, name = self._wanted, self.agent.name if self.agent else ""
        logins = {
            path: f"{agent.name}'s login"
            for agent in portable.agents()
            for path in agent.logins(os.environ)
        }
        own = {path: logins[path] for path in (self.agent.logins(os.environ) if self.agent else ())}
        code = [folder / path for path in wanted.read_only for folder in self._starts]
        read_only = {
            **dict.fromkeys(code, f"it could make {name} run code, or skip its hooks"),
            **{each.path: each.purpose for each in self._local_additions},
            **{folder / POLICY_NAME: "the policy" for folder in self._starts},
            Path(RELAY_FOLDER).expanduser(): "toolveto's scripts",
            **dict(self._hook_settings()),
        }
        if supervisors_folder.is_relative_to(self.root):  # TMPDIR is in the project.
            read_only[supervisors_folder] = "the hooks' socket"
        writable = dict.fromkeys([*wanted.state, *wanted.state_files], f"{name}'s state")
        # git would not look for its repository beyond the project's mount.
        if (checkout := project_of(self.root)) != self.root:
            writable[checkout] = "the project's git checkout"
        return Needs(
            writable=writable,
            revealed=own,
            hidden={path: why for path, why in logins.items() if path not in own},
            read_only=read_only,
            file_stubs=portable.must_be_files(self.agent),
            attached={SUPERVISOR_FOLDER: supervisors_folder},
            kept_variables=frozenset(wanted.key_variables),
            hosts=tuple(dict.fromkeys(filter(None, map(_host_of, wanted.hosts)))),
        )

    def lacks_policy_of(self, host: str) -> bool:
        """Whether an agent's installed hooks name a policy that this run has not loaded."""
        if self.agent and host == self.agent.name:
            return False
        needed = _with_hooks_policies(
            (), _installed_hooks(agent_named(host), self.folder), self.folder
        )
        loaded = {each.reference for each in self.loaded.choices}
        return any(each.reference not in loaded for each in needed)

    def close(self) -> None:
        self.loaded.release()

    @functools.cached_property
    def _wanted(self) -> SandboxNeeds:
        return self.agent.sandbox_needs(os.environ) if self.agent else SandboxNeeds()

    @functools.cached_property
    def _local_additions(self) -> list[Addition]:
        """What a project's committed hooks would otherwise write at their first call."""
        if not (self.agent and any(each.in_project for each in self.hooks)):
            return []
        own = self.agent.output_filter()
        return list(own.local_additions(self.folder, os.environ)) if own else []

    @functools.cached_property
    def _starts(self) -> list[Path]:
        """The folders in which an agent is likely to be started."""
        own = self.folder if self.agent else self.root
        return list(dict.fromkeys([project_of(self.root), self.root, own]))

    def _hook_settings(self) -> Iterator[tuple[Path, str]]:
        """Every agent's, since any of them may be started here later, with no sandbox."""
        for agent in portable.agents():
            for path in agent.settings.protected():
                for folder in self._starts:
                    yield folder / path, f"{agent.name}'s hook settings"


def _root_for(folder: Path) -> Path:
    """The project around a folder. Raises InputError if there is none below the home folder."""
    root, home = project_of(folder), Path.home().resolve()
    # A program can write a policy or a `.git` below a trusted policy, which must not move `./`.
    trust = nearest_trust([folder, *folder.parents])
    if policy := trust.path if trust else find_project_policy(folder):
        # A policy above a checkout is for several projects, and one in the home folder for all.
        is_own = not is_present(root / ".git") or bool(
            trust and (policy.parent.is_relative_to(root) or is_present(policy.parent / ".git"))
        )
        is_too_wide = any(each.is_relative_to(policy.parent) for each in (home, Path("/tmp")))
        if is_own and not is_too_wide and folder.is_relative_to(policy.parent):
            root = policy.parent
    if home.is_relative_to(root):
        raise InputError(
            f"{root} {'is' if root == home else 'holds'} your home folder, which a sandbox must "
            "not make writable. Change to a project's folder, and run this there."
        )
    return root


def _choices(named: Sequence[str], folder: Path) -> Choices:
    return session_choices(named, Event("", "pre"), str(folder), os.environ, ABSENCE_SECONDS)


def _with_hooks_policies(own: Choices, hooks: Sequence[HookCommand], folder: Path) -> Choices:
    """Some policies, above any that the hooks name with -p, and under any that a project's do."""
    named = [name for each in hooks for name in each.whole_policy]
    layers = {each.reference: each for each in (_choices(named, folder) if named else ())}
    layers |= {each.reference: each for each in own if each.reference not in layers}
    choices = tuple(sorted(layers.values(), key=lambda each: each.role != SYSTEM_ROLE))
    for command in hooks:
        choices = with_committed_policy(choices, command, folder)
    return choices


def _installed_hooks(agent: CodingAgent, folder: Path) -> list[HookCommand]:
    """The hook's command line in each of the settings that an agent reads in a folder."""
    settings, top = agent.settings, project_of(folder)
    paths = [*settings.files("managed"), *settings.files("user")]
    for each in (folder, *folder.parents):
        paths += settings.files("project", each) if each.is_relative_to(top) else []
    commands = []
    for path in dict.fromkeys(paths):
        entries = find_entries(agent, SettingsFile.read(path).parse(allows_comments=True))
        commands += [each.command._replace(event=None, defers_asks=False) for each in entries]
    return list(dict.fromkeys(commands))


def _host_of(address: str) -> str:
    """A host or a URL as `network` lists a host. Empty for a URL that has none."""
    if "://" not in address:
        return address
    try:
        url = urlsplit(address)
        host, port = url.hostname or "", url.port or _PORTS.get(url.scheme)
    except ValueError:
        return ""
    return f"{f'[{host}]' if ':' in host else host}:{port}" if host and port else ""
