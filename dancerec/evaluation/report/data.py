"""What the report shows beyond the figures: the contents of report.json."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from dancerec.corpus.folds import stratified_sample
from dancerec.corpus.manifest import Manifest
from dancerec.features.base import Arrays
from dancerec.fusion.weighted import centred
from dancerec.inference.model import Model
from dancerec.inference.predictions import Predictions
from dancerec.storage.hashed import read_arrays
from dancerec.streams.network import NetworkStream

MAPPED_CLIPS = 1500
PICTURED_MISTAKES = 1000
_PERPLEXITY = 25


def report_data(
    models: Sequence[Model],
    test: Predictions,
    scores_of: Callable[[Model, Sequence[str]], Sequence[Arrays | None]],
    thumbnails_of: Callable[[Manifest], Sequence[Arrays | None]],
) -> dict[str, Any]:
    """`models` has one for each fold, and then the one that is saved."""
    model, clips, (answers, confidence) = models[-1], test.clips, test.by("model")
    names = sorted({*model.classes, *clips["label"]})
    numbers = {name: number for number, name in enumerate(names)}
    truth, predicted = (np.array([numbers[n] for n in own]) for own in (clips["label"], answers))
    by_confidence = np.argsort(-confidence, kind="stable")
    mistakes = by_confidence[(truth != predicted)[by_confidence]][:PICTURED_MISTAKES]
    mapped = np.flatnonzero(stratified_sample(truth, MAPPED_CLIPS, model.settings.seed))
    pictured = np.union1d(mistakes, mapped)
    points = _flatten(_fused_vectors(models, clips.take(mapped), scores_of), model.settings.seed)
    by_stream = [test.by(stream) for stream in model.settings.streams]
    return {
        "classes": names,
        "streams": model.settings.streams,
        "paths": clips["path"].tolist(),
        "spans": {n: [c.start, c.end] for n, c in enumerate(clips) if c.start or c.end},
        "truth": truth.tolist(),
        "predicted": predicted.tolist(),
        "confidence": confidence.round(3).tolist(),
        "votes": {
            n: [own[n] and [numbers[own[n]], round(p[n], 2)] for own, p in by_stream]
            for n in mistakes.tolist()
        },
        "map": dict(zip(mapped.tolist(), points, strict=False)),
        "pictures": {
            n: picture and base64.b64encode(picture["webp"].tobytes()).decode()
            for n, picture in zip(
                pictured.tolist(), thumbnails_of(clips.take(pictured)), strict=True
            )
        },
        "curves": {
            name: [read_arrays(member)["history"].round(4).tolist() for member in members]
            for name, members in model.ensemble.members.items()
            if isinstance(model.ensemble.streams[name], NetworkStream)
        },
    }


def _fused_vectors(
    models: Sequence[Model],
    clips: Manifest,
    scores_of: Callable[[Model, Sequence[str]], Sequence[Arrays | None]],
) -> np.ndarray:
    """The streams' logits side by side, each times its weight in the fusion."""
    streams, folds = list(models[-1].ensemble.streams), clips.folds
    vectors = np.zeros((len(clips), len(streams), len(models[-1].classes)), np.float32)
    for fold in np.unique(folds):
        model, own = models[fold], np.flatnonzero(folds == fold)
        scores, _ = model.ensemble.combine(scores_of(model, clips.take(own).keys))
        weighted = centred(scores) * model.fusion.weighted.weights_for(scores)[:, :-1, None]
        vectors[own[:, None], [streams.index(name) for name in model.ensemble.streams]] = weighted
    return vectors.reshape(len(clips), -1)


def _flatten(vectors: np.ndarray, seed: int) -> list[list[float]]:
    """t-SNE's x and y in 0..1; nothing for a handful of clips."""
    if len(np.unique(vectors, axis=0)) < 5:
        return []
    if min(vectors.shape) > 50:
        vectors = PCA(50, random_state=seed).fit_transform(vectors)
    perplexity = min(_PERPLEXITY, (len(vectors) - 1) / 3)
    points = TSNE(perplexity=perplexity, random_state=seed).fit_transform(vectors).astype(float)
    return ((points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1e-9)).round(3).tolist()
