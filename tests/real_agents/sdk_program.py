"""A program on the Claude Agent SDK, governed by the project's policy: `PROMPT OPTIONS_AS_JSON`."""

import asyncio
import json
import sys

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

from toolveto import Guard
from toolveto_frameworks.claude_agent_sdk import govern


async def main(prompt, settings):
    options = ClaudeAgentOptions(**settings["options"])
    if settings["policy"]:
        options = govern(options, Guard.from_file(settings["policy"]))
    async with ClaudeSDKClient(options) as client:
        await client.query(prompt)
        async for message in client.receive_response():
            print(message)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
