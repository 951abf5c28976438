import pytest
from tqdm import tqdm

from benchmarks.logs.replay import Replay, replaying


class Job(Replay):
    """Prints on a clock that the test moves."""

    def bar(self, step_times_s, label="", per_step=1, **options):
        """Draws as tqdm does: at the start, at most ten times a second, and at the end."""
        options.setdefault("total", len(step_times_s) * per_step)
        began_s = drawn_s = self.now_s
        for done, step_s in enumerate([0, *step_times_s]):
            self.now_s += step_s
            if done in (0, len(step_times_s)) or self.now_s - drawn_s >= 0.1:
                drawn_s = self.now_s
                elapsed = self.now_s - began_s
                line = tqdm.format_meter(done * per_step, elapsed=elapsed, prefix=label, **options)
                self.print("\r" + line, after_s=0)
        self.print("\n", after_s=0)

    def draw(self, done, total, after_s, label=""):
        self.print("\r" + tqdm.format_meter(done, total, 1.0, prefix=label), after_s)

    def log(self, line, counts, every_s):
        for count in counts:
            self.print(line.format(count) + "\n", after_s=every_s)

    def assert_speed(self, throughput, unit="steps", tolerance=0.02):
        speed_samples = self.end()
        assert speed_samples
        for speed_sample in speed_samples:
            assert speed_sample.throughput == pytest.approx(throughput, rel=tolerance)
            assert speed_sample.unit == unit

    def speeds(self):
        """Of each series that stands, in order."""
        by_series = {one.series: one.throughput for one in self.end()}
        return pytest.approx(list(by_series.values()), rel=0.02)

    @property
    def withdrawals(self):
        return sum(event.withdraws for event in self.events)

    @property
    def totals(self):
        return {event.work_total for event in self.events}


@pytest.fixture
def job():
    with replaying(Job) as job:
        yield job
