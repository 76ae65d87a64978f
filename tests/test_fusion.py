import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

from dancerec.classifiers.svm import Candidate, Svm
from dancerec.config.settings import SearchSettings, Settings
from dancerec.corpus.folds import make_folds
from dancerec.evaluation import metrics
from dancerec.fusion import fit_fusion
from dancerec.fusion import vectors as vectors_of
from dancerec.fusion.search import draw_candidates, search_svms
from dancerec.fusion.spare import find_spare
from dancerec.fusion.weighted import WeightedFusion
from dancerec.streams import make_streams


def here(title, evaluate, trials):
    return list(map(evaluate, trials))


def fuse(scores, labels, groups=None, candidates=15):
    groups = np.arange(len(labels)) if groups is None else groups
    settings = Settings().changed({"search.candidates": candidates})
    return fit_fusion(scores, labels, make_folds(labels, groups, 10, seed=0), settings, here)


def noisy_scores(labels, strengths, seed):
    signal = np.eye(labels.max() + 1)[labels][:, None] * np.array(strengths)[:, None]
    return signal + np.random.default_rng(seed).normal(size=signal.shape)


def test_candidates_cover_the_papers_ranges():
    candidates = draw_candidates(500, seed=0)
    costs, gammas = [c.C for c in candidates], [c.gamma for c in candidates if c.gamma]
    assert {candidate.kernel for candidate in candidates} == {"rbf", "linear", "poly"}
    assert 0.01 <= min(costs) < 0.02 < 8 < max(costs) <= 10
    assert 0.001 <= min(gammas) < 0.002 < 8 < max(gammas) <= 10


@given(st.integers(0, 10**6), st.sets(st.integers(0, 5), min_size=2))
def test_plain_arrays_give_scikit_learns_margins(seed, classes):
    rng = np.random.default_rng(seed)
    [candidate] = draw_candidates(1, seed)
    classes = sorted(classes)
    vectors, labels = rng.normal(size=(30, 4)), np.resize(classes, 30)
    svc = SVC(kernel=candidate.kernel, gamma=candidate.gamma or 1, decision_function_shape="ovo")
    svm = Svm.of(candidate, svc.fit(vectors, labels), vectors, classes=6)
    first, second = np.array(classes)[np.array(np.triu_indices(len(classes), 1))]
    expected = svc.decision_function(vectors).reshape(30, -1) * (-1 if len(classes) == 2 else 1)
    np.testing.assert_allclose(svm.margins(vectors)[:, first, second], expected, atol=1e-6)
    np.testing.assert_allclose(np.exp(svm.log_probabilities(vectors)).sum(axis=1), 1)
    assert (svm.classify(vectors) == svc.predict(vectors)).all()


@pytest.mark.parametrize("method", ["weighted", "svm"])
def test_fusion_beats_its_streams_and_knows_how_sure_it_is(method):
    labels, unseen = np.arange(300) % 4, np.arange(2000) % 4
    fusion, _ = fuse(noisy_scores(labels, [1.5, 1.5], 0), labels)
    scores = noisy_scores(unseen, [1.5, 1.5], 1)
    probabilities = fusion.probabilities(scores)[method]
    accuracy = np.mean(probabilities.argmax(axis=1) == unseen)
    assert accuracy > np.mean(scores[:, 0].argmax(axis=1) == unseen) + 0.08
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


def test_the_svm_is_chosen_where_only_it_can_win():
    labels = np.arange(120) % 3
    swapped = noisy_scores(np.array([0, 2, 1])[labels], [4], 0)
    assert fuse(swapped, labels)[0].method == "svm"
    assert fuse(noisy_scores(labels, [2, 0], 0), labels)[0].method == "weighted"


def test_a_missing_stream_leaves_the_answer_to_the_others():
    labels = np.arange(90) % 3
    scores = noisy_scores(labels, [8, 0], 0)
    fusion, _ = fuse(scores, labels)
    scores[:, 0] = np.nan
    for probabilities in fusion.probabilities(scores).values():
        assert (probabilities.argmax(axis=1) == scores[:, 1].argmax(axis=1)).all()


def test_folds_shrink_to_the_groups_and_say_so(caplog):
    labels = np.arange(60) % 2
    with caplog.at_level("INFO", "dancerec"):
        _, summary = fuse(noisy_scores(labels, [3], 0), labels, groups=np.arange(60) % 6)
    assert summary["folds"] == 6
    assert "too few groups for 10 folds; using 6" in caplog.text


def test_figures_on_a_worked_example():
    figures = metrics.score(list("aaab"), list("aabb"), list("1234"), [0.95, 0.95, 0.55, 0.55])
    assert (figures["accuracy"], figures["precision"]) == (0.75, 0.75)
    assert figures["recall"] == pytest.approx(5 / 6)
    assert figures["balanced_accuracy"] == pytest.approx(5 / 6)
    assert figures["calibration_error"] == pytest.approx(0.05)
    assert figures["f1"] == pytest.approx({"a": 0.8, "b": 2 / 3})


def test_intervals_count_groups_and_not_clips():
    right = np.arange(139) < 107  # the paper's 77.0%
    assert metrics.interval(right, range(139)) == pytest.approx([0.69, 0.84], abs=0.01)
    copies = metrics.interval(right.repeat(10), np.arange(139).repeat(10))
    assert copies == pytest.approx(metrics.interval(right, range(139)))
    assert metrics.interval(np.ones(20, bool), range(20)) == pytest.approx([0.84, 1], abs=0.01)


def test_a_gain_is_more_than_chance_only_over_many_groups():
    assert metrics.p_value(np.ones(12), range(12)) < 0.01
    assert metrics.p_value(np.ones(12), [0, 1] * 6) == pytest.approx(0.5, abs=0.05)
    assert metrics.p_value(np.zeros(12), range(12)) == 1


def test_useless_streams_do_not_drag_the_fusion_down():
    labels, unseen = np.arange(100) % 4, np.arange(4000) % 4
    loud = np.array([1, 9, 9, 9])[:, None]
    fusion, _ = fuse(noisy_scores(labels, [2, 0, 0, 0], 0) * loud, labels)
    scores = noisy_scores(unseen, [2, 0, 0, 0], 1) * loud
    alone = np.mean(scores[:, 0].argmax(axis=1) == unseen)
    assert np.mean(fusion.probabilities(scores)["model"].argmax(axis=1) == unseen) > alone - 0.02


def test_a_stream_that_another_overshadows_is_calibrated_when_it_is_left_alone():
    labels, unseen = np.arange(600) % 3, np.arange(3000) % 3

    def scores(labels, seed):
        strong = noisy_scores(labels, [2.5], seed)
        return np.hstack([strong, strong + noisy_scores(labels, [0], seed + 9)])

    fusion, _ = fuse(scores(labels, 0), labels)
    alone = scores(unseen, 1)
    alone[:, 0] = np.nan
    probabilities = fusion.probabilities(alone)["model"]
    right = probabilities.argmax(axis=1) == unseen
    assert right.mean() > 0.75
    assert metrics.calibration_error(right, probabilities.max(axis=1)) < 0.05


def test_a_clip_is_unfamiliar_only_by_a_sense_that_tells_the_classes():
    labels = np.arange(90) % 3
    scores = noisy_scores(labels, [8, 0], 0)
    fusion, _ = fuse(scores, labels)
    novelty = np.array([[0, 0], [5, 0], [0, 5]])
    apart, alike = np.array([False, True]), np.array([True, True])
    assert fusion.is_unfamiliar(scores[:3], novelty, apart).tolist() == [False, True, False]
    assert fusion.is_unfamiliar(scores[:3], novelty, alike).tolist() == [False, True, True]


def test_successive_halving_finds_about_as_good_an_svm_as_trying_every_fold():
    labels = np.arange(200) % 4
    vectors = noisy_scores(labels, [1.5, 1], 0).reshape(200, -1)
    folds = make_folds(labels, np.arange(200), 10, seed=0)
    raced, whole = (
        search_svms(vectors, labels, folds, SearchSettings(candidates=50, race=race), 0, here)
        for race in (True, False)
    )
    finishers = {candidate: score for candidate, score in raced.items() if score}
    assert len(finishers) == 3  # of 50, and then of 10
    assert finishers.items() <= whole.items()
    assert max(finishers.values()) >= max(whole.values()) - 0.02


def test_many_classes_get_a_shorter_search_and_a_fusion_that_still_gains():
    labels, unseen = np.arange(480) % 120, np.arange(1200) % 120
    fusion, summary = fuse(noisy_scores(labels, [2.5, 2.5], 0), labels, candidates=30)
    assert summary["candidates"] == 5
    scores = noisy_scores(unseen, [2.5, 2.5], 1)
    right = fusion.probabilities(scores)["model"].argmax(axis=1) == unseen
    assert right.mean() > np.mean(scores[:, 0].argmax(axis=1) == unseen) + 0.2


def test_without_successive_halving_many_classes_get_every_candidate_and_every_fold():
    labels = np.arange(240) % 60
    scores = noisy_scores(labels, [2.5], 0)
    folds = make_folds(labels, np.arange(240), 4, seed=0)
    settings = Settings().changed({"search": {"candidates": 8, "folds": 4, "race": False}})
    fusion, summary = fit_fusion(scores, labels, folds, settings, here)
    expected, _ = Svm.fit(Candidate(**summary["best"]), vectors_of(scores), labels, folds, 60)
    assert len(summary["tried"]) == 8
    assert fusion.svm.sharpness == expected.sharpness


@pytest.mark.parametrize(
    ("skills", "spare"),
    [
        (
            {"xclip": 9, "movement": 2},
            {
                "xclip": ["vision", "vision-frozen", "audio", "rhythm", "kinematics", "movement"],
                "rhythm": ["audio"],
            },
        ),
        (
            {"xclip": 1, "movement": 2, "audio": 2},
            {"xclip": ["vision", "vision-frozen", "rhythm"], "rhythm": []},
        ),
    ],
)
def test_only_streams_that_do_not_help_are_spare(skills, spare):
    streams = make_streams(Settings(streams="vision,audio,rhythm,kinematics,movement,xclip"))
    rng, labels = np.random.default_rng(0), np.arange(600) % 4
    scores = rng.normal(size=(600, len(streams), 4))
    scores[np.arange(600), :, labels] += [skills.get(name, 0) for name in streams]
    assert find_spare(WeightedFusion.fit(scores, labels), scores, labels, streams) == spare
