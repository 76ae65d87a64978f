"""Each command beside the release of commit cfff52d, from its first second to its last."""

import subprocess
import sys
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from pathlib import Path

import av

from benchmarks.speed.bench import Bench
from benchmarks.speed.sheet import Line, seconds

RELEASE = "cfff52d"
_RIVAL = f"commit {RELEASE}"
# The release runs every stream, at the same cost however long it was trained.
_HASTY = ["vision.epochs=1", "vision.min_steps=0", "audio.epochs=1", "audio.min_steps=0"]
_WARM = """
import sys, time, dancerec
model = dancerec.Recognizer.load(sys.argv[1])
model.predict(sys.argv[-1])
started = time.perf_counter()
for clip in sys.argv[2:]:
    model.predict(clip)
print((time.perf_counter() - started) / len(sys.argv[2:]))
"""


def measure(bench: Bench) -> None:
    codes, clips = [Path(__file__).parents[2], released_code(bench)], bench.clips
    models = [
        bench.model or _train(bench, codes[0]),
        bench.released_model or _train(bench, codes[1]),
    ]
    show = joined(clips, bench.folder() / "show.mp4")

    def compare(work: str, target: float | None, run: Callable[[Path, Path], float]) -> None:
        ours, theirs = map(run, codes, models)
        bench.sheet.compare(Line(work, _RIVAL, target, "s"), ours=ours, theirs=theirs)

    for _ in bench.rounds:
        compare(
            "cold `predict zero-shot`",
            2,
            lambda code, _: _time(code, "predict", "zero-shot", clips[0]),
        )
        compare("cold `predict`", None, lambda code, model: _time(code, "predict", model, clips[0]))
        compare(
            "warm `predict`, per clip",
            3,
            lambda code, model: float(_python(code, "-c", _WARM, model, *clips)),
        )
        compare(
            "`timeline` of all the clips",
            4,
            lambda code, model: _time(code, "timeline", model, show),
        )
        for name, target in (("label", 3), ("extract", 2)):
            job = partial(_job, bench, name, len(clips))
            compare(f"`{name}` of {len(clips)} clips", target, job)
        if count := bench.many:
            compare(f"`label` of {count} clips", 3, partial(_job, bench, "label", count))


def measure_run(bench: Bench) -> None:
    """A whole default run of the corpus. The release never cross-validates unless asked to."""
    codes = [Path(__file__).parents[2], released_code(bench)]
    for _ in bench.rounds:
        ours, theirs = (_time(code, "run", bench.corpus, "--out", bench.folder()) for code in codes)
        bench.sheet.compare(Line("a whole `run`", _RIVAL, 2, "s"), ours=ours, theirs=theirs)
        ours = _time(codes[0], "run", bench.corpus, "--out", bench.folder(), "--cross-validate", 0)
        bench.sheet.compare(Line("the same, one split", _RIVAL, 2, "s"), ours=ours, theirs=theirs)


def released_code(bench: Bench) -> Path:
    folder, git = bench.folder(), ["git", "-C", Path(__file__).parents[2]]
    archive = subprocess.check_output([*git, "archive", RELEASE, "dancerec"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    _python(folder, "-m", "compileall", "-q", ".")
    return folder


def joined(clips: list[Path], show: Path) -> Path:
    """The clips end to end, at the first one's size, with their sound."""
    with av.open(show, "w") as output:
        video = output.add_stream("libx264", 30, {"preset": "veryfast"})
        sound = output.add_stream("aac", 44_100)
        frames = 0
        with av.open(clips[0]) as first:
            video.width, video.height = first.streams.video[0].width, first.streams.video[0].height
        for clip in clips:
            resampler = av.AudioResampler("fltp", "stereo", 44_100)
            with av.open(clip) as source:
                for frame in source.decode(*source.streams.video, *source.streams.audio[:1]):
                    if isinstance(frame, av.VideoFrame):
                        frame.pts, frame.time_base, frames = frames, Fraction(1, 30), frames + 1
                        frame.pict_type = av.video.frame.PictureType.NONE
                        output.mux(video.encode(frame))
                    else:
                        for part in resampler.resample(frame):
                            part.pts = None
                            output.mux(sound.encode(part))
        output.mux([*video.encode(), *sound.encode()])
    return show


def _job(bench: Bench, name: str, count: int, code: Path, model: Path) -> float:
    corpus = Path(bench.copies(count)[0]).parent
    return _time(code, name, *[model] * (name == "label"), corpus, "--out", bench.folder())


def _train(bench: Bench, code: Path) -> Path:
    out, options = bench.folder(), [word for one in _HASTY for word in ("--set", one)]
    _time(code, "run", bench.corpus, "--out", out, *options)
    return out


def _time(code: Path, *arguments: object) -> float:
    return seconds(_python, code, "-m", "dancerec", *arguments)


def _python(code: Path, *arguments: object) -> str:
    """In that folder, so with its dancerec."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=code, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    return done.stdout
