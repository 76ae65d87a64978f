"""Logistic regression on any number of vectors, which come a block at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dancerec.features.base import Arrays

_BATCH, _BLOCK = 512, 8192  # clips
_EPOCHS, _LEAST_STEPS = 4, 600
_RATE = 0.15  # over the inputs' length
_WHITENED, _LEAST_SPREAD = 512, 0.1  # directions; and the share of the usual spread


def fit_linear(
    inputs_of: Callable[[np.ndarray], np.ndarray],
    order: np.ndarray,
    labels: np.ndarray,
    learns: Sequence[np.ndarray],
    classes: int,
    *,
    seed: int,
    device: str,
) -> list[Arrays]:
    """A classifier for each mask in `learns`, all from the same passes over the clips.

    `inputs_of` gives the (clips, width) inputs at some positions, and is quick for those that are
    neighbours in `order`. Every class weighs the same.
    """
    import torch

    rng, blocks = np.random.default_rng(seed), np.array_split(order, math.ceil(len(order) / _BLOCK))
    first = inputs_of(np.concatenate([block[: _BLOCK // len(blocks)] for block in blocks]))
    whiten = _whitening(torch.from_numpy(first).float().to(device))
    length = whiten(torch.from_numpy(first).float().to(device)).norm(dim=1).mean().item() + 1e-9
    steps_per_epoch = sum(math.ceil(len(block) / _BATCH) for block in blocks)
    epochs = max(_EPOCHS, math.ceil(_LEAST_STEPS / steps_per_epoch))
    weights = torch.tensor(len(labels) / classes / np.bincount(labels)[labels]).float()
    layers = [torch.nn.Linear(first.shape[1], classes, device=device) for _ in learns]
    parameters = [torch.nn.init.zeros_(p) for layer in layers for p in layer.parameters()]
    optimizer = torch.optim.AdamW(parameters, _RATE / length, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * steps_per_epoch)
    for number in (n for _ in range(epochs) for n in rng.permutation(len(blocks))):
        block = blocks[number]
        inputs = whiten(torch.from_numpy(inputs_of(block)).float().to(device))
        for batch in np.array_split(rng.permutation(len(block)), math.ceil(len(block) / _BATCH)):
            for layer, learn in zip(layers, learns, strict=True):
                own = batch[learn[block[batch]]]
                truth = torch.from_numpy(labels[block[own]]).to(device)
                losses = torch.nn.functional.cross_entropy(
                    layer(inputs[own]), truth, reduction="none"
                )
                (losses @ weights[block[own]].to(device) / _BATCH).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return [
        {"linear": whiten(weight.detach()).cpu().numpy(), "bias": bias.detach().cpu().numpy()}
        for weight, bias in (layer.parameters() for layer in layers)
    ]


def _whitening(inputs: Any) -> Callable[[Any], Any]:
    """A symmetric map that evens out the main directions, or descent would miss the quiet ones."""
    import torch

    torch.manual_seed(0)
    _, spreads, directions = torch.svd_lowrank(inputs, min(_WHITENED, *inputs.shape))
    level = max(spreads[-1], _LEAST_SPREAD * spreads.square().mean().sqrt()) + 1e-9
    shrinking = 1 - level / spreads.clamp(min=level)
    return lambda rows: rows - (rows @ directions * shrinking) @ directions.T


def linear_logits(state: Arrays, inputs: np.ndarray) -> np.ndarray:
    return inputs @ state["linear"].T + state["bias"]
