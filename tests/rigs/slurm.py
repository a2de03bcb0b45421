"""A real two-node Slurm on this machine, in a network namespace of its own, with two stand-in GPUs a node."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.rigs.command import wait_until
from tests.rigs.gpus import GpuHost
from tests.rigs.needs import need_program, need_root

NODES = ("n1", "n2")
ARRAY_LIMIT = 4
ON_SLURM = ("run", "--cluster", "slurm", "--format", "json")


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.gpus = GpuHost(folder / "host", 4)
        self.unshared = folder / "unshared"
        """A folder whose content the nodes cannot see."""
        self.env = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "DOCKER_HOST": f"unix://{folder}/no-engine-on-the-login-node.sock",
        }
        self._daemons = {}

    def __call__(self, *argv):
        argv = [f"{self.folder}/bin/{argv[0]}", *argv[1:]]
        return subprocess.run(argv, env={**os.environ, **self.env}, capture_output=True, text=True, check=True).stdout

    def start(self):
        folder = self.folder
        setup = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && touch $0 && exec sleep infinity"
        self._daemons["namespace"] = subprocess.Popen(["unshare", "--net", "sh", "-c", setup, folder / "network"])
        wait_until((folder / "network").exists)
        self._configure()
        subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        self._spawn("munged", "munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        wait_until((folder / "munge.sock").exists)
        self._spawn("slurmctld", "slurmctld", "-D")
        self.mend()

    def mend(self):
        """Bring both nodes up, and wait until they are idle."""
        for node in NODES:
            if node not in self._daemons:
                hiding = 'mount -t tmpfs none "$0" && exec slurmd -D -N "$1"'
                self._spawn(node, "unshare", "--mount", "sh", "-c", hiding, self.unshared, node)
        wait_until(self._is_idle)

    def kill_daemon(self, node):
        with self._daemons.pop(node) as daemon:
            daemon.kill()

    def stop(self):
        for process in psutil.process_iter(["environ", "name"]):
            is_ours = (process.info["environ"] or {}).get("SLURM_CONF") == self.env["SLURM_CONF"]
            if is_ours or self._is_in_namespace(process):
                with suppress(psutil.Error):
                    process.kill()
        for daemon in self._daemons.values():
            with daemon:
                daemon.kill()

    def _is_in_namespace(self, process):
        with suppress(OSError):
            return os.readlink(f"/proc/{process.pid}/ns/net") == self._namespace
        return False

    def _is_idle(self):
        with suppress(subprocess.CalledProcessError):
            return self("sinfo", "--noheader", "--partition=gpu", "--format=%D %t").split() == ["2", "idle"]
        return False

    def _inside(self):
        return ["nsenter", f"--target={self._daemons['namespace'].pid}", "--net"]

    def _spawn(self, name, *argv):
        with (self.folder / f"{name}.out").open("ab") as log:
            env = {**os.environ, "SLURM_CONF": self.env["SLURM_CONF"]}
            self._daemons[name] = subprocess.Popen([*self._inside(), *argv], stdout=log, stderr=log, env=env)

    def _configure(self):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        self._namespace = os.readlink(f"/proc/{self._daemons['namespace'].pid}/ns/net")
        for name in ("bin", "state", "unshared", *NODES):
            (folder / name).mkdir()
        for client in ("sbatch", "scancel", "scontrol", "sinfo", "squeue"):
            _write_script(folder / "bin" / client, f'exec {" ".join(self._inside())} {need_program(client)} "$@"')
        # Only the nodes have GPUs and an engine.
        engine = (
            f"export DOCKER_HOST={os.environ['DOCKER_HOST']}" if "DOCKER_HOST" in os.environ else "unset DOCKER_HOST"
        )
        prolog = f'echo export DLM_HOST_ROOT={self.gpus.root}; [ -n "$NODES_LACK_AN_ENGINE" ] || echo {engine}'
        _write_script(folder / "prolog", prolog)
        (folder / "gres.conf").write_text(
            f"NodeName=n1 Name=gpu File={self.gpus.root}/dev/dri/renderD[128-129]\n"
            f"NodeName=n2 Name=gpu File={self.gpus.root}/dev/dri/renderD[130-131]\n"
        )
        settings = f"""
            ClusterName=rig SlurmctldHost={host}(127.0.0.1) SlurmctldPort=16817 SlurmUser=root
            AuthInfo=socket={folder}/munge.sock CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
            StateSaveLocation={folder}/state SlurmdSpoolDir={folder}/%n TaskProlog={folder}/prolog
            SlurmctldPidFile={folder}/controller.pid SlurmdPidFile={folder}/%n.pid ProctrackType=proctrack/linuxproc
            SelectType=select/cons_tres SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides KillWait=5
            SchedulerParameters=batch_sched_delay=0,sched_interval=1 MailProg=/bin/true GresTypes=gpu
            MaxArraySize={ARRAY_LIMIT} ReturnToService=2 SlurmdTimeout=15
            PreemptType=preempt/partition_prio PreemptMode=CANCEL
        """.split()
        settings += [
            f"NodeName=n[1-2] NodeHostname={host} NodeAddr=127.0.0.1 Port=[16821-16822] "
            "CPUs=4 Gres=gpu:2 Features=fast",
            "PartitionName=gpu Nodes=ALL Default=YES State=UP MaxTime=60",
            "PartitionName=urgent Nodes=ALL State=UP PriorityTier=2",
        ]
        (folder / "slurm.conf").write_text("\n".join(settings) + "\n")


def _write_script(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


@contextmanager
def two_node_cluster():
    need_root()
    for program in ("slurmctld", "slurmd", "munged", "ip", "unshare", "nsenter"):
        need_program(program)
    folder = Path(tempfile.mkdtemp(prefix="dlm-slurm-"))  # a socket's path must be short
    folder.chmod(0o755)
    cluster = Cluster(folder)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()
        shutil.rmtree(folder, ignore_errors=True)
