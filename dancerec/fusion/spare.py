"""Which streams a model need not run, because held-out clips show that they do not help."""

from collections.abc import Mapping

import numpy as np

from dancerec.fusion.weighted import WeightedFusion, present
from dancerec.streams.base import Stream
from dancerec.streams.ensemble import Spare

# They answer for any picture and for any sound, and say when it is unfamiliar. So they always run.
PICTURE, SOUND = "xclip", "rhythm"

_LEAST_CLIPS = 30
_SLIGHT_LOSS = 0.01  # in log probability of the right class


def find_spare(
    weighted: WeightedFusion, scores: np.ndarray, labels: np.ndarray, streams: Mapping[str, Stream]
) -> Spare:
    """For clips with a picture, and for those with sound but no picture."""
    names, spare = np.array(list(streams)), {}
    hears = np.array([stream.hears for stream in streams.values()])

    def losses(own: np.ndarray, used: np.ndarray) -> np.ndarray:
        kept = np.where(used[:, None], scores[own], np.nan)
        return -np.log(weighted.probabilities(kept)[np.arange(len(kept)), labels[own]] + 1e-3)

    def is_as_good(own: np.ndarray, fewer: np.ndarray, everything: np.ndarray) -> bool:
        rise = losses(own, fewer & everything) - losses(own, everything)
        return rise.mean() <= max(
            _SLIGHT_LOSS, min(rise.std() / len(rise) ** 0.5, 3 * _SLIGHT_LOSS)
        )

    def set_of(stream: Stream) -> object:
        # Each light stream of sound misses some unfamiliar music that another notices.
        return SOUND if stream.hears and stream.is_light else stream.reads

    # The costliest first. Streams that read the same features go or stay together.
    costliest = sorted(streams.values(), key=lambda stream: -stream.scoring_cost)
    sets = [
        np.array([set_of(one) == own for one in streams.values()])
        for own in dict.fromkeys(map(set_of, costliest))
    ]
    for first in (name for name in (PICTURE, SOUND) if name in streams):
        clips = present(scores)[:, list(streams).index(first)]
        # A clip may come without its picture or its sound, whatever the training clips had.
        inputs = [hears] if first == SOUND else [hears | ~hears, ~hears]
        used = np.ones(len(names), bool)
        for others in sets if clips.sum() >= _LEAST_CLIPS else ():
            is_open = first not in names[others] and inputs[0][others].all()
            if is_open and all(is_as_good(clips, used & ~others, one) for one in inputs):
                used &= ~others
        spare[first] = names[~used].tolist()
    return spare if any(spare.values()) else {}
