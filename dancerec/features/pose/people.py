"""Following people: DETR finds them in the middle of a chunk, and BlazePose goes on both ways."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, product

import numpy as np
import torch

from dancerec.config.settings import PoseSettings
from dancerec.features.pose.blazepose import BLAZEPOSE_WEIGHTS, Crop, Detection, Landmarker
from dancerec.features.pose.detr import DETR_WEIGHTS, PersonDetector
from dancerec.features.pose.estimator import PoseEstimator
from dancerec.media.joints import HIPS, JOINTS, SHOULDERS
from dancerec.media.source import Frames

_MAX_THREADS = 6  # three chunks, both ways
# BlazePose wants the hips in the middle: how far below a box's centre to look, and how widely,
# for a whole body and for one cut off at the thighs or the waist.
_FIRST_CROPS = ((0.0, 1.25), (0.2, 1.7), (0.5, 2.5))
_CLOSE = 0.3  # of a body's height, between two trunks: nearer, BlazePose drifts to the partner
_SEARCH_EVERY_SECONDS = 0.7  # for someone who has been lost
_GREY = 127

People = dict[int, Detection]  # by each one's number


class BlazePose(PoseEstimator):
    version = 2
    weights = (DETR_WEIGHTS, BLAZEPOSE_WEIGHTS)

    def __init__(self, settings: PoseSettings, device: str) -> None:
        self._threads = min(torch.get_num_threads(), _MAX_THREADS)
        self._keeps_apart = settings.keep_apart
        self._detector = PersonDetector(settings.detector_size, device)
        self._look = Landmarker(BLAZEPOSE_WEIGHTS.fetch(), self._threads).look

    def locate(self, media: Frames, people: int) -> np.ndarray:
        chunks, frames = media.seconds.shape
        joints = np.zeros((chunks, frames, people, JOINTS, 6), np.float32)
        middle = frames // 2
        middles = media.pool[media.positions[:, middle]]

        def go(chunk: int, onwards: range) -> None:
            latest, searched_at = dict(firsts[chunk]), media.seconds[chunk, middle]
            for frame in onwards:
                image, now = media.pool[media.positions[chunk, frame]], media.seconds[chunk, frame]
                seen = self._follow(image, latest)
                if self._keeps_apart:
                    if len(seen) < most and abs(now - searched_at) > _SEARCH_EVERY_SECONDS:
                        [boxes], searched_at = self._detector.find(image[None]), now
                        found = self._choose(image, boxes, most) if len(boxes) > len(seen) else {}
                        seen = _renumbered(found, seen) if len(found) > len(seen) else seen
                    latest = {} if seen else latest
                latest |= seen
                for person, detection in seen.items():
                    joints[chunk, frame, person] = detection.joints

        boxes = self._detector.find(middles)
        with ThreadPoolExecutor(self._threads) as pool:
            firsts = list(pool.map(self._choose, middles, boxes, [people] * chunks))
            most = min(max(*map(len, firsts), *map(len, boxes)), people)
            ways = product(range(chunks), (range(middle + 1, frames), range(middle - 1, -1, -1)))
            list(pool.map(lambda way: go(*way), ways))
        for chunk, chosen in enumerate(firsts):
            for person, first in chosen.items():
                joints[chunk, middle, person] = first.joints
        return joints

    def _follow(self, image: np.ndarray, latest: People) -> People:
        """Those who are still to be seen, one frame on."""
        seen: People = {}
        for person, own in latest.items():
            others = [other for n, other in latest.items() if n != person and self._keeps_apart]
            crop = own.next_crop
            if twins := [n for n in seen if crop.matches(latest[n].next_crop)]:
                seen[person] = seen[twins[0]]  # two who have settled on one dancer share a look
            elif detection := self._look(_without_partners(image, own, others), crop):
                seen[person] = detection
        for pair in combinations(list(seen) if self._keeps_apart else (), 2):
            if set(pair) <= seen.keys() and _same_body(*(seen[n] for n in pair)):
                # The one who seems to have moved more has gone behind the other.
                del seen[max(pair, key=lambda n: _gap(seen[n], latest[n]))]
        return seen

    def _choose(self, image: np.ndarray, boxes: np.ndarray, limit: int) -> People:
        """Up to `limit` different people."""
        chosen: People = {}
        for box in boxes[: 2 * limit]:
            first = self._lock_on(image, box)
            if first and not any(_same_body(first, other) for other in chosen.values()):
                chosen[len(chosen)] = first
            if len(chosen) == limit:
                break
        if chosen:
            return chosen
        height, width = image.shape[:2]  # the detector may have missed everyone
        first = self._lock_on(image, np.array([width, height] * 2) * (0.5, 0.5, 0.8, 0.8))
        return {0: first} if first else {}

    def _lock_on(self, image: np.ndarray, box: np.ndarray) -> Detection | None:
        alone = _strip(image, *(box[0] + box[2] * np.array([-0.55, 0.55])))
        for drop, zoom in _FIRST_CROPS:
            centre = box[:2] + np.array([0, drop * box[3]])
            guess = self._look(alone, Crop(centre, zoom * box[2:].max()))
            # A real body is still there in the crop that the first guess suggests.
            if guess and (found := self._look(alone, guess.next_crop)):
                return found
        return None


def _without_partners(image: np.ndarray, own: Detection, others: Iterable[Detection]) -> np.ndarray:
    """The picture up to a little short of the trunk of anyone close by, on either side."""
    offsets = np.array([_trunk(other) - _trunk(own) for other in others])
    if not (close := offsets[np.abs(offsets) < _CLOSE * _height(own)]).size:
        return image
    reach = np.maximum(0.7 * np.abs(close), 0.09 * _height(own))
    left, right = (reach[side].min(initial=image.shape[1]) for side in (close < 0, close >= 0))
    return _strip(image, _trunk(own) - left, _trunk(own) + right)


def _strip(image: np.ndarray, left: float, right: float) -> np.ndarray:
    """With all else greyed out, which keeps BlazePose off the partner."""
    columns = slice(max(int(left), 0), max(int(right), 0))
    alone = np.full_like(image, _GREY)
    alone[:, columns] = image[:, columns]
    return alone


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
