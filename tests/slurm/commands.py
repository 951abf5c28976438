"""What Slurm's commands print on a small site, for GOGH's and the real ones alike.

The site has the nodes n1 and n2, each with four A100s. The partition `gpu`, which is the default,
has both, and `first` has n1. Everything belongs to root. Job 1 has failed, and job 2 runs on n1.
"""

SUBMISSIONS = [
    "sbatch -J fail -w n1 --wrap 'exit 3'",
    "sbatch -J averylongjobname -w n1 --gres=gpu:a100:2 -t 90 --mem=2G -c 4 --wrap 'sleep 100'",
    "sbatch -d afterok:2 -t 1-2 --wrap true",
    "sbatch --begin now+1hour -p first --wrap true",
    "sbatch -H -a 0-9%2 --wrap true",
]
_HEADER = "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n"

# A command, and what it prints. They are run in order, after the other two lists.
CASES = [
    (
        "squeue -t PD -S i",
        _HEADER
        + "                 3       gpu     wrap     root PD       0:00      1 (Dependency)\n"
        "                 4     first     wrap     root PD       0:00      1 (BeginTime)\n"
        "         5_[0-9%2]       gpu     wrap     root PD       0:00      1 (JobHeldUser)\n",
    ),
    ("squeue -j 1", _HEADER),
    ("squeue -j 998,999", _HEADER),
    ("squeue --noheader -o '%i %t' -t all -u root -S i", "1 F\n2 R\n3 PD\n4 PD\n5_[0-9%2] PD\n"),
    ("squeue -h --me -p first -o %i", "4\n"),
    ("squeue -hw n1 -o %i", "2\n"),
    ("squeue -h -n fail --states=all '--format=%i|%T|%R'", "1|FAILED|(NonZeroExitCode)\n"),
    ("squeue -h -j 5_2 -o '%i %F %K'", "5_2 5 2\n"),
    ("squeue -hr -j 5 -o %K", "".join(f"{index}\n" for index in range(10))),
    ("squeue -h --start -j 2,3 -o '%i %S'", "3 N/A\n"),
    ("squeue -j3 -o '%.9l|%.3L|%e'", "TIME_LIMI|TIM|END_TIME\n1-02:00:00|1-02:00:00|N/A\n"),
    (
        "squeue -j2 -o 'a %5j|%.20j|%%|%a %C %m %D %l %N %B %r %f'",
        "a NAME |                NAME|%|ACCOUNT CPUS MIN_MEMORY NODES TIME_LIMIT NODELIST "
        "EXEC_HOST REASON FEATURES\n"
        "a avery|    averylongjobname|%|root 4 2G 1 1:30:00 n1 n1 None (null)\n",
    ),
    (
        "squeue -j2 -O 'JobID,name:5,state:.12,timelimit:|,username:7x'",
        "JOBID               NAME        STATETIME_LIMIT|USER   x\n"
        "2                   avery     RUNNING1:30:00|root   x\n",
    ),
    (
        "sacct -j 1,2 -o jobid,jobname,partition,account,state,exitcode",
        "JobID           JobName  Partition    Account      State ExitCode \n"
        "------------ ---------- ---------- ---------- ---------- -------- \n"
        "1                  fail        gpu       root     FAILED      3:0 \n"
        "1.batch           batch                  root     FAILED      3:0 \n"
        "2            averylong+        gpu       root    RUNNING      0:0 \n"
        "2.batch           batch                  root    RUNNING      0:0 \n",
    ),
    (
        "sacct -o JobID,State,NodeList --parsable2 -j 5",
        "JobID|State|NodeList\n5_[0-9%2]|PENDING|None assigned\n",
    ),
    (
        "sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State "
        "--starttime now-2days --endtime now --name fail",
        "1|FAILED\n",
    ),
    ("sacct -bnp -j 1.batch", "1.batch|FAILED|3:0|\n"),
    ("sacct -nX -j 2 -o jobid%4,jobname%-6,stat", "   2 avery+    RUNNING \n"),
    (
        "sacct -nXP -j 2 -o user,uid,alloccpus,nnodes,reqmem,timelimit,timelimitraw,end",
        "root|0|4|1|2G|01:30:00|90|Unknown\n",
    ),
    ("sacct -nXP -j 2 -o reqmem --units=M", "2048M\n"),
    ("sacct -nXP -o jobid -s R", "2\n"),
    ("sacct -nXP -o jobid -s F", ""),
    ("sacct -nXP -o jobid -s F -S now-1hour -E now", "1\n"),
    ("sacct -nXP -o jobid -S now-2hours -E now-1hour", ""),
    ("sacct -nP -j 999", ""),
    (
        "sinfo -S P,N",
        "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\n"
        "first        up   infinite      1    mix n1\n"
        "gpu*         up   infinite      1    mix n1\n"
        "gpu*         up   infinite      1   idle n2\n",
    ),
    (
        "sinfo -s -p gpu",
        "PARTITION AVAIL  TIMELIMIT   NODES(A/I/O/T) NODELIST\n"
        "gpu*         up   infinite          1/1/0/2 n[1-2]\n",
    ),
    ("sinfo -o %P", "PARTITION\nfirst\ngpu*\n"),
    ("sinfo -h -o '%N %G %D'", "n[1-2] gpu:a100:4 2\n"),
    ("sinfo -hN -o '%N %R %T' -S N,R", "n1 first mixed\nn1 gpu mixed\nn2 gpu idle\n"),
    ("sinfo -h -t idle -o %N", "n2\n"),
    ("sinfo -h -n n1 -p gpu -O gresused:15", "gpu:a100:2(IDX:\n"),
    ("sinfo -R", "REASON               USER      TIMESTAMP           NODELIST\n"),
    ("scontrol show hostnames 'a[08-10],b'", "a08\na09\na10\nb\n"),
    ("scontrol show hostlist a1,a2,a3", "a[1-3]\n"),
    ("scontrol uhold 3", ""),
    ("squeue -hj3 -o %r", "JobHeldUser\n"),
    ("scontrol release 3", ""),
    ("scontrol update JobId=3 TimeLimit=10 JobName=renamed Partition=first", ""),
    ("scontrol update jobid=3 timelimit=+5", ""),
    ("squeue -hj3 -o '%j %l %P'", "renamed 15:00 first\n"),
    ("scancel '5_[1-3]' 5_5 1", ""),
    ("squeue -hj5 -o %i", "5_[0,4,6-9%2]\n"),
    ("scancel -n renamed", ""),
    ("scancel -u root -p gpu -t PENDING", ""),
    ("squeue -h -S i -o %i", "2\n4\n"),
]
# A command that exits with 1, and words of its complaint.
REFUSALS = [
    ("sbatch nosuch.sh", "sbatch: error: Unable to open file nosuch.sh"),
    ("sbatch -p nope --wrap true", "sbatch: error: Batch job submission failed"),
    ("squeue -j 999", "slurm_load_jobs error: Invalid job id specified"),
    ("squeue -j x", "squeue: error: Invalid job id: x"),
    ("squeue -t foo", "squeue: error: Invalid job state specified: foo"),
    ("sacct -o foo", 'sacct: error: Invalid field requested: "foo"'),
    ("scancel", "scancel: error: No job identification provided"),
    ("scontrol show job 999", "slurm_load_jobs error: Invalid job id specified"),
    ("scontrol hold 999", "Invalid job id specified for job 999"),
    ("scontrol hold 1", "Job has already finished for job 1"),
    ("scontrol requeue 4", "Job is pending execution for job 4"),
    ("scontrol update jobid=4 foo=1", "Update of this parameter is not supported: foo=1"),
    ("scontrol show node zz", "Node zz not found"),
    ("scontrol show partition zz", "Partition zz not found"),
]
# A command, and some of the NAME=VALUE words that it prints.
SHOWN = [
    (
        "scontrol show job 2",
        "JobId=2 JobName=averylongjobname UserId=root(0) Account=root JobState=RUNNING Reason=None "
        "Dependency=(null) Requeue=1 Restarts=0 BatchFlag=1 ExitCode=0:0 TimeLimit=01:30:00 "
        "Partition=gpu ReqNodeList=n1 ExcNodeList=(null) NodeList=n1 BatchHost=n1 NumNodes=1 "
        "NumCPUs=4 MinMemoryNode=2G Features=(null) Command=(null)",
    ),
    ("scontrol -o show jobid=1", "JobId=1 JobState=FAILED Reason=NonZeroExitCode ExitCode=3:0"),
    ("scontrol show job 5", "ArrayJobId=5 ArrayTaskId=0-9%2 StartTime=Unknown TimeLimit=UNLIMITED"),
    ("scontrol show node n1", "NodeName=n1 CPUAlloc=4 AllocMem=2048 State=MIXED Gres=gpu:a100:4"),
    ("scontrol show part gpu", "PartitionName=gpu Default=YES MaxTime=UNLIMITED Nodes=n[1-2]"),
]
