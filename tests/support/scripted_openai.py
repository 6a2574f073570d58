"""An OpenAI-compatible server on loopback that answers each request with the next scripted step.

    with ScriptedOpenAI(calls(("bash", {"command": "ls"})), say("Done.")) as server:
        agent = Agent(server.model(), toolbox)

A step is made by `say`, `calls`, `refuse`, `chunks`, `status`, `drop` or `hang`, or is a function
from the request's body to one of those. Like a real server, this one answers 400 to a conversation
that is not valid, and that uses up no step. It also answers 400 when the script has run out.

It serves Chat Completions and Responses, by the request's path. `chunks` sends exactly what it is
given, and every other step takes the form of the API that was asked.
"""

import contextlib
import itertools
import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import attrs

from support.openai_rules import fault_in, sealed

_call_numbers, _item_numbers = itertools.count(1), itertools.count(1)


@attrs.frozen
class Step:
    #: Pieces of the body, each written by itself.
    pieces: tuple = ()
    code: int = 200
    headers: dict = attrs.field(factory=lambda: {"Content-Type": "text/event-stream"})
    #: The connection closes before the body ends. With no pieces, before the headers.
    is_dropped: bool = False
    #: For Responses: a function from the request's body to the step that is sent instead.
    for_responses: object = None


@attrs.frozen
class Hang:
    then: Step
    after: int
    #: Set once a request is hanging here.
    reached: threading.Event = attrs.field(factory=threading.Event)
    released: threading.Event = attrs.field(factory=threading.Event)

    def release(self):
        self.released.set()


def chunk(finish=None, **delta):
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "scripted",
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
    }


def chunks(*items, split=None, done=True):
    """Exactly these events, or raw bytes. `split` cuts the body into pieces of that many bytes."""
    pieces = [
        item if isinstance(item, bytes) else f"data: {json.dumps(item)}\n\n".encode()
        for item in items
    ]
    if done:
        pieces.append(b"data: [DONE]\n\n")
    if split:
        body = b"".join(pieces)
        pieces = [body[start : start + split] for start in range(0, len(body), split)]
    return Step(tuple(pieces))


def say(*texts, reasoning=None, finish="stop", usage=(10, 5), split=None):
    """One delta for each text. `usage` is (input, output), or None to report none."""
    deltas = [chunk(content=text) for text in texts]
    said = [message_item(*texts)] if texts else []
    return _reply(deltas, said, reasoning, finish, usage, split)


def calls(*wanted, text=None, reasoning=None, finish="tool_calls", usage=(10, 5), split=None):
    """Each call is (name, arguments) or (name, arguments, id). Text arguments go as they are."""
    deltas = [chunk(content=text)] if text else []
    items = [message_item(text, phase="commentary")] if text else []
    for index, (name, args, *given_id) in enumerate(wanted):
        written = args if isinstance(args, str) else json.dumps(args)
        half = len(written) // 2
        first = {
            "index": index,
            "id": given_id[0] if given_id else f"call_{next(_call_numbers)}",
            "type": "function",
            "function": {"name": name, "arguments": written[:half]},
        }
        rest = {"index": index, "function": {"arguments": written[half:]}}
        deltas += [chunk(tool_calls=[first]), chunk(tool_calls=[rest])]
        items.append(call_item(name, written, first["id"]))
    return _reply(deltas, items, reasoning, finish, usage, split)


def refuse(text):
    return _reply(
        [chunk(refusal=text)], [message_item(text, kind="refusal")], None, "stop", (10, 5), None
    )


def status(code, message="Scripted failure.", *, error_code=None, headers=None):
    """An HTTP error. The SDK retries 429 and 5xx, so a model fails on the third in a row."""
    body = json.dumps({"error": {"message": message, "code": error_code}}).encode()
    sent = {"Content-Type": "application/json", "retry-after-ms": "1", **(headers or {})}
    return Step((body,), code, sent)


def drop(step=None, *, after=1):
    """Send `after` pieces of the step (by default some text), then close the connection."""
    step = step or say("Half a", " reply.")
    whole = step.for_responses
    dropped = whole and (lambda body: drop(whole(body), after=after))
    return attrs.evolve(step, pieces=step.pieces[:after], is_dropped=True, for_responses=dropped)


def hang(then=None, *, after=0):
    """Send `after` pieces of `then`, and the rest on `.release()` or when the server closes."""
    return Hang(then or say("Released."), after)


def message_item(*texts, kind="output_text", phase=None):
    field = "refusal" if kind == "refusal" else "text"
    content = [{"type": kind, field: text} for text in texts]
    name = f"msg_{next(_item_numbers)}"
    return {"type": "message", "id": name, "role": "assistant", "content": content, "phase": phase}


def call_item(name, arguments, call_id):
    item = {"type": "function_call", "id": f"fc_{next(_item_numbers)}", "call_id": call_id}
    return {**item, "name": name, "arguments": arguments}


def reasoning_item(summary):
    parts = [{"type": "summary_text", "text": summary}]
    return {"type": "reasoning", "id": f"rs_{next(_item_numbers)}", "summary": parts}


def respond(*items, finish="stop", usage=(10, 5), split=None):
    """These output items, for Responses alone. Reasoning is encrypted if the request asks."""

    def step(body):
        events, output = [], []
        for item, following in zip(items, [*items[1:], {}], strict=False):
            if item["type"] == "reasoning" and "include" in body:
                seal = sealed(body["model"], item["id"], following.get("id"))
                item = {**item, "encrypted_content": seal}
            output.append(item)
            events += [*_deltas_of(item), {"type": "response.output_item.done", "item": item}]
        reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(finish)
        response = {
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "usage": usage and {"input_tokens": usage[0], "output_tokens": usage[1]},
        }
        events.append({"type": f"response.{response['status']}", "response": response})
        named = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode() for e in events)
        return chunks(*named, split=split, done=False)

    return step


def _deltas_of(item):
    if item["type"] == "function_call":
        yield {"type": "response.output_item.added", "item": {**item, "arguments": ""}}
        yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
    for part in item.get("summary") or item.get("content", ()):
        kind = part["type"].replace("summary_text", "reasoning_summary_text")
        text = part.get("text", part.get("refusal"))
        yield {"type": f"response.{kind}.delta", "item_id": item["id"], "delta": text}


def _reply(deltas, output, reasoning, finish, usage, split):
    items = [chunk(reasoning_content=reasoning)] if reasoning else []
    items += [*deltas, chunk(finish)]
    if usage:
        counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
        items.append({**chunk(), "choices": [], "usage": counts})
    output = [reasoning_item(reasoning), *output] if reasoning else output
    for_responses = respond(*output, finish=finish, usage=usage, split=split)
    return attrs.evolve(chunks(*items, split=split), for_responses=for_responses)


def _in_responses(step, body):
    if isinstance(step, Hang):
        return attrs.evolve(step, then=_in_responses(step.then, body))
    return step.for_responses(body) if step.for_responses else step


class ScriptedOpenAI:
    def __init__(self, *steps):
        self.key = "sk-" + "scripted" * 4
        #: The body, the path and the headers of each request.
        self.requests, self.paths, self.headers = [], [], []
        #: Why each invalid conversation was refused.
        self.faults = []
        self.steps = deque(steps)
        self._hangs = []
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.script = self
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True)
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        self.env = {
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": self.key,
            "OPENAI_MODEL": "scripted",
        }

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._http.shutdown()
        for hanging in self._hangs:
            hanging.release()
        self._http.server_close()
        self._thread.join()

    def add(self, *steps):
        self.steps.extend(steps)

    def model(self, name="scripted", *, max_retries=2, timeout=30, **options):
        """`options` are OpenAIModel's."""
        from openai import AsyncOpenAI

        from toolveto_agent.models._openai import OpenAIModel

        client = AsyncOpenAI(
            base_url=self.url, api_key=self.key, max_retries=max_retries, timeout=timeout
        )
        return OpenAIModel(name, client, **options)

    def _next_step(self, path, headers, body):
        is_responses = path.partition("?")[0].endswith("/responses")
        with self._lock:
            self.paths.append(path)
            self.headers.append(headers)
            self.requests.append(body)
            if fault := fault_in(body, is_responses):
                self.faults.append(fault)
                return status(400, fault)
            step = self.steps.popleft() if self.steps else status(400, "The script has run out.")
        step = step(body) if callable(step) else step
        step = _in_responses(step, body) if is_responses else step
        if isinstance(step, Hang):
            self._hangs.append(step)
        return step


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])).decode())
        step = self.server.script._next_step(self.path, self.headers, body)
        # No connection outlives its request, so one model can serve several event loops.
        self.close_connection = True
        with contextlib.suppress(ConnectionError):
            if isinstance(step, Hang):
                self._send(step.then, step)
            else:
                self._send(step, None)

    def _send(self, step, hanging):
        for number, piece in enumerate(step.pieces):
            if hanging and number == hanging.after:
                hanging.reached.set()
                hanging.released.wait()
            if number == 0:
                self._send_headers(step)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        if not step.is_dropped:
            self.wfile.write(b"0\r\n\r\n")

    def _send_headers(self, step):
        self.send_response(step.code)
        framing = {"Transfer-Encoding": "chunked", "Connection": "close"}
        for name, value in {**step.headers, **framing}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *args):
        pass
