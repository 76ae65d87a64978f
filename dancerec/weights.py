"""Pretrained weights: fetched once into one folder, and read from there without any network."""

import hashlib
import logging
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from filelock import FileLock

from dancerec.errors import DancerecError

log = logging.getLogger(__name__)

BLAZEPOSE_SHA256 = "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f"


def folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("DANCEREC_WEIGHTS") or Path(cache, "dancerec")).absolute()


def fetch(name: str) -> Path:
    """The path of the weights called `name`, downloaded first if they are not there."""
    path = folder() / name
    if path.exists():
        return path
    try:
        folder().mkdir(parents=True, exist_ok=True)
        with FileLock(folder() / ".lock"), tempfile.TemporaryDirectory(dir=folder()) as scratch:
            if not path.exists():
                log.info("Downloading %s", name)
                _DOWNLOADS[name](Path(scratch, name))
                Path(scratch, name).rename(path)
    except Exception as error:  # three downloaders, each with errors of its own
        raise DancerecError(
            f"Cannot download the weights {name} into {folder()}: {error}\n"
            "Run `dancerec weights` on a machine that is online, copy its folder here, "
            "and name it in DANCEREC_WEIGHTS."
        ) from error
    return path


def _from_hub(repository: str, revision: str, target: Path, extra: Sequence[str] = ()) -> None:
    from huggingface_hub import hf_hub_download

    for file in ("config.json", "model.safetensors", *extra):
        hf_hub_download(repository, file, revision=revision, local_dir=target)


def _from_torchvision(weights: str, target: Path) -> None:
    import torch
    from torchvision.models import get_weight

    url = get_weight(weights).url
    digest = Path(url).stem.rpartition("-")[2]
    torch.hub.download_url_to_file(url, str(target), hash_prefix=digest, progress=False)


def _from_mediapipe(target: Path) -> None:
    # Installing this wheel would pin NumPy 1 and bring JAX, and later ones carry no weights.
    options = "--no-deps --only-binary :all: --platform manylinux_2_28_x86_64 --python-version 3.11"
    command = [sys.executable, "-m", "pip", "download", *options.split(), "mediapipe==0.10.21"]
    pip = subprocess.run(command, cwd=target.parent, capture_output=True, text=True)
    if pip.returncode:
        raise OSError(pip.stderr.strip().rpartition("\n")[2])
    with zipfile.ZipFile(next(target.parent.glob("*.whl"))) as wheel:
        model = wheel.read("mediapipe/modules/pose_landmark/pose_landmark_full.tflite")
    if hashlib.sha256(model).hexdigest() != BLAZEPOSE_SHA256:
        raise OSError("the file's SHA-256 is not the expected one")
    target.write_bytes(model)


_DOWNLOADS: dict[str, Callable[[Path], None]] = {
    "inception-v3": partial(
        _from_hub, "timm/inception_v3.tv_in1k", "393d84cc85c467d8fbc0dc81a65c04e87a32572c"
    ),
    "detr-resnet-50": partial(
        _from_hub, "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
    ),
    "xclip-base-patch32": partial(
        _from_hub,
        "microsoft/xclip-base-patch32",
        "a2e27a78a2b5d802e894b8a1ef14f3a8ce490963",
        extra=["tokenizer.json"],
    ),
    "blazepose.tflite": _from_mediapipe,
    "raft-large.pth": partial(_from_torchvision, "Raft_Large_Weights.C_T_SKHT_V2"),
    "keypoint-rcnn.pth": partial(_from_torchvision, "KeypointRCNN_ResNet50_FPN_Weights.COCO_V1"),
}
