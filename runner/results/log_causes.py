"""Say why something failed: the relevant lines of a log, and causes that are known."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from runner.support.progress import printable

_SEARCHED_CHARS = 4 << 20
_LONGEST_LINE = 400
_MAX_CANDIDATES = 2000


@dataclass(frozen=True)
class KnownCause:
    name: str
    line: str
    remedy: str


@dataclass(frozen=True)
class _Signature:
    name: str
    phrases: tuple[str, ...]
    remedy: str


# A cause stands before those that it brings about: a missing library also makes a provider fall back.
_SIGNATURES = (
    _Signature(
        "full disk",
        ("No space left on device", "Disk quota exceeded"),
        "Free some space; `dlm clean` removes dlm's leftovers.",
    ),
    _Signature(
        "numpy mismatch",
        (
            "compiled using NumPy 1.x cannot be run in",
            "numpy.dtype size changed",
            "numpy.ndarray size changed",
            "_ARRAY_API not found",
            "numpy.core.multiarray failed to import",
            "module compiled against API version",
        ),
        "Install the numpy that the package was built for: numpy<2 for onnxruntime 1.18 and older.",
    ),
    _Signature(
        "missing library",
        ("cannot open shared object file", "Error loading shared library"),
        "Install that library in the release, or add its folder to LD_LIBRARY_PATH.",
    ),
    _Signature(
        "library mismatch",
        ("undefined symbol: ", "version `GLIBC_", "version `GLIBCXX_", "version `CXXABI_"),
        "Use packages that were built for this release's system and ROCm version.",
    ),
    _Signature(
        "no access to the GPU",
        (
            "Unable to open /dev/kfd",
            "get_device_id: No device",
            "no ROCm-capable device",
            "hipErrorNoDevice",
            "No HIP GPUs are available",
            "ROCk module is NOT loaded",
            "no CUDA-capable device",
            "cudaErrorNoDevice",
            "Found no NVIDIA driver",
            "CUDA driver version is insufficient",
        ),
        "Run `dlm doctor`, and check that the release names its `gpu` and that the entry's `gpus` is not 0.",
    ),
    _Signature(
        "no kernels for this GPU",
        (
            "hipErrorNoBinaryForGpu",
            "invalid device function",
            "no kernel image is available",
            "Cannot read TensileLibrary",
            "No such file or directory for GPU arch",
        ),
        "Use a release that was built for this GPU's architecture.",
    ),
    _Signature(
        "GPU out of memory",
        ("HIP out of memory", "hipErrorOutOfMemory", "CUDA out of memory", "cudaErrorMemoryAllocation"),
        "Lower the batch size, or check that nothing else is using the GPU.",
    ),
    _Signature(
        "GPU memory fault",
        ("Memory access fault by GPU", "an illegal memory access was encountered", "HSA_STATUS_ERROR_MEMORY"),
        "A kernel touched memory that is not its own. Set AMD_SERIALIZE_KERNEL=3 and AMD_LOG_LEVEL=3 to see which.",
    ),
    _Signature(
        "GPU hang",
        ("GPU Hang", "HW Exception by GPU"),
        "Look in dmesg for a reset of the GPU, which also spoils the jobs that follow.",
    ),
    _Signature(
        "MIOpen error",
        (
            "MIOpen Error",
            "MIOpen(HIP): Error",
            "MIOPEN failure",
            *(f"miopenStatus{status}" for status in ("Internal", "Unknown", "BadParm", "NotImpl", "AllocFailed")),
        ),
        "Set MIOPEN_ENABLE_LOGGING_CMD=1 to see the failing call. MIOpen also needs a writable MIOPEN_USER_DB_PATH.",
    ),
    _Signature(
        "rocBLAS error",
        (
            "rocBLAS error",
            "ROCBLAS failure",
            "hipBLASLt error",
            "HIPBLAS failure",
            "rocblas_invoke: ",
            *(f"rocblas_status_{status}" for status in ("internal", "invalid", "not_implemented", "memory")),
        ),
        "Set ROCBLAS_LAYER=2 to see the failing call.",
    ),
    _Signature(
        "out of memory",
        ("std::bad_alloc", "MemoryError", "Cannot allocate memory", "Killed signal terminated program"),
        "Give the job more memory, or lower its batch size or parallelism.",
    ),
    _Signature(
        "model too new",
        ("Unsupported model IR version", "ONNX Runtime only *guarantees* support for models stamped"),
        "Export the model with an older opset and IR version.",
    ),
    _Signature(
        "untrusted certificate",
        ("CERTIFICATE_VERIFY_FAILED", "certificate signed by unknown authority", "SSL certificate problem"),
        "Point SSL_CERT_FILE at a bundle that holds your private CA.",
    ),
    _Signature(
        "no network",
        (
            "Temporary failure in name resolution",
            "Temporary failure resolving",
            "Could not resolve host",
            "Name or service not known",
            "Network is unreachable",
        ),
        "Check the proxy settings (HTTPS_PROXY, NO_PROXY) and the entry's `network`.",
    ),
    _Signature(
        "package not available",
        ("No matching distribution found", "is not a supported wheel on this platform", "Unable to locate package"),
        "Check the package's name and version, and that it has a build for this Python and system.",
    ),
    _Signature(
        "missing Python module",
        ("ModuleNotFoundError: No module named", ": No module named "),
        "Install it in the release, or add its folder to PYTHONPATH.",
    ),
    _Signature(
        "Windows line ends",
        ("$'\\r': command not found", "^M: bad interpreter", "\\r': No such file or directory"),
        "Save the script with Unix line ends.",
    ),
    _Signature(
        "program for another CPU",
        ("Exec format error", "exec format error", "Illegal instruction"),
        "Use a build for this machine's processor. A script needs a #! line.",
    ),
)

_ERROR_WORDS = re.compile(
    r"(?:Error|Exception|ERROR|FATAL)\b[:\]]|\b(?:error|fatal|panic)(?: \w+)?:|^E: |\[E:onnxruntime|what\(\):"
    r"|\bFAILED\b|[Aa]ssertion .*failed|Segmentation fault|core dumped|Bus error|not found$"
    r"|No such file or directory|Permission denied|Read-only file system|unbound variable"
)
_HARMLESS = re.compile(
    r"^(?:#\d+ [\d.]+ )?(?:warning|WARNING|W:|note:|hint:|\+ |raise |except |File \")|Warning:|\[W:onnxruntime"
    r"|\b(?:0|no) (?:FAILED|[Ee]rrors?)\b|FAILED:? ?=? ?0\b|^Step \d+/\d+ :|^#\d+ \["
)
_SUMMARY = re.compile(
    r"^(?:Traceback \(most|terminate called|During handling|The above exception|\[notice\]|--->|[-=~^*_ ]+$)"
    r"|subprocess-exited-with-error|returned a non-zero code|did not complete successfully"
    r"|^WARNING: \w+ file doesn't exist in container"  # Apptainer's, before the job has begun
)
_TORCHRUN_WAS_STOPPED = re.compile(r"Received \S+ death signal")
_STEP_WAS_STOPPED = re.compile(
    r"^(?:slurmstepd\S*: .* CANCELLED AT "
    r"|srun: (?:forcing job termination|Job step aborted|.*: (?:Terminated|Killed)$)).*",
    re.MULTILINE,
)
_TEST_EDGE = re.compile(r"\[(?: RUN      \] (\S+)|       OK \]|  FAILED  \]|  SKIPPED \])")
_PARTICULARS = re.compile(r"0x[0-9a-fA-F]+|(?<![A-Za-z])-?(?:nan|inf)\b|-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def known_cause(log_text: str) -> KnownCause | None:
    """Return the most basic of the known causes that a log shows."""
    text = _searched_part(log_text)
    for signature in _SIGNATURES:
        if found := min(_places_of(signature, text, most=1), default=None):
            return KnownCause(signature.name, found[1], signature.remedy)
    return None


def relevant_lines(log_text: str, most: int = 5) -> list[str]:
    """Return the lines most worth quoting: a known cause, then errors as they came, else the last lines."""
    text = _searched_part(log_text)
    lines = [line for raw in text.splitlines() if (line := raw.strip()[:_LONGEST_LINE])]
    found = [cause.line] if (cause := known_cause(text)) else []
    found += _error_lines(lines)
    if not found:
        last = [line for line in lines[-_MAX_CANDIDATES:] if not _SUMMARY.search(line)]
        return last[max(0, len(last) - most) :]
    distinct: dict[str, str] = {}
    for line in found:
        distinct.setdefault(shape_of(line), line)
    return list(distinct.values())[:most]


def before_stop(log_text: str) -> str:
    """Leave out what torchrun and Slurm say when dlm stops a job, which would read as the cause."""
    if found := _TORCHRUN_WAS_STOPPED.search(log_text):
        log_text = log_text[: log_text.rfind("\n", 0, found.start()) + 1]
    return _STEP_WAS_STOPPED.sub("", log_text)


def log_detail(log_text: str, *, was_stopped: bool = False) -> str:
    """Sum up a log for a row's reason: a known cause with its remedy, the first error, or how it ends."""
    if was_stopped:
        log_text = before_stop(log_text)
    if cause := known_cause(log_text):
        return f"{cause.line.rstrip('.')} ({cause.name}). {cause.remedy}"
    lines = relevant_lines(log_text, most=1)
    if not lines:
        return ""
    return lines[0] if _error_lines(lines) else f"its last line was '{lines[0]}'"


def error_line(log_text: str) -> str:
    """Return a log's most relevant error, if it has one."""
    return next(iter(_error_lines(relevant_lines(log_text, most=1))), "")


def causes_by_test(log_text: str) -> dict[str, KnownCause]:
    """Return the known cause that each GoogleTest test printed while it ran."""
    text = _searched_part(log_text)
    edges = [(match.start(), match[1]) for match in _TEST_EDGE.finditer(text)]
    if not edges:
        return {}
    offsets = [offset for offset, _ in edges]
    causes: dict[str, KnownCause] = {}
    for signature in _SIGNATURES:
        for offset, line in sorted(_places_of(signature, text, most=_MAX_CANDIDATES)):
            position = bisect_right(offsets, offset)
            test = edges[position - 1][1] if position else None
            if test:
                causes.setdefault(test, KnownCause(signature.name, line, signature.remedy))
    return causes


def _places_of(signature: _Signature, text: str, *, most: int) -> Iterator[tuple[int, str]]:
    for phrase in signature.phrases:
        offset, count = text.find(phrase), 0
        while offset >= 0 and count < most:
            start = text.rfind("\n", 0, offset) + 1
            end = text.find("\n", offset)
            if end < 0:
                end = len(text)
            if end - start > _LONGEST_LINE:
                start = max(start, min(offset - _LONGEST_LINE // 4, end - _LONGEST_LINE))
            yield offset, text[start : min(end, start + _LONGEST_LINE)].strip()
            offset, count = text.find(phrase, end), count + 1


def _error_lines(lines: list[str]) -> list[str]:
    """Return the errors in the order of the log. Those that only say that an earlier step failed come last."""
    errors = [line for line in lines if _ERROR_WORDS.search(line) and not _HARMLESS.search(line)][:_MAX_CANDIDATES]
    return sorted(errors, key=lambda line: _SUMMARY.search(line) is not None)


def shape_of(line: str) -> str:
    """Return a line without its numbers and addresses, which differ between failures of one cause."""
    return " ".join(_PARTICULARS.sub("#", line[:_LONGEST_LINE]).split())


def _searched_part(log_text: str) -> str:
    """Return a log's start and end, where causes show, as plain text."""
    if len(log_text) > _SEARCHED_CHARS:
        log_text = f"{log_text[: _SEARCHED_CHARS // 2]}\n{log_text[-_SEARCHED_CHARS // 2 :]}"
    return printable(log_text.replace("\r\n", "\n").replace("\r", "\n"))
