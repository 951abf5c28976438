import django.db.models.deletion
import django.db.models.expressions
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("cluster", "0001_initial"),
        ("jobs", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="EnergyInterval",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("gpu_type", models.CharField(max_length=64)),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(db_index=True)),
                ("method", models.CharField(max_length=16)),
                ("device_mj", models.PositiveBigIntegerField()),
                ("jobs_mj", models.PositiveBigIntegerField()),
                ("idle_mj", models.PositiveBigIntegerField()),
                ("foreign_mj", models.PositiveBigIntegerField()),
                ("unmetered_s", models.FloatField(default=0)),
                (
                    "gpu",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="intervals",
                        to="cluster.gpu",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="EnergyCharge",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("energy_mj", models.PositiveBigIntegerField()),
                ("split_modelled", models.BooleanField(default=False)),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="charges",
                        to="jobs.attempt",
                    ),
                ),
                (
                    "interval",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="charges",
                        to="energy.energyinterval",
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="energyinterval",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    (
                        "device_mj",
                        django.db.models.expressions.CombinedExpression(
                            django.db.models.expressions.CombinedExpression(
                                models.F("jobs_mj"), "+", models.F("idle_mj")
                            ),
                            "+",
                            models.F("foreign_mj"),
                        ),
                    )
                ),
                name="ledger_balances",
            ),
        ),
    ]
