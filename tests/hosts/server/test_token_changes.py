"""A token that is replaced while the inbox runs, seen from a page that is already open."""

import secrets

from toolveto_approvals.identity import token_digest


def test_an_open_page_is_signed_out_when_its_token_is_revoked(browser, new_site):
    from playwright.sync_api import expect

    site, new = new_site().start(), secrets.token_urlsafe()
    request_id = site.ask("refund")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{site.url}#token={site.tokens['kim']}")
        approve = page.get_by_role("button", name="Approve", exact=True)
        expect(approve).to_be_enabled(timeout=30_000)
        old = token_digest(site.tokens["kim"])
        site.policy.write_text(site.policy.read_text().replace(old, token_digest(new)))
        expect(page.get_by_label("Token")).to_be_visible(timeout=30_000)
        expect(approve).to_be_hidden()
        assert site.answer(request_id).status == 401
        page.get_by_label("Token").fill(new)
        page.keyboard.press("Enter")
        expect(approve).to_be_enabled(timeout=30_000)
    assert site.answer(request_id, who=new).status == 200
