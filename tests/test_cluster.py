"""The distributed stages, on one real Ray cluster."""

import json
import os
import signal
import sys
from collections import Counter
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import ray
import safetensors.torch
import torch

from dancerec import DancerecError, Recognizer, storage, streams
from dancerec.config.job_files import load_settings
from dancerec.config.settings import ResourceSettings, Settings
from dancerec.distributed import preflight
from dancerec.distributed.cluster import Cluster
from dancerec.features import FEATURES
from dancerec.features.mel import Mel
from dancerec.features.store import Store, StoredClips
from dancerec.inference.model import Model
from dancerec.pipeline.extract import extract
from dancerec.pipeline.label import label, label_segments
from dancerec.pipeline.train import train
from dancerec.streams.audio import Audio
from dancerec.streams.base import Scores
from dancerec.streams.network import NetworkStream
from dancerec.training.fit import Fitter
from dancerec.training.folds import TrainingSet
from dancerec.training.trainer import Diverged, Trainer, WorkerGroup
from tests import files, servers
from tests.commands import rows
from tests.examples import stored_examples, tones

pytestmark = pytest.mark.usefixtures("ray_cluster")
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])

SOUND_ONLY = Settings().changed(
    {
        "streams": "audio",
        "cross_validate": 0,
        "resources.gpus": False,
        "fusion.members": 1,
        "search.candidates": 10,
        "audio": {"epochs": 2, "min_steps": 30, "batch_size": 4, "seconds": 1, "crop_seconds": 0.5},
    }
)


def die_once(flag, last_words=""):
    if not flag.exists():
        flag.write_text(last_words)
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture(scope="module")
def on_s3(ray_cluster):
    """A run whose corpus, store and results are all on S3."""
    root = "s3://tests/whole-job"
    files.dances(f"{root}/corpus", 6)
    metrics = train(f"{root}/corpus", out=f"{root}/out", store=f"{root}/store", settings=SOUND_ONLY)
    return root, metrics


def test_a_job_runs_from_s3_to_s3(on_s3):
    root, metrics = on_s3
    assert metrics["test"]["model"]["accuracy"] == 1
    assert (
        Recognizer.load(f"{root}/out/model").predict(f"{root}/corpus/kick/01.mp4").label == "kick"
    )
    assert {file.location.split("/")[5][:4] for file in storage.walk(f"{root}/store")} == {
        "_fil",
        "form",
        "mel-",
        "sign",
    }
    for name in ("config.yaml", "ray.log", "metrics.json"):
        assert servers.AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"] not in storage.read_text(
            f"{root}/out/{name}"
        )


def test_label_takes_up_only_what_has_changed(on_s3, tmp_path):
    model = f"{on_s3[0]}/out/model", None, None

    def labelled():
        counts = label(model, f"{tmp_path}/archive", out=f"{tmp_path}/out", settings=SOUND_ONLY)[
            "clips"
        ]
        labels = [row["predicted"] for row in rows(tmp_path / "out/predictions.csv")]
        return counts["extracted"], counts["reused"], counts["failed"], labels

    wave, kick = map(Path, files.dances(tmp_path / "archive", 1))
    (tmp_path / "archive/late.mp4").touch()
    assert labelled() == (2, 0, 1, ["kick", "wave"])
    for path in (wave, tmp_path / "archive/late.mp4"):
        path.write_bytes(kick.read_bytes())  # copies, which are recognised
    assert labelled() == (0, 3, 0, ["kick", "kick", "kick"])
    model = model[0], None, 0.99  # another threshold needs no decoding
    assert labelled() == (0, 3, 0, ["kick", "kick", "kick"])
    assert not list(tmp_path.rglob("mel-*"))
    places = {"corpus": f"{tmp_path}/archive", "out": f"{tmp_path}/out"}
    pilot = label(model, **places, settings=SOUND_ONLY, sample=1)
    assert pilot["folder"] == f"{tmp_path}/out/pilot"
    assert [len(rows(tmp_path / f / "predictions.csv")) for f in ("out", "out/pilot")] == [3, 1]


def test_a_new_model_labels_from_the_store_without_decoding(on_s3, tmp_path):
    root, _ = on_s3
    model = Model.load(f"{root}/out/model")
    for name, data in replace(model, classes=["KICK", "WAVE"]).files():
        storage.write_bytes(f"{tmp_path}/retrained/{name}", data)
    for location, spell in ((f"{root}/out/model", str.lower), (f"{tmp_path}/retrained", str.upper)):
        metrics = label(
            (location, None, None),
            f"{root}/corpus",
            out=f"{tmp_path}/out",
            store=f"{root}/store",
            settings=SOUND_ONLY,
        )
        assert (metrics["clips"]["extracted"], metrics["clips"]["reused"]) == (0, 12)
        predictions = rows(tmp_path / "out/predictions.csv")
        assert [row["predicted"] for row in predictions] == [
            spell(row["label"]) for row in predictions
        ]
    assert len(list((tmp_path / "out/work").glob("results-*"))) == 2


def test_a_pilot_projects_the_whole_corpus(on_s3, tmp_path):
    settings = SOUND_ONLY.changed({"resources.extract_workers": 1})
    metrics = extract(f"{on_s3[0]}/corpus", out=str(tmp_path), settings=settings, sample=4)
    whole = sum(
        f.size for f in storage.walk(f"{on_s3[0]}/store") if f.location.endswith(".parquet")
    )
    assert (metrics["clips"]["extracted"], metrics["pilot"]["corpus_clips"]) == (4, 12)
    assert metrics["pilot"]["bytes"] == pytest.approx(whole, rel=0.2)
    assert metrics["pilot"]["hours"] == metrics["pilot"]["cpu_hours"] > 0


def test_a_pilot_of_timelines_on_gpus_books_their_time_and_counts_recordings(on_s3, tmp_path):
    resources = {"cuda": False, "gpu_workers": 1, "extract_workers": 1}
    job = {"out": str(tmp_path), "settings": Settings(resources=resources), "sample": 8}
    model, windows = (f"{on_s3[0]}/out", None, None), {"window_seconds": 1, "step_seconds": 0.5}
    metrics = label_segments(model, f"{on_s3[0]}/corpus", **job, **windows)
    assert (metrics["clips"]["extracted"], metrics["pilot"]["corpus_clips"]) == (8, 12)
    assert metrics["pilot"]["timed_clips"] == 8  # the first too, by its later pieces
    assert min(metrics["pilot"]["gpu_hours"], metrics["pilot"]["cpu_hours"]) > 0


def test_mostly_unreadable_clips_stop_a_run_before_training(tmp_path):
    for path in files.dances(tmp_path / "corpus", 3)[1:]:
        Path(path).write_text("<html>")
    with pytest.raises(DancerecError, match=r"Most clips cannot be used \(5 of 6\).*web page"):
        train(f"{tmp_path}/corpus", out=f"{tmp_path}/out", settings=SOUND_ONLY)
    assert len(rows(tmp_path / "out/failures.csv")) == 5


def test_a_killed_extraction_worker_leaves_every_clip_exactly_once(tmp_path):
    class Fragile(Mel):
        def compute(self, media):
            # Its process lasts, so the last clip of a batch puts that back.
            is_first_batch = media.start_seconds < 0.03
            sys.modules["dancerec.features.store"].COMMIT_SECONDS = 0 if is_first_batch else 15
            if media.start_seconds == 0.02:
                committed = list((tmp_path / "store").rglob("*.parquet"))
                keys = pq.read_table(committed)["key"].to_pylist() if committed else []
                die_once(tmp_path / "died", json.dumps(keys))
            return super().compute(media)

    song = files.write(tmp_path / "song.m4a", seconds=2, video=None)
    clips = files.manifest([files.source(song, start / 100) for start in range(128)])
    with Cluster.open(
        ResourceSettings(gpus=False, extract_workers=1), out=str(tmp_path)
    ) as cluster:
        cluster.extract("", clips, {"mel": Fragile(SOUND_ONLY.mel)}, Store(f"{tmp_path}/store"))
    shards = list((tmp_path / "store").rglob("*.parquet"))
    committed = set(json.loads((tmp_path / "died").read_text()))  # perhaps with another batch's
    assert committed & set(clips.keys[:4]) == set(clips.keys[:2])
    assert Counter(pq.read_table(shards)["key"].to_pylist()) == Counter(clips.keys)


def test_gpu_features_run_on_gpu_actors_that_decoders_feed(tmp_path):
    class Placed(Mel):
        def compute(self, media):
            return {"gpus": np.array([len(ray.get_gpu_ids())])}

    class OnGpu(Placed):
        wants_gpu = True

    small = [
        "chunks.frames=3",
        "chunks.count=1",
        "flow.size=80",
        "pose.detector_size=96",
        "pose.people=1",
    ]
    features = streams.features_for(load_settings(preset="paper", assignments=small))
    features |= {"mel": Placed(SOUND_ONLY.mel), "heavy": OnGpu(SOUND_ONLY.mel)}
    source, store = files.source(files.write(tmp_path / "clip.mp4")), Store(f"{tmp_path}/store")
    with Cluster.open(ResourceSettings(cuda=False), out=str(tmp_path)) as cluster:
        cluster.extract("", files.manifest([source]), features, store)
    clip = StoredClips.find([source.key], store.tables(features)).load(0)
    assert (clip["mel"]["gpus"], clip["heavy"]["gpus"]) == (0, 1)
    assert all(clip.values())


def test_a_node_that_lacks_a_folder_or_cuda_is_refused_at_the_start(tmp_path):
    with pytest.raises(DancerecError, match=r"cannot see /videos\. Use an s3://"):
        preflight.check_nodes(
            preflight.Requirements({"/videos": f"{tmp_path}/absent"}, [], cuda=False)
        )
    if not torch.cuda.is_available():
        with pytest.raises(DancerecError, match="GPU that torch cannot use"):
            preflight.check_nodes(preflight.Requirements({}, [], cuda=True))


def test_two_workers_train_as_one_would_even_when_one_is_killed(tmp_path):
    recipe = {"min_steps": 0, "batch_size": 7, "optimizer": "sgd", "learning_rate": 0.05}
    stream = Audio(SOUND_ONLY.changed({"audio": recipe}))
    clips, val = tones(tmp_path, 14), tones(tmp_path, 3, "val")

    class Watched(Trainer):
        def run(self, group):
            sys.modules["dancerec.training.trainer"].CHECKPOINT_SECONDS = 0
            seen, steps, example = [], count(1), self.stream.example

            def watch(clip, view, rng):
                seen.extend([int(clip["mel"]["levels"].sum())] * bool(rng))
                return example(clip, view, rng)

            def report(is_last, figures):
                if (group.rank, next(steps)) == (0, 3):
                    die_once(tmp_path / "died")
                group.report(is_last, figures)

            self.stream.example = watch
            network = super().run(replace(group, report=report))
            weights = {name: value.contiguous() for name, value in network.state_dict().items()}
            safetensors.torch.save_file(weights, tmp_path / f"weights-{group.rank}")
            (tmp_path / f"seen-{group.rank}").write_text(json.dumps([seen, ray.get_gpu_ids()]))

    alone = Trainer(stream, clips, val, 2, f"{tmp_path}/b")
    with Cluster.open(ResourceSettings(train_workers=2, cuda=False), out=str(tmp_path)) as cluster:
        cluster.train("Training", [Watched(stream, clips, val, 2, f"{tmp_path}/a")])
    [events] = tmp_path.glob("tensorboard/*/events.*")
    assert all(tag in events.read_bytes() for tag in (b"train/loss", b"clips_per", b"val/accuracy"))
    first, second = (safetensors.torch.load_file(tmp_path / f"weights-{rank}") for rank in (0, 1))
    clips, gpus = zip(
        *(json.loads((tmp_path / f"seen-{r}").read_text()) for r in (0, 1)), strict=True
    )
    assert (tmp_path / "died").exists()
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert len(clips[0] + clips[1]) == len({*clips[0], *clips[1]}) == 14  # the second epoch only
    assert len(gpus[0]) == len(gpus[1]) == 1
    assert gpus[0] != gpus[1]
    expected = dict(alone.run(WorkerGroup()).named_parameters())
    torch.manual_seed(stream.settings.seed)  # so that this is where both trainings began
    untrained = stream.build(2).state_dict()
    assert distance(first, expected) < 0.02 * distance(untrained, expected)


def test_a_training_that_diverges_stops_at_once_with_its_cause(tmp_path):
    class Diverging(Trainer):
        def run(self, group):
            with (tmp_path / "starts").open("a") as starts:
                starts.write("x")
            raise Diverged("Training diverged.")

    clips = tones(tmp_path, 4)

    with (
        pytest.raises(DancerecError, match=r"^Training diverged"),
        Cluster.open(SOUND_ONLY.resources, out=str(tmp_path)) as cluster,
    ):
        cluster.train("Training", [Diverging(Audio(SOUND_ONLY), clips, clips, 2, f"{tmp_path}/a")])
    assert (tmp_path / "starts").read_text() == "x"


def distance(weights, expected):
    return (
        sum((weights[name] - value).square().sum().item() for name, value in expected.items())
        ** 0.5
    )


class Honest(NetworkStream):
    """Somewhat right about every clip."""

    reads, training = ("x",), SOUND_ONLY.audio
    build = views = example = None  # no network is trained

    def inputs(self, clip):
        return {}

    def fit(self, clips):
        return {"unused": np.zeros(1)}

    def scorer(self, state, classes, device):
        return lambda clips: Scores(np.stack([clip["x"]["hint"] for clip in clips]))


class Parrot(Honest):
    """Sure of every clip: rightly of those it trained on, and at random of all others."""

    def fit(self, clips):
        numbers = [clip["number"].item() for clip in clips.stored.load_all("x")]
        return {"numbers": np.array(numbers), "labels": clips.labels}

    def scorer(self, state, classes, device):
        known = dict(zip(state["numbers"], state["labels"], strict=True))
        guess = np.random.default_rng(0).integers(classes, size=10_000)
        numbers = lambda clips: [clip["x"]["number"].item() for clip in clips]  # noqa: E731
        return lambda clips: Scores(
            9 * np.eye(classes)[[known.get(n, guess[n]) for n in numbers(clips)]]
        )


def test_a_stream_that_only_memorises_does_not_fool_the_fusion(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "STREAMS", {"honest": Honest, "parrot": Parrot})
    monkeypatch.setattr(
        Fitter, "_states", lambda _, due: [(at, one.fit(s.train)) for at, (one, s) in due.items()]
    )
    monkeypatch.setitem(FEATURES, "x", FEATURES["mel"])
    labels = np.arange(2400) % 4
    hints = 2 * np.eye(4)[labels] + np.random.default_rng(1).normal(size=(2400, 4))
    clips = [
        {"x": {"hint": hint, "number": np.array([n]), "seconds": np.zeros(1)}}
        for n, hint in enumerate(hints)
    ]
    known = stored_examples(tmp_path, clips[:400], labels[:400])
    settings = Settings().changed({"streams": "honest,parrot", "search.candidates": 40})
    with Cluster.open(SOUND_ONLY.resources, out=str(tmp_path)) as cluster:
        fitter = Fitter(settings, list("abcd"), f"{tmp_path}/fits", cluster)
        [fitted] = fitter.fit_streams([TrainingSet(known, known.none())])
        fusion = fitter.fit_fusion(fitted, fitter.score([fitted], known.stored)).fusion
        model = Model(settings, fitter.classes, fitted.ensemble, fusion, 1)
    results = model.probabilities(clips[400:])
    accuracy = {m: np.mean([r[m].argmax() for r in results] == labels[400:]) for m in results[0]}
    assert accuracy["average"] < accuracy["honest"] - 0.2
    assert min(accuracy["model"], accuracy["svm"]) >= accuracy["honest"] - 0.02
