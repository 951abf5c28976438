import csv

import pytest

from scheduler.errors import InputError
from scheduler.hardware import (
    SPECS,
    find_spec,
    gpu_type_of,
    parse_cluster,
    site_types_of,
    type_named,
    variants,
    wanted_gpus,
)
from tests.support.needs import dataset

OWN_TYPES = {
    "RTX 4090 D": "rtx4090-d",
    "P100 SXM2": "p100-sxm2-16gb",
    "V100S 32GB": "v100s-pcie-32gb",
    "A10G": "a10g",
}


@pytest.mark.parametrize(
    "name", ["rtx4090", "RTX 4090", "NVIDIA GeForce RTX 4090", " geforce  rtx-4090 "]
)
def test_a_card_is_found_however_its_name_is_written(name):
    assert find_spec(name).name == "rtx4090"


def test_no_name_in_the_table_hides_another_card():
    assert [find_spec(spec.name) for spec in SPECS] == list(SPECS)


def test_an_unknown_card_has_no_specification():
    assert find_spec("abacus") is None
    assert find_spec("") is None


@pytest.mark.parametrize(
    ("nvml_name", "gpu_type"),
    [
        ("Tesla V100-SXM2-16GB", "v100"),
        ("Tesla V100-PCIE-32GB", "v100"),
        ("Tesla P100-PCIE-16GB", "p100"),
        ("Tesla K80", "k80"),
        ("NVIDIA A40", "a40"),
        ("Quadro RTX 6000", "rtx6000"),
    ],
)
def test_real_cards_get_the_names_of_the_public_measurements(nvml_name, gpu_type):
    assert gpu_type_of(nvml_name) == gpu_type


@pytest.mark.parametrize(
    ("nvml_name", "gpu_type"),
    [
        ("NVIDIA A100-SXM4-40GB", "a100-sxm4-40gb"),
        ("NVIDIA A100-SXM4-80GB", "a100-sxm4-80gb"),
        ("NVIDIA A100 80GB PCIe", "a100-pcie-80gb"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx6000-ada"),
        ("Tesla P100-SXM2-16GB", "p100-sxm2-16gb"),
        ("Tesla V100S-PCIE-32GB", "v100s-pcie-32gb"),
        ("NVIDIA GeForce RTX 3070 Ti", "rtx3070ti"),
        ("NVIDIA RTX A4000", "rtx-a4000"),
        ("", "unknown"),
    ],
)
def test_different_cards_stay_apart_whether_or_not_the_table_has_them(nvml_name, gpu_type):
    assert gpu_type_of(nvml_name) == gpu_type


def test_the_names_that_real_drivers_print_give_distinct_types():
    with dataset("hardware/nvidia_smi_fields.csv").open() as stream:
        names = {row["gpu_name"] for row in csv.DictReader(stream)}
    assert len({gpu_type_of(name) for name in names}) == len(names) > 10


def test_a_cluster_keeps_its_type_names_in_lower_case():
    assert parse_cluster(" V100 = 4, my-card=2,") == {"v100": 4, "my-card": 2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no GPUs"),
        ("v100", "TYPE=COUNT"),
        ("=4", "TYPE=COUNT"),
        ("v100=-1", "TYPE=COUNT"),
        ("v100=0", "from 1 to"),
        ("v100=1,V100=2", "twice"),
    ],
)
def test_a_malformed_cluster_is_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_cluster(text)


@pytest.mark.parametrize(
    ("gpu_type", "names"),
    [
        ("rtx4090", ["RTX 4090", "NVIDIA GeForce RTX 4090", "RTX 4090 24 GB", "GeForce RTX™ 4090"]),
        ("rtx3070ti", ["RTX 3070 Ti", "NVIDIA GeForce RTX 3070 Ti"]),
        ("rtx4070ti-super", ["rtx4070tisuper", "NVIDIA GeForce RTX 4070 Ti SUPER"]),
        ("rtx-a4000", ["rtxa4000", "NVIDIA RTX A4000"]),
        ("a100-80gb", ["NVIDIA A100 80GB"]),
        ("a100-pcie-40gb", ["A100 40GB PCIe", "NVIDIA A100 Tensor Core GPU 40 GB HBM2 PCI-E 4.0"]),
        ("h100-sxm", ["H100 SXM5", "NVIDIA H100 80GB HBM3", "H100 80GB"]),
        ("h100-nvl", ["H100 NVL 94GB PCIe"]),
        ("t4", ["Tesla T4 16GB"]),
        ("rtx6000", ["Quadro RTX 6000 24GB"]),
        ("b300", ["NVIDIA B300"]),
        ("my_card", ["My_Card"]),
    ],
)
def test_a_cards_names_give_one_type_whether_or_not_it_was_measured(gpu_type, names):
    for known in ({"k80"}, {"k80", gpu_type}):
        assert {type_named(name, known) for name in (gpu_type, *names)} == {gpu_type}


def test_a_price_lists_name_finds_the_measurements_own():
    assert type_named("A100 SXM4 40GB", {"a100", "a40"}) == "a100"
    assert type_named("rtx4090", {"nvidia geforce rtx 4090"}) == "nvidia geforce rtx 4090"
    assert type_named("Tesla V100 32GB SXM3", {"v100"}) == "v100"
    assert type_named("V100", {"v100-sxm2-32gb"}) == "v100-sxm2-32gb"


@pytest.mark.parametrize(
    "name",
    [
        *("RTX 4090 D", "RTX 4090 Laptop GPU", "RTX 4090 48GB", "RTX 3080 12GB", "RTX 6000 48GB"),
        *("A100 PCIe", "P100 SXM2", "V100S 32GB", "A10G", "2x RTX 4090", "寒武纪 910"),
    ],
)
def test_another_card_is_never_taken_for_a_known_one(name):
    own = OWN_TYPES.get(name)
    known = {spec.name for spec in SPECS if spec.name != own} | {"昇腾 910"}
    assert type_named(name, known) not in known
    assert getattr(find_spec(name), "name", None) == own


def test_shops_names_do_not_rename_a_real_card():
    assert find_spec("NVIDIA H100 SXM5 80GB").name == "h100-sxm"
    assert gpu_type_of("NVIDIA H100 SXM5 80GB") == "h100-sxm5-80gb"


# As the driver prints them, with the types that release 0.2.0 gave them.
PRINTED = {
    "NVIDIA A10": "a10",
    "NVIDIA A10G": "a10g",
    "NVIDIA A100-PCIE-40GB": "a100-pcie-40gb",
    "NVIDIA A100 80GB PCIe": "a100-pcie-80gb",
    "NVIDIA A100-SXM4-40GB": "a100-sxm4-40gb",
    "NVIDIA A100-SXM4-80GB": "a100-sxm4-80gb",
    "NVIDIA A800 80GB PCIe": "a800-80gb-pcie",
    "NVIDIA A800-SXM4-80GB": "a800-sxm4-80gb",
    "NVIDIA A40": "a40",
    "NVIDIA B200": "b200",
    "NVIDIA B300 SXM6 AC": "b300-sxm6-ac",
    "NVIDIA GB200": "gb200",
    "NVIDIA GB300": "gb300",
    "NVIDIA GH200 120GB": "gh200-120gb",
    "NVIDIA GH200 144G HBM3e": "gh200-144g-hbm3e",
    "NVIDIA GH200 480GB": "gh200-480gb",
    "NVIDIA H100 80GB HBM3": "h100-sxm",
    "NVIDIA H100 NVL": "h100-nvl",
    "NVIDIA H100 PCIe": "h100-pcie",
    "NVIDIA H20": "h20",
    "NVIDIA H20-3e": "h20-3e",
    "NVIDIA H200": "h200",
    "NVIDIA H200 NVL": "h200-nvl",
    "NVIDIA H800": "h800",
    "NVIDIA H800 PCIe": "h800-pcie",
    "NVIDIA L4": "l4",
    "NVIDIA L40": "l40",
    "NVIDIA L40S": "l40s",
    "NVIDIA GeForce GTX 1080 Ti": "gtx1080ti",
    "NVIDIA GeForce RTX 2080": "rtx2080",
    "NVIDIA GeForce RTX 2080 Ti": "rtx2080ti",
    "NVIDIA GeForce RTX 3090": "rtx3090",
    "NVIDIA GeForce RTX 3090 Ti": "rtx3090ti",
    "NVIDIA GeForce RTX 4090": "rtx4090",
    "NVIDIA GeForce RTX 4090 D": "rtx4090-d",
    "NVIDIA GeForce RTX 5090 D": "rtx5090-d",
    "NVIDIA GeForce RTX 5090 D v2": "rtx5090-d-v2",
    "NVIDIA RTX A4000": "rtx-a4000",
    "NVIDIA RTX A6000": "rtx-a6000",
    "NVIDIA RTX 6000 Ada Generation": "rtx6000-ada",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": "rtx-pro6000-blackwell-server-edition",
    "Quadro RTX 6000": "rtx6000",
    "Tesla V100-SXM2-32GB": "v100",
    "Tesla V100S-PCIE-32GB": "v100s-pcie-32gb",
}
SITE = set(PRINTED.values())


@pytest.mark.parametrize(("printed", "gpu_type"), PRINTED.items())
def test_a_card_keeps_its_type_has_specifications_and_answers_to_slurms_name(printed, gpu_type):
    assert gpu_type_of(printed) == gpu_type
    assert find_spec(gpu_type)
    assert gpu_type in variants(printed.lower().replace(" ", "_"), SITE)


@pytest.mark.parametrize(
    ("names", "meant"),
    [
        ("a100 nvidia_a100 A100", "a100-pcie-40gb a100-pcie-80gb a100-sxm4-40gb a100-sxm4-80gb"),
        ("a100_80gb a100-80g a100_80", "a100-pcie-80gb a100-sxm4-80gb"),
        ("A100-SXM4-80GB a100_sxm_80gb", "a100-sxm4-80gb"),
        ("h100", "h100-nvl h100-pcie h100-sxm"),
        ("h100-80", "h100-pcie h100-sxm"),
        ("nvidia_h100_80gb_hbm3 h100sxm h100_sxm5", "h100-sxm"),
        ("gh200", "gh200-120gb gh200-144g-hbm3e gh200-480gb"),
        ("b300", "b300-sxm6-ac"),
        ("h200 h200_sxm", "h200"),
        ("nvidia_h200", "h200 h200-nvl"),
        ("tesla_v100 v100-32gb v100-sxm2 v100_16", "v100"),
        ("rtx_3090 3090 geforce_rtx_3090", "rtx3090"),
        ("2080ti rtx_2080_ti", "rtx2080ti"),
        ("1080ti gtx_1080_ti", "gtx1080ti"),
        ("a6000 rtxa6000 rtx_a6000", "rtx-a6000"),
        ("rtx_6000 quadro_rtx_6000", "rtx6000"),
        ("6000ada rtx_6000_ada", "rtx6000-ada"),
        ("rtx_pro_6000", "rtx-pro6000-blackwell-server-edition"),
        ("nvidia_a10", "a10"),
        ("nvidia_l4", "l4"),
        ("nvidia_l40", "l40"),
        ("4090 rtx_4090", "rtx4090"),
        ("4090d rtx_4090_d", "rtx4090-d"),
        ("a1 a a400 rtx nvidia gpu 80gb a100-20gb a100_3g.20gb a100_1g.10gb h100_40gb 5090", ""),
    ],
)
def test_a_name_stands_for_its_variants_and_for_no_near_miss(names, meant):
    for name in names.split():
        assert variants(name, SITE) == meant.split(), name


def test_memory_in_a_name_counts_where_the_type_does_not_tell_it():
    def too_small_gb(*names):
        return wanted_gpus(names, SITE, None).too_small_gb

    assert 16 < too_small_gb("v100-32gb") < 31
    assert too_small_gb("v100-16gb") < 15
    assert too_small_gb("v100-32gb", "v100") is too_small_gb("a100_80gb") is None


@pytest.mark.parametrize(
    ("names", "site", "filed"),
    [
        (["tesla v100", "v100-sxm2-32gb"], ["v100"], ["v100", "v100"]),
        (["tesla v100", "a100", "my card"], [], ["v100", "a100", "my card"]),
        (["a100", "a100 40gb pcie"], ["a100-pcie-80gb"], ["a100-pcie-80gb", "a100-pcie-40gb"]),
        (["a100"], ["a100-pcie-80gb", "a100-sxm4-80gb"], ["a100"]),
        (["h100", "h100 pcie"], ["h100-pcie"], ["h100-sxm", "h100-pcie"]),
        (["寒武纪 910"], ["昇腾 910"], ["寒武纪 910"]),
    ],
)
def test_measurements_are_filed_under_the_one_type_that_their_name_fits(names, site, filed):
    moved = site_types_of(names, site)
    assert [moved.get(name, name) for name in names] == filed
