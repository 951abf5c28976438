import django.db.models.functions.comparison
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0001_initial"),
        ("jobs", "0002_host_shares"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="forecast",
            name="one_forecast_per_setting",
        ),
        migrations.AddField(
            model_name="catalogentry",
            name="dataset_gb",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="catalogentry",
            name="disk_mb_s",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="catalogentry",
            name="held_memory_gb",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="catalogentry",
            name="read_mb_s",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="catalogentry",
            name="storage_mb_s",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="forecast",
            name="cpus",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddConstraint(
            model_name="forecast",
            constraint=models.UniqueConstraint(
                models.F("attempt"),
                django.db.models.functions.comparison.Coalesce(
                    "partner", 0, output_field=models.BigIntegerField()
                ),
                django.db.models.functions.comparison.Coalesce("power_limit_w", 0.0),
                django.db.models.functions.comparison.Coalesce(
                    "cpus", 0, output_field=models.IntegerField()
                ),
                name="one_forecast_per_setting",
            ),
        ),
    ]
