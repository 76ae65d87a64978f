"""Frozen pretrained models as features. Each is one row here, or one entry in a job file."""

import json
import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dancerec.config.settings import BackboneSettings
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays, NetworkFeature, middle_of
from dancerec.features.framing import dancers_square
from dancerec.features.views import Views, per_clip, spread_views, views_for
from dancerec.features.weights import hub_weights
from dancerec.media.source import SILENCE, Contents, Frames, Request, Sound, SoundRequest
from dancerec.utils.jit import compile_librosa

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


def backbone(settings: BackboneSettings) -> "Backbone":
    is_whisper = settings.kind == "sound" and settings.model.startswith("openai/whisper-")
    return (_FirstLayersOfWhisper if is_whisper and settings.layer >= 0 else Backbone)(settings)


class Backbone(NetworkFeature):
    """`vectors` is (views, rows, width) float16."""

    def __init__(self, settings: BackboneSettings) -> None:
        super().__init__(settings)
        self.settings, self.hears = settings, settings.kind == "sound"
        model, revision = settings.model, settings.revision
        name = model if os.path.isabs(model) else f"{model.replace('/', '--')}@{revision}"
        self.weights = (hub_weights(name, model, revision),)

    def load_models(self) -> Any:
        network = self._load("AutoModel", use_safetensors=True)
        if network.config.is_encoder_decoder:
            network = network.get_encoder()
        tower = "audio_model" if self.hears else "vision_model"  # of one that also reads text
        return getattr(network, tower, network).eval().to(self.device)

    def request(self, contents: Contents, start: float, end: float) -> Request | None:
        most = self.settings.max_views
        if self.hears:
            stretch = middle_of(start, end, most * _SOUND_VIEW_SECONDS)
            return SoundRequest(*stretch, self._sample_rate) if contents.has_audio else None
        if not contents.layers:
            return None
        views = views_for(end - start, most)
        return spread_views(contents, start, end, (views, self._frames), self._pixels)

    def prepare(self, media: Frames | Sound) -> Views | None:
        if isinstance(media, Frames):
            squares = [dancers_square(view, self._pixels) for view in media.pool[media.positions]]
            return Views(np.stack(squares), media.seconds)
        samples, rate = media.samples, self._sample_rate
        if np.abs(samples).max() < SILENCE:
            return None
        count = math.ceil(len(samples) / rate / _SOUND_VIEW_SECONDS - 0.01) or 1
        length = _SOUND_VIEW_SECONDS * rate  # always, since a model's vectors vary with the length
        if highest := self.settings.highest_hz:
            from scipy.signal import cheby2, sosfilt

            samples = sosfilt(cheby2(12, 90, highest, fs=rate, output="sos"), samples)
        samples = samples * _LOUDNESS / (samples.std() + SILENCE)
        firsts = np.linspace(0, max(len(samples) - length, 0), count).astype(int)
        views = np.array([np.resize(samples[first:], length) for first in firsts], np.float32)
        edges = np.minimum(firsts[:, None] + (0, length), len(samples))
        return Views(views, media.start_seconds + edges / rate)

    def compute_batch(self, clips: Sequence[Views | None]) -> list[Arrays | None]:
        return per_clip(self._embed, clips)

    def _embed(self, views: np.ndarray) -> Arrays:
        from dancerec.networks.speedups import in_batches

        def pooled(numbers: Any) -> Any:
            batch, kind = views[numbers.tolist()], self.settings.kind
            options: dict[str, Any] = {"do_resize": False, "do_center_crop": False}
            options = {"sampling_rate": self._sample_rate} if self.hears else options
            inputs = list(np.concatenate(batch) if kind == "picture" else batch)
            tokens = self._tokens(self._processor(inputs, return_tensors="pt", **options))
            if kind == "picture":
                return tokens.mean(dim=1).unflatten(0, (len(batch), -1))
            padded = getattr(self._processor, "n_samples", batch.shape[1])  # as Whisper does
            return _pooled(tokens[:, : math.ceil(tokens.shape[1] * batch.shape[1] / padded)])

        return {"vectors": in_batches(pooled, self.device, 8, np.arange(len(views)))[0]}

    def _tokens(self, inputs: Any) -> Any:
        """(batch, tokens, width) from the chosen layer."""
        layer = self.settings.layer
        # V-JEPA's predictor only serves its training.
        options = {"skip_predictor": True} if hasattr(self.models, "predictor") else {}
        output = self.models(**inputs.to(self.device), output_hidden_states=layer != -1, **options)
        if layer != -1:
            self._require_layer(len(output.hidden_states))
        tokens = output.last_hidden_state if layer == -1 else output.hidden_states[layer]
        return (tokens.flatten(2).mT if tokens.ndim > 3 else tokens).float()

    def _require_layer(self, count: int) -> None:
        if not -count <= (layer := self.settings.layer) < count:
            raise DancerecError(
                f"{self.settings.model} has the layers 0 to {count - 1}, not {layer}."
            )

    def _load(self, class_name: str, **options: bool) -> Any:
        """`transformers.<class_name>.from_pretrained`, from disk and without its chatter."""
        import transformers
        from transformers.utils import logging as chatter

        verbosity, has_bars = chatter.get_verbosity(), chatter.is_progress_bar_enabled()
        chatter.set_verbosity_error()
        chatter.disable_progress_bar()
        try:
            return getattr(transformers, class_name).from_pretrained(
                self.weights[0].fetch(), local_files_only=True, trust_remote_code=False, **options
            )
        finally:
            chatter.set_verbosity(verbosity)
            if has_bars:
                chatter.enable_progress_bar()

    @cached_property
    def _processor(self) -> Any:
        try:
            return self._load(_PROCESSORS[self.settings.kind])
        except (OSError, ValueError) as error:
            model, kind = self.settings.model, self.settings.kind
            raise DancerecError(f"{model} does not open as a {kind} model: {error}") from None

    @cached_property
    def _config(self) -> dict[str, Any]:
        return json.loads((self.weights[0].fetch() / "config.json").read_text())

    @cached_property
    def _pixels(self) -> int:
        crops = getattr(self._processor, "do_center_crop", False)
        own = dict(self._processor.crop_size if crops else self._processor.size)
        return self.settings.size or own.get("height") or own["shortest_edge"]

    @property
    def _frames(self) -> int:
        own = self._config.get("num_frames") or self._config.get("frames_per_clip")
        return self.settings.frames or own or _ROWS

    @property
    def _sample_rate(self) -> int:
        return self._processor.sampling_rate


class _FirstLayersOfWhisper(Backbone):
    _sample_rate = 16_000

    def load_models(self) -> Any:
        from dancerec.networks.layers import pretrained
        from dancerec.networks.whisper import FirstWhisperLayers

        self._require_layer(self._config["encoder_layers"] + 1)
        shape = self.settings.layer, self._config["d_model"], self._config["num_mel_bins"]
        folder, prefixes = self.weights[0].fetch(), {"": "model.encoder."}
        return pretrained(lambda: FirstWhisperLayers(*shape), folder, self.device, prefixes)

    def prepare(self, media: Frames | Sound) -> Views | None:
        import librosa

        if not (views := super().prepare(media)):
            return None
        compile_librosa()
        power = (
            np.abs(librosa.stft(views.inputs, n_fft=400, hop_length=160, pad_mode="reflect")) ** 2
        )
        bands = librosa.filters.mel(
            sr=self._sample_rate, n_fft=400, n_mels=self._config["num_mel_bins"]
        )
        levels = np.log10(np.maximum(bands @ power[..., :-1], 1e-10))
        levels = np.maximum(levels, levels.max(axis=(1, 2), keepdims=True) - 8)
        return views._replace(inputs=levels / 4 + 1)

    def _embed(self, views: np.ndarray) -> Arrays:
        from dancerec.networks.speedups import in_batches

        size = 2 if self.device == "cpu" else 256
        return {
            "vectors": in_batches(lambda x: _pooled(self.models(x)), self.device, size, views)[0]
        }


def _pooled(tokens: Any) -> Any:
    from torch.nn.functional import adaptive_avg_pool1d

    return adaptive_avg_pool1d(tokens.float().mT, _ROWS).mT
