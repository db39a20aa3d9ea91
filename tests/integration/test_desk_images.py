"""Images at the desk, in Chromium."""

from playwright.sync_api import expect

from tests.support.desk import press, sign_in
from tests.support.pictures import saved, stripes
from tests.support.waiting import until


def test_an_image_is_shown_zoomed_answered_and_listed(tmp_path, host, browser):
    (folder := tmp_path / "scans").mkdir()
    for number in range(30):
        # Browsers show no TIFF, so the desk must convert it.
        (folder / f"{number}.tif").write_bytes(
            saved(stripes(("across", "down")[number % 2], number, 64), "TIFF")
        )
    task = tmp_path / "task.toml"
    task.write_text(
        'name = "scans"\nclasses = ["across", "down"]\ninput.image = "scan"\nlearner.image_encoder = "pixels"'
    )
    with host(tmp_path, folder, "--task", task) as run, browser.new_context() as context:
        page = sign_in(context.new_page(), run.url, "one", run.add_user("one", "--role", "expert"))
        page.goto(f"{run.url}/queue/labeller")
        image, window = page.locator("#event img"), page.viewport_size
        expect(image).to_have_js_property("naturalWidth", 64)
        assert image.bounding_box()["height"] < window["height"] / 2
        page.keyboard.press("*")
        assert image.bounding_box()["height"] == window["height"]
        page.mouse.click(5, 5)
        page.keyboard.press("ArrowRight")
        magnified = image.bounding_box()
        assert (magnified["height"], magnified["x"] < -window["width"] / 5) == (2.5 * window["height"], True)
        page.keyboard.press("Escape")
        assert image.bounding_box()["height"] < window["height"] / 2
        first = image.get_attribute("src")
        press(page, "1")
        expect(image).not_to_have_attribute("src", first)

        def listed():
            page.goto(f"{run.url}/labels")
            return page.locator(".picture img").count()

        until(listed, "the answer on the Labels page")
        expect(small := page.locator(".picture img")).to_have_attribute("src", first)
        before = small.bounding_box()["height"]
        small.click()
        assert small.bounding_box()["height"] > 3 * before
