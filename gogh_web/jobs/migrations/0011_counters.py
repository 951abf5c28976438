import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0010_label_earlier_jobs"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="recent_usage",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="attempt",
            name="series_sums",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="attempt",
            name="speed_source",
            field=models.CharField(blank=True, max_length=16),
        ),
        migrations.AddField(
            model_name="attempt",
            name="unlimited_clock_mhz",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="used_gpu",
            field=models.BooleanField(null=True),
        ),
        migrations.CreateModel(
            name="UsageHistory",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("points", models.JSONField(default=list)),
                (
                    "attempt",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="usage_history",
                        to="jobs.attempt",
                    ),
                ),
            ],
        ),
    ]
