"""Container engines of a test's own, which it may restart and clean. They leave the host's network alone."""

import os
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import docker
import psutil

from tests.rigs.command import wait_until
from tests.rigs.needs import need_program, need_root
from tests.rigs.registry import TINY_IMAGE, import_tiny_image


class Engine:
    """Its containers need `network: host` or `none`."""

    def __init__(self, folder, argv, env=None):
        self.folder = folder
        self.env = {"DOCKER_HOST": f"unix://{folder}/engine.sock"}
        self._argv, self._own_env = argv, {**os.environ, **(env or {})}

    def client(self):
        return closing(docker.DockerClient(base_url=self.env["DOCKER_HOST"]))

    def containers(self):
        with self.client() as client:
            return client.api.containers(all=True)

    def start(self):
        with (self.folder / "engine.log").open("ab") as log:
            self._process = subprocess.Popen(self._argv, stdout=log, stderr=log, env=self._own_env, cwd=self.folder)
        wait_until(self._answers)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def restart(self):
        self.stop()
        self.start()

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "engine.log").read_text()
        with suppress(docker.errors.DockerException, OSError), self.client() as client:
            return (self.folder / "engine.sock").exists() and client.ping()
        return False


@contextmanager
def _running(make):
    need_root()
    folder = Path(tempfile.mkdtemp(prefix="dlm-engine-"))  # a socket's path must be short
    engine = make(folder)
    engine.start()
    try:
        with engine.client() as client:
            import_tiny_image(client, "imported:latest")  # Podman gives every import this tag
            client.api.tag("imported:latest", *TINY_IMAGE.split(":"))
        yield engine
    finally:
        with suppress(docker.errors.DockerException, OSError), engine.client() as client:
            for container in client.api.containers(all=True):
                client.api.remove_container(container["Id"], force=True)
        engine.stop()
        for process in psutil.process_iter(["cmdline"]):
            if any(str(folder) in word for word in process.info["cmdline"] or ()):
                with suppress(psutil.Error):
                    process.kill()
        shutil.rmtree(folder, ignore_errors=True)


def private_docker(*, without_cgroups=()):
    """`without_cgroups` names controllers of cgroup v1 that the engine is not to find."""

    def make(folder):
        hiding = "".join(f"umount /sys/fs/cgroup/{name} && " for name in without_cgroups)
        (folder / "daemon.json").write_text("{}")
        argv = [
            *("unshare", "--net", "--mount", "sh", "-c", f'{hiding}exec "$@"', "sh"),
            *(need_program("dockerd"), f"--config-file={folder}/daemon.json"),
            *(f"--host=unix://{folder}/engine.sock", f"--data-root={folder}/data", f"--exec-root={folder}/exec"),
            *(f"--pidfile={folder}/pid", f"--containerd-namespace={folder.name.replace('_', '0')}"),
            *("--iptables=false", "--ip-forward=false", "--ip-masq=false", "--bridge=none", "--storage-driver=vfs"),
        ]
        return Engine(folder, argv)

    return _running(make)


def private_podman():
    def make(folder):
        (folder / "containers.conf").write_text(
            '[engine]\ncgroup_manager="cgroupfs"\nevents_logger="file"\nruntime="runc"\nlock_type="file"\n'
            '[containers]\ndefault_ulimits=["nofile=1024:1024", "nproc=1024:1024"]\n'
        )
        argv = [
            *("unshare", "--net", "--mount", need_program("podman"), "--storage-driver=vfs"),
            *(f"--root={folder}/root", f"--runroot={folder}/run", f"--tmpdir={folder}/tmp"),
            *("system", "service", "--time=0", f"unix://{folder}/engine.sock"),
        ]
        return Engine(folder, argv, {"CONTAINERS_CONF": f"{folder}/containers.conf"})

    return _running(make)
