"""A run's jobs: shell commands that keep their own diaries, and whose output is known."""

from dataclasses import dataclass, field
from pathlib import Path

MARK_VARIABLE = "FAULT_RUN_JOB"

# Every process of a job inherits the lock on its cards, so the next job on one meets any leftover.
_PRELUDE = """
cards=${LD_LIBRARY_PATH%%:*}; node=${cards%/*}
note() { read now _ < /proc/uptime; echo "$1 $GOGH_ATTEMPT ${node##*/} $now $2" >> "$diary"; }
diary=$FAULT_RUN_JOB; card=$cards/${CUDA_VISIBLE_DEVICES%%,*}
read limit_mw < "$card/limit_mw"; note started "$limit_mw"
exec 9>> "$card/lock"; flock -n 9 || note trespassed
echo "job ${diary##*/} says héllo"
"""
_ORPHAN = """(setsid sh -c 'trap "" TERM; exec sleep 900' &); sleep 0.2"""
_TICKS = r"printf '%s ✓\r' $ticks; ticks=$((ticks + 1)); sleep 0.4"


@dataclass(frozen=True)
class Entry:
    """A line of a diary. `time_s` is since the machine started."""

    event: str
    attempt: int
    node: str
    time_s: float
    value: str


@dataclass
class Job:
    """`ending` is the state, reason and exit code that it must have. None is any exit code.

    `cancel` is "at once", "when ready" or empty. `ids` are those that its submissions were given.
    One that `is_cut_off` must show as unreachable, and of two runs the attempt `winner` must win.
    """

    diary: Path
    kind: str
    script: str
    output: str = ""
    ending: tuple[str, str, int | None] = ("succeeded", "completed", 0)
    fields: dict = field(default_factory=dict)
    cancel: str = ""
    is_cut_off: bool = False
    winner: int | None = None
    ids: set[int] = field(default_factory=set)

    def __str__(self):
        return f"{self.kind} job {self.diary.name} {sorted(self.ids)}"

    @property
    def request(self):
        return {
            "command": ["sh", "-c", _PRELUDE + self.script],
            "name": self.diary.name,
            "environment": {MARK_VARIABLE: str(self.diary)},
            **self.fields,
        }

    def entries(self, event):
        lines = self.diary.read_text().split("\n")[:-1] if self.diary.exists() else []
        rows = (line.split(" ") for line in lines)
        return [
            Entry(name, int(attempt), node, float(time_s), value)
            for name, attempt, node, time_s, value in rows
            if name == event
        ]

    def whole_output(self, attempt):
        """None for an attempt that was stopped before it had said everything."""
        ready = [entry for entry in self.entries("ready") if entry.attempt == attempt]
        return self.output_with(int(ready[0].value or 0)) if ready else None

    def output_with(self, ticks):
        ticked = "".join(f"{tick} ✓\r" for tick in range(ticks))
        return f"job {self.diary.name} says héllo\n{self.output}{ticked}".encode()


def long_run(diary, gate, gpu_type):
    """It talks through all the faults, until the gate is there."""
    script = f"ticks=0; until [ -e '{gate}' ]; do {_TICKS}; done; note ready $ticks"
    return Job(diary, "long", script, fields={"gpu_types": [gpu_type]})


def assorted(folder, count, chance):
    """Every kind, in a seeded order."""
    kinds = [*[_exits] * 5, *[_ticks] * 2, _floods, _kills_itself, _leaves_a_child, _overruns]
    kinds += [_is_cancelled, _is_withdrawn, _takes_two_gpus, _spans_two_nodes]
    dealt = [kinds[number % len(kinds)] for number in range(count)]
    chance.shuffle(dealt)
    return [kind(folder / str(number), chance) for number, kind in enumerate(dealt)]


def _exits(diary, chance):
    code = chance.choice([0, 0, 0, 1, 3, 42, 255])
    ending = ("failed", "exit_code", code) if code else ("succeeded", "completed", 0)
    script = f"sleep {chance.choice([0, 0.1, 1, 3])}; echo oops >&2; note ready; exit {code}"
    return Job(diary, "exiting", script, "oops\n", ending)


def _ticks(diary, chance):
    script = f"ticks=0; until [ $ticks = {chance.randint(2, 12)} ]; do {_TICKS}; done"
    return Job(diary, "ticking", f"{script}; note ready $ticks")


def _floods(diary, chance):
    lines = chance.randint(50_000, 300_000)
    output = "".join(f"{line}€" for line in range(1, lines)) + f"{lines}\n"
    return Job(diary, "flooding", f"seq -s € {lines}; note ready", output)


def _kills_itself(diary, chance):
    return Job(diary, "crashing", "note ready; kill -9 $$", ending=("failed", "exit_code", 137))


def _leaves_a_child(diary, chance):
    return Job(diary, "stubborn", f"{_ORPHAN}; note ready")


def _overruns(diary, chance):
    ending, fields = ("failed", "time_limit", 143), {"time_limit_s": 3}
    return Job(diary, "overrunning", "note ready; exec sleep 900", "", ending, fields)


def _is_cancelled(diary, chance):
    script = f"{_ORPHAN}; note ready; exec sleep 900"
    return Job(diary, "cancelled", script, "", ("cancelled", "cancelled", None), {}, "when ready")


def _is_withdrawn(diary, chance):
    script = "note ready; exec sleep 900"
    return Job(diary, "withdrawn", script, "", ("cancelled", "cancelled", None), {}, "at once")


def _takes_two_gpus(diary, chance):
    return Job(diary, "two-GPU", "sleep 0.5; note ready", fields={"gpus": 2})


def _spans_two_nodes(diary, chance):
    return Job(diary, "two-node", "sleep 0.5; note ready", fields={"gpus": 2, "min_nodes": 2})
