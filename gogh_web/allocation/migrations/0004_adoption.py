from django.db import migrations, models


class Migration(migrations.Migration):
    """The model comes from the app `planning`, and its table stays as it is."""

    dependencies = [("allocation", "0003_live_host_policies"), ("planning", "0002_move_adoption")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    "Adoption",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True,
                                primary_key=True,
                                serialize=False,
                                verbose_name="ID",
                            ),
                        ),
                        ("hints", models.JSONField()),
                        ("adopted_by", models.CharField(max_length=200)),
                        ("adopted_at", models.DateTimeField()),
                        (
                            "plan",
                            models.ForeignKey(
                                "planning.plan", models.SET_NULL, null=True, related_name="+"
                            ),
                        ),
                    ],
                    options={"db_table": "planning_adoption"},
                )
            ]
        )
    ]
