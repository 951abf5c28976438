from typing import Any

from django.db import migrations


def use_tune(apps: Any, schema_editor: Any) -> None:
    """Only the simulator runs `opt` and `greedy`."""
    choices = apps.get_model("allocation", "PolicyChoice").objects.filter(name="hosts")
    choices = choices.using(schema_editor.connection.alias)
    if any(choice.value in ("opt", "greedy") for choice in choices):
        choices.update(value="tune")


class Migration(migrations.Migration):
    dependencies = [("allocation", "0002_round_stops")]

    operations = [migrations.RunPython(use_tune, migrations.RunPython.noop)]
