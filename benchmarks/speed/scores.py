"""Made-up streams' scores, for timing the fusion at sizes for which there are no clips."""

from collections.abc import Sequence

import numpy as np


def made_up_scores(
    labels: np.ndarray, classes: int, skills: Sequence[float], seed: int
) -> np.ndarray:
    """(clips, streams, classes): noise, plus `skill` for the class and half for a lookalike."""
    rng, clips = np.random.default_rng(seed), np.arange(len(labels))
    scores = rng.standard_normal((len(labels), len(skills), classes), np.float32)
    for stream, skill in enumerate(skills):
        scores[clips, stream, labels] += skill
        scores[clips, stream, (labels + stream + 1) % classes] += skill / 2
    return scores
