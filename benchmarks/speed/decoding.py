"""Our decoder's calls in this process, without the child that guards against hangs."""

from collections.abc import Mapping

from dancerec.features.base import Feature
from dancerec.inference.recognizer import source_at
from dancerec.media.server import Server
from dancerec.media.source import Media


def decode_for(features: Mapping[str, Feature], file: str, server: Server) -> dict[str, Media]:
    source = source_at(file)
    contents = server.contents(source, cautious=False)
    asked = {name: one.request(contents, 0, contents.seconds) for name, one in features.items()}
    return server.read(source, asked, cautious=False)
