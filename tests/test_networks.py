import cv2
import numpy as np
import pytest
import safetensors.torch
import torch

from dancerec.config.job_files import load_settings
from dancerec.config.settings import Settings
from dancerec.features.frames import compress, pack
from dancerec.networks.bbnn import Bbnn
from dancerec.streams.audio import Audio
from dancerec.streams.ensemble import Ensemble
from dancerec.streams.vision import Vision
from dancerec.training import trainer
from dancerec.training.trainer import Trainer, WorkerGroup, best_epoch, run_in_turn
from tests.examples import stored_examples, tones


@pytest.mark.parametrize(("classes", "parameters"), [(16, 185_840), (10, 185_642)])
def test_bbnn_has_the_published_size(classes, parameters):
    assert sum(parameter.numel() for parameter in Bbnn(classes).parameters()) == parameters


def stored(images):
    return pack([compress(image, 90) for image in images], np.zeros((1, 15)))


def played_both_ways(folder, count, name):
    """Pairs of clips that differ only in the order of their frames. Flow and pose are blank."""
    rng, clips = np.random.default_rng(len(name)), []
    blank = {
        "flow": stored(np.full((15, 75, 75, 3), 255, "u1")),
        "pose": {"keypoints": np.zeros((1, 15, 1, 17, 3), "f2")},
    }
    for _ in range(count):
        ground, (x, y), speed = rng.integers(0, 70), rng.integers(12, 28, 2), rng.uniform(2, 3)
        frames = np.full((15, 75, 75, 3), ground, "u1")
        for number, frame in enumerate(frames):
            cv2.circle(frame, (int(x + speed * number), int(y + 20)), 11, (250, 250, 250), -1)
        clips += [{"frames": stored(f), **blank} for f in (frames, frames[::-1])]
    return stored_examples(folder, clips, [0, 1] * count, name)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vision")
    changes = ["vision.epochs=1", "vision.min_steps=40", "vision.freeze_batch_norm=true"]
    stream = Vision(load_settings(preset="small", assignments=changes))
    train = played_both_ways(folder, 16, "train")
    training = Trainer(stream, train, train.where(np.zeros(32, bool)), 2, str(folder))
    training.run(WorkerGroup())
    return stream, training.checkpoints.result()


def test_the_rgb_tower_sees_which_way_time_runs(tuned, tmp_path):
    stream, state = tuned
    unseen = played_both_ways(tmp_path, 15, "unseen")
    logits, *_ = stream.scorer(state, 2, "cpu")([unseen.stored.load(n) for n in range(len(unseen))])
    forwards, backwards = np.diff(logits).reshape(-1, 2).T
    assert np.mean(backwards > forwards) >= 0.9


def test_only_layers_from_mixed_5d_on_are_tuned(tuned):
    imagenet = safetensors.torch.load_file(Vision.weights[0].fetch() / "model.safetensors")
    moved = {}
    for name, value in tuned[1].items():
        tower, _, layer = name.partition(".inception.")
        if layer and layer != "Conv2d_1a_3x3.conv.weight" and not layer.startswith("fc"):
            same = np.array_equal(value, imagenet[layer].numpy().astype(value.dtype))
            key = tower, layer.partition(".")[0]
            moved[key] = moved.get(key, False) or not same
    assert len(moved) == 3 * 16
    assert moved == {(tower, layer): layer >= "Mixed_5d" for tower, layer in moved}


def test_frozen_layers_keep_their_statistics_in_the_papers_recipe():
    with torch.device("meta"):
        tower = Vision(load_settings(preset="paper")).build(2).train().towers["flow"].inception
    assert not tower.Mixed_5c.branch1x1.bn.training
    assert tower.Mixed_5d.branch1x1.bn.training


def test_training_that_is_killed_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    short = {"epochs": 3, "min_steps": 0, "seconds": 1, "crop_seconds": 0.5}
    stream = Audio(Settings().changed({"audio": short}))
    train, val = tones(tmp_path, 16), tones(tmp_path, 4, "val")
    whole, broken = (Trainer(stream, train, val, 2, str(tmp_path / name)) for name in "ab")
    steps = []

    def die_in_the_second_epoch(is_last, figures):
        steps.append(figures().step)
        if len(steps) == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        broken.run(WorkerGroup(report=die_in_the_second_epoch))
    resumed = broken.run(WorkerGroup(report=die_in_the_second_epoch))
    assert steps == [1, 2, 3, 4, 4, 5, 6]  # from the middle of the epoch
    torch.testing.assert_close(resumed.state_dict(), whole.run(WorkerGroup()).state_dict())
    np.testing.assert_allclose(
        broken.checkpoints.result()["history"], whole.checkpoints.result()["history"], rtol=1e-4
    )


def test_workers_that_start_again_skip_the_networks_that_they_have_finished(tmp_path):
    short = {"epochs": 2, "min_steps": 0, "seconds": 1, "crop_seconds": 0.5}
    stream, train = Audio(Settings().changed({"audio": short})), tones(tmp_path, 16)
    trainings = [Trainer(stream, train, train.none(), 2, str(tmp_path / name)) for name in "ab"]
    steps = []

    def die_in_the_last_epoch(is_last, figures):
        steps.append(figures().step)
        if len(steps) == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_in_turn(trainings, WorkerGroup(report=die_in_the_last_epoch))
    run_in_turn(trainings, WorkerGroup(report=die_in_the_last_epoch))
    assert steps == [1, 2, 3, 4, 1, 2, 3, 1, 2, 3, 4]
    np.testing.assert_allclose(
        *(one.checkpoints.result()["history"] for one in trainings), rtol=1e-4
    )
    assert not list(tmp_path.glob("*/checkpoint*"))


def test_the_best_epoch_is_chosen_on_validation_clips():
    assert best_epoch([(0.9, 0.7, 0.5), (0.5, 0.6, 0.8), (0.4, 0.5, 0.8), (0.1, 0.4, 0.7)]) == 2
    assert best_epoch([(0.9, 0, 0), (0.5, 0, 0)]) == 1  # without any, the last


def test_scores_are_not_reused_when_the_same_weights_hear_another_window():
    streams = (Audio(Settings().changed({"audio.seconds": seconds})) for seconds in (4, 8))
    short, long = (Ensemble({"audio": one}, {"audio": ["same.safetensors"]}, 2) for one in streams)
    assert short.identity != long.identity
