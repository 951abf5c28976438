"""Real Unix accounts for tests, with names of their own. Making them needs root."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import gogh_agent
from tests.support import needs


class Site:
    """`folder` is open to all, unlike pytest's, so only GOGH's own modes protect what is in it.

    The accounts are all in the group `team`. They can run `python`, and import GOGH from `library`.
    """

    def __init__(self, cleanup):
        self._cleanup = cleanup
        self.folder = Path(tempfile.mkdtemp(prefix="gogh-site-", dir="/tmp"))
        cleanup.callback(shutil.rmtree, self.folder)
        self.folder.chmod(0o755)
        self.team = _unique_name()
        subprocess.run([needs.program("groupadd"), self.team], check=True)
        cleanup.callback(subprocess.run, ["groupdel", self.team], check=True)
        self.python = shutil.which("python3", path=os.defpath) or needs.missing(
            f"there is no python3 in {os.defpath}, which other accounts could run"
        )
        self.library = self.folder / "library"
        for package in ("gogh_agent", "gogh_client", "gogh_common"):
            shutil.copytree(Path(gogh_agent.__file__).parents[1] / package, self.library / package)
        subprocess.run(["chmod", "-R", "a+rX", self.library], check=True)

    def add_account(self):
        """Its home is open to all, as on many systems."""
        name = _unique_name()
        home = self.folder / name
        options = ["--home-dir", home, "--no-create-home", "--no-log-init", "--shell", "/bin/sh"]
        subprocess.run([needs.program("useradd"), *options, "-G", self.team, name], check=True)
        self._cleanup.callback(subprocess.run, ["userdel", "--force", name], check=True)
        account = pwd.getpwnam(name)
        home.mkdir()
        home.chmod(0o755)
        os.chown(home, account.pw_uid, account.pw_gid)
        return account

    def team_folder(self):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.chown(folder, group=self.team)
        folder.chmod(0o770)
        return folder


@contextlib.contextmanager
def unix_site():
    if os.geteuid() != 0:
        needs.missing("making Unix accounts needs root")
    with contextlib.ExitStack() as cleanup:
        yield Site(cleanup)


def _unique_name():
    return f"gogh-t{uuid.uuid4().hex[:10]}"
