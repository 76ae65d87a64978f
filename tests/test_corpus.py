import datetime
import shutil
import unicodedata
from types import SimpleNamespace

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dancerec import storage
from dancerec.config.settings import CorpusSettings
from dancerec.corpus.reader import read_corpus
from dancerec.corpus.tables import parse_seconds
from dancerec.errors import ClipError, DancerecError
from dancerec.inference.recognizer import source_at
from dancerec.media.decoder import Decoder
from dancerec.storage import spreadsheet
from tests import files

CLEAN = "path,label,group,split,start,end\na/1.mp4,forró,g1,train,1.5,65\nb/2.mp4,NA,007,val,,\n"


def read(location, **settings):
    """The manifest's rows, each with its source."""
    manifest = read_corpus(str(location), CorpusSettings(**settings))
    return [
        SimpleNamespace(**row._asdict(), source=manifest.sources.get(row.key)) for row in manifest
    ]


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
        ("Video\n" + CLEAN.replace("path,label,group", "File name,Dance,dancer_id"), "utf-8"),
        (CLEAN.replace("path,label,group", "video,genre,song").replace("end", "stop"), "utf-8"),
        (CLEAN.replace("label,group", "class,subject").replace("start,end", "from,to"), "utf-8"),
        (CLEAN.replace("end", "duration").replace("65", "63.5"), "utf-8"),
        (CLEAN.replace("end", "end,genre,duration").replace("65", "65,folk,63.5"), "utf-8"),
        (CLEAN + CLEAN, "utf-8"),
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
        ("file,dance,genre\na.mp4,x,y\n", "'dance' and 'genre', and each could be the label"),
        ("file,song,dancer\na.mp4,x,y\n", "'song' and 'dancer', and each could be the group"),
        ("path,category,dance_name\na.mp4,x,y\n", "'category' and 'dance_name', and each"),
        ("path,from (s),to (s)\na.mp4,1,2\n", r"'from \(s\)', but none named start"),
        ("path,start,to_sec\na.mp4,1,2\n", "'to_sec', but none named end"),
        ("path,start,duration_ms\na.mp4,1,2000\n", "'duration_ms', but none named end"),
        ("path,start,end,duration\na.mp4,1,2,60\n", "line 2: the duration, 60, is not"),
        ("path,from\na.mp4,Cuba\n", r"line 2: 'Cuba' is not a time.*column from"),
        ("path,song\na.mp4,x\nb.mp4,\nc.mp4,y\nd.mp4,\n", "line 3: the song is empty.*merged"),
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


def test_all_that_is_not_used_is_named(tmp_path, caplog):
    unused = ["salsa/a.xyz", "salsa/.b.mp4", "salsa/cover.jpg", "salsa/list.csv", "notes.csv"]
    touch(tmp_path, "salsa/c.mp4", ".trash/d.mp4", *unused)
    (tmp_path / "rumba").mkdir()
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    (tmp_path / "clips.csv").write_text("path,label,outfit\nsalsa/c.mp4,salsa,red")
    assert len(read(tmp_path)) == 1
    assert all(f"{tmp_path}/{name}" in caplog.text for name in [*unused, ".trash", "rumba", "loop"])
    assert "not using the column 'outfit'" in caplog.text


def test_folders_that_name_no_dance_get_a_remark(tmp_path, caplog):
    touch(tmp_path, "1987/a.mp4", "Unlabelled/b.mp4", "salsa/c.mp4")
    assert [clip.label for clip in read(tmp_path)] == ["1987", None, "salsa"]
    assert "'1987' is taken as a class" in caplog.text
    assert "'Unlabelled' is not a class" in caplog.text
    assert "'salsa'" not in caplog.text


def test_a_table_under_another_name_gives_class_folders_their_groups(tmp_path):
    touch(tmp_path, "salsa/a.mp4", "salsa/b.mp4", "tango/c.mp4")
    (tmp_path / "songs.csv").write_text("file,song\nsalsa/a.mp4,one\nsalsa/b.mp4,one\n")
    (tmp_path / "people.csv").write_text("dancer,video\nAna,yes\n")
    assert [(clip.label, clip.group) for clip in read(tmp_path)] == [
        ("salsa", "one"),
        ("salsa", "one"),
        ("tango", f"{tmp_path}/tango/c"),
    ]
    shutil.copy(tmp_path / "songs.csv", tmp_path / "songs-old.csv")
    with pytest.raises(DancerecError, match=r"songs-old\.csv, .*songs\.csv each describe"):
        read(tmp_path)


def test_bare_file_names_are_found_in_class_folders_and_other_files_stop_nothing(tmp_path, caplog):
    touch(tmp_path, "salsa/a.mp4", "salsa/b.mp4", "tango/a.mp4", "budget.xlsx")
    (tmp_path / "README.txt").write_text("Video\nFilmed in May, June, and July.")
    table = ",file,type,class,class_id,dancer\n0,a.mp4,video,tango,1,Ana\n1,b.mp4,video,salsa,0,Ana"
    (tmp_path / "info.csv").write_text(table)
    assert [(c.path.removeprefix(f"{tmp_path}/"), c.label, c.group) for c in read(tmp_path)][
        :2
    ] == [
        ("tango/a.mp4", "tango", "Ana"),
        ("salsa/b.mp4", "salsa", "Ana"),
    ]
    assert all(name in caplog.text for name in ("budget.xlsx", "README.txt", "without a name"))
    (tmp_path / "info.csv").write_text("file,dancer\na.mp4,Ana")
    with pytest.raises(DancerecError, match=r"could be .*salsa/a.mp4 or .*tango/a.mp4"):
        read(tmp_path)


def test_a_workbook_reads_as_it_shows(tmp_path, caplog):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["Our clips"])
    sheet.append(["File", "Dance", "Song", "Start", "End"])
    sheet.append(["a.mp4", "盆踊り", 7, 1.5, datetime.time(1, 5)])
    sheet.append(["b.mp4", "čardáš", None, None, datetime.time(0, 1, 5)])
    sheet["C3"].number_format, sheet["E3"].number_format = "000", "h:mm"
    sheet.merge_cells("C3:C4")
    book.create_sheet("Notes").append(["Filmed in May"])
    book.save(tmp_path / "dances.xlsx")
    assert [(c.label, c.group, c.start, c.end) for c in read(tmp_path / "dances.xlsx")] == [
        ("盆踊り", "007", 1.5, 65),
        ("čardáš", "007", None, 65),
    ]
    assert "sheet Notes" in caplog.text
    book.copy_worksheet(sheet)
    book.save(tmp_path / "dances.xlsx")
    with pytest.raises(DancerecError, match="each list clips"):
        read(tmp_path / "dances.xlsx")
    (tmp_path / "dances.xlsx").write_bytes(b"PK")
    with pytest.raises(DancerecError, match="cannot be read"):
        read(tmp_path / "dances.xlsx")


def test_a_code_page_is_never_assumed_in_silence(tmp_path, caplog):
    read_table(tmp_path, "path,label\na.mp4,čardáš\n")
    assert not caplog.text
    read_table(tmp_path, "path,label\na.mp4,čardáš\n", "cp1250")
    assert all(words in caplog.text for words in ("windows-1252", "èardáš", "CSV UTF-8"))


def test_a_clip_under_two_labels_teaches_neither_and_keeps_both_groups(tmp_path, caplog):
    text = "path,label,group\na.mp4,salsa,x\na.mp4,mambo,y\nb.mp4,salsa,y\n"
    assert [(c.label, c.group) for c in read_table(tmp_path, text)] == [(None, "x"), ("salsa", "x")]
    assert "a.mp4 (mambo and salsa)" in caplog.text


def test_an_end_far_past_the_file_is_refused_with_its_place(tmp_path):
    files.write(tmp_path / "a.m4a", video=None)
    late, far = (c.source for c in read_table(tmp_path, "path,stop\na.m4a,5\na.m4a,4000\n"))
    contents = Decoder().contents(late)
    assert contents.stretch(late) == (0, contents.seconds)
    with pytest.raises(ClipError, match=r"should end at 4000 s \(.*line 3, column stop\)"):
        contents.stretch(far)


@pytest.mark.parametrize("table", [None, "path\n{0}\n", "path\n{0}\n{1}\n"])
@pytest.mark.parametrize(
    "names",
    [
        ("a.mp4", "a.m4a"),
        ("Show [id].f137.mp4", "Show [id].f140.m4a"),
        ("a.f248.webm", "a.f251.webm"),
    ],
)
def test_picture_and_sound_of_one_name_are_one_clip(names, table, tmp_path):
    codecs = {"video": "libvpx", "audio": "libopus"} if "webm" in names[0] else {}
    files.write(tmp_path / names[0], seconds=1, **codecs | {"audio": None})
    files.write(tmp_path / names[1], seconds=1, sample_rate=48000, **codecs | {"video": None})
    [clip] = read_table(tmp_path, table.format(*names)) if table else read(tmp_path)
    assert clip.key == source_at(clip.path).key == read(clip.path)[0].key
    contents = Decoder().contents(clip.source)
    assert (clip.path, contents.width, contents.has_audio) == (f"{tmp_path}/{names[0]}", 192, True)


def test_among_files_of_one_name_the_readable_video_is_used(tmp_path, caplog):
    (tmp_path / "a.mp4").write_bytes(bytes(999_999))
    files.write(tmp_path / "a.mkv", seconds=1)
    files.write(tmp_path / "a.wav", seconds=1, video=None, audio="pcm_s16le")
    files.write(tmp_path / "b.mp4", seconds=1)
    files.write(tmp_path / "b.mov", seconds=3)  # another video, which only shares the name
    assert sorted(clip.path[-5:] for clip in read(tmp_path)) == ["a.mkv", "b.mov", "b.mp4"]
    assert f"{tmp_path}/a.mp4, {tmp_path}/a.wav" in caplog.text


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
    [(_, row)] = spreadsheet.Sheet(location, written, "path")
    assert row["label"].strip() == text.strip()
