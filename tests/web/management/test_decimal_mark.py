"""Every import has a way to say which mark is the decimal one."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from gogh_web.catalog.models import CatalogEntry
from scheduler.errors import InputError

CATALOG = "model;batch_size;gpu_type;throughput\n{};32;v100;1.599\n"


def test_page_api_and_command_import_with_the_chosen_mark(people, api_as, client, run, tmp_path):
    def upload(model):
        return {"files": [SimpleUploadedFile("rows.csv", CATALOG.format(model).encode())]}

    client.force_login(people.admin)
    assert "choose the decimal mark" in client.post("/catalog/", upload("page")).text
    client.post("/catalog/", upload("page") | {"decimal_mark": "comma"})
    body = upload("api") | {"decimal_mark": "point"}
    api_as(people.admin).post("/api/v1/catalog/import/", body, format="multipart")
    (tmp_path / "rows.csv").write_text(CATALOG.format("command"))
    run("catalog", "import", tmp_path / "rows.csv", "--decimal-mark=comma")
    speeds = dict(CatalogEntry.objects.values_list("workload__model", "throughput"))
    assert speeds == {"page": 1599, "api": 1.599, "command": 1599}


@pytest.mark.parametrize(
    "words",
    [
        ["evaluate", "{}"],
        ["predict", "{}", "--catalog", "{}"],
        ["simulate", "--cluster=v100=1", "--load=1", "--truth", "{}"],
        ["node", "simulate", "--gpus=v100=1", "--truth", "{}"],
    ],
)
def test_every_command_that_reads_a_table_hands_on_the_mark(run, tmp_path, words):
    path = tmp_path / "rows.csv"
    path.write_text(CATALOG.format("net") + "net;64;v100;2.5\n")
    with pytest.raises(InputError, match=r"decimal comma was chosen, but '2\.5' has the other"):
        run(*(word.format(path) for word in words), "--decimal-mark=comma")
