from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("cluster", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="node",
            name="cpu_control",
            field=models.CharField(default="affinity", max_length=16),
        ),
        migrations.AddField(
            model_name="node",
            name="crowded_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="enforcement_problem",
            field=models.CharField(blank=True, max_length=500),
        ),
        migrations.AddField(
            model_name="node",
            name="memory_control",
            field=models.CharField(default="none", max_length=16),
        ),
        migrations.AddField(
            model_name="node",
            name="storage_control",
            field=models.CharField(default="none", max_length=16),
        ),
        migrations.AddField(
            model_name="node",
            name="storage_mb_s",
            field=models.FloatField(null=True),
        ),
    ]
