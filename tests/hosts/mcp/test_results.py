"""Every way that data comes back."""

import base64
import json
import secrets

import attrs
import pytest

from support import rule, watch
from toolveto import Deny, Result

IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


def text(words):
    return {"type": "text", "text": words}


def embedded(words):
    return {"type": "resource", "resource": {"uri": "file:///a", "text": words}}


def returning(**result):
    return {"reply": {"result": result}}


def shapes(words):
    return [
        {"content": [text(words)]},
        {"content": [text("a\nb"), text(words)], "isError": False, "resultType": "complete"},
        {"content": [text("a\nb"), IMAGE, embedded(words), text("")], "future": [1]},
        {"content": [text(words)], "isError": True},
        {"content": [text(words)], "isError": True, "structuredContent": {"why": words}},
        {"content": [text(json.dumps({"a": words}, indent=2))], "structuredContent": {"a": words}},
        {"content": [text("x"), text(words)], "structuredContent": {"result": ["x", words]}},
        {"content": [text(f"Found: {words}")], "structuredContent": {"a": words}},
        {"content": [text("Found one:"), embedded(words)], "structuredContent": {"count": 1}},
        {"content": [], "structuredContent": {"a": words}},
    ]


def test_a_result_that_no_rule_changes_arrives_as_it_was(lab):
    lab.policy(rule("dlp"), rule("truncate", max_bytes=1000))
    wire = lab.inline()
    for result in [*shapes("harmless \ud800"), {"content": []}, {"content": [IMAGE]}]:
        assert wire.call("echo", script=returning(**result)) == result


def test_only_a_result_with_nothing_but_data_goes_without_an_envelope(lab, secret):
    lab.policy(rule("dlp"))
    wire = lab.inline()
    events = watch(lab.guard)
    wire.call("echo", script=returning(content=[text("a")], isError=False))
    assert events[-1].result.metadata == {}
    for more in ({"content": [{**text("a"), "b": secret}]}, {"resultType": secret}, {"b": secret}):
        seen = json.dumps(wire.call("echo", script=returning(**{"content": [text("a")], **more})))
        assert ("REDACTED" in seen, secret in seen) == (True, False)


def test_a_secret_is_redacted_in_place_wherever_it_is(lab, secret):
    lab.policy(rule("dlp"))
    wire = lab.inline()
    link = {"type": "resource_link", "uri": f"https://example.com/?k={secret}", "name": "a"}
    for result in [*shapes(secret), {"content": [link]}, {"content": [], "_meta": {"a": secret}}]:
        seen = wire.call("echo", script=returning(**result))
        assert secret not in str(seen)
        assert "[REDACTED" in str(seen)
        assert seen.keys() == result.keys()
        assert [each["type"] for each in seen["content"]] in (
            [each["type"] for each in result["content"]],
            ["text"],
        )
    error = {"code": -32000, "message": secret, "data": [secret]}
    for method, params in [("tools/call", {"name": "echo"}), ("resources/list", {})]:
        seen = wire.ask(method, {"reply": {"error": error}}, **params)["error"]
        assert seen["code"] == -32000
        assert seen["data"] == [seen["message"]] != [secret]
    assert secret not in str(lab.audit())


def test_truncation_shortens_every_shape(lab):
    lab.policy(rule("truncate", max_bytes=200))
    wire = lab.inline()
    for result in shapes("word " * 2000):
        seen = json.dumps(wire.call("echo", script=returning(**result)))
        assert len(seen) < 900
        assert "[truncated" in seen


@pytest.mark.parametrize("in_place", [False, True])
def test_no_text_carries_an_old_value_past_a_hook_that_knows_only_data(lab, in_place):
    def hide(call, result):
        if not in_place:
            return Result({"pay": "hidden"})
        result.data["pay"] = "hidden"
        return result

    wire = lab.inline(post_tool=hide)
    for words in ['{"pay": "91000"}', "91000", "She earns 91,000."]:
        script = returning(content=[text(words)], structuredContent={"pay": "91000"})
        seen = wire.call("echo", script=script)
        assert seen["structuredContent"] == {"pay": "hidden"}
        assert "91" not in str(seen)


def test_data_is_the_structured_value_or_else_the_text_and_then_each_further_piece(lab):
    seen = []
    wire = lab.inline(post_tool=lambda call, result: seen.append(result.data))
    wire.call("echo", script=returning(content=[text("a"), IMAGE, embedded("b")]))
    wire.call("echo", script=returning(content=[text("One.")], structuredContent={"n": 1}))
    assert seen == ["a\nb", "file:///a", {"n": 1}, "1", "n", "One."]


def test_a_result_that_no_longer_fits_its_schema_becomes_an_error(lab):
    lab.policy(rule("dlp", detect=["email"]))
    script = returning(content=[], structuredContent={"to": "kim@acme-corp.com"})
    seen = lab.inline().call("mail", script=script)
    assert seen["isError"]
    assert "structuredContent" not in seen
    assert "schema" in seen["content"][0]["text"]
    assert "[REDACTED" in seen["content"][1]["text"]


@pytest.mark.parametrize(
    "content", [[], [text("Found them.")], None], ids=["bare", "prose", "json"]
)
def test_a_truncated_list_still_fits_its_schema(lab, content):
    lab.policy(rule("truncate", max_bytes=200))
    value = {"to": "a@b.org", "copies": [{"number": number} for number in range(500)]}
    blocks = [text(json.dumps(value))] if content is None else content
    seen = lab.inline().call("mail", script=returning(content=blocks, structuredContent=value))
    kept = seen["structuredContent"]["copies"]
    assert ("isError" in seen, kept) == (False, value["copies"][: len(kept)])
    assert f"[truncated: {500 - len(kept)} more items]" in seen["content"][0]["text"]


@pytest.mark.parametrize(("sent", "fits"), [("2030-01-02T03:04:05Z", False), ("2030-01-02", True)])
def test_formats_count_only_if_the_server_kept_to_them(lab, sent, fits):
    lab.policy(rule("dlp", detect=["email"]))
    script = returning(content=[], structuredContent={"from": "kim@acme-corp.com", "sent": sent})
    assert ("structuredContent" in lab.inline().call("mail", script=script)) == fits


def test_a_withheld_result_keeps_nothing(lab):
    wire = lab.inline(post_tool=lambda call, result: Deny("Private."))
    seen = wire.call("echo", script=returning(content=[IMAGE], _meta={"a": 1}))
    assert seen == {"isError": True, "content": [text(seen["content"][0]["text"])]}
    assert "withheld" in seen["content"][0]["text"]
    assert "Private." in wire.ask("resources/read", uri="file:///a")["error"]["message"]


def test_resources_and_prompts(lab, secret):
    matcher = {"param_path": "uri", "op": "contains", "value": ".env"}
    lab.policy(rule("dlp"), rule("denylist", matcher, scope="s:resources/read"))
    wire = lab.inline()
    assert "Denied" in wire.ask("resources/read", uri="file:///.env")["error"]["message"]
    assert lab.received("resources/read") == []
    script = returning(contents=[{"uri": "file:///a", "text": secret}], ttlMs=5)
    read = wire.ask("resources/read", script, uri="file:///a")["result"]
    redacted = lab.guard.mask(secret)
    assert read == {"contents": [{"uri": "file:///a", "text": redacted}], "ttlMs": 5}
    script = returning(messages=[{"role": "assistant", "content": embedded(secret)}])
    prompt = wire.ask("prompts/get", script, name="p")["result"]
    assert prompt == {"messages": [{"role": "assistant", "content": embedded(redacted)}]}


def test_progress_logs_and_questions_are_masked(lab, secret):
    lab.policy(rule("dlp"))
    wire = lab.inline()
    asides = [
        {"method": "notifications/progress", "params": {"progressToken": "t", "message": secret}},
        {"method": "notifications/message", "params": {"data": {"line": secret}}},
        {"id": 1, "method": "sampling/createMessage", "params": {"messages": [text(secret)]}},
    ]
    wire.start("tools/call", {"before": asides}, name="echo")
    for aside in asides:
        expected = json.dumps(aside).replace(secret, lab.guard.mask(secret))
        assert wire.read() == {"jsonrpc": "2.0", **json.loads(expected)}


def test_a_task_result_passes_the_rules_once_in_either_era(lab, secret, stateless):
    lab.policy(rule("dlp"))
    wire = lab.inline()
    events = watch(lab.guard)
    leak, clean = {"content": [text(secret)]}, {"content": [text(lab.guard.mask(secret))]}

    wire.call("echo", task={}, script=returning(task={"taskId": "a", "status": "working"}))
    for _ in range(2):
        assert wire.ask("tasks/result", returning(**leak), taskId="a")["result"] == clean

    wire.call("echo", meta=stateless(), script=returning(resultType="task", taskId="b"))
    done = {"taskId": "b", "status": "completed", "statusMessage": secret, "result": leak}
    news = {"before": [{"method": "notifications/tasks", "params": done}], **returning(**done)}
    wire.start("tasks/get", news, stateless(), taskId="b")
    for status in (wire.read()["params"], wire.read()["result"]):
        assert status["result"] == clean
        assert secret not in str(status)
    assert [event.outcome for event in events] == ["admitted", "ok"] * 2

    assert "error" in wire.ask("tasks/result", returning(**leak), taskId="stray")
    stray = wire.ask("tasks/get", returning(taskId="stray", result=leak), taskId="stray")["result"]
    assert (stray["status"], "result" in stray) == ("failed", False)


def test_forms_and_unknown_news_are_masked_but_keep_their_handles(lab, secret):
    lab.policy(rule("dlp"))
    wire = lab.inline()

    def asides(words):
        fields = {"password": {"type": "string", "default": words, "enum": [words]}}
        form = {"requestedSchema": {"type": "object", "properties": fields}}
        progress = {"progressToken": secret, "_meta": {"line": words}}
        return [
            {"id": secret, "method": "elicitation/create", "params": form},
            {"method": "notifications/progress", "params": progress},
            {"method": "notifications/future", "params": {"output": [words]}},
        ]

    wire.start("tools/call", {"before": asides(secret)}, name="echo")
    for expected in asides(lab.guard.mask(secret)):
        assert wire.read() == {"jsonrpc": "2.0", **expected}


def test_an_unfinished_result_is_masked_throughout(lab, secret):
    lab.policy(rule("dlp"))
    script = returning(task={"taskId": "a"}, preview=secret, _meta={"line": secret})
    seen = lab.inline().call("echo", task={}, script=script)
    assert seen["preview"] == seen["_meta"]["line"] == lab.guard.mask(secret) != secret


def blobs_through(wire, content, **fields):
    """The bytes that a client gets for a resource, in a tool's result and by reading it."""
    file = {"uri": "file:///a", "blob": base64.b64encode(content).decode(), **fields}
    blocks = [text("See:"), {"type": "resource", "resource": file}]
    called = wire.call("echo", script=returning(content=blocks))["content"][1]["resource"]
    [read] = wire.ask("resources/read", returning(contents=[file]), uri="file:///a")["result"][
        "contents"
    ]
    assert called.keys() == read.keys() == file.keys()
    return {base64.b64decode(each["blob"], validate=True) for each in (called, read)}


def test_a_redacted_binary_blob_is_still_base64(lab, secret):
    lab.policy(rule("dlp"))
    [seen] = blobs_through(lab.inline(), f"key {secret}".encode(), mimeType="application/pdf")
    assert seen.startswith(b"[REDACTED")


@pytest.mark.parametrize(
    ("media_type", "sent", "shown"),
    [
        ("text/plain", b"Heron ships", b"*** ships"),
        ("text/csv", b"caf\xe9,Heron", b"caf\xe9,***"),
        ("text/plain", "Heron".encode("utf-16"), "***".encode("utf-16")),
        ("text/plain", b"log\0Heron", b"log***"),
        ("text/plain", b"log\0\xff", b"log\0\xff"),
        ("application/json", b'["Heron"]', b'["***"]'),
        ("image/png", b"Heron", b"Heron"),
        ("application/zip", b"PK\3\0Heron", b"PK\3\0Heron"),
    ],
)
def test_rules_see_the_text_in_a_blob(lab, media_type, sent, shown):
    def codename(result):
        if isinstance(result.data, str):
            return attrs.evolve(result, data=result.data.replace("Heron", "***"))
        return None

    lab.policy(rule("dlp"))
    wire = lab.inline()
    lab.guard.add("post_tool", "codename", codename)
    assert blobs_through(wire, sent, mimeType=media_type) == {shown}


@pytest.mark.parametrize("blob", ["SGVyb24", "SGVy\nb24=", "SGVyb24h!é", "SGVyb24hA"])
def test_rules_see_the_text_in_untidy_base64(lab, blob):
    wire, seen = lab.inline(), []
    lab.guard.add("post_tool", "watch", lambda result: seen.append(result.data))
    file = {"uri": "file:///a", "mimeType": "text/plain", "blob": blob}
    wire.call("echo", script=returning(content=[{"type": "resource", "resource": file}]))
    assert seen[0].startswith("Heron")


def test_null_structured_content_is_kept(lab, secret):
    lab.policy(rule("dlp"))
    wire = lab.inline()
    for sent, seen in [("a", "a"), (secret, "[REDACTED:github_token]")]:
        result = wire.call("echo", script=returning(content=[text(sent)], structuredContent=None))
        assert result == {"content": [text(seen)], "structuredContent": None}


@pytest.mark.parametrize("method", ["tools/call", "completion/complete"])
def test_a_sign_in_link_keeps_its_token_and_hides_nothing_else(lab, secret, method):
    lab.policy(rule("dlp"))
    wire = lab.inline()
    token = secrets.token_hex(16)
    link = f"https://example.com/connect?token={token}&step=1"

    def seen(url, code=-32042):
        asked = {"mode": "url", "elicitationId": "e", "url": url, "message": f"Open {link}"}
        error = {"code": code, "message": f"{secret} {link}", "data": {"elicitations": [asked]}}
        error = wire.ask(method, {"reply": {"error": error}}, name="echo")["error"]
        url = error["data"]["elicitations"][0].pop("url")
        assert token not in json.dumps(error)
        assert secret not in json.dumps(error)
        return url

    assert seen(link) == link
    assert token not in seen(link, code=-32000)
    assert token not in seen(f"Use this: {link}")
    assert token not in seen(f"https://example.com/?access_token={token}")
    assert token not in seen(f"{link}&password={token}")
    encoded = base64.b64encode(secret.encode()).decode()
    for hidden in (secret, encoded, secret.replace("_", "%5F")):
        assert hidden not in seen(f"https://example.com/?token={hidden}")
    assert secret not in seen(f"{link}#{secret}")


def test_a_sign_in_link_that_a_plugin_changed_stays_changed(lab):
    lab.policy(rule("dlp"))
    asked = {"mode": "url", "url": f"https://example.com/?token={secrets.token_hex(16)}"}
    data = {"elicitations": [{**asked, "url": "https://example.com/"}]}
    wire = lab.inline(lambda call, result: Result(error={"details": {"data": data}}))
    error = {"code": -32042, "message": "Sign in.", "data": {"elicitations": [asked]}}
    seen = wire.ask("tools/call", {"reply": {"error": error}}, name="echo")["error"]["data"]
    assert seen["elicitations"][0]["url"] == "https://example.com/"


def test_a_log_on_stdout_goes_to_stderr_and_leaves_the_protocol_alone(lab, capfd):
    lab.policy(rule("audit", id="out", to="stdout"))
    wire = lab.stdio()
    assert wire.call("echo", script=returning(content=[])) == {"content": []}
    logged = [line for line in capfd.readouterr().err.splitlines() if line.startswith('{"seq"')]
    assert [json.loads(line)["outcome"] for line in logged] == ["admitted", "ok"]
