"""What the pretrained networks have in common."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import safe_open
from torch import Tensor, nn

from dancerec.networks import speedups

M = TypeVar("M", bound=nn.Module)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, *, unbiased: str = "") -> None:
        """`unbiased` has the letters of those among q, k and v that have no bias."""
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(width, width, bias=letter not in unbiased) for letter in "qkvo"
        )
        self._heads = heads

    def forward(
        self,
        queries: Tensor,
        keys: Tensor | None = None,
        values: Tensor | None = None,
        *,
        is_causal: bool = False,
    ) -> Tensor:
        """Each is (batch, tokens, width), and defaults to the one before."""
        keys = queries if keys is None else keys
        parts = (
            self.q_proj(queries),
            self.k_proj(keys),
            self.v_proj(keys if values is None else values),
        )
        q, k, v = (part.unflatten(2, (self._heads, -1)).transpose(1, 2) for part in parts)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


def pretrained(
    build: Callable[[], M], folder: Path, device: str, prefixes: Mapping[str, str] | None = None
) -> M:
    """Reads only the tensors that the network has. `prefixes` map its names to the file's."""

    def published(name: str) -> str:
        for ours, theirs in (prefixes or {}).items():
            name = name.replace(ours, theirs, 1)
        return name

    with torch.device("meta"):  # spares drawing weights that would be overwritten
        network = build()
    with safe_open(folder / "model.safetensors", "pt") as file:
        state = {
            name: torch.tensor(0)
            if "num_batches" in name
            else file.get_tensor(published(name)).float()
            for name in network.state_dict()
        }
    network.load_state_dict(state, assign=True)
    speedups.cast_once(speedups.ready_for_inference(network, device), device)
    return network


def imagenet_batch(images: Tensor) -> Tensor:
    """(images, height, width, 3) uint8 -> (images, 3, height, width), normalised."""
    mean, spread = torch.tensor(
        [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=images.device
    )
    return (images / 255).sub_(mean).div_(spread).permute(0, 3, 1, 2)
