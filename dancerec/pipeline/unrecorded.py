"""Recognising the results in an OUT from release 0.1.0, which kept no record of what it wrote."""

from collections.abc import Iterator

from dancerec import storage
from dancerec.utils.hashing import content_hash

_WRITTEN_BEFORE_THE_FIGURES = ("predictions.csv", "windows.csv", "config.yaml", "segments.parquet")


def unrecorded_results(out: str) -> Iterator[str]:
    """The names of dancerec's own files in `out` that show no sign of having been changed."""

    def read(name: str) -> bytes:
        location = storage.join(out, name)
        return storage.read_bytes(location) if storage.stat(location) else b""

    def is_older(name: str, figures: str) -> bool:
        moments = (storage.modified_at(storage.join(out, one)) for one in (name, figures))
        return bool(read(name)) and next(moments) <= next(moments)

    has_work = bool(read("work/format.json"))
    if has_work and storage.stat(storage.join(out, "ray.log")):
        yield "ray.log"
    for folder in ("", "extract/", "pilot/", "words-table/"):
        figures = f"{folder}metrics.json"
        if is_finished := read(figures).startswith(b'{\n  "clips": {\n    "train": '):
            yield figures
            yield from (
                folder + n for n in _WRITTEN_BEFORE_THE_FIGURES if is_older(folder + n, figures)
            )
        starts = {
            "failures.csv": b"path,start,end,reason\r\n",
            "report.json": b'{"classes": [',
            "words-table.json": b'[\n  {\n    "kind": ',
        }
        if is_finished or has_work:
            yield from (
                folder + n for n, start in starts.items() if read(folder + n).startswith(start)
            )
        for name in ("segments.csv", *(f"segments-{number}.csv" for number in range(2, 10))):
            receipt = has_work and read(f"{folder}work/{name}.hash")
            if receipt and receipt == content_hash(read(folder + name)).encode():
                yield folder + name
    if b"dancerec report" in read("report.html") and read("report.json"):
        yield "report.html"
    has_model = read("model/model.json").startswith(b'{\n  "format": ')
    if (has_work and has_model) or (
        read("report.json") and read("metrics.json") and read("model/model.json")
    ):
        yield "model/model.json"  # even if it is damaged, or newer than the figures
