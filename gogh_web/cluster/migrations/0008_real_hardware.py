from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("cluster", "0007_one_agent_version"),
    ]

    operations = [
        migrations.AddField(
            model_name="gpu",
            name="foreign_memory_gb",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="gpu",
            name="foreign_names",
            field=models.CharField(blank=True, max_length=500),
        ),
        migrations.AddField(
            model_name="gpu",
            name="ignores_foreign_use",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="gpu",
            name="is_exclusive",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="gpu",
            name="nvlink_peers",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="gpu",
            name="socket",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="device_control",
            field=models.CharField(default="none", max_length=16),
        ),
        migrations.AddField(
            model_name="node",
            name="device_problem",
            field=models.CharField(blank=True, max_length=500),
        ),
    ]
