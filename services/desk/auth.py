"""Authenticating requests, and protecting against cross-site request forgery."""

import asyncio
import hmac
import math
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from aiohttp import web

from .accounts import SESSION_SECONDS, Account, Accounts
from .backend import RefusedError
from .throttle import Throttle

CSRF_HEADER = "X-CSRF-Token"
MAX_SIGNING_IN = 16


class Authenticator:
    def __init__(self, accounts: Accounts) -> None:
        self.accounts = accounts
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
        if account is None:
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
        response.set_cookie(
            self._cookie(request),
            session,
            max_age=SESSION_SECONDS,
            # With no path, the browser keeps the cookie to the prefix that it sees.
            path="",
            httponly=True,
            samesite="Lax",
            # Behind a proxy that ends TLS, only the browser knows the scheme.
            secure=request.headers.get("Origin", "").startswith("https://"),
        )

    def sign_out(self, request: web.Request, response: web.Response) -> None:
        self.accounts.sign_out(self._session(request))
        response.del_cookie(self._cookie(request), path="")

    def _session(self, request: web.Request) -> str:
        return request.cookies.get(self._cookie(request), "")

    def _cookie(self, request: web.Request) -> str:
        """The session cookie's name. It is unique to this desk, as a host's ports share their cookies."""
        return f"labelsieve-{self.accounts.sign(f'cookie {request.host}')[:12]}"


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
