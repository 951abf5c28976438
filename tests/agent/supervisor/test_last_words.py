"""A lack of memory is a job's ending only if it is what ended the job."""

import sys

import pytest

from gogh_agent.supervisor.diagnosis import explain_exit
from gogh_common.protocol import Outcome

GPU, HOST, PLAIN = Outcome.GPU_OUT_OF_MEMORY, Outcome.OUT_OF_MEMORY, Outcome.EXITED
TEXT = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. If that is so, try setting max_split_size_mb"
)
ERROR = f"torch.OutOfMemoryError: {TEXT}"
STEPS = "step 11 loss 0.52\nstep 12 loss 0.51\n"


def raised(error, prefix="", source="loss.backward()"):
    lines = ["Traceback (most recent call last):", '  File "t.py", line 9, in <module>']
    return "".join(f"{prefix}{line}\n" for line in [*lines, f"    {source}", *error.split("\n")])


def chained(error, link="During handling of the above exception, another exception occurred:"):
    return f"\n{link}\n\n{raised(error)}"


def outcome(output, exit_code=1, kernel_killed=False, quiet_s=0.0):
    return explain_exit(exit_code, output.encode(), kernel_killed, quiet_s).outcome


TORCHRUN = (
    "W0102 10:00:01.5 77 torch/distributed/elastic/multiprocessing/api.py:900] Sending process 78\n"
    + raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
    + "=====\nt.py FAILED\n-----\nFailures:\n  <NO_OTHER_FAILURES>\n-----\n"
    + "Root Cause (first observed failure):\n[0]:\n  rank      : 1\n  exitcode  : 1 (pid: 79)\n"
)
GPU_ERRORS = [
    ERROR,
    "RuntimeError: CUDA error: out of memory\nFor debugging set CUDA_LAUNCH_BLOCKING=1",
    "torch.AcceleratorError: CUDA error: out of memory",
    "RuntimeError: CUDA driver error: out of memory",
    "RuntimeError: Triton Error [CUDA]: out of memory",
    "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled cuda error\n"
    "ncclUnhandledCudaError: Call failed.\nLast error:\nCuda failure 2 'out of memory'",
    "RuntimeError: NCCL error\nLast error:\nFailed to CUDA calloc async 608 bytes",
    "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`",
    "ValueError: The model's max seq len is larger than the maximum number of tokens that can "
    "be stored in KV cache (800). Try increasing `gpu_memory_utilization` or decreasing the length",
    "ValueError: 8.00 GiB KV cache is needed, which is larger than the available KV cache memory",
    "ValueError: Free memory on device (2/16 GiB) on startup is less than desired GPU memory util",
    "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "jaxlib._jax.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9GiB",
    "ValueError: RESOURCE_EXHAUSTED: Failed to allocate request for 2.00GiB on device ordinal 0",
    "tensorflow.errors_impl.ResourceExhaustedError: Graph execution error:\n\nDetected at node\n"
    "OOM when allocating tensor with shape[9] on /device:GPU:0 by allocator GPU_0_bfc",
    "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 4,000 bytes (allocated so far: 0)",
    "pycuda._driver.MemoryError: cuMemAlloc failed: out of memory",
    "CudaAPIError: [2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY",
    "MemoryError: std::bad_alloc: out_of_memory: CUDA error at: cuda_memory_resource.hpp",
]
HOST_ERRORS = [
    "MemoryError",
    "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB for an array",
    "RuntimeError: [enforce fail at alloc_cpu.cpp:127] DefaultCPUAllocator: can't allocate memory",
    "OSError: [Errno 12] Cannot allocate memory",
    "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
    "ResourceExhaustedError: OOM when allocating tensor with shape[9] on /device:CPU:0",
]
STILL_DYING = {
    "nothing": "",
    "wrapped": chained("TrainingError: step failed", "The above exception was the direct cause of"),
    "a failed clean-up": chained("RuntimeError: the profiler is not running"),
    "torchrun": raised("RuntimeError: Connection closed by peer", "[rank1]: ") + TORCHRUN,
    "another rank's step": "step 11 loss 0.52\n" + TORCHRUN,
    "a timeout": "[rank1]:[E102 ProcessGroupNCCL.cpp:6] Watchdog caught collective timeout\n"
    "terminate called after throwing an instance of 'c10::DistBackendError'\n"
    + 30
    * "frame #1: c10d::run() + 0x1d2 (0x7f in libtorch.so)\n",
    "accelerate": raised(
        "subprocess.CalledProcessError: Command 'x' returned non-zero exit status 1."
    ),
    "deepspeed": 20
    * "[2027-01-02 10:00:01,176] [INFO] [launch.py:428:sigkill_handler] Killing subprocess 7\n"
    + "[2027-01-02 10:00:02,220] [ERROR] [launch.py:434:sigkill_handler] "
    + "exits with return code = 1\n",
    "vllm": raised("RuntimeError: Engine core initialization failed.", "(APIServer pid=3) "),
    "hydra": "\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n",
    "wandb": 30 * "\x1b[34mwandb\x1b[0m:   loss 0.52\n",
    "a closing bar": "  3%|▎   | 12/400 [00:03<01:40,  3.9it/s]\n",
    "shutdown": "Exception ignored in: <function Loader.__del__>\n" + raised("AttributeError: x"),
    "a batch script": "Training failed\ncp: cannot stat 'model.pt'\nSkipping upload\nSat Jan  2\n",
}
GONE_ON = {
    "another exception": raised("KeyError: 'lr'"),
    "a runtime error": raised("RuntimeError: shapes cannot be multiplied"),
    "an exception of its own": raised("__main__.BadConfig: no such split"),
    "a mistake in the handler": chained("KeyError: 'lr'"),
    "another rank's mistake": raised("KeyError: 'lr'", "[rank1]: ") + TORCHRUN,
    "more work": STEPS,
    "one more step": "{'loss': 0.52, 'epoch': 1.0}\n",
    "a bar": "\r 10%|█   | 1/10 [00:01<00:09]\r 20%|██  | 2/10 [00:02<00:08]",
    "a retry": "Retrying with batch size 8\n",
    "much else": 20 * "wrote a shard\n",
}


@pytest.mark.parametrize("prefix", ["", "[rank0]: ", "\x1b[36m(Worker pid=7)\x1b[0m ", "3: "])
def test_each_librarys_wording_is_known_behind_any_prefix(prefix):
    assert [error for error in GPU_ERRORS if outcome(STEPS + raised(error, prefix)) != GPU] == []
    assert [error for error in HOST_ERRORS if outcome(raised(error, prefix)) != HOST] == []


@pytest.mark.parametrize("after", STILL_DYING.values(), ids=STILL_DYING)
def test_what_a_dying_job_prints_hides_nothing(after):
    assert outcome(STEPS + raised(ERROR) + after) == GPU
    assert outcome(raised("MemoryError") + after) == HOST


@pytest.mark.parametrize("after", GONE_ON.values(), ids=GONE_ON)
@pytest.mark.parametrize(
    "caught", [f"{TEXT}\n", f"{ERROR}\n", raised(ERROR), raised("MemoryError")]
)
def test_an_error_that_the_job_outlived_did_not_end_it(caught, after):
    assert outcome(caught + after) == PLAIN
    assert outcome(caught + after + raised(ERROR)) == GPU


@pytest.mark.parametrize(
    "output",
    [
        "CUDA out of memory, trying a smaller batch\n",
        f"WARNING:root:{TEXT}\n",
        "ERROR:root:Out of memory, so halving the batch\n" + raised(ERROR),
        raised("KeyError: 'x'", source='if "CUDA out of memory" in str(errors["x"]):'),
        raised("AttributeError: module 'torch' has no attribute 'cuda.OutOfMemoryError'"),
        f"{TEXT}\nsaved the model\nERROR: the accuracy is too low\n",
        "+ grep -q 'CUDA out of memory' log\n",
    ],
)
def test_a_warning_or_a_quotation_is_no_ending(output):
    assert outcome(output) == PLAIN


def test_programs_in_other_languages_are_read_too():
    abort = "terminate called after throwing an instance of 'x'\n  what():  {}\nAborted\n"
    assert outcome(abort.format(TEXT), 134) == GPU
    assert outcome(abort.format("std::bad_alloc"), 134) == HOST
    assert outcome("cudaMalloc failed: out of memory\n") == GPU
    assert outcome("GPUassert: out of memory kernel.cu 88\n") == GPU
    warned = "host:7:7 [0] include/alloc.h:102 NCCL WARN Cuda failure 'out of memory'\n"
    assert outcome(warned + raised("RuntimeError: NCCL error: unhandled cuda error")) == GPU


def test_a_job_that_went_on_in_silence_was_not_ended_by_it():
    assert [outcome(f"{TEXT}\n", quiet_s=quiet_s) for quiet_s in (2, 30)] == [GPU, PLAIN]
    assert [outcome(raised(ERROR), quiet_s=quiet_s) for quiet_s in (30, 600)] == [GPU, PLAIN]


def test_the_exit_code_can_name_another_cause():
    assert outcome(raised(ERROR) + "sh: 1: evaluate: not found\n", 127) == PLAIN
    assert outcome(f"{TEXT}\n", 137, kernel_killed=True) == HOST


@pytest.mark.parametrize(
    "output",
    [
        raised("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed."),
        TORCHRUN.replace(": 1 (pid", ": -9 (pid"),
        "job.sh: line 4:  77 Killed    python t.py\ndone\n",
    ],
)
def test_a_child_that_the_kernel_killed_is_a_lack_of_host_memory(output):
    assert (outcome(output, kernel_killed=True), outcome(output)) == (HOST, PLAIN)
    assert outcome(output + STEPS + raised("KeyError: 1"), kernel_killed=True) == PLAIN


def test_too_little_shared_memory_is_named_and_asks_for_no_larger_card():
    error = "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 131072"
    result = explain_exit(1, raised(error).encode(), kernel_killed=False)
    assert (result.outcome, "shared memory" in result.detail) == (PLAIN, True)


@pytest.mark.parametrize(("last_line", "expected"), [("{}['lr']", PLAIN), ("allocate()", GPU)])
def test_a_node_judges_a_real_traceback_by_its_last_exception(node, last_line, expected):
    program = (
        f"import traceback\ndef allocate(): raise RuntimeError({TEXT!r})\n"
        f"try: allocate()\nexcept RuntimeError: traceback.print_exc()\n{last_line}"
    )
    assert node.run([sys.executable, "-c", program]).ending.outcome == expected
