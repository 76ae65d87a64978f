"""X-CLIP: eight frames -> a vector that can be compared with text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dancerec.config.settings import EmbeddingSettings
from dancerec.features.base import Arrays, NetworkFeature
from dancerec.features.framing import central_square, dancers_square
from dancerec.features.views import Views, per_clip, spread_views
from dancerec.features.weights import Weights, hub_weights
from dancerec.media.source import Contents, FrameRequest, Frames

XCLIP_WEIGHTS = hub_weights(
    "xclip-base-patch32", "microsoft/xclip-base-patch32", "a2e27a78a2b5d802e894b8a1ef14f3a8ce490963"
)
_FRAMES = 8
_PIXELS = 224


class Embedding(NetworkFeature):
    version = 2
    weights: tuple[Weights, ...] = (XCLIP_WEIGHTS,)

    def __init__(self, settings: EmbeddingSettings) -> None:
        super().__init__(settings)
        self.settings = settings

    def load_models(self) -> Any:
        from dancerec.networks.xclip import VideoEncoder

        return VideoEncoder.load(XCLIP_WEIGHTS.fetch(), self.device)

    def request(
        self, contents: Contents, start: float, end: float, least: int = 1
    ) -> FrameRequest | None:
        views = round((end - start) * self.settings.rate / _FRAMES + 0.01)
        shape = min(max(views, least), self.settings.max_views), _FRAMES
        return spread_views(contents, start, end, shape, _PIXELS)

    def request_piece(self, contents: Contents, start: float, end: float) -> FrameRequest | None:
        # With one view per piece, a window could only move a whole piece at a time.
        return self.request(contents, start, end, least=2)

    def prepare(self, media: Frames) -> Views:
        square = dancers_square if self.settings.framing == "dancers" else central_square
        return Views(
            np.stack([square(v, _PIXELS) for v in media.pool[media.positions]]), media.seconds
        )

    def compute_batch(self, clips: Sequence[Views]) -> list[Arrays | None]:
        return per_clip(self.embed, clips)

    def embed(self, views: np.ndarray) -> Arrays:
        videos, frames = self.run(lambda batch: self.models(batch)[:2], views)
        return {"videos": videos, "frames": frames}

    def run(self, network: Any, views: np.ndarray) -> list[np.ndarray]:
        from dancerec.networks.speedups import in_batches

        # One view fills a CPU's caches, so a larger batch is only slower there.
        return in_batches(network, self.device, 1 if self.device == "cpu" else 32, views)


def encode_texts(texts: list[str], device: str) -> tuple[Any, Any]:
    """X-CLIP's text encoder, and its (texts, 512) tensor for these."""
    import torch

    from dancerec.networks import speedups, xclip

    folder = XCLIP_WEIGHTS.fetch()
    encoder = xclip.TextEncoder.load(folder, device)
    with torch.inference_mode(), speedups.mixed_precision(device):
        return encoder, encoder(xclip.tokenize(texts, folder).to(device)).float()
