"""A site whose web server serves TLS itself, under a private authority."""

import http.client
import json
import ssl
from contextlib import closing, suppress

import trustme

from tests.support.stack import BIN, Stack, free_port
from tests.support.waiting import wait_for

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
        self.port = free_port()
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

    def start_agent(self):
        """Returns what `join` printed."""
        trust = ["--ca-file", self.ca_file]
        joined = self.join(self.url, *trust, check=True)
        self.run_agent(*trust)
        return joined.stdout

    def run_agent(self, *trust, **variables):
        earlier = self.output("agent") if (self.home / "agent.log").exists() else ""
        options = ["--server", self.url, *trust, *self.agent_options, "--trust-first-admin"]
        options += ["--state-dir", self.home / "agent"]
        self.spawn("agent", BIN / "gogh-agent", *options, environment=variables)
        wait_for(
            lambda: "Connected" in self.output("agent")[len(earlier) :], "the agent to report", 60
        )
