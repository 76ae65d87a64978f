"""What makes a network quicker, and leaves its answers as they were but for rounding."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any

import numpy as np
import torch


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


@torch.inference_mode()
def in_batches(
    network: Callable[..., Any], device: str, size: int, *inputs: np.ndarray
) -> list[np.ndarray]:
    """The network's outputs as float32, for inputs that have a row for each example."""
    batches = []
    for batch in zip(*(torch.from_numpy(one).split(size) for one in inputs), strict=True):
        with mixed_precision(device):
            outputs = network(*(part.to(device, non_blocking=True) for part in batch))
        batches.append(outputs if isinstance(outputs, tuple) else (outputs,))
    # Only now, so that a GPU is not waited for between batches.
    return [torch.cat(parts).float().cpu().numpy() for parts in zip(*batches, strict=True)]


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


def cast_once(network: torch.nn.Module, device: str) -> torch.nn.Module:
    """Rounds the weights now that `mixed_precision` would round again at each call."""
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            module.to(fast_dtype(device))
    return network
