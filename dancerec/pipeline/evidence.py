"""What the report shows beyond the figures, gathered while the run still has it at hand."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from dancerec import partition
from dancerec.corpus.clip import Clip
from dancerec.distributed.cluster import Cluster
from dancerec.distributed.extract import Order
from dancerec.features.thumbnail import Thumbnail
from dancerec.fusion.weighing import evidence
from dancerec.model import Model
from dancerec.store import Stored
from dancerec.streams.base import RESULT
from dancerec.streams.network import NetworkStream
from dancerec.streams.panel import read_arrays
from dancerec.verdicts import Judged

MAPPED_CLIPS = 1500
PICTURED_MISTAKES = 1000
_PERPLEXITY = 25


def gather(
    cluster: Cluster, models: Sequence[Model], test: Judged, answerer: np.ndarray
) -> dict[str, Any]:
    """`answerer` says which of `models` judged each of the `test` clips."""
    model, clips = models[-1], [clip for clip, _ in test]
    names = sorted({*model.classes, *(clip.label or "" for clip in clips)})
    numbers = {name: number for number, name in enumerate(names)}
    truth = np.array([numbers[clip.label or ""] for clip in clips])
    predicted = np.array([numbers[verdict.answer[0]] for _, verdict in test])
    confidence = np.array([verdict.answer[1] for _, verdict in test])
    by_confidence = np.argsort(-confidence, kind="stable")
    mistakes = by_confidence[(truth != predicted)[by_confidence]][:PICTURED_MISTAKES]
    mapped = np.flatnonzero(partition.sample(truth, MAPPED_CLIPS, model.settings.seed))
    pictured = np.union1d(mistakes, mapped).tolist()
    vectors = _fused_vectors(cluster, models, [clips[n] for n in mapped], answerer[mapped])

    def votes(clip: int) -> list[Any]:
        answers = map(test[clip][1].by, model.settings.streams)
        return [answer and [numbers[answer[0]], round(answer[1], 2)] for answer in answers]

    return {
        "classes": names,
        "streams": model.settings.streams,
        "paths": [clip.path for clip in clips],
        "spans": {n: [c.start, c.end] for n, c in enumerate(clips) if c.start or c.end},
        "truth": truth.tolist(),
        "predicted": predicted.tolist(),
        "confidence": confidence.round(3).tolist(),
        "votes": {clip: votes(clip) for clip in mistakes.tolist()},
        "map": dict(zip(mapped.tolist(), _flatten(vectors, model.settings.seed), strict=False)),
        "pictures": dict(
            zip(pictured, _pictures(cluster, [clips[n] for n in pictured]), strict=True)
        ),
        "curves": {
            name: [read_arrays(member)["history"].round(4).tolist() for member in members]
            for name, members in model.panel.members.items()
            if isinstance(model.panel.streams[name], NetworkStream)
        },
    }


def _fused_vectors(
    cluster: Cluster, models: Sequence[Model], clips: Sequence[Clip], answerer: np.ndarray
) -> np.ndarray:
    """The streams' vectors side by side, each as loud as the fusion hears it."""
    streams = list(models[-1].panel.streams)
    vectors = np.zeros((len(clips), len(streams), len(models[-1].classes)), np.float32)
    for number in np.unique(answerer).tolist():
        model, own = models[number], np.flatnonzero(answerer == number)
        keys = [source.key for n in own.tolist() if (source := clips[n].source)]
        scores, _ = model.panel.combine(cluster.results(model.panel, keys).load_all(RESULT))
        heard = evidence(scores) * model.fusion.weighing.weights_for(scores)[:, :-1, None]
        vectors[own[:, None], [streams.index(name) for name in model.panel.streams]] = heard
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


def _pictures(cluster: Cluster, clips: Sequence[Clip]) -> list[str | None]:
    features = {"thumbnail": Thumbnail()}
    sources = [replace(clip.source, cut_from=None) for clip in clips if clip.source]
    keys, tables = [source.key for source in sources], cluster.work.tables(features)
    due = {
        sources[n].key: sources[n]
        for n in np.flatnonzero(Stored.find(keys, tables).lacks("thumbnail"))
    }
    orders = [Order(source, ("thumbnail",)) for source in due.values()]
    cluster.extract(orders, features, cluster.work, "Drawing thumbnails")
    found = Stored.find(keys, tables).load_all("thumbnail")
    return [base64.b64encode(one["webp"].tobytes()).decode() if one else None for one in found]
