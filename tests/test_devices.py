"""The tuned networks give what the plain ones give: on the CPU, and on a GPU if there is one."""

import cv2
import numpy as np
import pytest
import torch
from torchvision.models.optical_flow import raft_large

from dancerec.config.settings import Settings
from dancerec.networks import speedups
from dancerec.networks.raft import Raft
from dancerec.networks.rcnn import Rcnn, published_network
from dancerec.streams.audio import Audio
from dancerec.training.trainer import Trainer, WorkerGroup
from tests.examples import tones
from tests.random_weights import write_raft_and_rcnn

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights")
    write_raft_and_rcnn(path)
    return path


def pictures(count, height, width):
    noise = np.random.default_rng(0).integers(0, 255, (count, 12, 16, 3), "u1")
    return np.stack([cv2.resize(one, (width, height)) for one in noise])


def batch_of(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255


@on_each_device
@torch.inference_mode()
def test_raft_gives_torchvision_s_flow(device, folder):
    images, later = pictures(3, 128, 160), np.array([2, 2])
    plain = raft_large().eval()
    plain.load_state_dict(torch.load(folder / "raft-large.pth"))
    batch = 2 * batch_of(images) - 1
    expected = plain(batch[:-1], batch[later])[-1].permute(0, 2, 3, 1).numpy()
    error = Raft(folder / "raft-large.pth", device)(images, later) - expected
    assert np.linalg.norm(error) < (1e-3 if device == "cpu" else 2e-2) * np.linalg.norm(expected)


@on_each_device
def test_rcnn_gives_torchvision_s_joints(device, folder):
    # Random weights give many peaks of nearly one height, so each joint is given a clear one.
    rows, columns = np.indices((56, 56))
    bumps = np.float32(
        [1 - np.hypot(rows - 3 * n, columns + 2 * n - 50) ** 2 / 50 for n in range(17)]
    )

    def network():
        made = published_network(folder / "keypoint-rcnn.pth", 96, 2)
        made.rpn._post_nms_top_n["testing"] = 20
        made.roi_heads.keypoint_predictor.register_forward_hook(
            lambda _, inputs, maps: maps / 100 + torch.from_numpy(bumps).to(maps.device)
        )
        return made

    images = pictures(2, 144, 192)
    with torch.inference_mode():
        expected = network()(list(batch_of(images)))
    ours = np.array(Rcnn(network(), device)(images))
    points, scores = (
        torch.stack([found[name] for found in expected]).numpy()
        for name in ("keypoints", "keypoints_scores")
    )
    assert ours.shape == points.shape == (2, 2, 17, 3)
    assert np.linalg.norm(ours[..., :2] - points[..., :2], axis=-1).max() < 2
    np.testing.assert_allclose(ours[..., 2], 1 / (1 + np.exp(-scores)), atol=0.03)


def test_a_picture_with_nobody_in_it_gives_no_joints(folder):
    network = published_network(folder / "keypoint-rcnn.pth", 96, 2)
    network.rpn._post_nms_top_n["testing"], network.roi_heads.score_thresh = 20, 1
    assert [one.shape for one in Rcnn(network, "cpu")(pictures(2, 96, 96))] == [(0, 17, 3)] * 2


def trained(tmp_path, device):
    settings = {"epochs": 4, "min_steps": 40, "seconds": 1, "crop_seconds": 1, "batch_size": 4}
    stream, clips = Audio(Settings().changed({"audio": settings})), tones(tmp_path, 8)
    training = Trainer(stream, clips, tones(tmp_path, 4, "val"), 2, str(tmp_path / "fit"))
    training.run(WorkerGroup(device=device))
    return stream, training.checkpoints.result()


@on_each_device
def test_a_scorer_gives_the_trained_network_s_logits(device, tmp_path):
    stream, state = trained(tmp_path, device)
    plain, new = stream.build(2).eval(), tones(tmp_path, 4, "new clips")
    plain.load_state_dict({name: torch.tensor(state[name]) for name in plain.state_dict()})
    clips = [new.stored.load(n) for n in range(4)]
    logits = stream.scorer(state, 2, device)(clips).logits
    assert logits.argmax(axis=1).tolist() == [0, 1, 0, 1]
    with torch.inference_mode():
        views = [[stream.example(c, n, None)[0] for n in range(stream.views(c))] for c in clips]
        expected = [plain(torch.from_numpy(np.stack(own))).mean(0) for own in views]
    exact = speedups.fast_dtype(device) == torch.float32
    np.testing.assert_allclose(logits, expected, atol=1e-3 if exact else 0.15)
