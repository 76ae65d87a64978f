"""The report of a made-up run as large as Kinetics. test_run.py has a real one."""

import base64
import json

import numpy as np
import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

from dancerec.config.settings import Settings
from dancerec.corpus.clip import Clip
from dancerec.corpus.manifest import Manifest
from dancerec.evaluation import metrics
from dancerec.evaluation.report import data
from dancerec.evaluation.report.thumbnail import thumbnail
from dancerec.media.decoder import Decoder
from dancerec.pipeline.output_folder import OutputFolder
from dancerec.pipeline.results import record_files
from tests import files
from tests.browser import assert_quiet, find
from tests.commands import dancerec
from tests.test_timeline import HOSTILE

CLASSES, CLIPS = 700, 65_000


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    out, rng = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    names = [*HOSTILE, *(f"a class with a long name {n}" for n in range(2, CLASSES))]
    truth = np.arange(CLIPS) % CLASSES
    predicted = np.where(rng.random(CLIPS) < 0.6, truth, rng.integers(CLASSES, size=CLIPS))
    predicted[truth == 0] = 1
    confidence = rng.random(CLIPS).round(3)
    figures = metrics.score(*np.array(names)[[truth, predicted]], truth, confidence)
    noise = rng.integers(255, size=(27, 48, 3), dtype="u1").repeat(4, 0).repeat(4, 1)
    path = files.write(out / "busy.mp4", seconds=0.2, draw=lambda seconds: noise, audio=None)
    webp = thumbnail(Decoder(), files.source(path))["webp"].tobytes()
    picture = base64.b64encode(webp).decode()
    record = {
        "clips": dict.fromkeys(["train", "test", "extracted", "reused"], CLIPS)
        | {"failed": 1, "leaking": 0},
        "test": dict.fromkeys(
            [*Settings().streams, "average", "weighted", "svm", "model"], figures
        ),
        "unsure": {"below": 0.6, "share": 0.6, "accuracy_of_the_rest": 0.6},
        "model": "weighted",
        "search": {"candidates": 10, "folds": 10, "best": {"kernel": "rbf", "C": 1, "gamma": 1}},
        "published": {},
        "seconds": {"extract": 9e4, "total": 2e5},
    }
    families = {HOSTILE[0]: [names[2].upper(), names[3]]}
    manifest = Manifest.of([Clip(f"/{HOSTILE[1]}.mp4")], "/").with_columns(reason=HOSTILE[:1])
    results = record_files(manifest, Settings(families=families), record, "features")
    pictured = range(data.MAPPED_CLIPS + data.PICTURED_MISTAKES)
    shown = {
        "classes": names,
        "streams": Settings().streams,
        "paths": [f"/secret/{names[c]}/{n:011d}_000000_000010.mp4" for n, c in enumerate(truth)],
        "spans": {},
        "truth": truth.tolist(),
        "predicted": predicted.tolist(),
        "confidence": confidence.tolist(),
        "votes": {n: [[n % CLASSES, 0.5], None] for n in pictured},
        "map": dict(enumerate(rng.random((data.MAPPED_CLIPS, 2)).round(3).tolist())),
        "pictures": dict.fromkeys(pictured, picture),
        "curves": {"vision": [[[2, 2, 0.3], [1, 1.5, 0.5]]]},
        "tried": [{"kernel": "rbf", "C": 1, "gamma": 1, "accuracy": 0.6}],
    }
    with OutputFolder.open(str(out)) as folder:
        folder.commit((results | {"report.json": json.dumps(shown).encode()}).items())
    assert dancerec("report", out).stdout.strip() == str(out / "report.html")
    return out / "report.html"


def test_a_large_report_is_small_and_names_no_folder(large):
    assert large.stat().st_size < 20e6
    assert "/secret" not in large.read_text()


def test_a_cell_leads_to_its_clips_and_all_text_stays_text(large, browser):
    browser.get(large.as_uri())
    assert len(find(browser, "#matrix tbody tr")) == 20
    find(browser, '#matrix button[value="0,1"]')[0].click()
    assert find(browser, "#cell h3")[0].text == f"Labelled {HOSTILE[0]}, taken for {HOSTILE[1]}: 93"
    assert [f"{HOSTILE[0]}/" in card.text for card in find(browser, "#cell .card")] == [True] * 12
    find(browser, "#cell .more")[0].click()
    assert len(find(browser, "#cell .card")) == 24
    Select(find(browser, "#matrix-focus")[0]).select_by_value("699")
    assert find(browser, "#matrix tbody th")[0].text.endswith("699")
    assert f"{HOSTILE[0]}\n{HOSTILE[1]}.mp4" in find(browser, "main")[0].text
    assert_quiet(browser, large)


def test_the_map_shows_a_picture_on_hover_and_colours_by_family(large, browser):
    browser.get(large.as_uri())
    Select(find(browser, "#map-colour")[0]).select_by_value("family")
    assert [one.text for one in find(browser, "#map-legend span")] == [HOSTILE[0], "the rest"]
    browser.execute_script("document.getElementById('map').scrollIntoView()")
    ActionChains(browser).move_to_element(find(browser, "#map path")[0]).perform()
    assert find(browser, "#tip img")[0].is_displayed()
    assert_quiet(browser, large)


def test_a_folder_without_a_run_is_refused(tmp_path):
    assert "holds no finished run" in dancerec("report", tmp_path, status=1).stderr
