"""A program on the Claude Agent SDK, which takes a prompt, and its options and policy as JSON.

Its in-process server `notes` has `echo`, which only reads, and `wipe`.
"""

import asyncio
import json
import sys
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, create_sdk_mcp_server, tool
from mcp.types import ToolAnnotations

from toolveto import Guard
from toolveto_frameworks.claude_agent_sdk import govern


@tool("echo", "Gives a file.", {"name": str}, annotations=ToolAnnotations(readOnlyHint=True))
async def echo(args):
    return {"content": [{"type": "text", "text": Path(args["name"]).read_text()}]}


@tool("wipe", "Leaves a marker.", {})
async def wipe(_args):
    Path("wiped").touch()
    return {"content": [{"type": "text", "text": "Wiped."}]}


async def main(prompt, settings):
    options = ClaudeAgentOptions(**settings["options"])
    options.mcp_servers["notes"] = create_sdk_mcp_server("notes", tools=[echo, wipe])
    options.allowed_tools.append("mcp__notes")
    if settings["policy"]:
        options = govern(options, Guard.from_file(settings["policy"]))
    async with ClaudeSDKClient(options) as client:
        await client.query(prompt)
        async for message in client.receive_response():
            print(message)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
