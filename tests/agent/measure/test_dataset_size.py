"""What the I/O counters tell of a data set, and when they tell nothing."""

import pytest

from gogh_agent.measure.dataset import DatasetGauge
from gogh_agent.system.host_usage import GB, MB, History, Share, Usage

IMPORTS = 500 * MB


def size_gb(*phases, mapped_mb=0, cache_mb=None, piped_mb_s=0, trains=True):
    """Each phase is (seconds, MB/s read from files, MB/s from storage)."""
    gauge, history = DatasetGauge(), History()
    usage = Usage(0, Share(), 1, mapped_bytes=mapped_mb * MB)
    usage = usage._replace(read_bytes=IMPORTS, written_bytes=0, disk_bytes=0)
    history.add(usage)
    for seconds, file_mb_s, disk_mb_s in phases:
        for _ in range(seconds):
            disk_bytes = usage.disk_bytes + disk_mb_s * MB
            usage = usage._replace(
                time_s=usage.time_s + 1,
                read_bytes=usage.read_bytes + (file_mb_s + piped_mb_s) * MB,
                written_bytes=usage.written_bytes + piped_mb_s * MB,
                disk_bytes=disk_bytes,
                cache_bytes=cache_mb and min(cache_mb * MB, disk_bytes),
            )
            gauge.add(history.add(usage), usage, usage.time_s if trains else 0)
    return gauge.size_gb


def test_a_job_that_trains_without_reading_has_no_data_set():
    assert size_gb((31, 0, 0), piped_mb_s=0.2) == 0
    assert size_gb((20, 0, 0)) is None
    assert size_gb((60, 0, 0), trains=False) is None


def test_the_size_is_what_came_from_storage_until_that_stopped():
    assert size_gb((50, 100, 100)) is None
    assert size_gb((50, 100, 100), (70, 100, 0), piped_mb_s=300) == pytest.approx(5000 * MB / GB)


@pytest.mark.parametrize(
    "phases",
    [
        [(200, 100, 0)],
        [(50, 100, 40), (200, 100, 0)],
        [(1, 100, 100), (200, 100, 0)],
        [(10, 100, 0), (10, 100, 100), (200, 100, 0)],
    ],
)
def test_a_set_that_someone_else_had_cached_has_no_size(phases):
    assert size_gb(*phases) is None


def test_a_mapped_set_is_not_taken_for_none_at_all():
    assert size_gb((100, 0, 0), mapped_mb=2000) is None
    assert size_gb((20, 0, 100), (70, 0, 0), mapped_mb=2000) == pytest.approx(2000 * MB / GB)


def test_where_reading_goes_on_the_hit_rate_tells():
    assert size_gb((200, 100, 100), cache_mb=1000) is None
    assert size_gb((40, 100, 100), (80, 100, 75), cache_mb=1000) == pytest.approx(4000 * MB / GB)


@pytest.mark.parametrize("disk_mb_s", [0, 50])
def test_a_figure_of_zero_is_outgrown_once_the_job_reads(disk_mb_s):
    assert size_gb((60, 0, 0), (60, 50, disk_mb_s)) == pytest.approx(3000 * MB / GB)
