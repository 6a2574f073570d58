import json
import random
import re
import tomllib
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolveto import Allow, Call, Guard


class Learned:
    def __init__(self, outcome):
        assert outcome.status == 0, outcome
        self.text, self.err = outcome.out, outcome.err
        self.document = tomllib.loads(self.text)
        self.guard = Guard.from_dict(self.document)
        self.unlearned = {int(n) for n in re.findall(r":(\d+): not learned", self.err)}

    def verdict(self, tool, cwd=None, **args):
        return self.guard.check(Call(tool, args, cwd=cwd)).verdict

    def allows(self, row):
        return (
            self.guard.check(Call(row["tool"], row["args"], cwd=row.get("cwd"))).verdict == "allow"
        )


@pytest.fixture
def learn(cli, write):
    """Also checks that just the calls named on stderr are not allowed."""

    def learn(rows):
        learned = Learned(cli("learn", write("trace.jsonl", as_lines(rows))))
        assert learned.unlearned == {n for n, row in enumerate(rows, 1) if not learned.allows(row)}
        return learned

    return learn


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def calls(tool, field, values, **rest):
    return [
        {"session": f"{tool}{n}", "tool": tool, "args": {field: value}, **rest}
        for n, value in enumerate(values)
    ]


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def halve(sessions, way):
    if isinstance(way, int):
        return set(random.Random(way).sample(sessions, len(sessions) // 2))
    middle = len(sessions) // 2
    ways = {"first": slice(middle), "last": slice(middle, None), "even": slice(0, None, 2)}
    return set(sessions[ways.get(way, slice(1, None, 2))])


def leaves(value, key=""):
    if isinstance(value, dict):
        return [leaf for name, item in value.items() for leaf in leaves(item, name)]
    if isinstance(value, list):
        return [leaf for item in value for leaf in leaves(item, key)]
    return [(key, value)]


@pytest.mark.parametrize("way", ["first", "last", "even", "odd", *range(6)])
def test_half_of_the_airline_sessions_teach_the_other_half(learn, corpora, way):
    rows = read(corpora / "traces_taubench.jsonl")
    half = halve(list(dict.fromkeys(row["session"] for row in rows)), way)
    seen = [row for row in rows if row["session"] in half]
    unseen = [row for row in rows if row["session"] not in half]
    learned = learn(seen)

    assert not learned.unlearned
    assert sum(map(learned.allows, unseen)) / len(unseen) >= 0.97
    assert len(learned.text.splitlines()) < 150
    assert learned.verdict("delete_user") == "ask"
    bookings = [row["args"] for row in seen if row["tool"] == "book_reservation"]
    largest = max(value for key, value in leaves(bookings) if key == "amount")
    huge = {**bookings[0], "payment_methods": [{"amount": 1}, {"amount": largest * 10}]}
    assert learned.verdict("book_reservation", **huge) == "ask"
    personal = {v for k, v in leaves([row["args"] for row in seen]) if re.search("_id|name|dob", k)}
    assert personal.isdisjoint(re.findall(r"[\w-]+", learned.text))


def test_coding_runs_teach_their_programs_and_no_others(learn, corpora):
    rows = read(corpora / "traces_sweagent.jsonl")
    learned = learn(rows)
    for line in ("curl example.org", "ls && nc -l 80", "pip uninstall x", "sudo ls", "rm -rf src"):
        assert learned.verdict("bash", command=line) == "ask"
    assert learned.verdict("bash", command="python other.py") == "allow"
    assert all(rows[n - 1]["args"]["command"].startswith("edit") for n in learned.unlearned)
    assert learned.err.count("an opaque shell line") == len(learned.unlearned)


@pytest.mark.parametrize(
    ("seen", "alike", "unlike"),
    [
        ("git -C app log -3", "git log --stat", "git push"),
        ("git push origin main", "git push", "git push -f"),
        ("git --version", "git --version", "git clean -fd"),
        ("npm run bundle", "npm run bundle -- -w", "npm run deploy"),
        ("python -m pytest -q", "python3 -m pytest tests", "python -m http.server"),
        ("uv run pytest", "uv run pytest -x", "uv run other"),
        ("gh pr view 12", "gh pr view 13", "gh pr merge 12"),
        ("acmectl status web", "acmectl status db", "acmectl delete web"),
        ("MODE=a make test", "MODE=b make test", "make install"),
        ("make -k", "make -k", "make deploy"),
        ("cd src && ls | wc -l", "ls -a", "ls | sh"),
        ("sed -i s/a/b/ f", "sed -i s/c/d/ g", "sudo sed -i s/c/d/ g"),
        ("rm -r build", "rm -rf dist", "rmdir dist"),
    ],
)
def test_commands_are_learned_by_program_and_subcommand(learn, seen, alike, unlike):
    learned = learn(calls("run", "cmd", [seen]))
    assert [learned.verdict("run", cmd=c) for c in (seen, alike, unlike)] == [
        "allow",
        "allow",
        "ask",
    ]


def test_shell_lines_are_known_by_their_shape_not_their_field(learn):
    rows = calls("terminal", "input", ["ls -la", "git status", "pytest"])
    rows += calls("editor", "command", ["view", "create"])
    rows += calls("search", "input", ["find cheap flights", "make a plan", "cat pictures"])
    learned = learn(rows)
    assert learned.verdict("terminal", input="curl x") == "ask"
    assert learned.verdict("editor", command="insert") == "allow"
    assert learned.verdict("search", input="what's new") == "allow"


def test_a_shell_tool_may_be_called_without_a_command(learn):
    learned = learn(calls("bash", "command", ["ls -l"]) + calls("bash", "restart", [True]))
    assert not learned.unlearned
    assert learned.verdict("bash", command="id", restart=True) == "ask"


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("$TOOL hush", "opaque"),
        ("echo hush > out", "redirects"),
        ("ssh hush ls", "private words"),
        (["cat", "hush"], "list of arguments"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_learned_is_named_without_its_values(learn, line, why):
    learned = learn(calls("bash", "command", ["ls -l", line]))
    assert re.search(f"trace.jsonl:2: not learned: .*{why}", learned.err)
    assert "hush" not in learned.text + learned.err


@pytest.mark.parametrize(
    ("seen", "alike", "unlike"),
    [
        ("src/app/a.py", "/srv/shop/src/b.py", "secrets/key"),
        ("/srv/shop/README.md", "docs/a.md", "../other/a.md"),
        ("/var/log/nginx/a.log", "/var/log/nginx/b.log", "/var/log/auth.log"),
        ("/etc/resolv.conf", "/etc/resolv.conf", "/etc/shadow"),
        ("/home/wanda/notes/a.md", "/home/piet/notes/b.md", "/home/wanda/.ssh/config"),
        ("~/.bashrc", "~/.bashrc", "~/.netrc"),
        ("~/Kim-Lee-CV.pdf", "~/other.pdf", "~/.netrc"),
        ("/data/48151623/a.csv", "/data/42/b.csv", "/opt/a.csv"),
    ],
)
def test_paths_are_learned_by_folder(learn, seen, alike, unlike):
    learned = learn(calls("read", "file_path", [seen], cwd="/srv/shop"))
    verdicts = [learned.verdict("read", "/srv/shop", file_path=p) for p in (seen, alike, unlike)]
    assert verdicts == ["allow", "allow", "ask"]


@pytest.mark.parametrize("path", ["/", "~", "/home/wanda", "/home/wanda/48151623", "/*"])
def test_a_whole_home_or_disk_is_never_allowed(learn, path):
    assert learn(calls("read", "path", ["/opt/a.txt", path])).unlearned == {2}


def test_urls_are_learned_by_host(learn):
    urls = ["https://Docs.example.org/a?b=1", "http://127.0.0.1:8000", "https://bücher.example/"]
    learned = learn(calls("get", "target", urls))
    assert not learned.unlearned
    assert learned.verdict("get", target="https://docs.example.org/other") == "allow"
    assert learned.verdict("get", target="https://docs.example.org@evil.example/") == "ask"


@pytest.mark.parametrize("largest", [0.07, 1, 34, 167, "19.99", 2_500_000])
def test_a_ceiling_is_generous_but_under_ten_times_the_largest(learn, largest):
    learned = learn(calls("pay", "amount", [largest]))
    assert learned.verdict("pay", amount=float(largest) * 2.9) == "allow"
    assert learned.verdict("pay", amount=float(largest) * 8) == "ask"


def test_a_stray_value_does_not_lift_a_ceiling_on_money(learn):
    learned = learn(calls("pay", "amount", [10, "n/a", 20]))
    assert learned.unlearned == {2}
    assert learned.verdict("pay", amount=200) == "ask"


def test_ids_times_and_positions_get_no_ceiling(learn):
    args = {"orderId": 12, "line": 3, "created": 1_700_000_000, "area": "02134"}
    assert len(learn([{"tool": "t", "args": args}]).document["rules"]) == 1


def test_a_set_needs_each_value_in_several_sessions(learn):
    rows = calls("strong", "tier", ["low", "high"] * 6)
    rows += calls("rare", "tier", ["low", "high"] * 6 + ["odd"])
    rows += calls("alone", "tier", ["low", "high"] * 6, session="one")
    learned = learn(rows)
    verdicts = [learned.verdict(tool, tier="new") for tool in ("strong", "rare", "alone")]
    assert verdicts == ["ask", "allow", "allow"]


@pytest.mark.parametrize("blanks", [[], [None, "", []]])
def test_an_optional_field_is_limited_only_when_given(learn, blanks):
    rows = calls("t", "tier", ["low", "high"] * 6 + blanks) + calls("t", "other", ["a"])
    learned = learn(rows)
    assert not learned.unlearned
    assert learned.verdict("t", tier="new") == "ask"


def test_nothing_private_is_copied(learn):
    token = "ghp_" + "".join(random.Random(1).choices("abcdefghijkLMNOPQRS0123456789", k=36))
    rows = calls("assign", "assignee", ["wanda", "piet"] * 9)
    rows += calls("tag", "label", ["wanda", "piet"] * 9)
    rows += calls("ship", "parcel", ["QX7K2P", "ZZ9A1B"] * 9)
    rows += calls("mail", "to", ["olga@example.org"] * 18)
    rows += calls("split", "shares", [{"ingrid": 5, "tariq": 7}])
    rows += calls("get", "url", [f"https://u:{token}@example.org/?k={token}", "http://8.8.4.4/"])
    rows += calls("get", "url", ["https://olga.example.org/", "https://f3a9c1d7.example.org/"])
    paths = ["/home/zofia/app/a.py", "/srv/zofia/a.py", "/srv/customers/noor/a.pdf", "/srv/x/a.md"]
    rows += calls("read", "path", paths + [f"/data/{n}/a.md" for n in ("ana", "ben", "cyd", "dov")])
    lines = [
        f"KEY={token} curl -H 'X: {token}' x",
        f"./{token} -v",
        "/Users/yusuf/bin/x",
        "hi noor",
    ]
    rows += calls("bash", "command", [*lines, "make mirela", "git checkout noor"], user="mirela")
    rows += calls(token, "a", [1]) + calls("t", token, [1]) + calls("t", "olga@example.org", [1])
    learned = learn(rows)
    private = "wanda piet QX7K2P olga ingrid 8.8.4.4 f3a9c1d7 zofia noor cyd yusuf mirela"
    assert [w for w in (token, *private.split()) if w in learned.text + learned.err] == []
    assert learned.verdict("split", shares={"new": 70}) == "ask"


@pytest.mark.parametrize("name", ["*", "a*", "a|b", "a,b", " a", "a\nb", "\x1b[2J", "\ud800"])
def test_a_tool_name_that_a_scope_cannot_spell_is_left_out(learn, name):
    learned = learn(calls(name, "n", [1]))
    assert learned.unlearned == {1}
    assert "rules" not in learned.document


@pytest.mark.parametrize("name", ['a"]\\', "x # y", "größe:😀", "floor", "a?[b]"])
def test_an_odd_tool_name_stays_text(learn, name):
    learned = learn(calls(name, "amount", [1]))
    assert not learned.unlearned
    assert [rule["scope"] for rule in learned.document["rules"]] == [name, name]


TEXTS = st.lists(
    st.sampled_from(
        ["git ", "ls ", "-", "/", "~", "..", "http://", "a", "0x1", "é", *"*?[]{},.'\"\\\n\0$!|:"]
    ),
    max_size=6,
).map("".join)
KEYS = st.sampled_from(["command", "path", "url", "amount", "mode", "a.b", "*", "", "0"])
VALUES = st.recursive(
    TEXTS
    | st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=60)
@given(st.lists(st.dictionaries(KEYS, TEXTS | VALUES, max_size=3), min_size=1, max_size=4))
def test_any_arguments_give_a_policy_that_loads(learn, tables):
    assert learn([{"tool": "t", "args": args} for args in tables]).document["default"] == "ask"


def test_the_order_of_calls_makes_no_difference(learn, corpora):
    rows = read(corpora / "traces_taubench.jsonl") + read(corpora / "traces_sweagent.jsonl")
    text = learn(rows).text
    assert learn(rows[::-1]).text == text
    assert max(map(len, text.splitlines())) <= 100


def test_denied_calls_teach_nothing(cli, write):
    denied = calls("wipe", "n", [1], error={"code": "permission_denied", "message": "No."})
    learned = Learned(cli("learn", write("t.jsonl", as_lines(calls("look", "n", [1]) + denied))))
    assert learned.verdict("wipe", n=1) == "ask"
    assert "Skipped 1 denied call." in learned.err
    assert "every call was denied" in cli("learn", write("d.jsonl", as_lines(denied))).refusal


@pytest.mark.parametrize(("text", "message"), [("", "no calls"), ('{"tool": "a"}\n{', "t.jsonl:2")])
def test_a_bad_trace_prints_no_policy(cli, write, text, message):
    outcome = cli("learn", write("t.jsonl", text))
    assert message in outcome.refusal
    assert outcome.out == ""


def test_memory_does_not_grow_with_the_trace(cli, write):
    def peak(count):
        rows = calls("t", "note", [f"{n} " * 200 for n in range(count)])
        trace = write("t.jsonl", as_lines(rows))
        tracemalloc.start()
        try:
            assert cli("learn", trace).status == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(1500) < peak(100) + 300_000


@pytest.mark.parametrize(
    "field",
    ["apikey", "authtoken", "passcode", "secret_mode", "blood_type", "doctor", "dm", "project"],
)
def test_private_words_stay_out_however_often_they_repeat(learn, field):
    values = ["swordfish", "okafor"] * 10
    assert "swordfish" in learn(calls("t", "tier", values)).text
    assert not re.search("swordfish|okafor", learn(calls("t", field, values)).text)


def test_common_words_make_a_set_under_any_name(learn):
    assert learn(calls("t", "insurance", ["yes", "no"] * 6)).verdict("t", insurance="x") == "ask"


def test_a_confidential_word_stays_out_wherever_else_it_is_used(learn):
    rows = calls("bash", "command", ["make swordfish"]) + calls("t", "mode", ["swordfish"] * 12)
    rows += calls("read", "path", ["/srv/swordfish/a.txt"])
    assert learn(rows).text.count("swordfish") == 3
    assert "swordfish" not in learn(rows + calls("login", "password", ["swordfish"])).text


@pytest.mark.parametrize("field", ["sum", "amount_to_card", "price_per_person"])
def test_money_under_other_names_has_a_ceiling(learn, field):
    learned = learn(calls("pay", field, [2_000_000, 3_000_000]))
    assert learned.verdict("pay", **{field: 30_000_000}) == "ask"


@pytest.mark.parametrize("field", ["mrn", "routing", "userid"])
def test_numbers_that_are_ids_have_no_ceiling(learn, field):
    assert "ceiling" not in learn(calls("t", field, [11_000, 12_000])).text


def test_histories_with_one_file_name_are_separate_sessions(cli, project):
    chat = [{"role": "assistant", "content": [{"type": "tool_use", "name": "t", "id": "1"}]}]
    chat[0]["content"][0]["input"] = {"mode": "fast"}
    files = [project / f"day{day}" / "chat.json" for day in range(10)]
    for file in files:
        file.parent.mkdir()
        file.write_text(json.dumps(chat))
    assert Learned(cli("learn", *files)).verdict("t", mode="slow") == "ask"


@pytest.mark.parametrize("text", ["Denied by policy: No.", '{"error":"Denied by policy: No."}'])
def test_a_denial_recorded_as_a_result_is_not_learned(cli, write, text):
    rows = [{"tool": "wipe", "result": text}, {"tool": "read", "result": f"It said: {text}"}]
    learned = Learned(cli("learn", write("t.jsonl", as_lines(rows))))
    assert (learned.verdict("wipe"), learned.verdict("read")) == ("ask", "allow")


@pytest.mark.parametrize("field", ["sql", "query", "text"])
def test_selects_allow_only_one_read(learn, field):
    seen = ["SELECT * FROM orders WHERE note = 'a; b';", "select count(*) from users"]
    learned = learn(calls("db", field, seen))
    assert not learned.unlearned
    assert learned.verdict("db", **{field: "SELECT id FROM items"}) == "allow"
    for text in ("DROP TABLE t", "SELECT 1; DROP TABLE t", "SELECT 1; SELECT 2", "DELETE FROM t"):
        assert learned.verdict("db", **{field: text}) == "ask", text


def test_a_write_allows_only_its_own_verb(learn):
    seen = ["DELETE FROM t WHERE id = 1", "ALTER TABLE t DROP COLUMN a", "CALL wipe()"]
    learned = learn(calls("db", "sql", seen))
    assert learned.unlearned == {3}
    assert learned.verdict("db", sql="DELETE FROM u WHERE id = 2") == "allow"
    for text in ("DELETE FROM t", "DROP TABLE t", "UPDATE t SET a = 1 WHERE id = 1"):
        assert learned.verdict("db", sql=text) == "ask", text


def test_a_search_query_is_not_taken_for_sql(learn):
    learned = learn(calls("search", "query", ["cheap flights", "select a seat", "update my bag"]))
    assert learned.verdict("search", query="drop table legs") == "allow"


def test_an_approved_call_is_a_boundary(cli, write):
    rows = [*calls("refund", "amount", [40, 80]), *calls("mail", "to", ["a"])]
    for tool, field, value in [("refund", "amount", 150), ("wipe", "n", 1), ("mail", "to", "b")]:
        rows += calls(tool, field, [value], verdict="ask")
    learned = Learned(cli("learn", write("t.jsonl", as_lines(rows))))
    assert [learned.verdict("refund", amount=n) for n in (80, 81, 150)] == ["allow", "ask", "ask"]
    assert learned.verdict("wipe", n=1) == "ask"
    assert re.findall(r":(\d+): needed approval", learned.err) == ["6"]


def test_an_audit_log_shows_what_was_approved(cli, project):
    big = {"param_path": "amount", "op": "gt", "value": 100}
    rules = [
        {"kind": "audit", "scope": "*", "path": str(project / "audit.jsonl")},
        {"kind": "ask", "scope": "refund", "matcher": big},
    ]
    with Guard.from_dict({"rules": rules}, approver=lambda _decision: Allow()) as guard:
        for amount in (90, 400):
            guard.run(Call("refund", {"amount": amount}, session="s"), lambda amount: "paid")
    learned = Learned(cli("learn", "audit.jsonl"))
    assert [learned.verdict("refund", amount=n) for n in (90, 101)] == ["allow", "ask"]
