"""`gogh-server backup` and `restore`, on both databases."""

import io
import json
import os
import random
import resource
import shutil
import subprocess
import zipfile
from types import SimpleNamespace

import pytest

from gogh_web.backup import saving
from gogh_web.backup.archive import Reader
from scheduler.errors import InputError
from tests.installation import stored_sites
from tests.installation.databases import contents, fill_empty_tables, opened, table_names
from tests.support.stack import BIN, Stack

NEWEST_JOB_ID = 5_000_000_000
NEW_AUDIT_ENTRY = (
    "INSERT INTO audit_auditentry (at, actor, action, subject, detail)"
    " VALUES ('2026-01-01 00:00:00', 'new', 'new', 'new', '')"
)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A site with rows in every table, some of which only SQLite can hold, and its backup."""
    site = Stack(tmp_path_factory.mktemp("full"))
    stored_sites.unpack(stored_sites.RELEASES[-1], site.home)
    site.server("migrate")
    file, backup = site.home / "demo/gogh.sqlite3", site.home / "site.backup"
    fill_empty_tables(file)
    with opened(file) as database:
        change = (
            "UPDATE jobs_job SET reason = ?, command = ?, name = ?, settled_ran = ? WHERE id = 1"
        )
        database.execute(change, ["a\0b", r'["\udcff", "\u0000", "\\u0000"]', "n" * 201, 2**53 + 1])
        database.execute("UPDATE jobs_job SET total_work = 9e999, mail_on = 'null' WHERE id = 2")
        database.execute(
            f"UPDATE sqlite_sequence SET seq = {NEWEST_JOB_ID} WHERE name = 'jobs_job'"
        )
        database.execute("UPDATE catalog_modelversion SET weights = ?", [os.urandom(1_000_000)])
    site.server("backup", backup)
    return SimpleNamespace(site=site, file=file, backup=backup)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A site that has had only the first of its migrations, and its backup."""
    site = Stack(tmp_path_factory.mktemp("old"), {"GOGH_SECRET_KEY": "old key"})
    site.server("migrate", "accounts", "0001")
    site.server("migrate", "allocation", "0001")
    file, backup = site.home / "gogh.sqlite3", site.home / "site.backup"
    with opened(file) as database:
        database.execute("INSERT INTO accounts_project VALUES (7, ?)", ["a\0b"])
        database.execute(r"""INSERT INTO allocation_policychoice VALUES ('x', '"\udcff\u0000"')""")
    site.server("backup", backup)
    return SimpleNamespace(site=site, file=file, backup=backup)


def refusal(site, *arguments):
    result = site.server(*arguments, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]


def rewritten(backup, path, members=(), **fields):
    """A sound ZIP file, with these members and these fields of the manifest changed."""
    with zipfile.ZipFile(backup) as source, zipfile.ZipFile(path, "w") as copy:
        manifest = json.loads(source.read("manifest.json")) | fields
        changed = {"manifest.json": json.dumps(manifest), **dict(members)}
        for name in source.namelist():
            copy.writestr(name, changed.get(name, source.read(name)))
    return path


def backed_up_around_a_write(site, place):
    """A backup that waits on a full pipe, well before the jobs, while the site is written to."""
    command = [BIN / "gogh-server", "backup", "-"]
    with subprocess.Popen(command, env=site.environment, stdout=subprocess.PIPE) as process:
        start = process.stdout.read(1)
        with opened(place) as database:
            database.execute("UPDATE jobs_job SET name = 'written meanwhile' WHERE id = 2")
        assert process.poll() is None
        backup = start + process.stdout.read()
    assert process.returncode == 0
    return backup


def test_a_site_moves_to_postgres_and_back_with_every_row_of_every_table(
    full, postgres_url, tmp_path
):
    expected = contents(full.file)
    assert all(expected.values())
    on_postgres = Stack(tmp_path / "postgres", {"DATABASE_URL": postgres_url})
    on_postgres.server("migrate", "accounts")  # tables, as Compose leaves them, are no obstacle
    notes = on_postgres.server("restore", full.backup).stderr

    fitted = {"reason": "a\ufffdb", "command": [["\ufffd", "\ufffd", "\\u0000"]], "name": "n" * 200}
    expected["jobs_job"][1] |= fitted
    assert contents(postgres_url) == expected
    changed = [line.split(":")[0].split()[-1] for line in notes.splitlines() if "cannot" in line]
    assert sorted(changed) == ["jobs_job.command", "jobs_job.name", "jobs_job.reason"]
    with opened(postgres_url) as database, opened(full.file) as source:
        named = "SELECT name FROM sqlite_master WHERE type = 'index' AND name LIKE 'jobs_by%'"
        indexes = set(database.execute("SELECT indexname FROM pg_indexes"))
        assert set() < set(source.execute(named)) <= indexes
        keys = "SELECT 1 FROM pg_constraint WHERE contype = 'f' AND conrelid = 'jobs_job'::regclass"
        expected_keys = source.execute("PRAGMA foreign_key_list(jobs_job)").fetchall()
        assert len(database.execute(keys).fetchall()) == len(expected_keys)
    assert "not empty" in refusal(on_postgres, "restore", full.backup)

    back = Stack(tmp_path / "sqlite")
    backup = backed_up_around_a_write(on_postgres, postgres_url)
    restore = [BIN / "gogh-server", "restore", "-", "--skip-job-ids=0"]
    subprocess.run(restore, env=back.environment, input=backup, check=True)
    assert contents(back.home / "demo/gogh.sqlite3") == expected
    for name in ("secret-key", "demo/admin-token", "demo/node-token", "last-up-was-demo"):
        assert (back.home / name).read_text() == (full.site.home / name).read_text()
    assert (back.home / "secret-key").stat().st_mode & 0o777 == 0o600

    for place in (postgres_url, back.home / "demo/gogh.sqlite3"):
        with opened(place) as database:
            ((new_id,),) = database.execute(f"{NEW_AUDIT_ENTRY} RETURNING id")
        assert new_id == max(expected["audit_auditentry"]) + 1
    jobs = Reader(io.BytesIO(backup), "").manifest.tables["jobs_job"]
    assert jobs.last_id == NEWEST_JOB_ID + 100_000


def test_a_backup_of_sqlite_is_one_snapshot_and_holds_up_no_writer(full):
    before = contents(full.file)["jobs_job"][2]["name"]
    backup = Reader(io.BytesIO(backed_up_around_a_write(full.site, full.file)), "")
    with opened(full.file) as database:
        database.execute("UPDATE jobs_job SET name = ? WHERE id = 2", [before])
    name = backup.manifest.tables["jobs_job"].columns.index("name")
    assert next(backup.batches("jobs_job"))[1][name] == before


def test_an_older_site_is_backed_up_as_it_is_and_restored_exactly_then_migrated(
    old, full, tmp_path
):
    with opened(old.file) as database:
        assert "jobs_job" not in table_names(database)
    site = Stack(tmp_path)
    site.server("restore", old.backup)
    before, after = contents(old.file), contents(tmp_path / "gogh.sqlite3")
    assert after.keys() == contents(full.file).keys()
    projects = {pk: row | {"retired_at": None} for pk, row in before["accounts_project"].items()}
    assert after["accounts_project"] == projects != {}
    assert after["allocation_policychoice"]["x"]["value"] == ["\udcff\0"]
    assert (tmp_path / "secret-key").read_text() == "old key"


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_restore_that_fails_at_its_end_leaves_nothing(old, database, request, tmp_path):
    place, environment = tmp_path / "gogh.sqlite3", {}
    if database == "postgres":
        place = environment["DATABASE_URL"] = request.getfixturevalue("postgres_url")
    tables = json.loads(zipfile.ZipFile(old.backup).read("manifest.json"))["tables"]
    tables["accounts_user_projects"]["rows"] = 1
    of_nobody = {"tables/accounts_user_projects.jsonl": "[1,7,7]\n"}
    broken = rewritten(old.backup, tmp_path / "broken", of_nobody, tables=tables)

    message = refusal(Stack(tmp_path, environment), "restore", broken)
    assert "nothing was restored" in message
    assert "accounts_user_projects" in message
    with opened(place) as left:
        assert table_names(left) == set()
    assert not (tmp_path / "secret-key").exists()


def test_a_site_in_use_is_left_as_it_is_even_by_a_backup_of_the_other_kind(full, old):
    before = contents(old.file)
    assert "not empty (accounts_project has rows)" in refusal(old.site, "restore", old.backup)
    assert "GOGH_DEMO=1 restores this demo beside it" in refusal(old.site, "restore", full.backup)
    assert contents(old.file) == before
    assert not (old.site.home / "demo").exists()


def test_a_newer_release_s_backup_is_refused(old, tmp_path):
    newer = rewritten(old.backup, tmp_path / "a", release="9.0", migrations=[["jobs", "0900_x"]])
    message = refusal(Stack(tmp_path, {"GOGH_HOME": str(tmp_path / "new")}), "restore", newer)
    assert "from a newer release (9.0, with the migration jobs.0900_x)" in message
    assert not (tmp_path / "new").exists()
    with pytest.raises(InputError, match="format 2, from a newer release"):
        Reader(io.BytesIO(rewritten(old.backup, tmp_path / "b", format=2).read_bytes()), "b")


def test_a_database_that_a_newer_release_migrated_is_not_opened(old, tmp_path):
    shutil.copy(old.file, tmp_path)
    with opened(tmp_path / old.file.name) as database:
        database.execute(
            "INSERT INTO django_migrations VALUES (900, 'jobs', '0900_x', '2030-01-01')"
        )
    for command in (["user", "list"], ["backup", tmp_path / "nightly"]):
        message = refusal(Stack(tmp_path), *command)
        assert "a newer release has migrated this database (jobs.0900_x)" in message


def test_damage_is_noticed_wherever_it_matters(old):
    def read(content):
        backup = Reader(io.BytesIO(content), "the file")
        return backup.manifest, [list(backup.batches(name)) for name in backup.manifest.tables]

    whole, chance, refused = old.backup.read_bytes(), random.Random(1), 0
    for length in (0, 3, 100, len(whole) // 2, len(whole) - 1):
        with pytest.raises(InputError, match=r"cut short|not a GOGH backup"):
            read(whole[:length])
    expected = read(whole)
    for position in chance.sample(range(len(whole)), 400):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << chance.randrange(8)
        try:
            assert read(damaged) == expected  # a ZIP file has bytes that nobody reads
        except InputError:
            refused += 1
    assert refused > 150


def test_a_backup_is_private_and_replaces_only_another_and_only_once_it_is_whole(old, tmp_path):
    assert old.backup.stat().st_mode & 0o777 == 0o600
    earlier = old.backup.read_bytes()
    (path := tmp_path / "nightly").write_bytes(earlier)
    with pytest.raises(KeyboardInterrupt), saving.replacing(path) as draft:
        draft.write(b"half")
        raise KeyboardInterrupt
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: earlier}
    for other in (old.file, tmp_path):
        with pytest.raises(InputError, match="is not a backup"), saving.replacing(other):
            pass


def test_a_backup_that_runs_out_of_room_says_so_and_leaves_nothing(full, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    result = full.site.server("backup", tmp_path / "nightly", check=False, preexec_fn=limit_files)
    assert result.returncode == 1
    assert result.stderr.splitlines()[1:] == [f"gogh-server: {tmp_path}/nightly: File too large"]
    assert list(tmp_path.iterdir()) == []


def test_a_mistyped_home_gives_no_empty_backup(tmp_path):
    assert "there is no site" in refusal(Stack(tmp_path), "backup", tmp_path / "nightly")
    assert list(tmp_path.iterdir()) == []
