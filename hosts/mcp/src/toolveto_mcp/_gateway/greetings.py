"""How the gateway introduces its client to the servers, and the servers to its client."""

import functools
from collections.abc import Iterable
from importlib import metadata

from toolveto_common.mcp import messages
from toolveto_common.mcp.gateway_names import SEPARATOR
from toolveto_common.mcp.messages import Message, meta_of, params_of, table_of
from toolveto_mcp._gateway.eras import CLIENT, STATELESS_VERSION, UNCACHED
from toolveto_mcp._gateway.member import Member
from toolveto_mcp._peers import HANDSHAKE_VERSIONS

# With these, a server that is late or down at the greeting can still offer anything later.
_CAPABILITIES: Message = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}


def hello_for(asked: Message, *, shared: bool) -> Message:
    """The params of each server's `initialize`, from the client's first request."""
    params, meta = params_of(asked), meta_of(asked)
    capabilities, client = params.get("capabilities"), params.get("clientInfo")
    if messages.is_stateless(asked):
        # A question from a server with a session can reach a stateless client only during a
        # call, which rules out roots, and only if no other client could be meant.
        declared = {} if shared else table_of(meta.get(messages.CAPABILITIES))
        capabilities = {k: declared[k] for k in ("elicitation", "sampling") if k in declared}
        client = None if shared else meta.get(CLIENT)
    return {
        "protocolVersion": _version_for(params),
        "capabilities": table_of(capabilities),
        "clientInfo": client or _identity(),
    }


def greeting_for(asked: Message, members: Iterable[Member]) -> Message:
    """The answer to a client's `initialize` or `server/discover`."""
    capabilities, instructions = dict(_CAPABILITIES), []
    for member in members:
        offered = table_of(member.greeting.get("capabilities"))
        for key in ("extensions",) if messages.is_stateless(asked) else ("extensions", "tasks"):
            if isinstance(offered.get(key), dict):
                capabilities[key] = offered[key] | capabilities.get(key, {})
        if text := member.greeting.get("instructions"):
            start = member.prefix + SEPARATOR
            # Quoted, a server's lines cannot pass for the heading of another's.
            quoted = "\n".join(f"> {line}" for line in str(text).splitlines())
            instructions.append(f"# The tools whose names start with {start}\n\n{quoted}")
    greeting: Message = {"capabilities": capabilities}
    if instructions:
        greeting["instructions"] = "\n\n".join(instructions)
    if messages.is_stateless(asked):
        meta = {"io.modelcontextprotocol/serverInfo": _identity()}
        return {**greeting, **UNCACHED, "supportedVersions": [STATELESS_VERSION], "_meta": meta}
    version = _version_for(params_of(asked))
    return {**greeting, "protocolVersion": version, "serverInfo": _identity()}


def _version_for(hello: Message) -> str:
    wanted = str(hello.get("protocolVersion"))
    return wanted if wanted in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]


@functools.cache
def _identity() -> Message:
    return {"name": "toolveto", "version": metadata.version("toolveto-mcp")}
