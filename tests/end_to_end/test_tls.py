"""`gogh-server web` serving TLS under a private authority, to a real agent and client."""

import http.client
import json
import os
import socket
import ssl
import sys
from contextlib import closing, suppress

import pytest
import trustme

from gogh_client import Client, UnreachableError
from tests.support.stack import BIN, Stack
from tests.support.waiting import wait_for

MIB = 2**20
# One process for all that an admin would do, since each would start Django anew.
SET_UP = """
from django.core.management import call_command as run
from gogh_web.operations import invitations
from gogh_web.infra.database import open_database
import contextlib, io, json
open_database(may_migrate=True)
with contextlib.redirect_stdout(io.StringIO()):
    run("user", "add", "admin", "--admin")
admin = User.objects.get()
invitation = invitations.issue(None, "node-a", "").token
Node.objects.update(first_admin=admin)
with open({node_file!r}, "w") as file, contextlib.redirect_stdout(file):
    run("node", "simulate", "--gpus", "v100=1")
print(json.dumps([ApiToken.issue(admin, "test")[1], invitation]))
"""


class TlsStack(Stack):
    """Nodes report once a minute, so only a long poll can start a job in time."""

    def __init__(self, home):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        url = f"https://localhost:{self.port}"
        super().__init__(home, {"GOGH_PUBLIC_URL": url, "GOGH_REPORT_INTERVAL_S": "60"})
        self.url, authority = url, trustme.CA()
        self.ca_file, self.other_ca_file = self.home / "ca.pem", self.home / "other-ca.pem"
        self.certificate, self.key = self.home / "site.pem", self.home / "site.key"
        authority.cert_pem.write_to_path(self.ca_file)
        trustme.CA().cert_pem.write_to_path(self.other_ca_file)
        issued = authority.issue_cert("localhost")
        issued.cert_chain_pems[0].write_to_path(self.certificate)
        issued.private_key_pem.write_to_path(self.key)

    def start(self):
        node_file = str(self.home / "node.json")
        made = self.server("shell", "-v0", f"--command={SET_UP.format(node_file=node_file)}")
        self.secret, self.invitation = json.loads(made.stdout)
        self.agent_options = ["--token-file", self.home / "token", "--simulate", node_file]
        web = ["web", "--bind", f"127.0.0.1:{self.port}", "--workers", "1"]
        tls = ["--certificate", self.certificate, "--key", self.key]
        self.spawn("web", BIN / "gogh-server", *web, *tls)
        self.spawn("worker", BIN / "gogh-server", "worker", "--queue", "scheduling")
        wait_for(self._answers, "the web server to answer", 120)

    def _answers(self):
        with suppress(OSError):
            return self.ask("GET", "/healthz")[0] == 200

    def ask(self, method, path, body=None):
        """A body that is an iterator goes in chunks."""
        context = ssl.create_default_context(cafile=self.ca_file)
        headers = {"Authorization": f"Bearer {self.secret}", "Content-Type": "application/json"}
        with closing(http.client.HTTPSConnection("localhost", self.port, context=context)) as link:
            link.request(method, path, body, headers)
            response = link.getresponse()
            return response.status, response.read().decode()

    def join(self, url, *options, check=False):
        words = ["join", "--server", url, "--token", self.invitation, *self.agent_options]
        return self.run(BIN / "gogh-agent", *words, *options, check=check)

    def log_in(self, url, *options):
        words = [BIN / "gogh", "login", url, *options]
        return self.run(*words, input=self.secret, check=False)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with TlsStack(tmp_path_factory.mktemp("tls")) as running:
        yield running


def test_a_wrong_authority_or_host_name_is_one_line_from_agent_and_command(site):
    for url, options, cause in [
        (site.url, [], "name a private one with"),
        (site.url, ["--ca-file", site.other_ca_file], "not signed by the authority in"),
        (
            f"https://127.0.0.1:{site.port}",
            ["--ca-file", site.ca_file],
            "not valid for '127.0.0.1'",
        ),
        (site.url, ["--ca-file", site.key], "holds no certificate"),
    ]:
        for result in (site.join(url, *options), site.log_in(url, *options)):
            (line,) = result.stderr.splitlines()
            assert (result.returncode, cause in line) == (1, True), line
    assert not (site.home / "token").exists()


def test_the_client_does_not_wait_for_a_certificate_to_come_right(site):
    with pytest.raises(UnreachableError, match="no token was sent") as refusal:
        Client(site.url, site.secret, ca_file=site.other_ca_file, retry_s=3600).get(1)
    assert not refusal.value.maybe_delivered


def test_a_node_joins_and_a_long_poll_brings_it_a_job(site):
    trust = ["--ca-file", site.ca_file]
    assert f"--ca-file={site.ca_file}" in site.join(site.url, *trust, check=True).stdout
    options = ["--server", site.url, *trust, *site.agent_options]
    assert f"--ca-file={site.ca_file}" in site.run(BIN / "gogh-agent", "unit", *options).stdout
    state = ["--state-dir", site.home / "agent", "--trust-first-admin"]
    site.spawn("agent", BIN / "gogh-agent", *options, *state)
    wait_for(lambda: "Connected" in site.output("agent"), "the agent to report", 60)

    assert site.log_in(site.url, *trust).returncode == 0
    # With no saved login in reach, it has only its own credential and its node's authority.
    own = "os.environ.update(HOME='/', XDG_CONFIG_HOME='/'); print(Client().get(1).id, 'over TLS')"
    command = [sys.executable, "-c", f"import os; from gogh_client import Client; {own}"]
    job = int(site.run(BIN / "gogh", "submit", "--", *command).stdout)
    client = Client(site.url, site.secret, ca_file=site.ca_file)
    wait_for(lambda: client.get(job).raw["attempts"], "the job to be placed", 120, 0.2)
    wait_for(lambda: client.get(job).done, "the job to end before the next report is due", 20, 0.2)
    variables = {"GOGH_URL": site.url, "GOGH_TOKEN": site.secret, "GOGH_CA_FILE": str(site.ca_file)}
    log = site.run(BIN / "gogh", "logs", "-f", job, env=os.environ | variables).stdout
    assert (client.get(job).state, log) == ("succeeded", "1 over TLS\n")


def test_a_chunked_body_is_taken_and_a_sender_of_too_much_hears_why(site):
    status, text = site.ask("POST", "/api/v1/tokens/", iter([b'{"name": ', b'"chunked"}']))
    assert (status, json.loads(text)["name"]) == (201, "chunked")
    for body in (bytes(30 * MIB), (bytes(MIB) for _ in range(30))):
        status, text = site.ask("POST", "/api/v1/jobs/", body)
        assert (status, "larger than 8 MiB" in text) == (413, True)


def test_a_request_line_over_the_limit_is_refused_with_it(site):
    status, text = site.ask("GET", f"/api/v1/jobs/?name={'x' * 5000}")
    assert (status, "4094" in text) == (414, True)


def test_the_deployment_checks_find_nothing(site):
    checked = site.server("check", "--deploy", "--fail-level", "DEBUG")
    assert "identified no issues (3 silenced)" in checked.stdout
