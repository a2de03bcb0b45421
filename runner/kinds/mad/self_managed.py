"""A `slurm_multi` model: its script runs on the host, starts its own containers with srun, and leaves a perf.csv."""

from __future__ import annotations

import getpass
import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.errors import SetupError
from runner.kinds.mad import work
from runner.kinds.mad.command import script_of
from runner.kinds.mad.kind import mad_model_of
from runner.kinds.mad.output import MadOutput
from runner.kinds.mad.results_file import LARGEST_RESULTS_BYTES, read_results
from runner.kinds.mad.workspace import Workspace
from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.verdict import judge_script
from runner.kinds.script.work import cache_variable
from runner.kinds.work import Command, LaunchContext
from runner.records import Verdict
from runner.results.log_causes import log_detail
from runner.specs.job import Job
from runner.specs.mad import MadSpec
from runner.specs.release import Runtime
from runner.support.files import UnsafeFile, read_untrusted
from runner.support.processes import Ending, run_process
from runner.support.units import names_text

_NOT_OURS = "its script starts its own containers, which dlm neither pins nor ends, and whose image it cannot confirm"
_TIMEOUT_S = 120
_SITE_FOLDER = Path("/shared_inference")
"""Where MAD's own scripts write, below the user's name."""


def prepare(job: Job, runtime: Runtime) -> SelfManagedWork:
    prepared = work.prepare(job, runtime)
    return SelfManagedWork(job, prepared.checksum, prepared.cache)


def preview(job: Job, context: LaunchContext) -> Command:
    spec = mad_model_of(job)
    if spec.refusal:
        raise SetupError(spec.refusal)
    folder, name = posixpath.split(script_of(spec))
    try:
        arguments = shlex.split(spec.all_args)
    except ValueError as error:
        raise SetupError("the model's args have a quote that is not closed") from error
    roles = {"xP": "sglang_disagg.prefill_nodes", "yD": "sglang_disagg.decode_nodes"}
    env = {"MAD_MODEL_NAME": job.model, "JENKINS_BUILD_NUMBER": spec.build_number}
    if any(key in spec.distributed for key in roles.values()):
        env |= {variable: spec.distributed.get(key, "1") for variable, key in roles.items()}
    env = {variable: value for variable, value in env.items() if variable not in job.env}
    env |= {"DOCKER_IMAGE_NAME": context.runtime.image or "", "DLM_OUT": str(context.out)}
    env["SLURM_SUBMIT_DIR"] = str(context.out)  # a script that goes there is to stay in its copy
    interpreter = "python3" if name.endswith(".py") else "bash"
    return Command((interpreter, f"./{name}", *arguments), str(context.out / folder), env)


@dataclass(frozen=True)
class SelfManagedWork:
    job: Job
    checksum: str
    cache: Path | None

    def begin(self, context: LaunchContext) -> SelfManagedLaunch:
        spec = mad_model_of(self.job)
        if spec.skip_model_run:
            raise SetupError("--skip-model-run has nothing to set up for a slurm_multi model", "Use `dlm build`.")
        project, private = spec.project_folder, work.secret_files(self.job)
        workspace = Workspace.copy_of(
            Path(project), context.out, work_folder=spec.work_folder, private=private, seen_at=project
        )
        if not spec.keep_model_dir:
            context.tidying.callback(workspace.tidy, spec.work_folder, keep_work=True, results=())
        for copied in list(_in_workspace(spec, context.out)):
            copied.unlink()
        command = preview(self.job, context)
        command.env.update(cache_variable(self.cache, context))
        return SelfManagedLaunch(self, context.out, command)


class SelfManagedLaunch:
    def __init__(self, prepared: SelfManagedWork, root: Path, command: Command) -> None:
        self.command = command
        self._work = prepared
        self._root = root
        self._spec = mad_model_of(prepared.job)
        self._evidence = Evidence(prepared.job.metrics)
        # Only the file is evidence: the log is that of many servers.
        self._output = MadOutput(replace(self._spec, log_error_pattern_scan=False), Evidence())
        self._before = {path: _content(path) for path in _shared(self._spec, root)}

    def read(self, lines: bytes) -> None:
        self._output.feed(lines)

    def judge(self, ending: Ending) -> Verdict:
        evidence = self._evidence
        rows = self._read_results(evidence if ending.succeeded else Evidence())
        evidence.note(_NOT_OURS)
        if not ending.succeeded:
            evidence.doubt("containers that its script started may still be running on its nodes")
        detail = "" if ending.succeeded else log_detail(self._output.tail, was_stopped=ending.timed_out)
        verdict = judge_script(evidence, ending, phase="", detail=detail, exit_code_only=False)
        only_rows = work.have_only_rows_failed(verdict, evidence, ending)
        return replace(
            verdict,
            workload={"script_sha256": self._work.checksum, "args": self._spec.all_args},
            details=work.results_details(rows, only_rows_failed=only_rows),
        )

    def _read_results(self, evidence: Evidence) -> list[dict[str, str]]:
        try:
            found = {path: self._new_part(path) for path in _in_workspace(self._spec, self._root)}
            found = found or {path: self._new_part(path) for path in _shared(self._spec, self._root)}
        except UnsafeFile as error:
            evidence.cannot_read(str(error))
            return []
        written = {path: content for path, content in found.items() if content}
        written = _of_this_job(written)
        if unchanged := [str(path) for path, content in found.items() if not (content or written)]:
            evidence.fail(f"it wrote no perf.csv of its own, and no new row to {names_text(unchanged)}")
        elif not written:
            evidence.fail("it wrote no perf.csv in the project's folder, its script's folder or slurm.results_dir")
        elif len(set(written.values())) > 1:
            names = names_text([str(path) for path in written])
            remedy = "Have the script write one, with $SLURM_JOB_ID in its name."
            evidence.cannot_read(f"several results files were written while it ran: {names}. {remedy}")
        else:
            path, content = written.popitem()
            if not (path.is_relative_to(self._root) or _slurm_id() in _numbers_in(path)):
                evidence.doubt(f"its results are the new rows of {path}, to which other jobs may have added")
            return read_results(content, path.name, evidence)
        return []

    def _new_part(self, path: Path) -> bytes:
        """The header and the rows that this launch added. It is empty for a file that it left alone."""
        content = read_untrusted(path.parent, path.name, limit_bytes=LARGEST_RESULTS_BYTES) or b""
        before = self._before.get(path)
        if not before or not content.startswith(before):
            return content
        return content[len(before) :] and before.splitlines(keepends=True)[0] + content[len(before) :]


def _in_workspace(spec: MadSpec, root: Path) -> Iterator[Path]:
    for folder in dict.fromkeys((root, root / posixpath.dirname(script_of(spec)))):
        candidates = [folder / "perf.csv", *folder.glob(f"slurm_output/perf_csv/*{_slurm_id()}*.csv")]
        if spec.multiple_results:
            candidates.append(folder / spec.multiple_results)
        for path in dict.fromkeys(candidates):
            if os.path.lexists(path) and path.parent.resolve().is_relative_to(root.resolve()):
                yield path


def _shared(spec: MadSpec, root: Path) -> Iterator[Path]:
    """Yield the files outside the workspace that may be the results, which other jobs may write too."""
    if name := spec.slurm.get("results_dir"):
        for start in (spec.project_folder, root, root / posixpath.dirname(script_of(spec))):
            yield from Path(start, os.path.expanduser(name)).glob("perf*.csv")
    with suppress(KeyError, OSError):
        for below in ("", "model_blog_logs"):
            yield from (_SITE_FOLDER / getpass.getuser() / below / _slurm_id()).glob("perf.csv")


def _of_this_job(written: dict[Path, bytes]) -> dict[Path, bytes]:
    """Keep the files that bear this job's id or, where none does, those that bear no other Slurm job's."""
    if own := {path: content for path, content in written.items() if _slurm_id() in _numbers_in(path)}:
        return own
    if not any(map(_numbers_in, written)):
        return written
    listing = run_process(["squeue", "--noheader", "--all", "--states=all", "--format=%A"], timeout_s=_TIMEOUT_S)
    others = set(listing.output.split())
    return {path: content for path, content in written.items() if listing.succeeded and not others & _numbers_in(path)}


def _numbers_in(path: Path) -> set[str]:
    return set(re.findall(r"(?<![^\W_])\d+(?![^\W_])", path.stem)) | ({path.parent.name} & {_slurm_id()})


def _slurm_id() -> str:
    return os.environ.get("SLURM_JOB_ID", "none")


def _content(path: Path) -> bytes:
    try:
        return read_untrusted(path.parent, path.name, limit_bytes=LARGEST_RESULTS_BYTES) or b""
    except UnsafeFile as error:
        raise SetupError(f"cannot tell this job's results from the earlier ones: {error}") from error
