import pytest

from gogh_common import containers, sbatch


def request(*lines, extra=()):
    return sbatch.read("".join(f"#SBATCH {line}\n" for line in lines), extra).request


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (
            "nvcr.io#nvidia/pytorch:25.01-py3 # a comment",
            "docker://nvcr.io/nvidia/pytorch:25.01-py3",
        ),
        (r"localhost:5000\#lab/box", "docker://localhost:5000/lab/box"),
        ("'docker://nvcr.io#nvidia/cuda'", "docker://nvcr.io/nvidia/cuda"),
        ("ubuntu", "docker://ubuntu"),
        ("ubuntu@sha256:0a1b", "docker://ubuntu@sha256:0a1b"),
        ("/images/nvidia+pytorch:25.sqsh", "/images/nvidia+pytorch:25.sqsh"),
        ("torch.sqsh", "torch.sqsh"),
        ("./box", "./box"),
    ],
)
def test_pyxis_names_an_image_in_a_registry_or_a_file(written, meant):
    assert request(f"--container-image={written}")["image"] == meant
    assert containers.image(meant) == meant


def test_for_gogh_a_bare_name_is_a_folder_and_one_with_a_tag_is_dockers():
    assert containers.image("boxes/torch") == "boxes/torch"
    assert containers.image("python:3.12") == "docker://python:3.12"


def test_mounts_add_up_and_the_command_line_replaces_them():
    lines = "--container-image=a", "--container-mounts=/a,/b:/c:ro+rbind", "--container-mounts=./d"
    assert request(*lines)["mounts"] == ["/a", "/b:/c:ro+rbind", "./d"]
    assert request(*lines, extra=["--container-mounts=/e"])["mounts"] == ["/e"]


def test_a_variable_that_is_named_for_the_container_counts_as_given(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/code")
    found = sbatch.read("#SBATCH --container-image=a --container-env=PYTHONPATH\n")
    assert (found.exported, found.request["environment"]["PYTHONPATH"]) == (
        ("PYTHONPATH",),
        "/code",
    )


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("--container-mounts=/a", "--container-mounts=/a needs --container-image"),
        ("--container-image=", "neither a path nor an image's name"),
        ("--container-image=dockerd://a", "must be a path, or begin with docker://"),
        ("--container-image=ada@nvcr.io#a", "apptainer registry login"),
        ("--container-image=a --container-mounts=/a,tmpfs:/b", "=tmpfs:/b is not supported"),
        ("--container-image=a --container-mounts=/a:/b:ro+rshared", "has the flag rshared"),
        ("--container-image=a --container-mounts=/a:b", "absolute path as its target"),
        ("--container-image=a --container-workdir=b", "must be an absolute path"),
        ("--container-image=a --container-name=b", "--container-name=b is not supported"),
        ("--container-image=a --container-writable", "--container-writable is not supported"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(line, problem):
    with pytest.raises(sbatch.SbatchError, match=problem):
        request(line)
