"""Changes to a network that make it quicker and leave its answers as they were."""

from itertools import pairwise
from typing import Any

import torch

from dancerec.utils.hardware import fast_dtype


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
