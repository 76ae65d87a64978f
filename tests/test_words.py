import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import matrix_power
from scipy.spatial.distance import cdist

from dancerec.classifiers.kernel_ridge import HELD_OUT
from dancerec.config.job_files import load_settings
from dancerec.errors import UsageError
from dancerec.streams.words import COSTS, Words
from dancerec.streams.words.encodings import TABLE_2, Graph, Vocabulary
from tests.examples import fitted, stored_examples

seeds, gammas = st.integers(0, 10**6), st.floats(0.2, 5)


def restricted_walk(nodes, through, gamma, power):
    """The paper's K times K_R to the p - 1, normalised by its equation 6."""
    kernel = np.exp(-gamma * cdist(nodes, nodes, "sqeuclidean"))
    restricted = kernel * (np.arange(len(nodes)) < through)[:, None]
    walked = kernel @ matrix_power(restricted, power - 1)
    return walked / np.sqrt(np.outer(walked.diagonal(), walked.diagonal()))


@given(seeds, gammas, st.integers(1, 8))
def test_the_graph_of_words_is_equations_5_and_6(seed, gamma, power):
    words, points = np.split(np.random.default_rng(seed).random((16, 3)), [7])
    expected = restricted_walk(np.vstack([words, points]), 7, gamma, power)[7:, :7]
    np.testing.assert_allclose(Graph(words, gamma).walk(points, [power])[0], expected, atol=1e-7)


@given(seeds, gammas, st.integers(2, 8))
def test_the_walk_through_the_large_codebook_is_equations_9_and_6(seed, gamma, power):
    nodes = np.random.default_rng(seed).random((20, 3))
    large, small, points = np.split(nodes, [9, 13])
    expected = restricted_walk(nodes, 9, gamma, power)[13:, 9:13]
    found = Graph(large, gamma).walk(points, [power], small)[0]
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_one_step_cannot_go_through_a_codebook():
    words = np.eye(3)
    with pytest.raises(ValueError, match="at least 2"):
        Graph(words, 1).walk(words, [1], words[:2])
    with pytest.raises(UsageError, match="at least 2"):
        load_settings(assignments=["words.encoding=through", "words.power=1"])


def test_high_powers_and_far_points_neither_overflow_nor_vanish():
    words = np.random.default_rng(0).random((300, 4))
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        [block] = Graph(words, 0.5).walk(np.vstack([words[:5], np.full(4, 100)]), [1000])
    np.testing.assert_allclose(block, 1)


def test_every_row_of_the_papers_table_gives_a_histogram():
    small, large, points = np.split(np.random.default_rng(0).random((90, 3)), [5, 30])
    histograms = Vocabulary(small, large, 5).histograms(points, TABLE_2)
    assert (len(histograms), COSTS[0], COSTS[-1]) == (17, 2**-10, 2**20)
    assert [len(one) for one in histograms.values()] == [5, 25] + [5] * 5 + [25] * 5 + [5] * 5
    assert [one.sum() for one in histograms.values()] == pytest.approx([1] * 17)
    nearest = np.bincount(cdist(points, small).argmin(axis=1), minlength=5) / 60
    np.testing.assert_allclose(histograms[str(TABLE_2[0])], nearest, rtol=1e-6)


def moving(label, rng, tracks=60):
    """Each class draws on its own mixture of the same four kinds of trajectory."""
    kinds = rng.choice(4, tracks, p=np.roll([0.55, 0.15, 0.15, 0.15], label))
    histograms = np.repeat(np.eye(4)[kinds] * 80, 99, axis=1) + rng.integers(0, 40, (tracks, 396))
    arrays = {
        "shapes": np.zeros((tracks, 30), "f2"),
        "histograms": histograms.astype("u1"),
        "frames": np.arange(tracks),
    }
    return {"trajectories": arrays}


@pytest.mark.parametrize("exact_clips", [100, 15])
def test_words_learn_with_the_exact_kernel_and_beyond_it(exact_clips, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(45) % 3
    changes = f"words={{small: 4, large: 12, power: 2, exact_clips: {exact_clips}}}"
    train = stored_examples(tmp_path, [moving(label, rng) for label in labels], labels)
    state, score = fitted(Words(load_settings(assignments=[changes])), train, 3)
    assert ("svm" in state) == (exact_clips > 45)
    assert np.mean(state[HELD_OUT].argmax(axis=1) == labels) > 0.9
    assert np.mean(score([moving(n, rng) for n in labels]).logits.argmax(axis=1) == labels) > 0.9
    assert np.isfinite(score([moving(0, rng, tracks=0)]).logits).all()  # nothing moves
