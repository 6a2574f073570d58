"""The audit view in real Chromium, beside the CLI and what the log's generator knows."""

import contextlib
import csv
import io
import json
import re
import secrets
from collections import Counter
from datetime import datetime, timedelta
from urllib.parse import urlencode

import pytest

from support import team_log
from support.cli_fixtures import cli  # noqa: F401 (a fixture)
from support.postgres import postgres  # noqa: F401 (a fixture)

MARKUP = "<img src=x onerror=alert(1)>&tab=rules#"
COUNTS = ("allowed", "denied", "waiting", "asked")
ENDINGS = {"allow": "allowed", "deny": "denied", "waiting": "waiting"}
SINCE, UNTIL = ((team_log.BEGINNING + timedelta(days)).isoformat() for days in (2, 5.5))

FITS = {
    "session": lambda call, value: call.session == value,
    "user": lambda call, value: call.user == value,
    "tool": lambda call, value: call.story.tool == value,
    "rule": lambda call, value: call.story.rule == value,
    "verdict": lambda call, value: (
        call.story.asked if value == "ask" else call.story.ending == ENDINGS[value]
    ),
    "since": lambda call, value: call.time >= datetime.fromisoformat(value),
    "until": lambda call, value: call.time < datetime.fromisoformat(value),
    "q": lambda call, value: value in (call.city.lower(), call.session),
}
SEARCHES = [
    {},
    *({"session": name} for name in ("run-1", "run-10")),
    {"user": "ann"},
    {"tool": "read"},
    *({"rule": name} for name in ("refunds", "trial")),
    *({"verdict": name} for name in ("allow", "deny", "waiting", "ask")),
    {"since": SINCE, "until": UNTIL},
    *({"q": word} for word in ("zürich", "run-1")),
    {"user": "anna", "tool": "refund", "verdict": "deny", "since": SINCE},
]


@pytest.fixture(scope="module")
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture(scope="module")
def context(browser):
    return browser.new_context(viewport={"width": 1280, "height": 900}, timezone_id="Asia/Tokyo")


@pytest.fixture
def page(context):
    page, problems = context.new_page(), []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda line: "Content Security" in line.text and problems.append(line.text))
    yield page
    page.close()
    assert problems == []


@contextlib.contextmanager
def team_site(site_class, folder, count, url=None):
    """A running inbox, whose `calls` are in a log of `count` records: files, or the store."""
    state = f'[state]\nurl = "{url}"\nkey = "{secrets.token_hex(32)}"\n' if url else ""
    log = f'[[rules]]\nid = "log"\nkind = "audit"\nscope = "*"\nto = "{"store" if url else "file"}"'
    with contextlib.closing(site_class(folder, rules=f"{state}{log}\n{team_log.RULES}")) as site:
        lines, head, site.calls = team_log.generate(count)
        if url and url.startswith("postgresql"):
            team_log.copy_to_postgres(url, site.guard.shared, lines, head)
        elif url:
            team_log.write_store(site.guard.shared, lines, head)
        else:
            team_log.write_files(folder / "audit.jsonl", lines)
        yield site.start()


@pytest.fixture(scope="module")
def team(running_site, tmp_path_factory):
    with team_site(type(running_site), tmp_path_factory.mktemp("team"), 608) as site:
        yield site


def enter(page, site, **search):
    page.goto(f"{site.url}#token={site.tokens['kim']}")
    page.wait_for_selector("body.known")
    visit(page, **search)


def visit(page, **search):
    """Go to a search. The page has seen the new address by the time that this returns."""
    page.evaluate(
        "hash => (history.pushState(null, '', hash), dispatchEvent(new Event('hashchange')))",
        f"#audit?{urlencode(search)}",
    )


def settled(page):
    page.wait_for_selector("#findings[aria-busy=false]", timeout=120_000)
    return page


def found_by(site, search):
    fits = (each for each in site.calls if all(FITS[k](each, v) for k, v in search.items()))
    return list(fits)


def true_counts(calls):
    counts = Counter(each.story.ending for each in calls)
    counts["asked"] = sum(each.story.asked for each in calls)
    return [counts[name] for name in COUNTS]


def counts_shown(page):
    texts = settled(page).locator(".total strong").all_text_contents()
    return [int(text.replace(",", "")) for text in texts]


def numbers_shown(page):
    previews = settled(page).locator("#findings .preview").all_text_contents()
    return [int(re.match(r"n: (\d+)", text)[1]) for text in previews]


def numbers_on_every_page(page):
    numbers = numbers_shown(page)
    while (following := page.locator(".pager .next")).count():
        address = following.get_attribute("href")
        following.click()
        page.wait_for_selector(f'.pager .next[href="{address}"]', state="detached")
        numbers += numbers_shown(page)
    return numbers


def rules_shown(page):
    headers = settled(page).locator(".rules thead th").all_text_contents()[1:]
    return {
        row.locator("a").text_content(): dict(
            zip(headers, row.locator("td").all_text_contents(), strict=True)
        )
        for row in page.locator(".rules tbody tr").all()
    }


def exported(page, name):
    with page.expect_download(timeout=120_000) as download:
        page.get_by_role("button", name=f"Export as {name}").click()
    return download.value.path().read_text("utf-8")


def check_agreement(page, site, cli):  # noqa: F811
    def from_cli(command, search, layout):
        options = (f"--{'search' if name == 'q' else name}={text}" for name, text in search.items())
        outcome = cli("audit", command, "-p", site.policy, *options, "--format", layout)
        assert outcome.status == 0, outcome.err
        return outcome

    enter(page, site)
    for search in SEARCHES:
        visit(page, **search)
        calls, shown = found_by(site, search), counts_shown(page)
        (stats,) = from_cli("stats", search, "json").records
        assert shown == [stats[name] for name in COUNTS] == true_counts(calls), search
        assert numbers_shown(page) == [each.number for each in calls[::-1][:100]], search
        heights = "bars => bars.reduce((sum, bar) => sum + bar.height.baseVal.value, 0)"
        assert page.locator(".chart rect").evaluate_all(heights) == len(calls), search

    search = {"session": "run-1"} if len(site.calls) > 1000 else {}
    numbers = [each.number for each in found_by(site, search)]
    visit(page, **search)
    assert len(numbers) > 200
    assert numbers_on_every_page(page) == numbers[::-1]
    # An export has all that matches, whichever page it is made from.
    lines, table = exported(page, "JSON Lines"), exported(page, "CSV")
    assert [json.loads(line)["args"]["n"] for line in lines.splitlines()] == numbers
    assert [json.loads(row["args"])["n"] for row in csv.DictReader(io.StringIO(table))] == numbers
    assert lines == from_cli("calls", search, "jsonl").out
    assert table == from_cli("calls", search, "csv").out

    visit(page, tab="timeline", session="run-1")
    in_session = found_by(site, {"session": "run-1"})
    assert numbers_on_every_page(page) == [each.number for each in in_session]

    visit(page, tab="rules")
    shown = rules_shown(page)
    assert shown.keys() == {"(default)", "deploys", "refunds", "refunds-large", "trial", "idle"}
    for rule in shown.keys() - {"(default)"}:
        stories = [each.story for each in found_by(site, {"rule": rule})]
        ends = Counter((each.answer, each.ending) for each in stories)
        truth = {
            "Fired": len(stories),
            "Denied": sum(each.ending == "denied" for each in stories),
            "Asked": sum(each.asked for each in stories),
            "Approved": ends["person", "allowed"],
            "Rejected": ends["person", "denied"],
            "By “always”": ends["standing", "allowed"],
            "Timed out": ends["timeout", "denied"],
            "Would deny": len(stories) * (rule == "trial"),
        }
        assert {name: int(shown[rule][name].replace(",", "")) for name in truth} == truth, rule


def test_the_page_and_the_cli_count_what_was_written(page, team, cli):  # noqa: F811
    check_agreement(page, team, cli)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["file", "sqlite", "postgresql"])
def test_they_agree_on_30008_records(page, running_site, tmp_path, request, cli, place):  # noqa: F811
    url = {"file": None, "sqlite": "sqlite:///state.db"}.get(place)
    if place == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    with team_site(type(running_site), tmp_path, 30_008, url) as site:
        assert {each.session for each in site.calls} == set(team_log.SESSIONS)
        assert "30,008 records" in cli("audit", "verify", "-p", site.policy).out
        check_agreement(page, site, cli)


def test_a_search_lives_in_the_address(page, team, expect):
    def expect_search(**search):
        expect(page.locator(".total strong")).to_have_text(
            list(map(str, true_counts(found_by(team, search))))
        )

    filters = page.locator("#audit-filters")
    page.goto(f"{team.url}#audit?user=ann")
    page.get_by_label("Token").fill(team.tokens["kim"])
    page.keyboard.press("Enter")
    expect_search(user="ann")
    filters.get_by_label("Tool").press_sequentially("refund")
    expect_search(user="ann", tool="refund")
    filters.get_by_label("Time").select_option("custom")
    filters.get_by_label("From").fill("2026-03-03T09:00")  # In Tokyo.
    expect_search(user="ann", tool="refund", since=SINCE)
    page.reload()
    expect(filters.get_by_label("From")).to_have_value("2026-03-03T09:00")
    expect_search(user="ann", tool="refund", since=SINCE)
    page.go_back()
    expect_search(user="ann", tool="refund")
    page.go_back()  # One step, however many letters were typed.
    expect(filters.get_by_label("Tool")).to_have_value("")
    expect_search(user="ann")
    page.locator(".calls").get_by_role("link", name="deploys").first.click()
    expect_search(user="ann", rule="deploys")
    page.locator(".calls .session a").first.click()
    expect(page.locator(".overview h2")).to_have_text(
        found_by(team, {"user": "ann", "rule": "deploys"})[-1].session
    )
    visit(page, since="soon")
    expect(page.locator("#findings .error")).to_contain_text("is not a time")


def test_old_rows_are_never_shown_under_a_new_filter(page, team, expect):
    enter(page, team)
    rows, held = settled(page).locator(".calls li"), []
    page.route(re.compile("user=ann&"), lambda route: held.append(route))
    user = page.locator("#audit-filters").get_by_label("User")
    with page.expect_request(re.compile("user=ann&")):
        user.fill("ann")
        assert (rows.count(), page.locator(".total").count()) == (0, 0)
    user.fill("bob")
    wanted = true_counts(found_by(team, {"user": "bob"}))
    assert counts_shown(page) == wanted
    held[0].fulfill(json=team.send("/api/audit?user=ann").data)
    page.evaluate("fetch('icon.svg').then(() => new Promise(requestAnimationFrame))")
    assert counts_shown(page) == wanted


def test_a_first_build_shows_its_progress(page, team, expect):
    held = []
    enter(page, team)
    settled(page).route(re.compile("api/audit"), lambda route: held.append(route))
    with page.expect_request(re.compile("api/audit")):
        visit(page, user="bob")
    page.evaluate("0")
    with page.expect_request(re.compile("api/audit")):
        held[0].fulfill(json={"indexing": {"done": 1, "total": 4}})
    expect(page.get_by_role("progressbar")).to_have_js_property("position", 0.25)
    held[1].continue_()
    assert counts_shown(page) == true_counts(found_by(team, {"user": "bob"}))


def test_the_rule_that_only_wastes_time_stands_out(page, team, expect):
    page.set_viewport_size({"width": 360, "height": 700})
    enter(page, team, tab="rules")
    expect(page.locator("#findings .reason")).to_contain_text(["approved deploys"])
    expect(page.locator(".rules tr", has_text="idle")).to_contain_text("never fired")
    page.get_by_role("button", name="Approval rate").press("Enter")
    expect(page.locator(".rules tbody th a").first).to_have_text("deploys")
    expect(page.locator("[aria-sort=descending] button")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".rules tbody th a").last).to_have_text("deploys")
    visit(page, tab="rules", verdict="allow")  # This hides the rejections of refunds.
    assert settled(page).locator(".wasteful, #findings .reason").count() == 0
    for tab in ("rules", "timeline", ""):
        visit(page, tab=tab, session="run-2", since=team_log.BEGINNING.isoformat())
        assert settled(page).evaluate("document.documentElement.scrollWidth") <= 360


def test_a_timeline_shows_each_ending_as_what_it_is(page, site, expect):
    def call(tool, number):
        return site.call(tool, {"n": number}, MARKUP)

    call(MARKUP, MARKUP)
    call("forbidden", 1)
    always = site.ask("risky_tool", {"n": 2}, MARKUP)
    site.answer(always, always=True)
    call("risky_tool", 2), call("risky_tool", 2)
    site.send(f"/api/requests/{always}/revoke", {}, who="lee")
    site.answer(site.ask("risky_tool", {"n": 3}, MARKUP), "rejected")
    call("risky_tool", 3), call("risky_tool", 4), call("risky_tool", 4)
    enter(page, site, session=MARKUP)
    page.locator(".calls .session a").first.click()
    expect(page.locator(".overview h2")).to_have_text(MARKUP)
    expect(page.locator(".timeline .badge")).to_have_text(
        ["allowed", "denied", "approved", "allowed", "revoked", "rejected", "waiting"]
    )
    expect(page.locator(".answered")).to_contain_text(
        ["Approved by kim", "earlier “always” by kim", "revoked by lee", "Rejected by kim", "Held"]
    )
    expect(page.locator(".timeline li").nth(2)).to_contain_text("risky: It cannot be undone.")
    page.locator(".timeline summary").first.press("Enter")
    expect(page.locator(".timeline .opened pre")).to_have_text(MARKUP)
    assert page.locator("#findings img").count() == 0


def test_a_timeout_is_nobodys_answer(page, team, expect):
    late = next(each for each in team.calls if each.story.answer == "timeout")
    enter(page, team, tab="timeline", session=late.session)
    step = page.locator(".timeline li", has_text=f"n: {late.number},")
    expect(step.locator(".badge")).to_have_text("timed out")
    expect(step.locator(".answered")).to_have_text("Timed out after 20 s: nobody answered")
