"""Single sign-on over HTTP, against a stand-in provider. tests/interop has a real one, and a browser."""

import asyncio
import shutil
import time
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jwt
from joserfc.jwk import RSAKey
from labelsieve_services.desk import accounts
from labelsieve_services.desk.accounts import Accounts, Identity
from labelsieve_services.desk.auth import Authenticator
from yarl import URL

from labelsieve import InputError, TaskError
from tests.integration.test_desk_api import PASSWORD, Rig
from tests.support.fixtures import FORMAT_1

KEY, OTHER_KEY = (RSAKey.generate_key(2048, {"kid": "one"}) for _ in range(2))
SETTINGS = {
    "OIDC_ISSUER": "https://id.example.com",
    "OIDC_CLIENT_ID": "desk",
    "OIDC_CLIENT_SECRET": "a secret",
    "OIDC_ROLES": "support=labeller,leads=expert",
    "OIDC_ROLES_CLAIM": "realm.roles",
    "DESK_URL": "http://localhost:8000",
}


class SignOnRig(Rig):
    """A desk, and a provider that vouches for whatever claims a test gives it."""

    def set(self, **settings):
        for name, value in settings.items():
            self.monkeypatch.setenv(f"LABELSIEVE_{name}", value)

    async def start_provider(self):
        async def reply(request):
            if request.path == "/token":
                verifier = (await request.post())["code_verifier"]
                assert create_s256_code_challenge(verifier) == self.asked["code_challenge"]
            return web.json_response(self.replies[request.path])

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", reply)
        self.provider = await self.cleanup.enter_async_context(Server(app))
        self.issuer = str(self.provider.make_url("/"))
        names = ("authorization", "token", "userinfo", "end_session")
        found = {f"{name}_endpoint": self.issuer + name for name in names}
        self.replies = {
            "/.well-known/openid-configuration": {
                "issuer": self.issuer,
                "jwks_uri": f"{self.issuer}keys",
                **found,
            },
            "/keys": {"keys": [KEY.as_dict(private=False)]},
            "/userinfo": {"sub": "1"},
        }
        self.set(**SETTINGS | {"OIDC_ISSUER": self.issuer})

    async def sign_on(self, *, state=None, key=KEY, roles=("support",), **claims):
        """The status of the desk's reply when the browser comes back from the provider."""
        sent = await self.client.get("/sso", allow_redirects=False)
        self.asked, now = URL(sent.headers["Location"]).query, int(time.time())
        right = {"iss": self.issuer, "aud": "desk", "iat": now, "exp": now + 60, "nonce": self.asked["nonce"]}
        person = {"sub": "1", "preferred_username": "ann", "realm": {"roles": roles}}
        self.token = jwt.encode({"alg": "RS256", "kid": "one"}, right | person | claims, key)
        self.replies["/token"] = {"access_token": "opaque", "token_type": "Bearer", "id_token": self.token}
        query = {"code": "code", "state": state or self.asked["state"]}
        return (await self.client.get("/sso-callback", params=query, allow_redirects=False)).status

    async def home(self):
        return (await self.client.get("/")).url.path

    def people(self):
        return [account for account in self.accounts.all() if account.subject]


def with_provider(test):
    async def run(folder, monkeypatch):
        async with AsyncExitStack() as cleanup:
            rig = SignOnRig(folder, cleanup)
            rig.monkeypatch = monkeypatch
            await rig.start_provider()
            await rig.start()
            await test(rig)

    return lambda tmp_path, monkeypatch: asyncio.run(run(tmp_path, monkeypatch))


@with_provider
async def test_a_wrong_reply_signs_nobody_in(rig):
    assert await rig.sign_on(state="another") == 400
    for wrong in (
        {"nonce": "another"},
        {"aud": "another", "azp": "desk"},
        {"iss": "https://another.example.com"},
        {"exp": int(time.time()) - 600},
        {"sub": ""},
        {"key": OTHER_KEY},
        {"sub": "2", "roles": None},  # The provider's userinfo is about somebody else.
    ):
        assert await rig.sign_on(**wrong) == 401, wrong
    assert await rig.sign_on(roles=["staff", "Leads", {"leads": 1}]) == 403
    assert (await rig.home(), rig.people()) == ("/sign-in", [])
    assert await rig.sign_on() == 303
    assert await rig.home() == "/queue/labeller"


@with_provider
async def test_the_role_follows_the_claim_and_the_account_follows_the_subject(rig):
    await rig.sign_on(preferred_username="expert")
    (first,) = rig.people()
    assert (first.name[:7], await rig.home()) == ("expert#", "/queue/labeller")
    rig.replies["/userinfo"] = {"sub": "1", "realm": {"roles": ["support", "leads"]}}
    await rig.sign_on(preferred_username="Ann Lee", realm=None)
    assert await rig.home() == "/queue/expert"
    assert await rig.sign_on(roles=[]) == 403
    assert await rig.home() == "/sign-in"
    await rig.sign_on(preferred_username="Ann Lee", roles="leads")
    assert [(one.name, one.present_name) for one in rig.people()] == [(first.name, "Ann_Lee")]
    await rig.sign_on(sub="2", preferred_username="expert")
    assert len({one.name for one in rig.people()}) == 2


@with_provider
async def test_a_session_ends_at_sign_out_and_after_its_time(rig):
    await rig.sign_on()
    (cookie,) = rig.client.session.cookie_jar
    left = await rig.client.post("/sign-out", headers={"Origin": str(rig.client.make_url(""))})
    assert URL(left.headers["Refresh"].removeprefix("0; url=")).query["id_token_hint"] == rig.token
    assert rig.accounts.holder(cookie.value) is None
    await rig.sign_on()
    (cookie,) = rig.client.session.cookie_jar
    now = time.time()
    for hours, lasts in ((7.9, True), (8.1, False)):
        rig.monkeypatch.setattr(accounts.time, "time", lambda hours=hours: now + hours * 3600)
        assert bool(rig.accounts.holder(cookie.value)) == lasts


@with_provider
async def test_passwords_outlast_the_provider_until_they_are_switched_off_and_tokens_always_work(rig):
    await rig.provider.close()
    assert (await rig.client.get("/sso")).status == 503
    rig.accounts.add_person("person", "labeller", PASSWORD)
    assert (await rig.sign_in()).url.path == "/queue/labeller"
    (cookie,) = rig.client.session.cookie_jar
    rig.tokens["session"] = cookie.value
    await rig.post("session", "next")
    rig.set(DESK_PASSWORDS="off")
    await rig.start()
    refused = await rig.sign_in()
    assert (refused.status, 'type="password"' in await refused.text()) == (403, False)
    await rig.post("session", "next", 401)
    await rig.post("one", "next")


@pytest.mark.parametrize(
    "wrong",
    [
        {"OIDC_ISSUER": "http://id.example.com"},
        {"OIDC_CLIENT_ID": ""},
        {"OIDC_ROLES": ""},
        {"OIDC_ROLES": "staff=admin"},
        {"OIDC_SESSION": "long"},
        {"DESK_URL": "desk.example.com"},
        {"DESK_PASSWORDS": "off", "OIDC_ISSUER": ""},
    ],
)
def test_a_wrong_setting_is_named_at_the_start(wrong, tmp_path, monkeypatch):
    for name, value in (SETTINGS | wrong).items():
        monkeypatch.setenv(f"LABELSIEVE_{name}", value)
    with pytest.raises(TaskError, match=next(iter(wrong))):
        Authenticator(Accounts.of_state(tmp_path))


def test_an_older_accounts_file_takes_people_from_two_providers(tmp_path):
    shutil.copy(FORMAT_1 / "sieve/accounts.sqlite", tmp_path)
    before = (held := Accounts.of_state(tmp_path)).all()
    sessions = [held.sign_in_as(Identity(issuer, "1", before[0].name, "expert"), 60) for issuer in "ab"]
    assert len({before[0].name, *(held.holder(session).name for session in sessions)}) == 3
    assert [account for account in held.all() if not account.subject] == before


def test_removing_a_person_by_the_name_that_the_desk_shows_suggests_their_account(tmp_path):
    held = Accounts.of_state(tmp_path)
    for name in ("bo", "bob"):
        account = held.holder(held.sign_in_as(Identity("issuer", "1", name, "expert"), 60))
    for name in ("Bo", "bob"):
        with pytest.raises(InputError, match=f"did you mean '{account.name}'"):
            held.remove(name)
    assert held.all() == [account]


@with_provider
async def test_somebody_who_is_refused_can_ask_the_provider_for_another_account(rig):
    assert await rig.sign_on(roles=()) == 403
    assert "prompt" not in rig.asked
    assert "sso?switch" in await (await rig.client.get("/sso-callback")).text()
    sent = await rig.client.get("/sso?switch", allow_redirects=False)
    assert URL(sent.headers["Location"]).query["prompt"] == "login"
