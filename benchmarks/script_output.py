"""What reading a script's output costs, against a Python loop that only looks at each line for one marker."""

import time
from collections.abc import Callable

from runner.kinds.script.evidence.output import OutputReader

CHUNK_BYTES = 64 << 10
CHUNKS = 2048
OUTPUTS = {
    "training log": b"step 12345 loss 0.123456 lr 0.000100 and so on\n",
    "`yes`": b"y\n",
    "MIGraphX trace": b"[INFO] MIGraphX pass: @3 = gpu::code_object[symbol=add_kernel](x,@2) -> half_type: 0.01ms\n",
    "coloured log": b"\x1b[32mINFO\x1b[0m step 12345 loss 0.123456 lr 0.000100 and so on\n",
    "only `performance:` lines": b"performance: 12.5 step_ms\n",
    "only failures": b"FAILED: the same thing again\n",
    "only tests": b"[ RUN      ] Suite.Case\n[       OK ] Suite.Case (0 ms)\n",
}


def line_by_line(chunk: bytes) -> None:
    for line in chunk.splitlines():
        if b"performance:" in line:
            pass


def cpu_seconds_per_gb(read: Callable[[bytes], None], chunk: bytes) -> float:
    started, chunks = time.process_time(), 0
    while chunks < CHUNKS and time.process_time() - started < 1:
        read(chunk)
        chunks += 1
    return (time.process_time() - started) / (chunks * len(chunk) / 1e9)


def main() -> None:
    for title, line in OUTPUTS.items():
        chunk = line * (CHUNK_BYTES // len(line))
        ours, plain = cpu_seconds_per_gb(OutputReader().feed, chunk), cpu_seconds_per_gb(line_by_line, chunk)
        print(f"{title:28} {ours / plain:6.2f} times the loop  ({ours:.1f} CPU-seconds a GB)")


if __name__ == "__main__":
    main()
