"""Runs `gogh` and Slurm's commands in the test's process, against the site that is there too."""

import shlex
from types import SimpleNamespace

from django.test import Client

from gogh_client import cli, slurm
from gogh_client.api import connection
from gogh_web.accounts.models import ApiToken


class Shell:
    """Calling it with a command line gives what that printed. `errors` has the rest."""

    def __init__(self, monkeypatch, capfd, user):
        self._monkeypatch, self._capfd = monkeypatch, capfd
        self.errors, self.received_bytes = "", 0
        monkeypatch.setattr(connection, "exchange", self._exchange)
        monkeypatch.setenv("GOGH_URL", "http://localhost")
        self.log_in(user)

    def log_in(self, user):
        self._monkeypatch.setenv("GOGH_TOKEN", ApiToken.issue(user, "test")[1])

    def __call__(self, command, exit_code=0):
        program, *words = shlex.split(command)
        self.received_bytes = 0
        code = cli.main(words) if program == "gogh" else slurm.main(program, words)
        printed, self.errors = self._capfd.readouterr()
        assert code == exit_code, (command, self.errors)
        return printed

    def complaint(self, command):
        assert self(command, exit_code=1) == ""
        return self.errors

    def _exchange(self, method, url, headers, body, *_):
        answer = Client().generic(method, url, body or b"", "application/json", headers=headers)
        self.received_bytes += len(answer.content)
        reply = {"status": answer.status_code, "reason": answer.reason_phrase}
        return SimpleNamespace(**reply, headers=answer.headers, content=answer.content)
