from django.db import migrations


class Migration(migrations.Migration):
    """The app `allocation` takes the model over, with its table."""

    dependencies = [("planning", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(state_operations=[migrations.DeleteModel("Adoption")])
    ]
