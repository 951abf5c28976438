"""The product's settings, kept away from any real site. GOGH_TEST_DATABASE may be postgres."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("GOGH_")]:
    if not name.startswith(("GOGH_TEST_", "GOGH_DATASETS")):
        del os.environ[name]
os.environ.pop("REDIS_URL", None)
os.environ.pop("DATABASE_URL", None)
os.environ["GOGH_HOME"] = tempfile.mkdtemp(prefix="gogh-tests-")
atexit.register(shutil.rmtree, os.environ["GOGH_HOME"], ignore_errors=True)

import dj_database_url  # noqa: E402

from gogh_web.settings import *  # noqa: E402, F403
from gogh_web.settings import DATABASES  # noqa: E402

SECRET_KEY = os.urandom(32).hex()
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # or each test client lists every static file first
if os.environ.get("GOGH_TEST_DATABASE") == "postgres":
    DATABASES["default"] = dj_database_url.parse(os.environ["GOGH_TEST_POSTGRES_URL"])
else:
    # A file, as in production: an in-memory database locks differently between threads.
    DATABASES["default"]["NAME"] = f"{os.environ['GOGH_HOME']}/test.sqlite3"
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
