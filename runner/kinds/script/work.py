"""A script job: which command runs it, what it can see, and what its output and files show."""

from __future__ import annotations

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.errors import SetupError
from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.crashes import SHELL_TELLS_OF_CRASH
from runner.kinds.script.evidence.output import OutputReader
from runner.kinds.script.evidence.result_files import OUT_IN_CONTAINER
from runner.kinds.script.evidence.verdict import as_its_program_ended, faults_of_ending, judge_script
from runner.kinds.script.kind import script_of
from runner.kinds.script.nodes import as_share
from runner.kinds.script.remaining_tests import (
    FILTER_FLAG,
    LONGEST_FILTER,
    RemainingTests,
    filter_without,
    is_bundled,
    runs_only_gtest,
)
from runner.kinds.work import Command, LaunchContext, Part
from runner.records import FILE_CHECKSUMS, Verdict
from runner.specs.job import Job
from runner.specs.release import Runtime
from runner.specs.script import ScriptSpec
from runner.support import run_memory, secrets
from runner.support.cache import cached_folder, content_key, file_sha256, script_cache, script_cache_path
from runner.support.processes import Ending
from runner.support.text import read_leniently, refuse_binary
from runner.support.units import count_text

# Only the image knows whether it has bash, and asking it first would cost a second container.
_BASH_ELSE_SH = ("/bin/sh", "-c", 'command -v bash >/dev/null 2>&1 && exec bash "$@"; exec /bin/sh "$@"', "sh")
_NOT_FOUND = 127
_CACHE_IN_CONTAINER = "/dlm/cache"


def prepare(job: Job, runtime: Runtime) -> ScriptWork:
    spec = script_of(job)
    script = Path(spec.path)
    try:
        checksum = file_sha256(script) if script.is_file() else None
    except OSError as error:
        raise SetupError(f"the script {script} cannot be read: {error.strerror}") from error
    if checksum is None:
        raise SetupError(f"the script {script} is not a file", "Its path is relative to the suite file.")
    if script.suffix not in (".sh", ".py") and not os.access(script, os.X_OK):
        raise SetupError(f"the script {script} is not executable", "Run chmod +x on it, or end its name in .sh or .py.")
    search_path = None if runtime.in_container else _search_path(job, runtime)
    return ScriptWork(
        job, checksum, _obtain_files(spec), _exclusions(spec), search_path, script_cache(spec.suite_folder)
    )


def preview(job: Job, context: LaunchContext) -> Command:
    spec = script_of(job)
    return _command(spec, context, cache_variable(script_cache_path(spec.suite_folder), context))


def cache_variable(folder: Path | None, context: LaunchContext) -> dict[str, str]:
    """Let a job use its suite's lasting cache."""
    return {"DLM_SCRIPT_CACHE": context.mount(folder, at=_CACHE_IN_CONTAINER, writable=True)} if folder else {}


@dataclass(frozen=True)
class ScriptWork:
    job: Job
    checksum: str
    files: dict[str, Path]
    excluded: tuple[str, ...]
    search_path: str | None
    cache: Path | None = None

    def begin(self, context: LaunchContext) -> ScriptLaunch:
        launch = ScriptLaunch(self, context.out, self.command(context, self.excluded))
        launch.is_one_of_several = context.nodes is not None
        return launch

    def command(self, context: LaunchContext, left_out: tuple[str, ...]) -> Command:
        spec = script_of(self.job)
        env = {name: _mount_with_neighbours(path, context, f"/dlm/files/{name}") for name, path in self.files.items()}
        env |= cache_variable(self.cache, context)
        if self.search_path:
            env["PATH"] = self.search_path
        if left_out:
            env["DLM_EXCLUDE_TESTS"] = "\n".join(left_out)
            env["GTEST_FILTER"] = filter_without(self.job.env.get("GTEST_FILTER", "*"), left_out)
        # The flag overrides the variable. dlm's own scripts join the two themselves.
        if left_out and not is_bundled(spec) and (left_out != self.excluded or runs_only_gtest(spec)):
            args = (filter_without(word, left_out) if word.startswith(FILTER_FLAG) else word for word in spec.args)
            spec = replace(spec, args=tuple(args))
        return _command(spec, context, env)

    def checksums(self) -> tuple[str, dict[str, str]]:
        """Those of the script and of its files, as they are now: either may be edited between two rounds."""
        try:
            files = {name: file_sha256(path) for name, path in self.files.items() if path.is_file()}
            return file_sha256(Path(script_of(self.job).path)), files
        except OSError as error:
            raise SetupError(f"{error.filename} can no longer be read: {error.strerror}") from error


@dataclass(frozen=True)
class _EndedPart:
    ending: Ending
    phase: str
    detail: str
    has_failures: bool


class ScriptLaunch:
    def __init__(self, work: ScriptWork, out: Path, command: Command) -> None:
        self.command = command
        self.is_one_of_several = False
        self._work = work
        self._spec = script_of(work.job)
        self._checksum, self._file_checksums = work.checksums()
        self._evidence = Evidence(work.job.metrics, work.excluded)
        self._remaining = RemainingTests(self._spec, work.excluded, work.job.timeout_s)
        self._ended: list[_EndedPart] = []
        self._start_part(out, command)

    def read(self, lines: bytes) -> None:
        self._output.feed(lines)

    def next_part(self, ending: Ending, context: LaunchContext) -> Part | None:
        self._end_part(ending)
        if self.is_one_of_several:  # the other nodes would not start again
            return None
        if not self._remaining.goes_on(self._output.gtest, ending, self._given_filters):
            if self._remaining.obstacle and self._evidence.tests_not_run:
                self._evidence.note(f"dlm could not go on with the tests that remain: {self._remaining.obstacle}")
            return None
        command = self._work.command(context, self._remaining.left_out)
        self._start_part(context.out, command)
        return Part(command, self._remaining.time_left_s, "going on with the tests that remain")

    def judge(self, ending: Ending) -> Verdict:
        if not self._ended:
            self._end_part(ending)
        evidence, (first, *later) = self._evidence, self._ended
        for part in later:
            for fault in faults_of_ending(evidence, part.ending, part.phase, part.detail, part.has_failures):
                evidence.side_fault(fault)
        if later:
            evidence.note(f"the script was started again {count_text(len(later), 'time')}, for the tests that remained")
        exit_code_only = self._spec.exit_code_only or self.is_one_of_several
        verdict = judge_script(evidence, ending, phase=first.phase, detail=first.detail, exit_code_only=exit_code_only)
        if self.is_one_of_several:
            verdict = as_share(verdict, evidence)
        workload = {"script_sha256": self._checksum, "args": shlex.join(map(secrets.masked, self._spec.args))}
        return replace(
            verdict,
            workload={key: value for key, value in workload.items() if value},
            details={FILE_CHECKSUMS: self._file_checksums} if self._file_checksums else {},
        )

    def _start_part(self, out: Path, command: Command) -> None:
        self._out = out
        self._output = OutputReader(self._evidence)
        self._earlier_failures = self._evidence.failures_reported
        flags = [word.removeprefix(FILTER_FLAG) for word in command.argv if word.startswith(FILTER_FLAG)]
        self._given_filters = [*flags, (self._work.job.env | command.env).get("GTEST_FILTER", "*")]

    def _end_part(self, ending: Ending) -> None:
        phase = self._output.finish(as_its_program_ended(ending), self._out)
        program, tail = self.command.argv[0], self._output.tail
        if ending.exit_code == _NOT_FOUND and f"exec: {program}: not found" in tail:
            self._evidence.setup_error = f"the release cannot start {program}: it or its interpreter is missing"
        if phase.startswith("test ") or as_its_program_ended(ending).died:  # the reason names the signal itself
            tail = "\n".join(line for line in tail.splitlines() if not SHELL_TELLS_OF_CRASH.search(line))
        detail = "" if ending.succeeded else _failure_detail(tail, phase, ending)
        has_failures = self._evidence.failures_reported > self._earlier_failures
        self._ended.append(_EndedPart(ending, phase, detail, has_failures))


def _command(spec: ScriptSpec, context: LaunchContext, env: dict[str, str]) -> Command:
    out = context.mount(context.out, at=OUT_IN_CONTAINER, writable=True)
    suite = context.mount(Path(spec.suite_folder), at="/dlm/suite")
    script, real_suite = Path(spec.path), Path(spec.suite_folder).resolve()
    if not context.runtime.in_container:
        shown = str(script)
    elif script.resolve().is_relative_to(real_suite):
        shown = f"{suite}/{script.resolve().relative_to(real_suite)}"
    else:
        shown = _mount_with_neighbours(script.resolve(), context, "/dlm/script")
    argv = (*_interpreter(script, context.runtime), shown, *spec.args)
    # A buffer that a crash or a timeout throws away holds the very lines that explain it.
    return Command(argv, out, {"DLM_OUT": out, "DLM_SUITE": suite, "PYTHONUNBUFFERED": "1", **env})


def _interpreter(script: Path, runtime: Runtime) -> tuple[str, ...]:
    if script.suffix == ".py":
        return runtime.python
    if script.suffix == ".sh":
        return _BASH_ELSE_SH if runtime.in_container else (_shell_of_host(),)
    return ()


def _shell_of_host() -> str:
    """Find bash once for all the jobs of a run."""
    found = run_memory.remembered("programs")
    if "bash" not in found:
        found["bash"] = shutil.which("bash") or "/bin/sh"
    return str(found["bash"])


def _mount_with_neighbours(path: Path, context: LaunchContext, at: str) -> str:
    """Mount a file with its folder, for a script's helpers or a model's weights. A link is mounted alone."""
    if path.is_dir():
        return context.mount(path, at=at)
    if path.is_symlink() or path.parent == path.parent.parent:
        return context.mount(path, at=f"{at}/{path.name}")
    return f"{context.mount(path.parent, at=at)}/{path.name}"


def _search_path(job: Job, runtime: Runtime) -> str:
    """Make a PATH on which `python3` is the release's."""
    inherited = job.env.get("PATH") or runtime.env.get("PATH") or os.environ.get("PATH", os.defpath)
    if not os.path.isabs(runtime.python[0]):
        return inherited
    folder = Path(runtime.python[0]).parent
    if len(runtime.python) > 1 or not (folder.parent / "pyvenv.cfg").is_file():
        folder = cached_folder("launchers", content_key(runtime.python), lambda made: _write_launchers(made, runtime))
    return f"{folder}{os.pathsep}{inherited}"


def _write_launchers(folder: Path, runtime: Runtime) -> None:
    for name in ("python", "python3"):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(runtime.python)} "$@"\n')
        (folder / name).chmod(0o755)


def _obtain_files(spec: ScriptSpec) -> dict[str, Path]:
    if not spec.files:
        return {}
    from runner.assets.sources import obtain

    return {name: obtain(source) for name, source in spec.files.items()}


def _exclusions(spec: ScriptSpec) -> tuple[str, ...]:
    """List the patterns of excluded tests. An item `@FILE` stands for that file's lines, without `#` comments."""
    patterns: list[str] = []
    for item in spec.exclude_tests:
        if item.startswith("@"):
            patterns += _patterns_in(Path(spec.suite_folder, item[1:]))
        else:
            patterns.append(item)
    if sum(len(os.fsencode(pattern)) + 1 for pattern in patterns) > LONGEST_FILTER or "\0" in "".join(patterns):
        raise SetupError(f"the exclusion list is not text of at most {LONGEST_FILTER:,} bytes", "Use * in patterns.")
    return tuple(patterns)


def _patterns_in(path: Path) -> list[str]:
    name = f"the exclusion list {path}"
    try:
        text = read_leniently(path, name)
    except OSError as error:
        raise SetupError(f"{name} cannot be read: {error.strerror}") from error
    without_comments = (f" {line}".partition(" #")[0].strip() for line in text.splitlines())
    patterns = [pattern for pattern in without_comments if pattern]
    refuse_binary("".join(patterns), name)
    return patterns


def _failure_detail(tail: str, phase: str, ending: Ending) -> str:
    """Find the line that says most about the failure. In a test, only what that test printed counts."""
    from runner.results.log_causes import log_detail  # a run with no failure need not compile its patterns

    if phase.startswith("test "):
        tail = tail.rpartition("[ RUN      ]")[2].partition("\n")[2]
    return log_detail(tail, was_stopped=ending.timed_out)
