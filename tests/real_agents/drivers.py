"""How each real agent is set up and started, and how it spells the steps of a script."""

import json
import shlex
import tomllib
from pathlib import Path

import tomli_w

from real_agents import mcp_server
from real_agents.model import URL
from real_agents.steps import Edit, Mcp, Raw, Read, Shell, Write

_KEY = "made-up"
_SERVER = mcp_server.NAME


class Driver:
    """One way to run one agent. An instance serves one project."""

    #: Its name for `toolveto install`, and its program.
    agent: str
    program: str

    def __init__(self, project):
        self.project = project
        # The project's own copy, since a sandbox may hide the checkout.
        server = [project.hook.with_name(name) for name in ("python", "mcp_server.py")]
        self.mcp_command = [str(server[0]), "-IS", str(server[1]), str(project.folder)]

    def configure(self):
        """Write the agent's settings, before toolveto is installed."""

    def install(self, options):
        self.project.shell(shlex.join(["toolveto", "install", self.agent, *options]), check=True)

    def trust_hooks(self):
        """Do what a user must do after `toolveto install` for the hooks to run."""

    def make_server_optional(self):
        """Let the agent start even if the MCP server, which runs behind the hook, cannot."""

    def environment(self):
        return {}

    def command(self, prompt):
        raise NotImplementedError

    def spell(self, step):
        """The agent's own call for a Shell, Read, Write, Edit or Mcp step."""
        raise NotImplementedError

    def delegate(self, prompt, name):
        """The calls that start a sub-agent and wait for it."""
        raise NotImplementedError

    def sub_agent_ending(self):
        """The calls with which a sub-agent must end."""
        return []

    def absolute(self, path):
        return str(self.project.folder / path)

    def write_settings(self, path, settings):
        file = self.project.home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text((tomli_w.dumps if file.suffix == ".toml" else json.dumps)(settings))

    @property
    def mcp_entry(self):
        return {"command": self.mcp_command[0], "args": self.mcp_command[1:]}


def _present(**args):
    return {name: value for name, value in args.items() if value is not None}


def _patch(step):
    if isinstance(step, Write):
        lines = [f"*** Add File: {step.path}", *(f"+{line}" for line in step.text.splitlines())]
    else:
        lines = [f"*** Update File: {step.path}", "@@", f"-{step.old}", f"+{step.new}"]
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""])


class ClaudeCode(Driver):
    agent, program = "claude-code", "claude"
    allowed_tools = f"Bash,Read,Edit,Write,Grep,Glob,Agent,Monitor,Skill,mcp__{_SERVER}"

    def configure(self):
        self.write_settings("mcp.json", {"mcpServers": {_SERVER: self.mcp_entry}})

    def environment(self):
        off = ["TELEMETRY", "AUTOUPDATER", "ERROR_REPORTING"]
        return {
            "ANTHROPIC_BASE_URL": URL,
            "ANTHROPIC_API_KEY": _KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            **{f"DISABLE_{name}": "1" for name in off},
        }

    def command(self, prompt):
        servers = ["--mcp-config", str(self.project.home / "mcp.json")]
        permissions = ["--permission-mode", "default", "--allowedTools", self.allowed_tools]
        return ["claude", "-p", prompt, *servers, *permissions]

    def spell(self, step):
        match step:
            case Shell(command, None):
                return Raw("Bash", {"command": command})
            case Read(path):
                return Raw("Read", {"file_path": self.absolute(path)})
            case Write(path, text):
                return Raw("Write", {"file_path": self.absolute(path), "content": text})
            case Edit(path, old, new):
                change = {"old_string": old, "new_string": new}
                return Raw("Edit", {"file_path": self.absolute(path), **change})
            case Mcp(tool, args):
                return Raw(f"mcp__{_SERVER}__{tool}", args)

    def delegate(self, prompt, name):
        task = {"description": name, "prompt": prompt, "subagent_type": "general-purpose"}
        return [Raw("Agent", {**task, "run_in_background": False})]


class ClaudeAgentSdk(ClaudeCode):
    """The SDK's loop, on the copy of Claude Code that it bundles. Its hooks are in its process."""

    agent = "claude-agent-sdk"
    policy = None

    def configure(self):
        #: The program's outside MCP servers. A test may add to them.
        self.servers = {_SERVER: self.mcp_entry}

    def install(self, options):
        self.policy = self.absolute("toolveto.toml")

    def command(self, prompt):
        options = {
            "mcp_servers": self.servers,
            "allowed_tools": [*self.allowed_tools.split(","), *(f"mcp__{n}" for n in self.servers)],
            "permission_mode": "default",
        }
        program = str(Path(__file__).with_name("sdk_program.py"))
        settings = json.dumps({"options": options, "policy": self.policy})
        return ["python", "-P", program, prompt, settings]


class CodexDirect(Driver):
    """Codex with a model that calls its tools directly."""

    agent = program = "codex"
    options = ("-m", "gpt-5.5", "--enable", "multi_agent_v2")
    mcp_namespace = f"mcp__{_SERVER.replace('-', '_')}"

    def configure(self):
        provider = {"name": "scripted", "base_url": f"{URL}/v1", "env_key": "SCRIPTED_KEY"}
        server = {**self.mcp_entry, "default_tools_approval_mode": "approve", "required": True}
        settings = {
            "model_provider": "scripted",
            "model_providers": {"scripted": {**provider, "wire_api": "responses"}},
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "features": dict.fromkeys(["plugins", "apps", "daemon_auto_start"], False),
            "otel": {"exporter": "none", "metrics_exporter": "none"},
            "mcp_servers": {_SERVER: server},
            "projects": {str(self.project.folder): {"trust_level": "trusted"}},
        }
        self.write_settings(".codex/config.toml", settings)

    def trust_hooks(self):
        """Record each hook's hash, as Codex's `/hooks` does."""
        client = {"clientInfo": {"name": "tests", "version": "1"}}
        requests = [
            {"id": 1, "method": "initialize", "params": client},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.project.folder)]}},
        ]
        with self.project.start(["codex", "app-server"]) as server:
            print(*map(json.dumps, requests), sep="\n", file=server.stdin, flush=True)
            reply = next(each for each in map(json.loads, server.stdout) if each.get("id") == 2)
        hooks = reply["result"]["data"][0]["hooks"]
        file = self.project.home / ".codex/config.toml"
        settings = tomllib.loads(file.read_text())
        state = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in hooks}
        settings.setdefault("hooks", {})["state"] = state
        self.write_settings(file, settings)

    def make_server_optional(self):
        file = self.project.home / ".codex/config.toml"
        file.write_text(file.read_text().replace("required = true", "required = false"))

    def environment(self):
        return {"SCRIPTED_KEY": _KEY}

    def command(self, prompt):
        return ["codex", "exec", "-s", "workspace-write", *self.options, prompt]

    def spell(self, step):
        match step:
            case Shell(command, folder):
                workdir = folder and self.absolute(folder)
                return Raw("exec_command", _present(cmd=command, workdir=workdir))
            case Read(path):
                return Raw("exec_command", {"cmd": f"cat {shlex.quote(path)}"})
            case Write() | Edit():
                return Raw("apply_patch", _patch(step))
            case Mcp(tool, args):
                return Raw(tool, args, self.mcp_namespace)

    def delegate(self, prompt, name):
        return [
            Raw("spawn_agent", {"task_name": name, "message": prompt}, "collaboration"),
            Raw("wait_agent", {"timeout_ms": 60_000}, "collaboration"),
        ]


class Codex(CodexDirect):
    """Codex with its default model, which calls tools from JavaScript."""

    options = ()

    def spell(self, step):
        call = super().spell(step)
        name = f"{call.namespace}__{call.name}" if call.namespace else call.name
        return Raw("exec", f"text(await tools.{name}({json.dumps(call.args)}))")


class Gemini(Driver):
    agent = program = "gemini"

    def configure(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "model": {"disableLoopDetection": True},
            "mcpServers": {_SERVER: self.mcp_entry},
        }
        self.write_settings(".gemini/settings.json", settings)

    def environment(self):
        return {
            "GOOGLE_GEMINI_BASE_URL": URL,
            "GEMINI_API_KEY": _KEY,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def command(self, prompt):
        return ["gemini", "-m", "gemini-2.5-pro", "--approval-mode", "yolo", "-p", prompt]

    def spell(self, step):
        match step:
            case Shell(command, folder):
                return Raw("run_shell_command", _present(command=command, dir_path=folder))
            case Read(path):
                return Raw("read_file", {"file_path": path})
            case Write(path, text):
                return Raw("write_file", {"file_path": path, "content": text})
            case Edit(path, old, new):
                change = {"old_string": old, "new_string": new, "instruction": "Change the line."}
                return Raw("replace", {"file_path": path, **change})
            case Mcp(tool, args):
                return Raw(f"mcp_{_SERVER}_{tool}", args)

    def delegate(self, prompt, name):
        return [Raw("invoke_agent", {"agent_name": "generalist", "prompt": prompt})]

    def sub_agent_ending(self):
        return [Raw("complete_task", {"result": {"response": "Done."}})]


class Copilot(Driver):
    agent = program = "copilot"

    def configure(self):
        server = {"type": "local", **self.mcp_entry, "tools": ["*"]}
        self.write_settings(".copilot/mcp-config.json", {"mcpServers": {_SERVER: server}})

    def environment(self):
        return {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PROVIDER_BASE_URL": f"{URL}/v1",
            "COPILOT_PROVIDER_API_KEY": _KEY,
            "COPILOT_MODEL": "claude-sonnet-4.5",
            # Copilot unpacks itself into its cache, which is too slow to do for each run.
            "COPILOT_CACHE_HOME": str(self.project.agents / "copilot-cache"),
        }

    def command(self, prompt):
        options = ["--no-auto-update", "--disable-builtin-mcps", "--allow-all-tools"]
        return ["copilot", "-p", prompt, *options]

    def spell(self, step):
        match step:
            case Shell(command, None):
                return Raw("bash", {"command": command, "description": "Run it"})
            case Read(path):
                return Raw("view", {"path": self.absolute(path)})
            case Write(path, text):
                return Raw("create", {"path": self.absolute(path), "file_text": text})
            case Edit(path, old, new):
                return Raw("edit", {"path": self.absolute(path), "old_str": old, "new_str": new})
            case Mcp(tool, args):
                return Raw(f"{_SERVER}-{tool}", args)

    def delegate(self, prompt, name):
        task = {"name": name, "description": name, "prompt": prompt}
        return [Raw("task", {**task, "agent_type": "general-purpose", "mode": "sync"})]


class CopilotPatch(Copilot):
    """Copilot with a model that edits files through `apply_patch`."""

    def environment(self):
        own = {"COPILOT_MODEL": "gpt-5.4", "COPILOT_PROVIDER_WIRE_API": "responses"}
        return super().environment() | own

    def spell(self, step):
        if isinstance(step, Write | Edit):
            return Raw("apply_patch", _patch(step))
        return super().spell(step)


class Opencode(Driver):
    agent = program = "opencode"

    def configure(self):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{URL}/v1", "apiKey": _KEY},
            "models": {"model": {}},
        }
        settings = {
            "share": "disabled",
            "model": "scripted/model",
            "provider": {"scripted": provider},
            "mcp": {_SERVER: {"type": "local", "command": self.mcp_command}},
        }
        self.write_settings(".config/opencode/opencode.json", settings)

    def environment(self):
        off = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]
        # Before it loads any plugin, opencode tries for over a minute to fetch its plugin library.
        return {"npm_config_offline": "true"} | {f"OPENCODE_DISABLE_{name}": "1" for name in off}

    def command(self, prompt):
        return ["opencode", "run", prompt]

    def spell(self, step):
        match step:
            case Shell(command, folder):
                workdir = folder and self.absolute(folder)
                return Raw("bash", _present(command=command, description="Run it", workdir=workdir))
            case Read(path):
                return Raw("read", {"filePath": self.absolute(path)})
            case Write(path, text):
                return Raw("write", {"filePath": self.absolute(path), "content": text})
            case Edit(path, old, new):
                change = {"oldString": old, "newString": new}
                return Raw("edit", {"filePath": self.absolute(path), **change})
            case Mcp(tool, args):
                return Raw(f"{_SERVER}_{tool}", args)

    def delegate(self, prompt, name):
        return [Raw("task", {"description": name, "prompt": prompt, "subagent_type": "general"})]


DRIVERS = {
    "claude-code": ClaudeCode,
    "codex": Codex,
    "codex-direct": CodexDirect,
    "gemini": Gemini,
    "copilot": Copilot,
    "copilot-patch": CopilotPatch,
    "opencode": Opencode,
    "claude-agent-sdk": ClaudeAgentSdk,
}
