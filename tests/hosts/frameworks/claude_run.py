"""One run of the real Claude Agent SDK against a scripted model. `test_claude_run` isolates it.

It reads a plan as JSON: `policy`, `servers` (commands by name) and `calls`, each a tool and its
input. In an input, SAVED stands for the file that the last result names. It prints the results
that the model saw. The in-process server `notes` has `echo`, which only reads, and `wipe`.
"""

import asyncio
import json
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, create_sdk_mcp_server, tool
from mcp.types import ToolAnnotations

from toolveto import Guard
from toolveto_frameworks.claude_agent_sdk import govern

PLAN = json.loads(Path(sys.argv[1]).read_text())
SEEN = []
SWITCHES = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_TELEMETRY",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
)


def next_block(request):
    """The start of the reply's only block, and its one delta."""
    blocks = [
        b for m in request["messages"] if isinstance(m["content"], list) for b in m["content"]
    ]
    results = [json.dumps(each["content"]) for each in blocks if each["type"] == "tool_result"]
    if request.get("tools"):
        SEEN[:] = results
    if not request.get("tools") or len(results) == len(PLAN["calls"]):
        return {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    name, given = PLAN["calls"][len(results)]
    saved = re.findall(r"/[\w./-]+/tool-results/[\w.-]*\w", " ".join(results))
    text = json.dumps(given).replace("SAVED", saved[-1] if saved else "")
    start = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": name, "input": {}}
    return start, {"type": "input_json_delta", "partial_json": text}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "count_tokens" in self.path:
            return self.reply(
                "application/json", json.dumps({"input_tokens": len(str(request)) // 4})
            )
        start, delta = next_block(request)
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(SEEN)}", "type": "message", "role": "assistant", "content": []}
        reason = "tool_use" if start["type"] == "tool_use" else "end_turn"
        events = {
            "message_start": {"message": {**message, "model": request["model"], "usage": usage}},
            "content_block_start": {"index": 0, "content_block": start},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": reason}, "usage": usage},
            "message_stop": {},
        }
        lines = (f"event: {k}\ndata: {json.dumps({'type': k, **v})}\n\n" for k, v in events.items())
        return self.reply("text/event-stream", "".join(lines))

    def reply(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@tool("echo", "Gives a file.", {"name": str}, annotations=ToolAnnotations(readOnlyHint=True))
async def echo(args):
    return {"content": [{"type": "text", "text": Path(args["name"]).read_text()}]}


@tool("wipe", "Leaves a marker.", {})
async def wipe(_args):
    Path("wiped").touch()
    return {"content": [{"type": "text", "text": "Wiped."}]}


async def main():
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    os.environ.update(
        dict.fromkeys(SWITCHES, "1"),
        ANTHROPIC_BASE_URL=f"http://127.0.0.1:{model.server_port}",
        ANTHROPIC_API_KEY="made-up",
    )
    servers = {name: {"command": c[0], "args": c[1:]} for name, c in PLAN["servers"].items()}
    servers["notes"] = create_sdk_mcp_server("notes", tools=[echo, wipe])
    options = ClaudeAgentOptions(
        mcp_servers=servers,
        allowed_tools=["Bash", "Read", "Grep", *(f"mcp__{name}" for name in servers)],
        permission_mode="default",
    )
    async with ClaudeSDKClient(govern(options, Guard.from_dict(PLAN["policy"]))) as client:
        await client.query("go")
        async for _ in client.receive_response():
            pass
    print(json.dumps(SEEN))


asyncio.run(main())
