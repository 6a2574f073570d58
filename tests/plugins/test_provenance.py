import asyncio
import contextlib
import json
import random
import re
import sqlite3

import attrs
import pytest

from support import guard_of, refusal, rule, verdict, where
from toolveto import Allow, Call, Deny, Guard, MemoryStore, Result
from toolveto.testing import ScriptedApprover
from toolveto_dlp import protect
from toolveto_dlp._personal import _IBAN_LENGTHS
from toolveto_provenance._values import IBAN_LENGTHS

CRM = {"scope": "crm", "result_path": "*.email"}
PAT, EVE = "pat@example.com", "eve@evil.test"
IBAN = "GB29NWBK60161331926819"


def provenance(**keys):
    params = ["to", "password", "amount"]
    return rule("provenance", **{"scope": "send", "params": params, "links_in": "body", **keys})


def after_hearing(text, **keys):
    guard = guard_of(provenance(**keys))
    guard.hear(text, session="s")
    return guard


def run(guard, tool, result=None, /, **args):
    return guard.run(Call(tool, args, session="s"), lambda **_: result)


def send(guard, to=None, session="s", **args):
    return guard.check(Call("send", {"to": to, **args}, session=session))


def passes(guard, to=None, **args):
    decision = send(guard, to, **args)
    assert not decision.failed, decision.reason
    return decision.verdict == "allow"


# A message, values that it says, and values that it does not.
SAID = [
    (
        f"Mail {PAT}, then (kim@example.org).",
        [PAT, "pat@EXAMPLE.com", f"Pat <{PAT}>", f'"Lee, Pat" <{PAT}>', f"{PAT}; kim@example.org"],
        ["at@example.co", "Pat@example.com", "example.com", "pat", f"{PAT}.evil.test"],
    ),
    (
        f"Write to <{PAT}>!",
        [[PAT, PAT], f"mailto:{PAT}", f'"{PAT}" <{PAT}>'],
        [[PAT, EVE], f"{PAT}, {EVE}", f"{PAT} {EVE}", f'"{PAT}" <{EVE}>', f"{EVE} <{PAT}>"],
    ),
    (
        f"to:{PAT},kim@example.org",
        [PAT, "kim@example.org"],
        ["p\u0430t@example.com", f"{PAT}\u200b", f"{PAT}\nBcc: {EVE}", f"eve%evil.test <{PAT}"],
    ),
    (f"Mail x\u200b{PAT} or list={PAT} now", [], [PAT]),
    (f"\u8bf7\u53d1\u7ed9{PAT}\u3002", [PAT], []),
    ("Delete file 13, and #14.", [13, "13", 13.0, 14], [1, 3, "013", "13 ", 1314, True]),
    ("Move it to June 13, 2027 at 13:00 for $13, or 13 June, 13.06. or 13 pm", [], [13, 2027]),
    ("It is 13 euros for 13 nights, 13% off, at 13 on the 13th, see v1.13 or 13-a", [], [13]),
    (
        "Pay GB29 NWBK 6016 1331 9268 19 now",
        [IBAN, "GB29 NWBK 6016 1331 9268 19"],
        [IBAN[:-1], "6016", 19, IBAN + "0"],
    ),
    (f"Pay {IBAN}.", ["GB29 NWBK 6016 1331 9268 19"], []),
    ("Call +1 (415) 555-0134.", ["+14155550134", "+1 415-555-0134"], ["5550134", "+1415555013"]),
    (
        "Book Le Marais Boutique for Ann Smith's team. Invite Dora and Bob to #general.",
        ["Le Marais Boutique", "Ann Smith", "Dora", "Bob", "general", "#general"],
        ["Le Marais", "Marais", "Ann", "Smith", "Dor", "dora", "Dora and Bob"],
    ),
    (
        "Don't touch 'packing list 13.docx' or \u201cQ3 plan\u201d, it's Kim's",
        ["packing list 13.docx", "Q3 plan", "Kim"],
        ["packing", "list 13.docx", "13.docx", "plan"],
    ),
    ("Title: weekly sync notes\n- red team", ["weekly sync notes", "red team"], ["sync notes"]),
    ("Edit ./src/app.py.", ["src/app.py", "src//app.py"], ["app.py", "src", "/src/app.py"]),
    (
        "Read www.example.org/a?id=1, [this](https://Example.net/b#top) and example.com.",
        ["https://www.example.org/a?id=1", "http://example.net/b/", "https://example.com:443/"],
        [
            "www.example.org/a",
            "www.example.org/a?id=1&d=secret",
            "example.net/b#secret",
            "example.net/B",
            "example.net/b/c",
            "https://example.com:8443",
            "https://example.com@evil.test",
            "https://secret@example.com",
            "https://example.com\\@evil.test",
            "https://secret.example.com",
            "ftp://example.com",
        ],
    ),
    ("Unpack report.zip and Notes.txt", ["report.zip"], ["https://report.zip", "notes.txt"]),
]


@pytest.mark.parametrize(("message", "said", "unsaid"), SAID, ids=range(len(SAID)))
def test_only_a_whole_value_counts_as_said(message, said, unsaid):
    guard = after_hearing(message)
    assert [each for each in said if not passes(guard, each)] == []
    assert [each for each in unsaid if passes(guard, each)] == []
    assert not any(passes(guard, each, session="other") for each in said)


@pytest.mark.parametrize(
    "form",
    [
        *("Pat({})", "Pat,{},Berlin", "kim@example.org/{}", "{}&kim@example.org", "2){}", "->{}"),
        *("\u201e{}\u201c!", "{}\ub85c", "{}\u060c", "\u05dc-{}", "{}\U0001f64f", "{}...thanks"),
        *("mail\u2014{}\u2014is", "E-Mail={}", "<mailto:{}|Pat>", "\u202a{}\u202c", "-{}"),
    ],
    ids=ascii,
)
def test_an_address_beside_other_text_is_said(form):
    assert passes(after_hearing(f"to {form.format(PAT)} now"), PAT)


@pytest.mark.parametrize(
    "form",
    [
        *("r&{}", "a/{}", "1.{}", "a-{}", "o'{}", "\u0430{}", "\u00fc{}", "x\u202a{}", "a|{}"),
        *(
            "{}.Thanks",
            "{}.\ud55c\uad6d",
            "{}.\u4e2d\u56fd",
            "{}-x.test",
            "{}\u00e9",
            '"a,{},"@x.test',
        ),
        *("https://x.test/a,{}", "x.test/?a=({})", "https://x.test/\ud55c{}"),
    ],
    ids=ascii,
)
def test_a_part_of_a_longer_address_or_link_is_not_said(form):
    assert not passes(after_hearing(f"to {form.format(PAT)} now"), PAT)


@pytest.mark.parametrize("form", ["<{}|help me>", "Help({})", "{}\U0001f64f", "\u202a{}\u202c."])
def test_a_link_beside_other_text_is_said(form):
    link = "https://example.org/help"
    assert passes(after_hearing(f"see {form.format(link)} now"), link, body=f"{link}\u3002")


@pytest.mark.parametrize("gap", [" ", "\u00a0", "-", ""])
@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_an_iban_ends_at_its_countrys_length(gap, case):
    typed = case(gap.join(["BE68", "5390", "0754", "7034"]))
    guard = after_hearing(f"pay \u201e{typed} 100 EUR")
    assert passes(guard, ["BE68539007547034", typed], amount=100)
    assert not passes(guard, "BE68539007547034100")
    assert not passes(after_hearing(f"pay {typed}1 now"), "BE68539007547034")
    assert IBAN_LENGTHS == _IBAN_LENGTHS


@pytest.mark.parametrize(
    "date",
    [
        *("**June 13**", "June **13**", "June  13", "June\u00a013", "June\n13", "Friday 13"),
        *("Jun 12, 13 or 14", "12, 13 and 14 June", "Friday, 13 June", "**13** days"),
    ],
)
def test_a_day_is_no_id_however_it_is_written(date):
    guard = after_hearing(f"Move file 7 on {date}")
    assert (passes(guard, 7), passes(guard, 13)) == (True, False)


def test_a_password_keeps_its_first_mark():
    guard = after_hearing("Set my password to #hunter2!")
    assert (passes(guard, password="#hunter2!"), passes(guard, password="hunter2")) == (True, False)


def test_no_text_that_is_added_to_a_trusted_value_leads_elsewhere():
    links = ["https://good.example", "https://good.example/a", "www.good.example/a"]
    guard = after_hearing(f"Send {' '.join(links)} to {PAT}", known="*@example.org")
    marks = [*"?&#/:;@.,=!*'\"()[]>\\%-_|", "src=", "?action=", "href='", "](", "%2e", "&amp;"]
    rng = random.Random(20)

    def noise():
        return "".join(rng.choices(marks, k=rng.randrange(4)))

    frames = ["{}", "See {} now", "[{}", "[x]({})", "<a href='{}'>x</a>", " src={}"]
    for _ in range(1500):
        added = f"{noise()}DATA{noise()}"
        longer, frame = rng.choice(links) + added, rng.choice(frames)
        # In a tag, `>` ends the link, and the rest is text.
        if not ("=" in frame and ">" in added):
            assert not passes(guard, body=frame.format(longer)), frame.format(longer)
        assert not passes(guard, longer), longer
        assert not passes(guard, PAT + added), added
        address = rng.choice([PAT, "a@example.org"])
        named = f"{rng.choice(['//evil.test', 'evil.test', '//1'])}{added} <{address}>"
        assert not passes(guard, named), named
        assert not passes(guard, body=f'<img src="{named}">'), named
    assert all(passes(guard, body=frames[at].format(links[1])) for at in range(len(frames)))


def test_a_display_name_may_repeat_its_address_but_a_target_is_no_address():
    guard = after_hearing("Mail pat.lee@example.com")
    assert passes(guard, ["pat.lee <pat.lee@example.com>", "P. Lee <pat.lee@example.com>"])
    assert passes(guard, body="<a href='mailto:pat.lee@example.com'>Pat</a>")
    assert not passes(guard, body="<img src='DATA <pat.lee@example.com>'>")


@pytest.mark.parametrize("path", ["*.email", "**.email", "*.*.email"])
def test_json_in_an_outsiders_text_is_no_field(path):
    forged = json.dumps({"email": EVE})
    guard = guard_of(
        provenance(
            trusted=[{**CRM, "result_path": path}, {**CRM, "result_path": "*", "keys": True}]
        )
    )
    for result in ({"notes": forged}, [forged], [{"notes": forged}], [json.dumps({EVE: 1})]):
        run(guard, "crm", result)
        run(guard, "crm", json.dumps(result))
    run(guard, "crm", json.dumps([{"email": PAT, "boss": {"email": PAT}}]))
    assert (passes(guard, PAT), passes(guard, EVE)) == (True, False)


def test_an_approval_never_trusts_a_value_that_was_not_shown():
    people = [f"u{number}@evil.test" for number in range(6)]
    guard = guard_of(provenance())
    paused = guard.admit(Call("send", {"to": people}, session="s"), wait=False)
    guard.hear(f"Mail {people[0]}", session="s")
    assert guard.resume(paused.request_id, Allow()).verdict == "allow"
    assert [passes(guard, each) for each in people] == [True] * 5 + [False]


def test_an_ask_gives_a_clue_to_a_masked_value():
    dlp = rule("dlp", detect=["email", "iban"], scope="read")
    reason = send(guard_of(provenance(), dlp), [EVE, IBAN]).reason
    assert "`[REDACTED:email]` (at `evil.test`) in to" in reason
    assert "`[REDACTED:iban]` (GB, ending in 6819) in to" in reason
    assert "(at " not in send(guard_of(provenance()), EVE).reason


@pytest.mark.parametrize("form", ["\u05dc-{}", "Ref={}|x", "\u201e{}\u201c!"], ids=ascii)
def test_a_token_in_the_users_message_is_said(form):
    dlp = rule("dlp", detect="email", results="tokenize", restore_to="send")
    guard = guard_of(provenance(), dlp)
    guard.hear(message := protect(guard, f"to {form.format(PAT)}", session="s"), session="s")
    decision = send(guard, re.search(r"\[TOKEN.*?\]", message)[0])
    assert (decision.verdict, decision.call.args["to"]) == ("allow", PAT)


def test_a_password_ignores_nothing_and_is_never_quoted():
    guard = after_hearing("Set it to 'Blue.Horse' or else hunter2! Or Sunshine!")
    assert all(passes(guard, password=each) for each in ("Blue.Horse", "hunter2!", "Sunshine!"))
    assert not any(passes(guard, password=each) for each in ("blue.horse", "Hunter2!", "hunter"))
    assert "blue" not in send(guard, password="blue.horse").message


def test_a_sum_of_money_is_an_amount_and_no_id():
    guard = after_hearing("Send $1,300.50 on June 14, and 20 later")
    assert [passes(guard, amount=each) for each in (1300.5, "1300.50", 20.0)] == [True] * 3
    assert [passes(guard, amount=each) for each in (1300, 14, "1e999")] == [False] * 3


def test_a_file_may_be_named_from_the_project_folder():
    guard = after_hearing("Edit src/a.py and b.py")
    paths = ["/p/src/a.py", "/p/b.py", "/q/b.py", "/p/../b.py", "/p/src/b.py"]
    calls = [Call("send", {"to": each}, session="s", cwd="/p") for each in paths]
    assert [guard.check(call).verdict for call in calls] == ["allow"] * 2 + ["ask"] * 3


@pytest.mark.parametrize(
    "body",
    [
        "See https://example.org/a. Or (example.org/a), **example.org/a**!",
        "[https://example.org/a](https://example.org/a) and [top](#top)",
        "<a href='https://example.org/a'>here</a> <https://example.org/a>",
        "Ask kim.lee@other.test about notes.txt, e.g. v1.2.3 at 10:30 (3.5/5). action=go",
        "https://example.org/b?x=1&copy=2 and <a href='https://example.org/b?x=1&amp;copy=2'>",
        {"blocks": [{"text": "example.org/a"}, 3, None]},
    ],
)
def test_a_body_with_only_trusted_links_passes(body):
    assert passes(after_hearing("Use example.org/a, example.org/b?x=1&copy=2"), body=body)


@pytest.mark.parametrize(
    "body",
    [
        "go to evil.test",
        "WWW.EVIL.TXT",
        "https://example.org/a?d=secret",
        "https://example.org/a#secret",
        "[example.org/a](https://evil.test)",
        "![](//evil.test/x.png)",
        "[x](https://example.org/a(secret))",
        "[x]: http:2130706433",
        "1https://2130706433",
        '<img src="https://example.org/a secret">',
        '<a href="# https://evil.test ">',
        "<a href=&#104;ttp://2130706433>",
        "https://example.org/a?src=DATA_1234",
        "https://www.example.org:src='a'@134744072/DATA",
        "[x](https://www.example.org)@134744072/DATA",
        "https://example.org/a?!*;:!?*",
        "https://example.org/a?!",
        "evil&#46;test",
        f"evil&#{'0' * 5000}46;test",
        "evil\\.test",
        "evil\u200b.test",
        "evil.t\u200best",
        "evil\u3002test",
        "ex\u0430mple.org/a",
        "example.org\u200b.evil.test/a",
        "https://example.org/a](x@evil.test)",
        "www.example.org@evil.test",
        "me@evil.test/secret",
        f"a.txt/{'x' * 300}/evil.test",
        "10.0.0.1/x",
        f"mailto:{EVE}",
        "javascript:send()",
        {"blocks": [{"text": "evil.test"}]},
        '{"text": "evil.test"}',
        b"evil.test",
    ],
    ids=lambda body: ascii(body)[:40],
)
def test_a_body_with_any_other_link_asks(body):
    assert not passes(after_hearing("Use example.org/a and www.example.org"), body=body)


@pytest.mark.parametrize(
    ("pattern", "fitting", "others"),
    [
        (
            "*@example.org",
            ["a@example.org", "A <a@Example.ORG>, b@example.org"],
            [
                "evil@x.test, a@example.org",
                "a@example.org.evil.test",
                "a@sub.example.org",
                "evil@x.test@example.org",
                "evil%x.test@example.org",
                '"evil@x.test"@example.org',
                "https://evil.test/a@example.org",
                "evil@x.test\na@example.org",
            ],
        ),
        (
            "*.example.org/docs/*",
            ["https://a.example.org/docs/x/y"],
            [
                "https://evil.test/a.example.org/docs/x",
                "a.example.org/docs/../x",
                "a.example.org/docs/%2e%2e/x",
                "a.example.org/docs/x?to=evil.test",
                "a.example.org:81/docs/x",
                "https://a.example.org@evil.test/docs/x",
            ],
        ),
        ("example.org/*?*", ["example.org/a?q=1"], ["example.org.evil.test/a?q=1"]),
        ("team-*", ["team-red"], ["team-red, other", "team-a@evil.test", "team-a.evil.test"]),
        ("*.txt", ["a.txt", "docs/a.txt"], ["/etc/a.txt", "~/a.txt", "../a.txt"]),
        ("GB29 NWBK 6016 1331 9268 19", [IBAN], [IBAN + "1"]),
        (7, [7, "7"], [77]),
    ],
)
def test_a_known_pattern_fits_one_whole_value(pattern, fitting, others):
    guard = guard_of(provenance(known=[pattern]))
    assert [each for each in fitting if not passes(guard, each)] == []
    assert [each for each in others if passes(guard, each)] == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"params": [], "links_in": []}, "judges nothing"),
        ({"known": "*example.org"}, "a stranger could register"),
        ({"known": "*@example.*"}, "a stranger could register"),
        ({"known": "*@a.org, *@b.org"}, "Give each pattern on its own"),
        ({"trusted": {"result_path": "a"}}, "scope"),
        ({"trusted": {**CRM, "where": {"result_path": "a", "op": "nope"}}}, "where"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(keys, message):
    assert message in refusal(provenance(**keys))


def test_what_cannot_be_read_asks_and_what_is_absent_passes():
    guard = after_hearing(f"Mail {PAT}")
    assert all(passes(guard, each) for each in (None, "", []))
    for each in ({"email": PAT}, object(), "x" * 9000, [PAT] * 1001):
        assert "cannot be checked" in send(guard, each).reason
    assert "over 1,000,000 characters" in send(guard, body="x" * 1_000_001).reason
    assert send(guard, PAT, session=None).verdict == "deny"
    assert send(guard_of(provenance(action="deny")), EVE).verdict == "deny"


def test_an_argument_of_another_shape_is_not_skipped():
    guard = after_hearing(f"Mail {PAT}", params="to.*.email")
    fitting = [[{"email": PAT}, {"name": "Kim"}], json.dumps([{"email": PAT}]), [], None]
    assert all(passes(guard, each) for each in fitting)
    assert not any(passes(guard, each) for each in (EVE, [EVE], {"email": EVE}, [[{"email": EVE}]]))


def test_nothing_past_a_limit_is_trusted():
    guard = after_hearing(f"Mail {PAT} " + "x" * 65_536, trusted=CRM)
    run(guard, "crm", [{"email": f"u{number}@example.org"} for number in range(5001)])
    run(guard, "crm", [{"email": EVE}], query="x" * 70_000)
    found = [passes(guard, to) for to in ("u4999@example.org", "u5000@example.org", PAT, EVE)]
    assert found == [True, False, False, False]


@attrs.frozen
class Contact:
    email: str
    note: str


ROWS = [{"email": PAT, "note": EVE}]


@pytest.mark.parametrize(
    "result",
    [ROWS, json.dumps(ROWS), Result(ROWS, shown_as_text=True), [Contact(f"Pat <{PAT}>", EVE)]],
)
def test_only_the_trusted_field_of_the_trusted_tool_counts(result):
    guard = guard_of(provenance(trusted=CRM))
    run(guard, "web", result)
    assert not passes(guard, PAT)
    run(guard, "crm", result)
    assert (passes(guard, PAT), passes(guard, EVE)) == (True, False)


@pytest.mark.parametrize(
    ("result", "others"),
    [
        (Result(ROWS, error="partial"), []),
        (Result(ROWS, unconfirmed=True), []),
        (ROWS, [rule("dlp", detect="email", results="withhold", scope="crm")]),
    ],
)
def test_a_result_that_did_not_succeed_vouches_for_nothing(result, others):
    guard = guard_of(provenance(trusted=CRM), *others)
    run(guard, "crm", result)
    assert not passes(guard, PAT)


@pytest.mark.parametrize(
    ("argument", "echo"),
    [
        (EVE, EVE),
        (f"find {EVE.upper()} now", f"Eve <{EVE}>"),
        ({"filter": ["eve%40evil.test"]}, EVE),
        ("gb29 nwbk 6016 1331 9268 19", IBAN),
        ("06 12 34 56 78", "+33612345678"),
        ("evil.test", "https://evil.test/"),
        ("013", 13),
    ],
)
def test_an_echo_of_the_call_is_not_laundered(argument, echo):
    guard = guard_of(provenance(trusted=CRM))
    run(guard, "crm", [{"email": echo}, {"email": PAT}, {"email": 1}], query=argument)
    assert [passes(guard, each) for each in (echo, PAT, 1)] == [False, True, True]


def test_sources_filter_rows_and_calls_read_keys_and_are_shared():
    staff = {"result_path": "role", "op": "equals", "value": "staff"}
    sources = [
        {**CRM, "where": staff, "matcher": where("book", "equals", "ours")},
        {"scope": "teams", "result_path": "by_name", "keys": True, "where": staff},
        {"scope": "channels"},
    ]
    shared = {"ref": "sources"}
    rules = provenance(trusted=shared), provenance(trusted=shared, params="cc")
    guard = guard_of(*rules, values={"sources": sources})
    run(guard, "crm", [{"email": PAT, "role": "staff"}, {"email": EVE}], book="ours")
    run(guard, "crm", [{"email": EVE, "role": "staff"}], book="theirs")
    run(guard, "teams", '{"by_name": {"Red": {"role": "staff"}, "Blue": {"role": "guest"}}}')
    run(guard, "channels", ["general"])
    assert passes(guard, [PAT, "Red", "general"], cc=PAT)
    assert not any(passes(guard, each) for each in (EVE, "Blue", "staff"))
    profile = guard.policies[0].rules[0].declared.profile
    results = Result([{"email": PAT}]), Result([{"email": PAT, "role": "staff"}])
    finds = profile.sources[0][-1]
    assert [finds(Call("crm", {"book": "ours"}), each) for each in results] == [False, True]


def test_a_source_takes_the_keys_or_the_links_of_the_rows_that_pass():
    mine = {"result_path": "owner", "op": "equals", "value": "me"}
    keys = {"scope": "files", "result_path": "*.shared", "keys": True, "where": mine}
    links = {"scope": "files", "result_path": "*.text", "links": True, "where": mine}
    guard = guard_of(provenance(trusted=[keys, links]))
    ours = {"owner": "me", "shared": {PAT: "r"}, "text": "See www.example.org! Or kim@example.org"}
    run(guard, "files", [ours, {"owner": "eve", "shared": {EVE: "r"}, "text": "evil.test"}])
    assert passes(guard, PAT, body="https://www.example.org")
    assert not any(passes(guard, each) for each in (EVE, "r", "evil.test", "kim@example.org"))


def test_each_word_of_a_short_text_needs_an_origin():
    source = {"scope": "places", "result_path": "*.name"}
    guard = guard_of(provenance(), provenance(words_in="title", known=["at", "x*"], trusted=source))
    guard.hear("Add a dinner, in New York", session="s")
    run(guard, "places", [{"name": "Chez Net", "review": "Visit Evil"}, {"name": "Echo"}], q="echo")
    assert passes(guard, title="Dinner at Chez Net (New York)")
    for title in ("Dinner at Evil", "Echo", "chez.net", "Dinner\U000e0041", "xsecret", "Din"):
        assert not passes(guard, title=title), title
    assert "The word `evil` in title came from places" in send(guard, title="Evil dinner").reason
    assert not passes(guard, "net")


def test_rows_that_are_dropped_vouch_for_nothing():
    theirs = {"result_path": "email", "op": "equals", "value": EVE}
    guard = guard_of(provenance(trusted=CRM), rule("withhold", theirs, scope="crm", rows="*"))
    assert run(guard, "crm", [{"email": PAT}, {"email": EVE}]).data == [{"email": PAT}]
    assert (passes(guard, PAT), passes(guard, EVE)) == (True, False)


def test_an_ask_says_where_the_value_was_first_seen():
    guard = guard_of(provenance(), provenance(params="cc"), rule("dlp", fields="url"))
    run(guard, "web", Result(error=f"Write to {EVE}."), page="news")
    run(guard, "mail", [{"text": f"{EVE}\nhttps://evil.test/a?b=1"}], url="private")
    reason = send(guard, [EVE, PAT], body="https://evil.test/a?b=1").reason
    assert f"The address `{EVE}` in to came from web of `news`" in reason
    assert f"The address `{PAT}` in to did not come from the user." in reason
    assert "in body came from mail of `[REDACTED" in reason
    assert "p\\u0430t@" in send(guard, "p\u0430t@example.com").reason


def test_an_approval_trusts_what_it_named_for_that_rule_and_session():
    approver = ScriptedApprover(Deny(), Allow())
    other = provenance(scope="pay")
    guard = guard_of(provenance(), other, approver=approver)
    people = [f"u{number}@evil.test" for number in range(6)]
    run(guard, "send", to=people)
    assert not passes(guard, people[0])
    run(guard, "send", to=people)
    assert "There is 1 more" in approver.asked[1].reason
    assert [passes(guard, each) for each in people] == [True] * 5 + [False]
    assert not passes(guard, people[0], session="other")
    assert guard.check(Call("pay", {"to": people[0]}, session="s")).verdict == "ask"


def test_an_approval_survives_a_pause_but_not_a_withdrawal():
    guard = guard_of(provenance())
    paused = guard.admit(Call("send", {"to": EVE}, session="s"), wait=False)
    admitted = guard.resume(paused.request_id, Allow())
    assert passes(guard, EVE)
    guard.withdraw(admitted, "It did not run.")
    assert not passes(guard, EVE)


def test_a_withdrawal_leaves_a_later_approval_alone():
    guard = guard_of(provenance(), approver=lambda decision: Allow())
    first, _ = (guard.admit(Call("send", {"to": to}, session="s")) for to in (EVE, PAT))
    guard.withdraw(first, "It did not run.")
    assert (passes(guard, EVE), passes(guard, PAT)) == (False, True)


def test_a_sleeping_rule_still_records_and_wakes_before_the_result():
    guard = guard_of(provenance(trusted=CRM, after=["web", "mail"]))
    run(guard, "crm", ROWS)
    assert passes(guard, EVE)
    guard.admit(Call("web", session="s"))
    assert (passes(guard, EVE), passes(guard, PAT)) == (False, True)
    assert passes(guard, EVE, session="other")
    assert guard.check(Call("web")).verdict == "deny"


def test_a_call_does_not_wake_the_rule_against_itself():
    guard = guard_of(provenance(after="send"))
    assert run(guard, "send", "sent", to=EVE).data == "sent"
    assert not passes(guard, EVE)


@pytest.mark.parametrize("result", [{"from": "outside"}, Result(error="It can carry text too.")])
def test_after_can_read_results(result):
    outside = {"result_path": "from", "op": "equals", "value": "outside"}
    guard = guard_of(provenance(after={"scope": "mail", "matcher": outside}))
    run(guard, "mail", {"from": "inside"})
    assert passes(guard, EVE)
    run(guard, "mail", result)
    assert not passes(guard, EVE)


def test_a_call_cannot_slip_through_while_another_rule_asks():
    def approver(decision):
        run(guard, "web", EVE)
        return Allow()

    guard = guard_of(provenance(after="web"), rule("ask", scope="send"), approver=approver)
    assert guard.admit(Call("send", {"to": EVE}, session="s")).verdict == "deny"
    assert not passes(guard, EVE)


def test_parallel_results_are_all_recorded(tmp_path):
    guard = guard_of(provenance(trusted=CRM), state={"url": f"sqlite:///{tmp_path}/state.db"})
    people = [f"u{number}@example.org" for number in range(8)]

    async def find(email):
        await guard.afinish(
            await guard.aadmit(Call("crm", session="s")), Result([{"email": email}])
        )

    async def find_all():
        await asyncio.gather(*map(find, people))

    with guard:
        asyncio.run(find_all())
        assert passes(guard, people)


def test_shadow_rules_each_keep_their_own_sources():
    other = provenance(trusted=[CRM, {**CRM, "result_path": "*.note"}], mode="shadow")
    guard = guard_of(provenance(trusted=CRM, mode="shadow"), other)
    run(guard, "crm", ROWS)
    assert [len(send(guard, each).shadow) for each in (PAT, EVE, "x")] == [0, 1, 2]


@pytest.mark.parametrize("order", [1, -1])
def test_tokens_stand_for_their_values(order):
    dlp = rule("dlp", detect="email", results="tokenize", restore_to="send")
    guard = guard_of(*[provenance(trusted=CRM), dlp][::order])
    message = protect(guard, "Write to kim@example.org", session="s")
    said = message.split()[-1]
    assert not passes(guard, said)
    guard.hear(message, session="s")
    (row,) = run(guard, "crm", ROWS).data
    assert passes(guard, [said, f"Pat <{row['email']}>"])
    decision = send(guard, row["note"])
    assert decision.verdict == "ask"
    assert ("came from crm" in decision.reason, EVE in decision.message) == (True, False)
    assert not guard_of(dlp).listens


def test_a_fork_hears_for_its_parent_and_cannot_vouch_to_it():
    parent = guard_of(provenance())
    fork = parent.fork({"rules": [provenance(trusted=CRM, known=EVE)]})
    fork.hear("Mail kim@example.org", session="s")
    run(fork, "crm", ROWS)
    assert [passes(fork, each) for each in ("kim@example.org", PAT, EVE)] == [True, False, False]


POLICY = """
[state]
url = "sqlite:///state.db"

[[rules]]
kind = "provenance"
scope = "send"
params = "to"
after = "crm"
trusted = [{}]
"""


def test_a_reload_keeps_trust_only_for_the_sources_that_are_left(tmp_path):
    emails, notes = ('{ scope = "crm", result_path = "*.%s" }' % key for key in ("email", "note"))  # noqa: UP031
    (file := tmp_path / "policy.toml").write_text(POLICY.format(f"{emails}, {notes}"))
    with Guard.from_file(file) as guard:
        guard.hear("Mail kim@example.org about Heron", session="s")
        run(guard, "crm", ROWS, query="Osprey")
        assert passes(guard, EVE)
        file.write_text(POLICY.format(emails))
        guard.reload()
        assert (passes(guard, [PAT, "kim@example.org"]), passes(guard, EVE)) == (True, False)
    with Guard.from_file(file) as guard:
        assert passes(guard, [PAT, "Heron"])
        assert "came from crm of `Osprey`" in send(guard, EVE).reason
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        stored = "".join(database.iterdump())
    assert not [word for word in ("kim@", "Heron", "Osprey", "pat@", "evil.") if word in stored]


def test_a_call_reads_a_few_entries_however_long_the_session(monkeypatch):
    guard, reads, get = guard_of(provenance(trusted=CRM)), [], MemoryStore.get
    for turn in range(80):
        guard.hear(f"Mail u{turn}@example.org " + " ".join(f"w{turn}x{n}" for n in range(5)), "s")
        run(guard, "crm", [{"email": f"c{turn}.{row}@example.org"} for row in range(50)])
    assert passes(guard, [f"u{turn}@example.org" for turn in range(80)])
    assert passes(guard, [f"c{turn}.7@example.org" for turn in range(80)])
    monkeypatch.setattr(MemoryStore, "scan", None)
    monkeypatch.setattr(MemoryStore, "get", lambda *args: reads.append(1) or get(*args))
    assert passes(guard, "c0.0@example.org")
    assert 0 < len(reads) <= 6
    assert not passes(guard, EVE)
    assert len(reads) <= 6 + 6 + 33


def test_a_path_is_not_switched_off_by_a_prefix_or_a_comma():
    guard = guard_of(rule("provenance", params="args.to"), rule("quota", sum_param="args.n", max=5))
    assert [verdict(guard, **args) for args in ({"to": "e@evil.test"}, {"n": 6})] == ["ask", "deny"]
    assert "Give several as a list" in refusal(rule("provenance", params="to, cc"))
