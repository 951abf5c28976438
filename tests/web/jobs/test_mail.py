"""Against a real SMTP server on loopback."""

import email
import email.policy
import socket

import pytest
from aiosmtpd.controller import Controller
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from gogh_web.accounts.models import User
from gogh_web.infra import mail_server
from gogh_web.jobs.mail import outbox
from gogh_web.jobs.models import Mail
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.models import TaskState
from tests.support.scripted_node import ScriptedNode


class Inbox:
    def __init__(self):
        self.letters = []
        self.answer = "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return self.answer

    async def handle_DATA(self, server, session, envelope):
        letter = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.letters.append((envelope.rcpt_tos, letter))
        return "250 OK"

    def new_subjects(self):
        seen = len(self.letters)
        dispatch.perform(registry.MAIL)
        return [letter["Subject"].strip() for _, letter in self.letters[seen:]]


@pytest.fixture
def inbox(settings, people):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(Inbox(), "127.0.0.1", port, server_hostname="localhost")
    server.start()
    settings.SMTP_URL, settings.MAIL_FROM = f"smtp://127.0.0.1:{port}", "GOGH <gogh@lab.example>"
    User.objects.filter(pk=people.owner.pk).update(email="owner@lab.example")
    yield server.handler
    server.stop()


def test_mail_follows_the_start_and_the_last_failure_and_a_name_stays_text(inbox, node, submit):
    name = "naïve\r\nBcc: x@lab.example =?utf-8?q?=0A?="
    job = submit(name=name, mail_on=["start", "failure"], environment={"KEY": "hush"})
    assert inbox.new_subjects() == []
    node.start_jobs()
    assert TaskState.objects.get(name="mail").wanted
    shown = "naïve  Bcc: x@lab.example = ?utf-8?q?=0A?="
    assert inbox.new_subjects() == [f"[GOGH] Job {job} ({shown}) started"]
    node.end(job, exit_code=3)
    assert inbox.new_subjects() == [f"[GOGH] Job {job} ({shown}) failed"]
    assert inbox.new_subjects() == []

    recipients, letter = inbox.letters[-1]
    assert (recipients, letter["Bcc"]) == (["owner@lab.example"], None)
    assert letter["From"] == "GOGH <gogh@lab.example>"
    assert "Exited with code 3." in letter.get_content()
    assert f"/jobs/{job}/" in letter.get_content()
    assert "hush" not in str(letter)


def test_only_what_was_asked_for_and_happened_is_mailed(inbox, node, api, submit):
    good = submit(mail_on=["failure"])
    stranded = submit(name="b", mail_on=["start", "failure"], dependency=f"afternotok:{good}")
    cancelled = submit(name="c", mail_on=["end"], held=True)
    node.start_jobs()
    node.end(good)
    dispatch.perform(registry.STRAND)
    api.post(f"/api/v1/jobs/{cancelled}/cancel/")
    assert inbox.new_subjects() == [
        f"[GOGH] Job {stranded} (b) was cancelled",
        f"[GOGH] Job {cancelled} (c) was cancelled",
    ]
    assert not Mail.objects.exists()


def test_an_array_has_one_mail_for_its_start_and_one_for_its_end(inbox, submit):
    node = ScriptedNode("node-a", ["v100"] * 3)
    array = submit(name="sweep", array="1-3", mail_on=["start", "end", "failure"])
    node.start_jobs()
    node.end(array)
    node.end(array + 1, exit_code=1)
    assert inbox.new_subjects() == [f"[GOGH] Array {array} (sweep) started"]
    node.end(array + 2)
    assert inbox.new_subjects() == [f"[GOGH] Array {array} (sweep) ended: 2 succeeded, 1 failed"]
    assert "Task 2: Exited with code 1." in inbox.letters[-1][1].get_content()


def test_a_passing_fault_is_retried_and_a_refused_address_is_given_up(inbox, api, submit, story):
    def ended():
        job = submit(mail_on=["end"])
        api.post(f"/api/v1/jobs/{job}/cancel/")
        return job

    ended()
    inbox.answer = "451 Try later"
    assert inbox.new_subjects() == []
    inbox.answer = "250 OK"
    assert inbox.new_subjects() == []
    Mail.objects.update(not_before=timezone.now())
    assert len(inbox.new_subjects()) == 1

    for answer, tries, cause in (
        ("550 Who?", 0, "address"),
        ("451 No", outbox.MOST_TRIES, "server"),
    ):
        job, inbox.answer = ended(), answer
        Mail.objects.update(failed_tries=tries)
        assert inbox.new_subjects() == []
        assert cause in story(job)[-1].partition("given up")[2]
        assert not Mail.objects.exists()


def test_no_password_goes_to_a_server_that_cannot_encrypt(inbox, settings, api, submit, caplog):
    settings.SMTP_URL = settings.SMTP_URL.replace("//", "//gogh:hush@")
    api.post(f"/api/v1/jobs/{submit(mail_on=['end'])}/cancel/")
    assert inbox.new_subjects() == []
    assert "STARTTLS" in caplog.text
    assert "hush" not in caplog.text
    assert Mail.objects.get().failed_tries == 1


def test_a_job_is_taken_with_a_warning_where_its_mail_cannot_be_sent(settings, submit, show, story):
    job = submit(mail_on=["end"])
    assert "no mail server" in show(job)["warnings"][0]
    assert "no mail server" in story(job)[0]
    settings.SMTP_URL = "smtp://127.0.0.1"
    assert "gives an address" in show(job)["warnings"][0]
    assert show(submit())["warnings"] == []


def test_the_servers_address_is_read_or_refused():
    secure = mail_server.options("smtps://a%40lab:p%2Fw@mail.example")
    assert (secure["username"], secure["password"], secure["port"]) == ("a@lab", "p/w", 465)
    for url in ("mail.example", "http://mail.example", "smtp://", "smtp://a:p/w@b", "smtp://[a"):
        with pytest.raises(ImproperlyConfigured, match="GOGH_SMTP_URL"):
            mail_server.options(url)
