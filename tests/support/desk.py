"""Driving a desk as its users do: from the command line, over HTTP, and in Chromium."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from click.testing import CliRunner
from labelsieve_services.cli import main
from playwright.sync_api import Browser, Page, expect, sync_playwright

from deploy.stack import Service
from deploy.stack.web import http_get
from tests.support.waiting import PATIENCE_SECONDS, until

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


def labelsieve(*args: object, env: dict[str, str] | None = None) -> str:
    """What a command that succeeds prints."""
    result = CliRunner().invoke(main, list(map(str, args)), env=env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def post(url: str, token: str, action: str, **body: object) -> tuple[int, Any]:
    request = Request(f"{url}/api/{action}", json.dumps(body).encode(), {"Authorization": f"Bearer {token}"})
    try:
        with urlopen(request, timeout=PATIENCE_SECONDS) as response:
            return response.status, json.load(response)
    except HTTPError as error:
        return error.code, json.load(error)


def take(url: str, token: str, **body: object) -> dict[str, Any]:
    """The next question, once there is one."""
    return until(lambda: post(url, token, "next", **body)[1]["question"], "a question")


class Run(Service):
    """`labelsieve run ARGS`, with its state in `folder`."""

    def __init__(self, folder: Path, *args: str | Path) -> None:
        super().__init__(folder, "run", [], {})
        self.state = folder / "state"
        self._args = ["run", *args, "--state", self.state, "--port", str(self.port)]

    def add_user(self, name: str, *options: str) -> str:
        return labelsieve("user", "add", name, "--state", self.state, *options)

    def totals(self) -> dict[str, int]:
        return json.loads(labelsieve("status", "--state", self.state, "--json"))["totals"]

    def _is_ready(self) -> bool:
        try:
            return http_get(self.port, "/sign-in")[0] == 200
        except (OSError, HTTPException):
            return False


@contextmanager
def chromium() -> Iterator[Browser]:
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


def sign_in(page: Page, url: str, name: str, password: str) -> Page:
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    page.goto(url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    page.wait_for_url("**/queue/*")
    return page


def shown(page: Page) -> str:
    """The text of the question on the screen, once there is one."""
    expect(page.locator("#work:not(.blocked) #event")).to_be_visible()
    return page.locator("#event .text").last.text_content() or ""


def press(page: Page, key: str) -> None:
    """Press a key that leaves the question, and wait until the page takes keys again."""
    page.keyboard.press(key)
    expect(page.locator("#desk")).to_have_attribute("aria-busy", "false")
