"""Accuracy in five folds on music that is played faster or slower than it was recorded.

python -m benchmarks.tempo CORPUS OUT

Each copy is scored by the model of its own fold. After `dancerec run CORPUS --cross-validate 5
--out OUT`, nothing needs training again.
"""

import sys
import tempfile
from fractions import Fraction

import av
import numpy as np

from benchmarks.common import isolate
from dancerec import storage
from dancerec.config.settings import Settings
from dancerec.inference.model import Model
from dancerec.media.recording import Recording
from dancerec.media.source import SAMPLE_RATE, SoundRequest
from dancerec.pipeline.job import open_out, read_manifest
from dancerec.pipeline.train import extract_and_split, read_labelled, start_training
from dancerec.streams import features_for
from dancerec.streams.base import RESULT
from dancerec.training.fit import Fitter
from dancerec.training.folds import classes_of, training_sets

SPEEDS = (0.92, 0.96, 1, 1.04, 1.08)


def write_faster(source: storage.File, target: str, speed: float) -> None:
    """As a record player would: the pitch changes too."""
    recording = Recording(source)
    samples = recording.samples(SoundRequest(0, recording.contents.seconds))
    rate = round(SAMPLE_RATE * speed)
    with av.open(target, "w") as file:
        stream = file.add_stream("pcm_s16le", rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
        file.mux([*stream.encode(frame), *stream.encode()])


def main(corpus: str, out: str, store: str | None = None) -> None:
    manifest, settings = read_labelled(corpus, Settings(cross_validate=5))
    with (
        open_out(storage.absolute(out), corpus) as folder,
        start_training(manifest, settings, folder, store) as job,
        tempfile.TemporaryDirectory() as scratch,
    ):
        manifest, stored, _ = extract_and_split(job, manifest, {})
        clips, classes = manifest.where(manifest.is_tested), classes_of(manifest)
        for number, row in enumerate(clips):
            for turn, speed in enumerate(SPEEDS):
                write_faster(clips.source(row).file, f"{scratch}/{number:06}-{turn}.wav", speed)
        _, copies, _ = job.extract(read_manifest(scratch, settings), features_for(settings))
        fitter = Fitter(settings, classes, folder.path("work/fits"), job.cluster)
        right = []
        folds = fitter.fit_streams(training_sets(manifest, stored, settings))[:-1]
        for fold, fitted in enumerate(folds):
            own = settings.changed({"streams": list(fitted.ensemble.streams)})
            fusion, _ = fitter.fit_fusion(fitted, is_final=False)
            asked = copies.take(np.flatnonzero(clips.folds.repeat(len(SPEEDS)) == fold))
            scores = job.cluster.transform("Scoring", fitted.ensemble, asked).load_all(RESULT)
            answers = Model(own, classes, fitted.ensemble, fusion, 0).fuse(scores)
            named = np.array([classes[answer["model"].argmax()] for answer in answers])
            right += list(
                named.reshape(-1, len(SPEEDS)) == clips["label"][clips.folds == fold, None]
            )
    for speed, accuracy in zip(SPEEDS, np.mean(right, axis=0), strict=True):
        print(f"at {speed:.0%} of the tempo: {accuracy:.1%}")


if __name__ == "__main__":
    isolate("benchmarks.tempo")
    main(*sys.argv[1:])
