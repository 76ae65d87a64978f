"""The streams' logits added up, each trusted as far as held-out clips bear out.

Scores are (clips, streams, classes) logits. A stream that a clip has no input for is all NaN.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import softmax

from dancerec.classifiers.calibration import soft_targets

# With more classes than these two together, a clip is weighed on its likeliest and a sample.
_LIKELIEST, _SAMPLED = 12, 12


@dataclass(frozen=True)
class WeightedFusion:
    """Each subset of the streams has weights of its own, so any may be missing."""

    weights: np.ndarray  # (2 ** streams, streams + 1); the last column is the prior's
    log_prior: np.ndarray  # (classes,) how common each is among the training clips

    @classmethod
    def fit(
        cls, scores: np.ndarray, labels: np.ndarray, counted: np.ndarray | bool = True
    ) -> "WeightedFusion":
        _, streams, classes = scores.shape
        log_prior = np.log(np.bincount(labels, minlength=classes) + 1.0)
        terms, has = _terms(scores, log_prior), present(scores) & np.reshape(counted, (-1, 1))
        terms, offsets, wanted = _sample_classes(terms, soft_targets(labels, classes))
        weights = np.zeros((2**streams, streams + 1))
        for subset in range(1, len(weights)):
            members = (subset >> np.arange(streams) & 1).astype(bool)
            clips, columns = has[:, members].any(axis=1), np.append(members, True)
            weights[subset, columns] = _likeliest(
                terms[clips][:, columns], offsets[clips], wanted[clips][:, columns]
            )
        return cls(weights, log_prior)

    def weights_for(self, scores: np.ndarray) -> np.ndarray:
        return self.weights[present(scores) @ 2 ** np.arange(scores.shape[1])]

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        terms = _terms(scores, self.log_prior)
        return softmax(np.einsum("ns,nsc->nc", self.weights_for(scores), terms), axis=1)


def present(scores: np.ndarray) -> np.ndarray:
    return ~np.isnan(scores[:, :, 0])


def centred(scores: np.ndarray) -> np.ndarray:
    """Logits about their mean, so that a missing stream's zeros favour no class."""
    return np.nan_to_num(scores - scores.mean(axis=2, keepdims=True)).astype(float)


def _terms(scores: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    prior = np.broadcast_to(log_prior, (len(scores), 1, len(log_prior)))
    return np.concatenate([centred(scores), prior], axis=1)


def _sample_classes(terms: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
    """The terms of each clip's chosen classes; the log of how many classes each stands for; and
    the (clips, terms) that the wanted probabilities give on average, which are over all classes.
    """
    clips, _, classes = terms.shape
    means = np.einsum("nsc,nc->ns", terms, wanted)
    if classes <= 2 * (_LIKELIEST + _SAMPLED):
        return terms, np.zeros((clips, classes)), means
    # A class that any one stream favours may lead in some subset of them.
    spreads = terms[:, :-1].std(axis=2, keepdims=True) + 1e-9
    order = np.argsort(
        -np.exp(2 * terms[:, :-1] / spreads).sum(axis=1) - 1e99 * (wanted > 0.5), axis=1
    )
    edges = np.geomspace(_LIKELIEST, classes, _SAMPLED + 1).round().astype(int)
    sampled = np.random.default_rng(0).integers(edges[:-1], edges[1:], (clips, _SAMPLED))
    chosen = np.hstack([order[:, :_LIKELIEST], np.take_along_axis(order, sampled, axis=1)])
    offsets = np.tile(np.log(np.append(np.ones(_LIKELIEST), np.diff(edges))), (clips, 1))
    return np.take_along_axis(terms, chosen[:, None], axis=2), offsets, means


def _likeliest(terms: np.ndarray, offsets: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The weights under which the labels are most likely."""
    count, target = terms.shape[1], wanted.sum(axis=0)
    flat = terms.swapaxes(0, 1).reshape(count, offsets.size)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (weights @ flat).reshape(offsets.shape) + offsets
        peaks = logits.max(axis=1, keepdims=True)
        totals = (odds := np.exp(logits - peaks)).sum(axis=1, keepdims=True)
        gradient = flat @ (odds / totals).ravel() - target
        return (np.log(totals) + peaks).sum() - weights @ target, gradient

    # Never quite zero, since a stream may be all that some clip has.
    bounds, start = [(0.01, 100)] * (count - 1) + [(0, 1)], np.append(np.ones(count - 1), 0)
    return scipy.optimize.minimize(loss, start, jac=True, bounds=bounds).x
