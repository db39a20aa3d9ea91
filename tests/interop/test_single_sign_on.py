"""Single sign-on in Chromium against npm's oidc-provider, with the desk behind TLS and under a prefix."""

import json
import time
from http.client import HTTPException
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from yarl import URL

from deploy.stack.process import Process
from deploy.stack.web import http_get
from tests.integration.conftest import browser
from tests.support.desk import Run, eventually, press, shown, sign_in, tls_proxy, write_rows
from tests.support.texts import tickets

__all__ = ["browser"]

HERE = Path(__file__).resolve().parent
PEOPLE = {
    "1": {"preferred_username": "ann", "groups": ["staff", "support", "leads"]},
    "2": {"preferred_username": "bob", "groups": ["support"]},
    "3": {"preferred_username": "cy", "groups": ["staff"]},
}


class Provider(Process):
    def __init__(self, folder, desk_url):
        super().__init__(folder, "provider", None, {})
        self._desk_url, self._scene = desk_url, folder / "scene.json"
        self.issuer = f"http://localhost:{self.port}"
        self.set()

    def set(self, people=PEOPLE, fault=None):
        self._scene.write_text(json.dumps({"people": people, "fault": fault}))

    def _prepare(self):
        prefix = HERE.parents[1] / ".venv/interop/oidc"
        return ["node", HERE / "oidc_provider.mjs", prefix, str(self.port), self._desk_url, self._scene]

    def _is_ready(self):
        try:
            return http_get(self.port, "/.well-known/openid-configuration")[0] == 200
        except (OSError, HTTPException):
            return False


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sso")
    run = Run(folder, write_rows(folder / "new.jsonl", tickets("bug", 40, 1)), "--classes", "billing,bug")
    with tls_proxy(folder, run.url, "/tools/desk") as url, Provider(folder, url) as provider:
        run.env |= {
            "LABELSIEVE_DESK_URL": url,
            "LABELSIEVE_OIDC_ISSUER": provider.issuer,
            "LABELSIEVE_OIDC_CLIENT_ID": "desk",
            "LABELSIEVE_OIDC_CLIENT_SECRET": "a secret",
            "LABELSIEVE_OIDC_ROLES": "support=labeller,leads=expert",
        }
        with run:
            yield SimpleNamespace(url=url, run=run, provider=provider, folder=folder)


@pytest.fixture
def page(site, browser):
    site.provider.set()
    with browser.new_context(ignore_https_errors=True) as context:
        yield context.new_page()


def single_sign_on(page, site, subject, **changed):
    """Sign in at the provider. `changed` replaces parameters of the desk's request to it."""
    if changed:
        sent = page.request.get(f"{site.url}sso", max_redirects=0).headers["location"]
        page.goto(str(URL(sent).update_query(changed)))
    else:
        page.goto(site.url)
        page.get_by_role("link", name="Use single sign-on").click()
    page.get_by_label("Subject").fill(subject)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{site.url}**")


def sign_out(page, site):
    page.get_by_role("button", name="Sign out").click()
    page.get_by_role("button", name="Leave").click()
    page.wait_for_url(f"{site.url}sign-in?*")


def test_a_person_keeps_their_answers_under_a_new_name_and_takes_no_local_account(page, site):
    password = site.run.add_user("boss", "--role", "expert")
    for name in ("bob", "boss"):
        site.provider.set({"2": PEOPLE["2"] | {"preferred_username": name}})
        # The provider asks who it is again, so signing out ended its session too.
        single_sign_on(page, site, "2")
        assert page.url == f"{site.url}queue/labeller"
        expect(page.locator("header form")).to_contain_text(name)
        shown(page)
        press(page, "2")
        eventually(lambda: site.run.totals()["labeller_answers"], 1 + (name == "boss"))
        sign_out(page, site)
    rows = map(json.loads, site.run.command("export").splitlines())
    (author,) = {answer["labeller"] for row in rows for answer in row["answers"]}
    assert author.startswith("bob#")
    assert sign_in(page, site.url, "boss", password).url == f"{site.url}queue/expert"


def test_an_experts_change_is_in_the_history_under_their_name(page, site):
    site.provider.set(fault={"note": "Signing a token again does not spoil it."})
    single_sign_on(page, site, "1")
    assert all(c["secure"] and c["httpOnly"] for c in page.context.cookies() if "labelsieve" in c["name"])
    page.goto(f"{site.url}classes?action=rename&old=billing&new=<b>money</b>")
    page.get_by_role("button", name="Rename it").click()
    page.get_by_role("link", name="History").click()
    expect(page.locator(".logged")).to_contain_text(["Renamed “billing” to “<b>money</b>”"])
    expect(page.locator(".logged").first).to_contain_text("ann#")
    for path in ("history", "sign-in"):
        page.goto(site.url + path)
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 520})
            page.screenshot(path=site.folder / f"{path}-{width}.png")
            assert page.evaluate("document.documentElement.scrollWidth") == width


def test_somebody_with_no_role_can_switch_account(page, site):
    single_sign_on(page, site, "3")
    page.get_by_role("link", name="Use another account").click()
    page.get_by_label("Subject").fill("2")
    page.keyboard.press("Enter")
    page.wait_for_url(f"{site.url}queue/labeller")


@pytest.mark.parametrize(
    ("subject", "changed", "fault", "said", "logged"),
    [
        ("3", {}, None, "cy has no role", ""),
        ("1", {"state": "another"}, None, "did not start in this browser", ""),
        ("1", {"nonce": "another"}, None, "could not accept", "nonce"),
        ("1", {"code_challenge": "x" * 43}, None, "could not accept", "invalid_grant"),
        ("1", {}, {"aud": "another-client"}, "could not accept", "aud"),
        (
            "1",
            {},
            {"iat": int(time.time()) - 7200, "exp": int(time.time()) - 3600},
            "could not accept",
            "expired",
        ),
    ],
    ids=["role", "state", "nonce", "pkce", "audience", "expired"],
)
def test_a_wrong_sign_in_gets_nothing(page, site, subject, changed, fault, said, logged):
    site.provider.set(fault=fault)
    before = len(site.run.log_file.read_text())
    single_sign_on(page, site, subject, **changed)
    expect(page.get_by_role("alert")).to_contain_text(said)
    assert page.request.get(f"{site.url}api/overview").status == 401
    assert logged in site.run.log_file.read_text()[before:]
