"""A recording's windows as a feature, so that workers find them and the store remembers them."""

from dancerec.config import WindowSettings
from dancerec.features.base import Arrays, Feature
from dancerec.media.source import Contents
from dancerec.media.windows import cut


class Windows(Feature):
    is_light = True

    def __init__(self, settings: WindowSettings) -> None:
        super().__init__(settings)
        self.settings = settings

    def request(self, contents: Contents, start: float, end: float) -> Arrays:
        return {"seconds": cut(contents, start, end, self.settings)}

    def compute(self, media: Arrays) -> Arrays:
        return media
