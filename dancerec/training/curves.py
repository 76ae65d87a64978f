"""How training is going, for the log and for TensorBoard."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple, Self

from dancerec import storage

History = list[tuple[float, ...]]  # for each epoch: training loss, validation loss and accuracy

_UPLOAD_SECONDS = 30


class Figures(NamedTuple):
    """Since the last ones, on the first worker's share of the batches."""

    network: str
    step: int
    steps_per_epoch: int
    scalars: dict[str, float]  # loss, accuracy, clips_per_second and learning_rate
    history: History

    def __str__(self) -> str:
        text = "loss {loss:.2f}, accuracy {accuracy:.0%}, {clips_per_second:.0f} clips/s"
        is_validated = self.history and self.history[-1][1]
        validation = f", validation {self.history[-1][2]:.0%}" if is_validated else ""
        return f"{self.network}: {text.format(**self.scalars)}{validation}"


class Curves:
    """TensorBoard's files, in a subfolder for each network."""

    def __init__(self, folder: str) -> None:
        self._folder, self._scratch = folder, tempfile.TemporaryDirectory()
        self._writers: dict[str, Any] = {}
        self._epochs: dict[str, int] = {}
        self._uploaded_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._writers.values():
            writer.close()
        self._upload()
        self._scratch.cleanup()

    def add(self, figures: Figures) -> None:
        from tensorboardX import SummaryWriter

        name, step, steps_per_epoch, scalars, history = figures
        if name not in self._writers:
            root = self._scratch.name if storage.is_s3(self._folder) else self._folder
            self._writers[name] = SummaryWriter(os.path.join(root, name), flush_secs=2)
        for scalar, value in scalars.items():
            self._writers[name].add_scalar(f"train/{scalar}", value, step)
        for epoch, (_, loss, accuracy) in enumerate(history, 1):
            if loss and epoch > self._epochs.get(name, 0):
                self._writers[name].add_scalar("val/loss", loss, epoch * steps_per_epoch)
                self._writers[name].add_scalar("val/accuracy", accuracy, epoch * steps_per_epoch)
        self._epochs[name] = len(history)
        if time.monotonic() - self._uploaded_at > _UPLOAD_SECONDS:
            self._upload()

    def _upload(self) -> None:
        for file in Path(self._scratch.name).glob("*/*"):
            storage.write_bytes(storage.join(self._folder, *file.parts[-2:]), file.read_bytes())
        self._uploaded_at = time.monotonic()
