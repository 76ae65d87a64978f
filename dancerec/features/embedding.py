"""X-CLIP (Ni et al., 2022): eight frames -> a vector that can be compared with text."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from dancerec.config.settings import EmbeddingSettings
from dancerec.features.base import Arrays, Feature, join
from dancerec.features.framing import dancers_square
from dancerec.features.pretrained import (
    central_square,
    imagenet_batch,
    load_pretrained,
    spread_views,
)
from dancerec.features.weights import Weights, hub_weights
from dancerec.media.source import Contents, FrameRequest, Frames
from dancerec.utils import hardware, speedups

_FRAMES = 8
_PIXELS = 224
_VIEWS_PER_GPU_BATCH = 16


class Embedding(Feature):
    version = 2
    weights: tuple[Weights, ...] = (
        hub_weights(
            "xclip-base-patch32",
            "microsoft/xclip-base-patch32",
            "a2e27a78a2b5d802e894b8a1ef14f3a8ce490963",
        ),
    )
    wants_gpu = True

    def __init__(self, settings: EmbeddingSettings) -> None:
        super().__init__(settings)
        self.settings = settings

    def load_models(self) -> Any:
        network = load_pretrained("XCLIPModel", self.weights[0])
        speedups.cast_once(network.vision_model, self.device)
        return network.eval().to(self.device)

    def request(self, contents: Contents, start: float, end: float) -> FrameRequest | None:
        views = round((end - start) * self.settings.rate / _FRAMES + 0.01)
        shape = min(max(views, 1), self.settings.max_views), _FRAMES
        return spread_views(contents, start, end, shape, _PIXELS)

    def request_piece(self, contents: Contents, start: float, end: float) -> FrameRequest | None:
        # With one view a piece, a window could only move a whole piece at a time.
        return spread_views(contents, start, end, (self.settings.max_views, _FRAMES), _PIXELS)

    def compute(self, media: Frames) -> Arrays | None:
        return self.compute_batch([media])[0]

    @torch.inference_mode()
    def compute_batch(self, clips: Sequence[Frames]) -> list[Arrays | None]:
        square = dancers_square if self.settings.framing == "dancers" else central_square
        images = [square(view, _PIXELS) for clip in clips for view in clip.pool[clip.positions]]
        # One view fills a CPU's caches, so a larger batch is only slower there.
        size = _FRAMES * (1 if self.device == "cpu" else _VIEWS_PER_GPU_BATCH)
        batches = imagenet_batch(np.concatenate(images)).split(size)
        with hardware.mixed_precision(self.device):
            views = iter([view for batch in batches for view in self._embed(batch)])
        return [
            join(list(islice(views, len(clip.seconds)))) | {"seconds": clip.seconds.astype("f4")}
            for clip in clips
        ]

    def keep(
        self, video: torch.Tensor, frames: torch.Tensor, patches: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        """What is stored of one view's (512,), (8, 512) and (8, 49, 768)."""
        return {"videos": video, "frames": frames}

    def _embed(self, batch: torch.Tensor) -> Iterator[Arrays]:
        seen = self.models.vision_model(pixel_values=batch.to(self.device))
        frames = self.models.visual_projection(seen.pooler_output).unflatten(0, (-1, _FRAMES))
        videos = self.models.mit(frames).pooler_output
        patches = seen.last_hidden_state[:, 1:].unflatten(0, (-1, _FRAMES))
        for kept in map(self.keep, videos, frames, patches):
            yield {name: values[None].half().cpu().numpy() for name, values in kept.items()}
