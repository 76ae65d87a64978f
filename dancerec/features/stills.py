"""Single frames through ImageNet's Inception v3, untuned."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dancerec.features.base import Arrays, NetworkFeature
from dancerec.features.framing import dancers_square
from dancerec.features.views import Views, per_clip, spread_views, views_for
from dancerec.features.weights import hub_weights
from dancerec.media.source import Contents, FrameRequest, Frames

INCEPTION_WEIGHTS = hub_weights(
    "inception-v3", "timm/inception_v3.tv_in1k", "393d84cc85c467d8fbc0dc81a65c04e87a32572c"
)
_PIXELS = 299


class Stills(NetworkFeature):
    """`vectors` is (views, 4 frames, width) float16."""

    weights = (INCEPTION_WEIGHTS,)

    def load_models(self) -> Any:
        from dancerec.networks.inception import UntunedInception
        from dancerec.networks.layers import pretrained

        return pretrained(UntunedInception, INCEPTION_WEIGHTS.fetch(), self.device)

    def request(self, contents: Contents, start: float, end: float) -> FrameRequest | None:
        # Every other one of X-CLIP's frames, which are decoded anyway.
        request = spread_views(contents, start, end, (views_for(end - start), 8), _PIXELS)
        return request and request._replace(indices=request.indices[:, ::2])

    def prepare(self, media: Frames) -> Views:
        squares = [dancers_square(view, _PIXELS) for view in media.pool[media.positions]]
        return Views(np.stack(squares), media.seconds)

    def compute_batch(self, clips: Sequence[Views]) -> list[Arrays | None]:
        return per_clip(self._embed, clips)

    def _embed(self, views: np.ndarray) -> Arrays:
        from dancerec.networks.speedups import in_batches

        size = 4 if self.device == "cpu" else 128  # a CPU's caches hold few
        [vectors] = in_batches(self.models, self.device, size, np.concatenate(views))
        return {"vectors": vectors.reshape(*views.shape[:2], -1)}
