"""The batch size for a corpus. It follows the number of clips, and never the hardware."""

import math

from dancerec.config.settings import Settings
from dancerec.errors import UsageError
from dancerec.streams import make_streams
from dancerec.streams.network import MOST_LANES, NetworkStream

_LARGE_CORPUS = 20_000  # clips
_CLIPS_PER_BATCH_PLACE = 600
_LARGEST_BATCH = 512


def with_batches_for(clips: int, settings: Settings) -> Settings:
    """Larger ones for a large corpus, so that many GPUs can share them, and rates to match."""
    if settings.large_batches and clips >= _LARGE_CORPUS:
        batch = min(2 ** int(math.log2(clips / _CLIPS_PER_BATCH_PLACE)), _LARGEST_BATCH)
        changes: dict[str, object] = {"large_batches": False}  # so that config.yaml repeats the run
        for name in ("vision", "audio"):
            own = getattr(settings, name)
            factor = max(batch / own.batch_size, 1)
            rate = own.learning_rate * (factor if own.optimizer == "sgd" else factor**0.5)
            changes[name] = {"batch_size": max(batch, own.batch_size), "learning_rate": rate}
        settings = settings.changed(changes)
    for name, stream in make_streams(settings).items():
        most = (
            min(stream.training.batch_size, MOST_LANES)
            if isinstance(stream, NetworkStream)
            else math.inf
        )
        if (workers := settings.resources.train_workers or 1) > most:
            raise UsageError(
                f"resources.train_workers is {workers}, but at most {most} can share a batch of "
                f"{name}."
            )
    return settings
