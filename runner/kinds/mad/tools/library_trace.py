"""Run a command, and count the calls that a ROCm library logs. This is a program, run in the model's container.

Arguments: LIBRARY COMMAND... The counted lines go to library_trace.csv, and all others on to the log.
"""

from __future__ import annotations

import csv
import os
import re
import subprocess
import sys
import time
from collections import Counter

_CALLS = {
    "rocblas": {"rocblas": rb"(\./rocblas-bench .*)", "rocblas_function": rb"(^.*rocblas_function: .*)"},
    "hipblaslt": {"hipblaslt": rb"(hipblaslt-bench .*)"},
    "miopen": {"miopen": rb"MIOpen\(HIP\): Command \[.*\] (\./bin/MIOpenDriver .*)"},
    "tensile": {"tensile": rb"^Running kernel: (.*)"},
    "rccl": {},
}


def main(library: str, *command: str) -> int:
    patterns = {name: re.compile(pattern) for name, pattern in _CALLS[library].items()}
    counts: Counter[tuple[str, bytes]] = Counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout is not None
        for line in process.stdout:
            for name, pattern in patterns.items():
                call = pattern.search(line)
                if call:
                    counts[name, call[1].rstrip()] += 1
                    break
            else:
                sys.stdout.buffer.write(line)
                sys.stdout.buffer.flush()
    if patterns:
        _append(counts)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _append(counts: Counter[tuple[str, bytes]]) -> None:
    """Add to the file, which the tracer of another library may have begun."""
    job = (os.environ["JENKINS_BUILD_NUMBER"], time.strftime("%Y-%m-%d %H:%M:%S"), os.environ["MAD_MODEL_NAME"])
    with open(os.path.join(os.environ["DLM_OUT"], "library_trace.csv"), "a", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        if file.tell() == 0:
            table.writerow(["jobid", "created_date", "model", "library", "config", "calls"])
        table.writerows((*job, name, call.decode(errors="replace"), count) for (name, call), count in counts.items())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
