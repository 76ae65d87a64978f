"""Each dancer of a clip apart: following them, answering by their movement, and saying why."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from dancerec.errors import ClipError, UsageError
from dancerec.features.base import Arrays
from dancerec.features.extractor import Extractor
from dancerec.features.pose.features import Tracks
from dancerec.features.pose.series import follow_people, keypoints_at
from dancerec.inference.answers import Answer
from dancerec.inference.model import Model, Predictor
from dancerec.media import joints
from dancerec.media.decoder import Decoder
from dancerec.media.source import Joints, JointsRequest, Source
from dancerec.media.windows import equal_pieces

PARTS = {
    "head": list(range(joints.SHOULDERS[0])),
    "elbows": joints.ELBOWS,
    "hands": joints.WRISTS,
    "knees": joints.KNEES,
    "feet": joints.ANKLES,
}
_MOST_DANCERS = 6  # in a video
_LEAST_SHARE = 0.25  # of the time for which the most steadily seen dancer is seen
_MOST_MOMENTS = 10


@dataclass(frozen=True)
class Dancer:
    """In a video, where they have a track in some pieces of it; or in a skeleton file."""

    feature: Tracks
    stretch: tuple[float, float]
    pieces: list[Arrays]
    skeleton: Joints | None = None

    def between(self, start: float, end: float) -> Arrays | None:
        """The feature `tracks`, of this dancer alone."""
        if self.skeleton:
            points, rate, zero = self.skeleton
            first, last = (max(round((at - zero) * rate), 0) for at in (start, end))
            return self.feature.compute(Joints(points[first : max(last, first + 1)], rate, start))
        own = [p for p in self.pieces if p["seconds"][0, 0] < end and p["seconds"][-1, -1] > start]
        return self.feature.window(own, start, end) if own else None

    def keypoints(self, seconds: float) -> np.ndarray:
        """(17, 2): in picture heights, or in the skeleton file's units. NaN if not seen."""
        if self.skeleton:
            points, rate, zero = self.skeleton
            return points[np.clip(round((seconds - zero) * rate), 0, len(points) - 1), 0, :, :2]
        [[found]] = keypoints_at(self.between(seconds - 1, seconds + 1), np.array([seconds]))
        return np.where(found[:, 2:] > 0, found[:, :2], np.nan)


class Weights(NamedTuple):
    """How much less sure the answer gets when each is hidden. Each kind adds up to 1, or to 0."""

    parts: dict[str, float]
    moments: list[tuple[float, float, float]]  # start, end and weight


def movement_model(predictor: Predictor) -> Model:
    if isinstance(predictor, Model) and {"kinematics", "movement"} & set(
        predictor.ensemble.streams
    ):
        return predictor
    raise UsageError("Answers for each dancer need a model with the stream movement or kinematics.")


def find_dancers(model: Model, source: Source, device: str) -> list[Dancer]:
    """From left to right."""
    settings, timeout = model.settings, model.settings.resources.decode_timeout_seconds
    people = max(settings.tracks.people, _MOST_DANCERS)
    feature = Tracks(settings.tracks.model_copy(update={"people": people}), settings.pose)
    decoder = Decoder(timeout)
    contents = decoder.contents(source)
    stretch = contents.stretch(source)
    if contents.has_joints:
        [media] = decoder.read(source, contents, {"": JointsRequest(*stretch)}).values()
        assert isinstance(media, Joints)
        points = follow_people(media.points)
        apart = (media._replace(points=points[:, [n]]) for n in range(points.shape[1]))
        dancers, places = [Dancer(feature, stretch, [], one) for one in apart], points[..., 0]
    else:
        extractor = Extractor({"tracks": feature}, device=device, timeout_seconds=timeout)
        edges = equal_pieces(*stretch, settings.tracks.seconds)
        clips = extractor.sweep(source, np.array(list(pairwise(edges))), edges)
        if not (pieces := [c["tracks"] for c in clips if isinstance(c, dict) and c["tracks"]]):
            raise ClipError("shows no dancer")
        pieces = _linked(_steadiest(pieces))
        keypoints = np.concatenate([piece["keypoints"][0] for piece in pieces])
        dancers = [
            Dancer(feature, stretch, _of_person(pieces, n)) for n in range(len(keypoints[0]))
        ]
        places = np.where(keypoints[..., 2] > 0, keypoints[..., 0].astype(float), np.nan)
    if not (seen := np.isfinite(places).any(axis=2).sum(axis=0)).any():
        raise ClipError("shows no dancer")
    kept = np.flatnonzero(seen >= _LEAST_SHARE * seen.max())
    return [dancers[number] for number in kept[np.nanmean(places[:, kept], axis=(0, 2)).argsort()]]


def answer_for(model: Model, tracks: Arrays | None) -> Answer | None:
    [answer] = model.probabilities([{"tracks": tracks}])
    return Answer.of(answer) if answer else None


def weigh(model: Model, dancer: Dancer) -> Weights:
    tracks = dancer.between(*dancer.stretch)
    assert tracks
    seconds, answer = tracks["seconds"], answer_for(model, tracks)
    assert answer
    best = answer.probabilities.argmax()

    def lead(answer: Answer | None) -> float:
        logs = np.log(answer.probabilities + 1e-30) if answer else np.zeros(best + 1)
        return logs[best] - logs.mean()

    def shares(hidden: list[tuple[object, ...]]) -> list[float]:
        falls = []
        for place in hidden:
            keypoints, bodies = tracks["keypoints"].copy(), tracks["bodies"].copy()
            keypoints[place], bodies[place] = (np.nan, np.nan, 0), np.nan  # type: ignore[index]
            without = answer_for(model, tracks | {"keypoints": keypoints, "bodies": bodies})
            falls.append(max(lead(answer) - lead(without), 0))
        return (np.array(falls) / (sum(falls) or 1)).tolist()

    count = int(np.clip(np.ptp(seconds) + 0.5, 2, _MOST_MOMENTS))
    spans = list(pairwise(np.linspace(seconds.min(), seconds.max(), count + 1).tolist()))
    parts = shares([(..., own, slice(None)) for own in PARTS.values()])
    moments = shares([((start <= seconds) & (seconds <= end),) for start, end in spans])
    return Weights(
        dict(zip(PARTS, parts, strict=True)), [(*s, w) for s, w in zip(spans, moments, strict=True)]
    )


def _steadiest(pieces: list[Arrays]) -> list[Arrays]:
    """With as many people as any piece shows for most of its time. The rest are false finds."""
    shares = [piece["keypoints"][0, ..., 2].any(axis=2).mean(axis=0) for piece in pieces]
    most = max(1, *((own > 0.7).sum() for own in shares))
    return [_of_people(p, (-own).argsort()[:most]) for p, own in zip(pieces, shares, strict=True)]


def _of_people(piece: Arrays, people: Any) -> Arrays:
    return piece | {name: piece[name][:, :, people] for name in ("keypoints", "bodies")}


def _linked(pieces: list[Arrays]) -> list[Arrays]:
    """With each person in one place throughout: the one nearest to where they were last seen."""
    linked, latest = [], None
    for piece in pieces:
        keypoints = piece["keypoints"][0].astype(float)
        hips = np.where(
            keypoints[:, :, :1, 2] > 0, joints.middle(keypoints[..., :2], joints.HIPS), np.nan
        )
        firsts, lasts = (
            np.array([_early_place(one) for one in own.swapaxes(0, 1)])
            for own in (hips, hips[::-1])
        )
        latest = firsts if latest is None else latest
        gaps = np.nan_to_num(joints.length(latest[:, None] - firsts), nan=10)
        order = scipy.optimize.linear_sum_assignment(gaps)[1]
        latest = np.where(np.isnan(lasts[order]), latest, lasts[order])
        linked.append(_of_people(piece, order))
    return linked


def _early_place(places: np.ndarray) -> np.ndarray:
    """From several of (frames, 2), since someone who is being lost may jump in the last."""
    seen = places[np.isfinite(places[:, 0])]
    return np.median(seen[:9], axis=0) if len(seen) else np.full(2, np.nan)


def _of_person(pieces: list[Arrays], person: int) -> list[Arrays]:
    own = (_of_people(piece, [person]) for piece in pieces)
    return [piece for piece in own if piece["keypoints"][..., 2].any()]
