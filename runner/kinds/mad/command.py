"""The command that runs a MAD model in its container: its steps and its MAD_* variables."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from pathlib import Path

from runner.kinds.mad.bundled_tools import TOOLS_FOLDER, TOOLS_MOUNT
from runner.kinds.mad.kind import mad_model_of
from runner.kinds.mad.launchers import launcher_variables
from runner.kinds.mad.workspace import PROJECT_MOUNT
from runner.kinds.work import Command, LaunchContext
from runner.machine.gpus import discover_gpus
from runner.specs.job import Job
from runner.specs.mad import WORKSPACE, MadSpec

_STEPS = Path(__file__).with_name("steps.sh")
_INTERPRETERS = {".sh": "bash", ".slurm": "bash", ".py": "python3"}


def script_of(spec: MadSpec) -> str:
    is_script = posixpath.splitext(spec.scripts)[1] in _INTERPRETERS
    return spec.scripts if is_script else posixpath.normpath(f"{spec.scripts}/run.sh")


def results_paths(spec: MadSpec) -> list[str]:
    """List where in the workspace a script may leave its results: in its own folder, or one up."""
    if not spec.multiple_results:
        return []
    starts = (f"{WORKSPACE}/{spec.work_folder}", WORKSPACE)
    paths = (posixpath.normpath(posixpath.join(start, spec.multiple_results)) for start in starts)
    return [path.removeprefix(f"{WORKSPACE}/") for path in dict.fromkeys(paths) if path.startswith(f"{WORKSPACE}/")]


def command_of(job: Job, context: LaunchContext, root: Path, cache: dict[str, str]) -> Command:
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
    yield from (("clear", path) for path in results_paths(spec))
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
