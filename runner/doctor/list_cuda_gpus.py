"""The job behind `dlm doctor --hardware` on NVIDIA: ask CUDA which GPUs it can use. It runs in the release.

`nvidia-smi` will not do, since it lists every GPU whatever CUDA_VISIBLE_DEVICES says.
"""

import ctypes
import os
import sys

_CAPABILITY_MAJOR, _CAPABILITY_MINOR, _PCI_BUS, _PCI_DEVICE = 75, 76, 33, 34


def _gpus() -> list[str]:
    cuda = ctypes.CDLL("libcuda.so.1")

    def ask(name: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if status := getattr(cuda, name)(ctypes.byref(answer), *arguments):
            raise OSError(f"{name} gave CUDA error {status}")
        return answer.value

    if status := cuda.cuInit(0):
        raise OSError(f"cuInit gave CUDA error {status}")
    lines = []
    for device in (ask("cuDeviceGet", ordinal) for ordinal in range(ask("cuDeviceGetCount"))):
        attributes = (_CAPABILITY_MAJOR, _CAPABILITY_MINOR, _PCI_BUS, _PCI_DEVICE)
        major, minor, bus, slot = (ask("cuDeviceGetAttribute", attribute, device) for attribute in attributes)
        lines.append(f"CUDA GPU: sm_{major}{minor} at {bus:02x}:{slot:02x}")
    return lines


if __name__ == "__main__":
    try:
        print("\n".join(_gpus()))
    except OSError as error:
        # With no GPU, CUDA does not start, and that is the right answer for a job that was given none.
        if os.environ["DLM_GPUS"] != "0":
            sys.exit(f"ERROR: {error}")
