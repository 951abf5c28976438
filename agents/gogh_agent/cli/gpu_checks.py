"""The doctor's checks of the driver, the GPUs, their readings and their isolation."""

from __future__ import annotations

import contextlib
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence

from gogh_agent.devices import ownership
from gogh_agent.devices.backend import Backend, GpuSample, LimitError, NoGpusError
from gogh_agent.devices.discovery import open_backend, sample_once_checked
from gogh_agent.devices.findings import Finding, Verdict, judged
from gogh_agent.devices.foreign_use import ForeignUse
from gogh_agent.devices.simulation.truth import read_simulation
from gogh_agent.system import confinement, procfs
from gogh_agent.system.atomic_files import AgentError
from gogh_agent.system.device_filter import Device
from gogh_common.protocol import GpuReport

_CUDA_PATIENCE_S = 40.0
_WATCHED_S = 1.0
_CAP_SYS_ADMIN = 1 << 21
_NEWER_DRIVER = "A newer driver may give it"
# Each reading, and what is lost without it.
_READINGS: dict[str, tuple[Callable[[GpuSample], object], str]] = {
    "power": (lambda sample: sample.gpu.power_w, "the power cap goes by estimates"),
    "memory": (lambda sample: sample.gpu.memory_total_gb, "any job is taken to fit"),
    "utilisation": (lambda sample: sample.gpu.utilization_percent, "idle jobs go unnoticed"),
    "SM clock": (lambda sample: sample.gpu.sm_clock_mhz, "a silent job's floor cannot be held"),
    "memory traffic": (lambda sample: sample.gpu.traffic_gb_s, "a silent job has no speed"),
}


def examine(options: Namespace) -> tuple[list[Finding], list[GpuReport]]:
    if options.no_gpus:
        shares, _ = _of_isolation(options, {})
        return [_of_absent_gpus(), shares], []
    try:
        if options.simulate:
            count = len(read_simulation(options.simulate).gpus)
            return [Finding("driver", Verdict.OK, f"none is needed for {count} simulated GPUs")], []
        backend = open_backend()
    except NoGpusError as error:
        remedy = "A node needs a GPU and its driver, or --simulate FILE, or --no-gpus"
        return [Finding("driver", Verdict.FAILED, f"{error}. {remedy}")], []
    except AgentError as error:
        return [Finding("driver", Verdict.FAILED, str(error))], []
    if options.observe:
        before = backend.sample(time.monotonic())
    else:
        before = sample_once_checked(backend, _CUDA_PATIENCE_S)
    time.sleep(_WATCHED_S)
    samples = backend.sample(time.monotonic())
    gpus = [_with_processes(sample) for sample in samples]
    findings = [*backend.examine(runs_jobs=not options.observe), *_of_readings(before, samples)]
    if not options.observe:
        findings += [*_of_gpus(gpus), _of_power_limits(backend, gpus, options)]
        findings += _of_isolation(options, backend.device_numbers())
    return findings, gpus


def _of_absent_gpus() -> Finding:
    with contextlib.suppress(AgentError):
        open_backend()
        text = "this machine has GPUs, which GOGH will not use or guard: leave out --no-gpus"
        return Finding("driver", Verdict.WARNING, text)
    return Finding("driver", Verdict.OK, "none is needed with --no-gpus")


def _with_processes(sample: GpuSample) -> GpuReport:
    return ForeignUse().update(sample.gpu, sample.processes, {}, False, time.monotonic())


def _of_gpus(gpus: Sequence[GpuReport]) -> Iterator[Finding]:
    """A machine runs jobs as long as one of its GPUs does."""
    verdict = Verdict.FAILED if all(gpu.problem for gpu in gpus) else Verdict.WARNING
    for gpu in gpus:
        check, name = f"GPU {gpu.index}", f"{gpu.name}, {gpu.memory_total_gb or 0:.0f} GB"
        if gpu.problem:
            yield Finding(check, verdict, f"{gpu.name} takes no jobs: {gpu.problem}")
        elif gpu.foreign_processes:
            text = (
                f"{name}, is in use by {gpu.foreign_names}. Unless that is a job of GOGH's, jobs "
                "wait until it ends, or an admin runs `gogh-server node ignore-foreign`"
            )
            yield Finding(check, Verdict.WARNING, text)
        else:
            notes = [
                gpu.foreign_names and f"it also has {gpu.foreign_names}, which keeps no job off",
                "its compute mode is exclusive, so it is never shared" * gpu.is_exclusive,
            ]
            yield Finding(check, Verdict.OK, "; ".join(filter(None, [name, *notes])))


def _of_readings(before: Sequence[GpuSample], after: Sequence[GpuSample]) -> Iterator[Finding]:
    for name, (reading, loss) in _READINGS.items():
        lacking = _indices([sample for sample in after if reading(sample) is None])
        problem = lacking and f"there is no reading on {lacking}, so {loss}. {_NEWER_DRIVER}"
        yield judged(name, problem, Verdict.WARNING, "it is read")
    stuck = [
        new
        for old, new in zip(before, after)
        if new.counter_mj is not None and new.counter_mj == old.counter_mj
    ]
    uncounted = [sample for sample in after if sample.counter_mj is None]
    if stuck:
        text = f"the counter of {_indices(stuck)} stands still, so bills are low: reload the driver"
        yield Finding("energy", Verdict.WARNING, text)
    elif blind := [sample for sample in uncounted if sample.gpu.power_w is None]:
        text = f"it is unknown on {_indices(blind)}, and so is not billed. {_NEWER_DRIVER}"
        yield Finding("energy", Verdict.WARNING, text)
    else:
        summed = f"it is summed from power readings on {_indices(uncounted)}, for want of a counter"
        yield Finding("energy", Verdict.OK, summed if uncounted else "its counter rises")
    problem = (
        "this is not the host's pid namespace, so a GPU's processes cannot be told apart: "
        "run the agent on the host, or give its container --pid=host"
    )
    is_blind = not ownership.sees_host_pids()
    yield judged("processes", problem * is_blind, Verdict.WARNING, "their owners can be found")


def _of_power_limits(backend: Backend, gpus: Sequence[GpuReport], options: Namespace) -> Finding:
    """Only a write would prove the right, and the doctor writes nothing."""
    if options.no_power_limits:
        return Finding("power limits", Verdict.OK, "they are turned off")
    problems = []
    for gpu in gpus:
        try:
            backend.min_power_limit_w(gpu.uuid)
        except LimitError as error:
            problems.append(f"on GPU {gpu.index}, {error}")
    capabilities = procfs.read("/proc/self/status").partition(b"CapEff:")[2].split()[0]
    if not int(capabilities, 16) & _CAP_SYS_ADMIN:
        problems = ["this account may not set them: run the agent as root, with CAP_SYS_ADMIN"]
    problem = "; ".join(problems) + ". Without them, jobs use more energy" * bool(problems)
    return judged(
        "power limits", problem, Verdict.WARNING, "this account has the right to set them"
    )


def _of_isolation(options: Namespace, gpus: Mapping[str, Device]) -> Iterator[Finding]:
    shares, devices = confinement.check_isolation(options.cgroup, gpus)
    problem = shares.problem and (
        f"{shares.problem}, so cores and memory are only held by affinity and checks. "
        f"{shares.remedy}"
    )
    yield judged("cgroups", problem.rstrip("."), Verdict.WARNING, "they hold each job's share")
    problem = devices.problem and (
        f"{devices.problem}, so a job could use other jobs' GPUs. {devices.remedy}"
    )
    fine = "a job can open only its own GPUs"
    yield judged("confinement", problem.rstrip("."), Verdict.WARNING, fine)


def _indices(samples: Sequence[GpuSample]) -> str:
    listed = ", ".join(str(sample.gpu.index) for sample in samples)
    return listed and f"GPU{'s' * (len(samples) > 1)} {listed}"
