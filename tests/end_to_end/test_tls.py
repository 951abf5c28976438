"""`gogh-server web` serving TLS under a private authority, to a real agent and client."""

import json
import os
import sys

import pytest

from gogh_client import Client, UnreachableError
from tests.support.stack import BIN
from tests.support.tls_stack import TlsStack
from tests.support.waiting import wait_for

MIB = 2**20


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
    assert f"--ca-file={site.ca_file}" in site.start_agent()
    options = ["--server", site.url, *trust, *site.agent_options]
    assert f"--ca-file={site.ca_file}" in site.run(BIN / "gogh-agent", "unit", *options).stdout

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

    (site.home / "project").mkdir()
    (site.home / "project/note").write_text("sent over TLS")
    job = client.submit(["cat", "note"], directory=site.home / "project", snapshot=True)
    assert "".join(client.logs(job, follow=True)) == "sent over TLS"


def test_input_and_commands_reach_a_job_through_tls(site):
    """It uses the node and the login of the test before."""
    text = "0123456789" * 500_000
    assert site.run(BIN / "gogh", "run", "--", "wc", "-c", input=text).stdout == f"{len(text)}\n"
    job = int(site.run(BIN / "gogh", "submit", "--", "sleep", "60").stdout)
    client = Client(site.url, site.secret, ca_file=site.ca_file)
    try:
        wait_for(lambda: client.get(job).started_at, "the job to start", 60, 0.2)
        assert site.run(BIN / "gogh", "exec", job, "--", "cat", input=text).stdout == text
    finally:
        client.wait(client.cancel(job))


def test_a_node_that_finds_its_authority_in_ssl_cert_file_lets_the_owner_in(site):
    """It uses the node and the login of the tests before."""
    site.stop("agent")
    site.run_agent(SSL_CERT_FILE=str(site.ca_file))
    assert site.run(BIN / "gogh", "run", "--", "cat", input="typed").stdout == "typed"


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
