"""`load_features`: what a job has extracted, with each clip's place."""

import io
import json

import pandas as pd

from dancerec import storage
from dancerec.config.settings import Settings
from dancerec.corpus.manifest import LEAKING, OK
from dancerec.errors import DancerecError, UsageError, suggest
from dancerec.features.store import Store, StoredClips
from dancerec.inference.embeddings import READS
from dancerec.inference.search import EMBEDDINGS
from dancerec.pipeline.output_folder import saved_manifest
from dancerec.streams import features_for

_PLACE = ["path", "start", "end"]


def load_features(out: str, name: str) -> pd.DataFrame:
    if name in READS and storage.stat(file := storage.join(out, EMBEDDINGS)):
        frame = pd.read_parquet(io.BytesIO(storage.read_bytes(file)))
        if name in frame:
            return frame[[*_PLACE, name]].dropna(ignore_index=True)
    manifest = saved_manifest(out)
    if manifest is None or b"store" not in (notes := manifest.schema.metadata):
        raise DancerecError(f"{out} does not say where its features are. Run its job again.")
    features = features_for(Settings.from_recipe(json.loads(notes[b"settings"])))
    if name not in features:
        raise UsageError(f"{out} has no feature {name!r}. {suggest(name, features)}")
    clips = manifest.to_pandas()
    clips = clips[clips["status"].isin([OK, LEAKING])]
    store = Store(storage.resolve(out, notes[b"store"].decode()))
    stored = StoredClips.find(clips["key"].tolist(), store.tables({name: features[name]}))
    if not stored.is_stored(name).any():
        raise DancerecError(
            f"The job in {out} kept no {name} for its clips. `run`, `extract` and `label --store` "
            f"do, and an index has {', '.join(READS)}."
        )
    arrays = stored.load_all(name)
    clips = clips.loc[[bool(one) for one in arrays], [*_PLACE, "label", "group", "split"]]
    return clips.reset_index(drop=True).join(pd.DataFrame(filter(None, arrays)))
