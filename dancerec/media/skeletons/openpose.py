"""A folder of OpenPose's JSON files, one per frame."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from dancerec import storage
from dancerec.errors import ClipError, StorageError, first_few
from dancerec.media import damage
from dancerec.media.joints import JOINTS
from dancerec.media.skeletons.npz import LEAST_SCORE
from dancerec.media.source import MAX_PEOPLE, check_limits
from dancerec.storage import File
from dancerec.utils.hashing import fingerprint

RATE = 30
_FRAME = re.compile(
    r"(?P<folder>.*)/(?P<take>(?!\.)[^/]*?)(?P<number>\d+)(_keypoints)?\.json", re.I
)
_CONTENT = re.compile(rb'"pose_keypoints|"people"\s*:\s*\[\s*\]')
_FOLDER = "folder "  # starts the version of a `File` that stands for a whole folder
# By the number of its joints, where each of OpenPose's models has COCO's. -1 if it lacks one.
_LAYOUTS = {
    25: [0, 16, 15, 18, 17, 5, 2, 6, 3, 7, 4, 12, 9, 13, 10, 14, 11],
    18: [0, 15, 14, 17, 16, 5, 2, 6, 3, 7, 4, 11, 8, 12, 9, 13, 10],
    15: [0, -1, -1, -1, -1, 5, 2, 6, 3, 7, 4, 11, 8, 12, 9, 13, 10],
    17: list(range(JOINTS)),
}


def is_folder(file: File) -> bool:
    return file.version.startswith(_FOLDER)


def folders_among(files: Iterable[File]) -> dict[str, File]:
    """By location, a `File` for each folder whose numbered JSON files are OpenPose's."""
    frames = defaultdict(list)
    for file in files:
        if file.location.lower().endswith(".json") and (named := _FRAME.fullmatch(file.location)):
            frames[named["folder"]].append(file)
    return {
        folder: File(folder, sum(file.size for file in own), _FOLDER + fingerprint(own))
        for folder, own in frames.items()
        if _is_frame(own[0])
    }


def _is_frame(file: File) -> bool:
    if file.location.endswith("_keypoints.json"):
        return True
    is_small = 0 < file.size < 1 << 20
    return is_small and bool(_CONTENT.search(storage.read_bytes(file.location)))


def folder_at(location: str) -> File | None:
    with suppress(StorageError):
        return folders_among(storage.files_starting_with(f"{location}/", (".json",))).get(location)
    return None


def read(folder: str) -> np.ndarray:
    """(frames, people, 17, 2) in pixels. People come in any order, and a lost file is a gap."""
    files = storage.files_starting_with(f"{folder}/", (".json",))
    names = [named for file in files if (named := _FRAME.fullmatch(file.location))]
    if len(takes := sorted({named["take"] for named in names})) != 1:
        raise ClipError(
            f"holds the frames of {len(takes)} recordings ({first_few(takes)}): give each a "
            "folder of its own"
        )
    numbers = np.array([int(named["number"]) for named in names])
    numbers -= numbers.min()
    check_limits(seconds=numbers.max() / RATE)
    with ThreadPoolExecutor(16 if storage.is_s3(folder) else 1) as pool:
        frames = list(pool.map(_people, (named[0] for named in names)))
    points = np.full((numbers.max() + 1, max(map(len, frames)), JOINTS, 2), np.nan, np.float32)
    for number, people in zip(numbers, frames, strict=True):
        points[number, : len(people)] = people
    return points


def _people(location: str) -> np.ndarray:
    name = location.rpartition("/")[2]
    try:
        people = json.loads(storage.read_bytes(location))["people"][:MAX_PEOPLE]
        lists = (one.get("pose_keypoints_2d") or one.get("pose_keypoints") for one in people)
        bodies = [np.array(values, float).reshape(-1, 3) for values in lists if values]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ClipError(f"has a frame that is not OpenPose's, {name}: {damage.AGAIN}") from None
    points = np.full((len(bodies), JOINTS, 2), np.nan)
    for own, body in zip(points, bodies, strict=True):
        if len(body) not in _LAYOUTS:
            raise ClipError(
                f"has {len(body)} joints per person in {name}: use OpenPose's BODY_25, COCO or MPI"
            )
        layout = np.array(_LAYOUTS[len(body)])
        is_seen = (layout >= 0) & (body[layout, 2] >= LEAST_SCORE)
        own[is_seen] = body[layout[is_seen], :2]
    return points
