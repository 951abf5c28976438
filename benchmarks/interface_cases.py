"""What `benchmarks.interfaces` times, as a user would write it.

A case is an address to fetch, `POST ADDRESS JSON`, a call of the Python client, or a shell's line.
`NAME=` before a line keeps what it prints, for `$NAME` in later cases.
"""

from datetime import timedelta
from itertools import pairwise
from typing import NamedTuple

from benchmarks import page_addresses
from gogh_common.protocol import LOG_HEAD_BYTES, LOG_TAIL_BYTES
from gogh_web.energy.calendar import QUARTER, quarter_floor
from gogh_web.energy.models import Horizon
from gogh_web.jobs import logs
from gogh_web.jobs.models import Dependency, Job, Part

LONGEST_PAGE_S, LONGEST_REPORT_S, LONGEST_CSV_S = 0.3, 1.0, 3.0
CHAIN_JOBS = 1000


class Case(NamedTuple):
    """One that is not `repeated` takes seconds, or changes the site."""

    line: str
    target_s: float | None
    repeated: bool = True


_ROUTES = """
    jobs/ jobs/?fold=true jobs/?state=queued jobs/?name=run7 jobs/?page=9 jobs/$JOB/
    jobs/$JOB/events/ jobs/$JOB/usage/ jobs/$JOB/profile/ jobs/$JOB/log/ jobs/$JOB/log/?tail=10
    jobs/summaries/?id=$JOB nodes/ nodes/node001/ node-summaries/ partitions/ features/ shares/
    predictions/ catalog/rows/ catalog/rows/?search=net1 models/ energy/ energy/projects/$PROJECT/
    tariffs/ me/ tokens/ users/ projects/ user-tokens/ node-tokens/ policy/ plans/ hints/ rounds/
    audit/
"""
_COMMANDS = """
    gogh ls
    gogh ls --state running
    gogh show $JOB
    gogh logs -n 10 $JOB
    gogh nodes
    gogh energy
    gogh shares
    squeue
    squeue --me
    squeue -t running
    squeue -j $JOB -t all || true
    sacct
    sacct -j $JOB
    sinfo
    sinfo -Nl
    scontrol show job $JOB
    scontrol show node node001
    scontrol show partition
    client.get($JOB)
    client.list(limit=50)
"""
_LONG_READS = """
    /api/v1/schema/
    /jobs/export.csv
    /jobs/$JOB/log.txt
    /api/v1/catalog/export/csv/
    gogh logs $JOB
    gogh ls --json --state running
    sacct -a -S now-30days
    scontrol show job
    client.list(state="running")
"""
_CHANGES = """
    ARRAY=gogh submit --project $PROJECT --array 0-9999 -- true
    gogh ls --array $ARRAY
    squeue -j $ARRAY
    sacct -j $ARRAY
    /jobs/?array=$ARRAY
    gogh hold $ARRAY
    scontrol release $ARRAY
    gogh update --priority -1 $ARRAY
    scancel $ARRAY
    gogh requeue $ARRAY
    POST /api/v1/jobs/cancel/ {"array": $ARRAY}
    ARRAY=gogh resubmit --state cancelled $ARRAY
    client.cancel($ARRAY, whole_array=True)
    client.wait($ARRAY, whole_array=True)
    gogh erase-env $ARRAY
    gogh submit --project $PROJECT --dependency afterok:$CHAIN_END -- true
    /jobs/$CHAIN_END/
    gogh update --dependency afterok:$CHAIN_START $CHAIN_END
"""
_FOR_ADMINS = """
    gogh cancel --user user1
    gogh-server node list
    gogh-server node drain node001 --reason benchmark
    gogh-server node resume node001
    gogh-server partition add some --nodes node[000-099]
    gogh-server partition list
    gogh-server user list
    gogh-server project list
    gogh-server quota
    gogh-server policy
    gogh-server audit
    gogh-server tariff --correct 1 --price 0.19
    gogh-server tariff --correct 1 --price 0.19 --yes
    gogh-server catalog export --output catalog.csv
    sed s/net/other/g catalog.csv > other.csv; gogh-server catalog import other.csv
    gogh-server catalog remove --search other --yes
    gogh-server backup site.backup
    DATABASE_URL=$EMPTY_DATABASE gogh-server restore site.backup
"""


def arrange(username: str) -> dict[str, str]:
    """Gives this user a job with the longest log that is kept, and a chain of dependencies."""
    own = Job.objects.filter(user__username=username)
    job = own.filter(state="succeeded").latest("pk")
    part = Part.objects.get(attempt__job=job)
    while part.log_end < LOG_HEAD_BYTES + LOG_TAIL_BYTES:
        logs.append({part: logs.Output(part.log_end, b"step 1234, loss 0.5678\n" * 2000)})
    part.save()
    request = {name: getattr(job, name) for name in ("user", "project", "workload", "command")}
    chain = Job.objects.bulk_create(Job(name="link", **request) for _ in range(CHAIN_JOBS))
    for earlier, later in pairwise(chain):
        later.dependency = Dependency.objects.create(text=f"afterok:{earlier.pk}")
        later.dependency.targets.add(earlier)
    Job.objects.bulk_update(chain, ["dependency"])
    ids = {"JOB": job.pk, "CHAIN_START": chain[0].pk, "CHAIN_END": chain[-1].pk}
    return {"PROJECT": job.project.name, **{name: str(pk) for name, pk in ids.items()}}


def for_everyone(username: str) -> list[Case]:
    long_reports = page_addresses.long_reports()
    pages = [*page_addresses.pages(username), *(f"/api/v1/{each}" for each in _ROUTES.split())]
    return [
        *(Case(line, LONGEST_PAGE_S) for line in [*pages, "/metrics"]),
        *(Case(line, LONGEST_REPORT_S) for line in [*long_reports, _recent_report()]),
        Case(long_reports[0].replace("/?", "/csv/?by=job&"), LONGEST_CSV_S, repeated=False),
        *(Case(line, None) for line in _lines(_COMMANDS)),
        *(Case(line, None, repeated=False) for line in _lines(_LONG_READS + _CHANGES)),
    ]


def for_admins() -> list[Case]:
    return [Case(line, None, repeated=False) for line in _lines(_FOR_ADMINS)]


def _recent_report() -> str:
    """Both of its ends lie in the middle of a quarter-hour, among the raw intervals."""
    latest = Horizon.read().rolled_until
    assert latest
    until = quarter_floor(latest) - QUARTER / 2
    ends = (f"{end:%Y-%m-%dT%H:%M:%SZ}" for end in (until - timedelta(minutes=30), until))
    return "/api/v1/energy/?since={}&until={}".format(*ends)


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
