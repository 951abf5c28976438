from django.db import migrations


class Migration(migrations.Migration):
    """Only the model's name changes, and not its table's."""

    dependencies = [("duties", "0003_run_times")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterModelTable("duty", "duties_duty"),
                migrations.RenameModel("Duty", "TaskState"),
            ]
        )
    ]
