from django.apps.registry import Apps
from django.db import migrations, models


def keep_replicas_listed(apps: Apps, _schema_editor: object) -> None:
    """Or a balancer would lose them all until their agents are upgraded."""
    running = apps.get_model("jobs", "Attempt").objects.filter(job__service=True, ended_at=None)
    running.update(serving_since=models.F("started_at"))


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0015_explicit_variables"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="save_result",
            field=models.CharField(blank=True, max_length=16),
        ),
        migrations.RunPython(keep_replicas_listed, migrations.RunPython.noop),
    ]
