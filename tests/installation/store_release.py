"""Stores a small site of the installed release, for the upgrade tests of all later ones.

Run it once for each release: `python -m tests.installation.store_release`. The site is made by real
processes, from made-up figures. Its tokens and secret key open nothing else.
"""

import json
import re
import shutil
import socket
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from gogh_web.infra import release
from tests.estimation import made_up
from tests.installation.stored_sites import ESTIMATE, HOME, STORED, UP_OPTIONS, backup_of
from tests.support import small_plan
from tests.support.stack import EmbeddedStack
from tests.support.waiting import wait_for

ENDS_UNSEEN = "echo before; until [ -e go ]; do sleep 0.1; done; echo after; exit 7"
IS_INTERRUPTED = (
    'echo attempt $GOGH_ATTEMPT; [ "$GOGH_ATTEMPT" = 2 ] || until [ -e go ]; do sleep 0.1; done'
)
_INHERITED = re.compile(r"HOME|USER|LOGNAME|SHELL|TMPDIR|TZ|LANG.*|LC_.*|LD_.*|CUDA_(HOME|PATH)")


def main():
    folder = STORED / release.version()
    if folder.exists():
        sys.exit(f"{folder} exists, and a release's stored site never changes")
    with tempfile.TemporaryDirectory() as scratch:
        home, copy = Path(scratch, "home"), Path(scratch, "copy")
        with EmbeddedStack(home, *UP_OPTIONS) as stack:
            answers = use(stack)
            answers["live"] = leave_jobs_behind(stack, copy)
        (copy / "answers.json").write_text(anonymous(json.dumps(answers, indent=1), home))
        scrub(copy, home)
        folder.mkdir(parents=True)
        with tarfile.open(folder / "home.tar.xz", "w:xz") as archive:
            for path in sorted(copy.iterdir()):
                archive.add(path, path.name, filter=without_owner)
        # The weights are most of the size, and once is enough.
        with closing(sqlite3.connect(copy / "demo/gogh.sqlite3")) as database, database:
            database.execute("UPDATE catalog_modelversion SET weights = x'', promoted = 0")
        stack.server("backup", backup_of(folder.name), env={"GOGH_HOME": str(copy)})


def use(stack):
    """Fill the site, and return the answers that must stay the same."""
    stack.server("user", "add", "student", "--project", "vision", "--unix", "student")
    token = stack.server("user", "token", "student").stdout.strip()
    stack.server("quota", "--user", "student", "--max-gpus", "2")
    stack.server("policy", "--speed-price-w", "75")
    band = ["--band", "Mon-Fri 08:00-20:00 0.31"]
    stack.server("tariff", "--currency", "EUR", "--price", "0.25", *band, "--price-past")

    commands = (r"printf 'caf\303\251 \377\r\n'; sleep 2", "echo broken >&2; sleep 1; exit 3")
    ended = [stack.submit(["sh", "-c", command]) for command in commands]
    ended.append(stack.submit(["sh", "-c", "echo running; exec sleep 600"], time_limit_s=3600))
    wait_for(lambda: stack.log(ended[-1]), "the third job's output")
    stack.cancel(ended[-1])
    for job_id in ended:
        stack.wait_for_state(job_id)

    plan = f"plans/{stack.request('POST', 'plans/', small_plan.BODY)[1]['id']}/"
    wait_for(lambda: stack.get(plan)["state"] == "done", "the plan", 300)
    stack.request("POST", f"{plan}adopt/")
    (stack.home / "made-up.csv").write_text(catalog_csv())
    stack.server("catalog", "import", stack.home / "made-up.csv")
    models = wait_for(lambda: stack.get("models/")["results"], "a trained model", 900, 1)
    assert models[0]["promoted"]
    assert "statistical" not in models[0]["description"]

    paths = ["users/student/", "tariffs/", "policy/", plan, "hints/", "models/", "audit/"]
    paths += [f"jobs/{job_id}/{part}" for job_id in ended for part in ("", "log/", "events/")]
    since = f"{datetime.now(UTC):%Y-%m-%d}"
    return {
        "api": {path: stack.get(path) for path in paths},
        "student_token": token,
        "catalog": stack.server("catalog", "export").stdout,
        "estimate": stack.request("POST", "estimate/", ESTIMATE)[1],
        "since": since,
        "billed_jobs": stack.get(f"energy/?since={since}")["jobs"],
    }


def catalog_csv():
    """With pairs, without which there are too few rows to train networks on."""
    types = {"old": "k80", "middle": "p100", "new": "v100"}
    lines = ["model,batch_size,gpu_type,throughput,partner_model,partner_batch_size"]
    for row in made_up.catalog():
        job, partner = row.setting.workload, row.setting.partner
        cells = [job.model, job.batch_size, types[row.setting.gpu_type], f"{row.throughput:.4g}"]
        cells += [partner.model, partner.batch_size] if partner else ["", ""]
        lines.append(",".join(map(str, cells)))
    return "\n".join(lines)


def leave_jobs_behind(stack, copy):
    """Copy the site as a power cut would leave it, some time after its server had stopped."""
    live = {
        "ended_unseen": stack.submit(["sh", "-c", ENDS_UNSEEN], name="ended-unseen"),
        "interrupted": stack.submit(["sh", "-c", IS_INTERRUPTED], name="interrupted"),
    }
    for job_id in list(live.values()):
        wait_for(lambda: stack.log(job_id), "a job's output")  # noqa: B023
    after = f"afternotok:{live['ended_unseen']}"
    live["dependent"] = stack.submit(["echo", "at last"], dependency=after)
    live["held"] = stack.submit(["true"], dependency=after)
    stack.request("POST", f"jobs/{live['held']}/hold/")
    stack.stop("up")

    attempts = stack.home / "demo/agent/attempts"
    launches = {path: json.loads(path.read_text()) for path in attempts.glob("*/launch.json")}

    def let_end(job_id):
        (path,) = [path for path in launches if launches[path]["assignment"]["job_id"] == job_id]
        Path(launches[path]["directory"], "go").touch()
        wait_for(path.with_name("end.json").exists, "a job to end")

    let_end(live["ended_unseen"])
    shutil.copytree(stack.home, copy, ignore=passing_files)
    let_end(live["interrupted"])
    return live


def passing_files(folder, names):
    patterns = ("*.log", "*.csv", "*.spare", "*.lock", "client.json")
    return [
        name
        for name in names
        if Path(folder, name).is_fifo() or any(map(Path(name).match, patterns))
    ]


def scrub(copy, home):
    """Take out what names this machine."""
    for path in copy.glob("demo/agent/**/*.json"):
        record = json.loads(anonymous(path.read_text(), home))
        if "environment" in record:
            kept = {k: v for k, v in record["environment"].items() if not _INHERITED.fullmatch(k)}
            record["environment"] = kept | {"PATH": "/usr/bin:/bin"}
        if "boot" in record:
            record["boot"]["id"] = "00000000-0000-0000-0000-000000000000"
        path.write_text(json.dumps(record))
    with closing(sqlite3.connect(copy / "demo/gogh.sqlite3", isolation_level=None)) as database:
        database.execute("UPDATE cluster_node SET hostname = 'node-a'")
        for column in ("subject", "detail"):
            change = f"UPDATE audit_auditentry SET {column} = replace({column}, ?, ?)"
            database.execute(change, [str(home), HOME])
        database.execute("VACUUM")
    local = [home.parent, Path(__file__).parents[2], sys.base_prefix, socket.gethostname()]
    for path in filter(Path.is_file, copy.rglob("*")):
        for name in local:
            assert len(str(name)) < 5 or str(name).encode() not in path.read_bytes(), (path, name)


def anonymous(text, home):
    return text.replace(str(home), HOME)


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    main()
