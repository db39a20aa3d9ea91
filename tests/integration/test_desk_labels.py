"""Correcting past labels, and changing a class, in Chromium."""

import json

from playwright.sync_api import expect

from tests.support.desk import Run, chromium, labelsieve, press, shown, sign_in
from tests.support.texts import tickets
from tests.support.waiting import until

MISFILED = " <b>misfiled</b>"


def test_a_labeller_corrects_their_own_and_the_expert_any(tmp_path):
    def label_of(text):
        rows = map(json.loads, labelsieve("export", "--state", run.state).splitlines())
        return next((row["label"], row["source"]) for row in rows if row["text"] == text)

    def save(label):
        page.locator(".past").first.get_by_label("Label").select_option(label)
        page.locator(".past").first.get_by_role("button").click()
        expect(page.get_by_role("status")).to_contain_text("Saved")

    old = [
        {"text": row["text"], "label": topic} for topic in ("billing", "bug") for row in tickets(topic, 25, 0)
    ]
    old[0] = {"text": old[0]["text"] + MISFILED, "label": "bug"}
    for name, rows in (("old", old), ("new", tickets("bug", 40, 1))):
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    labelsieve("import", tmp_path / "old.jsonl", "--labeller", "agency", "--state", tmp_path / "state")
    with Run(tmp_path, tmp_path / "new.jsonl", "--expert-labels", "0") as run, chromium() as browser:
        page = sign_in(browser.new_page(), run.url, "ann", run.add_user("ann"))
        text = shown(page)
        press(page, "1")
        until(lambda: run.totals()["labeller_answers"], "the answer")
        page.get_by_role("link", name="Labels").click()
        expect(page.locator(".past")).to_have_count(1)
        save("bug")
        assert run.answers()[text] == ["bug"]

        page = sign_in(browser.new_page(), run.url, "eve", run.add_user("eve", "--role", "expert"))
        page.get_by_role("link", name="Labels").click()
        page.get_by_role("link", name="Older").click()
        expect(page.locator(".past")).to_have_count(21)
        page.get_by_label("Order").select_option("Most doubted first")
        page.get_by_label("Labeller").fill("agency")
        page.get_by_role("button", name="Search").click()
        expect(page.locator(".past").first).to_contain_text(MISFILED)
        save("billing")

        page.get_by_text("Rename or remove").click()
        page.get_by_label("Class to change").select_option("billing")
        page.get_by_label("Its new name").fill("money")
        page.get_by_role("button", name="Rename").click()
        page.get_by_label("Text").fill("MISFILED")
        page.get_by_label("Class", exact=True).select_option("money")
        page.get_by_role("button", name="Search").click()
        expect(page.locator(".past")).to_have_count(1)
        assert label_of(old[0]["text"]) == ("money", "outcome")
        page.get_by_label("Labeller").fill("eve")
        page.get_by_role("button", name="Search").click()
        expect(page.locator(".past")).to_contain_text("eve")
