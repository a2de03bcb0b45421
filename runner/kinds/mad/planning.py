"""Complete the selected MAD entries from the additional context and the project's other files."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace

from runner.errors import UsageError, suggest
from runner.kinds.mad import data, dockerfiles
from runner.kinds.mad.context import Context
from runner.kinds.mad.distributed import ignored_settings, with_distribution
from runner.kinds.mad.hooks import hooks_of
from runner.kinds.mad.json_files import read_json
from runner.kinds.mad.keys import DOCKERFILE, LOG_SCAN_KEYS
from runner.kinds.mad.kind import mad_model_of
from runner.kinds.mad.run_options import host_mount, with_run_options
from runner.specs.job import ContainerSpec, Job
from runner.specs.mad import SECRET_MARK, MadBuild, MadSpec
from runner.suite.contents import Entry
from runner.suite.document import Node, Origin, read_text
from runner.suite.value_types import RAW_TEXT, items_of, mapping_of
from runner.support import run_memory, secrets
from runner.support.cache import content_key

_PUBLIC_CREDENTIALS = ("username", "user", "ssh_key_file", "host", "port", "region")
_PASSED_FROM_HOST = re.compile(r"(NCCL|RCCL|TORCH_NCCL|GLOO)_\w+|MASTER_(ADDR|PORT)")
_SECRET_BY_NAME = re.compile(r"TOKEN|PASSWORD|SECRET|API_KEY")
_SHORTEST_TOKEN = 8
_LOOPBACK = re.compile(r"(?://|@)(?:localhost|127\.\d+\.\d+\.\d+|\[::1\])(?:[:/]|$)")
_WRITTEN_VARIABLE = re.compile(rf"""(\w*(?:{_SECRET_BY_NAME.pattern})\w*)=(?!\$)("[^"]*"|'[^']*'|[^\s"']+)""")


def completed(entries: Sequence[Entry], all_entries: Iterable[Entry], context: Context) -> list[Entry]:
    """Complete the MAD entries. A fault in one becomes its `refusal`, and a fault in all raises `UsageError`."""
    projects: dict[str, _Project] = {}

    def project_of(spec: MadSpec) -> _Project:
        if spec.project_folder not in projects:
            projects[spec.project_folder] = _Project(spec.project_folder, context)
        return projects[spec.project_folder]

    if context.other:
        specs = [spec for entry in all_entries if isinstance(spec := entry.job.work, MadSpec)]
        context.refuse_unused({key for spec in specs for key in project_of(spec).header_keys(spec)})
    return [
        project_of(spec).complete(entry, spec) if isinstance(spec := entry.job.work, MadSpec) else entry
        for entry in entries
    ]


def credentials_of(name: str, project_folder: str) -> tuple[dict[str, str], dict[str, str]]:
    """Read the variables of an entry of credential.json: those that may be shown, and the secret ones."""
    path = Path(project_folder, "credential.json")
    known = dict(items_of(read_json(path, Origin(path.name, path.parent)))) if path.exists() else {}
    if name not in known:
        raise UsageError(f"credential.json has no entry '{name}'", suggest(name, known) or "Add it.")
    if not known[name].is_mapping:
        raise known[name].error("this is not a mapping", 'Write {"username": ..., "password": ...}.')
    public, hidden = dict[str, str](), dict[str, str]()
    for key, value in mapping_of(RAW_TEXT).read(known[name]).items():
        variables = public if key.lower() in _PUBLIC_CREDENTIALS else hidden
        variables[f"{name}_{key.upper()}"] = value
    return public, hidden


class _Project:
    def __init__(self, folder: str, context: Context) -> None:
        self._folder = folder
        self._context = context
        self._hooks = hooks_of(folder, context)
        self._candidates: dict[str, list[dockerfiles.Candidate]] = {}

    def header_keys(self, spec: MadSpec) -> set[str]:
        try:
            return {key for candidate in self._candidates_of(spec) for key in candidate.conditions}
        except UsageError:  # the model's own row says so
            return set()

    def complete(self, entry: Entry, spec: MadSpec) -> Entry:
        job = self._with_context(entry.job, spec)
        try:
            if not spec.refusal:
                job = self._with_credentials(self._with_data(self._with_run_options(self._with_nodes(job))))
                job = _with_network_rule(job, asked_for_host=entry.job.container.network == "host")
                entry = self._with_builds(dataclasses.replace(entry, job=job))
                job = entry.job
        except UsageError as error:
            job = replace(job, work=replace(mad_model_of(job), refusal=secrets.masked(str(error))))
        return dataclasses.replace(entry, job=_without_written_secrets(job))

    @cached_property
    def _data_entries(self) -> dict[str, Node]:
        return data.data_entries(self._folder, self._context)

    @cached_property
    def _facts(self) -> dict[str, str]:
        path = Path(self._folder, "ctx_test")
        return {"ctx_test": read_text(path, path.name).strip() if path.is_file() else "None"} | self._context.facts

    def _candidates_of(self, spec: MadSpec) -> list[dockerfiles.Candidate]:
        if spec.dockerfile and spec.dockerfile not in self._candidates:
            self._candidates[spec.dockerfile] = dockerfiles.candidates(Path(self._folder, spec.dockerfile))
        return self._candidates.get(spec.dockerfile, [])

    def _with_context(self, job: Job, spec: MadSpec) -> Job:
        context, values, hooks = self._context, self._context.values, self._hooks
        scan = {key.name: values[key.name] for key in LOG_SCAN_KEYS if key.name in values}
        scan["log_error_benign_patterns"] = spec.log_error_benign_patterns + values.get("log_error_benign_patterns", ())
        spec = replace(
            spec,
            **scan,
            args=values.get("model_args", spec.args),
            vendor=context.vendor,
            guest_os=context.facts["guest_os"],
            pre_scripts=hooks.pre_scripts,
            post_scripts=hooks.post_scripts,
            tools=hooks.bundled,
            pipeline=os.environ.get("pipeline", ""),  # noqa: SIM112 (Jenkins files set it in lower case)
            build_number=os.environ.get("BUILD_NUMBER", "0"),
            keep_model_dir=context.keep_model_dir,
            skip_model_run=context.skip_model_run,
        )
        from_host = {n: v for n, v in os.environ.items() if SECRET_MARK in n or _PASSED_FROM_HOST.fullmatch(n)}
        env = from_host | job.env | hooks.env | values.get("docker_env_vars", {})
        skip_reason = job.skip_reason
        if spec.is_deprecated and not context.ignore_deprecated and not skip_reason:
            skip_reason = "it is deprecated; --ignore-deprecated runs it"
        job = replace(
            job,
            work=spec,
            env=env,
            container=self._container(job.container),
            wrapper=job.wrapper + hooks.wrapper,
            skip_archs=() if context.disable_skip_gpu_arch else job.skip_archs,
            skip_reason=skip_reason,
        )
        return _with_secrets(job, [name for name in env if SECRET_MARK in name])

    def _container(self, own: ContainerSpec) -> ContainerSpec:
        values = self._context.values
        for target in values.get("docker_mounts", {}):
            if not target.startswith("/"):
                cause = f"'{target}' is not an absolute path"
                raise values.nodes["docker_mounts"].error(cause, "Write {path in the container: path on the host}.")
        mounts = [
            host_mount(path, at, self._folder, writable=True) for at, path in values.get("docker_mounts", {}).items()
        ]
        shm_bytes = values.get("SHM_SIZE", own.shm_bytes)
        return replace(
            own,
            network=own.network or "host",
            user=own.user or "root",
            ipc=own.ipc or (None if shm_bytes else "host"),
            shm_bytes=shm_bytes,
            cpus=values.get("docker_cpus", own.cpus),
            cap_add=(*own.cap_add, "SYS_PTRACE"),
            security_opt=(*own.security_opt, "seccomp=unconfined"),
            mounts=(*own.mounts, *mounts),
        )

    def _with_nodes(self, job: Job) -> Job:
        job = with_distribution(job, mad_model_of(job), self._context.values, on_cluster=self._context.on_cluster)
        spec = mad_model_of(job)
        for warning in ignored_settings(spec):
            run_memory.warn_once(warning)
        if job.nodes > 1 and (port := spec.distributed.get("port") or spec.distributed.get("master_port")):
            job = replace(job, env={"MASTER_PORT": port} | job.env)
        if job.starts_own_tasks and not spec.image:
            job = replace(job, work=replace(spec, image=job.env.get("DOCKER_IMAGE_NAME", "")))
        return job

    def _with_run_options(self, job: Job) -> Job:
        changed = with_run_options(job, mad_model_of(job).docker_run_options, self._folder)
        # `-e HF_TOKEN` takes a value from the host, which must not end up in the run's plan.
        tokens = [name for name, value in changed.env.items() if name not in job.env and _looks_secret(name, value)]
        return _with_secrets(changed, tokens)

    def _with_data(self, job: Job) -> Job:
        spec = mad_model_of(job)
        found = []
        for position, name in enumerate(spec.data):
            if provision := data.provision(name, position, self._data_entries, self._folder, self._context.mirror):
                found.append(provision)
        mounts = (*job.container.mounts, *(mount for one in found for mount in one.mounts))
        work = replace(spec, providers=tuple(one.data for one in found))
        return replace(job, work=work, container=replace(job.container, mounts=mounts))

    def _with_credentials(self, job: Job) -> Job:
        if not (name := mad_model_of(job).cred):
            return job
        public, hidden = credentials_of(name, self._folder)
        return _with_secrets(replace(job, env=job.env | public | hidden), hidden)

    def _with_builds(self, entry: Entry) -> Entry:
        job, spec, context = entry.job, mad_model_of(entry.job), self._context
        if context.uses_images or spec.image:
            return entry
        found = self._candidates_of(spec)
        if not (fitting := [one.path for one in found if one.fits(self._facts)]):
            raise UsageError(dockerfiles.why_none_fits(spec, found, self._facts))
        args = {"MAD_SYSTEM_GPU_ARCHITECTURE": context.architecture} if context.architecture else {}
        args |= {name: value for name, value in job.env.items() if spec.cred and name.startswith(f"{spec.cred}_")}
        args |= spec.docker_build_arg | context.values.get("docker_build_arg", {}) | context.build_args
        hidden = [name for name in args if SECRET_MARK in name or name in (*job.secrets, *context.secret_names)]
        for name in hidden:
            secrets.provide(name, args.pop(name))
        hidden += [name for name in job.secrets if SECRET_MARK in name or name.startswith(f"{spec.cred}_")]
        tools = Path(self._folder, "docker", "common")
        build = MadBuild(
            dockerfile=os.path.normpath(fitting[0]),
            context=os.path.normpath(self._build_context(spec, fitting[0])),
            args=args,
            secret_args=tuple(dict.fromkeys(hidden)),
            named_contexts={"tools": str(tools)} if tools.is_dir() else {},
            rebuild=context.rebuild,
        )
        choice = {DOCKERFILE: tuple(path.name for path in fitting)} if len(fitting) > 1 else {}
        return dataclasses.replace(
            entry, job=replace(job, work=replace(spec, build=build)), matrix=choice | entry.matrix
        )

    def _build_context(self, spec: MadSpec, dockerfile: Path) -> Path:
        if spec.dockercontext:
            return Path(self._folder, spec.dockercontext)
        usual = Path(self._folder, "." if "primus" in spec.dockerfile else "docker")
        return usual if usual.is_dir() else dockerfile.parent


def _with_network_rule(job: Job, *, asked_for_host: bool) -> Job:
    """madengine runs one model at a time, so scripts listen on fixed ports, and two cannot share a network."""
    if job.container.network != "host":
        return job
    spec = mad_model_of(job)
    asked_for_host = asked_for_host or bool(re.search(r"--net(work)?[= ]", spec.docker_run_options))
    addresses = (spec.url, *(value for value in job.env.values() if "://" in value))
    needs_host = asked_for_host or any(map(_LOOPBACK.search, addresses))
    return replace(job, container=replace(job.container, busy_host_network="wait" if needs_host else "leave"))


def _looks_secret(name: str, value: str) -> bool:
    return SECRET_MARK in name or (bool(_SECRET_BY_NAME.search(name)) and len(value) >= _SHORTEST_TOKEN)


def _without_written_secrets(job: Job) -> Job:
    """Take secrets out of the run options and the address, which the plan and perf.csv hold as text."""
    spec = mad_model_of(job)
    options = _WRITTEN_VARIABLE.sub(
        lambda found: f"{found[1]}={secrets.MASK}" if _looks_secret(*found.groups()) else found[0],
        spec.docker_run_options,
    )
    spec = replace(spec, docker_run_options=options, docker_build_arg={})  # the build has those now
    if not (login := secrets.LOGIN_IN_ADDRESS.search(spec.url)):
        return replace(job, work=spec)
    url = spec.url.replace(login[0], "", 1)
    cred = spec.cred or f"DLM_URL_{content_key(url, login['user'])[:8]}"
    env = {f"{cred}_USERNAME": unquote(login["user"]), f"{cred}_PASSWORD": unquote(login["password"])}
    job = replace(job, work=replace(spec, url=url, cred=cred), env=job.env | env)
    return _with_secrets(job, [f"{cred}_PASSWORD"])


def _with_secrets(job: Job, names: Iterable[str]) -> Job:
    """Move these variables, and those that are already marked, out of the job and into `support.secrets`."""
    marked = dict.fromkeys((*job.secrets, *names))
    for name in marked.keys() & job.env.keys():
        secrets.provide(name, job.env[name])
    return replace(job, env={n: value for n, value in job.env.items() if n not in marked}, secrets=tuple(marked))
