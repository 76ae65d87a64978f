"""Batch norm over all the workers' batch. Torch's own SyncBatchNorm does not run on CPUs."""

from typing import Any

import torch
import torch.distributed as dist
from torch import nn


def share_batch_norm(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is nn.BatchNorm2d:
            module.__class__ = _SharedBatchNorm


class _SharedBatchNorm(nn.BatchNorm2d):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return super().forward(input)
        own_variance, own_mean = torch.var_mean(input.float(), (0, 2, 3), correction=0)
        own_mean = own_mean.double()  # the variance comes from a difference of squares
        moments = torch.stack([torch.ones_like(own_mean), own_mean, own_variance + own_mean**2])
        count, total, squares = _SumOverWorkers.apply(moments * input[:, 0].numel())
        mean = total / count
        variance = squares / count - mean**2
        with torch.no_grad():
            assert self.running_mean is not None and self.running_var is not None and self.momentum
            self.running_mean.lerp_(mean.float(), self.momentum)
            self.running_var.lerp_((variance * count / (count - 1)).float(), self.momentum)
        scale = self.weight * (variance + self.eps).rsqrt().float()
        shift = self.bias - mean.float() * scale
        return torch.addcmul(shift[:, None, None], input, scale[:, None, None]).to(input.dtype)


class _SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor) -> torch.Tensor:
        total = values.contiguous().clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return _SumOverWorkers.forward(context, *gradients)
