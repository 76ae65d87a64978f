"""The tuned networks give what the plain ones give: on the CPU, and on a GPU if there is one."""

import pickle
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from torchvision.models.optical_flow import raft_large

from dancerec import ClipError, DancerecError
from dancerec.config.settings import Settings
from dancerec.features.backbones import BACKBONES, Backbone, backbone
from dancerec.features.embedding import XCLIP_WEIGHTS, encode_texts
from dancerec.features.extractor import Extractor
from dancerec.features.mel import Mel
from dancerec.features.pose import features as pose_features
from dancerec.features.pose import people
from dancerec.features.pose.blazepose import TorchLandmarker
from dancerec.features.pose.detr import DETR_WEIGHTS
from dancerec.media.source import Sound
from dancerec.networks import layers, speedups, xclip
from dancerec.networks.detr import Detr
from dancerec.networks.raft import Raft
from dancerec.networks.rcnn import Rcnn, published_network
from dancerec.streams import features_for
from dancerec.streams.audio import Audio
from dancerec.training.trainer import Trainer, WorkerGroup
from tests import files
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


@pytest.fixture
def in_fp32(monkeypatch):
    monkeypatch.setattr(speedups, "fast_dtype", lambda device: torch.float32)


@torch.inference_mode()
def test_xclip_detr_and_whisper_give_what_transformers_gives(in_fp32):
    import transformers

    views, texts = torch.from_numpy(pictures(8, 224, 224))[None], ["salsa dancing", "tap"]
    folder, (reader, meanings) = XCLIP_WEIGHTS.fetch(), encode_texts(texts, "cpu")
    pixels = layers.imagenet_batch(views[0])
    theirs = transformers.XCLIPModel.from_pretrained(folder)(
        xclip.tokenize(texts, folder), pixels[None]
    )
    videos, _, patches = xclip.VideoEncoder.load(folder, "cpu")(views)
    np.testing.assert_allclose(
        reader.logits(meanings, videos, patches), theirs.logits_per_video, atol=0.01
    )

    theirs = transformers.DetrForObjectDetection.from_pretrained(DETR_WEIGHTS.fetch())(pixels[:1])
    chances, boxes = Detr.load(DETR_WEIGHTS.fetch(), "cpu")(views[0, :1])
    np.testing.assert_allclose(boxes, theirs.pred_boxes, atol=1e-3)
    np.testing.assert_allclose(chances, theirs.logits.softmax(2)[..., 1], atol=1e-3)

    ours = backbone(BACKBONES["whisper"])
    ours.models, sound = ours.load_models(), Sound(files.sweep(np.arange(80_000) / 16_000), 0)
    folder, [samples] = ours.weights[0].fetch(), Backbone.prepare(ours, sound).inputs
    encoder = transformers.WhisperModel.from_pretrained(folder).encoder
    levels = transformers.WhisperFeatureExtractor()(
        np.tile(samples, 6), sampling_rate=16_000, return_tensors="pt"
    )
    levels = levels.input_features
    np.testing.assert_allclose(ours.prepare(sound).inputs[..., :490], levels[..., :490], atol=0.01)
    np.testing.assert_allclose(
        ours.models(levels), encoder(levels, output_hidden_states=True).hidden_states[3], atol=0.01
    )


@on_each_device
def test_what_the_cpu_half_hands_on_gives_the_cpu_paths_features(device, data, monkeypatch):
    settings = Settings().changed({"tracks.max_seconds": 2, "embedding.max_views": 1})
    sources = [files.source(path, 0, 2) for path in sorted(data.glob("bachata/*/*.mp4"))[::60]]
    on_cpus, on_gpus = (
        Extractor(features_for(settings), device=one, timeout_seconds=60) for one in ("cpu", device)
    )
    expected = [on_cpus.extract(source).features for source in sources]
    handed_on = pickle.loads(pickle.dumps(list(map(on_cpus.prepare, sources))))
    assert handed_on[0].waiting.keys() == {"tracks", "stills", "embedding", "whisper"}
    monkeypatch.setattr(people, "LiteLandmarker", lambda model, _: TorchLandmarker(model, "cpu"))
    monkeypatch.setattr(pose_features, "_load", pose_features._load.__wrapped__)
    for clip, own in zip(on_gpus.finish(handed_on), expected, strict=True):
        for name, array in (("stills", "vectors"), ("embedding", "videos"), ("whisper", "vectors")):
            found, wanted = (one[name][array].astype(float) for one in (clip.features, own))
            assert np.linalg.norm(found - wanted) < 0.03 * np.linalg.norm(wanted)
        found, wanted = (
            one["tracks"]["keypoints"][..., :2].astype(float) for one in (clip.features, own)
        )
        assert wanted.any()
        assert np.median(np.abs(found - wanted)[wanted > 0]) < 1 / 360


@pytest.mark.parametrize(
    "message", ["cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", "CUBLAS_STATUS_NOT_INITIALIZED"]
)
def test_a_sick_gpu_stops_the_job_and_fails_no_clip(message, tmp_path):
    class Sick(Mel):
        def compute(self, media):
            raise RuntimeError(message)

    extractor = Extractor({"mel": Sick(Settings().mel)}, device="cpu", timeout_seconds=60)
    with pytest.raises(DancerecError, match=message) as fault:
        extractor.extract(files.source(files.write(tmp_path / "song.m4a", seconds=1, video=None)))
    assert not isinstance(fault.value, ClipError)


def test_the_first_gpu_command_needs_no_ray_decoder_or_download():
    command = ["-Ximporttime", "-m", "benchmarks.gpu", "--device=cpu", "--batch=2", "--seconds=0"]
    command += ["--only", "BlazePose", "audio, training"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert len(re.findall(r"\| \d+\.\d\d% \|", done.stdout)) == 2
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert imported & {"torch", "ray", "av", "cv2", "pydantic", "huggingface_hub"} == {"torch"}
