"""The streams' logits added up, each trusted as far as held-out clips bear out.

Scores are (clips, streams, classes) logits. A stream that a clip has no input for is all NaN.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from dancerec.classifiers.calibration import soft_targets

_MAX_LOGITS = 300_000  # a handful of weights needs no more


@dataclass(frozen=True)
class WeightedFusion:
    """Each subset of the streams has weights of its own, so any may be missing."""

    weights: np.ndarray  # (2 ** streams, streams + 1); the last column is the prior's
    log_prior: np.ndarray  # (classes,) how common each is among the training clips

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> "WeightedFusion":
        _, streams, classes = scores.shape
        log_prior = np.log(np.bincount(labels, minlength=classes) + 1.0)
        chosen = np.random.default_rng(0).permutation(len(labels))[: _MAX_LOGITS // classes]
        terms, has = _terms(scores[chosen], log_prior), present(scores[chosen])
        weights = np.zeros((2**streams, streams + 1))
        for subset in range(1, len(weights)):
            members = (subset >> np.arange(streams) & 1).astype(bool)
            clips, columns = has[:, members].any(axis=1), np.append(members, True)
            weights[subset, columns] = _likeliest(terms[clips][:, columns], labels[chosen][clips])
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


def _likeliest(terms: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weights under which the labels are most likely."""
    _, count, classes = terms.shape
    wanted = soft_targets(labels, classes)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(weights @ terms, axis=1)
        return -np.sum(wanted * logs), np.einsum("nc,nsc->s", np.exp(logs) - wanted, terms)

    # Never quite zero, since a stream may be all that some clip has.
    bounds = [(0.01, 100)] * (count - 1) + [(0, 1)]
    return minimize(loss, np.append(np.ones(count - 1), 0), jac=True, bounds=bounds).x
