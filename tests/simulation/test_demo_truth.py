import json

from scheduler.catalog import Observation, Setting, Workload
from scheduler.hardware import find_spec
from scheduler.simulation.analytical import demo_truth, simulated_spec
from scheduler.simulation.node_file import describe_node

TYPES = ("k80", "p100", "v100")
DEMO_WORKLOADS = {row.setting.workload for row in demo_truth(["a100"])}
TRUTH = {row.setting: row for row in demo_truth(TYPES)}
LIGHT, HEAVY = Workload("demo-recommender", 512), Workload("demo-vision", 32)
LARGE = Workload("demo-language", 32)


def speed(workload, gpu_type="v100", **setting):
    return TRUTH[Setting(workload, gpu_type, **setting)].throughput


def test_every_demo_workload_has_a_row_alone_on_several_gpus_and_with_each_partner():
    assert all(workload.model.startswith("demo-") for workload in DEMO_WORKLOADS)
    at_default = [setting for setting in TRUTH if setting.power_limit_w is None]
    assert len(at_default) == len(TYPES) * len(DEMO_WORKLOADS) * (4 + len(DEMO_WORKLOADS))


def test_a_power_limit_is_kept_and_costs_less_speed_than_it_saves_watts():
    free, limited = (TRUTH[Setting(HEAVY, "v100", power_limit_w=limit)] for limit in (None, 150))
    assert limited.power_w / free.power_w < limited.throughput / free.throughput < 1
    assert speed(LIGHT, power_limit_w=150) == speed(LIGHT)
    assert all(row.power_w <= key.power_limit_w for key, row in TRUTH.items() if key.power_limit_w)


def test_more_gpus_help_but_less_than_in_proportion():
    assert speed(HEAVY) < speed(HEAVY, gpus=2) < speed(HEAVY, gpus=4) < 4 * speed(HEAVY)


def test_light_jobs_share_well_and_heavy_ones_badly():
    assert speed(LIGHT, partner=LIGHT) > 0.9 * speed(LIGHT)
    assert speed(HEAVY, partner=HEAVY) < 0.5 * speed(HEAVY)


def test_what_does_not_fit_in_memory_does_not_run():
    assert speed(LARGE, "k80") == 0
    assert speed(LARGE) > 0
    assert speed(LARGE, partner=LARGE) == 0


def test_families_differ_in_the_type_that_needs_the_least_energy():
    def thriftiest(workload):
        rows = [TRUTH[Setting(workload, gpu_type)] for gpu_type in TYPES]
        return min(rows, key=lambda row: row.power_w / row.throughput).setting.gpu_type

    assert (thriftiest(LIGHT), thriftiest(HEAVY)) == ("k80", "v100")


def test_a_type_outside_the_table_runs_within_its_made_up_limits():
    spec = simulated_spec("abacus")
    running = [row for row in demo_truth(["abacus"]) if row.throughput]
    assert {row.setting.workload for row in running} == set(DEMO_WORKLOADS)
    assert all(spec.idle_power_w < row.power_w < spec.tdp_w for row in running)


def test_a_node_file_lists_each_card_and_the_rows_of_its_types():
    net = Workload("net", 32)
    truth = [
        Observation(Setting(net, "v100", power_limit_w=300), 31.5, power_w=180.0),
        Observation(Setting(net, "v100", power_limit_w=300, cpus=1), 9.0),
        Observation(Setting(net, "v100", power_limit_w=100), 20.0),
        Observation(Setting(net, "v100", gpus=2, spread=True), 40.0),
        Observation(Setting(net, "k80"), 5.0),
    ]
    node = json.loads(json.dumps(describe_node({"v100": 2}, truth)))
    card = {"gpu_type": "v100", "memory_gb": 16, "idle_power_w": 30, "max_power_w": 300}
    assert (node["format"], node["gpus"]) == (1, [{**card, "min_power_limit_w": 100}] * 2)
    first, limited, spread = node["truth"]
    assert first == {
        "model": "net",
        "batch_size": 32,
        "gpu_type": "v100",
        "gpus": 1,
        "spread": False,
        "power_limit_w": 300,
        "partner_model": None,
        "partner_batch_size": None,
        "throughput": 31.5,
        "power_w": 180.0,
        "gpu_memory_gb": None,
    }
    assert (limited["power_w"], spread["spread"]) == (100, True)
    assert describe_node({"k80": 1}, truth)["gpus"][0]["min_power_limit_w"] is None


def test_watts_are_modelled_where_the_truth_has_none():
    truth = [Observation(Setting(HEAVY, "k80", partner=partner), 2.0) for partner in (None, LIGHT)]
    alone, shared = (row["power_w"] for row in describe_node({"k80": 1}, truth)["truth"])
    assert find_spec("k80").idle_power_w < alone < shared < find_spec("k80").tdp_w
