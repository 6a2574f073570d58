"""The page, in real Chromium."""

import asyncio
import functools
import json
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ROOT
from toolveto import Call, Guard
from toolveto_approvals.contact import contact_human
from toolveto_approvals.requests import Asker, Person

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture(scope="module")
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture(scope="module")
def context(browser):
    return browser.new_context(viewport={"width": 1280, "height": 900})


@pytest.fixture
def page(context):
    page, problems = context.new_page(), []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda line: "Content Security" in line.text and problems.append(line.text))
    yield page
    page.close()
    assert problems == []


def enter(page, site, who="kim"):
    page.goto(f"{site.url}#token={site.tokens[who]}")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_the_source_never_parses_text_as_markup():
    files = list((ROOT / "hosts/server/src/toolveto_server/_inbox/page").glob("*.js"))
    sinks = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|eval\(")
    assert files
    assert [file.name for file in files if sinks.search(file.read_text("utf-8"))] == []


def test_signing_in_and_out(page, site, expect):
    site.ask("refund")
    page.goto(site.url)
    page.get_by_label("Token").fill("guess")
    page.keyboard.press("Enter")
    expect(page.locator("#sign-in-error")).to_contain_text("not known")
    page.get_by_label("Token").fill(site.tokens["lee"])
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_contain_text("finance")
    expect(button(page, "Approve")).to_be_disabled()
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_a_request_appears_and_is_approved_always_then_revoked(page, site, expect):
    site.call("read_notes", {"path": "notes.txt"}, "mouse")
    enter(page, site)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert "token" not in page.url
    request = site.ask("risky_tool", {"n": 1}, "mouse")
    expect(page.locator(".reason")).to_contain_text(re.compile("cannot be undone.*rule risky"))
    expect(page.locator("article .clock")).to_have_text(re.compile(r"\d:\d\d left"))
    expect(page.locator(".recent")).to_contain_text("notes.txt")
    page.get_by_label("Always").check()
    button(page, "Approve").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert site.outcome(request) == ("approved", "kim", "")
    assert site.call("risky_tool", {"n": 1}, "mouse").verdict == "allow"
    page.get_by_role("link", name="History").click()
    button(page, "Revoke").click()
    expect(button(page, "Revoked")).to_be_visible()
    assert site.call("risky_tool", {"n": 1}, "mouse").verdict == "ask"


def test_news_moves_nothing_and_keys_answer_what_is_shown(page, site, expect):
    first, second = site.ask("risky_first"), site.ask("risky_second")
    enter(page, site)
    expect(page.locator(".row")).to_have_count(2)
    page.keyboard.type("jcare you ")
    targets = [button(page, "Approve"), page.locator(".row").nth(1)]
    places = [each.bounding_box() for each in targets]
    urgent = site.submit(tool="urgent", priority=9)
    site.answer(first, who="lee")
    expect(page.locator(".row")).to_contain_text(["approved", "risky_second", "urgent"])
    assert [each.bounding_box() for each in targets] == places
    page.keyboard.type("sure?")
    page.keyboard.press("Escape")
    expect(button(page, "Reject")).to_be_enabled()
    page.keyboard.down("r")
    expect(page.locator("article h2")).to_have_text("urgent")
    assert site.outcome(second) == ("rejected", "kim", "are you sure?")
    expect(button(page, "Reject")).to_be_enabled()
    page.keyboard.down("r")  # Still held, so it repeats.
    page.keyboard.press("a")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert site.outcome(urgent)[0] == "approved"


def test_a_double_click_or_stray_typing_approves_nothing(page, site, expect):
    site.ask(), site.ask()
    enter(page, site)
    # Each in one turn of the page's loop, so that the machine's speed does not matter.
    for act in (
        "document.querySelectorAll('.row')[1].click()",
        "document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'w', bubbles: true}))",
    ):
        expect(button(page, "Approve")).to_be_enabled()
        assert page.evaluate(f"() => ({act}, document.querySelector('.approve').disabled)")


@pytest.mark.parametrize("typed", ["safe?", "jam", "are you sure", "sa", "aa", "aaa", "a ", "ar"])
def test_a_word_of_shortcut_letters_answers_nothing(page, site, expect, typed):
    request = site.ask()
    enter(page, site)
    expect(button(page, "Approve")).to_be_enabled()
    assert page.evaluate(
        """typed => {
            for (const key of typed)
                document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}));
            return document.querySelector('.approve').disabled;
        }""",
        typed,
    )
    button(page, "Reject").click()  # Waits for longer than a key's answer would.
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert site.outcome(request)[0] == "rejected"


def test_bare_spaces_are_marked_and_paths_keep_their_order(page, site, expect):
    args = {"to": " a b  ", "blank": "   ", "old": "b ", "new": "b", "名前": "אב/12/גד/34"}
    request = site.ask("risky_tool", args)
    enter(page, site)
    expect(page.locator(".path")).to_have_css("unicode-bidi", "bidi-override")
    assert page.locator(".spaces").all_text_contents() == [" ", "  ", "   ", " "]
    expect(page.locator(".field .name").last).to_have_text('"名前"')
    site.answer(request)


def test_arguments_are_whole_and_only_text(page, site, expect):
    command, long = 'rm -rf "$HOME/a b" && echo \'it # \n\\', "x" * 100_000 + "end"
    args = {
        "command": command,
        "sql": "DELETE FROM t -- all",
        "edits": [{"old_string": "a\nb\nc", "new_string": "a\nB\nc\nd"}],
        MARKUP: MARKUP,
        "hidden": "a\u202eb\u200b\r\x1b\U000e0041\ud800\xa0\ufe0f",
        "long": long,
        "id": 2**63 + 1,
    }
    request = site.ask(f"risky_{MARKUP}", args)
    enter(page, site)
    expect(page.locator("article h2")).to_have_text(f"risky_{MARKUP}")
    assert page.locator("article img, article b, .row img").count() == 0
    assert page.locator("pre.code").all_text_contents() == [command, args["sql"]]
    assert page.locator(".keyword").all_text_contents() == ["rm", "echo", "DELETE", "FROM"]
    assert page.locator(".diff .removed").all_text_contents() == ["b"]
    assert page.locator(".diff .added").all_text_contents() == ["B", "d"]
    assert page.locator(".field pre").all_text_contents() == [
        MARKUP,
        "aU+202EbU+200BU+000DU+001BU+E0041U+D800U+00A0U+FE0F",
        long,
        "9223372036854775809",
    ]
    expect(button(page, "Approve")).to_be_enabled()
    page.keyboard.press("a")  # The end has not been seen, so this only scrolls there.
    expect(button(page, "Reject")).to_be_in_viewport()
    expect(button(page, "Reject")).to_be_enabled()
    page.keyboard.press("r")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert site.outcome(request)[0] == "rejected"


def test_a_long_edit_opens_at_its_changes(page, site, expect):
    old = [f"line {number} = compute(first, second)" for number in range(300)]
    one_word = [*old[:149], old[149].replace("first", "secret"), *old[150:]]
    scattered = [f"{line}!" if number % 10 == 0 else line for number, line in enumerate(old)]
    long_line = "word " * 3000
    for before, after in [
        (old, one_word),
        (old, scattered),
        ([f"{long_line}yes {long_line}"], [f"{long_line}no {long_line}"]),
    ]:
        site.ask(
            "risky_edit", {"old_string": "\r\n".join(before), "new_string": "\r\n".join(after)}
        )
    enter(page, site)
    marks, notice = page.locator(".diff mark"), page.locator(".out-of-sight")
    expect(marks).to_have_text(["first", "secret"])
    for each in (marks.first, marks.last, button(page, "Approve")):
        expect(each).to_be_in_viewport(ratio=1)
    expect(notice).to_be_hidden()
    expect(page.locator(".caption")).to_contain_text("+1 · CRLF")
    assert page.locator(".invisible, .ending").count() == 0
    button(page, "Show 146 unchanged lines").click()
    button(page, "Show 147 unchanged lines").click()
    assert page.locator(".diff .same, .diff .added").count() == 300
    button(page, "Approve").scroll_into_view_if_needed()
    expect(notice).to_have_text("Some changes are out of sight")
    expect(notice).to_be_in_viewport()
    notice.click()
    expect(marks.first).to_be_in_viewport()

    page.locator(".row").nth(1).click()
    expect(marks).to_have_text(["!"] * 30)
    button(page, "Approve").scroll_into_view_if_needed()
    expect(notice).to_be_in_viewport()

    page.locator(".row").nth(2).click()
    expect(marks).to_have_text(["yes", "no"])
    expect(button(page, "Approve")).to_be_in_viewport()
    expect(notice).to_be_hidden()

    page.set_viewport_size({"width": 360, "height": 500})
    button(page, "← All requests").click()
    page.locator(".row").nth(2).click()
    expect(marks.first).to_be_in_viewport()


def test_a_diff_keeps_all_of_both_sides_with_the_fewest_changes(page, site):
    chance = random.Random(1)
    pairs = [[chance.choices("abc", k=chance.randrange(9)) for _ in "ab"] for _ in range(300)]
    lines = list(map(str, range(5000)))
    pairs += [[lines, ["top", *lines[1:-1], "end"]], [lines, lines[::-1]]]
    page.goto(site.url)
    diffs = page.evaluate(
        """async pairs => {
            const { diffLines } = await import("./diff.js");
            const text = (lines, absent) => lines.filter(l => l.kind !== absent).map(l => l.text);
            return JSON.stringify(JSON.parse(pairs).map(pair => {
                const lines = diffLines(...pair.map(side => side.join("\\n")));
                return [text(lines, "added"), text(lines, "removed"), lines.length];
            }));
        }""",
        json.dumps(pairs),
    )
    diffs = json.loads(diffs)
    assert [each[:2] for each in diffs] == pairs

    @functools.cache
    def shortest(old, new):
        if not (old and new):
            return len(old + new)
        if old[0] == new[0]:
            return 1 + shortest(old[1:], new[1:])
        return 1 + min(shortest(old[1:], new), shortest(old, new[1:]))

    expected = [shortest(*map("".join, pair)) for pair in pairs[:-2]]
    assert [each[2] for each in diffs[:-1]] == [*expected, 5002]


def test_only_characters_that_hide_something_are_flagged(page, site, expect):
    england = "\U0001f3f4\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f"
    family = "\U0001f468\u200d\U0001f469\u200d\U0001f467"
    emoji = f"{family} \u2764\ufe0f \u2b50\ufe0f 1\ufe0f\u20e3 \U0001f1ef\U0001f1f5 {england}"
    args = {
        "plain": f"{emoji}\r\nsecond\r\n",
        "hiding": "a\rb c\u200dd \U0001f3f4\U000e0068\U000e007f \u2764\ufe0f\ufe0f",
        "command": "ls\r\npwd",
        "endings": {"old": "kept\r\nchanged\r\nlast", "new": "kept\r\nchanged\nlast"},
        "selector": {"old": "I \u2764 it", "new": "I \u2764\ufe0f it"},
        "beside": {"old": f"{emoji} one", "new": f"{emoji} two"},
    }
    site.ask("risky_tool", args)
    enter(page, site)
    codes = ["U+000D", "U+200D", "U+E0068", "U+E007F", "U+FE0F", "U+FE0F"]
    expect(page.locator("article .invisible")).to_have_text(codes)
    assert page.locator(".block pre").first.text_content() == args["plain"]
    expect(page.locator(".code .ending")).to_have_text("CRLF")
    expect(page.locator(".diff div:has(.ending)")).to_have_text(["changedCRLF", "changedLF"])


def test_a_phone_goes_back_to_the_same_place_in_the_list(page, site, expect):
    page.set_viewport_size({"width": 360, "height": 700})
    requests = [site.submit(tool=f"tool_{number}") for number in range(1, 51)]
    enter(page, site)
    row = page.locator(".row", has_text="tool_31")
    row.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    assert place > 1000
    for go_back in (
        button(page, "← All requests").click,
        page.go_back,
        button(page, "Reject").click,
    ):
        row.click()
        expect(page.locator("article h2")).to_have_text("tool_31")
        expect(page.locator("article h2")).to_be_in_viewport()
        assert page.url.endswith(f"#pending?request={requests[30]}")
        go_back()
        expect(page.locator(".row", has_text="tool_32")).to_be_in_viewport()
        expect(page).not_to_have_url(re.compile("request="))
        assert page.evaluate("scrollY") == place
    assert site.outcome(requests[30])[0] == "rejected"


def test_a_link_shows_its_own_request_after_signing_in(page, site, expect):
    site.ask("risky_other")
    closed = site.ask("risky_linked")
    site.answer(closed, "rejected", who="lee")
    page.goto(f"{site.url}#pending?request={closed}")
    page.get_by_label("Token").fill(site.tokens["kim"])
    page.keyboard.press("Enter")
    expect(page.locator("article h2")).to_have_text("risky_linked")
    expect(page.locator(".answer")).to_contain_text("rejected by lee")
    page.goto(f"{site.url}#pending?request=unknown")
    expect(page.locator("#toast")).to_contain_text("no request has the id")
    expect(page.locator("article")).to_have_count(0)


def test_requests_that_are_not_this_persons_are_marked_and_not_counted(page, site, expect):
    def ask(tool, user):
        return site.guard.admit(Call(tool, session=tool, user=user), wait=False).request_id

    site.submit(tool="for_legal", asks=[Asker("law", "It binds us.", approvers=["legal"])])
    own, shared = ask("refund", "kim"), ask("wire", "ann")
    enter(page, site)
    expect(page.locator("#count")).to_have_text("1")
    expect(page.locator("#queue-title")).to_have_text("1 of 3 waiting for you")
    expect(page.locator(".row.not-mine .note")).to_have_text(
        [re.compile("legal"), re.compile("own")]
    )
    expect(page.locator("article .story")).to_have_text("0 of 2 approvals.")
    button(page, "Approve").click()
    expect(page.locator("article .story")).to_have_text("1 of 2 approvals, by kim.")
    expect(page.locator(".refusal")).to_contain_text("You have approved it")
    expect(page.locator("#count")).to_have_text("0")
    expect(button(page, "Reject")).to_be_enabled()
    expect(button(page, "Approve")).to_be_disabled()
    assert [site.answer(each).status for each in (own, shared)] == [403, 403]
    assert site.answer(shared, who="lee").status == 200
    expect(page.locator(".answer")).to_contain_text("approved by kim and lee")


def test_approving_for_a_program_that_died_says_that_nothing_ran(page, site, expect):
    program = (
        "import sys, threading; from toolveto import Call, Guard\n"
        "guard = Guard.from_file(sys.argv[1])\n"
        "threading.Thread(target=guard.admit, args=[Call('risky_orphan', session='a')]).start()\n"
        "guard.admit(Call('risky_orphan', session='b'))"
    )
    enter(page, site)
    with subprocess.Popen([sys.executable, "-c", program, site.policy]) as agent:
        try:
            expect(page.locator("#count")).to_have_text("2")
        finally:
            agent.kill()
    (waiter,) = site.ledger.pending()[0].waiters
    site.ledger.give_sign_of_life(waiter)
    button(page, "Approve").click()
    expect(page.locator(".row")).to_have_count(1)
    # The program's last sign of life lapses, as it would by itself within seconds.
    site.guard.shared.transact("inbox", lambda state: state.delete(f"waiter {waiter}"))
    expect(page.locator("#toast")).to_contain_text("Nothing ran")
    expect(page.locator("article .story")).to_contain_text("Nobody is waiting any more")
    expect(page.locator("#count")).to_have_text("0")
    button(page, "Approve").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    expect(page.locator("#toast")).to_contain_text("Nothing ran")
    page.goto(f"{site.url}#history?q=risky_orphan")
    expect(page.locator(".closed-requests .note")).to_have_text(["nothing ran, by kim"] * 2)


def test_history_tells_what_became_of_each_request(page, site, expect):
    site.submit(tool="risky_told_late", seconds=0.001)
    site.answer(site.ask("risky_told_used", session="told"))
    site.call("risky_told_used", session="told")
    site.answer(site.ask("risky_told_unused", session="told"))
    always = site.ask("risky_told_always", session="told")
    site.answer(always, always=True)
    for _ in range(3):
        assert site.call("risky_told_always", session="told").verdict == "allow"
    assert site.send(f"/api/requests/{always}/revoke", {}, who="lee").data["revoked"] == always
    (log,) = site.folder.rglob("audit*.jsonl")
    logged = json.loads(log.read_text().splitlines()[-1])
    assert (logged["event"], logged["request_id"], logged["approver"]) == (
        "revocation",
        always,
        "lee",
    )
    damaged = site.ask("risky_told_damaged")
    site.answer(damaged)
    site.guard.shared.transact("inbox", lambda state: state.set(f"request {damaged}", {}))
    enter(page, site)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.goto(f"{site.url}#history?q=risky_told")
    rows, time = page.locator(".closed-requests .entry"), r"\d\d:\d\d:\d\d"
    expect(rows.locator(".badge")).to_have_text(["revoked", "approved", "approved", "timed out"])
    expect(rows.locator(".note")).to_have_text(
        ["by lee", "not used yet, by kim", "by kim", "no answer"]
    )
    for row in rows.all():
        row.locator("summary").click()
    stories = [
        f"always, by kim at {time}.*decided 2 later calls.*revoked by lee at {time}",
        "Not used yet: it runs when the agent tries again",
        f"The approval was used at {time}",
        f"^It timed out at {time}, with no answer. Nothing ran.$",
    ]
    expect(rows.locator(".story")).to_have_text(list(map(re.compile, stories)))


def test_history_is_ordered_by_answer_and_has_search_and_pages(page, site, expect):
    oldest = site.submit(tool="paged_oldest")
    for number in range(205):
        site.ledger.answer(site.submit(tool=f"paged_{number}"), "rejected", Person("lee"))
    site.answer(oldest, comment="Worth the Wait")
    enter(page, site)
    page.get_by_role("link", name="History").click()
    titles, search = page.locator(".closed-requests summary strong"), page.get_by_label("Find in")
    expect(titles.first).to_have_text("paged_oldest")
    search.fill("paged_")
    expect(page).to_have_url(re.compile(r"#history\?q=paged_$"))
    expected = ["paged_oldest", *(f"paged_{number}" for number in reversed(range(205)))]
    for start in range(0, len(expected), 50):
        if start:
            page.get_by_role("link", name="Older").click()
        expect(titles).to_have_text(expected[start : start + 50])
    expect(page.get_by_role("link", name="Older")).to_have_count(0)

    slow = []
    page.route(re.compile(r"api/history\?q=paged_1&"), lambda route: slow.append(route))
    with page.expect_request(re.compile("q=paged_1&")):
        search.fill("paged_1")
        assert titles.count() == 0
    search.fill("worth the wait")
    expect(titles).to_have_text(["paged_oldest"])
    with page.expect_request_finished():
        slow[0].continue_()
    page.evaluate("fetch('icon.svg').then(response => response.text())")  # The late answer is read.
    assert titles.all_text_contents() == ["paged_oldest"]
    assert len(site.send("/api/history").data["requests"]) == 200
    for query in ("limit=0", "limit=201", "limit=x", "before=x"):
        assert site.send(f"/api/history?{query}").status == 400


def test_options_that_are_masked_alike_can_be_told_apart(page, site, expect):
    masking = '[[rules]]\nkind = "dlp"\nscope = "*"\ndetect = ["email"]'
    policy = site.folder / "masking.toml"
    policy.write_text(f'[approvals]\nvia = "inbox"\ntimeout_seconds = 30\n{masking}')
    options = ["Mail ann@example.org", "Mail bob@example.org"]
    with Guard.from_file(policy) as guard, ThreadPoolExecutor(1) as thread:
        asked = thread.submit(asyncio.run, contact_human(guard)("Whom?", "decision", options))
        enter(page, site)
        expect(page.locator(".option")).to_have_count(2)
        first, second = page.locator(".option").all_text_contents()
        assert first != second
        assert "bob@example.org" not in second
        page.locator(".option").last.click()
        assert asked.result()["answer"] == options[1]


def test_the_local_user_answers_a_hook_under_a_policy_with_no_inbox(page, new_site, expect, hooks):
    site = new_site(named=False)
    site.policy.write_text('[[rules]]\nkind = "allowlist"\nscope = "*"')
    page.goto(site.start().url)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert "has no inbox" in (site.folder / "stderr.txt").read_text()
    request = hooks.submit()
    expect(page.locator("article pre.code")).to_have_text("git reset --hard")
    button(page, "Approve").click()
    expect(page.locator("#toast")).to_contain_text("when the agent tries again")
    assert hooks.ledger.get(request).status == "approved"
    page.get_by_role("link", name="History").click()
    expect(page.locator(".closed-requests .preview")).to_have_text("git reset --hard")


def test_questions_are_answered_on_a_phone(page, site, expect):
    page.set_viewport_size({"width": 360, "height": 700})
    choice = site.submit(sort="decision", args={"question": "W" * 300, "options": ["red", "blue"]})
    words = site.submit(sort="input", args={"question": "Which name?", "options": []})
    enter(page, site)
    page.locator(".row").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_label("Comment").fill("after five")
    button(page, "red").click()
    expect(page.locator(".answer .error")).to_contain_text("without the comment")
    page.get_by_label("Comment").fill("")
    button(page, "blue").click()
    page.locator(".row", has_text="Which name?").click()
    expect(button(page, "Approve")).to_have_count(0)
    page.get_by_label("Your answer").fill("Ada")
    button(page, "Send answer").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert site.outcome(choice) == ("answered", "kim", "blue")
    assert site.outcome(words) == ("answered", "kim", "Ada")


def test_a_comment_outlives_a_restart(page, new_site, expect):
    site = new_site().start()
    request = site.ask()
    enter(page, site)
    page.get_by_label("Comment").fill("Not yet.")
    site.kill()
    expect(page.locator("#trouble")).to_contain_text("does not answer")
    site.start(port=site.port)
    expect(page.locator("#trouble")).to_be_hidden()
    button(page, "Reject").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert site.outcome(request) == ("rejected", "kim", "Not yet.")
