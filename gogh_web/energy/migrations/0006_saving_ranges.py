from django.apps.registry import Apps
from django.conf import settings
from django.db import migrations, models
from django.db.models import OuterRef, Subquery, Value
from django.db.models.functions import Coalesce, Greatest, Least


def widen_earlier_savings(apps: Apps, schema_editor: object) -> None:
    """They cannot be revised, so their range reaches from no saving to what was claimed."""
    attempts = apps.get_model("jobs", "Attempt").objects
    attempts.filter(default_energy_factor__isnull=False).update(
        default_low_factor=Least("default_energy_factor", 1.0),
        default_high_factor=Greatest("default_energy_factor", 1.0),
    )
    for name in ("JobTally", "OwnerTally", "TypeTally"):
        apps.get_model("energy", name).objects.filter(compared_mj__gt=0).update(
            default_low_mj=Least("default_mj", "compared_mj"),
            default_high_mj=Greatest("default_mj", "compared_mj"),
        )
    ends = apps.get_model("energy", "Span").objects.filter(pk=OuterRef(OuterRef("span")))
    placed = attempts.filter(job=OuterRef("job"), placed_at__lt=Subquery(ends.values("end")))
    apps.get_model("energy", "JobTally").objects.update(
        gpu_type=Coalesce(Subquery(placed.order_by("-number").values("gpu_type")[:1]), Value(""))
    )


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_retirement"),
        ("energy", "0005_tariff_corrections"),
        ("jobs", "0024_saving_ranges"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="jobtally",
            name="job_tally_once",
        ),
        migrations.RemoveField(
            model_name="energycharge",
            name="default_mj",
        ),
        migrations.AddField(
            model_name="jobtally",
            name="default_high_mj",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="jobtally",
            name="default_low_mj",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="jobtally",
            name="gpu_type",
            field=models.CharField(default="", max_length=64),
        ),
        migrations.AddField(
            model_name="ownertally",
            name="default_high_mj",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="ownertally",
            name="default_low_mj",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="typetally",
            name="default_high_mj",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="typetally",
            name="default_low_mj",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddConstraint(
            model_name="jobtally",
            constraint=models.UniqueConstraint(
                fields=("span", "job", "gpu_type", "user", "project"), name="job_tally_once"
            ),
        ),
        migrations.RunPython(widen_earlier_savings, migrations.RunPython.noop),
    ]
