"""One person's joints in a square crop of a picture, by BlazePose."""

import os
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.special import expit

from dancerec.features.weights import wheel_weights
from dancerec.utils.redirect import STDERR, redirected

# Installing this wheel would pin NumPy 1 and bring JAX, and later ones carry no weights.
BLAZEPOSE_WEIGHTS = wheel_weights(
    "blazepose.tflite",
    "mediapipe==0.10.21",
    "mediapipe/modules/pose_landmark/pose_landmark_full.tflite",
    "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f",
)
_CROP_PIXELS = 256
_OUTPUTS = (b"Identity", b"Identity_1", b"Identity_4")  # landmarks, presence, body in metres
_COCO_JOINTS = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]  # of BlazePose's
_CENTRE, _RIM = 33, 34  # BlazePose's own suggestion for the next crop


class Crop(NamedTuple):
    centre: np.ndarray
    side: float
    tilt: float = 0.0  # radians clockwise from upright

    def matches(self, other: "Crop") -> bool:
        """So nearly the same that it shows the same joints."""
        shift = np.linalg.norm(self.centre - other.centre) + abs(self.side - other.side) / 2
        return bool(shift + abs(self.tilt - other.tilt) * self.side / 4 < 0.02 * self.side)


class Detection(NamedTuple):
    joints: np.ndarray  # (17, 6) x and y in pixels, a confidence, and x, y and depth in metres
    next_crop: Crop


class Landmarker:
    """Up to `threads` threads can look at once."""

    def __init__(self, model: Path, threads: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._idle: SimpleQueue[Any] = SimpleQueue()
        pruned = prune(model.read_bytes())
        with redirected(STDERR, to=os.devnull):  # LiteRT announces itself there, from C++
            for _ in range(threads):
                interpreter = Interpreter(model_content=pruned, num_threads=1)
                interpreter.allocate_tensors()
                self._idle.put(interpreter)
        self._input = interpreter.get_input_details()[0]["index"]
        self._outputs = [output["index"] for output in interpreter.get_output_details()]

    def look(self, image: np.ndarray, crop: Crop) -> Detection | None:
        """None if nobody is there."""
        cos, sin = np.cos(crop.tilt), np.sin(crop.tilt)
        upright = np.array([[cos, -sin], [sin, cos]])
        turn = upright * crop.side / _CROP_PIXELS
        corner = crop.centre - turn @ np.full(2, _CROP_PIXELS / 2)
        patch = cv2.warpAffine(
            image,
            np.column_stack([turn, corner]),
            (_CROP_PIXELS, _CROP_PIXELS),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )
        landmarks, presence, body = self._run(patch)
        if presence.item() < 0.5:
            return None
        landmarks, body = landmarks.reshape(-1, 5), body.reshape(-1, 3)
        points = landmarks[:, :2] @ turn.T + corner
        body[:, :2] = body[:, :2] @ upright.T
        joints = np.column_stack([points, expit(landmarks[:, 4]), body])[_COCO_JOINTS]
        x, y = points[_RIM] - points[_CENTRE]
        return Detection(joints, Crop(points[_CENTRE], 2.5 * np.hypot(x, y), np.arctan2(x, -y)))

    def _run(self, patch: np.ndarray) -> list[np.ndarray]:
        interpreter = self._idle.get()
        try:
            interpreter.set_tensor(self._input, patch[None] / np.float32(255))
            interpreter.invoke()
            return [interpreter.get_tensor(output) for output in self._outputs]
        finally:
            self._idle.put(interpreter)


def prune(published: bytes) -> bytes:
    """The model without its silhouette and heat maps, which take a quarter of its time."""
    import flatbuffers
    from ai_edge_litert.schema_py_generated import ModelT

    try:
        model = ModelT.InitFromPackedBuf(published)
        [graph] = model.subgraphs
    except Exception as error:  # the reader trusts its input, and fails anywhere
        raise ValueError("it is not a LiteRT model") from error
    numbers = {graph.tensors[number].name: number for number in graph.outputs}
    graph.outputs = [numbers[name] for name in _OUTPUTS]
    needed, kept = set(graph.outputs), []
    for operator in reversed(graph.operators):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    graph.operators = kept[::-1]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
