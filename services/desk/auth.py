"""Authenticating requests, and protecting against cross-site request forgery."""

import asyncio
import hmac
import logging
import math
import secrets
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import TYPE_CHECKING

from aiohttp import web

from labelsieve.runtime.extras import MissingExtraError

from .accounts import SESSION_SECONDS, Account, Accounts
from .backend import RefusedError
from .sign_in_settings import OpenIdSettings, passwords_allowed
from .throttle import Throttle

if TYPE_CHECKING:
    from .openid import OpenIdClient

CSRF_HEADER = "X-CSRF-Token"
MAX_SIGNING_IN = 16
ATTEMPT_SECONDS = 900
"""How long somebody may take to sign in at the provider."""

log = logging.getLogger(__name__)


class Authenticator:
    def __init__(self, accounts: Accounts) -> None:
        self.accounts = accounts
        self.passwords = passwords_allowed()
        self.provider = _provider(accounts)
        self._throttle = Throttle()
        self._hashing = ThreadPoolExecutor(1, thread_name_prefix="passwords")
        self._signing_in = 0

    async def admit(self, request: web.Request, *, from_any_tab: bool = False) -> Account:
        """The account behind an API token or a session. A session's POST must carry the CSRF token.

        With `from_any_tab`, it is enough that the browser names its origin, which `refuse_cross_site` has
        checked. A tab from an earlier session has an old token, and must still be able to sign out.
        """
        token = _bearer_token(request)
        account = self.accounts.holder(self._session(request) if token is None else token)
        if account is None or not self._is_allowed(account):
            raise RefusedError(
                HTTPStatus.UNAUTHORIZED, "Sign in, or send an API token as `Authorization: Bearer`."
            )
        if account.role == "predictor":
            raise RefusedError(HTTPStatus.FORBIDDEN, "A predictor's token is only for /api/predict.")
        vouched_for = from_any_tab and "Origin" in request.headers
        if request.method == "POST" and token is None and not vouched_for:
            sent = request.headers.get(CSRF_HEADER) or await form_field(request, "csrf")
            if not hmac.compare_digest(sent.encode(errors="replace"), self.csrf_token(request).encode()):
                raise RefusedError(
                    HTTPStatus.UNAUTHORIZED, "This page is from another session. Load it again."
                )
        return account

    def admit_predictor(self, request: web.Request) -> None:
        """Require a predictor's token. Other roles answer questions, so they must not see predictions."""
        account = self.accounts.holder(_bearer_token(request) or "")
        if account is None or account.role != "predictor":
            raise RefusedError(
                HTTPStatus.FORBIDDEN if account else HTTPStatus.UNAUTHORIZED,
                "Send a predictor's token as `Authorization: Bearer`.",
            )

    def csrf_token(self, request: web.Request) -> str:
        return self.accounts.sign(f"csrf {self._session(request)}")

    async def sign_in(self, request: web.Request, response: web.Response, name: str, password: str) -> None:
        if not self.passwords:
            raise RefusedError(HTTPStatus.FORBIDDEN, "This desk takes no passwords.")
        if self._signing_in >= MAX_SIGNING_IN:
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, "Too many people are signing in. Try again.")
        tried = self.accounts.sign(f"name {name.strip().casefold()}")
        if wait := self._throttle.attempt(tried):
            raise RefusedError(
                HTTPStatus.TOO_MANY_REQUESTS, f"Too many tries. Wait {math.ceil(wait)} seconds."
            )
        self._signing_in += 1
        try:
            loop = asyncio.get_running_loop()
            session = await loop.run_in_executor(self._hashing, self.accounts.sign_in, name, password)
        finally:
            self._signing_in -= 1
        if session is None:
            raise RefusedError(HTTPStatus.UNAUTHORIZED, "That name and password do not match.")
        self._throttle.succeed(tried)
        # Behind a proxy that ends TLS, only the browser knows the scheme.
        _set_cookie(
            response, self._cookie(request), session, SESSION_SECONDS, request.headers.get("Origin", "")
        )

    async def start_single_sign_on(self, request: web.Request) -> web.Response:
        """A redirect to the provider, with a cookie that ties what comes back to this browser."""
        provider, attempt = self._required_provider(), secrets.token_hex()
        url = await provider.sign_in_url(attempt, switch="switch" in request.query)
        response = web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": url})
        _set_cookie(
            response, self._attempt_cookie(request), attempt, ATTEMPT_SECONDS, provider.settings.desk_url
        )
        return response

    async def finish_single_sign_on(self, request: web.Request, response: web.Response) -> None:
        provider, attempt = self._required_provider(), request.cookies.get(self._attempt_cookie(request))
        settings, state = provider.settings, request.query.get("state", "").encode(errors="replace")
        if not attempt or not hmac.compare_digest(state, provider.state(attempt).encode()):
            raise RefusedError(
                HTTPStatus.BAD_REQUEST,
                f"That sign-in expired, or did not start in this browser. Start at {settings.desk_url}.",
            )
        if not (code := request.query.get("code")):
            cause = (request.query.get(name, "") for name in ("error", "error_description"))
            log.warning("the OpenID provider refused a sign-in: %.100r %.300r", *cause)
            raise RefusedError(HTTPStatus.UNAUTHORIZED, "The provider did not sign you in.")
        person = await provider.identify(attempt, code)
        if (session := self.accounts.sign_in_as(person, settings.session_seconds)) is None:
            raise RefusedError(
                HTTPStatus.FORBIDDEN, f"{person.name} has no role at this desk. Ask whoever runs it for one."
            )
        response.del_cookie(self._attempt_cookie(request), path="")
        _set_cookie(response, self._cookie(request), session, settings.session_seconds, settings.desk_url)

    def sign_out(self, request: web.Request, response: web.Response) -> None:
        self.accounts.sign_out(self._session(request))
        response.del_cookie(self._cookie(request), path="")

    def _is_allowed(self, account: Account) -> bool:
        """Whether this way of signing in is switched on. Switching one off ends its sessions."""
        return self.provider is not None if account.subject else account.script or self.passwords

    def _required_provider(self) -> "OpenIdClient":
        if self.provider is None:
            raise RefusedError(HTTPStatus.NOT_FOUND, "This desk has no single sign-on.")
        return self.provider

    def _attempt_cookie(self, request: web.Request) -> str:
        return f"{self._cookie(request)}-attempt"

    def _session(self, request: web.Request) -> str:
        return request.cookies.get(self._cookie(request), "")

    def _cookie(self, request: web.Request) -> str:
        """The session cookie's name. It is unique to this desk, as a host's ports share their cookies."""
        return f"labelsieve-{self.accounts.sign(f'cookie {request.host}')[:12]}"


def _provider(accounts: Accounts) -> "OpenIdClient | None":
    if (settings := OpenIdSettings.from_environment()) is None:
        return None
    try:
        from .openid import OpenIdClient
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'single sign-on needs the `services` extra ({error}); in a clone, run: pip install ".[services]"'
        ) from None
    return OpenIdClient(settings, accounts.sign)


def _set_cookie(response: web.Response, name: str, value: str, seconds: float, address: str) -> None:
    """Set a cookie for the desk at this address. With no path, a browser keeps it to the prefix it sees."""
    secure = address.startswith("https://")
    response.set_cookie(
        name, value, max_age=math.ceil(seconds), path="", httponly=True, samesite="Lax", secure=secure
    )


def require_expert(who: Account, refusal: str) -> None:
    if who.role != "expert":
        raise RefusedError(HTTPStatus.FORBIDDEN, refusal)


def _bearer_token(request: web.Request) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


async def form_field(request: web.Request, name: str) -> str:
    try:
        return str((await request.post()).get(name, ""))
    except (ValueError, LookupError):
        raise RefusedError(HTTPStatus.BAD_REQUEST, "That form cannot be read.") from None


def refuse_cross_site(request: web.Request) -> None:
    """Refuse a POST that the browser says another origin made. This covers the sign-in form too."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    foreign = site != "same-origin" if site else origin and origin.partition("://")[2] != request.host
    if request.method == "POST" and foreign:
        raise RefusedError(HTTPStatus.FORBIDDEN, "That request came from another site.")
