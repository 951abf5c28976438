"""The built distributions hold what they should, and do the main job outside the checkout."""

import json
import re
import zipfile
from email import message_from_bytes

import pytest
import requests

from tests.installation import environments, stored_sites
from tests.installation.environments import CHECKOUT
from tests.support import stack as stacks

# Where each folder of the checkout is in its wheel.
FOLDERS = {
    "server": {
        "gogh_web": "gogh_web",
        "scheduler": "scheduler",
        "templates": "gogh_web/templates",
        "static": "gogh_web/static",
    },
    "node": {f"agents/{name}": name for name in ("gogh_agent", "gogh_client", "gogh_common")},
}
BATCH_SCRIPT = """\
#!/bin/bash
#SBATCH --gres=gpu:k80:1
scontrol show hostnames "$SLURM_JOB_NODELIST" | wc -l
srun "$1" -c 'import gogh_client, sys; gogh_client.step(); print(*sys.version_info[:2], sep=".")'
"""


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    projects = {"server": CHECKOUT, "node": CHECKOUT / "agents"}
    return {
        name: environments.build(project, tmp_path_factory.mktemp(name))
        for name, project in projects.items()
    }


def described(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
        return message_from_bytes(archive.read(name))


@pytest.mark.parametrize("name", FOLDERS)
def test_a_wheel_has_its_source_its_licence_and_nothing_else(wheels, name):
    expected = {
        f"{inside}/{path.relative_to(CHECKOUT / folder)}"
        for folder, inside in FOLDERS[name].items()
        for path in (CHECKOUT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheels[name]) as wheel:
        assert {file for file in wheel.namelist() if ".dist-info/" not in file} == expected
        licences = {
            file.rpartition("/")[2]: wheel.read(file)
            for file in wheel.namelist()
            if ".dist-info/licenses/" in file
        }
    assert licences == {file: (CHECKOUT / file).read_bytes() for file in ("LICENSE", "NOTICE")}
    assert described(wheels[name])["License-Expression"] == "Apache-2.0"


def test_the_server_asks_for_the_node_of_its_own_release_which_has_a_stored_site(wheels):
    server, node = described(wheels["server"]), described(wheels["node"])
    assert server["Version"] == node["Version"] == stored_sites.RELEASES[-1]
    assert f"gogh-node=={node['Version']}" in server.get_all("Requires-Dist")


def test_installed_they_run_jobs_and_serve_pages_with_a_node_on_the_oldest_python(
    wheels, tmp_path, monkeypatch
):
    node = environments.install_node(wheels["node"], tmp_path / "node")
    server = environments.install_server(wheels.values(), tmp_path / "server")
    (commands := tmp_path / "bin").mkdir()
    version = described(wheels["server"])["Version"]
    for command in (server / "gogh-server", node / "gogh-agent", node / "gogh"):
        (commands / command.name).symlink_to(command)
    monkeypatch.setattr(stacks, "BIN", commands)
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "job.sh").write_text(BATCH_SCRIPT)

    with stacks.EmbeddedStack(tmp_path / "home", "--idle", "--gpus", "v100=1") as site:
        for command in commands.iterdir():
            assert site.run(command, "--version").stdout.split()[-1] == version
        where = "import gogh_web, gogh_agent; print(gogh_web.__file__, gogh_agent.__file__)"
        ran = site.gogh("run", "--json", "--", server / "python", "-c", where)
        assert json.loads(ran.stdout)["state"] == "succeeded"
        assert ran.stderr.count(str(tmp_path / "server")) >= 2

        site.add_simulated_node("oldest", "k80=1")
        submitted = site.gogh("submit", "--json", "job.sh", node / "python")
        job = site.wait_for_state(json.loads(submitted.stdout)["id"])
        output = (tmp_path / f"slurm-{job['id']}.out").read_text()
        assert (job["state"], output) == ("succeeded", f"1\n{environments.OLDEST_PYTHON}\n")
        folder = site.gogh("slurm-path").stdout.strip()
        assert (
            site.run(f"{folder}/sacct", "-nXPo", "state", "-j", job["id"]).stdout == "COMPLETED\n"
        )
        assert site.run(f"{folder}/sbatch", "--hold", "job.sh").stdout.startswith("Submitted")
        assert site.gogh("run", "--gpu-type", "k80", "--", "cat", input="piped").stdout == "piped"
        site.gogh("cp", f"{job['id']}:job.sh", "copy.sh")
        assert (tmp_path / "copy.sh").read_text() == BATCH_SCRIPT
        check_pages(site, ["/", f"/jobs/{job['id']}/", "/energy/"])


def check_pages(site, paths):
    with requests.Session() as browser:
        browser.trust_env = False
        page = browser.get(site.login_link, timeout=60)
        if form := re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text):
            browser.post(site.login_link, {"csrfmiddlewaretoken": form[1]}, timeout=60)
        files = set()
        for path in paths:
            page = browser.get(site.url + path, allow_redirects=False, timeout=60)
            assert page.status_code == 200, path
            files |= set(re.findall(r'"(/static/[^"]+)"', page.text))
        assert {"/static/base.css", "/static/plotly/plotly.min.js"} <= files
        for file in files:
            assert browser.head(site.url + file, timeout=60).status_code == 200, file
