"""Admins set partitions, features and nicknames from the shell, the API and the page."""

import json

import pytest

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.cluster.node_sets import Feature, Partition
from gogh_web.tasks import registry
from gogh_web.tasks.models import TaskState
from scheduler.errors import InputError
from tests.support.scripted_node import ScriptedNode

SINFO = """\
PARTITION|NODELIST|TIMELIMIT|AVAIL_FEATURES|GRES|GROUPS
gpu*|g[1-2]|2-00:00:00|ib,odd/one|gpu:tesla:1(S:0)|all
gpu*|g3|2-00:00:00|(null)|gpu:ampere:1|all
short|c1|30:00|ib|(null)|staff
"""


@pytest.fixture
def admin(people, api_as):
    return api_as(people.admin)


@pytest.fixture
def import_sinfo(run, tmp_path):
    def imported(text, *options):
        (tmp_path / "sinfo.txt").write_text(text)
        return run("partition", "import", tmp_path / "sinfo.txt", *options)

    return imported


def audited():
    return list(AuditEntry.objects.order_by("pk").values_list("action", "subject", "detail"))


def test_an_import_before_the_nodes_join_decides_where_jobs_run(import_sinfo, api, submit, show):
    told = import_sinfo(SINFO)
    assert "Added partition gpu (nodes: g[1-3]; default: yes; longest time: 2d)." in told
    assert "These names match no node yet: c1,g[1-3]." in told
    assert "Slurm keeps partition short for the groups 'staff'" in told
    assert "Left out 'odd/one'" in told

    volta, ampere = ScriptedNode("g1", ["v100"]), ScriptedNode("big", ["a100"], hostname="g3.lab")
    plain = ScriptedNode("c1", [])
    jobs = [submit(partition="gpu", gpu_types=["ampere"]), submit(partition="gpu", constraint="ib")]
    jobs.append(submit(partition="short"))
    assert [node.start_jobs() for node in (ampere, volta, plain)] == [[job] for job in jobs]
    assert (show(jobs[2])["gpus"], show(jobs[2])["time_limit_s"]) == (0, 1800)
    nodes = {node["name"]: node for node in api.get("/api/v1/nodes/").json()["results"]}
    assert nodes["g1"]["features"] == ["gpu", "gpu16", "ib", "v100"]
    assert (nodes["big"]["partitions"], nodes["c1"]["features"]) == (["gpu"], ["cpu", "ib"])
    assert "These names match no node yet: g2." in import_sinfo(SINFO)


def test_a_second_import_changes_only_what_slurm_changed(import_sinfo, run, people):
    assert "Added partition gpu" in import_sinfo(SINFO, "--dry-run")
    assert not (Partition.objects.exists() or Feature.objects.exists() or audited())
    import_sinfo(SINFO)
    run("partition", "change", "short", "--projects=vision", "--default-gpus=0")
    run("node", "feature", "quiet", "--nodes=g1")
    run("node", "feature", "IB", "--nodes=c1,g[1-2],other")
    before = audited()
    told = import_sinfo(SINFO)
    assert told.startswith("Nothing changed.")
    assert "Kept these, which the output does not name: quiet." in told
    assert "groups" not in told
    import_sinfo("NODELIST PARTITION\ng[1-3] gpu\n")
    assert audited() == before

    import_sinfo(SINFO.replace("c1|30:00|ib", "c1|infinite|(null)"))
    assert audited()[len(before) :] == [
        ("partition.change", "short", "longest time: 30m → any"),
        ("feature.set", "ib", "nodes: c1,g[1-2],other → g[1-2],other"),
    ]
    short = json.loads(run("partition", "list", "--json"))[1]
    assert (short["projects"], short["default_gpus"]) == (["vision"], 0)


def test_a_refused_import_leaves_nothing(import_sinfo):
    with pytest.raises(InputError, match="'a/b' cannot be a partition's name"):
        import_sinfo(SINFO.replace("short", "a/b"))
    with pytest.raises(InputError, match="'<b>' cannot be a node's name"):
        import_sinfo(SINFO.replace("c1", "<b>"))
    assert not Partition.objects.exists()


def test_there_is_one_default_and_each_change_wakes_a_round(admin, node):
    TaskState.objects.all().delete()
    for name in ("a", "b"):
        body = {"name": name, "nodes": "node-a", "is_default": True}
        assert admin.post("/api/v1/partitions/", body).status_code == 201
    assert TaskState.objects.filter(name=registry.ALLOCATE.name).exists()
    listed = admin.get("/api/v1/partitions/").json()["results"]
    assert [each["is_default"] for each in listed] == [False, True]
    assert ("partition.change", "a", "default: yes → no") in audited()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"name": "a"}, "a partition named a already exists"),
        ({"name": "a,b"}, "cannot be a partition's name"),
        ({"nodes": "g[1-"}, "nodes: 'g[1-' is not a list of hosts."),
        ({"nodes": []}, "nodes: Name at least one node."),
        ({"projects": ["nobody"]}, "projects: There is no project named 'nobody'."),
        ({"max_time_s": 0}, "max_time_s: Must be a number above 0."),
    ],
)
def test_a_mistake_is_named(admin, body, cause):
    Partition.objects.create(name="a", nodes=["g1"])
    answer = admin.post("/api/v1/partitions/", {"name": "b", "nodes": ["g1"], **body})
    assert (answer.status_code, cause in answer.json()["detail"]) == (400, True)


def test_a_user_learns_only_whether_a_partition_is_open_to_them(api, api_as, people):
    Partition.objects.create(name="a", nodes=["g1"], projects=["other", "vision"])
    own, foreign = (
        each.get("/api/v1/partitions/a/").json() for each in (api, api_as(people.outsider))
    )
    assert (own["projects"], own["open_to_you"]) == (["vision"], True)
    assert (foreign["projects"], foreign["open_to_you"]) == ([], False)


def test_a_partition_with_live_jobs_is_removed_only_if_they_move(admin, node, submit, show, story):
    for name in ("gpu", "gpu2", "next"):
        Partition.objects.create(name=name, nodes=["node-a"])
    running, waiting, other = (submit(partition=name) for name in ("gpu", "gpu,next", "gpu2"))
    assert node.start_jobs() == [running]
    refusal = admin.delete("/api/v1/partitions/gpu/").json()["detail"]
    assert f"these live jobs name gpu: {running}, {waiting}." in refusal
    assert admin.delete("/api/v1/partitions/gpu/?move_jobs_to=gpu").status_code == 400
    assert admin.delete("/api/v1/partitions/gpu/?move_jobs_to=next").status_code == 200
    assert [show(job)["partition"] for job in (running, waiting, other)] == ["next", "next", "gpu2"]
    assert "admin removed the partition gpu, and gave it next." in story(waiting)
    assert node.start_jobs() == [running]


def test_the_admin_is_told_which_jobs_a_change_leaves_with_no_node(run, node, submit, show):
    run("node", "feature", "ib", "--nodes=node-a")
    by_feature, by_name = submit(constraint="ib"), submit(partition="main")
    assert f"no node that they may start on: {by_feature}." in run(
        "node", "feature", "ib", "--remove"
    )
    assert f"may start on: {by_name}." in run("partition", "add", "gpu", "--nodes=node-a")
    assert node.start_jobs() == []
    assert "may start on" not in run("partition", "add", "main", "--nodes=node-a")
    assert node.start_jobs() == [by_name]
    assert "v100\tautomatic\tnode-a" in run("node", "features")


def test_the_page_does_all_that_the_shell_does(client, people, node):
    def post(action, form, path="", **fields):
        data = {f"{form}-{name}": value for name, value in fields.items()}
        return client.post(f"/nodes/partitions/{path}", {"action": action, **data}, follow=True)

    client.force_login(people.admin)
    assert "gpu:tesla" in post("preview", "import", text=SINFO).text
    assert not Partition.objects.exists()
    imported = post("import", "import", text=SINFO)
    assert "Not joined yet: g[1-3]" in imported.text
    assert imported.redirect_chain == [("/nodes/partitions/", 302)]  # so a reload sends nothing
    assert imported.context["notes"] and not client.get("/nodes/partitions/").context["notes"]
    assert 'value="30m"' in client.get("/nodes/partitions/?edit=short").text
    typed = {"name": "short", "nodes": "node-a", "max_time_s": "1h", "projects": "vision"}
    refused = post("change", "partition", "?edit=short", **typed | {"projects": "<nobody>"})
    assert (refused.status_code, "&lt;nobody&gt;" in refused.text) == (400, True)
    assert "longest time: 30m → 1h" in post("change", "partition", "?edit=short", **typed).text
    assert "Name at least one node" in post("set-feature", "feature", name="big").text
    post("set-feature", "feature", name="big", nodes="node-a", is_gpu_nickname="on")
    post("remove-feature", "feature", name="ib")
    post("remove", "removal", name="gpu")
    assert [str(each) for each in Feature.objects.all()] == ["ampere", "big", "tesla"]

    client.force_login(people.owner)
    form = client.get("/jobs/new/")
    assert form.context["form"].suggestions()["partition"] == ["short"]
    assert 'value="big"' in form.text
    (entry,) = client.get("/nodes/?partition=short").context["entries"]
    assert (entry.partitions, entry.features) == (["short"], ["gpu", "gpu16", "v100"])
    assert client.get("/nodes/?partition=gpu").context["entries"] == []
