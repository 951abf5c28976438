from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0023_copies"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="baseline",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="default_high_factor",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="default_low_factor",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="stints",
            field=models.JSONField(default=list),
        ),
    ]
