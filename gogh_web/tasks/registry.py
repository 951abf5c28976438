"""The background work there is: its function, its queue, and how often it runs unasked.

Functions are named by path, so that a web process can ask for one without loading torch or the
solver.
"""

from dataclasses import dataclass

SCHEDULING_QUEUE = "scheduling"
TRAINING_QUEUE = "training"


@dataclass(frozen=True)
class Task:
    """One with a `shortest_period_s` rests between runs, and so takes many requests in one.

    One that `is_long` may take minutes, so its worker does it beside the others.
    """

    name: str
    function: str
    queue: str
    period_s: float
    shortest_period_s: float = 0.0
    is_long: bool = False

    @property
    def task_name(self) -> str:
        return f"gogh.{self.name}"


STRAND = Task(
    "strand", "gogh_web.jobs.dependencies.stranding.cancel_stranded", SCHEDULING_QUEUE, 10
)
ALLOCATE = Task("allocate", "gogh_web.allocation.rounds.run_round", SCHEDULING_QUEUE, 5, 0.02)
ESTIMATE = Task("estimate", "gogh_web.allocation.rehearsal.answer_requests", SCHEDULING_QUEUE, 10)
REFINE = Task("refine", "gogh_web.catalog.inference.refine", SCHEDULING_QUEUE, 60)
FILL_MAPS = Task("fill_maps", "gogh_web.catalog.sheet_filling.fill_wanted", SCHEDULING_QUEUE, 30)
WATCH_NODES = Task("watch_nodes", "gogh_web.agent_api.silence.end_lost_work", SCHEDULING_QUEUE, 5)
POWER = Task("power", "gogh_web.agent_api.power.states.keep_up", SCHEDULING_QUEUE, 5)
ROLL_UP = Task("roll_up", "gogh_web.energy.rollup.keep_up", SCHEDULING_QUEUE, 5)
REVISE_SAVINGS = Task("revise_savings", "gogh_web.allocation.savings.revise", SCHEDULING_QUEUE, 10)
RETRAIN = Task(
    "retrain", "gogh_web.catalog.retraining.retrain_if_due", TRAINING_QUEUE, 60, is_long=True
)
# Off the scheduling queue, where a slow mail server would hold up the rounds.
MAIL = Task("mail", "gogh_web.jobs.mail.outbox.send_due", TRAINING_QUEUE, 15)
PLAN = Task("plan", "gogh_web.planning.runs.run_next", TRAINING_QUEUE, 10, is_long=True)
EXPIRE_LOGS = Task(
    "expire_logs", "gogh_web.jobs.log_retention.expire_old_logs", TRAINING_QUEUE, 600
)
EXPIRE_SNAPSHOTS = Task(
    "expire_snapshots",
    "gogh_web.jobs.directory_snapshots.expiry.expire_old_snapshots",
    TRAINING_QUEUE,
    600,
)
ERASE_ENVIRONMENTS = Task(
    "erase_environments",
    "gogh_web.operations.environments.erasing.erase_expired",
    TRAINING_QUEUE,
    30,
)
SETTLE_JOBS = Task("settle_jobs", "gogh_web.jobs.totals.settle_ended_jobs", TRAINING_QUEUE, 60)

TASKS = (
    STRAND,
    ALLOCATE,
    ESTIMATE,
    REFINE,
    WATCH_NODES,
    POWER,
    FILL_MAPS,
    ROLL_UP,
    REVISE_SAVINGS,
    MAIL,
    RETRAIN,
    PLAN,
    EXPIRE_LOGS,
    EXPIRE_SNAPSHOTS,
    ERASE_ENVIRONMENTS,
    SETTLE_JOBS,
)
