"""The patterns by which the last lines of a failed job are read.

They are text, and are compiled only when a job has failed, since every supervisor would carry them.
"""

GPU_MEMORY = (
    # The runtime's and the driver's text, as PyTorch, NCCL, Triton, PyCUDA and others pass it on.
    r"(?:(?i:\b(?:cuda|gpu\b|gpuassert))|\bcu[A-Z]).{0,120}?(?<!host )(?i:out[ _]of[ _]memory)"
    r"|(?i:out[ _]of[ _](?:(?:gpu|cuda|device) memory|memory(?:: | on (?:the )?)(?:cuda|gpu)))"
    r"|cudaErrorMemoryAllocation|NV_ERR_NO_MEMORY"
    r"|(?:torch|cuda|cuda\.memory)\.OutOfMemoryError|\bCUDA OOM\b|rmm::out_of_memory"
    r"|CU(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_ALLOC_FAILED|CU(?:FFT_ALLOC|RAND_STATUS_ALLOCATION)_FAILED"
    r"|CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"
    r"|Failed to CUDA [cm]alloc"  # NCCL
    r"|Out of memory allocating [\d,]+ bytes"  # CuPy
    r"|OOM when allocating tensor(?!.*(?:device:CPU|allocator (?:mkl)?cpu))"  # TensorFlow
    r"|Dst tensor is not initialized|ResourceExhaustedError.*failed to allocate memory"
    r"|(?i:resource.exhausted): .{0,80}(?:Out of memory(?! allocating \d)|Failed to alloc)"  # XLA
    r"|No available memory for the cache blocks"  # vLLM, as are the next two
    r"|larger than the (?:available KV cache|maximum number of tokens that can be stored in KV)"
    r"|less than desired GPU memory"
    r"|Not enough memory\. Please try to increase --mem-fraction"  # SGLang
    r"|No executable batch size found"  # Accelerate's search, when even the smallest was too large
)
GPU_TAKEN = r"less than desired GPU memory"
HOST_MEMORY = (
    r"(?:^|[ .])_?(?:Array)?MemoryError(?::|$)|ArrowMemoryError|std::bad_alloc"
    r"|DefaultCPUAllocator: (?:can't|not en)|\[Errno 12\]|OOM when allocating tensor"
    r"|RESOURCE_EXHAUSTED: Out of memory allocating \d|HOST_ALLOCATION_FAILED"
    r"|node running low on memory|java\.lang\.OutOfMemoryError|cannot allocate vector of size"
)
# Triton's kernel is too large for a multiprocessor. More of the GPU's memory would not help.
SHARED_MEMORY = r"out of resource: (?:shared|tensor) memory"
# How a parent says that a child got SIGKILL.
KILLED = (
    r"signal: Killed|(?:^|\d +|: )Killed(?: |$)|SIGKILL(?! is a)"
    r"|(?i:exit ?code|return code|status)\W{1,6}(?:-9|137)\b"
)

COLOUR = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(?:\a|\x1b\\))"
# What launchers and loggers put before each line of a process, or of a traceback.
SPEAKER = (
    r"(?:\[[a-z]*\d+(?:,\d+)?\](?:<std\w+>)?:|\((?:[\w.:]+ )?pid=\d+[^)]*\)|\d{1,4}:(?= )"
    r"|[\w.-]+: (?=\[rank\d|Traceback|[\w.]+Error:|  +File \"))"
)
STAMP = (
    r"\[?(?:\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d[.,\d]*Z?\]?:?"
    r"|(?:ERROR|CRITICAL) \d\d-\d\d [\d:]+ \[?[\w./]+:\d+\]|E\d{4} [\d:.]+ +\d+ \S+\]"
)

TRACEBACK = r"Traceback \(most recent call last\)|^terminate called"
FRAME = r'\s+File ".*", line \d+, in '
EXCEPTION = (
    r"((?:\w+\.)*(?:[A-Z_]\w*)?(?:Error|Exception|Interrupt|Exit|Iteration|Expired|OutOfResources))"
    r"(?:\(\w+\))?(?::|$)"
)
ANY_CLASS = r"((?:[\w<>]+\.)*[A-Z]\w+)(?::|$)"
# Exceptions that come of a mistake in the program, whatever they quote or interrupt.
MISTAKE = (
    r"(?:Key|Index|Name|Type|Attribute|ZeroDivision|FileNotFound|Permission|Import|ModuleNotFound"
    r"|Syntax|NotImplemented)Error|KeyboardInterrupt"
)
OWN_CHECK = r"(?:Value|Assertion)Error"
CAUSED = r"The above exception was the direct cause"
INTERRUPTED = r"During handling of the above exception"
AT_SHUTDOWN = r"Exception ignored|Error in (?:atexit|sys\.excepthook)|^--- Logging error"
# A parent's word that a child has failed.
SUMMARY = (
    r"ChildFailedError|CalledProcessError|Process(?:Exited|Raised)Exception|exits with return code"
    r"|Engine ?[Cc]ore (?:init|failed)|Engine(?:Dead|Generate)Error|Engine process failed"
    r"|WorkerProc (?:init|failed)|Ray(?:Task|Actor)Error|ActorDiedError|TuneError|Trials did not"
    r"|TrainingFailedError|WorkerGroupError|BrokenProcessPool|TerminatedWorkerError"
    r"|DataLoader worker|[Pp]in memory thread|Child process with PID|^srun: |^mpirun "
)
# What the other processes of a job see when one has died, and what a full GPU goes on to cause.
CONSEQUENCE = (
    r"(?i:nccl|gloo|c10d|tcpstore|rendezvous|watchdog|collective|broken ?pipe|by (?:remote )?peer)"
    r"|Dist(?:Backend|Network|Store)Error|Connection(?:Reset|Refused|Aborted)Error|EOFError"
    r"|SignalException|CancelledError|Graph execution error|previous error during capture"
    r"|CU(?:BLAS|DNN)_STATUS_(?:NOT_INIT|INTERNAL|EXECUTION)"
)
# Lines that say nothing of whether the job went on.
CHATTER = (
    r"^(?:\W*$|[+╭╰─]|wandb:|COMET|\[neptune|frame #|#\d|Exception raised from|\[[\w.-]+:\d+\])"
    r"|^(?:Process|Exception in thread) |^(?:real|user|sys)\s|Warning: "
    r"|^(?:CUDA kernel errors|For debugging|Compile with|Search for|Set the environment|Hint:)"
    r"|^(?:You can suppress|Set TORCH|See (?:the )?documentation|Please (?:use|refer|try|decrease))"
    r"|^(?:Original Traceback|Error executing job|Last error|Root Cause|Failures:|\[\d+\]:|<NO_)"
    r"|^(?:Stack ?trace|in expression|Fatal Python|Current thread|Thread 0x|Extension modules)"
    r"|torch/distributed|\[launch\.py|core dumped|Aborted|Segmentation fault|resource_tracker"
    r"| FAILED$|^For simplicity|^(?:Peak buffers|BufferAssignment)|^[EFW]\d{4} |^[EFW] \S+:\d+\]"
)
# What a program or a batch script says as it ends after a failure.
CLOSING = (
    r"(?i)fail|unable|could ?n.t|can ?not|\bexit|halt|status|return code|memory|elapsed|clean.*up"
    r"|\bjob\b.*\b(?:end|finish|done|complete)|\d\d:\d\d:\d\d.*\d{4}$"
)
# A count that shows work being done.
PROGRESS = (
    r"(?i)(?:\b(?:epoch|step|it|iter|iteration|batch|update|trial|episode|loss)\b['\"]?[ :=#\[]+"
    r"|\| *(?=\d+/\d+))(\d[\d.]*)"
)
# The program's own word that it has dealt with the error. Libraries' advice is worded otherwise.
RECOVERY = (
    r"(?i)(?<!try )(?<!consider )(?<!or )\b(?:(?:reducing|halving|lowering|decreasing|shrinking"
    r"|splitting)\b(?! (?:`|block sizes))|retry(?:ing)?\b|trying\b(?! to (?:allocate|free))"
    r"|skipp(?:ing|ed)|ignor(?:ing|ed)|fall(?:ing|s)? ?back|back(?:ing)? off|recover(?:ed|ing|y)?\b"
    r"|continuing|carrying on|going on|resuming|caught\b(?! (?:\w+ in|in func|signal|collective))"
    r"|handled|(?:using|found|chose|selected) (?:\w+ ){0,2}batch"
    r"|batch.size \d+ (?:fits|succeeded|works))"
)
GIVING_UP = (
    r"(?i)giv(?:ing|e) up|gave up|\bexiting|\baborting|\bfatal\b|cannot continue|no more retr"
)
WARNING = r"(?i)(?<!NCCL )\bwarn(?:ing)?\b|\wWarning: |^\W*(?:INFO|DEBUG)\b|^\[?[WI](?:\d{3,4})? "
