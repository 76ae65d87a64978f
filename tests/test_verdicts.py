from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dancerec.config import Settings
from dancerec.verdicts import Judge, Verdict


@given(st.integers(2, 30), st.integers(1, 9), st.integers(0, 99))
def test_a_recordings_answer_is_the_mean_of_its_windows(classes, windows, seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(classes), windows)
    predictor = SimpleNamespace(
        identity="",
        settings=Settings().changed({"windows.length": 4}),
        classes=[str(number) for number in range(classes)],
        probabilities=lambda rows: [{"model": row} for row in rows],
    )
    judge, mean = Judge(predictor), probabilities.mean(axis=0)
    label, confidence = Verdict.pool(judge.verdicts(judge(probabilities))).answer
    assert label == str(mean.argmax())
    assert confidence == pytest.approx(mean.max())
