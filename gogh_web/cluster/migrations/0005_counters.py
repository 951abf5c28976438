from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("cluster", "0004_disuse_and_host_energy"),
    ]

    operations = [
        migrations.AddField(
            model_name="gpu",
            name="max_sm_clock_mhz",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="gpu",
            name="memory_activity_percent",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="gpu",
            name="memory_clock_mhz",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="gpu",
            name="sm_clock_mhz",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="gpu",
            name="throttled_by",
            field=models.CharField(blank=True, max_length=200),
        ),
        migrations.AddField(
            model_name="gpu",
            name="traffic_gb_s",
            field=models.FloatField(null=True),
        ),
    ]
