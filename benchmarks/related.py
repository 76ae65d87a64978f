"""How well related clips are found with no help from names, and what finding them costs.

python -m benchmarks.related pairs CORPUS     the share of its same-group pairs that are joined
python -m benchmarks.related scale COUNT...   the time for that many made-up signatures
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics.cluster import pair_confusion_matrix

import dancerec
from dancerec.corpus.clip import Clip
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.related import join_related
from dancerec.corpus.related.signatures import SIGNATURE, STEPS
from dancerec.media.source import Source
from dancerec.storage import File

CLASSES, COPIED_SHARE = 700, 0.02


def pairs(corpus: str) -> None:
    listed = dancerec.check(corpus, open_media=False).clips
    with tempfile.TemporaryDirectory() as folder:
        truth = {}
        for number, clip in zip(
            np.random.default_rng(0).permutation(len(listed)), listed, strict=True
        ):
            link = Path(folder, clip["label"], f"{number}{Path(clip['path']).suffix}")
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(clip["path"])
            truth[str(link)] = clip["group"]
        found = dancerec.check(folder).clips
    true, joined = [truth[clip["path"]] for clip in found], [clip["group"] for clip in found]
    missed, hit = pair_confusion_matrix(true, joined)[1]
    print(f"{len(set(true))} listed groups, {len(set(joined))} found")
    print(f"{hit / max(hit + missed, 1):.1%} of the listed pairs are joined")


def made_up(count: int) -> np.ndarray:
    """Each field varies along a dozen directions, as real ones do. The last few are copies."""
    rng, signatures = np.random.default_rng(0), np.zeros(count, SIGNATURE)
    for field, spread in {"look": 0.5, "setting": 0.5, "song": 0.7, "ends": 2}.items():
        own = signatures[field]
        axes = rng.normal(0, spread / (12 * own[0].size) ** 0.5, (12, own[0].size))
        for first in range(0, count, 50_000):
            part = own[first:][:50_000]
            noise = rng.standard_normal(part.shape, np.float32) * spread / 2 / own[0].size ** 0.5
            part[:] = (rng.normal(size=(len(part), 12)) @ axes).reshape(part.shape) + noise
    signatures["motion"][:, :, :150] = rng.integers(-100, 100, (count, 2, 150), np.int8)
    signatures["steps"], signatures["reach"] = min(150, STEPS), 0.2
    copies = round(COPIED_SHARE * count)
    signatures[-copies:] = signatures[:copies]
    signatures["look"][-copies:] += rng.normal(0, 0.01, (copies, 144))
    return signatures


def scale(*counts: str) -> None:
    for count in map(int, counts):
        clips = [Clip(f"/{n}.mp4", str(n % CLASSES)) for n in range(count)]
        for clip in clips:
            clip.source = Source(File(clip.path, 1, ""))
        manifest, signatures = Manifest.of(clips, "/"), made_up(count)
        records = dict(zip(manifest.keys, signatures[:, None], strict=True))
        began = time.process_time()
        groups = join_related(manifest, records).manifest["group"]
        seconds, copies = time.process_time() - began, round(COPIED_SHARE * count)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{count:,} clips: {seconds:.0f} CPU-s, {1000 * seconds / count:.2f} ms each, "
            f"{peak:.1f} GB, {np.mean(groups[:copies] == groups[-copies:]):.1%} of the copies found"
        )


if __name__ == "__main__":
    {"pairs": pairs, "scale": scale}[sys.argv[1]](*sys.argv[2:])
