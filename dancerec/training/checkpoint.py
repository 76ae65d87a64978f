"""One network's progress on disk or S3, as safetensors.

Ray Train's own checkpoints belong to one run, with one latest. These belong to one fit, which
several runs may share, and a run trains many.
"""

from dataclasses import dataclass

import safetensors.torch
import torch
from torch import nn

from dancerec import storage
from dancerec.errors import DancerecError, MissingFile
from dancerec.features.base import Arrays
from dancerec.training.curves import History

Tensors = dict[str, torch.Tensor]


@dataclass
class Position:
    """How far training has come."""

    history: History  # of the finished epochs
    steps: int = 0  # into the next one
    loss: float = 0.0  # the first worker's, summed over those steps


@dataclass(frozen=True)
class Checkpoints:
    folder: str
    epochs: int

    @property
    def is_done(self) -> bool:
        return len(self._read("history").get("history", ())) == self.epochs

    def result(self) -> Arrays:
        """The best epoch's weights, and the `history`."""
        best = self._read("best")
        if not best:
            storage.remove(self.folder)
            raise DancerecError(f"A checkpoint in {self.folder} was damaged. Run the job again.")
        return {name: tensor.numpy() for name, tensor in (best | self._read("history")).items()}

    def save(
        self, network: nn.Module, optimizer: torch.optim.Optimizer, at: Position, best: Tensors
    ) -> None:
        curves = {"history": torch.tensor(at.history)}
        if best:
            self._write("best", best)
        self._write("history", curves)
        if len(at.history) == self.epochs:
            storage.remove(self._location("checkpoint"))
            return
        moments = {
            f"optimizer/{number}/{name}": value
            for number, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        epoch = {"epoch": torch.tensor([at.steps, at.loss], dtype=torch.float64)}
        self._write("checkpoint", network.state_dict() | moments | curves | epoch)

    def restore(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> Position:
        if not (saved := self._read("checkpoint")):
            return Position([])
        network.load_state_dict({key: saved.pop(key) for key in network.state_dict()})
        history = [tuple(row) for row in saved.pop("history").tolist()]
        steps, loss = saved.pop("epoch", torch.zeros(2)).tolist()
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        for key, value in saved.items():
            _, number, name = key.split("/")
            parameter = parameters[int(number)]
            # Fused optimisers need each moment laid out in memory as its parameter is.
            room = torch.empty_like(parameter) if value.ndim else value.to(parameter.device)
            optimizer.state[parameter][name] = room.copy_(value)
        return Position(history, int(steps), loss)

    def _location(self, name: str) -> str:
        return storage.join(self.folder, f"{name}.safetensors")

    def _write(self, name: str, tensors: Tensors) -> None:
        tensors = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
        storage.write_bytes(self._location(name), safetensors.torch.save(tensors))

    def _read(self, name: str) -> Tensors:
        try:
            return safetensors.torch.load(storage.read_bytes(self._location(name)))
        except (MissingFile, safetensors.SafetensorError):
            return {}
