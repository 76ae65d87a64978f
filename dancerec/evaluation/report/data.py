"""What the report shows beyond the figures: the contents of report.json."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dancerec.corpus.folds import stratified_sample
from dancerec.corpus.manifest import Manifest
from dancerec.features.base import Arrays
from dancerec.fusion.weighted import centred
from dancerec.inference.model import Model
from dancerec.inference.predictions import Predictions
from dancerec.inference.suggestions import Advice
from dancerec.storage.hashed import read_arrays
from dancerec.streams.network import NetworkStream

MAPPED_CLIPS = 1500
PICTURED_MISTAKES = 1000
_PERPLEXITY = 25
_SHOWN_ADVICE = 12

Thumbnails = Callable[[Manifest], Sequence[Arrays | None]]


def report_data(
    test: Predictions, vectors_of: Callable[[Predictions], np.ndarray], thumbnails_of: Thumbnails
) -> dict[str, Any]:
    """`vectors_of` gives what the map is drawn from."""
    model, clips, (answers, confidence) = test.predictor, test.clips, test.by("model")
    streams = [name for name in model.settings.streams if name in test.methods]
    names = sorted({*model.classes, *clips["label"]})
    numbers = {name: number for number, name in enumerate(names)}
    truth, predicted = (
        np.array([numbers[n] for n in own], int) for own in (clips["label"], answers)
    )
    by_confidence = np.argsort(-confidence, kind="stable")
    mistakes = by_confidence[(truth != predicted)[by_confidence]][:PICTURED_MISTAKES]
    is_mapped = stratified_sample(truth, MAPPED_CLIPS, model.settings.seed)
    mapped = np.flatnonzero(is_mapped)
    pictured = np.union1d(mistakes, mapped)
    points = _flatten(vectors_of(test.where(is_mapped)), model.settings.seed) if len(clips) else []
    by_stream = [test.by(stream) for stream in streams]
    return {
        "classes": names,
        "streams": streams,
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
        "pictures": dict(
            zip(pictured.tolist(), _encoded(thumbnails_of(clips.take(pictured))), strict=True)
        ),
    }


def advice_data(advice: Advice, clips: Manifest, thumbnails_of: Thumbnails) -> dict[str, Any]:
    doubted = [one for one in advice.suspects if one.guess != one.label][:_SHOWN_ADVICE]
    lists: dict[str, Any] = {"to_label": advice.to_label[:_SHOWN_ADVICE], "suspects": doubted}
    paths = {one.path for own in lists.values() for one in own}
    clips = clips.where(np.array([path in paths for path in clips["path"]], bool))
    places = {(row.path, row.start, row.end): number for number, row in enumerate(clips)}
    for name, own in lists.items():
        pictures = _encoded(
            thumbnails_of(clips.take(np.array([places[one[:3]] for one in own], int)))
        )
        lists[name] = [one._asdict() | {"picture": p} for one, p in zip(own, pictures, strict=True)]
    return lists


def curves(model: Model) -> dict[str, list[Any]]:
    return {
        name: [read_arrays(member)["history"].round(4).tolist() for member in members]
        for name, members in model.ensemble.members.items()
        if isinstance(model.ensemble.streams[name], NetworkStream)
    }


def fused_vectors(
    models: Sequence[Model], folds: np.ndarray, results: Sequence[Arrays | None]
) -> np.ndarray:
    """The streams' logits side by side, each times its weight in the fusion of the clip's fold."""
    streams = list(models[-1].ensemble.streams)
    vectors = np.zeros((len(folds), len(streams), len(models[-1].classes)), np.float32)
    for fold in np.unique(folds):
        model, own = models[fold], np.flatnonzero(folds == fold)
        scores, _ = model.ensemble.combine([results[number] for number in own.tolist()])
        weighted = centred(scores) * model.fusion.weighted.weights_for(scores)[:, :-1, None]
        vectors[own[:, None], [streams.index(name) for name in model.ensemble.streams]] = weighted
    return vectors.reshape(len(folds), -1)


def _encoded(pictures: Sequence[Arrays | None]) -> list[str | None]:
    return [base64.b64encode(one["webp"].tobytes()).decode() if one else None for one in pictures]


def _flatten(vectors: np.ndarray, seed: int) -> list[list[float]]:
    """t-SNE's x and y in 0..1; nothing for a handful of clips."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    if len(np.unique(vectors, axis=0)) < 5:
        return []
    if min(vectors.shape) > 50:
        vectors = PCA(50, random_state=seed).fit_transform(vectors)
    perplexity = min(_PERPLEXITY, (len(vectors) - 1) / 3)
    points = TSNE(perplexity=perplexity, random_state=seed).fit_transform(vectors).astype(float)
    return ((points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1e-9)).round(3).tolist()
