"""Savings that were stored with no range get one that reaches down to nothing."""

from datetime import timedelta
from importlib import import_module

from django.apps import apps
from django.utils import timezone

from gogh_web.cluster.models import Gpu
from gogh_web.energy import reports, rollup
from gogh_web.energy.models import JobTally, OwnerTally, TypeTally
from gogh_web.jobs.models import Attempt
from tests.support.scripted_node import ScriptedNode
from tests.web.bookings import attempt_of, book


def test_an_earlier_saving_is_kept_as_the_top_of_its_range(people):
    ScriptedNode("node-a", ["v100"])
    attempt, now = attempt_of(people.owner), timezone.now()
    book(Gpu.objects.get(), now, jobs={attempt: 4000}, factor=3)
    rollup.roll_up()
    Attempt.objects.update(gpu_type="v100", default_low_factor=None, default_high_factor=None)
    JobTally.objects.update(gpu_type="")
    for tally in (JobTally, OwnerTally, TypeTally):
        tally.objects.update(default_low_mj=0, default_high_mj=0)

    import_module("gogh_web.energy.migrations.0006_saving_ranges").widen_earlier_savings(apps, None)

    report = reports.report(people.admin, now - timedelta(days=2), timezone.now())
    for (row,) in (report.jobs, report.users, report.gpu_types):
        assert (row.saved_low_j, row.saved_j, row.saved_high_j) == (0, 8, 8)
    assert set(JobTally.objects.values_list("gpu_type", flat=True)) == {"v100"}
    assert Attempt.objects.values_list("default_low_factor", "default_high_factor").get() == (1, 3)
