"""NumPy's .npz, with `keypoints`, `fps` and optionally `scores`."""

import io
import zipfile
import zlib

import numpy as np

from dancerec.errors import ClipError, first_few
from dancerec.media import damage
from dancerec.media.joints import JOINTS, length, spine
from dancerec.media.source import MAX_SKELETON_BYTES

LEAST_SCORE = 0.1  # below it, a joint is only a guess
_SHAPE = "(frames, people, 17, 2 or 3), with COCO's joints"


def parse(data: bytes) -> tuple[np.ndarray, float]:
    """(frames, people, 17, 2 or 3) as they were saved, and the frames per second."""
    arrays = _arrays(data)
    points, rate, scores = arrays["keypoints"], arrays["fps"], arrays.get("scores")
    if points.shape[-2:] not in ((JOINTS, 2), (JOINTS, 3)) or points.ndim not in (3, 4):
        raise ClipError(f"has keypoints of the shape {points.shape}: save them as {_SHAPE}")
    if rate.size != 1:
        raise ClipError(f"has {rate.size} values in fps: save one number, such as 30")
    if scores is not None:
        if scores.size != points[..., 0].size or len(scores) != len(points):
            raise ClipError(f"has scores of the shape {scores.shape}, not {points.shape[:-1]}")
        points[~(scores.reshape(points.shape[:-1]) >= LEAST_SCORE)] = np.nan
    points[(points == 0).all(axis=-1) & (points.shape[-1] == 2)] = np.nan  # as estimators mark them
    points[(points == 0).all(axis=(-1, -2))] = np.nan  # padding, where fewer people were found
    if points.shape[-1] == 3 and _has_confidences(points):
        raise ClipError(
            "seems to have pixels and a confidence in its keypoints, where three values are "
            "metres: save the third as scores"
        )
    return points if points.ndim == 4 else points[:, None], float(rate.item())


def _has_confidences(points: np.ndarray) -> bool:
    """Beside pixels, or beside shares of the picture, which have y down."""
    third, spines = points[..., 2], spine(points)
    is_shares = not (np.abs(points - 0.5) > 0.7).any() and np.nansum(spines[..., 1]) < 0
    is_picture = is_shares or (length(spines) > 10).any()
    return bool(is_picture and not ((third < 0) | (third > 1.5)).any())


def _arrays(data: bytes) -> dict[str, np.ndarray]:
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as file:
            if lacking := [name for name in ("keypoints", "fps") if name not in file]:
                held = first_few(file, 10) or "nothing"
                raise ClipError(f"has no array named {lacking[0]}: it holds {held}")
            assert file.zip
            if sum(member.file_size for member in file.zip.infolist()) > MAX_SKELETON_BYTES:
                raise ClipError(f"unpacks to over {MAX_SKELETON_BYTES >> 30} GB: cut it up")
            wanted = {"keypoints", "fps", "scores"} & file.keys()
            return {name: np.array(file[name], np.float32) for name in wanted}
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise ClipError(f"is not a whole .npz file: {damage.AGAIN}") from None
    except ValueError:
        raise ClipError(f"holds something other than numbers: save keypoints as {_SHAPE}") from None
