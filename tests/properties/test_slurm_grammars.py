"""#SBATCH lines, srun's options, host lists, arrays and dependencies."""

import math
import shlex

from hypothesis import example, given
from hypothesis import strategies as st

from gogh_agent.slurm import srun_options
from gogh_agent.slurm.allocation import Allocation
from gogh_agent.slurm.layout import Layout
from gogh_common import hostlist, sbatch
from gogh_web.jobs import arrays
from gogh_web.jobs.dependencies import grammar
from scheduler import constraints
from scheduler.errors import InputError
from tests.properties.inputs import damaged, examples, read_or_refused
from tests.slurm.headers import ACCEPTED, script

ALLOCATION = Allocation(["n1", "n2", "n3"], [0, 1, 2], "", 8, 4, 0, 0)
SPELLINGS = ("--{name}={value}", "--{name} {value}", "-{letter} {value}", "-{letter}{value}")

counts = st.integers(1, 8)
ranges = st.builds(
    lambda first, length, step: range(first, first + length, step),
    *(st.integers(0, 120), st.integers(1, 15), st.integers(1, 4)),
)


def request_of(*lines):
    return sbatch.read(script("\n".join(lines))).request


@examples(30)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\n\r"), min_size=1, max_size=12),
    st.sampled_from(SPELLINGS),
    st.sampled_from(["", '"', "'"]),
)
def test_a_quoted_or_escaped_name_is_read_back(name, spelling, quote):
    def needs_backslash(character):
        return character in f"\\{quote}" or not (quote or character.isalnum())

    value = "".join("\\" * needs_backslash(character) + character for character in name)
    line = spelling.format(name="job-name", letter="J", value=f"{quote}{value}{quote}")
    assert request_of(f"{line} # -J other")["name"] == name


@examples(30)
@given(st.integers(0, 400), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_a_time_limit_means_the_same_in_each_of_slurms_forms(days, hours, minutes, seconds):
    all_hours = 24 * days + hours
    all_minutes = 60 * all_hours + minutes
    forms = {
        f"{days}-{hours}": 60 * all_hours,
        f"{days}-{hours}:{minutes:02}": all_minutes,
        f"{all_minutes}": all_minutes,
        f"{all_minutes}:{seconds:02}": all_minutes + bool(seconds),
        f"{all_hours}:{minutes:02}:{seconds:02}": all_minutes + bool(seconds),
        f"{days}-{hours:02}:{minutes:02}:{seconds:02}": all_minutes + bool(seconds),
    }
    for text, limit_min in forms.items():
        assert request_of(f"-t {text}").get("time_limit_s", 0) == 60 * limit_min


@examples(20)
@given(counts, counts, counts, st.integers(1, 64))
def test_each_way_to_ask_for_one_shape_gives_that_shape(nodes, gpus, cores, gb):
    for header in (
        f"-N {nodes} --gres=gpu:{gpus} -c {cores * gpus} --mem={gb * gpus * cores}G",
        f"-N {nodes} -G {nodes * gpus} --cpus-per-gpu={cores} --mem-per-gpu={gb * cores * 1024}",
        f"-n {nodes * gpus} --ntasks-per-node={gpus} --gpus-per-task=1 -c {cores}"
        f" --mem-per-cpu={gb * 1024**2}K",
    ):
        asked = request_of(header)
        assert (asked["min_nodes"], asked["max_nodes"]) == (nodes, nodes)
        assert (asked["gpus"], asked["cpus"]) == (nodes * gpus, cores * gpus)
        assert asked["memory_gb"] == gb * gpus * cores


@examples(80)
@given(st.lists(st.sampled_from([*ACCEPTED]), max_size=4), damaged(*ACCEPTED))
def test_any_header_gives_a_job_that_can_exist_or_our_error(good, bad):
    with read_or_refused(sbatch.SbatchError):
        asked = sbatch.read(script("\n".join([*good, bad])), ["--parsable"]).request
        assert 1 <= asked["min_nodes"] <= asked["max_nodes"] <= (asked.get("gpus") or math.inf)
        assert asked.get("cpus", 1) >= 1
        assert 0 < asked.get("memory_gb", 1) < math.inf


@examples(30)
@given(counts, st.sampled_from(SPELLINGS), st.lists(st.text(max_size=5), max_size=3))
def test_srun_leaves_the_commands_own_words_alone(tasks, spelling, words):
    command = ["train", "-n", "9", *(word for word in words if word != ":")]
    typed = spelling.format(name="ntasks", letter="n", value=tasks).split()
    options, rest, _ = srun_options.read([*typed, *command], {})
    assert (sum(Layout(options, {}, ALLOCATION).counts), rest) == (tasks, command)


@examples(80)
@given(
    damaged(
        "-N 2 -n4 --gpus-per-task=1 -c 2 work",
        "-w n[1-2] -x n3 --gres=gpu:a100:2 -l work",
        "-r 1 --ntasks-per-node=2 --gpus=3 --cpu-bind=none -K work",
        words=[" -n 1 ", " -N 1-9 ", " -r 3 ", " -w n3 ", " -x n[1-3] ", " -G 0 "],
    )
)
def test_any_srun_line_gives_tasks_on_the_jobs_nodes_or_an_error(line):
    with read_or_refused((ValueError, OSError)):  # which srun prints
        options, _, _ = srun_options.read(line.split(" "), {})
        tasks = Layout(options, {}, ALLOCATION).counts
        assert 1 <= len(tasks) <= len(ALLOCATION.nodes)
        assert min(tasks) >= 1


@examples(30)
@given(st.lists(st.tuples(st.sampled_from(["gpu", "a-1."]), counts, st.lists(ranges, max_size=3))))
def test_a_folded_host_list_expands_to_its_hosts(groups):
    folded, hosts = [], []
    for name, width, spans in groups:
        ends = ",".join(f"{span.start:0{width}}-{span.stop - 1:0{width}}" for span in spans)
        folded.append(f"{name}[{ends}]" if spans else name)
        numbers = [number for span in spans for number in range(span.start, span.stop)]
        hosts += [f"{name}{number:0{width}}" for number in numbers] or [name]
    assert hostlist.expand(",".join(folded)) == hosts


@examples(40)
@given(damaged("gpu[08-10,3],login,r[1-2]n[5-6]", words=["[1]" * 2000, "[0-999]", ",0-65000"]))
@example("n" + "[1]" * 2000)
@example("a[0-60000],b[0-60000]")
def test_any_host_list_is_bounded_or_an_error(text):
    with read_or_refused(ValueError):
        assert len(hostlist.expand(text)) <= 65536


@examples(30)
@given(st.lists(ranges, min_size=1, max_size=4), st.none() | counts)
def test_an_array_has_the_indices_that_were_written(spans, limit):
    text = ",".join(
        f"{span.start}-{span.stop - 1}:{span.step}".removesuffix(":1") for span in spans
    )
    tasks = arrays.parse(f"{text}%{limit}" if limit else text)
    assert (tasks.indices, tasks.limit) == (sorted(set().union(*spans)), limit)


@examples(40)
@given(damaged("0-99:2,200%10", "7"))
def test_any_array_has_a_bounded_number_of_tasks_or_is_our_error(text):
    with read_or_refused(InputError):
        assert 1 <= len(arrays.parse(text).indices) <= arrays.MAX_TASKS


@examples(30)
@given(
    st.dictionaries(
        st.sampled_from(["after", "afterany", "afterok", "afternotok", "aftercorr"]),
        st.lists(st.tuples(st.integers(1, 10**9), st.none() | counts), min_size=1, unique=True),
        min_size=1,
    ),
    st.sampled_from(",?"),
)
def test_a_dependency_has_the_conditions_that_were_written(targets, joint):
    text = joint.join(
        kind + "".join(f":{job}_{task}" if task else f":{job}" for job, task in jobs)
        for kind, jobs in targets.items()
    )
    read = grammar.parse(request_of(f"-d {shlex.quote(text)}")["dependency"])
    assert read.any_suffices == (joint == "?" and len(targets) > 1)
    assert [(one.kind, one.job_id, one.index) for one in read.conditions] == [
        (kind, *job) for kind, jobs in targets.items() for job in jobs
    ]


@examples(40)
@given(damaged("afterok:12:13_4,after:14+5,singleton", "12_*?afternotok:3"))
def test_any_dependency_is_our_error_or_is_read_again_as_it_is_shown(text):
    with read_or_refused(InputError):
        conditions = grammar.parse(text).conditions
        assert grammar.parse(",".join(map(str, conditions))).conditions == conditions


@given(st.sets(st.from_regex(r"(gpu|a1b|)0{0,2}[0-9]{0,2}(-ib|x)?", fullmatch=True).filter(bool)))
def test_a_compressed_list_of_hosts_expands_to_the_same_hosts(names):
    assert sorted(hostlist.expand(hostlist.compress(names))) == sorted(names)


@given(st.text("ab1&|,()[]* ", max_size=12))
def test_any_constraint_is_read_or_refused_in_words(text):
    try:
        sets = constraints.select(text, lambda name: frozenset([name]))
    except InputError as error:
        assert "constraint" in str(error)
    else:
        assert set().union(*sets) <= set(constraints.features_in(text))
