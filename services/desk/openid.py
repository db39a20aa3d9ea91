"""The desk as a client of an OpenID Connect provider: the code flow with PKCE, through Authlib."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.httpx_client import AsyncOAuth2Client
from httpx2 import HTTPError

from labelsieve.core.messages import Role
from labelsieve.inputs.records import lookup

from .accounts import Identity
from .backend import RefusedError
from .sign_in_settings import OpenIdSettings

TIMEOUT_SECONDS = 10.0
LEEWAY_SECONDS = 60
"""How far the provider's clock may be from the desk's."""
_NAME_CLAIMS = ("preferred_username", "email", "name")

log = logging.getLogger(__name__)


class _AuthlibApp(AsyncOAuth2Mixin, AsyncOpenIDMixin, BaseApp[Any]):
    """Authlib's client with no web framework, as it has no integration for aiohttp."""

    client_cls = AsyncOAuth2Client


class OpenIdClient:
    """Sends people to the provider, and checks what they bring back.

    A sign-in that is under way is named by a random `attempt`, which only its browser holds. The state, the
    nonce and the PKCE verifier are keyed hashes of that, so the desk stores nothing for a stranger.
    """

    def __init__(self, settings: OpenIdSettings, sign: Callable[[str], str]) -> None:
        self.settings, self._sign = settings, sign
        self._callback = f"{settings.desk_url}/sso-callback"
        self._id_tokens: dict[str, str] = {}
        """Each subject's latest ID token, which some providers want back at sign-out. It is never stored."""
        self._app = _AuthlibApp(
            FrameworkIntegration("desk"),
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            issuer=settings.issuer,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": settings.scopes,
                "code_challenge_method": "S256",
                "timeout": TIMEOUT_SECONDS,
            },
        )

    def state(self, attempt: str) -> str:
        return self._sign(f"state {attempt}")

    async def sign_in_url(self, attempt: str, *, switch: bool = False) -> str:
        """With `switch`, the provider asks who it is, even if somebody is signed in there."""
        with _explained():
            found = await self._app.create_authorization_url(
                self._callback,
                state=self.state(attempt),
                nonce=self._nonce(attempt),
                code_verifier=self._verifier(attempt),
                prompt="login" if switch else None,
            )
        return str(found["url"])

    async def identify(self, attempt: str, code: str) -> Identity:
        """Exchange the code for an ID token, and check its signature, issuer, audience, nonce and expiry."""
        settings = self.settings
        required: Any = {
            "iss": {"essential": True, "values": [settings.issuer]},
            "aud": {"essential": True, "values": [settings.client_id]},
        }
        with _explained():
            token = await self._app.fetch_access_token(
                self._callback, code=code, code_verifier=self._verifier(attempt)
            )
            checked = await self._app.parse_id_token(
                token, self._nonce(attempt), required, leeway=LEEWAY_SECONDS
            )
            if not checked or not checked["sub"]:
                raise ValueError("the provider sent no ID token that names a subject")
            claims = dict(checked)
            # Some providers keep all but the subject out of the ID token.
            roles = lookup(claims, settings.roles_claim)
            if (roles is None or not _name(claims)) and "userinfo_endpoint" in self._app.server_metadata:
                # Given the ID token's claims, Authlib checks that the reply is about the same subject.
                claims |= await self._app.userinfo(token={**token, "userinfo": checked})
        if roles is None and (roles := lookup(claims, settings.roles_claim)) is None:
            log.warning(
                "a sign-in had no claim %r, only: %s", settings.roles_claim, ", ".join(sorted(claims))
            )
        self._id_tokens[subject := str(checked["sub"])] = token["id_token"]
        return Identity(settings.issuer, subject, _name(claims) or "user", self._role(roles))

    async def sign_out_url(self, subject: str) -> str | None:
        """Where the browser can end its session at the provider, if the provider offers that."""
        hint = self._id_tokens.pop(subject, None)
        with _explained():
            if "end_session_endpoint" not in await self._app.load_server_metadata():
                return None
            back = f"{self.settings.desk_url}/sign-in"
            return str(
                (await self._app.create_logout_url(back, hint, client_id=self.settings.client_id))["url"]
            )

    def _role(self, claimed: object) -> Role | None:
        """The highest role that any value of the roles claim gives."""
        values = claimed if isinstance(claimed, list | dict) else [claimed]
        roles = {self.settings.roles.get(value) for value in values if isinstance(value, str)}
        return "expert" if "expert" in roles else "labeller" if "labeller" in roles else None

    def _nonce(self, attempt: str) -> str:
        return self._sign(f"nonce {attempt}")

    def _verifier(self, attempt: str) -> str:
        # PKCE needs at least 43 characters, and one hash has 32.
        return self._sign(f"verifier 1 {attempt}") + self._sign(f"verifier 2 {attempt}")


def _name(claims: Mapping[str, Any]) -> str | None:
    return next(
        (found for name in _NAME_CLAIMS if isinstance(found := claims.get(name), str) and found), None
    )


@contextmanager
def _explained() -> Iterator[None]:
    """Turn a failure into a refusal for the person, and leave its cause in the log."""
    try:
        yield
    except HTTPError as error:
        log.warning("cannot reach the OpenID provider: %r", error)
        problem = "The desk cannot reach the sign-in provider. Its log says why."
        raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, problem) from None
    except (AuthlibBaseError, ValueError, RuntimeError) as error:
        log.warning("refused the OpenID provider's reply: %s", error)
        problem = "The desk could not accept the sign-in provider's reply. Its log says why."
        raise RefusedError(HTTPStatus.UNAUTHORIZED, problem) from None
