import django.db.models.deletion
import django.db.models.functions.comparison
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("jobs", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="ModelVersion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("description", models.CharField(max_length=200)),
                ("catalog_rows", models.PositiveIntegerField()),
                ("last_entry_id", models.BigIntegerField()),
                ("held_out_rows", models.PositiveIntegerField()),
                ("error", models.FloatField(null=True)),
                ("serving_error", models.FloatField(null=True)),
                ("training_s", models.FloatField()),
                ("promoted", models.BooleanField()),
                ("weights", models.BinaryField(default=b"")),
            ],
        ),
        migrations.CreateModel(
            name="CatalogEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("gpu_type", models.CharField(max_length=64)),
                ("gpus", models.PositiveIntegerField(default=1)),
                ("spread", models.BooleanField(default=False)),
                ("power_limit_w", models.FloatField(null=True)),
                ("cpus", models.FloatField(null=True)),
                ("memory_gb", models.FloatField(null=True)),
                ("throughput", models.FloatField()),
                ("unit", models.CharField(default="steps", max_length=32)),
                ("power_w", models.FloatField(null=True)),
                ("gpu_memory_gb", models.FloatField(null=True)),
                ("source", models.CharField(max_length=16)),
                ("duration_s", models.FloatField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "attempt",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="entries",
                        to="jobs.attempt",
                    ),
                ),
                (
                    "partner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="jobs.workload",
                    ),
                ),
                (
                    "workload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="entries",
                        to="jobs.workload",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="EstimateCache",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("gpus", models.PositiveIntegerField()),
                ("wanted", models.BooleanField(db_index=True, default=True)),
                ("basis", models.CharField(blank=True, max_length=100)),
                ("by_gpu_type", models.JSONField(default=dict)),
                (
                    "workload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="jobs.workload",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("workload", "gpus"), name="one_cache_per_workload"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Forecast",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("power_limit_w", models.FloatField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("source", models.CharField(max_length=16)),
                ("unit", models.CharField(max_length=32)),
                ("initial_throughput", models.FloatField(null=True)),
                ("throughput", models.FloatField()),
                ("low", models.FloatField()),
                ("high", models.FloatField()),
                ("power_w", models.FloatField()),
                ("measured_at", models.DateTimeField(db_index=True, null=True)),
                ("measured_s", models.FloatField(default=0)),
                ("measured_throughput", models.FloatField(null=True)),
                ("measured_power_w", models.FloatField(null=True)),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="forecasts",
                        to="jobs.attempt",
                    ),
                ),
                (
                    "partner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="jobs.attempt",
                    ),
                ),
                (
                    "model_version",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="catalog.modelversion",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
                "constraints": [
                    models.UniqueConstraint(
                        models.F("attempt"),
                        django.db.models.functions.comparison.Coalesce(
                            "partner", 0, output_field=models.BigIntegerField()
                        ),
                        django.db.models.functions.comparison.Coalesce("power_limit_w", 0.0),
                        name="one_forecast_per_setting",
                    )
                ],
            },
        ),
    ]
