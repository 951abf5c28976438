"""Batch scripts that call srun, with the lines that they print in any order.

`compare_with_slurm.py` runs each under the real Slurm, and test_srun.py under GOGH.
"""

HEADER = "-N 2 --ntasks-per-node=2 --gres=gpu:2"

_WHO = "sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS node $SLURM_NODEID local $SLURM_LOCALID'"
_GPUS = "sh -c 'echo $SLURM_PROCID sees $CUDA_VISIBLE_DEVICES'"

STEPS = {
    "a task for each of the job's": (
        f"srun {_WHO}",
        ["0/4 node 0 local 0", "1/4 node 0 local 1", "2/4 node 1 local 0", "3/4 node 1 local 1"],
    ),
    "fewer tasks are spread over the nodes": (
        f"srun -n 3 {_WHO}; srun -n1 -N1 {_WHO}",
        ["0/3 node 0 local 0", "1/3 node 0 local 1", "2/3 node 1 local 0", "0/1 node 0 local 0"],
    ),
    "a node is chosen by its name or place": (
        "last=$(scontrol show hostnames $SLURM_JOB_NODELIST | tail -1)\n"
        'for way in "-w $last" "-r 1" "-x $SLURMD_NODENAME"; do\n'
        '  [ "$(srun -N1 -n1 $way printenv SLURMD_NODENAME)" = $last ] && echo there\n'
        "done",
        ["there"] * 3,
    ),
    "a task sees its node's GPUs, or its own": (
        f"srun -n2 {_GPUS}; srun --gpus-per-task=1 {_GPUS}",
        ["0 sees 0,1", "1 sees 0,1", "0 sees 0", "1 sees 1", "2 sees 0", "3 sees 1"],
    ),
    "tasks are bound to GPUs by number": (
        "for way in map_gpu:1,0 mask_gpu:0x3,2 per_task:1; do\n"
        f"  srun --gpu-bind=$way {_GPUS} | sort | head -2 | xargs\n"
        "done",
        ["0 sees 1 1 sees 0", "0 sees 0,1 1 sees 1", "0 sees 0 1 sees 1"],
    ),
    "steps side by side get GPUs of their own": (
        "for run in 1 2 3 4; do\n"
        "  srun -N1 -n1 --exclusive --gres=gpu:1 sh -c '\n"
        "    touch $SLURMD_NODENAME-$CUDA_VISIBLE_DEVICES.gpu\n"
        "    until [ $(ls *.gpu | wc -l) = 4 ]; do sleep 0.05; done; echo $SLURM_STEP_ID' &\n"
        "done; wait",
        ["0", "1", "2", "3"],
    ),
    "the exit code is the highest": (
        "srun sh -c 'exit $((SLURM_PROCID * 2 % 5))'; echo $?\n"
        "srun -N1 -n1 sh -c 'kill -9 $$'; echo $?\n"
        "srun -N1 -n1 no-such-program; echo $?",
        ["4", "137", "2"],
    ),
    "a bad exit ends the others if asked": (
        "srun -K sh -c '[ $SLURM_PROCID = 3 ] && exit 3; exec sleep 100'; echo $?",
        ["143"],
    ),
    "input goes to every task, or to one": (
        "echo hello | srun -n2 --label cat; seq 100000 | srun -n2 --input=1 wc -l",
        ["0: hello", "1: hello", "0", "100000"],
    ),
    "tasks have the script's variables, functions and directory": (
        "greet() { echo $WORD$MORE from ${PWD##*/}; }; export -f greet; export WORD=hi\n"
        "mkdir inner; cd inner; srun -n2 bash -c greet\n"
        "srun -N1 -n1 --export=ALL,MORE=gh bash -c greet",
        ["hi from inner", "hi from inner", "high from inner"],
    ),
    "each task may have a file": (
        "srun -n2 -o task-%2t.txt printenv SLURM_PROCID; grep . task-*.txt",
        ["task-00.txt:0", "task-01.txt:1"],
    ),
    "a pattern may be turned off, and has an index outside an array too": (
        r"srun -N1 -n1 -o 'a\%t.txt' true; srun -N1 -n1 -o b%a.txt true; ls *.txt",
        ["a%t.txt", "b4294967294.txt"],
    ),
    "nodes may be listed in a file": (
        "scontrol show hostnames $SLURM_JOB_NODELIST | tail -1 > hosts\n"
        "srun -N1 -n1 -w ./hosts printenv SLURMD_NODENAME | cmp - hosts && echo there",
        ["there"],
    ),
    "variables stand for options, and a step is told its own GPUs": (
        "export SLURM_LABELIO=1 SRUN_CPUS_PER_TASK=1\n"
        "srun -N1 -n1 --gres=gpu:1 --propagate=STACK \\\n"
        "  printenv SLURM_CPUS_PER_TASK SLURM_GPUS_ON_NODE",
        ["0: 1", "0: 1"],
    ),
    "a signal is passed on": (
        'srun -n2 bash -c \'trap "echo heard; exit" USR1; touch $SLURM_PROCID.up\n'
        "  while :; do sleep 0.05; done' &\n"
        "until [ -e 0.up -a -e 1.up ]; do sleep 0.05; done; kill -USR1 $!; wait",
        ["heard", "heard"],
    ),
    "lists of hosts are expanded": (
        "scontrol show hostname 'gpu[08-10,3],login,r[1-2]n[5-6]' | xargs",
        ["gpu08 gpu09 gpu10 gpu3 login r1n5 r1n6 r2n5 r2n6"],
    ),
}
