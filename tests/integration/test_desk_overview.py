"""The overview in Chromium."""

import json
import re
from itertools import count

from playwright.sync_api import expect

from tests.support.desk import post, sign_in, take, write_rows
from tests.support.texts import WORDS, tickets
from tests.support.waiting import until

LINES = """cell => {
    const range = new Range();
    range.selectNodeContents(cell);
    return new Set([...range.getClientRects()].map(box => box.top)).size;
}"""


def test_the_overview_is_legible_and_says_what_is_unchecked_or_unfamiliar(tmp_path, host, browser):
    known = [{**row, "label": topic} for topic in ("billing", "bug") for row in tickets(topic, 60, 0)]
    for name, rows in (("known", known), ("new", tickets("cooking", 40, 1))):
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    task = tmp_path / "task.toml"
    task.write_text('name = "t"\nexamples = "known.jsonl"\nheld_out = "known.jsonl"\ninput.text = "text"')
    with host(tmp_path, tmp_path / "new.jsonl", "--task", task) as run, browser.new_page() as page:
        token = run.add_user("one", "--token")
        post(run.url, token, "answer", question=take(run.url, token)["id"], label="bug")
        sign_in(page, run.url, "expert", run.add_user("expert", "--role", "expert"))
        page.goto(f"{run.url}/overview")
        until(lambda: page.reload() and page.get_by_text("unchecked").count(), "the labeller's answer")

        assert page.locator("#by-class").get_by_text("billing").evaluate(LINES) == 1
        expect(page.get_by_role("row", name="one")).to_contain_text("unchecked")
        page.locator("#routing").get_by_role("link", name="unfamiliar").click()
        expect(page).to_have_url(f"{run.url}/unfamiliar")


def test_an_empty_overview_says_why_and_one_audit_decides_no_figure(tmp_path, host, browser):
    file = write_rows(tmp_path / "new.jsonl", tickets("billing", 150, 0) + tickets("bug", 150, 1))
    with host(tmp_path, file, "--classes", "billing,bug") as run, browser.new_page() as page:
        one, expert = run.add_user("one", "--token"), run.add_user("script", "--token", "--role", "expert")
        sign_in(page, run.url, "eve", run.add_user("eve", "--role", "expert")).goto(f"{run.url}/overview")
        expect(page.locator(".headlines h2")).to_have_text(
            [re.compile(w) for w in ("route", "better", "cost")]
        )
        expect(page.locator("#today")).to_contain_text("There is no model yet")
        expect(page.locator("#next")).to_contain_text("Answer the labellers")

        def answer(token):
            question = take(run.url, token)
            label = "bug" if question["text"]["text"].split()[2] in WORDS["bug"] else "billing"
            return question["id"], post(run.url, token, "answer", question=question["id"], label=label)[1]

        for _ in range(10):
            answer(one)
        seeds = count(2)
        until(
            lambda: run.more_events(tickets("bug", 5, next(seeds))) or run.totals()["audit_questions"],
            "an audit",
        )
        expect(page.locator("#today")).to_contain_text("They wait in the expert queue")
        while (reply := answer(expert))[1]["purpose"] != "audit":
            pass
        expect(page.locator("#today")).to_contain_text("Too early")
        assert "points" not in page.locator("main").inner_text()
        post(run.url, expert, "undo", question=reply[0], answer=reply[1]["id"])
        expect(page.locator("#today")).to_contain_text("Unknown")
