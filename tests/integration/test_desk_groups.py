"""The expert settles groups of unfamiliar events in Chromium."""

from playwright.sync_api import expect

from tests.support.desk import sign_in, write_rows
from tests.support.texts import WORDS, tickets
from tests.support.waiting import until

MARKUP = "<b>x</b>"


def test_one_action_settles_a_kind_of_event_and_records_who_did(tmp_path, host, browser):
    def kinds():
        """The kind of each group, once the page is not waiting for the trainer."""
        expect(page.get_by_text("being grouped again")).to_have_count(0)
        page.wait_for_load_state()
        firsts = [group.locator(".words").first.inner_text() for group in page.locator(".group").all()]
        return [
            topic for text in firsts for topic, words in WORDS.items() if text.split()[2] in words.split()
        ]

    known = [{**row, "label": topic} for topic in ("billing", "bug") for row in tickets(topic, 60, 0)]
    write_rows(tmp_path / "examples.jsonl", known)
    (task := tmp_path / "task.toml").write_text(
        'name = "t"\nexamples = "examples.jsonl"\ninput.text = "text"'
    )
    strange = tickets("cooking", 30, 1) + tickets("travel", 30, 2)
    events = write_rows(
        tmp_path / "new.jsonl", [{**row, "text": f"{row['text']} {MARKUP}"} for row in strange]
    )
    with host(tmp_path, events, "--task", task) as run, browser.new_page() as page:
        sign_in(page, run.url, "eve", run.add_user("eve", "--role", "expert"))
        page.get_by_role("link", name="Unfamiliar").click()
        until(lambda: page.reload() and set(kinds()) == {"cooking", "travel"}, "the groups")
        expect(page.locator(".member").first).to_contain_text(MARKUP)
        page.get_by_role("button", name="Put it there").first.click()
        expect(page.get_by_role("heading")).to_contain_text("Nothing was saved")
        page.go_back()

        group = page.locator(".group").nth(kinds().index("cooking"))
        ticked = group.get_by_role("checkbox").count() - 1
        group.get_by_role("checkbox").last.uncheck()
        group.get_by_label("A new class").fill("New kind")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("Saved")
        assert set(kinds()) == {"travel"}
        assert run.totals()["outcomes"] == ticked

        page.get_by_role("button", name="Dismiss").first.click()
        expect(page.get_by_text("eve dismissed")).to_be_visible()
        assert (kinds(), run.totals()["outcomes"]) == ([], ticked)
        page.goto(f"{run.url}/labels?labeller=eve&label=New+kind")
        expect(page.locator(".past")).to_have_count(ticked)

        with sign_in(browser.new_page(), run.url, "one", run.add_user("one")) as labeller:
            assert labeller.goto(f"{run.url}/unfamiliar").status == 403
