"""A job of a MAD or madengine suite: its steps, its MAD_* variables and its verdict."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.errors import SetupError
from runner.kinds.mad.bundled_tools import TOOLS_FOLDER, TOOLS_MOUNT
from runner.kinds.mad.first_fetch import FirstFetch, may_fetch_weights
from runner.kinds.mad.gpu_logs import GPU_LOGS, gpu_log
from runner.kinds.mad.kind import mad_model_of
from runner.kinds.mad.launchers import HOST_FILE, host_file_text, launcher_variables
from runner.kinds.mad.output import MadOutput
from runner.kinds.mad.points import RESULT_NAMES, RESULTS, names_of
from runner.kinds.mad.results_file import LARGEST_RESULTS_BYTES, has_no_result, read_results
from runner.kinds.mad.weights import KeptWeights
from runner.kinds.mad.workspace import PROJECT_MOUNT, Workspace
from runner.kinds.script import nodes
from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.verdict import judge_script
from runner.kinds.script.work import cache_variable
from runner.kinds.work import Command, LaunchContext
from runner.machine.gpus import discover_gpus
from runner.records import SENSOR_METRICS, Status, Verdict
from runner.results.log_causes import log_detail
from runner.specs.job import Job
from runner.specs.mad import WORKSPACE, MadSpec
from runner.specs.release import Runtime
from runner.support.cache import file_sha256, scratch_folder, script_cache, script_cache_path
from runner.support.files import UnsafeFile, read_untrusted
from runner.support.processes import Ending
from runner.support.units import names_text

_STEPS = Path(__file__).with_name("steps.sh")
_INTERPRETERS = {".sh": "bash", ".slurm": "bash", ".py": "python3"}
_SETTING_UP = {
    "": "starting bash in the image",
    "clone": "cloning the model's url",
    "tool": "setting up a tool",
    "pre-script": "a pre-script",
    "copy": "copying the model's scripts",
    "data": "a custom data provider",
    "clear": "removing an old results file",
}


def prepare(job: Job, runtime: Runtime) -> MadWork:
    spec = mad_model_of(job)
    if spec.refusal:
        raise SetupError(spec.refusal)
    script = Path(spec.project_folder, script_of(spec))
    if not script.is_file():
        raise SetupError(f"the script {script} is not a file", "`scripts` names a script, or a folder with run.sh.")
    if spec.multiple_results and not _results_paths(spec):
        raise SetupError(f"multiple_results names {spec.multiple_results}, outside {WORKSPACE}", "Give a file's name.")
    for mirror in filter(None, (data.mirror for data in spec.providers)):
        if not Path(mirror).parent.is_dir():
            raise SetupError(f"mirrorlocal names {Path(mirror).parent}, which is not a folder", "Create it.")
        Path(mirror).mkdir(exist_ok=True)
    return MadWork(job, file_sha256(script), script_cache(spec.project_folder), may_fetch_weights(job, spec, script))


def preview(job: Job, context: LaunchContext) -> Command:
    if refusal := mad_model_of(job).refusal:
        raise SetupError(refusal)
    cache = cache_variable(script_cache_path(mad_model_of(job).project_folder), context)
    return _command(job, context, context.out, cache)


def joined(job: Job, verdicts: Sequence[Verdict]) -> Verdict:
    """Join the verdicts of a job's nodes. Of several results files, the first that passes stands for the job."""
    spec, first = mad_model_of(job), verdicts[0]
    if not spec.multiple_results or first.status is not Status.PASS:
        return nodes.joined(verdicts)
    with_file = next((verdict for verdict in verdicts if verdict.details.get(RESULTS)), None)
    if with_file is None:
        reason = f"no node wrote a result to its multiple_results file, {spec.multiple_results}"
        return replace(nodes.joined(verdicts), status=Status.FAIL, reason=reason)
    sensors = [
        replace(
            verdict, tests=(), metrics={name: verdict.metrics[name] for name in verdict.metrics.keys() & SENSOR_METRICS}
        )
        for verdict in verdicts
        if verdict is not with_file
    ]
    if sum(bool(verdict.details.get(RESULTS)) for verdict in verdicts) > 1:
        note = f"several nodes wrote {spec.multiple_results}, and the first one's counts"
        with_file = replace(with_file, notes=(*with_file.notes, note))
    return nodes.joined([with_file, *sensors])


@dataclass(frozen=True)
class MadWork:
    job: Job
    checksum: str
    cache: Path | None = None
    fetches_weights: bool = False

    def begin(self, context: LaunchContext) -> MadLaunch:
        job, spec, tidying = self.job, mad_model_of(self.job), context.tidying
        first_fetch = None
        # The other nodes of a job would not wait for this one's turn.
        if self.cache and self.fetches_weights and not (context.nodes or spec.skip_model_run):
            first_fetch = FirstFetch(self.cache, job, spec)
            first_fetch.wait_for_turn(tidying)
        for tool in GPU_LOGS.keys() & spec.tools:
            tidying.enter_context(gpu_log(tool, context.gpus, job.env, context.out))

        workspace = self._workspace(context)
        if context.nodes and spec.launcher == "deepspeed":
            (workspace.root / HOST_FILE).unlink(missing_ok=True)
            (workspace.root / HOST_FILE).write_text(host_file_text(spec, len(context.gpus), context.nodes))
        cache = cache_variable(self.cache, context)
        launch = MadLaunch(self, workspace, _command(job, context, workspace.root, cache))
        launch.is_one_of_several = context.nodes is not None
        if self.cache:
            private = (spec.work_folder, *_results_paths(spec))
            launch.weights = KeptWeights(
                self.cache, cache["DLM_SCRIPT_CACHE"], workspace, job_id=job.id, private=private
            )
            launch.weights.provide()
            launch.first_fetch = first_fetch
            tidying.callback(launch.keep_weights, passed=False)
        return launch

    def _workspace(self, context: LaunchContext) -> Workspace:
        """Copy the project. A job that may fetch weights gets its copy on the cache's disk, where those will stay."""
        spec, root = mad_model_of(self.job), context.out
        if self.cache and self.fetches_weights and not spec.keep_model_dir:
            root = context.tidying.enter_context(scratch_folder("workspaces"))
        workspace = Workspace.copy_of(
            Path(spec.project_folder), root, work_folder=spec.work_folder, private=secret_files(self.job)
        )
        if root != context.out:
            context.tidying.callback(workspace.move_to, context.out)
        if not spec.keep_model_dir:
            is_profiled = bool(self.job.wrapper)
            context.tidying.callback(
                workspace.tidy, spec.work_folder, keep_work=is_profiled, results=_results_paths(spec)
            )
        return workspace


class MadLaunch:
    def __init__(self, work: MadWork, workspace: Workspace, command: Command) -> None:
        self.command = command
        self.is_one_of_several = False
        self.weights: KeptWeights | None = None
        self.first_fetch: FirstFetch | None = None
        self._work = work
        self._spec = mad_model_of(work.job)
        self._workspace = workspace
        self._evidence = Evidence(work.job.metrics)
        self._output = MadOutput(self._spec, self._evidence)

    def keep_weights(self, *, passed: bool) -> list[str]:
        """Returns notes for the row. Only the first call does anything."""
        weights, self.weights = self.weights, None
        if weights is None:
            return []
        notes = (
            [f"its workspace began with what an earlier job left: {names_text(weights.reused)}"]
            if weights.reused
            else []
        )
        try:
            if kept := weights.keep(passed=passed):
                notes.append(f"kept for later jobs, in {weights.cache}: {names_text(kept)}")
            if not self._spec.keep_model_dir:
                weights.drop_from(self._spec.work_folder)
        except (OSError, RecursionError) as error:
            return [*notes, f"the weights in its workspace could not be kept: {error}"]
        if passed and self.first_fetch:
            self.first_fetch.mark_done()
        return notes

    def read(self, lines: bytes) -> None:
        self._output.feed(lines)

    def judge(self, ending: Ending) -> Verdict:
        spec, output = self._spec, self._output
        output.finish()
        results = self._read_results(expected=ending.succeeded) if spec.multiple_results else []
        verdict = self._verdict(ending)
        has_failed_rows = any(test.status.is_red for test in verdict.tests)
        only_rows = has_failed_rows and ending.succeeded and not self._evidence.failures
        notes = self.keep_weights(passed=verdict.status is Status.PASS or only_rows)
        absent = [name for name in spec.data if name not in {data.name for data in spec.providers}]
        return replace(
            verdict,
            notes=(
                *verdict.notes,
                *notes,
                *(f"it ran without the data '{name}': no provider is available" for name in absent),
            ),
            software={"git_commit": output.git_commit} if output.git_commit else {},
            workload={"script_sha256": self._work.checksum} | ({"args": spec.all_args} if spec.all_args else {}),
            details={"step_seconds": output.step_seconds, **results_details(results, only_rows_failed=only_rows)},
        )

    def _verdict(self, ending: Ending) -> Verdict:
        evidence, step = self._evidence, self._output.step
        detail = "" if ending.succeeded else log_detail(self._output.tail)
        if step in _SETTING_UP and not ending.succeeded:
            reason = detail
            if not ending.died:
                event = f"{_SETTING_UP[step]} {ending}"
                reason = f"{event}: {detail}" if detail else event
            return Verdict(Status.ERROR, reason, phase=step or "start")
        if self._spec.skip_model_run and ending.succeeded:
            return Verdict(Status.SKIPPED, "its image and workspace are ready, and --skip-model-run leaves it at that")
        if step == "post-script" and not (ending.succeeded or ending.died):
            evidence.fail(f"a post-script {ending}: {detail}".rstrip(": "))
        if ending.succeeded and self._output.error_line:
            evidence.fail(f"the log holds an error: {self._output.error_line} (see log_error_benign_patterns)")
        verdict = judge_script(evidence, ending, phase="", detail=detail, exit_code_only=self.is_one_of_several)
        if verdict.status is Status.INCONCLUSIVE and not evidence.tests:
            return replace(verdict, reason="it exited with status 0 and printed no `performance: <number> <metric>`")
        return replace(verdict, phase=step) if ending.died else verdict

    def _read_results(self, *, expected: bool) -> list[dict[str, str]]:
        name = self._spec.multiple_results
        for path in _results_paths(self._spec):
            try:
                content = read_untrusted(self._workspace.root, path, limit_bytes=LARGEST_RESULTS_BYTES)
            except UnsafeFile as error:
                self._evidence.cannot_read(str(error))
                return []
            if content is not None and not (self.is_one_of_several and has_no_result(content)):
                return read_results(content, name, self._evidence if expected else Evidence())
        if expected and not (self._spec.skip_model_run or self.is_one_of_several):
            self._evidence.fail(f"it did not write its multiple_results file, {name}")
        return []


def results_details(rows: Sequence[dict[str, str]], *, only_rows_failed: bool) -> dict[str, object]:
    return {RESULTS: rows, RESULT_NAMES: names_of(rows), "only_results_failed": only_rows_failed}


def secret_files(job: Job) -> tuple[str, ...]:
    key_file = job.env.get(f"{mad_model_of(job).cred}_SSH_KEY_FILE", "")
    return "credential.json", posixpath.normpath(key_file)


def script_of(spec: MadSpec) -> str:
    is_script = posixpath.splitext(spec.scripts)[1] in _INTERPRETERS
    return spec.scripts if is_script else posixpath.normpath(f"{spec.scripts}/run.sh")


def _results_paths(spec: MadSpec) -> list[str]:
    """List where in the workspace a script may leave its results: in its own folder, or one up."""
    if not spec.multiple_results:
        return []
    starts = (f"{WORKSPACE}/{spec.work_folder}", WORKSPACE)
    paths = (posixpath.normpath(posixpath.join(start, spec.multiple_results)) for start in starts)
    return [path.removeprefix(f"{WORKSPACE}/") for path in dict.fromkeys(paths) if path.startswith(f"{WORKSPACE}/")]


def _command(job: Job, context: LaunchContext, root: Path, cache: dict[str, str]) -> Command:
    spec = mad_model_of(job)
    if spec.tools or any(TOOLS_MOUNT in word for word in job.wrapper):
        context.mount(TOOLS_FOLDER, at=TOOLS_MOUNT)
    workspace = context.mount(root, at=WORKSPACE, writable=True)
    project = context.mount(Path(spec.project_folder), at=PROJECT_MOUNT)
    words = (word for step in _steps(job) for word in step)
    argv = ("bash", context.mount(_STEPS, at="/dlm/mad_steps.sh"), spec.work_folder, *words)
    env = {name: value for name, value in _variables(job, context).items() if name not in (*job.env, *job.secrets)}
    return Command(argv, workspace, {"DLM_OUT": workspace, "DLM_SUITE": project, **cache, **env}, holds_wrapper=True)


def _steps(job: Job) -> Iterator[tuple[str, ...]]:
    spec = mad_model_of(job)
    folder, name = posixpath.split(script_of(spec))
    if spec.url:
        yield "clone", spec.url, spec.cred
    yield from (("tool", f"{TOOLS_MOUNT}/setup.sh", tool) for tool in spec.tools)
    yield from (("pre-script", step.path, step.args) for step in spec.pre_scripts)
    yield "copy", folder or "."
    yield from (("data", data.home, data.step.path, data.step.args) for data in spec.providers if data.step)
    yield from (("clear", path) for path in _results_paths(spec))
    if any(tool.endswith("_trace") for tool in spec.tools):
        yield "clear", "library_trace.csv"
    if not spec.skip_model_run:
        command = (*job.wrapper, _INTERPRETERS[posixpath.splitext(name)[1]], f"./{name}" if name[0] == "-" else name)
        yield "run", spec.all_args, str(len(command)), *command
        yield from (("post-script", step.path, step.args) for step in spec.post_scripts)


def _variables(job: Job, context: LaunchContext) -> dict[str, str]:
    spec, gpus = mad_model_of(job), context.gpus
    always = {
        "MAD_MODEL_NAME": job.model,
        "JENKINS_BUILD_NUMBER": spec.build_number,
        "MAD_GPU_VENDOR": spec.vendor.upper(),
        "MAD_GUEST_OS": spec.guest_os,
        "MAD_SYSTEM_NGPUS": str(len(discover_gpus(job.vendor)) if gpus else 0),
        "MAD_RUNTIME_NGPUS": str(len(gpus)),
        "MAD_SYSTEM_GPU_ARCHITECTURE": gpus[0].arch if gpus else "",
        "MAD_SYSTEM_GPU_PRODUCT_NAME": gpus[0].name if gpus else "",
        **launcher_variables(spec, len(gpus), context.nodes),
    }
    where_set = {
        "MAD_OUTPUT_CSV": spec.multiple_results,
        "MAD_DATANAME": ",".join(spec.data),
        "MAD_DATAHOME": ",".join(data.home for data in spec.providers if data.home),
    }
    return always | {name: value for name, value in where_set.items() if value}
