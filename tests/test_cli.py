import re
import shutil

import pytest

from dancerec import __version__
from tests import files
from tests.commands import dancerec, json_lines
from tests.test_corpus import touch


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    paths = files.dances(folder, 4)
    shutil.copy(paths[0], folder / "wave/copy.mp4")
    files.write(folder / "kick/\x1b[31m[bold]mute.mp4", audio=None)
    (folder / "kick/page.mp4").write_text("<html>")
    return folder


def test_check_answers_for_each_file(corpus):
    lines = {
        line.pop("path").rpartition("/")[2]: line
        for line in json_lines(dancerec("check", corpus, "--json", status=1))
    }
    assert "web page" in lines.pop("page.mp4")["error"]
    assert lines["copy.mp4"] == lines["00.mp4"]  # in one group and one split
    assert {line["split"] for line in lines.values()} == {"test"}  # each in its own fold
    assert lines["01.mp4"].items() >= {
        "label": "kick", "seconds": 3, "width": 320, "height": 240, "has_audio": True,
    }.items()  # fmt: skip


def test_check_shows_a_person_the_corpus(corpus):
    shown = dancerec("check", corpus, "--set", "corpus.find_related=false", status=1).stdout
    assert "each is tested once, in 5 folds" in shown
    assert "10 clips in 2 classes and 9 groups" in shown
    assert f"Without sound: 1\n  {corpus}/kick/\\x1b[31m[bold]mute.mp4" in shown
    assert "Broken: 1" in shown
    assert re.search(r"00\.mp4 = .*copy\.mp4", shown)


def test_help_needs_neither_torch_nor_ray():
    done = dancerec("--help", python=["-Ximporttime"])
    commands = re.findall(r"^  ([\w-]+)  ", done.stdout.partition("Commands:")[2], re.MULTILINE)
    assert len(commands) == 15
    assert all(f"dancerec {command} " in done.stdout for command in commands)
    assert not re.search(r"\| +(torch|ray)$", done.stderr, re.MULTILINE)


def test_the_version_is_printed():
    assert dancerec("--version").stdout == f"dancerec {__version__}\n"


def test_a_wrong_call_exits_with_2(corpus, tmp_path):
    done = dancerec("run", corpus, "--out", tmp_path, "--set", "vison.epochs=3", status=2)
    assert "Did you mean 'vision.epochs'" in done.stderr


def test_a_corpus_that_cannot_work_stops_before_ray_starts(tmp_path):
    touch(tmp_path, "videos/salsa/a.mp4", "videos/salsa/b.mp4")
    done = dancerec("run", tmp_path / "videos", "--out", tmp_path / "out", status=1)
    assert "only the class 'salsa'" in done.stderr
    assert "Ray" not in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("--help", 0),
        ("check {clip}", 0),
        ("run {folder} --out {folder}/out --streams visoin", 2),
        ("index {folder}/absent --out {folder}/out", 1),
        ("predict zero-shot {folder}/absent.mp4", 1),
        ("evaluate {folder}/absent {clip} --out {folder}/out", 1),
    ],
)
def test_help_check_and_mistakes_import_neither_torch_nor_ray(call, status, tmp_path):
    for name in ("torch", "ray"):  # in the place of the real ones, in every process
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    words = call.format(folder=tmp_path, clip=files.write(tmp_path / "clip.mp4", seconds=1)).split()
    dancerec(*words, status=status, before=["env", f"PYTHONPATH={tmp_path}"])
    assert not (tmp_path / "imported").exists()
