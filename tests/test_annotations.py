"""Going out to ELAN and Label Studio, and coming back."""

from xml.etree import ElementTree

import pandas as pd
import pytest
from pympi import Eaf

import dancerec
from dancerec.config.settings import CorpusSettings
from dancerec.corpus.groups import merge_groups
from dancerec.corpus.reader import read_corpus
from dancerec.storage import spreadsheet
from tests import skeletons

COLUMNS = ("path", "start", "end", "label")


@pytest.fixture
def archive(tmp_path):
    """Three recordings, and the OUT of a job that found a dance in two of them."""
    paths = [str(tmp_path / f"archive/{name}.npz") for name in "abc"]
    for seed, path in enumerate(paths):
        skeletons.save(tmp_path / path, skeletons.dance("left", seed, seconds=8))
    segments = [(path, 0, 4, "salsa") for path in paths[:2]]
    spreadsheet.write(f"{tmp_path}/out/segments.csv", COLUMNS, segments)
    pd.DataFrame({"path": paths}).to_parquet(tmp_path / "out/manifest.parquet")
    return paths


def to_elan(folder, name="elan"):
    dancerec.export(folder / "out", to="elan", out=folder / name)
    return sorted(file.name[0] for file in (folder / name).glob("*.eaf"))


def read(*corpora, **options):
    return read_corpus(list(map(str, corpora)), CorpusSettings(), **options)


def test_a_recording_without_segments_is_exported_too(archive, tmp_path):
    assert to_elan(tmp_path) == ["a", "b", "c"]
    spreadsheet.write(f"{tmp_path}/out/segments.csv", COLUMNS, [])
    assert to_elan(tmp_path, "empty") == ["a", "b", "c"]


def test_a_second_export_undoes_nobodys_checking(archive, tmp_path):
    to_elan(tmp_path)
    (tmp_path / "elan/b.npz.eaf").unlink()
    spreadsheet.write(
        f"{tmp_path}/out/segments.csv", COLUMNS, [(p, 0, 4, "tango") for p in archive]
    )
    assert to_elan(tmp_path) == ["a", "c"]
    assert read(tmp_path / "elan")["label"].tolist() == ["salsa"]


def test_notes_are_not_labels_when_the_dance_tier_is_empty(archive, tmp_path):
    to_elan(tmp_path)
    document = Eaf(file := tmp_path / "elan/c.npz.eaf")
    document.add_tier("notes")
    document.add_annotation("notes", 0, 2000, "not a dance")
    file.unlink()
    document.to_file(file)
    assert set(read(tmp_path / "elan")["label"]) == {"salsa"}


def test_elan_files_beside_an_archive_leave_its_recordings_whole(archive, tmp_path):
    to_elan(tmp_path, "archive")
    whole = read(tmp_path / "archive", is_archive=True)
    assert [(row.path, row.end) for row in whole] == [(path, None) for path in archive]
    assert [row.end for row in read(tmp_path / "archive") if row.label] == [4, 4]


def test_a_correction_joins_the_group_that_a_table_gives_its_recording(archive, tmp_path):
    to_elan(tmp_path)
    listed = [(path, 5, 8, "salsa", "one couple") for path in archive[:2]]
    spreadsheet.write(f"{tmp_path}/labels.csv", (*COLUMNS, "group"), listed)
    groups = merge_groups(read(tmp_path / "labels.csv", tmp_path / "elan"))["group"]
    assert groups.tolist() == ["one couple"] * 4


def test_the_guesses_of_what_to_label_are_choices_in_label_studio(archive, tmp_path):
    table = [(archive[0], 0, 4, None, "salsa"), (archive[1], 0, 4, None, "tango")]
    spreadsheet.write(file := f"{tmp_path}/to-label.csv", (*COLUMNS, "guess"), table)
    _, layout = dancerec.export(file, to="label-studio", out=tmp_path / "tasks")
    choices = ElementTree.parse(layout).iter("Label")
    assert [choice.get("value") for choice in choices] == ["salsa", "tango"]
