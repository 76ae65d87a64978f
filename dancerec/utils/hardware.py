"""What this machine computes in, and how a worker uses its cores and memory."""

import ctypes
import platform
from contextlib import AbstractContextManager
from typing import Any

import torch


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def fast_dtype(device: str) -> torch.dtype:
    if device.startswith("cuda"):
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    # Emulated bf16 is several times slower than fp32.
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: str) -> AbstractContextManager[Any]:
    dtype, kind = fast_dtype(device), torch.device(device).type
    return torch.autocast(kind, dtype, enabled=dtype != torch.float32)


def keep_freed_memory() -> None:
    """Stops glibc from returning each large tensor to the kernel, only to fault it in again.

    That is half of a BBNN training step on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def use_threads(count: int) -> None:
    """Keeps this process's libraries to the CPUs that it was given."""
    import cv2

    torch.set_num_threads(count)
    cv2.setNumThreads(count)
