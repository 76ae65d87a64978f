import cv2
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from dancerec.config.job_files import load_settings
from dancerec.config.settings import Settings
from dancerec.errors import ClipError, DancerecError
from dancerec.features import make_features, weights
from dancerec.features.backbones import BACKBONES
from dancerec.features.extractor import Extractor
from dancerec.features.flow import colour
from dancerec.features.frames import decompress
from dancerec.features.pose import blazepose
from dancerec.features.pose.blazepose import BLAZEPOSE_WEIGHTS
from dancerec.features.pose.drawing import draw_skeletons
from dancerec.features.store import Store, Writer
from dancerec.streams import features_for
from tests import files

OWN_WEIGHTS = weights.folder()  # before a fixture puts random ones in its place
TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 255, (27, 120, 3), "u1"), (480, 108))


def extract(path, names, *assignments, preset=None):
    settings = load_settings(preset=preset, assignments=assignments)
    return extract_with(path, make_features(names, settings))


def extract_with(path, features):
    return (
        Extractor(features, device="cpu", timeout_seconds=60).extract(files.source(path)).features
    )


@pytest.mark.parametrize("rate", [10, 30, 60])
def test_flow_shows_speed_whatever_the_frame_rate(rate, tmp_path):
    def pan(seconds):
        shift = np.float32([[1, 0, 40 * seconds - 200], [0, 1, 0]])
        return cv2.warpAffine(TEXTURE, shift, (192, 108))

    path = files.write(tmp_path / "pan.mp4", rate=rate, draw=pan, audio=None)
    drawn = np.median(decompress(extract(path, ["flow"])["flow"], 1)[:-1], axis=(1, 2))
    expected = colour(np.float32([[[40 / 108 / 0.6, 0]]]))[0, 0]
    assert expected.tolist() == pytest.approx([255, 98, 98], abs=2)  # rightwards is red
    assert np.abs(drawn - expected).max() < 25


def test_stillness_is_white_and_silence_is_missing(tmp_path):
    path = files.write(
        tmp_path / "still.mp4", draw=lambda t: TEXTURE, play=lambda t: np.zeros(len(t), "f4")
    )
    features = extract(path, ["flow", "mel"])
    assert np.min(decompress(features["flow"], 0)) > 235
    assert features["mel"] is None


def test_eight_seconds_of_mel_are_128_by_173(tmp_path):
    path = files.write(tmp_path / "song.wav", seconds=10, video=None, audio="pcm_s16le")
    features = extract(path, ["frames", "mel"], preset="paper")
    assert features["frames"] is None
    assert features["mel"]["levels"].shape == (128, 173)
    loudest = features["mel"]["levels"].argmax(axis=0)
    assert loudest[5] < loudest[80] < loudest[-5]  # the tone rises


def test_the_gpu_extractors_run(random_gpu_weights, tmp_path):
    path = files.write(tmp_path / "clip.mp4", seconds=0.2)
    small = ["chunks.frames=3", "flow.size=80", "pose.detector_size=96", "pose.people=1"]
    features = extract(path, ["flow", "pose"], *small, preset="paper")
    np.testing.assert_allclose(features["flow"]["seconds"], np.arange(6).reshape(2, 3) / 30)
    assert np.shape(decompress(features["flow"], 1)) == (3, 80, 142, 3)
    keypoints = features["pose"]["keypoints"]
    assert keypoints.shape == (2, 3, 1, 17, 3)
    assert 0 <= keypoints.min() < keypoints[..., 2].min() <= keypoints.max() <= 1


def test_weights_that_cannot_be_fetched_are_never_made_up(tmp_path, monkeypatch):
    monkeypatch.setenv("DANCEREC_WEIGHTS", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(DancerecError, match="DANCEREC_WEIGHTS"):
        BLAZEPOSE_WEIGHTS.fetch()
    assert not (tmp_path / "blazepose.tflite").exists()


def test_damaged_weights_stop_the_job_and_blame_no_clip(tmp_path, monkeypatch):
    monkeypatch.setenv("DANCEREC_WEIGHTS", str(tmp_path))
    (tmp_path / "raft-large.pth").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(DancerecError, match="Cannot load raft-large") as raised:
        extract(files.write(tmp_path / "clip.mp4", seconds=0.2), ["flow"], preset="paper")
    assert not isinstance(raised.value, ClipError)


def test_clips_in_one_batch_get_what_each_gets_alone(tmp_path):
    settings = Settings(streams="xclip,dinov2,whisper", embedding={"max_views": 2})
    extractor = Extractor(features_for(settings), device="cpu", timeout_seconds=60)
    paths = [files.write(tmp_path / f"{n}.mp4", seconds=n, rate=5) for n in (4, 1)]
    paths.append(files.write(tmp_path / "song.m4a", seconds=12, video=None))
    together = extractor.finish([extractor.prepare(files.source(path)) for path in paths])
    for path, one in zip(paths, together, strict=True):
        for name, alone in extractor.extract(files.source(path)).features.items():
            assert (alone is None) == (path.suffix == ".m4a" and name != "whisper")
            for key, array in (alone or {}).items():
                np.testing.assert_allclose(one.features[name][key], array, atol=0.1, rtol=0.02)
    assert together[0].features["dinov2"]["vectors"].shape == (2, 8, 384)
    assert together[2].features["whisper"]["vectors"].shape == (3, 8, 512)


def test_a_users_video_model_is_fed_at_its_own_size_and_length(tmp_path):
    import transformers

    shape = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.VideoMAEConfig(image_size=32, num_frames=4, **shape)
    transformers.VideoMAEModel(config).save_pretrained(tmp_path / "model")
    square = {"height": 32, "width": 32}
    transformers.VideoMAEVideoProcessor(crop_size=square).save_pretrained(tmp_path / "model")
    mine = {"mine": {"kind": "video", "model": str(tmp_path / "model")}}
    features = features_for(Settings(streams="mine", backbones=mine))
    arrays = extract_with(files.write(tmp_path / "clip.mp4"), features)["mine"]
    assert (arrays["vectors"].shape, arrays["seconds"].shape) == ((2, 8, 24), (2, 4))


def test_the_real_vjepa2_knows_a_copy_from_another_dance(data, monkeypatch):
    monkeypatch.setenv("DANCEREC_WEIGHTS", str(OWN_WEIGHTS))
    small = BACKBONES["vjepa2"].model_copy(update={"size": 128, "frames": 4, "max_views": 1})
    features = features_for(Settings(streams="vjepa2", backbones={"vjepa2": small}))
    if not (OWN_WEIGHTS / features["vjepa2"].weights[0].name).exists():
        pytest.skip("`dancerec weights --streams vjepa2` has not fetched its 1.3 GB")
    names = "same-clip/clean.mp4", "same-clip/browser-recording.webm", "in-the-wild/salsa.mp4"
    own, copy, other = (extract_with(data / name, features)["vjepa2"]["vectors"] for name in names)
    assert own.shape == (1, 8, 1024)
    gaps = [np.linalg.norm((own - one).mean(axis=1, dtype=float)) for one in (copy, other)]
    assert gaps[1] > 2 * gaps[0]


def test_three_real_dancers_are_found_upright_and_apart(data):
    pose = extract(data / "in-the-wild/gangam_style.mp4", ["pose"])["pose"]
    people = pose["keypoints"][0, 7].astype(float)
    nose, hips, ankles = people[:, 0], people[:, 11], people[:, 15]
    assert (nose[:, 1] < hips[:, 1] - 0.15).all()
    assert (hips[:, 1] < ankles[:, 1] - 0.15).all()
    assert np.diff(np.sort(hips[:, 0])).min() > 0.1
    assert 0.02 < draw_skeletons(people, 96, 96).any(axis=2).mean() < 0.4


def test_pruning_blazepose_changes_none_of_its_joints():
    file = BLAZEPOSE_WEIGHTS.fetch()
    patch, answers = np.random.default_rng(0).random((1, 256, 256, 3), np.float32), []
    for model in (file.read_bytes(), blazepose._packed(blazepose._pruned(file))):
        interpreter = Interpreter(model_content=model)
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], patch)
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        answers.append({one["name"]: interpreter.get_tensor(one["index"]) for one in outputs})
    assert (len(answers[0]), len(answers[1])) == (5, 3)
    np.testing.assert_equal(answers[1], {name: answers[0][name] for name in answers[1]})


def test_a_crowded_720p_clip_takes_under_a_megabyte(data, tmp_path):
    name = "in-the-wild/ballet.mp4"
    features, store = extract_with(data / name, features_for(Settings())), Store(str(tmp_path))
    writer = Writer({feature: store.table(feature, None) for feature in features}, ["key"])
    writer.add("key", "digest", features)
    writer.commit()
    assert 100_000 < sum(path.stat().st_size for path in tmp_path.rglob("*.parquet")) < 1_000_000
