"""Every page of the desk under axe-core: wide and on a phone, light and dark, empty and full."""

from pathlib import Path

import pytest

from tests.integration.conftest import browser
from tests.support.desk import Run, post, sign_in, take, write_rows
from tests.support.texts import tickets
from tests.support.waiting import until

__all__ = ["browser"]

AXE = Path(__file__).resolve().parents[2] / ".venv/interop/axe/node_modules/axe-core/axe.min.js"
SCREENS = {
    "wide": {"viewport": {"width": 1440, "height": 900}},
    "phone": {"viewport": {"width": 390, "height": 664}, "has_touch": True, "color_scheme": "dark"},
}
PAGES = [
    *("queue/labeller", "queue/expert", "unfamiliar", "overview", "labels", "labels?show=doubted"),
    *("classes", "classes?action=merge&old={0}&new={1}", "history", "no-such-page", "sign-in"),
]
VIOLATIONS = """async () => (await axe.run()).violations.map(({id, nodes}) => `${id}: ${nodes[0].html}`)"""


def problems(browser, run, screenshots):
    """What is wrong with each page on each screen. A picture of each is left in the folder `screenshots`."""

    def check(name):
        page.screenshot(path=screenshots / f"{screen}-{name}.png", full_page=name == "overview")
        page.evaluate(AXE.read_text())
        found.extend(f"{screen} {name}: {violation}" for violation in page.evaluate(VIOLATIONS))
        if page.evaluate("document.documentElement.scrollWidth") > options["viewport"]["width"]:
            found.append(f"{screen} {name}: wider than the screen")

    found, classes = [], until(lambda: run.status()["report"], "a report")["classes"]
    for screen, options in SCREENS.items():
        with browser.new_page(**options) as page:
            page.on("pageerror", lambda error: found.append(str(error)))
            sign_in(page, run.url, screen, run.add_user(screen, "--role", "expert"))
            for path in PAGES:
                page.goto(f"{run.url}/{path.format(*classes)}")
                if path.startswith("queue"):
                    page.locator("#work:not(.loading):visible, #empty:visible").wait_for()
                check("-".join(path.replace("/", "?").replace("=", "?").split("?")[:3]).partition("&")[0])
                if path == "labels" and page.locator("#relabel").count():
                    page.locator("#relabel").click()
                    check("relabel")
    return found


@pytest.mark.parametrize("full", [False, True], ids=["empty", "full"])
def test_no_page_breaks_a_rule_or_overflows(tmp_path, browser, full):
    known = [{**row, "label": topic} for topic in ("billing", "bug") for row in tickets(topic, 70, 0)]
    known[0] |= {"label": "bug"}
    known[-1] |= {"text": known[-1]["text"] * 20}
    imports = write_rows(tmp_path / "old.jsonl", known) if full else None
    file = write_rows(tmp_path / "new.jsonl", tickets("bug", 30, 1) + tickets("cooking", 30, 2))
    with Run(tmp_path, file, "--classes", "billing,bug", imports=imports) as run:
        if full:
            token = run.add_user("one", "--token")
            post(run.url, token, "answer", question=take(run.url, token)["id"], label="bug")
        assert problems(browser, run, tmp_path) == []
