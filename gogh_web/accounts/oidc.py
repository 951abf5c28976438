"""OpenID Connect's code flow with the site's provider. Authlib makes and checks the messages."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from authlib.common.errors import AuthlibBaseError
from authlib.common.security import is_secure_transport
from authlib.integrations.django_client import DjangoOAuth2App, OAuth
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from joserfc.errors import JoseError
from requests import RequestException

from gogh_web.accounts.identities import Person

TIMEOUT_S = 10

logger = logging.getLogger(__name__)


class ProviderError(Exception):
    """The provider is away or set up wrongly, or its answer does not hold up."""


def send_to_provider(request: HttpRequest, return_url: str, state: str) -> HttpResponse:
    with _provider() as provider:
        return provider.authorize_redirect(request, return_url, state=state)


def person_returning(request: HttpRequest) -> Person:
    """Trades the code for an ID token, and checks its signature, issuer, audience and nonce."""
    with _provider() as provider:
        token = provider.authorize_access_token(request)
        if "id_token" not in token:
            raise ValueError("it has no ID token")
        claims = dict(token["userinfo"])
        subject = claims["sub"]
        if not isinstance(subject, str) or not subject.isprintable() or not 0 < len(subject) < 256:
            raise ValueError("its subject is not a line of 1 to 255 characters")
        # Some providers keep the profile out of the ID token.
        lacks_profile = not claims.keys() >= {"preferred_username", "email"}
        may_ask = "userinfo_endpoint" in provider.server_metadata
        if settings.OIDC_NEW_USERS != "none" and lacks_profile and may_ask:
            claims.update(provider.userinfo(token=token))
        email = str(claims.get("email") or "")
        return Person(
            issuer=settings.OIDC_ISSUER,
            subject=subject,
            suggested_name=str(claims.get("preferred_username") or email.partition("@")[0]),
            verified_email=email if claims.get("email_verified") is True else "",
        )


@contextmanager
def _provider() -> Iterator[DjangoOAuth2App]:
    """Discovered afresh each time: logins are rare, and a withdrawn key is then gone at once."""
    try:
        yield _discover()
    except RequestException as error:
        logger.warning("single sign-on: %s", error)
        raise ProviderError("The provider could not be reached, or gave an error.") from error
    except (AuthlibBaseError, JoseError, ValueError, RuntimeError) as error:
        logger.warning("single sign-on: %r", str(error))
        raise ProviderError(f"The provider's answer was not accepted: {error}") from error


def _discover() -> DjangoOAuth2App:
    provider = OAuth().register(
        "site",
        client_id=settings.OIDC_CLIENT_ID,
        client_secret=settings.OIDC_CLIENT_SECRET,
        issuer=settings.OIDC_ISSUER,
        server_metadata_url=f"{settings.OIDC_ISSUER.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": "openid profile email",
            "code_challenge_method": "S256",
            "default_timeout": TIMEOUT_S,
        },
    )
    metadata = provider.load_server_metadata()
    for name in ("authorization_endpoint", "token_endpoint", "jwks_uri"):
        if not is_secure_transport(str(metadata.get(name))):
            raise ValueError(f"its {name} is not an https address")
    methods = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
    if "client_secret_basic" not in methods:
        provider.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
    return provider
