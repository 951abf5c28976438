import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import gogh_web.jobs.models
import scheduler.lifecycle


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("cluster", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                ("command", models.JSONField()),
                ("command_digest", models.CharField(db_index=True, max_length=64)),
                ("directory", models.TextField(blank=True)),
                ("environment", models.JSONField(default=dict)),
                ("workload_named", models.BooleanField(default=False)),
                ("gpus", models.PositiveIntegerField(default=1)),
                ("max_gpus", models.PositiveIntegerField(null=True)),
                ("max_nodes", models.PositiveIntegerField(default=1)),
                ("gpu_types", models.JSONField(default=list)),
                ("gpu_memory_gb", models.FloatField(null=True)),
                ("total_work", models.FloatField(null=True)),
                ("min_throughput", models.FloatField(null=True)),
                ("min_speed_share", models.FloatField(null=True)),
                ("deadline", models.DateTimeField(null=True)),
                ("time_limit_s", models.FloatField(null=True)),
                ("stop_grace_s", models.FloatField(default=10)),
                ("may_share", models.BooleanField(null=True)),
                ("progress_pattern", models.TextField(blank=True)),
                ("checkpointable", models.BooleanField(default=False)),
                ("checkpoint_directory", models.TextField(blank=True)),
                ("checkpoint_signal", models.CharField(default="TERM", max_length=8)),
                ("checkpoint_grace_s", models.FloatField(default=120.0)),
                ("service", models.BooleanField(default=False)),
                ("required_rate", models.FloatField(null=True)),
                ("max_replicas", models.PositiveIntegerField(default=1)),
                ("idempotency_key", models.CharField(blank=True, max_length=200)),
                ("request_digest", models.CharField(blank=True, max_length=64)),
                (
                    "state",
                    models.CharField(
                        db_index=True, default=scheduler.lifecycle.JobState["QUEUED"], max_length=16
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("end_reason", models.CharField(blank=True, max_length=32)),
                ("exit_code", models.IntegerField(null=True)),
                ("must_run_alone", models.BooleanField(default=False)),
                ("outgrew_gpu_memory_gb", models.FloatField(null=True)),
                ("saved_work", models.FloatField(default=0)),
                ("shown_total_work", models.FloatField(null=True)),
                ("destination", models.JSONField(default=list)),
                ("not_before", models.DateTimeField(null=True)),
                ("submitted_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to="accounts.project",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("replica", models.PositiveIntegerField(default=0)),
                (
                    "key",
                    models.CharField(
                        default=gogh_web.jobs.models.new_key, max_length=32, unique=True
                    ),
                ),
                ("gpu_type", models.CharField(max_length=64)),
                ("power_limit_w", models.FloatField(null=True)),
                ("too_low_limit_w", models.FloatField(default=0.0)),
                ("placement_reason", models.TextField()),
                ("time_limit_s", models.FloatField(null=True)),
                ("go", models.BooleanField(default=True)),
                ("stop_reason", models.CharField(blank=True, max_length=32)),
                ("stop_message", models.TextField(blank=True)),
                ("end_reason", models.CharField(blank=True, max_length=32)),
                ("exit_code", models.IntegerField(null=True)),
                ("placed_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("work_done", models.FloatField(null=True)),
                ("work_offset", models.FloatField(null=True)),
                ("work_total", models.FloatField(null=True)),
                ("unit", models.CharField(default="steps", max_length=32)),
                ("current_throughput", models.FloatField(null=True)),
                ("measured_throughput", models.FloatField(null=True)),
                ("measured_s", models.FloatField(default=0)),
                ("steady_throughput", models.FloatField(null=True)),
                ("steady_limit_w", models.FloatField(null=True)),
                ("peak_gpu_memory_gb", models.FloatField(null=True)),
                (
                    "steady_partner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="jobs.attempt",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="jobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ["job_id", "number"],
            },
        ),
        migrations.CreateModel(
            name="JobEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("state", models.CharField(max_length=16)),
                ("message", models.TextField()),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="jobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Part",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("rank", models.PositiveIntegerField(default=0)),
                ("cpus", models.PositiveIntegerField()),
                ("memory_gb", models.FloatField()),
                ("accepted", models.BooleanField(default=False)),
                ("ready", models.BooleanField(default=False)),
                ("port", models.PositiveIntegerField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("end_reason", models.CharField(blank=True, max_length=32)),
                ("end_detail", models.TextField(blank=True)),
                ("exit_code", models.IntegerField(null=True)),
                ("stretches", models.PositiveIntegerField(default=0)),
                ("log_size", models.BigIntegerField(default=0)),
                ("log_end", models.BigIntegerField(default=0)),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="parts",
                        to="jobs.attempt",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="parts",
                        to="cluster.node",
                    ),
                ),
            ],
            options={
                "ordering": ["attempt_id", "rank"],
            },
        ),
        migrations.CreateModel(
            name="LogChunk",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("start", models.BigIntegerField()),
                ("end", models.BigIntegerField()),
                ("data", models.BinaryField()),
                (
                    "part",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="log_chunks",
                        to="jobs.part",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="GpuClaim",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("first_seat", models.BooleanField()),
                ("second_seat", models.BooleanField()),
                ("energy_mj", models.BigIntegerField(null=True)),
                ("booked_mj", models.BigIntegerField(default=0)),
                (
                    "gpu",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="claims",
                        to="cluster.gpu",
                    ),
                ),
                (
                    "part",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="claims",
                        to="jobs.part",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Workload",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.CharField(max_length=200)),
                ("batch_size", models.PositiveIntegerField(default=0)),
                (
                    "project",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="workload",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="jobs", to="jobs.workload"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                fields=("job", "number"), name="attempt_numbers_differ"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None)),
                fields=("job", "replica"),
                name="one_live_attempt",
            ),
        ),
        migrations.AddIndex(
            model_name="part",
            index=models.Index(
                condition=models.Q(("ended_at", None)), fields=["node"], name="live_parts"
            ),
        ),
        migrations.AddConstraint(
            model_name="part",
            constraint=models.UniqueConstraint(
                fields=("attempt", "node"), name="one_part_per_node"
            ),
        ),
        migrations.AddConstraint(
            model_name="logchunk",
            constraint=models.UniqueConstraint(fields=("part", "end"), name="log_bytes_once"),
        ),
        migrations.AddConstraint(
            model_name="gpuclaim",
            constraint=models.UniqueConstraint(
                condition=models.Q(("first_seat", True)),
                fields=("gpu",),
                name="one_job_in_first_seat",
            ),
        ),
        migrations.AddConstraint(
            model_name="gpuclaim",
            constraint=models.UniqueConstraint(
                condition=models.Q(("second_seat", True)),
                fields=("gpu",),
                name="one_job_in_second_seat",
            ),
        ),
        migrations.AddConstraint(
            model_name="workload",
            constraint=models.UniqueConstraint(
                fields=("project", "model", "batch_size"), name="workload_once_per_project"
            ),
        ),
        migrations.AddConstraint(
            model_name="workload",
            constraint=models.UniqueConstraint(
                condition=models.Q(("project", None)),
                fields=("model", "batch_size"),
                name="workload_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("user", "idempotency_key"),
                name="one_job_per_idempotency_key",
            ),
        ),
    ]
