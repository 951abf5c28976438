from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0018_one_agent_version"),
    ]

    operations = [
        migrations.AddField(
            model_name="part",
            name="trespass_mj",
            field=models.JSONField(default=dict),
        ),
    ]
