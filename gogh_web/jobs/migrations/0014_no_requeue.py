"""Release 0.2.0 kept `#SBATCH --no-requeue` as a variable in the job's environment."""

from typing import Any

from django.db import migrations
from django.db.models import Q

VARIABLE = "SLURM_NO_REQUEUE"


def forbid_requeueing(apps: Any, schema_editor: Any) -> None:
    asked = Q(environment__has_key=VARIABLE) | Q(array__environment__has_key=VARIABLE)
    apps.get_model("jobs.Job").objects.filter(asked, slurm=True).update(requeue=False)


class Migration(migrations.Migration):
    dependencies = [("jobs", "0013_outage_mail")]

    operations = [migrations.RunPython(forbid_requeueing, migrations.RunPython.noop)]
