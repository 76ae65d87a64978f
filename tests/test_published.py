from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from dancerec import storage
from dancerec.config.job_files import load_settings
from dancerec.features.extractor import Extractor
from dancerec.features.frames import decompress
from dancerec.pipeline.job import read_manifest, with_published_images
from dancerec.streams import features_for
from tests import files
from tests.commands import dancerec, json_lines
from tests.test_corpus import read, touch

JOBS = Path(__file__).parents[1] / "jobs"


def test_kinetics(tmp_path):
    header = "label,youtube_id,time_start,time_end,split\n"
    (tmp_path / "train.csv").write_text(f"{header}zumba,-bcdefghijk,5,15,train\n")
    (tmp_path / "val.csv").write_text(f'{header}"tap dancing",gone4567890,0,10,validate\n')
    touch(tmp_path, "videos/train/zumba/-bcdefghijk_000005_000015.mkv")
    found, gone = read(tmp_path, videos=str(tmp_path / "videos"))
    assert (found.label, found.group, found.split) == ("zumba", "-bcdefghijk", "train")
    assert found.source == files.source(found.path)  # already cut, so read whole
    assert (gone.split, gone.source, gone.status) == ("val", None, "not downloaded")


def test_ucf101(tmp_path):
    (tmp_path / "classInd.txt").write_text("1 Salsa\n")
    for number in "12":
        (tmp_path / f"trainlist0{number}.txt").write_text(f"Salsa/v_Salsa_g0{number}_c01.avi 1\r\n")
        (tmp_path / f"testlist0{number}.txt").write_text("Salsa/v_Salsa_g09_c02.avi\r\n")
    touch(tmp_path, "Salsa/v_Salsa_g01_c01.avi")
    assert [(c.label, c.group, c.split, bool(c.source)) for c in read(tmp_path)] == [
        ("Salsa", "Salsa_g09", "test", False),
        ("Salsa", "Salsa_g01", "train", True),
    ]


def test_lets_dance_from_its_published_images(tmp_path):
    name, root = "abcdefghijk_010", tmp_path / "images"
    (tmp_path / "val.csv").write_text(f"latin\t{name}\t31\n")
    layers = {
        "rgb": (31, "jpg", 50),
        "flow_png": (30, "png", 120),
        "densepose/rgb": (31, "jpg", 200),
    }
    for folder, (count, suffix, grey) in layers.items():
        for number in range(1, count + 1):
            image = cv2.imencode(f".{suffix}", np.full((90, 160, 3), grey + number, "u1"))[1]
            storage.write_bytes(
                f"{root}/{folder}/latin/{name}_{number:04d}.{suffix}", image.tobytes()
            )
    files.write(root / f"audio/{name}.wav", seconds=1, video=None, audio="pcm_s16le")

    job = load_settings(
        job_file=str(JOBS / "lets-dance.yaml"), options={"corpus.videos": str(root)}
    )
    manifest = read_manifest(str(tmp_path), job)
    [clip] = manifest
    assert (clip.label, clip.group, clip.split) == ("salsa", "abcdefghijk", "test")
    wanted = features_for(with_published_images(job, manifest))
    extractor = Extractor(wanted, device="cpu", timeout_seconds=60)
    features = extractor.extract(manifest.source(clip)).features
    for feature, grey in {"frames": 50, "flow": 120, "pose": 200}.items():
        greys = np.mean(decompress(features[feature], 1), axis=(1, 2, 3))
        np.testing.assert_allclose(greys, grey + np.arange(16, 31), atol=1)
    assert features["mel"]["levels"].shape == (128, 23)


def test_the_real_lists(data):
    def check(name, *options):
        return json_lines(
            dancerec("check", data / "lists" / name, "--no-media", "--json", *options)
        )

    assert len(check("kinetics/kinetics-400_val.csv")) == 19_906
    dances = check("kinetics/kinetics-400_val.csv", "--classes", "dance")
    assert len({clip["label"] for clip in dances}) == 15
    lets_dance = check("lets-dance")
    assert Counter(clip["split"] for clip in lets_dance) == {"train": 1107, "val": 138, "test": 139}
    assert sum(clip.get("leaks", False) for clip in lets_dance if clip["split"] == "val") == 14
    assert {clip["split"] for clip in check("ucf101")} == {"train", "test"}
