"""Frozen pretrained models as features. Each is one row here, or one entry in a job file."""

import json
import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.signal import cheby2, sosfilt

from dancerec.config.settings import BackboneSettings
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays, Feature, middle_of
from dancerec.features.framing import dancers_square
from dancerec.features.pretrained import load_pretrained, spread_views, views_for
from dancerec.features.weights import hub_weights
from dancerec.media.source import SILENCE, Contents, Frames, Request, Sound, SoundRequest
from dancerec.utils import hardware

BACKBONES = {
    "dinov2": BackboneSettings(
        kind="picture",
        model="facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    ),
    "whisper": BackboneSettings(
        kind="sound",
        model="openai/whisper-base",
        revision="e37978b90ca9030d5170a5c07aadb050351a65bb",
        layer=3,
        max_views=6,
        highest_hz=3400,  # low-bit-rate copies have nothing above about 3,700
    ),
    "vjepa2": BackboneSettings(
        kind="video",
        model="facebook/vjepa2-vitl-fpc64-256",
        revision="b3c1679b7c34d3255ef3547f27c7b226aefab26f",
        frames=32,
    ),
}

_ROWS = 8  # a view's output is pooled to this many vectors, in order of time
_SOUND_VIEW_SECONDS = 5
_LOUDNESS = 0.1  # that all sound is brought to, so that a quiet copy is the same
_PROCESSORS = {
    "picture": "AutoImageProcessor",
    "video": "AutoVideoProcessor",
    "sound": "AutoFeatureExtractor",
}


class Backbone(Feature):
    """`vectors` is (views, rows, width) float16. A view is a few seconds of the clip."""

    wants_gpu = True

    def __init__(self, settings: BackboneSettings) -> None:
        super().__init__(settings)
        self.settings, self.hears = settings, settings.kind == "sound"
        model, revision = settings.model, settings.revision
        name = model if os.path.isabs(model) else f"{model.replace('/', '--')}@{revision}"
        self.weights = (hub_weights(name, model, revision),)

    def load_models(self) -> Any:
        network = load_pretrained("AutoModel", self.weights[0])
        if network.config.is_encoder_decoder:
            network = network.get_encoder()
        tower = "audio_model" if self.hears else "vision_model"  # of one that also reads text
        network = getattr(network, tower, network)
        if network.config.model_type == "whisper" and 0 <= self.settings.layer < len(
            network.layers
        ):
            network = _FirstWhisperLayers(network, self.settings.layer)
        return network.eval().to(self.device)

    def request(self, contents: Contents, start: float, end: float) -> Request | None:
        most = self.settings.max_views
        if self.hears:
            stretch = middle_of(start, end, most * _SOUND_VIEW_SECONDS)
            return SoundRequest(*stretch, self._sample_rate) if contents.has_audio else None
        if not contents.layers:
            return None
        views = views_for(end - start, most)
        return spread_views(contents, start, end, (views, self._frames), self._pixels)

    def compute(self, media: Frames | Sound) -> Arrays | None:
        return self.compute_batch([media])[0]

    @torch.inference_mode()
    def compute_batch(self, clips: Sequence[Any]) -> list[Arrays | None]:
        if self.hears:  # padding to one length would make a clip's vectors depend on its batch
            return [self._hear(clip) for clip in clips]
        views = np.stack(
            [dancers_square(c.chunk(n), self._pixels) for c in clips for n in range(len(c.seconds))]
        )
        as_they_are = {"do_resize": False, "do_center_crop": False, "return_tensors": "pt"}
        if self.settings.kind == "picture":
            tokens = self._tokens(self._processor(list(np.concatenate(views)), **as_they_are))
            vectors = tokens.mean(dim=1).unflatten(0, (len(views), -1)).half().numpy()
        else:
            vectors = _pooled(self._tokens(self._processor(list(views), **as_they_are)))
        parts = np.split(vectors, np.cumsum([len(clip.seconds) for clip in clips])[:-1])
        return [
            {"vectors": own, "seconds": clip.seconds.astype(np.float32)}
            for clip, own in zip(clips, parts, strict=True)
        ]

    def _hear(self, sound: Sound) -> Arrays | None:
        if np.abs(sound.samples).max() < SILENCE:
            return None
        rate = self._sample_rate
        count = math.ceil(len(sound.samples) / rate / _SOUND_VIEW_SECONDS - 0.01) or 1
        length = _SOUND_VIEW_SECONDS * rate  # always, since a model's vectors vary with the length
        samples = sound.samples
        if self.settings.highest_hz:
            samples = sosfilt(
                cheby2(12, 90, self.settings.highest_hz, fs=rate, output="sos"), samples
            )
        samples = samples * _LOUDNESS / (samples.std() + SILENCE)
        firsts = np.linspace(0, max(len(samples) - length, 0), count).astype(int)
        views = [np.resize(samples[first:], length).astype(np.float32) for first in firsts]
        # Whisper pads to 30 s, which its first layers do not need.
        is_cut = isinstance(self.models, _FirstWhisperLayers)
        padded = length if is_cut else getattr(self._processor, "n_samples", length)
        options = {"max_length": length} if is_cut else {}
        tokens = self._tokens(
            self._processor(views, sampling_rate=rate, return_tensors="pt", **options)
        )
        edges = np.minimum(firsts[:, None] + (0, length), len(samples))
        return {
            "vectors": _pooled(tokens[:, : math.ceil(tokens.shape[1] * length / padded)]),
            "seconds": (sound.start_seconds + edges / rate).astype(np.float32),
        }

    def _tokens(self, inputs: Any) -> torch.Tensor:
        """(batch, tokens, width) from the chosen layer."""
        layer, inputs = self.settings.layer, inputs.to(self.device)
        with hardware.mixed_precision(self.device):
            if isinstance(self.models, _FirstWhisperLayers):
                return self.models(inputs["input_features"]).float().cpu()
            # V-JEPA's predictor only serves its training.
            options = {"skip_predictor": True} if hasattr(self.models, "predictor") else {}
            output = self.models(**inputs, output_hidden_states=layer != -1, **options)
        if layer != -1 and not -len(output.hidden_states) <= layer < len(output.hidden_states):
            last = len(output.hidden_states) - 1
            raise DancerecError(f"{self.settings.model} has the layers 0 to {last}, not {layer}.")
        tokens = output.last_hidden_state if layer == -1 else output.hidden_states[layer]
        return (tokens.flatten(2).mT if tokens.ndim > 3 else tokens).float().cpu()

    @cached_property
    def _processor(self) -> Any:
        try:
            return load_pretrained(_PROCESSORS[self.settings.kind], self.weights[0])
        except (OSError, ValueError) as error:
            model, kind = self.settings.model, self.settings.kind
            raise DancerecError(f"{model} does not open as a {kind} model: {error}") from None

    @cached_property
    def _pixels(self) -> int:
        crops = getattr(self._processor, "do_center_crop", False)
        own = dict(self._processor.crop_size if crops else self._processor.size)
        return self.settings.size or own.get("height") or own["shortest_edge"]

    @cached_property
    def _frames(self) -> int:
        config = json.loads((self.weights[0].fetch() / "config.json").read_text())
        own = config.get("num_frames") or config.get("frames_per_clip")
        return self.settings.frames or own or _ROWS

    @property
    def _sample_rate(self) -> int:
        return self._processor.sampling_rate


class _FirstWhisperLayers(torch.nn.Module):
    """They hear the music, where later ones hear words. Unlike the whole, they take any length."""

    def __init__(self, encoder: Any, count: int) -> None:
        super().__init__()
        gelu = torch.nn.GELU()
        self.stem = torch.nn.Sequential(encoder.conv1, gelu, encoder.conv2, gelu)
        self.positions, self.layers = encoder.embed_positions.weight, encoder.layers[:count]

    def forward(self, spectrograms: torch.Tensor) -> torch.Tensor:
        tokens = self.stem(spectrograms).mT
        tokens = tokens + self.positions[: tokens.shape[1]]
        for layer in self.layers:
            tokens = layer(tokens, None)
        return tokens


def _pooled(tokens: torch.Tensor) -> np.ndarray:
    rows = torch.nn.functional.adaptive_avg_pool1d(tokens.mT, _ROWS).mT
    return rows.half().contiguous().numpy()
