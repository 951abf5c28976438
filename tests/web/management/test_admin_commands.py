import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from django.core.exceptions import ValidationError

from gogh_web.accounts.models import ApiToken, LoginLink, User
from gogh_web.catalog import datasets, store
from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Job
from scheduler.errors import InputError
from tests.support.needs import dataset

HEADER = "model,batch_size,gpu_type,throughput\n"


def test_a_new_user_gets_a_link_a_project_and_tokens_until_disabled(run):
    link = run("user", "add", "owner", "--project", "vision")
    assert LoginLink.redeem(link.split("/")[-2]).default_project.name == "vision"
    token = run("user", "token", "owner")
    assert ApiToken.find(token).user.username == "owner"
    run("user", "disable", "owner")
    assert run("user", "list") == "owner\tdisabled\tvision"
    run("user", "enable", "owner")
    assert ApiToken.find(token) is None


def test_a_user_is_mapped_to_a_unix_account_but_never_to_root(run):
    with pytest.raises(ValidationError, match="never run as root"):
        run("user", "add", "owner", "--unix", "root")
    with pytest.raises(ValidationError, match="valid email"):
        run("user", "add", "owner", "--email", "nowhere")
    run("user", "add", "owner", "--unix", "u1", "--email", "o@example.org")
    with pytest.raises(ValidationError, match="never run as root"):
        run("user", "map", "owner", "root")
    assert run("user", "list", "--long") == "owner\tuser\towner\tu1\to@example.org"
    assert run("user", "list") == "owner\tuser\towner"
    run("user", "unmap", "owner")
    assert User.objects.get().unix_name == ""


def test_disabling_a_user_can_cancel_their_jobs_but_not_remove_the_last_admin(run, submit):
    submit()
    run("user", "disable", "owner", "--cancel-jobs")
    assert Job.objects.get().reason == "Cancelled by an admin."
    with pytest.raises(InputError, match="last admin"):
        run("user", "disable", "admin")


def test_a_disabled_users_array_is_cancelled_in_bulk(run, submit, django_assert_max_num_queries):
    submit(array="1-200")
    with django_assert_max_num_queries(60):
        run("user", "disable", "owner", "--cancel-jobs")
    assert not Job.objects.live().exists()


def test_a_user_is_not_slipped_into_a_project_that_has_their_name(run):
    run("project", "add", "vision")
    with pytest.raises(InputError, match="already exists; say which project"):
        run("user", "add", "vision")
    with pytest.raises(InputError, match="Try no-spaces"):
        run("user", "add", "owner", "--project", "no spaces")
    assert not User.objects.exists()


def test_members_join_and_leave_a_project(run, people):
    run("project", "add", "vision", "outsider")
    run("project", "remove-member", "vision", "owner", "teammate")
    assert "vision\toutsider" in run("project", "list").splitlines()


def test_a_nodes_token_can_be_replaced_and_revoked(run):
    first = run("node", "add", "gpu-1")
    second = run("node", "token", "gpu-1")
    assert (Node.with_token(first), Node.with_token(second).name) == (None, "gpu-1")
    run("node", "revoke", "gpu-1")
    assert run("node", "list") == "gpu-1\trevoked\t0"
    with pytest.raises(InputError, match="already exists"):
        run("node", "add", "gpu-1")


def test_public_data_imports_once_and_exports_whole(run, tmp_path):
    files = [dataset("gavel/simulation_throughputs.json"), dataset("zeus/summary_power_a40.csv")]
    run("catalog", "import", *files)
    imported = list(store.load().values())
    assert {row.unit for row in imported} == {"steps", "epochs"}

    run("catalog", "export", "--output", tmp_path / "all.csv")
    assert run("catalog", "import", tmp_path / "all.csv").startswith("Added 0 rows")
    assert list(store.load().values()) == imported


def test_a_corrected_row_replaces_the_old_one(run, tmp_path):
    for throughput in (10, 12):
        (tmp_path / "a.csv").write_text(f"{HEADER}net,32,v100,{throughput}\nnet,32,k80,3\n")
        run("catalog", "import", tmp_path / "a.csv")
    assert sorted(row.throughput for row in store.load().values()) == [3, 12]


def test_one_bad_file_imports_nothing(run, tmp_path):
    (tmp_path / "good.csv").write_text(f"{HEADER}net,32,v100,10\n")
    (tmp_path / "bad.csv").write_text(f"{HEADER}net,32,k80,-1\n")
    with pytest.raises(InputError, match=r"bad\.csv"):
        run("catalog", "import", tmp_path / "good.csv", tmp_path / "bad.csv")
    assert store.load() == {}


@pytest.fixture
def mirror(tmp_path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "upstream")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_fetching_keeps_only_files_with_the_right_digest(run, mirror, tmp_path, monkeypatch):
    wanted = datasets.PublicFile("set/a.csv", "repo/commit", hashlib.sha256(b"right").hexdigest())
    monkeypatch.setattr(datasets, "FILES", [wanted])
    monkeypatch.setenv("GOGH_DATASETS", str(tmp_path / "data"))
    with pytest.raises(InputError, match="could not download"):
        run("datasets", "fetch", "--mirror", mirror)

    upstream = tmp_path / "upstream/repo/commit/a.csv"
    upstream.parent.mkdir(parents=True)
    upstream.write_bytes(b"wrong")
    with pytest.raises(InputError, match="SHA-256"):
        run("datasets", "fetch", "--mirror", mirror)
    assert not (tmp_path / "data").exists()

    upstream.write_bytes(b"right")
    assert run("datasets", "fetch", "--mirror", mirror) == str(tmp_path / "data")
    assert (tmp_path / "data/set/a.csv").read_bytes() == b"right"


def test_the_pinned_digests_are_those_of_the_public_files():
    for file in datasets.FILES:
        assert hashlib.sha256(dataset(file.path).read_bytes()).hexdigest() == file.sha256
