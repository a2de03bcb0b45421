"""A job of a MAD or madengine suite: its workspace, its launch and its verdict."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.errors import SetupError
from runner.kinds.mad.command import command_of, results_paths, script_of
from runner.kinds.mad.first_fetch import FirstFetch, may_fetch_weights
from runner.kinds.mad.gpu_logs import GPU_LOGS, gpu_log
from runner.kinds.mad.kind import mad_model_of
from runner.kinds.mad.launchers import HOST_FILE, host_file_text
from runner.kinds.mad.output import MadOutput
from runner.kinds.mad.points import RESULT_NAMES, RESULTS, names_of
from runner.kinds.mad.results_file import LARGEST_RESULTS_BYTES, has_no_result, read_results
from runner.kinds.mad.weights import KeptWeights
from runner.kinds.mad.workspace import Workspace
from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.verdict import judge_script
from runner.kinds.script.work import cache_variable
from runner.kinds.work import Command, LaunchContext
from runner.records import Status, Verdict
from runner.results.log_causes import log_detail
from runner.specs.job import Job
from runner.specs.mad import WORKSPACE
from runner.specs.release import Runtime
from runner.support.cache import file_sha256, scratch_folder, script_cache, script_cache_path
from runner.support.files import UnsafeFile, read_untrusted
from runner.support.processes import Ending
from runner.support.units import names_text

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
    if spec.multiple_results and not results_paths(spec):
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
    return command_of(job, context, context.out, cache)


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
        launch = MadLaunch(self, workspace, command_of(job, context, workspace.root, cache))
        launch.is_one_of_several = context.nodes is not None
        if self.cache:
            private = (spec.work_folder, *results_paths(spec))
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
                workspace.tidy, spec.work_folder, keep_work=is_profiled, results=results_paths(spec)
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
        notes = []
        if weights.reused:
            notes.append(f"its workspace began with what an earlier job left: {names_text(weights.reused)}")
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
        only_rows = have_only_rows_failed(verdict, self._evidence, ending)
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
        detail = "" if ending.succeeded else log_detail(self._output.tail, was_stopped=ending.timed_out)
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
        for path in results_paths(self._spec):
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


def have_only_rows_failed(verdict: Verdict, evidence: Evidence, ending: Ending) -> bool:
    return ending.succeeded and not evidence.failures and any(test.status.is_red for test in verdict.tests)


def results_details(rows: Sequence[dict[str, str]], *, only_rows_failed: bool) -> dict[str, object]:
    return {RESULTS: rows, RESULT_NAMES: names_of(rows), "only_results_failed": only_rows_failed}


def secret_files(job: Job) -> tuple[str, ...]:
    key_file = job.env.get(f"{mad_model_of(job).cred}_SSH_KEY_FILE", "")
    return "credential.json", posixpath.normpath(key_file)
