"""Give a Dockerfile's RUN steps this machine's proxies, certificates and secrets, and keep them out of the image.

Docker writes every build argument into the image's history, except the proxy variables that it defines itself. One of
those carries a few lines of shell, which each RUN step evaluates first. That works with every builder and with a
remote engine, and asks nothing of the Dockerfile.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from runner.errors import SetupError
from runner.releases.dockerfile import Dockerfile, Instruction
from runner.releases.network import NetworkSettings

IMAGE_LABEL = "dlm.image"
"""On every image and unfinished layer that dlm builds."""

_CARRIERS = ("FTP_PROXY", "ftp_proxy", "NO_PROXY", "no_proxy")
_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")
# /dev/shm is memory, so what is written there is in no layer.
_BUNDLE = "/dev/shm/dlm-ca.pem"
_APT_SETTINGS = "/dev/shm/dlm-apt.conf"
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CONDA_SSL_VERIFY",
    "NODE_EXTRA_CA_CERTS",
    "CMAKE_TLS_CAINFO",
)
_IMAGE_BUNDLES = '"${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" /etc/pki/tls/certs/ca-bundle.crt'


@dataclass(frozen=True)
class Instrumented:
    text: str
    private_args: dict[str, str]
    """Build arguments that Docker does not record."""


def instrument(
    dockerfile: Dockerfile,
    network: NetworkSettings,
    secrets: Mapping[str, str],
    *,
    stages: Mapping[str, str],
    labels: Mapping[str, str],
    base_variables: Collection[str],
) -> Instrumented:
    """Rewrite the Dockerfile. Each folder in `stages` becomes a stage, and `labels` go on the final image."""
    _refuse_kept_secrets(dockerfile, secrets)
    # An argument that the Dockerfile declares is recorded like any other, and a variable of the image overrides one.
    declared = " ".join(instruction.text for instruction in dockerfile.of_kind("ARG", "ENV"))
    unusable = {*re.findall(r"\w+", declared), *base_variables}
    private_args = {name: value for name, value in network.proxies.items() if name not in unusable}
    prefix = ""
    if network.proxies or network.pip_env or network.certificates or secrets:
        carrier = next((name for name in _CARRIERS if name not in unusable), None)
        if carrier is None:
            cause = f"{dockerfile.name} or its base sets all of {', '.join(_CARRIERS)}"
            raise SetupError(cause, "Leave one unset: dlm hands the build its proxy, certificates and secrets in it.")
        private_args.pop(carrier.swapcase(), None)  # BuildKit sets both spellings from either
        private_args[carrier] = _preamble(network, secrets, {carrier, carrier.swapcase()} - unusable)
        prefix = f'eval "${{{carrier}-}}"; '
    lines = [*dockerfile.directives, "", *map(str, _steps(dockerfile, prefix, stages))]
    lines += [f"LABEL {name}={json.dumps(value)}" for name, value in labels.items()]
    return Instrumented("\n".join([*lines, ""]), private_args)


def as_written(output: str) -> str:
    """Show the steps in a builder's output as the Dockerfile has them."""
    return re.sub(rf'eval \\?"\$\{{(?:{"|".join(_CARRIERS)})-\}}\\?"; ', "", output)


def _refuse_kept_secrets(dockerfile: Dockerfile, secrets: Collection[str]) -> None:
    for instruction in dockerfile.of_kind("FROM", "ARG", "ENV", "LABEL", "COPY", "ADD", "WORKDIR", "USER"):
        for name in re.findall(r"\$\{?(\w+)", str(instruction)):
            if name in secrets:
                raise SetupError(
                    f"{dockerfile.name}:{instruction.line}: this would keep the secret {name} in the image",
                    "Use it only in RUN steps; jobs can be given it when they start.",
                )


def _preamble(network: NetworkSettings, secrets: Mapping[str, str], carriers: Collection[str]) -> str:
    lines = [f"unset {' '.join(sorted(carriers))}"]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in {**network.proxies, **secrets}.items()]
    # The image's own choice of index comes first.
    lines += [f'[ -n "${{{name}-}}" ] || export {name}={shlex.quote(value)}' for name, value in network.pip_env.items()]
    if network.certificates:
        lines += [
            f"{{ cat {_IMAGE_BUNDLES} 2>/dev/null || :; echo; echo {shlex.quote(network.certificates)}; }} >{_BUNDLE}",
            f"""echo 'Acquire::https::CaInfo "{_BUNDLE}";' >{_APT_SETTINGS}""",
            f"export APT_CONFIG={_APT_SETTINGS} {' '.join(f'{name}={_BUNDLE}' for name in _BUNDLE_VARIABLES)}",
        ]
    return "\n".join(lines)


def _steps(dockerfile: Dockerfile, prefix: str, stages: Mapping[str, str]) -> Iterator[Instruction | str]:
    label = f"LABEL {IMAGE_LABEL}=1"
    first_stage = dockerfile.of_kind("FROM")[0]
    has_shell = True
    for instruction in dockerfile.instructions:
        if instruction is first_stage:
            for name, folder in stages.items():
                yield from (f"FROM scratch AS {name}", label, f"COPY {folder} /")
        step = replace(instruction, flags=tuple(_renumbered(flag, len(stages)) for flag in instruction.flags))
        if step.keyword in ("FROM", "SHELL"):
            has_shell = step.keyword == "FROM" or any(PurePosixPath(word).name in _SHELLS for word in step.words)
        yield _with_prefix(step, prefix, has_shell) if step.keyword == "RUN" and prefix else step
        if step.keyword == "FROM":
            yield label


def _renumbered(flag: str, added_stages: int) -> str:
    return re.sub(r"(?<=from=)\d{1,6}(?=,|$)", lambda number: str(int(number[0]) + added_stages), flag)


def _with_prefix(step: Instruction, prefix: str, has_shell: bool) -> Instruction:
    if words := step.json_words:
        return replace(step, text=json.dumps(["/bin/sh", "-c", f'{prefix}exec "$@"', "sh", *words]))
    if not has_shell:
        return step
    if not (step.heredoc and re.fullmatch(r"<<\S+", step.text)):
        return replace(step, text=prefix + step.text)
    # The document is the script, which may name another interpreter.
    position = 1 if step.heredoc[0].startswith("#!") else 0
    if position and not any(PurePosixPath(word).name in _SHELLS for word in step.heredoc[0].split()):
        return step
    return replace(step, heredoc=(*step.heredoc[:position], prefix, *step.heredoc[position:]))
