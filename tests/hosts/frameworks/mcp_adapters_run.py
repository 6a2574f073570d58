"""Calls through langchain-mcp-adapters, which needs an older `mcp` than the other tests have.

The arguments are the filesystem server's command. It prints each call's name, facts and outcome.
"""

import asyncio
import json
import sys

from langchain_mcp_adapters.client import MultiServerMCPClient

from support import guard_of, watch
from support.framework_drivers import AsyncLangChain


async def main():
    launch = {"transport": "stdio", "command": sys.argv[1], "args": sys.argv[2:]}
    tools = await MultiServerMCPClient({"fs": launch}, tool_name_prefix=True).get_tools()
    guard = guard_of(include="toolveto:coding-agent")
    events = watch(guard)
    calls = [[("fs_read_text_file", {"path": path})] for path in (".env", "key")]
    loop = AsyncLangChain(guard, tools, *calls)
    await loop.coroutine()
    call = events[0].call
    print(json.dumps([call.tool, call.aliases, call.context, loop.seen]))


asyncio.run(main())
