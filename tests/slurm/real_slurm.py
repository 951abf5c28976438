"""A private Slurm, tuned for quick starts, to compare GOGH with.

It moves this process into a network namespace of its own that has only loopback, so no other Slurm
and no other machine is in reach.
"""

import contextlib
import ctypes
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

_NEW_NETWORK_AND_HOSTNAME = 0x40000000 | 0x04000000
_CONFIGURATION = """\
ClusterName=comparison
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd-%n.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
DefMemPerCPU=1
"""
_ONE_NODE = """\
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs={slots} RealMemory=1000
PartitionName=all Nodes=n1 Default=YES MaxTime=INFINITE
"""
_TWO_GPU_NODES = """\
GresTypes=gpu
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStorageTRES=gres/gpu,gres/gpu:a100
NodeName=DEFAULT CPUs=64 RealMemory=2200000 Gres=gpu:a100:4
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 Features=rack1
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 Features=rack2,big
PartitionName=first Nodes=n1 MaxTime=INFINITE
PartitionName=gpu Nodes=n1,n2 Default=YES MaxTime=INFINITE
"""
_ACCOUNTING = """\
AuthType=auth/none
DbdHost=localhost
SlurmUser=root
PidFile={home}/slurmdbd.pid
LogFile={home}/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


@contextlib.contextmanager
def running():
    """Two nodes of four pretended GPUs, with accounting. Yields an empty folder."""
    with _site(_TWO_GPU_NODES) as (home, start):
        (home / "gres.conf").write_text(
            "Name=gpu Type=a100 File=/dev/null,/dev/zero,/dev/full,/dev/random\n"
        )
        (home / "slurmdbd.conf").write_text(_ACCOUNTING.format(home=home))
        (home / "slurmdbd.conf").chmod(0o600)
        database = ["--no-defaults", "--user=root", f"--datadir={home}/database"]
        run("mariadb-install-db", *database, "--auth-root-authentication-method=normal", check=True)
        start("mariadbd", *database, f"--socket={home}/socket", f"--pid-file={home}/database.pid")
        _wait(home, lambda: (home / "socket").exists())
        start("slurmdbd", "-D")
        _wait(home, lambda: run("sacctmgr", "show", "cluster").returncode == 0)
        _start_nodes(home, start, ["n1", "n2"])
        yield home / "work"


@contextlib.contextmanager
def running_one_node(slots):
    """With no accounting to slow it. Yields an empty folder."""
    with _site(_ONE_NODE.format(slots=slots)) as (home, start):
        _start_nodes(home, start, ["n1"])
        yield home / "work"


@contextlib.contextmanager
def running_as(configuration, gres, started):
    """With only the nodes up that are `started`. Yields an empty folder.

    In `gres`, {home}/gpu0 and so on are device files.
    """
    with _site(configuration) as (home, start):
        for index in range(64):
            (home / f"gpu{index}").symlink_to(os.devnull)
        (home / "gres.conf").write_text(gres.format(home=home))
        _start_nodes(home, start, started)
        yield home / "work"


@contextlib.contextmanager
def _site(nodes):
    """Slurm's commands reach this cluster until the block ends, and with it its daemons."""
    _isolate()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as daemons:
        home = Path(folder)
        for name in ("state", "work"):
            (home / name).mkdir()
        (home / "slurm.conf").write_text(_CONFIGURATION.format(home=home) + nodes)
        os.environ["SLURM_CONF"] = str(home / "slurm.conf")

        def start(*command):
            daemon = subprocess.Popen(command, stderr=subprocess.DEVNULL)
            daemons.callback(daemon.wait)
            daemons.callback(daemon.terminate)

        yield home, start


def _start_nodes(home, start, names):
    start("slurmctld", "-D")
    # A command that comes too early waits for seconds before it tries again.
    _wait(home, lambda: run("ss", "-Hltn", "sport = 6817").stdout)
    for name in names:
        start("slurmd", "-D", "-N", name)
    _wait(home, lambda: {*run("sinfo", "-hN", "-tidle", "-o%N").stdout.split()} >= {*names})


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def _wait(home, is_ready):
    for _ in range(300):
        if is_ready():
            return
        time.sleep(0.1)
    raise SystemExit("".join(log.read_text() for log in home.glob("*.log")))


def _isolate():
    if ctypes.CDLL(None, use_errno=True).unshare(_NEW_NETWORK_AND_HOSTNAME):
        raise SystemExit(f"No network namespace: {os.strerror(ctypes.get_errno())}")
    socket.sethostname("localhost")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Slurm resolves no address, even 127.0.0.1, on a machine that has only that one.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
