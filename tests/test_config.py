import re
from pathlib import Path

import pytest

from dancerec.config.job_files import load_settings
from dancerec.config.presets import PRESETS
from dancerec.config.settings import KEYS, Settings
from dancerec.errors import UsageError

ROOT = Path(__file__).parents[1]


def test_later_layers_win(tmp_path):
    (tmp_path / "job.yaml").write_text("preset: paper\nseed: 1\nvision:\n  epochs: 7\n")
    settings = load_settings(
        job_file=str(tmp_path / "job.yaml"), assignments=["seed=2"], options={"streams": "audio"}
    )
    assert (settings.vision.size, settings.vision.epochs) == (299, 7)
    assert (settings.seed, settings.streams) == (2, ("audio",))


@pytest.mark.parametrize("preset", PRESETS)
def test_a_written_config_gives_the_same_settings(preset, tmp_path):
    settings = load_settings(preset=preset, assignments=["corpus.classes=['007', 'no', 舞]"])
    (tmp_path / "config.yaml").write_text(settings.to_yaml())
    assert load_settings(job_file=str(tmp_path / "config.yaml")) == settings


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("vision.epocs=3", "Did you mean 'vision.epochs'"),
        ("vision.epochs=0", "vision.epochs cannot be '0'"),
        ("vision.learning_rate=nan", "finite"),
        ("flow.method=magic", "'dis', 'raft'"),
        ("vision=3", "a group of settings"),
        ("vision.epochs", "key=value"),
        ("preset=papper", "Did you mean 'paper'"),
    ],
)
def test_a_wrong_setting_is_named(assignment, message):
    with pytest.raises(UsageError, match=message):
        load_settings(assignments=[assignment])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_job_file_keeps_names_as_typed(encoding, tmp_path):
    text = "corpus:\r\n  classes: [007, no, forró]\r\naudio:\r\n  learning_rate: 1e-3\r\n"
    (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
    settings = load_settings(job_file=str(tmp_path / "job.yaml"))
    assert settings.corpus.classes == ("007", "no", "forró")
    assert settings.audio.learning_rate == 0.001


def test_a_preset_is_its_recipe_however_the_settings_are_made():
    assert Settings(preset="paper") == load_settings(preset="paper") != Settings()
    assert Settings(preset="paper", vision={"epochs": 1}).vision.size == 299
    with pytest.raises(UsageError, match="A preset comes before"):
        Settings().changed({"preset": "paper"})


def test_a_section_given_twice_is_not_half_ignored(tmp_path):
    (tmp_path / "job.yaml").write_text("vision:\n  epochs: 1\nvision:\n  size: 100\n")
    with pytest.raises(UsageError, match="vision is given twice"):
        load_settings(job_file=str(tmp_path / "job.yaml"))


def test_the_docs_name_every_setting():
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/settings.md").read_text()))
    shared = {f"{stream}.{name}" for stream in ("vision", "audio") for name in documented}
    assert set(KEYS) - documented - shared == set()
