"""Earlier jobs were told apart by their script's name and batch size alone.

Rows whose jobs all had one label become that label's. The others stay as a variant of their own,
which informs its siblings' estimates.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from django.db import migrations
from django.db.models import F, OuterRef, Subquery

from scheduler.identity.invocations import invocation_of
from scheduler.identity.labels import Family, family_of

MIXED = "(mixed arguments)"
COMMANDS_COMPARED = 1000


def label_jobs(apps: Any, schema_editor: Any) -> None:
    jobs, workloads = apps.get_model("jobs.Job").objects, apps.get_model("jobs.Workload").objects
    sizes = workloads.filter(pk=OuterRef("workload"), batch_size__gt=0).values("batch_size")
    jobs.update(label=F("workload"), batch_size=Subquery(sizes))
    imported = apps.get_model("catalog.CatalogEntry").objects.filter(source="imported")
    derived = (
        workloads.filter(pk__in=jobs.values("workload"))
        .exclude(pk__in=jobs.filter(workload_named=True).values("workload"))
        .exclude(pk__in=imported.values("workload"))
        .exclude(project=None)
    )
    of_site = set(workloads.filter(project=None).values_list("model", flat=True))
    families: dict[int, dict[str, Family]] = defaultdict(dict)
    for workload in list(derived.order_by("pk")):
        known, variants = families[workload.project_id], set()
        own = jobs.filter(workload=workload).order_by("-pk")[:COMMANDS_COMPARED]
        for command, directory in own.values_list("command", "directory"):
            invocation = invocation_of(command, directory)
            family = family_of(invocation, list(known.values()), "")
            known[family.model] = family = replace(family, imported=family.model in of_site)
            variants.add(family.label(family.arguments_of(invocation), 0).variant)
        workload.variant = variants.pop() if len(variants) == 1 else MIXED
        workload.save(update_fields=["variant"])
    stored = apps.get_model("jobs.Family")
    stored.objects.bulk_create(
        stored(
            project_id=project_id, model=family.model, path=family.path, imported=family.imported
        )
        for project_id, known in families.items()
        for family in known.values()
    )


class Migration(migrations.Migration):
    dependencies = [("jobs", "0009_variants"), ("catalog", "0006_variants")]

    operations = [migrations.RunPython(label_jobs, migrations.RunPython.noop)]
