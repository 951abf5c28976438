"""An admin puts wrong Catalog rows right, and an import asks before it makes a project."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.models import Project
from gogh_web.catalog import corrections, retraining, serving, sheets, store
from gogh_web.catalog.models import CatalogEntry, EstimateSheet, ModelVersion
from gogh_web.tasks import dispatch, registry
from scheduler.catalog import Observation, Setting, Source, Workload
from scheduler.errors import InputError
from scheduler.estimation.model import starting_model
from scheduler.estimation.training import fitting

WRONG, RIGHT = Setting(Workload("net"), "v100"), Setting(Workload("other"), "v100")
PRIVATE = Setting(Workload("secret", scope="vision"), "k80")
ROWS = "/api/v1/catalog/rows/"
FILE = "model,batch_size,gpu_type,throughput,project\nnet,8,v100,5,visoin\n"


@pytest.fixture
def ids(people):
    store.add(
        [Observation(WRONG, 2100, power_w=180), Observation(RIGHT, 9), Observation(PRIVATE, 3)]
    )
    return list(CatalogEntry.objects.order_by("pk").values_list("pk", flat=True))


@pytest.fixture
def admin(api_as, people):
    return api_as(people.admin)


def expected(setting):
    return serving.current().estimate_cache.estimate([setting])[0]


def version(project=None, **fields):
    figures = {"catalog_rows": 3, "held_out_rows": 1, "training_s": 0, "promoted": True}
    weights = starting_model().to_bytes()
    return ModelVersion.objects.create(project=project, weights=weights, **figures, **fields)


def test_estimates_forget_a_removed_row_and_the_audit_trail_does_not(ids, admin):
    assert expected(WRONG).throughput == pytest.approx(2100)
    sheets.estimates_for([sheets.Place(CatalogEntry.objects.first().workload_id, "v100")])
    assert admin.delete(f"{ROWS}{ids[0]}/").status_code == 204
    assert expected(WRONG).source == Source.P1
    assert not EstimateSheet.objects.exists()
    entry = AuditEntry.objects.get(action="catalog.remove")
    assert (entry.actor, entry.subject) == ("admin", "1 row")
    assert "net of the site on 1 x v100: 2100 steps/s at 180 W" in entry.detail


def test_a_corrected_row_is_used_and_is_not_called_measured(ids, admin):
    CatalogEntry.objects.update(source="measured")
    assert expected(WRONG).source == Source.MEASURED
    row = admin.patch(f"{ROWS}{ids[0]}/", {"throughput": 21}).json()
    assert (row["throughput"], row["power_w"], row["source"]) == (21, 180, "imported")
    assert expected(WRONG).throughput == pytest.approx(21)
    assert "2100 steps/s" in AuditEntry.objects.get(action="catalog.correct").detail
    for wrong in ({}, {"throughput": -1}, {"throughput": "NaN"}, {"power_w": 1e9}, {"gpus": 2}):
        assert admin.patch(f"{ROWS}{row['id']}/", wrong).status_code == 400
    assert admin.patch(f"{ROWS}{ids[0]}/", {"throughput": 1}).status_code == 404


def test_a_removal_takes_all_of_its_rows_or_none(ids, admin):
    for wrong in ([], [ids[0], 999], [10**30]):
        assert admin.post(f"{ROWS}remove/", {"ids": wrong}).status_code == 400
    assert admin.post(f"{ROWS}remove/", {"ids": ids[:2] * 2}).json() == {"removed": 2}


def test_only_the_models_that_may_have_learnt_from_a_row_are_withdrawn(ids, people):
    vision, speech = people.owner.default_project, people.outsider.default_project
    site, _, theirs = (version(each, last_entry_id=ids[-1]) for each in (None, vision, speech))
    corrections.remove(None, [ids[2]])
    assert ModelVersion.serving_at(theirs.pk) == {"": site.pk, "speech": theirs.pk}
    corrections.remove(None, [ids[0]])
    assert ModelVersion.serving_at(theirs.pk) == {}


def test_a_withdrawn_model_is_trained_again_but_not_on_a_row_that_goes_meanwhile(monkeypatch):
    store.add([Observation(Setting(Workload("net", size), "v100"), 5) for size in range(1, 30)])
    first, second = CatalogEntry.objects.order_by("pk")[:2]
    version(last_entry_id=store.extent().last_id)
    assert retraining.next_due() is None
    corrections.remove(None, [first.pk])

    def interrupted(*_, **__):
        corrections.remove(None, [second.pk])
        return fitting.Retraining(starting_model(), 0.1, 0.2, 10, True)

    monkeypatch.setattr(fitting, "retrain", interrupted)
    dispatch.perform(registry.RETRAIN)
    assert (CatalogEntry.objects.count(), ModelVersion.objects.count()) == (27, 1)
    assert retraining.next_due()


def test_users_see_their_own_rows_and_the_sites(ids, api, api_as, people, client):
    def models(caller, **query):
        return [row["model"] for row in caller.get(ROWS, query).json()["results"]]

    assert models(api) == ["secret", "other", "net"]
    assert models(api, gpu_type="V100", search="ne", source="imported") == ["net"]
    assert models(api_as(people.outsider)) == ["other", "net"]
    client.force_login(people.outsider)
    page = client.get("/catalog/rows/").text
    assert "other" in page and not any(word in page for word in ("secret", "k80", "Remove"))


def test_the_page_asks_first_and_keeps_rows_that_came_after_the_question(ids, client, people):
    client.force_login(people.admin)
    question = client.post("/catalog/rows/remove/?gpu_type=v100", {"matching": ""})
    assert "Remove 2 Catalog rows?" in question.text and CatalogEntry.objects.count() == 3
    store.add([Observation(Setting(Workload("new"), "v100"), 1)])
    answer = {"ids": " ".join(map(str, question.context["ids"])), "sure": ""}
    assert "Removed 2 rows." in client.post("/catalog/rows/remove/", answer, follow=True).text
    assert "nothing was changed" in client.post("/catalog/rows/remove/", answer, follow=True).text
    assert CatalogEntry.objects.count() == 2


def test_the_command_lists_corrects_and_removes(ids, run):
    assert run("catalog", "rows", "--search", "vision").startswith(
        f"row {ids[2]}: secret of vision"
    )
    assert "21 steps/s at 180 W" in run("catalog", "correct", ids[0], "--throughput", 21)
    for words, cause in (([], "give either"), (["--gpu-type", "v100"], "--yes to remove 2 rows")):
        with pytest.raises(InputError, match=cause):
            run("catalog", "remove", *words)
    assert run("catalog", "remove", "--gpu-type", "v100", "--yes") == "Removed 2 rows."
    assert run("catalog", "remove", ids[2]) == "Removed 1 row."


@pytest.mark.parametrize("door", ["page", "api", "shell"])
def test_an_import_asks_before_it_creates_a_project(door, people, admin, client, run, tmp_path):
    client.force_login(people.admin)
    (path := tmp_path / "rows.csv").write_text(FILE)

    def load(agrees):
        body = {"files": SimpleUploadedFile("rows.csv", FILE.encode())}
        body |= {"create_projects": "true"} if agrees else {}
        if door == "page":
            return client.post("/catalog/", body).text
        if door == "api":
            return admin.post("/api/v1/catalog/import/", body, format="multipart").text
        try:
            return run("catalog", "import", path, *["--create-projects"] * agrees)
        except InputError as refusal:
            return str(refusal)

    assert "no project named visoin (did you mean vision?)" in load(agrees=False)
    assert not (Project.objects.filter(name="visoin").exists() or CatalogEntry.objects.exists())
    load(agrees=True)
    assert CatalogEntry.objects.get().workload.project.name == "visoin"
