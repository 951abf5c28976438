from django.apps.registry import Apps
from django.db import migrations, models


def note_cores_of_steady_speeds(apps: Apps, schema_editor: object) -> None:
    """Until now, an attempt kept the cores that it started with."""
    first_parts = apps.get_model("jobs", "Part").objects.filter(
        attempt=models.OuterRef("pk"), rank=0
    )
    steady = apps.get_model("jobs", "Attempt").objects.exclude(steady_throughput=None)
    steady.update(steady_cpus=models.Subquery(first_parts.values("cpus")[:1]))


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="asked_to_profile",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="attempt",
            name="profiling",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="attempt",
            name="share_reason",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="steady_cpus",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="cpus",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="dataset_gb",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="held_memory_gb",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="job",
            name="memory_gb",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="profile",
            field=models.BooleanField(default=True),
        ),
        migrations.AddField(
            model_name="part",
            name="cores_changed",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="part",
            name="held_memory_gb",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="part",
            name="peak_memory_gb",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="part",
            name="storage_mb_s",
            field=models.FloatField(null=True),
        ),
        migrations.RunPython(note_cores_of_steady_speeds, migrations.RunPython.noop),
    ]
