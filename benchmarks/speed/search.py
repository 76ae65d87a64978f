"""The fusion's search on Ray Tune, beside scikit-learn's."""

import time
import warnings
from functools import partial

import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import RandomizedSearchCV
from sklearn.svm import SVC

from benchmarks.speed.bench import CORES, Bench
from benchmarks.speed.scores import made_up_scores
from benchmarks.speed.sheet import Line, seconds
from dancerec.classifiers.svm import Candidate, max_iterations
from dancerec.config.settings import SearchSettings
from dancerec.corpus.folds import make_folds
from dancerec.fusion.search import search_svms

_VECTORS, _CLASSES = 1105, 16
_LINE = Line(
    "the 500 by 10 search, with successive halving", "scikit-learn's RandomizedSearchCV", 8, "s"
)


def measure(bench: Bench) -> None:
    """Ours runs whole in each round. The rival takes minutes, so each round runs a share of it."""
    settings, labels = SearchSettings(), np.arange(_VECTORS) % _CLASSES
    vectors = made_up_scores(labels, _CLASSES, (2.0, 1.5), seed=0).reshape(_VECTORS, -1)
    folds = make_folds(labels, np.arange(_VECTORS), settings.folds, seed=0)
    scores: dict[Candidate, float] = {}

    def rival(candidates: list[Candidate]) -> None:
        grid = [{name: [value] for name, value in _parameters(one).items()} for one in candidates]
        search = RandomizedSearchCV(
            SVC(max_iter=max_iterations(_VECTORS)),
            grid,
            n_iter=len(grid),
            cv=[tuple(map(np.flatnonzero, fold)) for fold in folds],
            n_jobs=CORES,
            refit=False,
        )
        with warnings.catch_warnings(action="ignore"):
            results = search.fit(vectors, labels).cv_results_
        for one in candidates:
            scores[one] = results["mean_test_score"][results["params"].index(_parameters(one))]

    for number in bench.rounds:
        with bench.cluster() as cluster:
            started = time.perf_counter()
            tried = search_svms(vectors, labels, folds, settings, 0, partial(cluster.search, ""))
            ours = time.perf_counter() - started
        share = list(tried)[number :: len(bench.rounds)]
        rival(share[:1])  # starts its processes
        theirs = seconds(rival, share) * len(tried) / len(share)
        bench.sheet.compare(_LINE, ours=ours, theirs=theirs)
    get_reusable_executor().shutdown()
    behind = 100 * (max(scores.values()) - scores[max(tried, key=lambda one: tried[one] or 0)])
    bench.sheet.note("points that our winner is behind scikit-learn's (target 0.5)", behind)


def _parameters(candidate: Candidate) -> dict[str, object]:
    return candidate._asdict() | {"gamma": candidate.gamma or "scale"}
