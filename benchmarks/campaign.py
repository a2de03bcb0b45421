"""A seeded campaign of faults. The tests run it in short.

After each fault: no container or process is left, no finished row is lost or doubled, nothing passes that should not,
and no GPU was shared. It needs root, for a small file system and an engine of its own.
"""

import argparse
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from runner.records import Status
from runner.results.store import read_run, run_folders
from tests.rigs.assets import FileServer, sha256
from tests.rigs.command import Dlm, wait_until
from tests.rigs.engines import Engine, private_docker
from tests.rigs.gpus import GpuHost
from tests.rigs.leftovers import marked_processes, new_mark
from tests.rigs.models import save_model, weights
from tests.rigs.registry import TINY_IMAGE

# A job locks a file for its GPU until its last process has gone, so a second job on that GPU would notice.
JOB = """
trap '' TERM
gpu=${ROCR_VISIBLE_DEVICES:-$(ls /dev/dri)}
exec 9<"$DLM_SUITE/witness-${gpu#renderD}"
flock -n 9 || echo GPU-WAS-SHARED
setsid sleep 600 >/dev/null 2>&1 &
yes some output | head -c 20000; sleep 0.2; echo; echo 'performance: 1 fps'; exit $1
"""
SUITE = """
releases: {{host: {{python: python3, gpu: amd}}, box: {{image: "{image}", gpu: amd}}}}
defaults: {{network: host, warmup: 0, iterations: 1, env: {{MARK: {mark}}}}}
models:
  - {{name: good-script, tags: script, script: job.sh, args: "0", matrix: {{n: [1, 2]}}}}
  - {{name: bad-script, tags: script, script: job.sh, args: "1"}}
  - {{name: good-model, tags: model, onnx: &right {{url: "{url}", sha256: "{sha256}"}}}}
  - {{name: bad-model, tags: model, onnx: wrong.onnx, reference_model: *right}}
"""
SCRIPTS = ("--tags", "script", "--release", "host", "--release", "box")
MODELS = ("--tags", "model")
SMALL_DISK = "disk"
SHORT_TIMEOUT_S = 5


class Campaign:
    def __init__(self, folder: Path, engine: Engine, server: FileServer, seed: int) -> None:
        self.folder, self.engine, self.server = folder, engine, server
        self.counts: Counter[str] = Counter()
        self._random, self._mark, self._dlm = random.Random(seed), new_mark(), Dlm(folder)
        self._finished: dict[Path, bytes] = {}
        self._env = {**engine.env, **GpuHost(folder / "host", 2).env, "MARK": self._mark}
        self._start_afresh()
        graph = "(float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }"
        right = save_model(folder / "right.onnx", graph, w=weights(64, 64)).read_bytes()
        save_model(folder / "wrong.onnx", graph, w=weights(64, 64, seed=1))
        settings = {"url": server.add("/right.onnx", right), "sha256": sha256(right)}
        self._dlm.write("models.yaml", SUITE.format(image=TINY_IMAGE, mark=self._mark, **settings))
        self._dlm.write("job.sh", JOB)
        for gpu in range(2):
            self._dlm.write(f"witness-{gpu}", "").with_name(f"witness-{128 + gpu}").symlink_to(f"witness-{gpu}")

    def kill(self, times: int) -> None:
        """Kill dlm at a random moment and resume at once, again and again until the run is whole."""
        spans = {selection: self._time_a_run(selection) for selection in (SCRIPTS, MODELS)}
        while self.counts["kills"] < times:
            selection = self._random.choice((SCRIPTS, SCRIPTS, MODELS))
            self._start_afresh()
            while True:
                process = self._start(*(("--resume", "latest") if run_folders(self._results) else selection))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(self._random.uniform(0, spans[selection]) if self.counts["kills"] < times else None)
                    self._dlm.finish(process)
                    break
                process.send_signal(self._random.choice((signal.SIGKILL,) * 3 + (signal.SIGTERM, signal.SIGINT)))
                process.communicate()
                self.counts["kills"] += 1
                self._check_rows(whole=False)
                if self._random.random() < 0.5:  # else the next run starts among the dying
                    self._check_nothing_is_left()
            self._check()

    def kill_supervisor(self, times: int) -> None:
        """Kill the guard or the supervisor of a job on the host, and sometimes dlm too, while another run waits."""
        options = ("--tags", "script", "--release", "host", "--retries", "1", "--gpus", "0")
        while self.counts["killed supervisors"] < times:
            self._start_afresh()
            process, rival = self._start(*options), self._start(*options)
            while process.poll() is None and len(supervisors := _supervisors_of(process)) < 2:
                time.sleep(0.01)
            time.sleep(self._random.uniform(0, 0.3))
            if process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    self._random.choice(supervisors).kill()
                    self.counts["killed supervisors"] += 1
                if self._random.random() < 0.5:
                    process.kill()
            self._dlm.finish(process)
            self._dlm.finish(rival)
            for folder in run_folders(self._results):
                self._run("--resume", folder.name)
            self._check(tries=2)

    def suspend(self, times: int) -> None:
        """Stop dlm under a job until that job's timeout has passed. Its jobs end in time, so no row may change."""
        for _ in range(times):
            self._start_afresh()
            process = self._start(*SCRIPTS, "--timeout", str(SHORT_TIMEOUT_S))
            wait_until(lambda: list(self._results.glob("*/jobs/*/*/log.txt")))
            time.sleep(self._random.uniform(0, 2))
            process.send_signal(signal.SIGSTOP)
            time.sleep(SHORT_TIMEOUT_S + self._random.uniform(0, 2))
            process.send_signal(signal.SIGCONT)
            self._dlm.finish(process)
            self.counts["suspensions"] += 1
            self._check()

    def restart_engine(self, times: int) -> None:
        for _ in range(times):
            self._start_afresh()
            process = self._start("--tags", "script", "--release", "box", "--retries", "2", "--jobs", "1")
            wait_until(lambda: list(self._results.glob("*/jobs/*/*/log.txt")))
            time.sleep(self._random.uniform(0, 0.8))
            self.engine.restart()
            self._dlm.finish(process)
            self.counts["engine restarts"] += 1
            self._check(tries=3)

    def fill_disk(self, times: int) -> None:
        """The results and the cache share a file system with little room. Then it grows, and the run goes on."""
        disk = self.folder / SMALL_DISK
        for _ in range(times):
            selection = self._random.choice((SCRIPTS, MODELS))
            place = self._start_afresh(disk)
            subprocess.run(["mount", "-o", f"remount,size={self._random.randint(4, 90)}k", disk], check=True)
            self._run(*selection)
            self._check(whole=False, may_err=True)
            subprocess.run(["mount", "-o", "remount,size=100m", disk], check=True)
            self._run(*(("--resume", "latest") if run_folders(self._results) else selection))
            self._check(may_err=True)
            self._expect_right_verdicts(self._run(*selection))
            self._finished.clear()
            shutil.rmtree(place)
            self.counts["full disks"] += 1

    def cut_download(self, times: int) -> None:
        for _ in range(times):
            self._start_afresh()
            self.server.takes_ranges = self._random.random() < 0.5
            self.server.faults = [self._random.choice(("cut", "cut", 503)) for _ in range(self._random.randint(1, 5))]
            self._run(*MODELS)
            self._check(may_err=True)
            self.server.faults = []
            self._expect_right_verdicts(self._run(*MODELS))
            self.counts["cut downloads"] += 1

    def corrupt_cache(self, times: int) -> None:
        cache = self._start_afresh() / "cache"
        self._run(*MODELS)
        for _ in range(times):
            victim = self._random.choice(
                sorted(path for path in cache.rglob("*") if path.is_file() and path.stat().st_size)
            )
            content = victim.read_bytes()
            at = self._random.randrange(len(content))
            flipped = content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
            damaged = self._random.choice((flipped, flipped, content[:at], None))
            if damaged is None:
                victim.unlink()
            else:
                victim.write_bytes(damaged)
            self._run(*MODELS)
            self.counts["corrupted cache files"] += 1
            self._check()

    def four_at_once(self, times: int) -> None:
        for _ in range(times):
            self._start_afresh()
            for process in [self._start(*selection) for selection in (SCRIPTS, SCRIPTS, SCRIPTS, MODELS)]:
                self._dlm.finish(process)
            assert len(run_folders(self._results)) == 4
            self.counts["times four runs at once"] += 1
            self._check()

    def _start_afresh(self, within: Path | None = None) -> Path:
        place = Path(tempfile.mkdtemp(dir=within or self.folder))
        self._results, self._env["DLM_CACHE"] = place / "results", str(place / "cache")
        return place

    def _start(self, *options: str) -> subprocess.Popen:
        return self._dlm.start("run", *options, "--results", self._results, "--format", "json", env=self._env)

    def _run(self, *options: str):
        return self._dlm.finish(self._start(*options))

    def _time_a_run(self, selection: tuple[str, ...]) -> float:
        self._start_afresh()
        started = time.monotonic()
        self._expect_right_verdicts(self._run(*selection))
        return time.monotonic() - started

    def _expect_right_verdicts(self, result) -> None:
        wrong = [(job["id"], job["reason"]) for job in result.jobs if job["status"] != _right_status(job["model"])]
        assert not wrong, wrong

    def _check(self, **allowances) -> None:
        self._check_nothing_is_left()
        self._check_rows(**allowances)

    def _check_nothing_is_left(self) -> None:
        def left() -> list:
            containers = [(container["Names"], container["State"]) for container in self.engine.containers()]
            return [*marked_processes(self._mark), *containers]

        with suppress(AssertionError):
            wait_until(lambda: not left(), timeout_s=60)
        assert not (found := left()), f"left behind by the run in {self._results}: {found}"

    def _check_rows(self, *, whole: bool = True, may_err: bool = False, tries: int = 1) -> None:
        for folder in run_folders(self._results):
            run = read_run(folder)
            assert not run.problems, run.problems
            assert [row.job.id for row in run.rows] == [job.id for job in run.plan.jobs]
            for row in run.rows:
                allowed = {_right_status(row.job.model), *([Status.CANCELLED] * (not whole))}
                allowed |= {Status.ERROR} if may_err else set()
                assert row.status in allowed, f"{row.job.title} in {folder}: {row.status}, {row.reason}"
                assert len(row.attempts) <= tries, f"{row.job.title} in {folder} was doubled"
                self.counts["rows checked"] += 1
        assert all(path.read_bytes() == content for path, content in self._finished.items()), "a finished row changed"
        self._finished = {path: path.read_bytes() for path in self._results.glob("*/jobs/*/*/record.json")}
        for log in self._results.glob("*/jobs/*/*/log.txt"):
            assert b"GPU-WAS-SHARED" not in log.read_bytes(), log


def _supervisors_of(process: subprocess.Popen) -> list[psutil.Process]:
    """Find those of a job. dlm's other children, such as the probe of a release's Python, have supervisors too."""
    with suppress(psutil.Error):
        commands = {one: " ".join(one.cmdline()) for one in psutil.Process(process.pid).children(recursive=True)}
        return [one for one, command in commands.items() if "supervisor.py" in command and "job.sh" in command]
    return []


def _right_status(model: str) -> Status:
    return Status.PASS if model.startswith("good") else Status.FAIL


@contextmanager
def campaign_in(folder: Path, seed: int) -> Iterator[Campaign]:
    # The engine has mounts of its own, so it sees only those that are older than it.
    (folder / SMALL_DISK).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "none", folder / SMALL_DISK], check=True)
    try:
        with private_docker() as engine, FileServer() as server:
            yield Campaign(folder, engine, server, seed)
    finally:
        subprocess.run(["umount", "--lazy", folder / SMALL_DISK], check=True)


FAULTS = {
    "kill": 200,
    "kill_supervisor": 30,
    "suspend": 20,
    "restart_engine": 10,
    "fill_disk": 20,
    "cut_download": 20,
    "corrupt_cache": 50,
    "four_at_once": 10,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    for fault, times in FAULTS.items():
        parser.add_argument(f"--{fault.replace('_', '-')}", type=int, default=times, metavar="TIMES")
    options = parser.parse_args()
    folder = tempfile.mkdtemp(prefix="dlm-campaign-")
    print(f"working in {folder}, which stays for a look at any violation", flush=True)
    with campaign_in(Path(folder), options.seed) as campaign:
        for fault in FAULTS:
            if times := getattr(options, fault):
                getattr(campaign, fault)(times)
                print(f"{fault}: {times} without a violation", flush=True)
        print(", ".join(f"{count:,} {what}" for what, count in campaign.counts.items()))


if __name__ == "__main__":
    main()
