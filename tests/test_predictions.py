from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dancerec.config.settings import Settings
from dancerec.inference.predictions import Predictions, TopK
from dancerec.media.source import Source
from dancerec.storage.file import File
from tests import files


@given(st.integers(2, 30), st.integers(1, 9), st.integers(0, 99))
def test_a_recordings_answer_is_the_mean_of_its_windows(classes, windows, seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(classes), windows)
    predictor = SimpleNamespace(
        identity="",
        settings=Settings().changed({"windows.length": 4}),
        classes=[str(number) for number in range(classes)],
        probabilities=lambda clips: [
            {"model": row, "doubt": [0], "sketch": row} for row in probabilities
        ],
    )
    top, mean = TopK(predictor), probabilities.mean(axis=0)
    whole = files.manifest([Source(File("/a.mp4", 1, ""))])
    cut = whole.cut({whole.keys[0]: np.arange(windows)[:, None] + (0.0, 4.0)}, None)
    results = dict(zip(cut.keys, top([{}] * windows), strict=True))
    [label], [confidence] = Predictions.of(cut, results, top).by_recording().by("model")
    assert label == str(mean.argmax())
    assert confidence == pytest.approx(mean.max())
