import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dancerec import spreadsheet, storage
from dancerec.config import CorpusSettings
from dancerec.corpus import read_corpus
from dancerec.corpus.tables import parse_seconds
from dancerec.errors import DancerecError

CLEAN = "path,label,group,split,start,end\na/1.mp4,forró,g1,train,1.5,65\nb/2.mp4,NA,007,val,,\n"


def read(location, **settings):
    return read_corpus(str(location), CorpusSettings(**settings))


def read_table(folder, text, encoding="utf-8", **settings):
    (folder / "clips.csv").write_bytes(text.encode(encoding))
    return read(folder / "clips.csv", **settings)


def touch(folder, *names):
    for name in names:
        storage.write_bytes(f"{folder}/{name}", b"x")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN, "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace("1.5", "1,500"), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace("\n", ",,\n,,,,,,,\n\n"), "utf-8"),
        (CLEAN.replace(",", " , "), "utf-8"),
        (CLEAN.replace("path,label", ' Path ,"LABEL"').replace("val", "Validation"), "utf-8"),
        ('Our "best clips, 2026\n\n' + CLEAN, "utf-8"),
        (CLEAN + "Total,,,,1.5,65\n", "utf-8"),
        (CLEAN.replace("/", "\\"), "utf-8"),
        (CLEAN.replace("65", "1:05").replace("1.5", "0:00:01.5"), "utf-8"),
        (unicodedata.normalize("NFD", CLEAN), "utf-8"),
    ],
)
def test_tables_as_spreadsheets_save_them(text, encoding, tmp_path):
    clips = read_table(tmp_path, text, encoding)
    assert [(c.path, c.label, c.group, c.split, c.start, c.end) for c in clips] == [
        (f"{tmp_path}/a/1.mp4", "forró", "g1", "train", 1.5, 65),
        (f"{tmp_path}/b/2.mp4", "NA", "007", "val", None, None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4,salsa\n", "no column named path"),
        ("path,label\n", "has no clips"),
        ("path,label,label\na.mp4,x,y\n", "two columns named label"),
        ("path,label,groups\na.mp4,x,y\n", "'groups', but none named group"),
        ("path,Start (s)\na.mp4,1\n", "none named start"),
        ("path,start\na.mp4,1\nb.mp4,1,5\n", "line 3: there are more cells"),
        ('path,start\na.mp4,"1,234"\n', r"could be 1234 or 1\.234"),
        ("path,start\na.mp4,-1\n", "line 2: '-1' is not a time"),
        ("path,start,end\na.mp4,5,2\n", "not after the start"),
        ("path,split\na.mp4,tset\n", "'tset' is not train, val or test"),
        ('path,label\na.mp4,"salsa\nb.mp4,tango\n', "line 2: .* quotation mark"),
        ("path,label\n,salsa\n", "line 2: the path is empty"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(text, message, tmp_path):
    with pytest.raises(DancerecError, match=message):
        read_table(tmp_path, text)


@pytest.mark.parametrize(
    "text", ["1200.5", "1,200.5", "1.200,5", "1\u00a0200,5", "20:00,5", "1200.5 s"]
)
def test_ways_to_write_a_time(text):
    assert parse_seconds(text) == 1200.5


def test_too_many_rows_are_refused(tmp_path):
    with pytest.raises(DancerecError, match="5,000,000 rows"):
        read_table(tmp_path, "path\n" + "a\n" * 5_000_001)


def test_spellings_of_a_class_are_one_and_test_clips_do_not_choose_it(tmp_path):
    text = (
        "path,label,split\n1,SALSA,test\n2,Salsa,train\n3,salsa\u00a0,train\n4,Latin,val\n5.mp4,,\n"
    )
    clips = read_table(tmp_path, text, rename={"latin": "salsa"})
    assert [clip.label for clip in clips] == ["Salsa"] * 4 + [None]


def test_classes_can_be_picked(tmp_path):
    text = "path,label\n1,zumba\n2,abseiling\n3,tap dancing\n4,polka\n"
    picked = read_table(tmp_path, text, classes="dance,Polka")
    assert [clip.label for clip in picked] == ["zumba", "tap dancing", "polka"]
    with pytest.raises(DancerecError, match="Did you mean 'polka'"):
        read_table(tmp_path, text, classes="polca")


def test_a_name_typed_on_one_system_finds_the_file_of_another(tmp_path):
    touch(tmp_path, unicodedata.normalize("NFD", "videos/é.mp4"))
    [clip] = read_table(tmp_path, "path\né.mp4\n", videos=str(tmp_path / "videos"))
    assert clip.source


@pytest.mark.parametrize("on_s3", [False, True])
def test_folders_with_clutter(on_s3, tmp_path, request):
    root = request.getfixturevalue("s3") if on_s3 else tmp_path
    touch(root, "salsa/a.MP4", "salsa/2019/gala/b.mov", "tango/c.m4a", "loose.mp4", "README.txt")
    touch(root, "salsa/.DS_Store", "salsa/._a.MP4", "salsa/a.jpg", "salsa/d.mp4.part", "Thumbs.db")
    touch(root, "__MACOSX/salsa/a.mp4", ".trash/e.mp4", "tango/@eaDir/c.m4a/preview.mp4")
    assert [(clip.path.removeprefix(f"{root}/"), clip.label) for clip in read(root)] == [
        ("loose.mp4", None),
        ("salsa/2019/gala/b.mov", "salsa"),
        ("salsa/a.MP4", "salsa"),
        ("tango/c.m4a", "tango"),
    ]


def test_split_folders(tmp_path, caplog):
    touch(tmp_path, "Train/salsa/a.mp4", "validation/salsa/b.mp4", "test/c.mp4")
    found = {(clip.split, clip.label) for clip in read(tmp_path)}
    assert found == {("train", "salsa"), ("val", "salsa"), ("test", None)}
    touch(tmp_path, "tango/d.mp4")
    assert [clip.label for clip in read(tmp_path)] == [None] * 4
    assert "mixes split folders" in caplog.text


@pytest.mark.parametrize(("name", "split"), [("clips.csv", None), ("Test.csv", "test")])
def test_a_folders_own_table_decides(name, split, tmp_path):
    touch(tmp_path, "a/listed.mp4", "a/left-out.mp4", "README.txt")
    (tmp_path / name).write_text("path,label,group\na/listed.mp4,salsa,g")
    listed, left_out = read(tmp_path)
    assert (listed.label, listed.group, listed.split) == ("salsa", "g", split)
    assert left_out.label is None
    assert len(read(tmp_path, videos=str(tmp_path))) == 1


def test_a_link_to_nowhere_is_not_dropped_in_silence(tmp_path):
    (tmp_path / "gone.mp4").symlink_to(tmp_path / "unmounted")
    assert [clip.path for clip in read(tmp_path)] == [f"{tmp_path}/gone.mp4"]


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)
    | st.from_regex(r"'*[=+@-]\w*", fullmatch=True)
)
def test_written_cells_are_never_formulas_and_read_back(tmp_path, text):
    location = str(tmp_path / "out.csv")
    spreadsheet.write(location, ["path", "label"], [["clip", text]])
    written = storage.read_text(location)
    cell = written.partition("clip,")[2].lstrip('" \t\r\n')
    assert not cell.startswith(("=", "+", "@", "-")) or float(cell) <= 0
    [(_, row)] = spreadsheet.Sheet(location, written, key="path")
    assert row["label"].strip() == text.strip()
