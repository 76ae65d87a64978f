"""Biovision's BVH: a tree of joints, and then a line of their angles for each frame."""

import re
from dataclasses import dataclass, field

import numpy as np
import scipy

from dancerec import storage
from dancerec.errors import ClipError, first_few
from dancerec.media import damage
from dancerec.media import joints as coco

# The names for each joint, without its side. The first that a file has is taken: beside an `arm`,
# the `shoulder` is the collar bone, and beside an `upleg`, the `hip` is the pelvis.
_NAMES = {
    "shoulder": (coco.SHOULDERS, "upperarm uparm arm humerus shldr shoulder"),
    "elbow": (coco.ELBOWS, "elbow forearm lowerarm lowarm radius"),
    "wrist": (coco.WRISTS, "wrist hand"),
    "hip": (coco.HIPS, "upleg upperleg thigh femur hip"),
    "knee": (coco.KNEES, "knee lowerleg lowleg shin calf tibia leg"),
    "ankle": (coco.ANKLES, "ankle foot"),
}
_HEADER = re.compile(r"\bMOTION\s+Frames\s*:\s*(\d+)\s+Frame\s+Time\s*:\s*(\S+)", re.I)
_STATEMENT = re.compile(
    r"\b(ROOT|JOINT|End\s+Site)\b([^{]*)\{|\bOFFSET((?:\s+[-+.\d]\S*){3})"
    r"|\bCHANNELS\s+\d+((?:\s+[XYZ](?:position|rotation))*)|\}",
    re.I,
)


@dataclass
class _Joint:
    name: str
    parent: int | None
    offset: np.ndarray = field(default_factory=lambda: np.zeros(3))
    channels: dict[str, int] = field(default_factory=dict)  # such as "zrotation" -> its column


def parse(data: bytes) -> tuple[np.ndarray, float]:
    """(frames, people, 17, 3) in the file's own units with y up, and the frames per second."""
    text = storage.decode(data)[0]
    if not (header := _HEADER.search(text)):
        raise ClipError(f"has no MOTION section, so it is not a whole BVH file: {damage.AGAIN}")
    try:  # some programs write decimal commas
        tree = _tree(text[: header.start()].replace(",", "."))
        values = np.array(text[header.end() :].replace(",", ".").split(), float)
        rate = 1 / float(header[2].replace(",", "."))
    except (ValueError, IndexError, ZeroDivisionError) as error:
        raise ClipError(f"cannot be read as BVH ({error}): export it again") from None
    columns = sum(len(joint.channels) for joint in tree)
    # Exporters often count one frame more or less than they write.
    if not columns or len(values) % columns or len(values) // columns < max(int(header[1]) - 1, 1):
        raise ClipError(
            f"has {len(values):,} values for {header[1]} frames of {columns}: {damage.AGAIN}"
        )
    places, turns = _forward_kinematics(tree, values.reshape(-1, columns))
    roots = [n for n, joint in enumerate(tree) if joint.parent is None]
    bodies = map(range, roots, [*roots[1:], len(tree)])
    people = [_person({tree[n].name: n for n in own}, places, turns) for own in bodies]
    points = np.stack(people, axis=1, dtype=np.float32)
    if coco.unit(coco.spine(points))[..., 2].mean() > 0.85 and _rests_along_z(tree):
        points = points[..., [0, 2, 1]] * np.array([1, 1, -1], np.float32)
    # A frame time is written with few digits, so 120 per second reads as 120.005.
    whole = round(rate) if np.isfinite(rate) else rate
    return points, whole if abs(rate - whole) < 0.02 else rate


def _tree(text: str) -> list[_Joint]:
    tree: list[_Joint] = []
    open_joints: list[int] = []
    columns = 0
    for kind, name, offset, channels in (one.groups() for one in _STATEMENT.finditer(text)):
        if kind:
            tree.append(_Joint(name.strip(), open_joints[-1] if open_joints else None))
            open_joints.append(len(tree) - 1)
        elif offset:
            tree[open_joints[-1]].offset = np.array(offset.split(), float)
        elif channels is not None:
            own = channels.lower().split()
            tree[open_joints[-1]].channels = {name: columns + n for n, name in enumerate(own)}
            columns += len(own)
        else:
            open_joints.pop()
    return tree


def _rests_along_z(tree: list[_Joint]) -> bool:
    """As Blender's exports do. A dancer who lies on the floor has bones that rest along y."""
    bones = [joint.offset for joint in tree if joint.parent is not None]
    _, y, z = np.abs(sorted(bones, key=np.linalg.norm)[-4:]).sum(axis=0)  # the legs
    return bool(z > y)


def _forward_kinematics(
    tree: list[_Joint], frames: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each joint's (frames, 3) place and (frames, 3, 3) rotation."""
    places: list[np.ndarray] = []
    turns: list[np.ndarray] = []
    for joint in tree:
        place, turn = np.tile(joint.offset, (len(frames), 1)), np.eye(3)[None]
        for channel, column in joint.channels.items():
            if channel.endswith("position"):
                place[:, "xyz".index(channel[0])] = frames[:, column]
        if angles := {name[0]: n for name, n in joint.channels.items() if "rotation" in name}:
            degrees = np.nan_to_num(frames[:, list(angles.values())])
            euler = scipy.spatial.transform.Rotation.from_euler
            turn = euler("".join(angles).upper(), degrees, degrees=True).as_matrix()
        if joint.parent is not None:
            place = places[joint.parent] + (turns[joint.parent] @ place[..., None])[..., 0]
            turn = turns[joint.parent] @ turn
        places.append(place)
        turns.append(turn)
    return places, turns


def _person(
    numbers: dict[str, int], places: list[np.ndarray], turns: list[np.ndarray]
) -> np.ndarray:
    known = {_plain(name): number for name, number in reversed(numbers.items())}
    points, lacking = np.full((len(places[0]), coco.JOINTS, 3), np.nan), []
    for part, (pair, names) in _NAMES.items():
        for joint, side in zip(pair, ("left", "right"), strict=True):
            spellings = (
                spelling
                for name in names.split()
                for spelling in (side + name, side[0] + name, name + side, name + side[0])
            )
            if found := next((spelling for spelling in spellings if spelling in known), None):
                points[:, joint] = places[known[found]]
            else:
                lacking.append(f"{side} {part}")
    if lacking:
        raise ClipError(
            f"has no joint that is known as the {first_few(lacking, 3)}. Name them as Mixamo or "
            f"CMU do, or as LeftHip, LeftKnee and so on. Its joints are: "
            f"{first_few(filter(None, numbers), 80)}"
        )
    if "head" in known:
        points[:, : coco.SHOULDERS[0]] = _face(points, places[known["head"]], turns[known["head"]])
    return points


def _face(points: np.ndarray, head: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """(frames, 5, 3) nose, eyes and ears, which BVH lacks, fixed to the head."""
    # Which of the head's own axes is forwards varies, but on the whole it faces as the chest does.
    chest = np.stack([coco.across(points, coco.SHOULDERS), coco.spine(points)], axis=1)
    left, up = coco.unit((chest @ turn).mean(axis=0))
    # To the left, up and forwards from the top of the neck, in torsos.
    face = [
        (0, 0.08, 0.2),
        (0.06, 0.15, 0.16),
        (-0.06, 0.15, 0.16),
        (0.15, 0.1, 0),
        (-0.15, 0.1, 0),
    ]
    torso = np.median(coco.length(coco.spine(points)))
    return (
        head[:, None] + torso * np.array(face) @ np.array([left, up, np.cross(left, up)]) @ turn.mT
    )


def _plain(name: str) -> str:
    """`mixamorig:LeftArm`, `Bip01 L Thigh` and `upper_arm.L` without their rigs' names or signs."""
    words = re.split(r"[\W_]+", re.sub(r"^(.*:|mixamorig\d*)", "", name.lower()))
    sided = next((n for n, word in enumerate(words[:-1]) if word in ("l", "r")), 0)
    sided = next((n for n, word in enumerate(words) if word.startswith(("left", "right"))), sided)
    is_suffix = words[sided] in ("left", "right") and sided == len(words) - 1
    return "head" if words[-1] == "head" else "".join(words if is_suffix else words[sided:])
