"""Django's settings, from the environment. `docs/administration.md` lists the variables."""

import importlib.util
import ipaddress
import math
import os
import re
import shlex
import zoneinfo
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url
from django.core.exceptions import ImproperlyConfigured

from gogh_web.infra import home, mail_server


def _number(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{name} must be a number of 0 or more, not {text!r}")


def _choice(name: str, choices: tuple[str, ...]) -> str:
    value = os.environ.get(name) or choices[0]
    if value not in choices:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _time_zone() -> str:
    name = os.environ.get("GOGH_TIME_ZONE") or "UTC"
    try:
        return zoneinfo.ZoneInfo(name).key
    except (ValueError, zoneinfo.ZoneInfoNotFoundError):
        raise ImproperlyConfigured(f"GOGH_TIME_ZONE: no such time zone: {name!r}") from None


def _trusted_proxies() -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    words = os.environ.get("GOGH_TRUSTED_PROXIES", "").replace(",", " ").split()
    try:
        return [ipaddress.ip_network(word, strict=False) for word in words]
    except ValueError as error:
        raise ImproperlyConfigured(f"GOGH_TRUSTED_PROXIES: {error}") from None


def _power_commands() -> tuple[list[str], list[str]]:
    try:
        sleep, wake = (
            shlex.split(os.environ.get(f"GOGH_{v}_COMMAND", "")) for v in ("SLEEP", "WAKE")
        )
    except ValueError as error:
        raise ImproperlyConfigured(f"GOGH_SLEEP_COMMAND or GOGH_WAKE_COMMAND: {error}") from None
    if sleep and not wake:
        raise ImproperlyConfigured("GOGH_SLEEP_COMMAND also needs GOGH_WAKE_COMMAND")
    return sleep, wake


def _oidc() -> tuple[str, str, str]:
    names = [f"GOGH_OIDC_{name}" for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET")]
    issuer, client_id, secret = values = [os.environ.get(name, "").strip() for name in names]
    if any(values) and not all(values):
        raise ImproperlyConfigured(f"single sign-on also needs {names[values.index('')]}")
    if issuer and not re.match(r"https://[^/]|http://(localhost|127\.0\.0\.1)(:\d+)?(/|$)", issuer):
        raise ImproperlyConfigured("GOGH_OIDC_ISSUER must be an https URL, or one on loopback")
    return issuer, client_id, secret


def _database() -> dict[str, Any]:
    url = os.environ.get("DATABASE_URL")
    try:
        database: dict[str, Any] = dict(dj_database_url.parse(url)) if url else {}
    except ValueError:
        raise ImproperlyConfigured(
            "DATABASE_URL must look like postgres://USER:PASSWORD@HOST/DATABASE"
        ) from None
    database.setdefault("ENGINE", "django.db.backends.sqlite3")
    database.setdefault("NAME", home.database_file(home.is_demo()))
    database.update(CONN_MAX_AGE=600, CONN_HEALTH_CHECKS=True)
    options = database.setdefault("OPTIONS", {})
    if database["ENGINE"].endswith("sqlite3"):
        options.update(
            transaction_mode="IMMEDIATE",
            init_command="PRAGMA journal_mode=WAL; PRAGMA secure_delete=ON",
            timeout=30,
        )
    elif os.environ.get("GOGH_WEB_PROCESS"):
        # Long polls need far more threads than Postgres allows connections.
        options["pool"] = {"min_size": 1, "max_size": 10, "timeout": 10}
        # It then tries anew on demand. Its own back-off would outlast an outage by minutes.
        options["pool"]["reconnect_timeout"] = 3
        database["CONN_MAX_AGE"] = 0
    return database


def _shipped(folder: str) -> Path:
    """A checkout keeps templates and static files beside the package, and a wheel inside it."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def _plotly_files() -> Path:
    spec = importlib.util.find_spec("plotly")
    assert spec and spec.origin, "plotly is a dependency"
    return Path(spec.origin).parent / "package_data"


REDIS_URL = os.environ.get("REDIS_URL", "")
PUBLIC_URL = (os.environ.get("GOGH_PUBLIC_URL") or "http://127.0.0.1:8000").rstrip("/")
SHARING = _choice("GOGH_SHARING", ("cautious", "project", "site", "off"))
NODE_LOST_AFTER_S = _number("GOGH_NODE_LOST_AFTER_S", 300)
REPORT_INTERVAL_S = _number("GOGH_REPORT_INTERVAL_S", 5)
SLEEP_COMMAND, WAKE_COMMAND = _power_commands()
POWER_TIMEOUT_S = _number("GOGH_POWER_TIMEOUT_S", 600)
ENERGY_DETAIL_DAYS = _number("GOGH_ENERGY_DETAIL_DAYS", 7)
LOG_RETENTION_DAYS = _number("GOGH_LOG_RETENTION_DAYS", 0)
ENVIRONMENT_RETENTION_DAYS = _number("GOGH_ENVIRONMENT_RETENTION_DAYS", 7)
SNAPSHOT_RETENTION_DAYS = _number("GOGH_SNAPSHOT_RETENTION_DAYS", 7)
SNAPSHOT_BYTES = int(_number("GOGH_SNAPSHOT_MB", 256) * 2**20)
SNAPSHOT_QUOTA_BYTES = int(_number("GOGH_SNAPSHOT_QUOTA_MB", 2048) * 2**20)
SMTP_URL = os.environ.get("GOGH_SMTP_URL", "")
mail_server.options(SMTP_URL)  # a bad URL stops the start, not the first mail
MAIL_FROM = os.environ.get("GOGH_MAIL_FROM", "")
TRUSTED_PROXIES = _trusted_proxies()
REQUESTS_PER_S = _number("GOGH_REQUESTS_PER_S", 200)
ANONYMOUS_REQUESTS_PER_S = _number("GOGH_ANONYMOUS_REQUESTS_PER_S", 20)
IDLE_SESSION_S = _number("GOGH_IDLE_SESSION_S", 4 * 3600)
RELAY_ADDRESS = os.environ.get("GOGH_RELAY_ADDRESS", "")
JOB_CREDENTIALS = _choice("GOGH_JOB_CREDENTIALS", ("owner", "self"))
OIDC_ISSUER, OIDC_CLIENT_ID, OIDC_CLIENT_SECRET = _oidc()
OIDC_NEW_USERS = _choice("GOGH_OIDC_NEW_USERS", ("none", "approved", "all"))

SECRET_KEY = home.secret_key()
DATABASES = {"default": _database()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = _time_zone()
USE_I18N = False

_public = urlsplit(PUBLIC_URL)
if _public.scheme not in ("http", "https") or not _public.hostname:
    raise ImproperlyConfigured("GOGH_PUBLIC_URL must look like https://HOST or http://HOST:PORT")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", _public.hostname]
ALLOWED_HOSTS += os.environ.get("GOGH_ALLOWED_HOSTS", "").replace(",", " ").split()
CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"
SECURE_HSTS_SECONDS = int(_number("GOGH_HSTS_S", 3600))
SILENCED_SYSTEM_CHECKS = [
    # Django's redirect to https would loop behind a proxy that does not give the scheme, and would
    # turn away probes and agents on loopback. middleware/tls.py redirects in its place.
    "security.W008",
    # HSTS for subdomains, and browsers' preload lists, bind hosts that are not GOGH's.
    "security.W005",
    "security.W021",
]
DATA_UPLOAD_MAX_MEMORY_SIZE = 8 * 1024 * 1024

INSTALLED_APPS = [
    "gogh_web",
    "gogh_web.accounts",
    "gogh_web.allocation",
    "gogh_web.accounts.audit",
    "gogh_web.catalog",
    "gogh_web.cluster",
    "gogh_web.tasks",
    "gogh_web.energy",
    "gogh_web.fairness",
    "gogh_web.jobs",
    "gogh_web.planning",
    "gogh_web.ui",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "drf_spectacular",
]
MIDDLEWARE = [
    "gogh_web.middleware.tls.find_scheme",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "gogh_web.middleware.gate.Gate",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "gogh_web.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_shipped("templates")],
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "gogh_web.ui.context.site",
            ]
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [_shipped("static"), ("plotly", _plotly_files())]
WHITENOISE_USE_FINDERS = True

AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "login"

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "gogh_web.api.authentication.BearerAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_PARSER_CLASSES": ["gogh_web.api.formats.ShallowJSONParser"],
    "DEFAULT_PAGINATION_CLASS": "gogh_web.api.formats.Pages",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "gogh_web.api.errors.handle",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "GOGH",
    "VERSION": "1",
    "SERVE_PERMISSIONS": ["rest_framework.permissions.IsAuthenticated"],
    "SERVE_INCLUDE_SCHEMA": False,
    "COMPONENT_SPLIT_REQUEST": True,
    "POSTPROCESSING_HOOKS": [
        "drf_spectacular.hooks.postprocess_schema_enums",
        "gogh_web.api.schema.add_errors",
        "gogh_web.api.schema.drop_python_patterns",
    ],
    "ENUM_NAME_OVERRIDES": {
        "ControlEnum": "gogh_web.api.nodes.CONTROLS",
        "WarningToEnum": "gogh_web.operations.job_control.SIGNAL_TARGETS",
    },
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"line": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"django": {"level": "WARNING"}, "django.request": {"level": "ERROR"}},
}
