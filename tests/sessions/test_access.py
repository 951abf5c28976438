"""Only a job's owner gets in, as the job's Unix account, and only as long as the token holds."""

import json
from types import SimpleNamespace

import pytest

from gogh_common import tunnel
from tests.agent.unix_accounts import unix_site
from tests.support.terminal import Terminal
from tests.support.waiting import wait_for

SET_UP = """
import json
from gogh_web.accounts.enrolment import add_user
projects = dict(owner="vision", teammate="vision", outsider="speech")
users = {{name: add_user(name, projects=[project]) for name, project in projects.items()}}
User.objects.filter(username="owner").update(unix_name={account!r})
users["spare"] = users["owner"]
print(json.dumps({{name: ApiToken.issue(user, name)[1] for name, user in users.items()}}))
"""


@pytest.fixture(scope="module")
def lab(live):
    """The owner has a Unix account, which cannot read the agent's own Python."""
    with unix_site() as site:
        account = site.add_account()
        made = live.server("shell", "-v0", f"--command={SET_UP.format(account=account.pw_name)}")
        yield SimpleNamespace(account=account, **json.loads(made.stdout))
        live.cancel_jobs()


def as_(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def job_id(stack, lab):
    request = {"command": ["sh", "-c", "echo secret; sleep 300"], "interactive": True}
    job_id = stack.request("POST", "jobs/", request, as_(lab.owner))[1]["id"]
    wait_for(lambda: stack.get(f"jobs/{job_id}/")["started_at"], "the job to start")
    return job_id


def gogh(stack, token, *words, **options):
    login = {"GOGH_URL": stack.url, "GOGH_TOKEN": token}
    return stack.gogh(*words, env=stack.environment | login, check=False, **options)


def ticket_for(stack, lab, job_id):
    return stack.request("POST", f"jobs/{job_id}/tunnel/", {}, as_(lab.owner))[1]["ticket"]


def test_nobody_else_gets_in_or_reads_its_log(stack, lab, job_id):
    node_token = next(stack.home.glob("demo/node*token")).read_text().strip()
    code = "cat $GOGH_ATTEMPT_FOLDER/login.json"
    login = gogh(stack, lab.owner, "exec", job_id, "--", "sh", "-c", code)
    for token, status, log_status in [
        (lab.teammate, 403, 403),
        (lab.outsider, 404, 404),
        (stack.token, 403, 403),
        (node_token, 401, 401),
        (json.loads(login.stdout)["token"], 403, 200),
    ]:
        for wanted in ({}, {"files": True}):
            assert stack.request("POST", f"jobs/{job_id}/tunnel/", wanted, as_(token))[0] == status
        assert stack.request("GET", f"jobs/{job_id}/log/", None, as_(token))[0] == log_status
        with pytest.raises(tunnel.TunnelError, match="not a tunnel's ticket"):
            tunnel.dial(stack.url, token, None, "")
    assert node_token.startswith("goghnode")
    assert "Only its owner" in gogh(stack, stack.token, "exec", job_id, "--", "id").stderr


def test_a_ticket_works_once_and_for_its_own_end(stack, lab, job_id):
    ticket = ticket_for(stack, lab, job_id)
    with pytest.raises(tunnel.TunnelError, match="not a tunnel's ticket"):
        tunnel.dial(stack.url, ticket.replace("_user_", "_node_"), None, "")
    status, answer = stack.request("GET", "relay/", None, as_(ticket))
    assert (status, "Upgrade header" in answer["detail"]) == (426, True)
    with tunnel.dial(stack.url, ticket, None, "") as link:
        assert link.recv(100).startswith(b"SSH-2.0-")
        with pytest.raises(tunnel.TunnelError, match="used or expired"):
            tunnel.dial(stack.url, ticket, None, "")


def test_revoking_a_token_closes_its_sessions(stack, lab, job_id, background):
    session = background("exec", job_id, "--", "sh", "-c", "echo in; sleep 300", token=lab.spare)
    assert session.stdout.readline() == b"in\n"
    tokens = stack.request("GET", "tokens/", None, as_(lab.owner))[1]["results"]
    spare = next(token["id"] for token in tokens if token["name"] == "spare")
    with pytest.raises(json.JSONDecodeError):  # the answer has no body
        stack.request("DELETE", f"tokens/{spare}/", None, as_(lab.owner))
    assert session.wait(30) == 1
    assert "revoked" in gogh(stack, lab.spare, "exec", job_id, "--", "id").stderr


def test_every_way_in_has_the_owners_account(stack, lab, tmp_path):
    name, home = lab.account.pw_name, lab.account.pw_dir
    login = {"GOGH_TOKEN": lab.owner}
    with Terminal(stack, "shell", "--directory", home, environment=login) as shell:
        job_id = shell.job_id()
        shell.open_prompt()
        assert shell.ask("id -un; stat -c %U $(tty)") == f"{name}\n{name}"
        with Terminal(stack, "exec", job_id, environment=login) as second:
            second.open_prompt()
            assert second.ask("id -un; echo made >result; cat /proc/$PPID/environ").startswith(name)
            assert "Permission denied" in second.before
        shell.sendline("exit")
        assert shell.exit_code() == 0
    copied = gogh(stack, lab.owner, "cp", f"{job_id}:result", f"{job_id}:/etc/shadow", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["made\n"]
    assert "/etc/shadow: Permission denied" in copied.stderr


def test_a_users_sessions_are_bounded_and_hold_no_thread_of_the_pages(stack, lab, job_id):
    links = []
    try:
        with pytest.raises(tunnel.TunnelError, match="too many sessions"):
            while len(links) < 100:
                links.append(tunnel.dial(stack.url, ticket_for(stack, lab, job_id), None, ""))
        assert len(links) > 60
        assert stack.wait_for_state(stack.submit(["true"]))["state"] == "succeeded"
    finally:
        for link in links:
            link.close()
