import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.images import Images


@pytest.fixture(scope="session")
def images():
    """In a folder that other accounts can read, unlike pytest's."""
    folder = Path(tempfile.mkdtemp(prefix="gogh-images-", dir="/tmp"))
    folder.chmod(0o755)
    try:
        yield Images(folder)
    finally:
        shutil.rmtree(folder)
