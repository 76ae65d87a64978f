"""This machine's GPU, and how a process uses its cores and memory. Torch is imported on use."""

import ctypes
import gc
import os
import platform
import sys

from dancerec.errors import DancerecError


def choose_device(asked: str | None = None) -> str:
    """What was asked for or else, if it works, the GPU."""
    if asked == "cpu" or not (asked or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))):
        return "cpu"
    fault = gpu_fault(asked or "cuda")
    if fault and asked:
        raise DancerecError(f"The device {asked} cannot be used: {fault}")
    return "cpu" if fault else asked or "cuda"


def gpu_fault(device: str = "cuda") -> str | None:
    """Runs kernels of cuDNN and cuBLAS: a card that is too old still counts as available."""
    import torch

    try:
        maps = torch.ones(1, 8, 8, 8, device=device)
        maps = torch.nn.functional.conv2d(maps, torch.ones(8, 8, 1, 1, device=device))
        return None if (maps @ maps).mean().item() == 8**3 else "it computes wrongly."
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0]


def keep_freed_memory() -> None:
    """Stops glibc from returning each large tensor to the kernel, only to fault it in again.

    That is half of a BBNN training step on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def return_freed_memory() -> None:
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def threads() -> int:
    """How many this process should use. Ray sets the variable in its workers."""
    if "torch" in sys.modules:
        return sys.modules["torch"].get_num_threads()
    return int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)


def use_threads(count: int) -> None:
    """Keeps this process's libraries to the CPUs that it was given."""
    import cv2

    cv2.setNumThreads(count)
    os.environ["OMP_NUM_THREADS"] = str(count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)
