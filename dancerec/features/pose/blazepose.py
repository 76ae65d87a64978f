"""One person's joints in a square crop of a picture, by BlazePose."""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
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
_GREY = 127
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


class Look(NamedTuple):
    image: np.ndarray
    crop: Crop
    strip: tuple[int, int] | None = None  # all other columns are greyed out, to hide a partner

    @property
    def warp(self) -> np.ndarray:
        """(2, 3) from the network's pixels to the image's."""
        turn = self._upright * self.crop.side / _CROP_PIXELS
        return np.column_stack([turn, self.crop.centre - turn @ np.full(2, _CROP_PIXELS / 2)])

    def detection(self, landmarks: np.ndarray, presence: Any, body: np.ndarray) -> Detection | None:
        """From the network's outputs. None if nobody is there."""
        if presence.item() < 0.5:
            return None
        landmarks, body, warp = landmarks.reshape(-1, 5), body.reshape(-1, 3), self.warp
        points = landmarks[:, :2] @ warp[:, :2].T + warp[:, 2]
        body[:, :2] = body[:, :2] @ self._upright.T
        joints = np.column_stack([points, expit(landmarks[:, 4]), body])[_COCO_JOINTS]
        x, y = points[_RIM] - points[_CENTRE]
        return Detection(joints, Crop(points[_CENTRE], 2.5 * np.hypot(x, y), np.arctan2(x, -y)))

    @property
    def _upright(self) -> np.ndarray:
        cos, sin = math.cos(self.crop.tilt), math.sin(self.crop.tilt)
        return np.array([[cos, -sin], [sin, cos]])


class LiteLandmarker:
    """On CPUs, where LiteRT is quicker than torch. Each thread takes one look at a time."""

    def __init__(self, model: Path, threads: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._idle: SimpleQueue[Any] = SimpleQueue()
        self._map: Any = ThreadPoolExecutor(threads).map if threads > 1 else map
        pruned = _packed(_pruned(model))
        with redirected(STDERR, to=os.devnull):  # LiteRT announces itself there, from C++
            for _ in range(threads):
                interpreter = Interpreter(model_content=pruned, num_threads=1)
                interpreter.allocate_tensors()
                self._idle.put(interpreter)
        self._input = interpreter.get_input_details()[0]["index"]
        self._outputs = [output["index"] for output in interpreter.get_output_details()]

    def __call__(self, looks: Sequence[Look]) -> list[Detection | None]:
        return list(self._map(self._look, looks))

    def _look(self, look: Look) -> Detection | None:
        image, flags = look.image, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        if look.strip:
            image, columns = np.full_like(image, _GREY), slice(*look.strip)
            image[:, columns] = look.image[:, columns]
        patch = cv2.warpAffine(image, look.warp, (_CROP_PIXELS, _CROP_PIXELS), flags=flags)
        interpreter = self._idle.get()
        try:
            interpreter.set_tensor(self._input, patch[None] / np.float32(255))
            interpreter.invoke()
            return look.detection(*map(interpreter.get_tensor, self._outputs))
        finally:
            self._idle.put(interpreter)


class TorchLandmarker:
    """On a GPU: the same weights, and all the looks as one batch."""

    def __init__(self, model: Path, device: str) -> None:
        from dancerec.networks import blazepose, speedups

        network = blazepose.BlazePoseNetwork()
        network.load_convolutions(list(_convolutions(_pruned(model))))
        self._network, self._device = speedups.place(network.eval(), device), device

    def __call__(self, looks: Sequence[Look]) -> list[Detection | None]:
        import torch

        from dancerec.networks.blazepose import patches_of

        def patches(own: list[Look]) -> Any:
            strips = [look.strip or (0, look.image.shape[1]) for look in own]
            warps = np.array([look.warp for look in own], np.float32)
            inputs = np.stack([look.image for look in own]), warps, np.array(strips)
            return patches_of(_GREY, *(torch.from_numpy(x).to(self._device) for x in inputs))

        order = sorted(range(len(looks)), key=lambda number: looks[number].image.shape)
        alike = groupby((looks[number] for number in order), lambda look: look.image.shape)
        # In fp32, since each look's rounding would move the next one's crop.
        with torch.inference_mode():
            batch = torch.cat([patches(list(own)) for _, own in alike])
            outputs = self._network(batch.contiguous(memory_format=torch.channels_last))
        rows = dict(
            zip(order, zip(*(one.cpu().numpy() for one in outputs), strict=True), strict=True)
        )
        return [look.detection(*rows[number]) for number, look in enumerate(looks)]


def _pruned(file: Path) -> Any:
    """The model without its silhouette and heat maps, which take a quarter of its time."""
    from ai_edge_litert.schema_py_generated import ModelT

    try:
        model = ModelT.InitFromPackedBuf(file.read_bytes())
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
    return model


def _convolutions(model: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each one's kernel, in torch's layout, and its bias. The file holds them as float16."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator as Kind

    [graph], stored = model.subgraphs, {}
    layouts = {Kind.CONV_2D: (0, 3, 1, 2), Kind.DEPTHWISE_CONV_2D: (3, 0, 1, 2)}
    for operator in graph.operators:
        kind = model.operatorCodes[operator.opcodeIndex].deprecatedBuiltinCode
        if kind == Kind.DEQUANTIZE:
            tensor = graph.tensors[operator.inputs[0]]
            values = model.buffers[tensor.buffer].data.view(np.float16).reshape(tensor.shape)
            stored[operator.outputs[0]] = values.astype(np.float32)
        elif kind in layouts:
            yield stored[operator.inputs[1]].transpose(layouts[kind]), stored[operator.inputs[2]]


def _packed(model: Any) -> bytes:
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
