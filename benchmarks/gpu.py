"""RAFT, Keypoint R-CNN and the three-stream step of `paper` on a GPU, beside plain eager fp32."""

import argparse
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torchvision.models.optical_flow import raft_large

from benchmarks.speed import epochs
from benchmarks.speed.decoding import decode_for
from benchmarks.speed.sheet import Line, Sheet, seconds
from dancerec.config.job_files import load_settings
from dancerec.config.settings import Settings
from dancerec.features import make_features
from dancerec.features.base import ClipFeatures, Feature
from dancerec.features.flow import RaftFlow
from dancerec.features.pose.rcnn import KeypointRcnn, published_network
from dancerec.media.server import Server
from dancerec.media.source import Frames
from dancerec.streams.base import Examples
from dancerec.streams.vision import Vision
from dancerec.training.trainer import Trainer
from dancerec.utils import hardware
from tests import random_weights
from tests.examples import stored_examples

_PLAIN = "plain eager fp32"
_STEPS = 24


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--random-weights", action="store_true", help="for a machine offline")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch sees no GPU.")
    hardware.keep_freed_memory()
    sheet, rounds, settings = Sheet(), range(options.rounds), load_settings(preset="paper")
    with tempfile.TemporaryDirectory() as scratch:
        if options.random_weights:
            os.environ["DANCEREC_WEIGHTS"] = scratch
            random_weights.write_raft_and_rcnn(Path(scratch))
            random_weights.write_inception(Path(scratch))
        clip = measure_extraction(sheet, rounds, settings, options.video)
        measure_training(sheet, rounds, training_on(clip, settings, scratch))
    print(f"\n{torch.cuda.get_device_name()}, {os.cpu_count()} cores, torch {torch.__version__}\n")
    print(sheet)


def measure_extraction(sheet: Sheet, rounds: range, settings: Settings, video: str) -> ClipFeatures:
    hardware.use_threads(1)  # as on a worker
    features = make_features(Vision.reads, settings)
    media = decode_for(features, video, Server())
    for feature in features.values():
        feature.device = "cuda"
        feature.models = feature.load_models()
    plain_flow = RaftFlow(settings.chunks, settings.flow)
    plain_flow.models = plain_raft()
    rivals = {
        "flow": ("RAFT, drawn and compressed", plain_flow.compute),
        "pose": ("Keypoint R-CNN", plain_rcnn(settings)),
    }
    for name, (work, plain) in rivals.items():
        ways = {"ours": features[name].compute, _PLAIN: plain}
        for compute in ways.values():
            compute(media[name])
        for _ in rounds:
            took = []
            for way, compute in ways.items():
                with busy(sheet, f"{work}, {way}"):
                    passes = [seconds(compute, media[name]) for _ in range(3)]
                took.append(statistics.mean(passes) * 1000 / media[name].seconds[:, :15].size)
            sheet.compare(Line(work, _PLAIN, None, "ms per frame"), ours=took[0], theirs=took[1])
    note_flow_error(sheet, features["flow"], plain_flow, media["flow"].chunk(0))
    return {name: feature.compute(media[name]) for name, feature in features.items()}


def plain_raft() -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    network = raft_large().eval().cuda()
    network.load_state_dict(torch.load(RaftFlow.weights[0].fetch(), weights_only=True))

    @torch.inference_mode()
    def shifts(images: np.ndarray, later: np.ndarray) -> np.ndarray:
        height, width = images.shape[1:3]
        batch = torch.from_numpy(images).cuda().permute(0, 3, 1, 2).contiguous() / 127.5 - 1
        batch = torch.nn.functional.pad(batch, (0, -width % 8, 0, -height % 8), "replicate")
        flow = network(batch[:-1], batch[later])[-1][:, :, :height, :width]
        return flow.permute(0, 2, 3, 1).contiguous().cpu().numpy()

    return shifts


def plain_rcnn(settings: Settings) -> Callable[[Frames], object]:
    file = KeypointRcnn.weights[0].fetch()
    network = published_network(file, settings.pose.detector_size, settings.pose.people).cuda()

    @torch.inference_mode()
    def locate(media: Frames) -> None:
        for chunk in map(media.chunk, range(len(media.seconds))):
            images = torch.from_numpy(chunk).cuda().permute(0, 3, 1, 2).contiguous() / 255
            for found in network(list(images)):
                found["keypoints"].cpu()

    return locate


def note_flow_error(sheet: Sheet, ours: Feature, plain: Feature, images: np.ndarray) -> None:
    flow, reference = (one.models(images, np.arange(1, len(images))) for one in (ours, plain))
    error = np.linalg.norm(flow - reference) / np.linalg.norm(reference)
    sheet.note("% that our flow differs from plain fp32's", 100 * error)


def training_on(clip: ClipFeatures, settings: Settings, folder: str) -> Trainer:
    stored = stored_examples(f"{folder}/store", [clip], [0]).stored
    clips = np.arange(_STEPS * settings.vision.batch_size)
    train = Examples(stored.take(np.zeros_like(clips)), clips % 16, clips)
    return Trainer(Vision(settings), train, train.none(), 16, folder="")


def measure_training(sheet: Sheet, rounds: range, training: Trainer) -> None:
    cores = os.cpu_count() or 1
    works = {
        "the three-stream step, from the store": (
            partial(epochs.our_loop_without_ray, training, "cuda"),
            partial(epochs.plain_loop, training, "cuda", cores),
        ),
        "the three-stream step, on a batch in memory": (
            partial(epochs.our_step, training, "cuda"),
            partial(epochs.plain_loop, training, "cuda", 0),
        ),
    }
    for _ in rounds:
        for work, (ours, plain) in works.items():
            hardware.use_threads(cores)
            our_time = ours(busy(sheet, f"{work}, ours"))
            hardware.use_threads(1)  # its loaders are processes
            plain_time = plain(busy(sheet, f"{work}, {_PLAIN}"))
            line = Line(work, _PLAIN, None, "ms per step")
            sheet.compare(line, ours=1000 * our_time, theirs=1000 * plain_time)


@contextmanager
def busy(sheet: Sheet, work: str) -> Iterator[None]:
    """Notes the share of this block's time in which the driver saw a kernel running."""
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0"]
    with subprocess.Popen([*query, "--loop-ms=100"], stdout=subprocess.PIPE) as sampler:
        try:
            yield
        finally:
            sampler.terminate()
        samples = [int(line) for line in sampler.communicate()[0].split() if line.isdigit()]
    if samples:  # each looks back a little, so the first ones show what came before
        sheet.note(f"% busy: {work}", statistics.mean(samples[len(samples) // 4 :]))


if __name__ == "__main__":
    main()
