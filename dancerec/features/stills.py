"""Single frames through ImageNet's Inception v3, untuned."""

from collections.abc import Sequence

import numpy as np
import safetensors.torch
import torch
from torch import nn

from dancerec.features.base import Arrays, Feature
from dancerec.features.framing import dancers_square
from dancerec.features.pretrained import spread_views, views_for
from dancerec.features.weights import hub_weights
from dancerec.media.source import Contents, FrameRequest, Frames
from dancerec.utils import hardware, speedups

INCEPTION_WEIGHTS = hub_weights(
    "inception-v3", "timm/inception_v3.tv_in1k", "393d84cc85c467d8fbc0dc81a65c04e87a32572c"
)
_PIXELS = 299
_LAYERS = ("Mixed_6e", "Mixed_7b")  # the last one knows more of ImageNet's things than of postures


class Stills(Feature):
    """`vectors` is (views, 4 frames, width) float16."""

    weights = (INCEPTION_WEIGHTS,)
    wants_gpu = True

    def load_models(self) -> nn.Module:
        from torchvision.models import Inception3

        with torch.device("meta"):
            network = Inception3(aux_logits=False, init_weights=False)
        imagenet = safetensors.torch.load_file(INCEPTION_WEIGHTS.fetch() / "model.safetensors")
        network.load_state_dict({key: imagenet[key] for key in network.state_dict()}, assign=True)
        return speedups.cast_once(speedups.ready_for_inference(network, self.device), self.device)

    def request(self, contents: Contents, start: float, end: float) -> FrameRequest | None:
        # Every other one of X-CLIP's frames, which are decoded anyway.
        request = spread_views(contents, start, end, (views_for(end - start), 8), _PIXELS)
        return request and request._replace(indices=request.indices[:, ::2])

    def compute(self, media: Frames) -> Arrays | None:
        return self.compute_batch([media])[0]

    @torch.inference_mode()
    def compute_batch(self, clips: Sequence[Frames]) -> list[Arrays | None]:
        views = [dancers_square(v, _PIXELS) for clip in clips for v in clip.pool[clip.positions]]
        images = torch.from_numpy(np.concatenate(views))
        batches = images.split(4 if self.device == "cpu" else 128)  # a CPU's caches hold few
        vectors = torch.cat(list(map(self._embed, batches))).unflatten(0, (len(views), -1))
        parts = vectors.split([len(clip.seconds) for clip in clips])
        return [
            {"vectors": own.numpy(), "seconds": clip.seconds.astype(np.float32)}
            for clip, own in zip(clips, parts, strict=True)
        ]

    def _embed(self, images: torch.Tensor) -> torch.Tensor:
        maps, pooled = (images.to(self.device) / 127.5 - 1).permute(0, 3, 1, 2), []
        with hardware.mixed_precision(self.device):
            for name, layer in self.models.named_children():
                maps = layer(maps)
                pooled += [maps.float().mean(dim=(2, 3))] if name in _LAYERS else []
                if name == _LAYERS[-1]:
                    break
        return torch.cat(pooled, dim=1).half().cpu()
