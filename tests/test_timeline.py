from itertools import count, islice, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dancerec.evaluation.report import player
from dancerec.inference.timeline import Segment, WindowScore, merge
from tests import files
from tests.browser import assert_quiet, find

SURE = {"a": [0.98, 0.01, 0.01], "b": [0.01, 0.98, 0.01], "c": [0.01, 0.01, 0.98], "?": [1 / 3] * 3}
HOSTILE = ["<script>alert(1)</script>", "舞 --> & <b>"]


def merged(text):
    """A letter a second: a dance, `?` for doubt, or a space for silence."""
    rows = (np.array(SURE[letter]) if letter in SURE else None for letter in text)
    return merge(
        (WindowScore(n, n + 1, row) for n, row in enumerate(rows)), "abc", 0.6, min_seconds=2
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("aaaabbbb", [(0, 4, "a"), (4, 8, "b")]),
        ("aaaabaaaa", [(0, 9, "a")]),
        ("aaaa?aaaa", [(0, 9, "a")]),
        ("aaaa????aaaa", [(0, 4, "a"), (8, 12, "a")]),
        ("   ccc   ", [(3, 6, "c")]),
        ("????", []),
        ("a a a ", [(0, 5, "a")]),
    ],
)
def test_flickers_are_bridged_and_doubt_is_a_gap(text, expected):
    assert [(one.start, one.end, one.label) for one in merged(text)] == expected


@given(st.lists(st.tuples(st.sampled_from("abc? "), st.integers(1, 6)), max_size=12))
def test_segments_are_in_order_and_sure(runs):
    segments = list(merged("".join(letter * seconds for letter, seconds in runs)))
    assert all(one.start < one.end and 0.6 <= one.confidence <= 1 for one in segments)
    assert all(a.end <= b.start for a, b in pairwise(segments))


def test_segments_come_before_the_recording_ends():
    endless = ("ab"[second // 5 % 2] for second in count())
    assert [one.start for one in islice(merged(endless), 3)] == [0, 5, 10]


def test_a_click_on_a_segment_seeks_the_video_and_labels_stay_text(browser, tmp_path):
    video = files.write(tmp_path / "videos/舞 #1 <i>.webm", video="libvpx", audio=None, rate=5)
    segments = [Segment(0, 1.5, HOSTILE[0], 0.9), Segment(2.5, 4, HOSTILE[1], 0.7)]
    page = tmp_path / "show.html"
    page.write_bytes(player.player(segments, 4, str(video), str(page)))
    browser.get(page.as_uri())
    assert find(browser, "h1")[0].text == video.name
    assert [button.text for button in find(browser, "tbody button")] == HOSTILE
    find(browser, "#strip button")[1].click()
    shown = browser.execute_async_script(
        """const [video, done] = [document.querySelector("video"), arguments[0]];
        const tell = () => done([video.currentTime, video.videoWidth]);
        setInterval(() => video.readyState > 1 && tell(), 20);"""
    )
    assert shown == [2.5, files.WIDTH]
    assert_quiet(browser, page, video)

    cues = browser.execute_async_script(
        """const [text, done] = arguments, track = document.createElement("track");
        track.src = URL.createObjectURL(new Blob([text]));
        const read = (cue) => [cue.startTime, cue.getCueAsHTML().textContent];
        track.onload = () => done([...track.track.cues].map(read));
        document.querySelector("video").append(track);
        track.track.mode = "hidden";""",
        player.subtitles(segments).decode(),
    )
    assert cues == [[0, f"{HOSTILE[0]} (90%)"], [2.5, f"{HOSTILE[1]} (70%)"]]
