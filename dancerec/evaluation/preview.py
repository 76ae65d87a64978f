"""What a model sees of a clip, drawn so that a person can tell whether extraction works."""

from dataclasses import replace

import cv2
import numpy as np

from dancerec.config.settings import Settings
from dancerec.errors import ClipError
from dancerec.features import make_features
from dancerec.features.base import ClipFeatures, middle_of
from dancerec.features.extractor import Extractor
from dancerec.features.frames import decompress
from dancerec.features.mel import paint
from dancerec.features.pose.drawing import draw_skeletons
from dancerec.inference.recognizer import source_at
from dancerec.media.encode import encode_mp4
from dancerec.media.source import NOMINAL_FRAME_RATE
from dancerec.streams.rhythm import find_beats
from dancerec.utils import hardware

SECONDS = 10
_PANEL_WIDTH, _PANEL_HEIGHT, _SOUND_HEIGHT = 400, 300, 200
_WIDTH = 3 * _PANEL_WIDTH
_WHITE, _CYAN = (255, 255, 255), (80, 230, 255)


def render(path: str, start: float | None, settings: Settings, suffix: str) -> bytes:
    """A picture has a row for each chunk. An `.mp4` plays all of the ten seconds."""
    settings = settings.changed({"mel.max_seconds": SECONDS, "onsets.max_seconds": SECONDS})
    if suffix == ".mp4":
        settings = settings.changed({"chunks.count": 256})
    features = make_features(["frames", "flow", "pose", "mel", "onsets"], settings)
    timeout = settings.resources.decode_timeout_seconds
    extractor = Extractor(features, device=hardware.default_device(), timeout_seconds=timeout)
    source = source_at(path, start, None if start is None else start + SECONDS)
    span = middle_of(*extractor.contents(source).stretch(source), SECONDS)
    clip = extractor.extract(replace(source, start_seconds=span[0], end_seconds=span[1])).features
    if not any(clip.values()):
        raise ClipError("has no picture, and its sound is silent")

    sound = _sound(clip, span)
    times = clip["frames"]["seconds"] if clip["frames"] else np.empty((0, 0))
    if suffix == ".mp4":
        if not times.size:
            raise ClipError("has only sound, so ask for a .png")
        images = (
            np.vstack([row, _marked(sound, [seconds], span)])
            for chunk in range(len(times))
            for row, seconds in zip(_rows(clip, chunk), times[chunk], strict=True)
        )
        return encode_mp4(images, round(settings.chunks.rate or NOMINAL_FRAME_RATE) or 1)
    chunks, middle = range(0, len(times), len(times) // 6 + 1), settings.chunks.frames // 2
    rows = [_rows(clip, chunk)[middle] for chunk in chunks]
    sheet = np.vstack([*rows, _marked(sound, [times[chunk, middle] for chunk in chunks], span)])
    return cv2.imencode(suffix, cv2.cvtColor(sheet, cv2.COLOR_RGB2BGR))[1].tobytes()


def _rows(clip: ClipFeatures, chunk: int) -> list[np.ndarray]:
    """For each frame of a chunk: the frame, its flow and its skeletons, side by side."""
    frames, flow, pose = clip["frames"], clip["flow"], clip["pose"]
    assert frames and flow and pose
    pictures = decompress(frames, chunk), decompress(flow, chunk), pose["keypoints"][chunk]
    rows = []
    for image, motion, people, seconds in zip(*pictures, frames["seconds"][chunk], strict=True):
        scale = min(_PANEL_WIDTH / image.shape[1], _PANEL_HEIGHT / image.shape[0])
        size = round(image.shape[1] * scale), round(image.shape[0] * scale / 2) * 2
        image, found = cv2.resize(image, size), int(people[..., 2].any(axis=1).sum())
        panels = {
            f"frame at {seconds:.1f} s": image,
            "flow: hue is direction": cv2.resize(motion, size),
            f"skeletons: {found}": np.maximum(image // 3, draw_skeletons(people, *size)),
        }
        rows.append(np.hstack([_titled(_centred(panel), text) for text, panel in panels.items()]))
    return rows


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


def _centred(panel: np.ndarray) -> np.ndarray:
    spare = _PANEL_WIDTH - panel.shape[1]
    return np.pad(panel, [(0, 0), (spare // 2, spare - spare // 2), (0, 0)])


def _titled(panel: np.ndarray, title: str) -> np.ndarray:
    bar = np.full((26, panel.shape[1], 3), 24, np.uint8)
    cv2.putText(bar, title, (8, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, _WHITE, 1, cv2.LINE_AA)
    return np.vstack([bar, panel])
