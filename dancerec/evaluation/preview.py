"""What a model sees of a clip, drawn so that a person can tell whether extraction works."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from dancerec.config.settings import Settings
from dancerec.errors import ClipError
from dancerec.features import make_features
from dancerec.features.base import Arrays, ClipFeatures, middle_of
from dancerec.features.embedding import Embedding
from dancerec.features.extractor import Extractor
from dancerec.features.frames import decompress
from dancerec.features.framing import central_box, find_dancers
from dancerec.features.mel import paint
from dancerec.features.pose.drawing import draw_skeletons, fit_into
from dancerec.inference.recognizer import DancerPrediction, Recognizer, source_at
from dancerec.media.encode import encode_mp4
from dancerec.media.joints import WRISTS
from dancerec.media.source import NOMINAL_FRAME_RATE, Frames
from dancerec.streams.rhythm import find_beats
from dancerec.utils import hardware

SECONDS = 10
_PANEL_WIDTH, _PANEL_HEIGHT, _SOUND_HEIGHT = 400, 300, 200
_TITLE_HEIGHT = 26
_WIDTH = 3 * _PANEL_WIDTH
_WHITE, _CYAN = (255, 255, 255), (80, 230, 255)

Row = tuple[np.ndarray, float]  # three panels, and the moment that they show


def render(
    path: str, start: float | None, settings: Settings, suffix: str, model: Recognizer | None = None
) -> bytes:
    """A picture has a row for each of a few moments. An `.mp4` plays all of the ten seconds."""
    settings = settings.changed({"mel.max_seconds": SECONDS, "onsets.max_seconds": SECONDS})
    plays = suffix == ".mp4"
    clip, span = _extract(path, start, settings.changed({"chunks.count": 256} if plays else {}))
    sound, rate = _sound(clip, span), settings.chunks.rate or NOMINAL_FRAME_RATE
    rows: Iterable[Row] = ()
    if tracks := clip.get("tracks"):
        rate, count = NOMINAL_FRAME_RATE, round((span[1] - span[0]) * NOMINAL_FRAME_RATE) or 1
        rows = _skeleton_rows(tracks, count if plays else 3)
    elif clip["frames"]:
        rows = _video_rows(clip, every_frame=plays)
    elif plays:
        raise ClipError("has only sound, so ask for a .png")
    if model:
        answers = model.predict_dancers(path, start_seconds=span[0], end_seconds=span[1])
        rows = ((_with_answers(row, answers, seconds, span), seconds) for row, seconds in rows)
    if plays:
        images = (np.vstack([row, _marked(sound, [seconds], span)]) for row, seconds in rows)
        return encode_mp4(images, round(rate) or 1)
    rows = list(rows)
    sheet = np.vstack([*(row for row, _ in rows), _marked(sound, [at for _, at in rows], span)])
    return cv2.imencode(suffix, cv2.cvtColor(sheet, cv2.COLOR_RGB2BGR))[1].tobytes()


def _extract(
    path: str, start: float | None, settings: Settings
) -> tuple[ClipFeatures, tuple[float, float]]:
    features = make_features(["frames", "flow", "pose", "tracks", "mel", "onsets"], settings)
    features["boxes"] = _Boxes(settings.embedding)
    timeout = settings.resources.decode_timeout_seconds
    extractor = Extractor(features, device=hardware.choose_device(), timeout_seconds=timeout)
    end = None if start is None else start + SECONDS
    source = source_at(path, start, end, settings.corpus.openpose_rate)
    contents = extractor.contents(source)
    span = middle_of(*contents.stretch(source), SECONDS)
    names = [name for name in features if name != "tracks" or contents.has_joints]
    clip = extractor.extract(replace(source, start_seconds=span[0], end_seconds=span[1]), names)
    if not any(clip.features.values()):
        raise ClipError("has no picture or dancer, and its sound is silent")
    return clip.features, span


class _Boxes(Embedding):
    """The part of the picture that each of X-CLIP's views takes, in picture heights."""

    weights, wants_gpu = (), False

    def compute(self, media: Frames) -> Arrays:
        find = find_dancers if self.settings.framing == "dancers" else central_box
        boxes = np.array(list(map(find, media.pool[media.positions])))
        return {"boxes": boxes / media.pool.shape[1], "seconds": media.seconds}


def _video_rows(clip: ClipFeatures, *, every_frame: bool) -> Iterator[Row]:
    """A frame, its flow and its skeletons, side by side."""
    frames, flow, pose, views = (clip[name] for name in ("frames", "flow", "pose", "boxes"))
    assert frames and flow and pose and views
    chunks, count = frames["seconds"].shape
    for chunk in range(0, chunks, 1 if every_frame else chunks // 6 + 1):
        images, motions = decompress(frames, chunk), decompress(flow, chunk)
        scale = min(_PANEL_WIDTH / images[0].shape[1], _PANEL_HEIGHT / images[0].shape[0])
        size = round(images[0].shape[1] * scale), round(images[0].shape[0] * scale / 2) * 2
        for frame in range(count) if every_frame else [count // 2]:
            seconds, people = frames["seconds"][chunk, frame], pose["keypoints"][chunk, frame]
            image, found = cv2.resize(images[frame], size), people[..., 2].any(axis=1).sum()
            box = views["boxes"][np.abs(views["seconds"].mean(axis=1) - seconds).argmin()]
            boxed = cv2.rectangle(image.copy(), (box * size[1]).round().astype(int), _CYAN, 2)
            panels = {
                f"frame at {seconds:.1f} s; pretrained models see the box": boxed,
                "flow: hue is direction": cv2.resize(motions[frame], size),
                f"skeletons: {found}": np.maximum(image // 3, draw_skeletons(people, *size)),
            }
            yield _row(panels), seconds


def _skeleton_rows(tracks: Arrays, count: int) -> Iterator[Row]:
    """A skeleton file at that many moments: from the front, from the side, and its last second."""
    points, bodies, depths, times = (
        tracks[n][0] for n in ("keypoints", "bodies", "depths", "seconds")
    )
    size, is_solid = (_PANEL_WIDTH, _PANEL_HEIGHT), np.nan_to_num(bodies[..., 2]).any()
    front = fit_into(points, size[0] / size[1])
    side = fit_into(bodies[..., [2, 1]] + depths[..., None, None] * (2.5, 0), size[0] / size[1])
    for frame in (np.arange(count) * 2 + 1) * len(times) // (2 * count):
        image, trail = draw_skeletons(front[frame], *size), np.zeros((*size[::-1], 3), np.uint8)
        for earlier in times.searchsorted(times[frame] - np.linspace(1, 0, 6)):
            trail = np.maximum(trail * 0.6, draw_skeletons(front[earlier], *size)).astype(np.uint8)
        for wrists in front[frame][:, WRISTS]:
            for letter, (x, y, is_known) in zip("LR", wrists, strict=True):
                _write(image, letter * bool(is_known), round(x * size[0]) + 6, round(y * size[1]))
        profile = draw_skeletons(side[frame] * is_solid, *size)
        panels = {
            f"at {times[frame]:.1f} s; L and R are the dancer's hands": image,
            "from the side" if is_solid else "no depth": profile,
            "the last second": trail,
        }
        yield _row(panels), times[frame]


def _with_answers(
    row: np.ndarray, answers: Sequence[DancerPrediction], seconds: float, span: tuple[float, float]
) -> np.ndarray:
    """With the dancers in the last panel, each under their answer."""
    size = _PANEL_WIDTH, len(row) - _TITLE_HEIGHT
    moments = [seconds, *np.linspace(*span, 20)]  # so that the view is the same in every row
    points = np.array([[one.dancer.keypoints(at) for one in answers] for at in moments])
    people = (fit_into(points, size[0] / size[1])[0] + (0, 0.2, 0)) / (1, 1.2, 1)
    image = draw_skeletons(people, *size)
    for one, joints in zip(answers, people, strict=True):
        if len(seen := joints[joints[:, 2] > 0]):
            answer = one.prediction
            (x, y) = (seen[:, 0].mean() * size[0], seen[:, 1].min() * size[1])
            text = f"{one.number}: {answer.label} {answer.confidence:.0%}{'?' * answer.unsure}"
            left = np.clip(x - 4 * len(text), 2, max(size[0] - 8 * len(text), 2))
            _write(image, text, round(left), max(round(y) - 6 - 16 * (one.number % 3), 12))
    return np.hstack([row[:, :-_PANEL_WIDTH], _titled(image, "each dancer's answer; ? is unsure")])


def _sound(clip: ClipFeatures, span: tuple[float, float]) -> np.ndarray:
    mel, onsets = clip["mel"], clip["onsets"]
    if not (mel and onsets):
        return _titled(np.zeros((_SOUND_HEIGHT, _WIDTH, 3), np.uint8), "no sound")
    image, (tempo, beats) = paint(mel["levels"], _WIDTH, _SOUND_HEIGHT), find_beats(onsets)
    for x in _columns(onsets["seconds"][beats], span):
        cv2.line(image, (x, 0), (x, 30), _CYAN, 2)
    return _titled(image, f"sound, with beats marked: about {tempo:.0f} per minute")


def _marked(sound: np.ndarray, seconds: list[float], span: tuple[float, float]) -> np.ndarray:
    """With a line at each moment that is shown above."""
    image = sound.copy()
    for x in _columns(np.array(seconds), span):
        cv2.line(image, (x, len(image) - _SOUND_HEIGHT), (x, len(image)), _WHITE, 1)
    return image


def _columns(seconds: np.ndarray, span: tuple[float, float]) -> list[int]:
    return np.interp(seconds, span, (0, _WIDTH - 1)).round().astype(int).tolist()


def _row(panels: dict[str, np.ndarray]) -> np.ndarray:
    return np.hstack([_titled(_centred(panel), title) for title, panel in panels.items()])


def _centred(panel: np.ndarray) -> np.ndarray:
    spare = _PANEL_WIDTH - panel.shape[1]
    return np.pad(panel, [(0, 0), (spare // 2, spare - spare // 2), (0, 0)])


def _titled(panel: np.ndarray, title: str) -> np.ndarray:
    bar = np.full((_TITLE_HEIGHT, panel.shape[1], 3), 24, np.uint8)
    _write(bar, title, 8, 18)
    return np.vstack([bar, panel])


def _write(image: np.ndarray, text: str, x: int, y: int) -> None:
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, _WHITE, 1, cv2.LINE_AA)
