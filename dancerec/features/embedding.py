"""X-CLIP (Ni et al., 2022): eight frames -> a vector that can be compared with text."""

from typing import Any

import numpy as np
import torch

from dancerec import hardware, speedups, weights
from dancerec.config import EmbeddingSettings
from dancerec.features.base import Arrays, Feature, join, on_screen
from dancerec.features.pretrained import imagenet_batch, quiet_transformers
from dancerec.media.source import SHARED_SIDE, Contents, FrameRequest, Frames

_FRAMES = 8
_PIXELS = 224


class Embedding(Feature):
    version = 2
    weights = ("xclip-base-patch32",)
    wants_gpu = True

    def __init__(self, settings: EmbeddingSettings) -> None:
        super().__init__(settings)
        self.settings = settings

    def load_models(self) -> Any:
        folder = weights.fetch(self.weights[0])
        network = quiet_transformers().XCLIPModel.from_pretrained(folder, local_files_only=True)
        speedups.cast_once(network.vision_model, self.device)
        return network.eval().to(self.device)

    def request(self, contents: Contents, start: float, end: float) -> FrameRequest | None:
        views = round((end - start) * self.settings.rate / _FRAMES + 0.01)
        return _spread(contents, start, end, min(max(views, 1), self.settings.max_views))

    def request_piece(self, contents: Contents, start: float, end: float) -> FrameRequest | None:
        # With one view a piece, a window could only move a whole piece at a time.
        return _spread(contents, start, end, self.settings.max_views)

    @torch.inference_mode()
    def compute(self, media: Frames) -> Arrays:
        with hardware.mixed_precision(self.device):
            views = [self._view(media.chunk(view)) for view in range(len(media.seconds))]
        return join(views) | {"seconds": media.seconds.astype(np.float32)}

    def keep(
        self, video: torch.Tensor, frames: torch.Tensor, patches: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        """What is stored of one view's (512,), (8, 512) and (8, 49, 768)."""
        return {"videos": video, "frames": frames}

    def _view(self, images: np.ndarray) -> Arrays:
        batch = imagenet_batch(_central_square(images)).to(self.device)
        seen = self.models.vision_model(pixel_values=batch)
        frames = self.models.visual_projection(seen.pooler_output)
        video = self.models.mit(frames[None]).pooler_output[0]
        kept = self.keep(video, frames, seen.last_hidden_state[:, 1:])
        return {name: values[None].half().cpu().numpy() for name, values in kept.items()}


def _spread(contents: Contents, start: float, end: float, views: int) -> FrameRequest | None:
    if not contents.layers:
        return None
    times = start + (np.arange(views * _FRAMES) + 0.5) / (views * _FRAMES) * (end - start)
    indices = on_screen(contents.frame_seconds, times).reshape(-1, _FRAMES)
    return FrameRequest(indices, _PIXELS, via_side=SHARED_SIDE)


def _central_square(images: np.ndarray) -> np.ndarray:
    """A panorama is decoded smaller than 224 pixels, and gets bars."""
    spare = np.array(images.shape[1:3]) - _PIXELS
    top, left = np.maximum(spare // 2, 0)
    bars = [(lack // 2, lack - lack // 2) for lack in np.maximum(-spare, 0)]
    return np.pad(images[:, top : top + _PIXELS, left : left + _PIXELS], [(0, 0), *bars, (0, 0)])
