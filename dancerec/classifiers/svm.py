"""Kernel SVMs for both papers: cross-validation, and a fitted one as plain arrays."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp

from dancerec.classifiers.calibration import fit_scale, soft_targets
from dancerec.corpus.folds import Fold

_ARRAYS = ("support", "support_classes", "coefficients", "intercepts")
_MAX_MARGINS = 20_000_000


class Candidate(NamedTuple):
    kernel: str
    C: float
    gamma: float | None  # the linear kernel has none

    def similarity(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = np.array(a, float), np.array(b, float)  # the chi2 kernel refuses read-only arrays
        if self.kernel == "chi2":
            from sklearn.metrics.pairwise import chi2_kernel

            return chi2_kernel(a, b, gamma=self.gamma)
        return self.of_products(a @ b.T, (a * a).sum(axis=1), (b * b).sum(axis=1))

    def of_products(self, products: np.ndarray, *squares: np.ndarray) -> np.ndarray:
        """The kernel, from dot products that all candidates share.

        `squares` are the two sides' squared lengths, unless those are on the diagonal.
        """
        if self.kernel == "linear":
            return products
        scaled = products * self.gamma
        if self.kernel == "poly":
            return scaled * scaled * scaled
        rows, columns = (self.gamma * one for one in squares or [products.diagonal()] * 2)
        scaled *= 2
        scaled -= rows[:, None]
        scaled -= columns
        return np.exp(scaled.clip(-80, 0, out=scaled), out=scaled)  # below, it gets slow


def cross_validate(
    cost: float, gram: np.ndarray, labels: np.ndarray, folds: Sequence[Fold]
) -> np.ndarray:
    """Each clip's class by the SVM that did not see it; -1 where no fold holds it out."""
    predicted = np.full(len(labels), -1)
    for learn, held in _with_two_classes(labels, folds):
        columns = gram[:, learn]
        predicted[held] = _vote(_fit(cost, columns[learn], labels[learn]), columns[held])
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
        folds: Sequence[Fold],
        classes: int,
    ) -> tuple["Svm", list[tuple[np.ndarray, "Svm"]]]:
        """Fitted on all clips; and for each fold, its held-out mask and the SVM of the rest.

        The sharpness is chosen on the margins of held-out clips.
        """
        gram = candidate.similarity(vectors, vectors)

        def on(mask: np.ndarray | slice) -> Svm:
            svc = _fit(candidate.C, gram[mask][:, mask], labels[mask])
            return cls.of(candidate, svc, vectors[mask], classes)

        fold_svms = [(held, on(learn)) for learn, held in _with_two_classes(labels, folds)]
        # Margins take the square of the classes for each clip, so many classes get fewer clips.
        sampled = np.arange(len(labels)) % (len(labels) * classes**2 // _MAX_MARGINS + 1) == 0
        held_out = [(svm, held & sampled) for held, svm in fold_svms if (held & sampled).any()]
        sharpness = 1.0
        if held_out:
            margins = np.vstack([svm.margins(vectors[clips]) for svm, clips in held_out])
            truth = np.concatenate([labels[clips] for _, clips in held_out])
            targets = soft_targets(truth, classes)
            sharpness, _ = fit_scale(lambda scale: _couple(margins * scale), targets, (-12, 8))
        return replace(on(slice(None)), sharpness=sharpness), [
            (held, replace(svm, sharpness=sharpness)) for held, svm in fold_svms
        ]

    @classmethod
    def of(cls, candidate: Candidate, svc: Any, vectors: np.ndarray, classes: int) -> "Svm":
        sign = -1 if len(svc.classes_) == 2 else 1  # scikit-learn flips the two-class case
        return cls(
            candidate,
            vectors[svc.support_],
            np.repeat(svc.classes_, svc.n_support_),
            sign * svc.dual_coef_,
            sign * svc.intercept_,
            classes,
        )

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name).copy(order="C") for name in _ARRAYS}

    @classmethod
    def from_arrays(
        cls, candidate: Candidate, arrays: dict[str, np.ndarray], classes: int, sharpness: float
    ) -> "Svm":
        own = {name: arrays[name] for name in _ARRAYS}
        return cls(candidate, classes=classes, sharpness=sharpness, **own)

    def margins(self, vectors: np.ndarray) -> np.ndarray:
        """(clips, classes, classes): by how much the row's class beats the column's."""
        similarity = self.candidate.similarity(vectors, self.support)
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

    def log_probabilities(self, vectors: np.ndarray) -> np.ndarray:
        return np.vstack([_couple(m * self.sharpness) for m in self._margins_in_parts(vectors)])

    def classify(self, vectors: np.ndarray) -> np.ndarray:
        """By LIBSVM's vote."""
        votes = ((margins > 0).sum(axis=2) for margins in self._margins_in_parts(vectors))
        return np.concatenate([part.argmax(axis=1) for part in votes])

    def _margins_in_parts(self, vectors: np.ndarray) -> Iterator[np.ndarray]:
        size = max(_MAX_MARGINS // self.classes**2, 1)
        return (self.margins(vectors[first:][:size]) for first in range(0, len(vectors), size))


def max_iterations(clips: int) -> int:
    """A polynomial kernel with a large gamma may otherwise never converge."""
    return 20 * clips + 1000


def _fit(cost: float, gram: np.ndarray, labels: np.ndarray) -> Any:
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import SVC

    svc = SVC(kernel="precomputed", C=cost, max_iter=max_iterations(len(labels)))
    quick = config_context(skip_parameter_validation=True, assume_finite=True)
    with warnings.catch_warnings(), quick:
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return svc.fit(gram, labels)


def _vote(svc: Any, similarity: np.ndarray) -> np.ndarray:
    from sklearn import config_context

    with config_context(assume_finite=True):
        return svc.predict(similarity)


def _with_two_classes(labels: np.ndarray, folds: Sequence[Fold]) -> list[Fold]:
    return [fold for fold in folds if len(np.unique(labels[fold.learn])) > 1]


def _couple(log_odds: np.ndarray) -> np.ndarray:
    """Pairwise log odds -> log probabilities, since 1 / p_i is the sum of p_j / p_i over j."""
    return log_softmax(-logsumexp(-log_odds, axis=2), axis=1)
