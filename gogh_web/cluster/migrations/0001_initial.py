import django.core.validators
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Node",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A\\w[\\w.@+-]*\\Z",
                                "A name has letters, digits and . @ + - _ only, and starts with a letter.",
                            )
                        ],
                    ),
                ),
                ("token_digest", models.CharField(blank=True, db_index=True, max_length=64)),
                ("hostname", models.CharField(blank=True, max_length=255)),
                ("address", models.CharField(blank=True, max_length=255)),
                ("agent_version", models.CharField(blank=True, max_length=64)),
                ("cpus", models.PositiveIntegerField(default=0)),
                ("memory_gb", models.FloatField(default=0)),
                ("state_id", models.CharField(blank=True, max_length=64)),
                ("sequence", models.BigIntegerField(default=0)),
                ("revision", models.BigIntegerField(default=0)),
                ("last_seen_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Site",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("simulated", models.BooleanField(null=True)),
                ("listening_since", models.DateTimeField(null=True)),
                ("listening_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Gpu",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("uuid", models.CharField(max_length=100)),
                ("index", models.PositiveIntegerField()),
                ("name", models.CharField(max_length=200)),
                ("gpu_type", models.CharField(max_length=64)),
                ("present", models.BooleanField(default=True)),
                ("problem", models.CharField(blank=True, max_length=500)),
                ("foreign_processes", models.PositiveIntegerField(default=0)),
                ("memory_total_gb", models.FloatField(null=True)),
                ("memory_used_gb", models.FloatField(null=True)),
                ("utilization_percent", models.FloatField(null=True)),
                ("temperature_c", models.FloatField(null=True)),
                ("power_w", models.FloatField(null=True)),
                ("power_limit_w", models.FloatField(null=True)),
                ("default_power_limit_w", models.FloatField(null=True)),
                ("min_power_limit_w", models.FloatField(null=True)),
                ("power_limit_problem", models.CharField(blank=True, max_length=500)),
                ("idle_power_w", models.FloatField(null=True)),
                ("energy_method", models.CharField(default="unknown", max_length=16)),
                ("booked_at", models.DateTimeField(null=True)),
                ("booked_state_id", models.CharField(blank=True, max_length=64)),
                ("booked_energy_mj", models.BigIntegerField(default=0)),
                ("booked_idle_mj", models.BigIntegerField(default=0)),
                ("booked_unmetered_s", models.FloatField(default=0)),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="gpus",
                        to="cluster.node",
                    ),
                ),
            ],
            options={
                "ordering": ["node_id", "index"],
                "constraints": [
                    models.UniqueConstraint(fields=("node", "uuid"), name="gpu_once_per_node")
                ],
            },
        ),
    ]
