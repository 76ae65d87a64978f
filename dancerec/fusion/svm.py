"""The paper's SVM: its search space, and a fitted one as plain arrays that give probabilities."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

_MAX_MARGINS = 50_000_000


class Candidate(NamedTuple):
    kernel: str
    C: float
    gamma: float | None  # the linear kernel has none


def draw_candidates(count: int, seed: int) -> list[Candidate]:
    """Table 1 of the paper. Its ranges span decades, so they are drawn on a log scale."""
    rng = np.random.default_rng(seed)
    kernels = rng.choice(["rbf", "linear", "poly"], count).tolist()
    costs, gammas = (10 ** rng.uniform((-2, -3), (1, 1), (count, 2))).T.tolist()
    return [
        Candidate(kernel, cost, None if kernel == "linear" else gamma)
        for kernel, cost, gamma in zip(kernels, costs, gammas, strict=True)
    ]


def _fit(candidate: Candidate, vectors: np.ndarray, labels: np.ndarray) -> SVC:
    # A polynomial kernel with a large gamma may otherwise never converge.
    kernel, cost, gamma = candidate
    svc = SVC(kernel=kernel, C=cost, gamma=gamma or 1.0, max_iter=20 * len(labels) + 1000)
    with warnings.catch_warnings(), config_context(skip_parameter_validation=True):
        warnings.simplefilter("ignore", ConvergenceWarning)
        return svc.fit(vectors, labels)


def _held_out(labels: np.ndarray, folds: np.ndarray) -> list[np.ndarray]:
    """Each fold's mask, unless what is left without it has one class only."""
    masks = (folds == fold for fold in np.unique(folds))
    return [mask for mask in masks if len(np.unique(labels[~mask])) > 1]


def cross_validate(
    candidate: Candidate, vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Each clip's class by the SVM of the other folds."""
    predicted = np.full(len(labels), -1)
    for held in _held_out(labels, folds):
        predicted[held] = _fit(candidate, vectors[~held], labels[~held]).predict(vectors[held])
    return predicted


@dataclass(frozen=True)
class Svm:
    """One against one, in LIBSVM's layout."""

    candidate: Candidate
    support: np.ndarray  # (vectors, width)
    support_classes: np.ndarray  # (vectors,) ascending
    coefficients: np.ndarray  # (classes seen - 1, vectors)
    intercepts: np.ndarray  # (pairs,)
    classes: int
    sharpness: float = 1.0  # turns a margin into log odds

    @classmethod
    def fit(
        cls,
        candidate: Candidate,
        vectors: np.ndarray,
        labels: np.ndarray,
        folds: np.ndarray,
        classes: int,
    ) -> "Svm":
        """Fitted on all clips, with its sharpness chosen on margins of held-out ones."""

        def on(mask: np.ndarray | slice) -> Svm:
            return cls.of(candidate, _fit(candidate, vectors[mask], labels[mask]), classes)

        # Margins take the square of the classes for each clip, so many classes get fewer clips.
        sampled = np.arange(len(labels)) % (len(labels) * classes**2 // _MAX_MARGINS + 1) == 0
        held_out = [
            (on(~held).margins(vectors[held & sampled]), labels[held & sampled])
            for held in _held_out(labels, folds)
            if (held & sampled).any()
        ]
        doubt = 1 / (len(labels) + 2)  # keeps it finite when every clip is right

        def loss(log_sharpness: float) -> float:
            total = 0.0
            for margins, truth in held_out:
                logs = _couple(margins * np.exp(log_sharpness))
                total -= logs[np.arange(len(truth)), truth].sum() + doubt * logs.mean(axis=1).sum()
            return total

        log_sharpness = minimize_scalar(loss, bounds=(-12, 8), options={"xatol": 0.01}).x
        return replace(on(slice(None)), sharpness=float(np.exp(log_sharpness)))

    @classmethod
    def of(cls, candidate: Candidate, svc: SVC, classes: int) -> "Svm":
        sign = -1 if len(svc.classes_) == 2 else 1  # scikit-learn flips the two-class case
        return cls(
            candidate,
            svc.support_vectors_,
            np.repeat(svc.classes_, svc.n_support_),
            sign * svc.dual_coef_,
            sign * svc.intercept_,
            classes,
        )

    def margins(self, vectors: np.ndarray) -> np.ndarray:
        """(clips, classes, classes): by how much the row's class beats the column's."""
        kernel, _, gamma = self.candidate
        similarity = pairwise_kernels(
            vectors, self.support, kernel, filter_params=True, gamma=gamma, degree=3, coef0=0
        )
        seen = np.unique(self.support_classes)
        masks = (self.support_classes == label for label in seen)
        sums = np.stack([similarity[:, m] @ self.coefficients[:, m].T for m in masks], axis=1)
        first, second = np.triu_indices(len(seen), 1)
        pairs = sums[:, first, second - 1] + sums[:, second, first] + self.intercepts
        # A class without a support vector loses to each that has one.
        known = np.isin(np.arange(self.classes), seen) * 1.0
        margins = np.tile(known[:, None] - known, (len(vectors), 1, 1))
        margins[:, seen[first], seen[second]] = pairs
        margins[:, seen[second], seen[first]] = -pairs
        return margins

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        return np.exp(_couple(self.margins(vectors) * self.sharpness))


def _couple(log_odds: np.ndarray) -> np.ndarray:
    """Pairwise log odds -> log probabilities, since 1 / p_i is the sum of p_j / p_i over j."""
    return log_softmax(-logsumexp(-log_odds, axis=2), axis=1)
