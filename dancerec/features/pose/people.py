"""Following people: DETR finds them in the middle of a chunk, and BlazePose goes on both ways."""

from collections.abc import Iterable, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from dancerec.config.settings import PoseSettings
from dancerec.features.pose.blazepose import (
    BLAZEPOSE_WEIGHTS,
    Crop,
    Detection,
    LiteLandmarker,
    Look,
    TorchLandmarker,
)
from dancerec.features.pose.detr import DETR_WEIGHTS, PersonDetector, Search
from dancerec.features.pose.estimator import PoseEstimator
from dancerec.media.joints import HIPS, JOINTS, SHOULDERS
from dancerec.media.source import Frames
from dancerec.utils import hardware
from dancerec.utils.lockstep import Asking, answered, together

_MAX_THREADS = 8
_QUICK_SCALE = 0.75  # of the detector's full size
_NEAR = 0.45  # of the picture's height: the quick scale finds people who are this tall
# BlazePose wants the hips in the middle: how far below a box's centre to look, and how widely,
# for a whole body and for one cut off at the thighs or the waist.
_FIRST_CROPS = ((0.0, 1.25), (0.2, 1.7), (0.5, 2.5))
_CLOSE = 0.3  # of a body's height, between two trunks: nearer, BlazePose drifts to the partner
_SEARCH_EVERY_SECONDS = 0.7  # for someone who has been lost

People = dict[int, Detection]  # by each one's number


class BlazePose(PoseEstimator):
    version = 2
    weights = (DETR_WEIGHTS, BLAZEPOSE_WEIGHTS)

    def __init__(self, settings: PoseSettings, device: str) -> None:
        self._keeps_apart, self._size = settings.keep_apart, settings.detector_size
        self._find, model = PersonDetector(device).find, BLAZEPOSE_WEIGHTS.fetch()
        self._look = (
            LiteLandmarker(model, min(hardware.threads(), _MAX_THREADS))
            if device == "cpu"
            else TorchLandmarker(model, device)
        )

    def locate(self, clips: Sequence[Frames], people: int) -> list[np.ndarray]:
        return answered(together(self._locate(media, people) for media in clips), self._answer)

    def _answer(self, questions: list[Look | Search]) -> list[Any]:
        looks = [one for one in questions if isinstance(one, Look)]
        seen = iter(self._look(looks) if looks else ())
        found = iter(self._find([one for one in questions if isinstance(one, Search)]))
        return [next(seen if isinstance(one, Look) else found) for one in questions]

    def _locate(self, media: Frames, people: int) -> Asking[np.ndarray]:
        chunks, frames = media.seconds.shape
        joints = np.zeros((chunks, frames, people, JOINTS, 6), np.float32)
        middle = frames // 2
        middles = media.pool[media.positions[:, middle]]

        def go(chunk: int, onwards: range) -> Asking[None]:
            latest, searched_at = dict(firsts[chunk]), media.seconds[chunk, middle]
            for frame in onwards:
                image, now = media.pool[media.positions[chunk, frame]], media.seconds[chunk, frame]
                seen = yield from self._follow(image, latest)
                if self._keeps_apart:
                    if len(seen) < most and abs(now - searched_at) > _SEARCH_EVERY_SECONDS:
                        [boxes], searched_at = (yield from self._search(image[None])), now
                        if len(boxes) > len(seen):
                            found = yield from _choose(image, boxes, most)
                            seen = _renumbered(found, seen) if len(found) > len(seen) else seen
                    latest = {} if seen else latest
                latest |= seen
                for person, detection in seen.items():
                    joints[chunk, frame, person] = detection.joints

        boxes = yield from self._search(middles)
        firsts = yield from together(map(_choose, middles, boxes, [people] * chunks))
        most = min(max(*map(len, firsts), *map(len, boxes)), people)
        ways = product(range(chunks), (range(middle + 1, frames), range(middle - 1, -1, -1)))
        yield from together(go(*way) for way in ways)
        for chunk, chosen in enumerate(firsts):
            for person, first in chosen.items():
                joints[chunk, middle, person] = first.joints
        return joints

    def _search(self, images: np.ndarray) -> Asking[list[np.ndarray]]:
        """Each one's boxes. It uses the quick scale until the people are far off, or absent."""
        found: list[np.ndarray] = []
        for image in images:
            [people] = yield [Search(image, _QUICK_SCALE * self._size)]
            if people[:, 3].max(initial=0) < _NEAR * len(image):
                return found + (yield [Search(one, self._size) for one in images[len(found) :]])
            found.append(people)
        return found

    def _follow(self, image: np.ndarray, latest: People) -> Asking[People]:
        """Those who are still to be seen, one frame on."""
        looks: dict[int, Look] = {}
        shares = {}  # two who have settled on one dancer share a look
        for person, own in latest.items():
            others = [other for n, other in latest.items() if n != person and self._keeps_apart]
            twins = (n for n in looks if own.next_crop.matches(latest[n].next_crop))
            shares[person] = next(twins, person)
            if shares[person] == person:
                looks[person] = Look(image, own.next_crop, _without_partners(image, own, others))
        found = dict(zip(looks, (yield list(looks.values())), strict=True))
        seen: People = {person: found[n] for person, n in shares.items() if found[n]}
        for pair in combinations(list(seen) if self._keeps_apart else (), 2):
            if set(pair) <= seen.keys() and _same_body(*(seen[n] for n in pair)):
                # The one who seems to have moved more has gone behind the other.
                del seen[max(pair, key=lambda n: _gap(seen[n], latest[n]))]
        return seen


def _choose(image: np.ndarray, boxes: np.ndarray, limit: int) -> Asking[People]:
    """Up to `limit` different people."""
    chosen: People = {}
    for box in boxes[: 2 * limit]:
        first = yield from _lock_on(image, box)
        if first and not any(_same_body(first, other) for other in chosen.values()):
            chosen[len(chosen)] = first
        if len(chosen) == limit:
            break
    if chosen:
        return chosen
    height, width = image.shape[:2]  # the detector may have missed everyone
    first = yield from _lock_on(image, np.array([width, height] * 2) * (0.5, 0.5, 0.8, 0.8))
    return {0: first} if first else {}


def _lock_on(image: np.ndarray, box: np.ndarray) -> Asking[Detection | None]:
    alone = _strip(*(box[0] + box[2] * np.array([-0.55, 0.55])))
    for drop, zoom in _FIRST_CROPS:
        centre = box[:2] + np.array([0, drop * box[3]])
        [guess] = yield [Look(image, Crop(centre, zoom * box[2:].max()), alone)]
        # A real body is still there in the crop that the first guess suggests.
        if guess and (found := (yield [Look(image, guess.next_crop, alone)])[0]):
            return found
    return None


def _without_partners(
    image: np.ndarray, own: Detection, others: Iterable[Detection]
) -> tuple[int, int] | None:
    """The columns up to a little short of the trunk of anyone close by, on either side."""
    offsets = np.array([_trunk(other) - _trunk(own) for other in others])
    if not (close := offsets[np.abs(offsets) < _CLOSE * _height(own)]).size:
        return None
    reach = np.maximum(0.7 * np.abs(close), 0.09 * _height(own))
    left, right = (reach[side].min(initial=image.shape[1]) for side in (close < 0, close >= 0))
    return _strip(_trunk(own) - left, _trunk(own) + right)


def _strip(left: float, right: float) -> tuple[int, int]:
    return max(int(left), 0), max(int(right), 0)


def _renumbered(found: People, known: People) -> People:
    """Each of the `known` keeps their number, and the newly `found` take the free ones."""
    rest, people = list(found.values()), {}
    for person, own in known.items():
        people[person] = rest.pop(int(np.argmin([_gap(own, other) for other in rest])))
    free = (number for number in range(len(found)) if number not in known)
    return people | dict(zip(free, rest, strict=False))


def _same_body(a: Detection, b: Detection) -> bool:
    return _gap(a, b) < 0.06 * _height(a)


def _gap(a: Detection, b: Detection) -> float:
    return float(np.median(np.linalg.norm(a.joints[:, :2] - b.joints[:, :2], axis=1)))


def _height(person: Detection) -> float:
    return float(np.ptp(person.joints[:, :2], axis=0).max())


def _trunk(person: Detection) -> float:
    return float(person.joints[SHOULDERS + HIPS, 0].mean())
