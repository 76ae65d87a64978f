"""Made-up dancers as skeleton files."""

import json

import numpy as np

# COCO's joints in metres, with y up, of someone who faces the viewer: their left is at +x.
_LEFT = [(0.03, 1.65, 0.08), (0.07, 1.62, 0), (0.18, 1.4, 0), (0.22, 1.12, 0), (0.24, 0.87, 0.05)]
_LEFT += [(0.09, 0.9, 0), (0.1, 0.5, 0.03), (0.1, 0.08, 0)]
STANDING = np.array([(0, 1.6, 0.1), *(p for x, y, z in _LEFT for p in ((x, y, z), (-x, y, z)))])
LEFT_WRIST, RIGHT_WRIST = 9, 10


def dance(move, seed=0, *, seconds=4, rate=30):
    """(frames, 1, 17, 3). `throw` and `catch` are each other backwards, so only time tells them."""
    rng = np.random.default_rng(seed)
    phase = (
        2 * np.pi * (np.arange(round(seconds * rate)) / rate * rng.uniform(0.9, 1.1) + rng.random())
    )
    points = np.tile(STANDING + rng.normal(0, 0.01, STANDING.shape), (len(phase), 1, 1))
    skew = {"throw": 0.7, "catch": -0.7}.get(move, 0)
    lift = 0.3 + 0.3 * np.sin(phase + skew * np.sin(phase))
    wrists = {"left": [LEFT_WRIST], "right": [RIGHT_WRIST]}.get(move, [LEFT_WRIST, RIGHT_WRIST])
    points[:, wrists, 1] += lift[:, None]
    points[..., 1] += 0.03 * np.sin(phase)[:, None]
    return points[:, None]


def pixels(points):
    return points[..., :2] * (200, -200) + (320, 400)


def save(path, points, rate=30, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, keypoints=points, fps=rate, **more)
    return path


def save_openpose(folder, points):
    """In BODY_25's order, with the people of every other frame the other way round."""
    order = [0, 0, 6, 8, 10, 5, 7, 9, 11, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3, *[15] * 3, *[16] * 3]
    folder.mkdir(parents=True)
    for frame, people in enumerate(points):
        bodies = np.insert(people[:: -1 if frame % 2 else 1, order], 2, 0.9, axis=-1)
        listed = [{"pose_keypoints_2d": body.ravel().tolist()} for body in bodies]
        (folder / f"take_{frame:012d}_keypoints.json").write_text(json.dumps({"people": listed}))
    return folder
