"""X-CLIP (Ni et al., 2022): eight frames -> a vector that can be compared with text."""

from typing import Any

import numpy as np
import torch

from dancerec import hardware, weights
from dancerec.config import EmbeddingSettings
from dancerec.features.base import Arrays, Feature, on_screen
from dancerec.features.pretrained import imagenet_batch, quiet_transformers
from dancerec.media.source import Contents, FrameRequest, Frames

_FRAMES = 8
_PIXELS = 224


class Embedding(Feature):
    weights = ("xclip-base-patch32",)

    def __init__(self, settings: EmbeddingSettings) -> None:
        super().__init__(settings)
        self.settings = settings

    def load_models(self) -> Any:
        folder = weights.fetch(self.weights[0])
        network = quiet_transformers().XCLIPModel.from_pretrained(folder, local_files_only=True)
        return network.eval().to(self.device)

    def request(self, contents: Contents, start: float, end: float) -> FrameRequest | None:
        if not contents.layers:
            return None
        count = self.settings.views * _FRAMES
        times = start + (np.arange(count) + 0.5) / count * (end - start)
        return FrameRequest(on_screen(contents.frame_seconds, times).reshape(-1, _FRAMES), _PIXELS)

    @torch.inference_mode()
    def compute(self, media: Frames) -> Arrays:
        """`vectors` is (views, width) float16."""
        views = [_central_square(media.chunk(view)) for view in range(len(media.seconds))]
        with hardware.mixed_precision(self.device):
            vectors = torch.cat([self.see(imagenet_batch(view).to(self.device)) for view in views])
        return {
            "vectors": vectors.half().cpu().numpy(),
            "seconds": media.seconds.astype(np.float32),
        }

    def see(self, frames: torch.Tensor) -> torch.Tensor:
        """(8, 3, 224, 224) -> (1, 512)."""
        return self.embed(frames)[0]

    def embed(self, frames: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The video's vector, and each frame's patches."""
        seen = self.models.vision_model(pixel_values=frames)
        by_frame = self.models.visual_projection(seen.pooler_output)
        return self.models.mit(by_frame[None]).pooler_output, seen.last_hidden_state[:, 1:]


def _central_square(images: np.ndarray) -> np.ndarray:
    """A panorama is decoded smaller than 224 pixels, and gets bars."""
    spare = np.array(images.shape[1:3]) - _PIXELS
    top, left = np.maximum(spare // 2, 0)
    bars = [(lack // 2, lack - lack // 2) for lack in np.maximum(-spare, 0)]
    return np.pad(images[:, top : top + _PIXELS, left : left + _PIXELS], [(0, 0), *bars, (0, 0)])
