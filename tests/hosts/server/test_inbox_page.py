"""The page, in real Chromium."""

import re

import pytest

from support import ROOT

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
    expect(page.locator(".answer")).to_contain_text("not in a group")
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


def test_the_audit_log_is_searched_and_charted(page, site, expect):
    for tool in ("read", "read", "forbidden"):
        site.call(tool, {"path": "Haystack"})
    site.ask("risky_tool", {"path": "Haystack"})
    site.call("read", {"path": "elsewhere"})
    enter(page, site)
    page.get_by_role("link", name="Audit log").click()
    page.get_by_label("Search").fill("haystack")
    expect(page.locator(".total")).to_have_text(["2Allowed", "1Asked", "1Denied"])
    expect(page.locator(".extent")).to_contain_text("newest 10,000 records")
    page.get_by_label("Verdict", exact=True).select_option("deny")
    expect(page.locator("#findings summary strong")).to_have_text(["forbidden"])
    expect(page.locator(".chart rect")).to_have_class(["deny"])
    assert site.send("/api/audit?q=haystack+allowed").data["found"] == 2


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
