"""The fastest numeric format that a device computes in natively."""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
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
    # A cached copy of the weights would go stale in a CUDA graph.
    return torch.autocast(kind, dtype, enabled=dtype != torch.float32, cache_enabled=False)


def cast_once(network: torch.nn.Module, device: str) -> torch.nn.Module:
    """Rounds the weights now that `mixed_precision` would round again at each call."""
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            module.to(fast_dtype(device))
    return network


def half_on_gpu(device: str) -> AbstractContextManager[Any]:
    """For networks that measure positions, which bf16's eight bits are too coarse for."""
    return torch.autocast("cuda", torch.float16) if device.startswith("cuda") else nullcontext()


def place(network: torch.nn.Module, device: str) -> torch.nn.Module:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def ready_for_inference(network: torch.nn.Module, device: str) -> torch.nn.Module:
    """Folds each batch norm that follows a convolution into it, which spares a pass over memory."""
    parent: Any
    for parent in list(network.eval().modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, torch.nn.Conv2d) and "BatchNorm" in type(norm).__name__:
                statistics = norm.running_mean, norm.running_var, getattr(norm, "eps", 1e-5)
                conv.weight, conv.bias = torch.nn.utils.fuse_conv_bn_weights(
                    conv.weight, conv.bias, *statistics, norm.weight, norm.bias
                )
                setattr(parent, name, torch.nn.Identity())
    return place(network, device)


def record_as_graph(network: torch.nn.Module, inputs: list[torch.Tensor]) -> None:
    """Makes each training pass one launch. A GPU otherwise waits on Python for thousands."""
    statistics = [buffer.clone() for buffer in network.buffers()]
    with mixed_precision(str(inputs[0].device)):
        torch.cuda.make_graphed_callables(network.train(), tuple(inputs))
    for buffer, before in zip(network.buffers(), statistics, strict=True):
        buffer.copy_(before)  # batch norm has learnt from the rehearsals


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
