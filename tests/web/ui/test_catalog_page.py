"""The Catalog's heat maps, and its import and export by page and API."""

import csv
import io
import json
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.models import Project
from gogh_web.catalog import sheet_filling, sheets, store, transfer
from gogh_web.catalog.models import CatalogEntry, EstimateSheet
from gogh_web.jobs.models import Workload as StoredWorkload
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.models import TaskState
from scheduler.catalog import Observation, Setting, Source, Workload
from tests.support.scripted_node import ScriptedNode

HEADER = "model,batch_size,gpu_type,throughput\n"
NET, BERT = Workload("net", 32), Workload("bert", 8)


def seen(workload, gpu_type, throughput, source=Source.IMPORTED, power_w=None, **setting):
    return Observation(
        Setting(workload, gpu_type, **setting), throughput, power_w=power_w, source=source
    )


def upload(name, text):
    return SimpleUploadedFile(name, text.encode())


def cells(client, **query):
    """By model, each cell's kind and figure."""
    rows = client.get("/catalog/", query).context["map"].rows
    return {row.workload.model: [(cell.kind, cell.text) for cell in row.cells] for row in rows}


def fill():
    while EstimateSheet.objects.filter(wanted=True).exists():
        dispatch.perform(registry.FILL_MAPS)


@pytest.fixture
def client(client, people):
    client.force_login(people.owner)
    return client


def test_rows_show_at_once_and_a_worker_fills_in_the_rest(client):
    ScriptedNode("node-a", ["k80", "p100", "t4", "v100"])
    store.add([seen(NET, "k80", 0), seen(NET, "p100", 5), seen(NET, "v100", 10, Source.MEASURED)])
    known = [("fails", ""), ("imported", "5"), ("unknown", ""), ("measured", "10")]
    assert cells(client) == {"net": known}
    assert "Estimates are being computed" in client.get("/catalog/").text
    assert TaskState.objects.get(name=registry.FILL_MAPS.name).wanted

    fill()
    failed, imported, (kind, figure), measured = cells(client)["net"]
    assert [failed, imported, measured] == [known[0], known[1], known[3]]
    assert kind == "estimated" and float(figure) > 0
    for view in ("map", "table"):
        text = client.get("/catalog/", {"view": view}).text
        assert "does not run (imported)" in text and "estimated by P2" in text
        assert "being computed" not in text


def test_a_cell_is_the_latest_row_that_nothing_held_back(client):
    store.add([seen(NET, "v100", 9, Source.MEASURED, cpus=8)])
    store.add([seen(NET, "v100", 10, Source.MEASURED, power_w=200, cpus=8)])
    store.add([seen(NET, "v100", 3, Source.MEASURED, cpus=1)])
    store.add([seen(NET, "v100", 7, Source.MEASURED, cpus=8, power_limit_w=120)])
    store.add([seen(NET, "v100", 19, Source.MEASURED, power_w=190, gpus=2)])
    assert cells(client) == {"net": [("measured", "10")]}
    assert cells(client, figure="energy") == {"net": [("measured", "20")]}
    assert cells(client, gpus=2) == {"net": [("measured", "19")]}
    store.add([seen(NET, "v100", 0, Source.MEASURED)])
    assert cells(client) == {"net": [("fails", "")]}


def test_a_pairing_is_a_share_of_the_speed_alone_and_no_surer_than_that(client):
    store.add([seen(NET, "v100", 10), seen(NET, "v100", 6, partner=BERT)])
    store.add([seen(NET, "v100", 0, partner=NET), seen(BERT, "v100", 2, partner=NET)])
    assert cells(client, map="pairs") == {
        "bert": [("unknown", ""), ("unknown", ""), ("imported", "2 steps/s")],
        "net": [("imported", "10"), ("imported", "60%"), ("fails", "")],
    }
    fill()
    assert {kind for kind, _ in cells(client, map="pairs")["bert"]} == {"estimated"}


def test_filling_takes_short_turns_and_gives_way_to_a_round(client, monkeypatch):
    store.add([seen(Workload(f"net{number}"), "v100", 10) for number in range(6)])
    client.get("/catalog/", {"map": "pairs"})
    monkeypatch.setattr(sheet_filling, "TURN_S", 60)
    dispatch.request(registry.ALLOCATE)
    dispatch.perform(registry.FILL_MAPS)
    assert EstimateSheet.objects.get().done == sheet_filling.CELLS_AT_ONCE
    assert TaskState.objects.get(name=registry.FILL_MAPS.name).wanted

    dispatch.perform(registry.ALLOCATE)
    dispatch.perform(registry.FILL_MAPS)
    assert EstimateSheet.objects.get().done == 6 * 7
    assert not TaskState.objects.get(name=registry.FILL_MAPS.name).wanted


def test_old_estimates_stand_until_new_rows_have_replaced_them(client, node, monkeypatch):
    store.add([seen(NET, "k80", 2)])
    client.get("/catalog/")
    fill()
    before = cells(client)["net"][0]
    store.add([seen(NET, "k80", 4)])
    monkeypatch.setattr(sheets, "RESTS_FOR", timedelta(0))
    assert cells(client)["net"][0] == before
    fill()
    assert float(cells(client)["net"][0][1]) == pytest.approx(2 * float(before[1]), rel=0.2)


def test_search_and_paging_reach_every_workload(client):
    store.add([seen(Workload(f"net{number:02}", number), "v100", 1) for number in range(30)])
    assert len(cells(client)) == 25
    assert list(cells(client, page=2)) == [f"net{number}" for number in range(25, 30)]
    assert list(cells(client, q="NET 17")) == ["net17"]
    nonsense = {"q": f"\0 ² {'9' * 40}", "gpus": "0", "gpu_type": "\0", "partners": "x"}
    for name in ("", "pairs"):
        assert "No workload matches" in client.get("/catalog/", {**nonsense, "map": name}).text


def test_a_user_sees_and_exports_the_sites_workloads_and_their_own_projects(client, people, api_as):
    ours, theirs = Workload("=1+1", 0, "vision"), Workload("secret", 0, "speech")
    store.add([seen(each, "v100", 10) for each in (NET, ours, theirs)])
    store.add([seen(ours, "v100", 5, partner=theirs), seen(NET, "v100", 5, partner=theirs)])
    assert list(cells(client)) == ["=1+1", "net"]
    assert "secret" not in client.get("/catalog/", {"map": "pairs"}).text

    def exported(caller):
        answer = caller.get("/api/v1/catalog/export/csv/", headers={"Accept": "text/csv"})
        return sorted(row["model"] for row in csv.DictReader(io.StringIO(answer.text)))

    assert exported(client) == exported(api_as(people.teammate)) == ["'=1+1", "net"]
    assert len(exported(api_as(people.admin))) == 5
    zeus = client.get("/api/v1/catalog/export/zeus/")
    assert zeus["X-Rows-Left-Out"] == "2"
    assert client.get("/api/v1/catalog/export/xlsx/").status_code == 404


def test_names_stay_text(client):
    store.add([seen(Workload('"><script>'), '"><b>', 10)])
    for query in ({}, {"view": "table"}, {"map": "pairs"}, {"map": "pairs", "view": "table"}):
        text = client.get("/catalog/", query).text
        assert "&gt;&lt;script&gt;" in text and '"><script>' not in text and "<b>" not in text


def test_an_admin_uploads_files_once_and_it_is_audited(client, people, api_as):
    gavel = {"k80": {"('ResNet-18 (batch size 16)', 1)": {"null": 4.5}}}

    def files():
        return [upload("a.csv", HEADER + "net,32,v100,10\n"), upload("b.json", json.dumps(gavel))]

    client.force_login(people.admin)
    assert "Added 2 rows" in client.post("/catalog/", {"files": files()}, follow=True).text
    entry = AuditEntry.objects.get(action="catalog.import")
    assert (entry.actor, entry.subject) == ("admin", "a.csv, b.json")
    again = api_as(people.admin).post("/api/v1/catalog/import/", {"files": files()}, "multipart")
    assert again.json() == {"added": 0, "replaced": 0, "unchanged": 2, "note": ""}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "net,32,v100,10\nnet,64,v100,fast\n", "bad.csv, row 3: throughput"),
        ("project," + HEADER + "new,a,1,v100,1\nno good,b,1,v100,1\n", "no good"),
        (HEADER, "bad.csv: has no rows"),
        ("", "bad.csv: is empty"),
        ("x" * (transfer.MOST_UPLOAD_MIB * 2**20), "4 MiB"),
    ],
    ids=["row", "project", "header", "empty", "large"],
)
def test_a_refused_upload_says_why_and_adds_nothing(client, people, api_as, text, cause):
    def body():
        return {"files": [upload("good.csv", HEADER + "a,1,v100,1\n"), upload("bad.csv", text)]}

    client.force_login(people.admin)
    page = client.post("/catalog/", body())
    answer = api_as(people.admin).post("/api/v1/catalog/import/", body(), "multipart")
    assert (page.status_code, answer.status_code) == (400, 400)
    assert cause in page.context["refusal"] and cause in answer.json()["detail"]
    assert not (CatalogEntry.objects.exists() or StoredWorkload.objects.exists())
    assert not (AuditEntry.objects.exists() or Project.objects.filter(name="new").exists())


def test_a_long_sweep_shows_its_newest_variants_and_a_way_to_the_rest(client, people):
    sweep = [Workload("train.py", 8, variant=f"depth={depth}") for depth in range(10, 50)]
    plain = [Workload("net", 2**power) for power in range(8)]
    store.add([seen(workload, "v100", 5) for workload in (*sweep, *plain)])
    client.force_login(people.owner)
    page = client.get("/catalog/")
    names = [row.workload.name for row in page.context["map"].rows]
    assert names == ["net"] * 8 + [f"train.py depth={depth}" for depth in range(44, 50)]
    assert "34 older variants of train.py" in page.text
    assert client.get("/catalog/", {"q": "train.py"}).context["page"].paginator.count == 40
    assert client.get("/catalog/", {"q": "depth=12"}).context["page"].paginator.count == 1
