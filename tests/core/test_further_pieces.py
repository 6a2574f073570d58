"""Every piece of a result's text reaches a redactor that reads only `result.data`."""

import dataclasses
import datetime
import decimal
import json
import sqlite3
import subprocess
import threading
import traceback
from collections import Counter
from pathlib import Path

import attrs
import pytest

from support import guard_of, rule, watch
from toolveto import Call, Denied, Deny, PluginError, Result, ToolError, ToolFailed, map_text

CALL = Call("notes", session="s")
IMAGE = {"type": "image", "mimeType": "image/png", "data": "SGVyb24="}
TOKEN = "ghp_" + "a1B2c3" * 6


def codename(result):
    if isinstance(result.data, str) and "Heron" in result.data:
        counts = {"toolveto.redactions": Counter(codename=result.data.count("Heron"))}
        data = result.data.replace("Heron", "***")
        return attrs.evolve(result, data=data, metadata={**result.metadata, **counts})
    return None


def guard_with(*hooks, rules=(), **options):
    guard = guard_of(*rules)
    for number, hook in enumerate(hooks):
        guard.add("post_tool", str(number), hook, **options)
    return guard


def finish(guard, result):
    return guard.finish(guard.admit(CALL), result)


@dataclasses.dataclass(frozen=True)
class Note:
    text: str


def results(word):
    link = {"type": "resource_link", "uri": f"file:///{word}", "description": f"{word}'s plan"}
    return [
        Result({"count": 1}, metadata={"envelope": {"prose": f"{word} ships in May."}}),
        Result("See:", metadata={"envelope": [IMAGE, link]}),
        Result(1, metadata={"artifact": {"rows": [(1, word)], "note": Note(word), "type": word}}),
        Result(1, metadata={"source": word}),
        Result(error=ToolError("e", f"No {word}.", True, f"Ask {word}.", {"why": [word]})),
        Result({"result": [f"{word} ships."]}, shown_as_text=True),
        Result({word: {"ships": 5}}, shown_as_text=True),
        Result(1, metadata={"envelope": {"prose": f"data:image/png;base64,AAAA\n{word} ships."}}),
        Result(1, metadata={"envelope": {"_meta": {"audience": f"{word} team", "blob": word}}}),
    ]


@pytest.mark.parametrize(("raw", "expected"), [*zip(results("Heron"), results("***"), strict=True)])
def test_each_piece_is_redacted_and_the_original_is_left_alone(raw, expected):
    guard, before = guard_with(codename), repr(raw)
    events = watch(guard)
    assert finish(guard, raw) == expected
    assert (repr(raw), events[-1].redactions["codename"] > 0) == (before, True)


def test_a_result_with_no_hit_is_the_same_object():
    guard = guard_with(codename)
    assert all(finish(guard, raw) is raw for raw in results("Egret"))


def test_labels_and_media_are_no_pieces_and_each_piece_is_offered_once():
    seen = []
    block = {"type": "text", "text": "a", "annotations": {"audience": ["user"]}, "role": "Heron"}
    blob = {"uri": "a", "blob": "AAAA"}
    envelope = [IMAGE, block, "a", blob, "data:image/png;base64,AAAA", 7, b"x"]
    raw = Result({"key": "value"}, metadata={"envelope": envelope})
    finish(guard_with(lambda result: seen.append(result.data)), raw)
    assert seen == [{"key": "value"}, "a", "Heron"]


def test_a_rule_that_reads_the_whole_result_or_records_is_fired_once(make_kind):
    seen = []
    make_kind("k", {"stage": "record"}, post_tool=lambda self, result: seen.append(result))
    guard = guard_with(lambda result: seen.append(result), rules=[rule("k")], whole_result=True)
    for raw in results("Heron"):
        seen.clear()
        finish(guard, raw)
        assert seen == [raw, raw]


def test_a_rule_is_not_offered_what_it_has_changed_or_added():
    def wrap(result):
        if result.error and result.data is None:
            return Result(error=ToolError(message=f"<{result.error.message}>", suggestion="Retry."))
        return Result(f"<{result.data}>")

    final = finish(guard_with(wrap), Result(error="No."))
    assert (final.error.message, final.error.suggestion) == ("<No.>", "Retry.")


def test_a_piece_can_withhold_the_result_and_a_failure_on_one_says_so():
    raw = results("Heron")[0]
    denying = guard_with(lambda result: Deny("Secret.") if "Heron" in result.data else None)
    assert finish(denying, raw).error.details["withheld"]
    failing = guard_with(lambda result: result.data["count"] == 1)
    events = watch(failing)
    assert finish(failing, raw).error.details["failed"]
    assert "further piece" in events[-1].decision.matched


def test_state_counts_calls_and_not_pieces_but_keeps_what_only_a_piece_showed():
    def note(result, ctx):
        ctx.state.increment("errors" if result.error else "successes")
        if "Heron" in str(result.data):
            ctx.state.set("saw", True)

    guard, found = guard_with(note), {}
    guard.add("stop", "0", lambda ctx: found.update(ctx.state.items()))
    for raw in results("Heron")[:5]:
        finish(guard, raw)
    guard.stop("s")
    assert found == {"errors": 1, "successes": 4, "saw": True}


def test_a_shadow_rule_changes_no_piece_and_is_noted_once(make_kind):
    make_kind("k", post_tool=lambda self, result: codename(result))
    guard = guard_of(rule("k", mode="shadow"))
    events, raw = watch(guard), results("Heron")[4]
    assert finish(guard, raw) is raw
    assert [each.verdict for each in events[-1].decision.shadow] == ["change"]


@pytest.mark.parametrize(
    ("table", "prose"),
    [
        (rule("dlp"), "Paid 91,000 with [REDACTED:github_token]."),
        (rule("dlp", fields=["pay"]), None),
    ],
)
def test_prose_goes_only_if_a_value_was_taken_out_by_its_key(table, prose):
    envelope = {"prose": f"Paid 91,000 with {TOKEN}."}
    final = finish(
        guard_of(table), Result({"pay": 91000, "key": TOKEN}, None, {"envelope": envelope})
    )
    assert TOKEN not in repr(final)
    assert final.metadata["envelope"].get("prose") == prose


def test_truncate_spends_one_budget_on_the_envelope_and_spares_the_artifact():
    links = [{"type": "resource_link", "uri": f"file:///{n}", "name": "n"} for n in range(500)]
    metadata = {"envelope": {"prose": "word " * 4000, "blocks": [*links, IMAGE]}, "artifact": links}
    final = finish(guard_of(rule("truncate", max_bytes=200)), Result({"count": 1}, None, metadata))
    assert len(final.metadata["envelope"]["prose"]) < 200
    assert final.metadata["envelope"]["blocks"] == [IMAGE, "[truncated: 500 more items]"]
    assert (final.data, final.metadata["artifact"]) == ({"count": 1}, links)


def test_a_third_partys_truncating_rule_gets_the_envelope_but_not_the_artifact(make_kind):
    def cut(self, result):
        return attrs.evolve(result, data=result.data[:2])

    make_kind("k", {"stage": "truncate"}, post_tool=cut)
    final = finish(
        guard_of(rule("k")), Result("data", None, {"envelope": "more", "artifact": "all"})
    )
    assert final == Result("da", None, {"envelope": "mo", "artifact": "all"})


def test_redact_fires_only_redactors_and_leaves_no_trace():
    def count(ctx):
        ctx.state.increment("calls")

    rules = [rule("dlp"), rule("truncate", max_bytes=5), rule("flow", scope="send", after="notes")]
    guard, found = guard_with(codename, count, rules=rules), {}
    events = watch(guard)
    assert guard.redact(CALL, {"a": ["Heron ships.", TOKEN]}) == {
        "a": ["*** ships.", "[REDACTED:github_token]"]
    }
    assert (events, guard.check(Call("send", session="s")).verdict) == ([], "allow")
    guard.add("stop", "1", lambda ctx: found.update(ctx.state.items()))
    guard.stop("s")
    assert found == {}
    with pytest.raises(Denied, match="sensitive"):
        guard_of(rule("dlp", results="withhold")).redact(CALL, TOKEN)


def test_map_text_keeps_types_and_shares_what_is_clean():
    clean = {"n": [1, "a"]}
    changed = map_text({"x": (Note("Heron"), {"Heron"}), "y": clean}, lambda t: t.replace("H", ""))
    assert (changed, changed["y"] is clean) == ({"x": (Note("eron"), {"eron"}), "y": clean}, True)


def raised_through(guard, error):
    @guard.tool
    def tool():
        raise error

    with pytest.raises(Exception) as caught:  # noqa: PT011 (each test checks the type)
        tool()
    return caught.value


@pytest.mark.parametrize(("secret", "stand_in"), [(TOKEN, "[REDACTED"), ("Heron", "***")])
def test_an_exception_keeps_its_type_and_loses_the_secret_in_attributes_and_notes(secret, stand_in):
    cause = KeyError("k")
    cause.add_note(f"while reading {secret}")
    error = subprocess.CalledProcessError(2, "make", output=f"key {secret}", stderr="no")
    error.__cause__ = cause
    error.add_note(f"with {secret}")
    caught = raised_through(guard_with(codename, rules=[rule("dlp")]), error)
    assert (type(caught), caught.returncode, caught.stderr) == (type(error), 2, "no")
    assert caught.stdout.startswith(f"key {stand_in}")
    shown = "".join(traceback.format_exception(caught))
    assert (f"reading {stand_in}" in shown, f"with {stand_in}" in shown) == (True, True)
    assert f" {secret}" not in shown


def test_an_exception_whose_secret_cannot_be_taken_out_is_replaced():
    guard = guard_of(rule("dlp"))
    undecodable = UnicodeDecodeError("ascii", f"{TOKEN} \xe9".encode(), 41, 42, "bad")
    for error in (undecodable, ValueError(TOKEN)):
        caught = raised_through(guard, error)
        assert (type(caught), caught.__cause__, caught.__context__) == (ToolFailed, None, None)
        assert TOKEN not in repr(vars(caught))


def test_an_ordinary_exception_passes_as_it_is():
    group = ExceptionGroup("both", [FileNotFoundError(2, "No such file", "a.txt"), KeyError("k")])
    for error in (group, subprocess.TimeoutExpired(["make"], 5, b"out")):
        assert raised_through(guard_with(codename, rules=[rule("dlp")]), error) is error


def test_a_number_in_data_that_stands_for_text_is_a_piece():
    def cards(result):
        return Result("[card]") if result.data == "4111111111111111" else None

    raw = Result({"card": 4111111111111111, "counts": [25, 25]}, shown_as_text=True)
    assert finish(guard_with(cards), raw).data == {"card": "[card]", "counts": [25, 25]}


def test_a_rule_that_changes_all_text_leaves_keys_and_numbers_alone():
    def tag(result):
        return Result(f"<{result.data}>") if isinstance(result.data, str) else None

    raw = Result({"name": "kim", "count": 2}, shown_as_text=True)
    assert finish(guard_with(tag), raw).data == {"name": "<kim>", "count": 2}


def hide(text):
    return text.replace("Heron", "***").replace("Egret", "***")


def test_map_text_reaches_keys_bytes_and_paths_and_loses_no_item():
    raw = {"Heron": b"Heron \xff", "Egret": Path("/srv/Heron"), "n": 1}
    assert map_text(raw, hide) == {"***": b"*** \xff", "*** (2)": Path("/srv/***"), "n": 1}


def row_of(word):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute("select ? as name", [word]).fetchone()


class Plain:
    def __init__(self, word):
        self.words = [word]


def frame_of(word):
    return pytest.importorskip("pandas").DataFrame({"name": ["a"] * 99 + [word] + ["b"] * 99})


@pytest.mark.parametrize("make", [row_of, Plain, frame_of])
def test_map_text_withholds_an_object_with_a_hit_that_it_cannot_rebuild(make):
    guard = guard_with(lambda result: Result(map_text(result.data, hide)))
    clean, marked = make("Crane"), make("Heron")
    assert finish(guard, Result([clean])).data[0] is clean
    error = finish(guard, Result([marked])).error
    assert error.details["withheld"]
    assert f"a {type(marked).__name__} holds text to redact" in error.message


@dataclasses.dataclass
class Node:
    text: str
    parent: object = None


@pytest.mark.parametrize("rules", [[], [rule("dlp")]])
def test_an_exception_with_a_circular_attribute_is_still_raised(rules):
    node = Node("root")
    node.parent = node

    @guard_of(*rules).tool
    def walk():
        error = LookupError("lost")
        error.node = node
        raise error

    with pytest.raises(LookupError) as caught:
        walk()
    assert caught.value.node is node


def test_an_exception_that_is_rebuilt_from_its_attributes_keeps_its_type():
    with pytest.raises(json.JSONDecodeError) as caught:
        guard_with(codename).tool(name="parse")(lambda: json.loads('{"Heron": '))()
    assert caught.value.doc == '{"***": '


def test_a_scanner_that_is_down_lets_no_key_or_number_through():
    def scan(result):
        if isinstance(result.data, str):
            raise ConnectionError

    raw = Result({"Heron": 4111111111111111}, shown_as_text=True)
    assert finish(guard_with(scan), raw).error.details["withheld"]


def test_the_keys_of_an_errors_details_and_numbers_as_keys_are_pieces():
    def hide_card(result):
        return Result("***") if result.data == "4111" else codename(result)

    raw = Result(error=ToolError(message="No.", details={"Heron": {4111: "a"}}))
    assert finish(guard_with(hide_card), raw).error.details == {"***": {"***": "a"}}


def test_map_text_passes_dates_and_reads_past_what_cannot_be_pickled():
    plain = [datetime.date(2030, 1, 2), decimal.Decimal("1.5")]
    assert map_text(plain, "<{}>".format) is plain
    holder = Plain(threading.Lock())
    holder.words.append("Heron")
    with pytest.raises(PluginError, match="a Plain holds text"):
        map_text(holder, hide)


def test_what_a_redactor_writes_as_it_changes_a_value_is_kept():
    def count(result, ctx):
        if changed := codename(result):
            ctx.state.increment("hits")
        return changed

    guard, found = guard_with(count), {}
    guard.add("stop", "0", lambda ctx: found.update(ctx.state.items()))
    guard.redact(CALL, "Heron")
    finish(guard, Result("Heron", metadata={"a": "Heron one", "b": "Heron two"}))
    guard.stop("s")
    assert found == {"hits": 4}


def test_a_rule_that_refuses_one_key_withholds_but_one_that_takes_no_text_does_not():
    raw = Result({"Heron": 1}, shown_as_text=True)
    picky = guard_with(lambda result: Deny() if result.data == "Heron" else None)
    assert finish(picky, raw).error.details == {"rule": "0", "failed": False, "withheld": True}
    for tables_only in (
        lambda result: result.data["Heron"] == 1,
        lambda _, given: given.data == raw.data,
    ):
        assert finish(guard_with(tables_only), raw) is raw


@pytest.mark.parametrize(
    "shape",
    [lambda word: [word], Note, lambda word: {"a": [Note(word)]}],
    ids=["list", "record", "both"],
)
@pytest.mark.parametrize("takes_text", [True, False])
def test_prose_goes_when_a_value_is_taken_out_of_any_shape_of_data(shape, takes_text):
    def blank(result):
        if isinstance(result.data, str):
            return takes_text or result.data != "Heron"
        return attrs.evolve(result, data=shape(""))

    raw = Result(shape("Heron"), metadata={"envelope": {"prose": "Heron ships."}})
    assert finish(guard_with(blank), raw) == Result(shape(""), metadata={"envelope": {}})


def test_each_object_beside_the_data_is_a_piece():
    def swap(result):
        return Result(Path(hide(str(result.data)))) if isinstance(result.data, Path) else None

    raw = Result(1, metadata={"files": [Path("a/Heron"), Path("b/Egret"), Plain("c")]})
    files = finish(guard_with(swap), raw).metadata["files"]
    assert files == [Path("a/***"), Path("b/***"), raw.metadata["files"][2]]


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (Result(error="Gone."), "Gone."),
        (Result(), ""),
        (Result({"é": Path("a")}), '{"é": "a"}'),
    ],
)
def test_any_answer_to_a_piece_of_text_takes_its_place_as_text(answer, text):
    guard = guard_with(lambda result: answer if result.data == "Heron" else None)
    assert finish(guard, Result(1, metadata={"a": "Heron"})).metadata == {"a": text}


def test_an_audience_that_is_no_list_of_roles_is_a_piece():
    raw = Result(1, metadata={"envelope": {"audience": ["user", "Heron"]}})
    assert finish(guard_with(codename), raw).metadata == {"envelope": {"audience": ["user", "***"]}}


def test_a_probe_or_an_object_that_is_left_alone_is_not_counted():
    def note(result, ctx):
        ctx.state.increment("calls")
        if result.data == "Plain text":
            ctx.state.set("probed", True)
        return codename(result)

    guard, found = guard_with(note), {}
    guard.add("stop", "0", lambda ctx: found.update(ctx.state.items()))
    unhashable = type("Odd", (), {"__hash__": None})()
    finish(guard, Result({"Heron": unhashable}, shown_as_text=True))
    guard.stop("s")
    assert found == {"calls": 2}  # The whole result, and the key that was changed.


def test_an_object_that_a_rule_answers_with_no_data_is_gone():
    guard = guard_with(lambda result: Result() if isinstance(result.data, Plain) else None)
    assert finish(guard, Result(1, metadata={"a": [Plain("Heron")]})).metadata == {"a": [None]}
