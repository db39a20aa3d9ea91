"""The settings that say how people sign in to the desk."""

from dataclasses import dataclass, field
from typing import Self

from yarl import URL

from labelsieve.core.errors import TaskError
from labelsieve.core.messages import ROLES
from labelsieve.runtime.settings import PREFIX, choice_setting, pairs_setting, setting
from labelsieve.task.settings import seconds

DEFAULT_SESSION = "8h"
"""A working day. The desk learns that somebody has lost their role only when they next sign in."""
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, slots=True)
class OpenIdSettings:
    """An OpenID Connect provider, and what its claims mean to the desk."""

    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    desk_url: str
    """The desk's address as browsers see it, with no final slash."""
    scopes: str
    roles_claim: str
    roles: dict[str, str]
    """The role that each value of that claim gives."""
    session_seconds: float

    @classmethod
    def from_environment(cls) -> Self | None:
        """The provider that the LABELSIEVE_OIDC_* variables name, if they name one."""
        if not setting("OIDC_ISSUER"):
            return None
        roles = pairs_setting("OIDC_ROLES")
        if not roles or not set(roles.values()) <= set(ROLES):
            raise TaskError(f"{PREFIX}OIDC_ROLES should look like one-group=labeller,another=expert")
        try:
            session = seconds(setting("OIDC_SESSION") or DEFAULT_SESSION)
        except ValueError as error:
            raise TaskError(f"{PREFIX}OIDC_SESSION: {error}") from None
        scopes = (setting("OIDC_SCOPES") or "profile email").replace(",", " ").split()
        return cls(
            issuer=_address("OIDC_ISSUER"),
            client_id=_required("OIDC_CLIENT_ID"),
            client_secret=setting("OIDC_CLIENT_SECRET"),
            desk_url=_address("DESK_URL").rstrip("/"),
            scopes=" ".join(dict.fromkeys(["openid", *scopes])),
            roles_claim=setting("OIDC_ROLES_CLAIM") or "groups",
            roles=roles,
            session_seconds=session,
        )


def passwords_allowed() -> bool:
    allowed = choice_setting("DESK_PASSWORDS", ("ON", "OFF"), "ON") == "ON"
    if not allowed and not setting("OIDC_ISSUER"):
        raise TaskError(f"with {PREFIX}DESK_PASSWORDS=off nobody could sign in; set {PREFIX}OIDC_ISSUER too")
    return allowed


def _required(name: str) -> str:
    if not (value := setting(name)):
        raise TaskError(f"single sign-on needs {PREFIX}{name}")
    return value


def _address(name: str) -> str:
    """A setting that is a URL. Secrets travel to it, so it needs TLS unless it is on this machine."""
    try:
        url = URL(value := _required(name))
    except ValueError:
        url = URL()
    if not url.host or not (url.scheme == "https" or (url.scheme == "http" and url.host in _LOOPBACK)):
        raise TaskError(f"{PREFIX}{name} should be a URL that starts with https://, or http://localhost")
    return value
