"""Whether anything moves. A title card or a frozen frame shows no dance, whatever it looks like."""

import numpy as np

from dancerec.features.base import Arrays, ClipFeatures, Feature
from dancerec.features.framing import changes
from dancerec.features.views import spread_views, views_for
from dancerec.media.joints import allowing_missing, length, spine
from dancerec.media.source import Contents, Frames, Joints, JointsRequest, Request

ACTIVITY = "activity"
_SIDE = 180  # pixels, at which a dancer far off on a stage still changes a few
_LEAST_PIXELS = 3
_LEAST_TORSOS = 0.03


class Activity(Feature):
    """`moves` is (views,) bool."""

    def request(self, contents: Contents, start: float, end: float) -> Request | None:
        if contents.has_joints:
            return JointsRequest(start, end)
        return spread_views(contents, start, end, (views_for(end - start), 8), _SIDE)

    def compute(self, media: Frames | Joints) -> Arrays:
        if isinstance(media, Joints):
            with allowing_missing():
                sway = np.nanmax(length(np.nanstd(media.points, axis=0)))
                moves = [sway > _LEAST_TORSOS * np.nanmedian(length(spine(media.points)))]
            seconds = media.start_seconds + np.array([[0, len(media.points) / media.rate]])
        else:
            moves = [_moves(media.pool[np.unique(own)]) for own in media.positions]
            seconds = media.seconds
        return {"moves": np.array(moves), "seconds": seconds.astype(np.float32)}


def is_still(clip: ClipFeatures) -> bool:
    activity = clip.get(ACTIVITY)
    return bool(activity and not activity["moves"].any())


def _moves(images: np.ndarray) -> bool:
    # The median, since a fade or a change of slide shows in only some of the frames.
    counts = [changed.sum() for changed in changes(images, _SIDE)]
    return bool(np.median(counts or 0) >= _LEAST_PIXELS)
