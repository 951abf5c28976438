"""Random secrets, of which the database keeps only a digest."""

import hashlib
import secrets


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_urlsafe(32)}"


def digest_of(secret: str) -> str:
    # With 256 random bits there is nothing to guess, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def bearer_secret(authorization: str) -> str | None:
    """The token of an `Authorization: Bearer TOKEN` header."""
    scheme, _, secret = authorization.strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None
