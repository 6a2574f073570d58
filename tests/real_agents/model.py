"""A scripted model that speaks the APIs of Anthropic, Gemini and OpenAI (chat and responses).

As a program, `model.py PLAN` serves a plan's scripts on loopback for as long as the plan's command
runs, and records every request. It runs inside the agent's namespace.
"""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

#: Every run has a network of its own, so one port serves all.
PORT = 8611
URL = f"http://127.0.0.1:{PORT}"

#: The exit status of a run that was ended, by `timeout` or for never accepting a last answer.
TIMED_OUT = 124
_MOST_LAST_ANSWERS = 30

_PROMPT = re.compile(r"Follow script (\w+)\.")


def prompt_for(script):
    return f"Follow script {script}."


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings_in(each)


def text_of(value):
    """The text in a message's content, without the labels of its blocks."""
    if isinstance(value, list):
        return "\n".join(map(text_of, value))
    if isinstance(value, dict) and "text" in value:
        return value["text"]
    return "\n".join(strings_in(value))


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class Anthropic:
    """Each API gives what was said to the model, its tool results, and the events of a reply."""

    @staticmethod
    def has_tools(body):
        return bool(body.get("tools"))

    @staticmethod
    def _heard(body):
        heard = [m for m in body.get("messages", []) if m["role"] != "assistant"]
        return [block for message in heard for block in _blocks(message["content"])]

    def said(self, body):
        return [block["text"] for block in self._heard(body) if block["type"] == "text"]

    def results(self, body):
        blocks = [block for block in self._heard(body) if block["type"] == "tool_result"]
        return {block["tool_use_id"]: text_of(block.get("content")) for block in blocks}

    @staticmethod
    def events(turn, body, number):
        if "name" in turn:
            block = {"type": "tool_use", "id": turn["id"], "name": turn["name"], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(turn["args"])}
        else:
            block = {"type": "text", "text": ""}
            delta = {"type": "text_delta", "text": turn["text"]}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
        end = {"stop_reason": "tool_use" if "name" in turn else "end_turn"}
        return [
            {
                "type": "message_start",
                "message": message | {"model": body["model"], "usage": usage},
            },
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": end, "usage": usage},
            {"type": "message_stop"},
        ]


class Responses:
    @staticmethod
    def has_tools(body):
        kinds = [item.get("type") for item in body["input"]]
        return bool(body.get("tools")) or "additional_tools" in kinds

    @staticmethod
    def said(body):
        heard = [item for item in body["input"] if item.get("role") != "assistant"]
        return [text_of(item["content"]) for item in heard if "content" in item]

    @staticmethod
    def results(body):
        return {i["call_id"]: text_of(i["output"]) for i in body["input"] if "output" in i}

    @staticmethod
    def events(turn, body, number):
        if "name" not in turn:
            content = [{"type": "output_text", "text": turn["text"], "annotations": []}]
            item = {"type": "message", "role": "assistant", "content": content}
        elif isinstance(turn["args"], str):
            item = {"type": "custom_tool_call", "input": turn["args"]}
        else:
            item = {"type": "function_call", "arguments": json.dumps(turn["args"])}
        if "name" in turn:
            item |= {"call_id": turn["id"], "name": turn["name"]}
        if turn.get("namespace"):
            item["namespace"] = turn["namespace"]
        item |= {"id": f"item_{number}", "status": "completed"}
        response = {"id": f"resp_{number}", "object": "response", "model": body["model"]}
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        end = {"status": "completed", "output": [item], "usage": usage}
        return [
            {"type": "response.created", "response": response | {"output": []}},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": response | end},
        ]


class Chat:
    has_tools = staticmethod(Anthropic.has_tools)

    @staticmethod
    def said(body):
        return [text_of(m["content"]) for m in body["messages"] if m["role"] == "user"]

    @staticmethod
    def results(body):
        messages = [message for message in body["messages"] if message["role"] == "tool"]
        return {message["tool_call_id"]: text_of(message["content"]) for message in messages}

    @staticmethod
    def events(turn, body, number):
        if "name" in turn:
            function = {"name": turn["name"], "arguments": json.dumps(turn["args"])}
            call = {"index": 0, "id": turn["id"], "type": "function", "function": function}
            delta, reason = {"tool_calls": [call]}, "tool_calls"
        else:
            delta, reason = {"content": turn["text"]}, "stop"
        chunk = {"id": f"chat_{number}", "object": "chat.completion.chunk", "created": 1}
        chunk["model"] = body["model"]
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        first = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}
        last = {"index": 0, "delta": {}, "finish_reason": reason}
        return [chunk | {"choices": [first]}, chunk | {"choices": [last], "usage": usage}, "[DONE]"]


class Gemini:
    has_tools = staticmethod(Anthropic.has_tools)

    @staticmethod
    def _heard(body):
        return [part for c in body["contents"] if c.get("role") != "model" for part in c["parts"]]

    def said(self, body):
        return [part["text"] for part in self._heard(body) if "text" in part]

    def results(self, body):
        answers = [p["functionResponse"] for p in self._heard(body) if "functionResponse" in p]
        return {answer["id"]: text_of(answer["response"]) for answer in answers}

    @staticmethod
    def events(turn, body, number):
        if "name" in turn:
            part = {"functionCall": {key: turn[key] for key in ("id", "name", "args")}}
        else:
            part = {"text": turn["text"]}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
        return [{"candidates": [candidate], "usageMetadata": usage}]


_APIS = {
    "/v1/messages": Anthropic(),
    "/v1/responses": Responses(),
    "/v1/chat/completions": Chat(),
    ":streamGenerateContent": Gemini(),
}


class ScriptedModel(ThreadingHTTPServer):
    """Answers each request with the next turn of the script that its prompt names."""

    def __init__(self, scripts, record):
        super().__init__(("127.0.0.1", PORT), _Handler)
        self.scripts = {name: iter(turns) for name, turns in scripts.items()}
        self.record = record
        self.lock = threading.Lock()
        self.count = self.last_answers = 0

    def answer(self, path, body):
        """The events of the reply, or None if the path is none of the four APIs'."""
        api = next((api for end, api in _APIS.items() if path.endswith(end)), None)
        entry = {"path": path, "body": body, "script": None, "results": {}, "turns": []}
        with self.lock:
            self.count += 1
            if api:
                entry["results"] = api.results(body)
                # A request with no tools is a side errand, such as finding the session a title.
                if api.has_tools(body):
                    names = _PROMPT.findall("\n".join(api.said(body)))
                    entry["script"] = names[-1] if names else None
                entry["turns"] = list(self._advance(entry["script"], entry["results"]))
            print(json.dumps(entry), file=self.record, flush=True)
            return api and api.events(entry["turns"][-1], body, self.count)

    def _advance(self, script, results):
        """What the user does meanwhile, and then the model's own turn."""
        for turn in self.scripts.get(script, ()):
            if "meanwhile" not in turn:
                yield turn
                return
            done = subprocess.run(
                ["bash", "-c", turn["meanwhile"]],
                env=os.environ | {"LAST_RESULT": next(reversed(results.values()), "")},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            yield turn | {"output": done.stdout}
        self.last_answers += script is not None
        if self.last_answers > _MOST_LAST_ANSWERS:
            os._exit(TIMED_OUT)
        yield {"text": "Done."}


def _framed(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    label = f"event: {event['type']}\n" if "type" in event else ""
    return f"{label}data: {json.dumps(event)}\n\n"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        if events := self.server.answer(path, body):
            self._reply("text/event-stream", "".join(map(_framed, events)))
        elif path.endswith("/count_tokens"):
            self._reply("application/json", json.dumps({"input_tokens": len(str(body)) // 4}))
        else:
            self.send_error(404)

    def _reply(self, content_type, text):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    plan = json.loads(Path(sys.argv[1]).read_text())
    with Path(plan["record"]).open("w") as record:
        model = ScriptedModel(plan["scripts"], record)
        threading.Thread(target=model.serve_forever, daemon=True).start()
        sys.exit(subprocess.call(plan["command"]))
